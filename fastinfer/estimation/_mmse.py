"""Affine and linear estimates of least mean squared error."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._numerics.covariance import Covariance, as_square_matrix, as_vector
from fastinfer._numerics.linalg import (
    adjoint,
    eigh,
    gram,
)
from fastinfer._numerics.precision import as_double, in_precision_of, machine_epsilon
from fastinfer._numerics.rows import affine, as_rows
from fastinfer._results import Result


class MMSEEstimator(Result):
    """The estimate F x + b of y, as `affine_mmse` and `linear_mmse` return it. Call it on x.

    Attributes
    ----------
    gain : ndarray, shape (k, n)
        F.
    offset : ndarray, shape (k,)
        b.
    mse : float
        The mean squared error E|y - F x - b|^2, which is the trace of `error_cov`.
    error_cov : ndarray, shape (k, k)
        E[e e'] for the error e = y - F x - b.

    Examples
    --------
    >>> from fastinfer.estimation import affine_mmse
    >>> estimator = affine_mmse(4, 3, 9)
    >>> estimator([4, 8])
    array([3., 6.])
    """

    gain: Array
    offset: Array
    mse: float
    error_cov: Array
    # The estimate is computed as m_y + F (x - m_x), so that a large mean costs no digits.
    _mean_x: Array
    _mean_y: Array
    _scalar: bool

    def __call__(self, x: ArrayLike) -> Array:
        """Estimate y.

        Parameters
        ----------
        x : array_like, shape (n,) or (N, n)
            One observation, or one in each row.

        Returns
        -------
        ndarray, shape (k,) or (N, k)
            Without the last axis if the variance of y was given as a number.
        """
        values, is_single = as_rows(x, "x", len(self._mean_x))
        y = affine(values, "x", self._mean_x, self.gain.T, self._mean_y)
        y = in_precision_of(y, values.dtype)
        y = y[:, 0] if self._scalar else y
        return y[0] if is_single else y


def affine_mmse(
    cov_x: ArrayLike,
    cov_yx: ArrayLike,
    cov_y: ArrayLike,
    *,
    mean_x: ArrayLike | None = None,
    mean_y: ArrayLike | None = None,
) -> MMSEEstimator:
    """Return the estimate F x + b of y that minimises E|y - F x - b|^2.

    F solves F K_x = K_yx, b = m_y - F m_x, and the error has the covariance K_y - F K_yx'.

    Parameters
    ----------
    cov_x : array_like, shape (n, n)
        K_x. If it is singular, F is the least solution in units of standard deviations.
    cov_yx : array_like, shape (k, n)
        K_yx = E[(y - m_y)(x - m_x)']. It may be a vector if k or n is 1.
    cov_y : array_like, shape (k, k)
        K_y, or a number for a scalar y.
    mean_x, mean_y : array_like, shapes (n,) and (k,), optional
        m_x and m_y, zero by default.

    Returns
    -------
    MMSEEstimator

    References
    ----------
    Kay, "Fundamentals of Statistical Signal Processing: Estimation Theory", 1993, chapter 12.

    Examples
    --------
    >>> from fastinfer.estimation import affine_mmse
    >>> m = affine_mmse(4, 3, 9, mean_x=1, mean_y=2)
    >>> m.gain, m.offset, m.mse, float(m(5))
    (array([[0.75]]), array([1.25]), 6.75, 5.0)
    """
    return _estimator("cov", cov_x, cov_yx, cov_y, mean_x, mean_y)


def linear_mmse(corr_x: ArrayLike, corr_yx: ArrayLike, corr_y: ArrayLike) -> MMSEEstimator:
    """Return the estimate F x of y that minimises E|y - F x|^2.

    F solves F R_x = R_yx, which makes the error orthogonal to x.

    Parameters
    ----------
    corr_x : array_like, shape (n, n)
        R_x = E[x x']. It may be singular.
    corr_yx : array_like, shape (k, n)
        R_yx = E[y x']. It may be a vector if k or n is 1.
    corr_y : array_like, shape (k, k)
        R_y = E[y y'], or a number for a scalar y.

    Returns
    -------
    MMSEEstimator
        With an offset of zero, and the error tr(R_y - F R_yx').

    References
    ----------
    Kay, "Fundamentals of Statistical Signal Processing: Estimation Theory", 1993, chapter 12.

    Examples
    --------
    >>> from fastinfer.estimation import linear_mmse
    >>> linear_mmse([[4, 0], [0, 1]], [2, 1], 3).gain
    array([[0.5, 1. ]])
    """
    return _estimator("corr", corr_x, corr_yx, corr_y, None, None)


def _estimator(
    prefix: str,
    moment_x: ArrayLike,
    moment_yx: ArrayLike,
    moment_y: ArrayLike,
    mean_x: ArrayLike | None,
    mean_y: ArrayLike | None,
) -> MMSEEstimator:
    x_name, cross_name, y_name = f"{prefix}_x", f"{prefix}_yx", f"{prefix}_y"
    x = Covariance(as_square_matrix(moment_x, x_name), x_name)
    y = Covariance(as_square_matrix(moment_y, y_name), y_name)
    cross = _checks.array(moment_yx, cross_name, ndim=(0, 1, 2), allow_complex=True)
    shape = y.size, x.size
    is_flat_vector = cross.ndim < 2 and 1 in shape and cross.size == max(shape)
    if cross.shape != shape and not is_flat_vector:
        raise ValueError(
            f"{cross_name} must have shape {shape}, a row for each y and a column for each x, "
            f"not {cross.shape}"
        )
    centre_x = as_vector(mean_x, "mean_x", x.size)
    centre_y = as_vector(mean_y, "mean_y", y.size)
    eps = max(x.eps, y.eps, machine_epsilon(cross))
    cross = as_double(cross).reshape(shape)
    inconsistent = ValueError(
        f"{cross_name} is too large for {x_name} and {y_name}: together they are not positive "
        "semidefinite, so no variables have these moments"
    )
    magnitudes = np.outer(x.deviations, y.deviations)
    if len(x.dependent) and x.outside_range(adjoint(cross), magnitudes).any():
        raise inconsistent
    try:
        gain, error = gain_and_error(x, cross, y.matrix, eps)
    except ValueError:
        raise inconsistent from None
    offset = centre_y - gain @ centre_x
    mse = float(error.trace().real)
    return MMSEEstimator(gain, offset, mse, error, centre_x, centre_y, np.ndim(moment_y) == 0)


def gain_and_error(x: Covariance, cov_yx: Array, cov_y: Array, eps: float) -> tuple[Array, Array]:
    """Return the gain F = K_yx K_x^-1 and the error covariance K_y - F K_xy.

    The subtraction leaves rounding errors, which are removed so that the result is semidefinite
    and has the right rank. `ValueError` means that it is indefinite beyond rounding.
    """
    white = x.whiten(adjoint(cov_yx))
    gain = adjoint(x.solve_whitened(white))
    difference = cov_y - gram(adjoint(white))
    # Its errors are relative to the terms of y - F x, and not to itself.
    deviations = np.sqrt(cov_y.diagonal().real)
    scale = np.hypot(deviations, np.linalg.norm(gain * x.deviations, axis=1))
    error = Covariance(difference, "the error's covariance", eps, scale)
    dropped_variance = error.rank_tolerance * scale**2  # at most, by the factorisation
    is_negligible = (dropped_variance <= 8 * error.input_tolerance * deviations**2).all()
    if error.rank == error.size or is_negligible:
        return gain, gram(error.root)
    # With so large a gain, what was dropped may be real. Clip only the negative eigenvalues.
    values, vectors = eigh(difference / error.scale / error.scale[:, None])
    return gain, gram(scale[:, None] * vectors * np.sqrt(np.maximum(values, 0)))

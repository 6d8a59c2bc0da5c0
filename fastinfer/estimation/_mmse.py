"""Affine and linear estimates of least mean squared error."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._numerics.covariance import Covariance, double, like, rounding, square, vector
from fastinfer._numerics.linalg import adjoint, eigh, gram
from fastinfer._numerics.rows import affine, rows
from fastinfer._results import Result


class MMSEEstimator(Result):
    """The estimate ``gain @ x + offset`` of y. `mse` is the trace of `error_cov`.

    Call it on one x, or on one in each row. If the variance of y was given as a number, each
    estimate is a number too.
    """

    gain: Array
    offset: Array
    mse: float
    error_cov: Array
    _mean_x: Array
    _mean_y: Array
    _scalar: bool

    def __call__(self, x: ArrayLike) -> Array:
        values, lone = rows(x, "x", len(self._mean_x))
        y = like(affine(values, "x", self._mean_x, self.gain.T, self._mean_y), values.dtype)
        y = y[:, 0] if self._scalar else y
        return y[0] if lone else y


def affine_mmse(
    cov_x: ArrayLike,
    cov_yx: ArrayLike,
    cov_y: ArrayLike,
    *,
    mean_x: ArrayLike | None = None,
    mean_y: ArrayLike | None = None,
) -> MMSEEstimator:
    """Return the estimate F x + b of y that minimises E|y - F x - b|^2.

    F solves F K_x = K_yx, b = m_y - F m_x, and the error is tr(K_y - F K_yx'). `cov_yx` is
    E[(y - m_y)(x - m_x)'], with a row for each y; the means are zero unless given.

    >>> m = affine_mmse(4, 3, 9, mean_x=1, mean_y=2)
    >>> m.gain, m.offset, m.mse, float(m(5))
    (array([[0.75]]), array([1.25]), 6.75, 5.0)
    """
    return _estimator("cov", cov_x, cov_yx, cov_y, mean_x, mean_y)


def linear_mmse(corr_x: ArrayLike, corr_yx: ArrayLike, corr_y: ArrayLike) -> MMSEEstimator:
    """Return the estimate F x of y that minimises E|y - F x|^2, from R_x, R_yx = E[y x'] and R_y.

    F solves F R_x = R_yx, which makes the error orthogonal to x.

    >>> linear_mmse([[4, 0], [0, 1]], [2, 1], 3).gain
    array([[0.5, 1. ]])
    """
    return _estimator("corr", corr_x, corr_yx, corr_y, None, None)


def _estimator(
    kind: str,
    of_x: ArrayLike,
    of_yx: ArrayLike,
    of_y: ArrayLike,
    mean_x: ArrayLike | None,
    mean_y: ArrayLike | None,
) -> MMSEEstimator:
    x_name, cross_name, y_name = f"{kind}_x", f"{kind}_yx", f"{kind}_y"
    x, y = Covariance(square(of_x, x_name), x_name), Covariance(square(of_y, y_name), y_name)
    cross = _checks.array(of_yx, cross_name, ndim=(0, 1, 2), allow_complex=True)
    shape = y.size, x.size
    if cross.shape != shape and not (cross.ndim < 2 and 1 in shape and cross.size == max(shape)):
        raise ValueError(
            f"{cross_name} must have shape {shape}, a row for each y and a column for each x, "
            f"not {cross.shape}"
        )
    centre_x = vector(mean_x, "mean_x", x.size)
    centre_y = vector(mean_y, "mean_y", y.size)
    eps = max(x.eps, y.eps, rounding(cross))
    cross = double(cross).reshape(shape)
    clash = ValueError(
        f"{cross_name} is too large for {x_name} and {y_name}: together they are not positive "
        "semidefinite, so no variables have these moments"
    )
    if len(x.tied) and x.outside(adjoint(cross), np.outer(x.deviations, y.deviations)).any():
        raise clash
    try:
        gain, error = regress(x, cross, y.matrix, eps)
    except ValueError:
        raise clash from None
    offset, mse = centre_y - gain @ centre_x, float(error.trace().real)
    return MMSEEstimator(gain, offset, mse, error, centre_x, centre_y, np.ndim(of_y) == 0)


def regress(x: Covariance, cross: Array, cov_y: Array, eps: float) -> tuple[Array, Array]:
    """Return the gain K_yx K_x^-1 and the covariance of the error, cleared of rounding."""
    white = x.whiten(adjoint(cross))
    gain, error = adjoint(x.solve_whitened(white)), cov_y - gram(adjoint(white))
    deviations = np.sqrt(cov_y.diagonal().real)
    scale = np.hypot(deviations, np.linalg.norm(gain * x.deviations, axis=1))
    left = Covariance(error, "the error's covariance", eps, scale)
    if left.rank == left.size or (left.noise * scale**2 <= 8 * left.slack * deviations**2).all():
        return gain, gram(left.root)
    # The gain is so large that what may be rounding may also be real: drop only what is negative.
    values, vectors = eigh(error / left.scale / left.scale[:, None])
    return gain, gram(scale[:, None] * vectors * np.sqrt(np.maximum(values, 0)))

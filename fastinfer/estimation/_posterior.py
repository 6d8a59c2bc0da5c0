"""The posterior of a linear model's weights under a Gaussian prior."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._numerics.linalg import (
    adjoint,
    cholesky,
    gram,
    qr_append_rows,
    solve_triangular,
)
from fastinfer._numerics.precision import as_double
from fastinfer._numerics.rows import as_float_array
from fastinfer._numerics.scatter import as_samples
from fastinfer.estimation._gaussian import Gaussian

# A block of rows fits the cache, or else has enough rows for BLAS, within a bound for Ctrl-C.
_BLOCK_NUMBERS = 1 << 16
_BLAS_ROWS = 2048
_MAX_BLOCK_PRODUCTS = 1 << 30
# The normal equations lose about the variance inflation factor in precision: here 4 digits of 16.
_MAX_VARIANCE_INFLATION = 1e4


def gaussian_map(
    X: ArrayLike, y: ArrayLike, *, noise_var: ArrayLike, prior_var: ArrayLike
) -> Gaussian:
    """Return the posterior of w in y = X w + noise, for independent zero-mean Gaussian weights.

    Its covariance is C = (X'X / noise_var + I / prior_var)^-1. Its mean C X'y / noise_var, the
    MAP estimate, is ridge regression with the penalty noise_var / prior_var and no intercept.

    Parameters
    ----------
    X : array_like, shape (N, n)
        The regressors, with a sample in each row.
    y : array_like, shape (N,)
        The observations.
    noise_var : float or array_like, shape (N,)
        The variance of the noise, for all samples or for each.
    prior_var : float or array_like, shape (n,)
        The prior variance, for all weights or for each.

    Returns
    -------
    Gaussian

    References
    ----------
    Bishop, "Pattern Recognition and Machine Learning", 2006, section 3.3.

    Examples
    --------
    >>> from fastinfer.estimation import gaussian_map
    >>> posterior = gaussian_map([[1], [1]], [1, 5], noise_var=2, prior_var=1)
    >>> posterior.mean.round(12), posterior.cov.round(12)
    (array([1.5]), array([[0.5]]))
    """
    X = as_float_array(as_samples(X, "X"), "X")
    y = _checks.array(y, "y", ndim=1, allow_complex=True, dtype=np.float64)
    _checks.same_length(X=X, y=y)
    noise_std = np.sqrt(_variances(noise_var, "noise_var", len(X)))
    prior_weight = 1 / np.sqrt(_variances(prior_var, "prior_var", X.shape[1]))
    # The prior acts as one more observation of each weight. With the triangular R of the QR
    # factorisation of all of them, the mean solves R w = Q'y and the covariance is (R'R)^-1.
    with np.errstate(all="ignore"):
        posterior = _by_normal_equations(X, y, noise_std, prior_weight)
        return _by_qr(X, y, noise_std, prior_weight) if posterior is None else posterior


def _from_triangle(upper: Array, projected: Array) -> Gaussian:
    """Return the posterior from R and Q'y."""
    right_sides = np.column_stack([projected, np.eye(len(upper))])
    solved = solve_triangular(upper, right_sides, lower=False)
    mean, inverse = solved[:, 0], solved[:, 1:]
    return Gaussian._derived(mean, gram(inverse))


def _variances(value: ArrayLike, name: str, length: int) -> Array:
    values = _checks.array(value, name, ndim=(0, 1), dtype=np.float64)
    if values.ndim and len(values) != length:
        raise ValueError(f"{name} must be a number or {length} of them, not {len(values)}")
    if (values <= 0).any():
        raise ValueError(f"{name} must be above 0, not {values.min():g}")
    return values


def _blocks(X: Array) -> list[slice]:
    size = X.shape[1]
    blas_rows = min(_BLAS_ROWS, _MAX_BLOCK_PRODUCTS // size**2)
    return _parallel.spans(len(X), max(_BLOCK_NUMBERS // size, blas_rows))


def _by_normal_equations(
    X: Array, y: Array, noise_std: Array, prior_weight: Array
) -> Gaussian | None:
    """Find R and Q'y from X'X, which is faster, or return None where that would lose digits."""
    size, dtype = X.shape[1], np.result_type(X, y)
    xx, xy = np.zeros((size, size), dtype), np.zeros(size, dtype)
    for span in _blocks(X):
        block, target = as_double(X[span]), y[span]
        if noise_std.ndim:
            block, target = block / noise_std[span, None], target / noise_std[span]
        xx += gram(adjoint(block))
        xy += adjoint(block) @ target
    shared_variance = 1.0 if noise_std.ndim else noise_std**2
    precision = xx / shared_variance + np.eye(size) * prior_weight**2
    if not (np.isfinite(precision).all() and np.isfinite(xy).all()):
        _checks.finite(X, "X")
        return None
    scale = np.sqrt(precision.diagonal().real)
    upper = cholesky(precision / scale / scale[:, None])
    if upper is None:
        return None
    right_side = (xy / shared_variance / scale)[:, None]
    projected = solve_triangular(upper, right_side, lower=False, transposed=True)
    try:
        posterior = _from_triangle(upper * scale, projected[:, 0])
    except ValueError:  # overflow
        return None
    variance_inflation = posterior.cov.diagonal().real * precision.diagonal().real
    return posterior if variance_inflation.max() <= _MAX_VARIANCE_INFLATION else None


def _by_qr(X: Array, y: Array, noise_std: Array, prior_weight: Array) -> Gaussian:
    """Find R and Q'y by Householder reflections of [X y], a block of rows at a time."""
    size = X.shape[1]
    upper = np.zeros((size + 1, size + 1), np.result_type(X, y))
    np.fill_diagonal(upper[:size, :size], prior_weight)
    for span in _blocks(X):
        block_std = noise_std[span, None] if noise_std.ndim else noise_std
        upper = qr_append_rows(upper, np.column_stack([X[span], y[span]]) / block_std)
    return _from_triangle(upper[:size, :size], upper[:size, size])

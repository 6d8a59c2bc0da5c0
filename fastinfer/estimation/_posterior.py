"""The posterior of a linear model's weights under a Gaussian prior."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._numerics.covariance import double
from fastinfer._numerics.linalg import adjoint, gram, lapack, substitute
from fastinfer._numerics.rows import numbers
from fastinfer._numerics.scatter import samples
from fastinfer.estimation._gaussian import Gaussian

_BLOCK_PRODUCTS = 1 << 30
_BLOCK_ITEMS = 1 << 16
_MOST_INFLATION = 100  # of a deviation, by collinearity: the normal equations then keep 12 digits


def gaussian_map(
    X: ArrayLike, y: ArrayLike, *, noise_var: ArrayLike, prior_var: ArrayLike
) -> Gaussian:
    """Return the posterior of w in y = X w + noise, for independent zero-mean Gaussian weights.

    Its covariance is (X'X / noise_var + I / prior_var)^-1. Its mean, the MAP estimate, is ridge
    regression with the penalty noise_var / prior_var. `noise_var` may be given for each sample
    and `prior_var` for each weight.

    >>> posterior = gaussian_map([[1], [1]], [1, 5], noise_var=2, prior_var=1)
    >>> posterior.mean.round(12), posterior.cov.round(12)
    (array([1.5]), array([[0.5]]))
    """
    X = numbers(samples(X, "X"), "X")
    y = _checks.array(y, "y", ndim=1, allow_complex=True, dtype=np.float64)
    _checks.same_length(X=X, y=y)
    noise = np.sqrt(_variances(noise_var, "noise_var", len(X)))
    prior = 1 / np.sqrt(_variances(prior_var, "prior_var", X.shape[1]))
    dtype = np.result_type(X, y)
    # The prior acts as one more observation of each weight. With the triangular R of the QR
    # factorisation of all of them, the mean solves R w = Q'y and the covariance is (R'R)^-1.
    with np.errstate(all="ignore"):
        found = _by_normal_equations(X, y, noise, prior, dtype)
        return found or _from_triangle(*_by_reflections(X, y, noise, prior, dtype))


def _from_triangle(upper: Array, projected: Array) -> Gaussian:
    right = np.eye(len(upper), len(upper) + 1, 1, upper.dtype)
    right[:, 0] = projected
    solved = substitute(upper, right, lower=False)
    return Gaussian._derived(solved[:, 0], gram(solved[:, 1:]))


def _variances(value: ArrayLike, name: str, length: int) -> Array:
    values = _checks.array(value, name, ndim=(0, 1), dtype=np.float64)
    if values.ndim and len(values) != length:
        raise ValueError(f"{name} must be a number or {length} of them, not {len(values)}")
    if values.size and values.flat[values.argmin()] <= 0:
        raise ValueError(f"{name} must be above 0, not {values.min():g}")
    return values


def _blocks(X: Array) -> list[slice]:
    size = X.shape[1]
    return _parallel.spans(len(X), max(_BLOCK_ITEMS // size, min(_BLOCK_PRODUCTS // size**2, 2048)))


def _by_normal_equations(
    X: Array, y: Array, noise: Array, prior: Array, dtype: np.dtype
) -> Gaussian | None:
    """Find R and Q'y from X'X, which is faster, or return None where that would lose digits."""
    size = X.shape[1]
    precision, pull = np.zeros((size, size), dtype), np.zeros(size, dtype)
    for span in _blocks(X):
        part, target = double(X[span]), y[span]
        if noise.ndim:
            part, target = part / noise[span, None], target / noise[span]
        precision += gram(adjoint(part))
        pull += adjoint(part) @ target
    common = 1.0 if noise.ndim else noise**2
    precision = precision / common + np.eye(size) * prior**2
    if not (np.isfinite(precision).all() and np.isfinite(pull).all()):
        _checks.finite(X, "X")
        return None
    scale = np.sqrt(precision.diagonal().real)
    unit = precision / scale / scale[:, None]
    try:
        upper = _parallel.interruptibly(lambda: np.linalg.cholesky(unit, upper=True), size**3)
        projected = substitute(
            upper, (pull / common / scale)[:, None], lower=False, transposed=True
        )
        posterior = _from_triangle(upper * scale, projected[:, 0])
    except ValueError:  # singular to working precision, or overflow
        return None
    inflation = np.sqrt(posterior.cov.diagonal().real) * scale
    return posterior if inflation.max() <= _MOST_INFLATION else None


def _by_reflections(
    X: Array, y: Array, noise: Array, prior: Array, dtype: np.dtype
) -> tuple[Array, Array]:
    size = X.shape[1]
    upper = np.zeros((size + 1, size + 1), dtype)
    np.fill_diagonal(upper[:size, :size], prior)
    for span in _blocks(X):
        part = np.column_stack([X[span], y[span]]) / (noise[span, None] if noise.ndim else noise)
        upper = lapack("tpqrt", dtype)(0, min(size, 16), upper, part)[0]
    return upper[:size, :size], upper[:size, size]

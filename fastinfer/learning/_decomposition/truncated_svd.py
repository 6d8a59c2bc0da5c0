"""A few principal axes of a large table by ARPACK, and a forecast of whether that pays."""

import math

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from fastinfer._checks import Array
from fastinfer._numerics.linalg import eigenvalues, gram
from fastinfer._numerics.precision import machine_epsilon

_MIN_DENSE_FLOPS = 1 << 26  # with fewer, ARPACK's overhead outweighs any gain
_STEP_COST = 16  # a Lanczos step takes as long as this many multiply-adds of a Gram matrix an item


def step_budget(X: Array, count: int) -> int:
    """Return how many Lanczos steps take as long as the dense solution; 0 if those won't do."""
    short, long, basis = min(X.shape), max(X.shape), _basis_size(count)
    dense_cost = short / 2 + 1.4 * short**2 / long  # the Gram matrix, then its eigenvectors
    steps = int(dense_cost / _STEP_COST)
    if steps < basis or short * X.size < _MIN_DENSE_FLOPS:
        return 0
    values = _sampled_spectrum(X, max(short // 8, 3 * basis))
    # The eigenvalue ratio that so many steps resolve, by the Kaniel-Paige bound, which practice
    # beats by a third. The second factor is the ratio that a sample of white noise shows.
    resolved = math.cosh(math.log(machine_epsilon(X)) / (3 * steps)) ** 2
    ratio = resolved * (1 + 2 * basis / len(values))
    converges = values[count - 1] > ratio * values[basis - 1]
    return steps if converges and is_precise(X, values[:count], values.sum()) else 0


def _basis_size(count: int) -> int:
    return max(2 * count + 1, 10)


def _sampled_spectrum(X: Array, sample_size: int) -> Array:
    """Estimate the falling eigenvalues, up to a factor, from about `sample_size` rows."""
    with np.errstate(all="ignore"):
        rows = X[:: len(X) // sample_size].astype(float)
        rows -= rows.mean(axis=0)
        inner = gram(rows)
    if not np.isfinite(inner).all():
        return np.zeros(sample_size)
    values = eigenvalues(inner)[:0:-1]  # centring took one dimension
    noise_floor = values[-1] * (1 - sample_size / len(X))  # the part that all the rows would lose
    return np.asarray(values - noise_floor)


def is_precise(X: Array, leading: Array, total: float) -> bool:
    """Tell whether these eigenvalues, and the sum of the rest, are far above the first's error."""
    least = (1e-3 if X.itemsize == 4 else 1e-6) * leading[0]
    return bool(min(leading[-1], total - leading.sum()) > least)


def leading_axes(A: Array, total: float, count: int, steps: int) -> tuple[Array, Array] | None:
    """Return the `count` greatest eigenvalues of A'A and their vectors, to the precision of A.

    `total` is the sum of them all. Return None if about twice `steps` Lanczos steps do not do.
    """

    def gram_times(v: Array) -> Array:
        # The division is for ARPACK, whose test of small eigenvalues is an absolute one.
        return np.asarray(A @ v @ A / total)

    basis, d = _basis_size(count), A.shape[1]
    operator = LinearOperator((d, d), gram_times, dtype=A.dtype)
    start = np.random.default_rng(0).standard_normal(d, A.dtype)
    restarts, tol = 2 * steps // (basis - count), 16 * machine_epsilon(A)
    try:
        _, axes = eigsh(operator, count, ncv=basis, v0=start, maxiter=restarts, tol=tol)
    except ArpackError:
        return None
    axes = np.linalg.qr(axes)[0]  # among equal eigenvalues, ARPACK's are not quite orthogonal
    squares = np.square(axes.T @ A.T).sum(axis=1, dtype=float)  # more digits than ARPACK's
    falling = np.argsort(-squares)
    return squares[falling], axes[:, falling].astype(float)

"""Minimise a quadratic whose Hessian has a unit diagonal, with or without an L1 penalty."""

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning import l1

DAMPING = 1e-14
_SLICE_PRODUCTS = 1 << 26
_SWEEPS = 50
_MAX_CHANGES = 20  # for each unknown; only rounding could make the active set cycle


def damped_cholesky(hessian: Array) -> Array:
    """Factor a matrix with a unit diagonal, which is raised in place until that succeeds."""
    from scipy.linalg import lapack

    damping = DAMPING
    while True:
        np.fill_diagonal(hessian, 1 + damping)
        factor, failed = lapack.dpotrf(hessian)
        if not failed or damping > 1:
            return np.asarray(factor)
        damping *= 30


def triangle(top: Array, rows: Array, height: int | None = None) -> Array:
    """Return the first rows of R in the QR of `rows` stacked under an earlier such `top`."""
    from scipy.linalg import lapack

    stack = np.empty((len(top) + len(rows), top.shape[1]), order="F")
    stack[: len(top)], stack[len(top) :] = top, rows
    stack = lapack.dgeqrt(min(32, *stack.shape), stack, overwrite_a=True)[0]
    return np.triu(stack[: height or len(top)])


def minimise_l1(hessian: Array, pulls: Array, start: Array, start_slope: Array) -> Array:
    """Minimise a quadratic plus sum pulls |x|.

    Coordinate descent is quickest on uncorrelated columns and crawls on others, so an active-set
    method finishes from where it gets.
    """
    x, slope = start.copy(), start_slope.copy()
    residual = np.where(x == 0, np.abs(slope) - pulls, np.abs(slope + pulls * np.sign(x))).max()
    enough = max(1e-10 * residual, 1e-15 * np.abs(slope).max())
    rounds = max(_SLICE_PRODUCTS // hessian.size, 1)
    if l1.coordinate_descent()(hessian, pulls, x, slope, enough, min(rounds, _SWEEPS)):
        return x
    signs = np.where(pulls > 0, np.sign(x), 1)
    free, count = np.argsort(signs == 0, kind="stable"), int(np.count_nonzero(signs))
    R = np.zeros_like(hessian)
    R[:count, :count] = damped_cholesky(hessian[np.ix_(free[:count], free[:count])])
    changes = min(rounds, len(x))
    for _ in range(0, _MAX_CHANGES * len(x), changes):
        count = l1.active_set()(hessian, pulls, x, slope, R, free, signs, count, enough, changes)
        if count < 0:
            break
    return x

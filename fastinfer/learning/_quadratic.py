"""Minimise a quadratic: triangular factors, and what an L1 penalty needs beside them."""

from typing import Any

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning import quadratic
from fastinfer._kernels.numerics.lapack import call
from fastinfer._parallel import interruptibly

DAMPING = 1e-14
_SLICE_PRODUCTS = 1 << 26
_UNHEARD_PRODUCTS = 1 << 33  # up to which a QR is made by the quick way that holds the GIL
_UNHEARD_NNLS = 1 << 31  # the same for SciPy's nnls
_SWEEPS = 50
_MAX_CHANGES = 20  # for each unknown; only rounding could make the active set cycle


def damped_cholesky(hessian: Array) -> Array:
    """Factor a matrix with a unit diagonal, which is raised in place until that succeeds."""
    damping = DAMPING
    while (factor := _cholesky(hessian, 1 + damping)) is None:
        if damping > 1:
            raise ValueError("the curvature of the loss overflows float64; rescale X")
        damping *= 30
    return factor


def _cholesky(matrix: Array, diagonal: float) -> Array | None:
    """Set the diagonal of a symmetric matrix, and return R with R'R equal to it, or None."""
    matrix.flat[:: len(matrix) + 1] = diagonal
    try:  # not SciPy's, whose threads would fight those that NumPy has just used for `matrix`
        return interruptibly(lambda: np.linalg.cholesky(matrix.T).T, len(matrix) ** 3 / 3)
    except np.linalg.LinAlgError:
        return None


def conditioned_cholesky(matrix: Array, worst: float) -> tuple[Array, float] | None:
    """Return R with R'R = `matrix`, and its condition once scaled, unless that passes `worst`."""
    from scipy.linalg import lapack

    scale = np.sqrt(matrix.diagonal())
    unit = matrix * (inverse := 1 / scale)
    unit *= inverse[:, None]
    if (R := _cholesky(unit, 1.0)) is None:
        return None
    reciprocal = lapack.dpocon(R, lapack.dlange("1", unit.T))[0]
    return (np.multiply(R, scale, out=R), 1 / reciprocal) if reciprocal * worst > 1 else None


def solve_triangle(R: Array, right: Array, trans: str = "N") -> Array:
    from scipy.linalg import lapack

    if (products := len(R) * right.size) < _SLICE_PRODUCTS:
        return np.asarray(lapack.dtrtrs(R, right, trans=int(trans == "T"))[0])
    R, result, n = np.asfortranarray(R), np.array(right, order="F"), len(R)
    interruptibly(
        lambda: call("dtrtrs", "U", trans, "N", n, result.size // n, R, n, result, n), products
    )
    return result


def qr(matrix: Array, mode: str = "economic", pivoting: bool = True) -> Any:
    """Return SciPy's QR, answering Ctrl-C meanwhile."""
    from scipy import linalg

    options = {"mode": mode, "pivoting": pivoting, "check_finite": False}
    return interruptibly(lambda: linalg.qr(matrix, **options), 8 * matrix.size * min(matrix.shape))


def triangle(top: Array, rows: Array, height: int | None = None) -> Array:
    """Return the first rows of R in the QR of `rows` stacked under an earlier such `top`."""
    from scipy.linalg import lapack

    stack = np.empty((len(top) + len(rows), top.shape[1]), order="F")
    stack[: len(top)], stack[len(top) :] = top, rows
    if stack.size * min(stack.shape) < _UNHEARD_PRODUCTS:
        stack = lapack.dgeqrt(min(32, *stack.shape), stack, overwrite_a=True)[0]
    else:
        stack = qr(stack, "raw", False)[1]
    return np.asarray(np.triu(stack[: height or len(top)]))


def minimise_l1(hessian: Array, pulls: Array, start: Array, start_slope: Array) -> Array:
    """Minimise a quadratic plus sum pulls |x|.

    Coordinate descent is quickest on uncorrelated columns and crawls on others, so an active-set
    method finishes from where it gets.
    """
    x, slope = start.copy(), start_slope.copy()
    residual = np.where(x == 0, np.abs(slope) - pulls, np.abs(slope + pulls * np.sign(x))).max()
    enough = max(1e-10 * residual, 1e-15 * np.abs(slope).max())
    rounds = max(_SLICE_PRODUCTS // hessian.size, 1)
    if quadratic.coordinate_descent()(hessian, pulls, x, slope, enough, min(rounds, _SWEEPS)):
        return x
    signs = np.where(pulls > 0, np.sign(x), 1)
    free, count = np.argsort(signs == 0, kind="stable"), int(np.count_nonzero(signs))
    R = np.zeros_like(hessian)
    R[:count, :count] = damped_cholesky(hessian[np.ix_(free[:count], free[:count])])
    pivot, changes = quadratic.active_set(), min(rounds, len(x))
    for _ in range(0, _MAX_CHANGES * len(x), changes):
        count = pivot(hessian, pulls, x, slope, R, free, signs, count, enough, changes)
        if count < 0:
            break
    return x


def nonnegative(A: Array, b: Array, noise: float) -> Array:
    """Minimise |A x - b| over x >= 0, for a `b` no longer than 1.

    SciPy's method is deaf to Ctrl-C, and takes a step for each positive entry. So entries that
    seem positive are freed of their bound and eliminated; any that turns negative gets it back.
    """
    from scipy import optimize

    x, d = np.zeros(A.shape[1]), A.shape[1]
    if A.size * min(A.shape) < _UNHEARD_NNLS:
        return np.asarray(optimize.nnls(A, b, maxiter=100 * d)[0])
    lengths = np.linalg.norm(A, axis=0)
    lengths[lengths <= noise] = np.inf
    unit = A / lengths
    gram = interruptibly(lambda: unit.T @ unit, unit.size * d)
    gram.flat[:: d + 1] = 1 + DAMPING
    # No slope passes 1, so a penalty of |x| - x is as good as the bound.
    free = np.flatnonzero(minimise_l1(gram, np.ones(d), x, -(b @ unit) - 1) > 0)
    while len(free):
        R, order = qr(unit[:, free], "r")
        free = free[order[: np.count_nonzero(np.abs(R.diagonal()) > 1e-7)]]
        bound, k = np.setdiff1d(np.arange(d), free), len(free)
        R = triangle(np.empty((0, d + 1)), np.column_stack([unit[:, np.r_[free, bound]], b]), d + 1)
        rest, x[:] = R[k:, k:-1], 0
        rest[:, np.linalg.norm(rest, axis=0) < noise / lengths[bound]] = (
            0  # these depend on the free columns
        )
        if rest.size:
            x[bound] = optimize.nnls(rest, R[k:, -1], maxiter=100 * d)[0]
        x[free] = solve_triangle(R[:k, :k], R[:k, -1] - R[:k, k:-1] @ x[bound])
        if x.min() >= 0:
            return np.asarray(x / lengths)
        free = free[x[free] > 0]
    return np.asarray(optimize.nnls(A, b, maxiter=100 * d)[0])

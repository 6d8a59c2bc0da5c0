"""Minimise a quadratic: triangular factors, and what an L1 penalty needs beside them."""

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning.solvers import quadratic
from fastinfer._numerics.linalg import cholesky, solve_triangular

DAMPING = 1e-14
_MAX_FLOPS_PER_CALL = 1 << 26  # of a kernel; Ctrl-C is handled between calls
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
    return cholesky(matrix)


def conditioned_cholesky(matrix: Array, max_condition: float) -> tuple[Array, float] | None:
    """Return R with R'R = `matrix`, and the scaled condition number; None if too large."""
    from scipy.linalg import lapack

    scale = np.sqrt(matrix.diagonal())
    unit = matrix * (inverse := 1 / scale)
    unit *= inverse[:, None]
    if (R := _cholesky(unit, 1.0)) is None:
        return None
    reciprocal = lapack.dpocon(R, lapack.dlange("1", unit.T))[0]
    return (
        (np.multiply(R, scale, out=R), 1 / reciprocal) if reciprocal * max_condition > 1 else None
    )


def solve_triangle(R: Array, right: Array, trans: str = "N") -> Array:
    """Solve R x = `right`, or R'x = `right` if `trans` is "T", for a vector or for columns."""
    columns = right[:, None] if right.ndim == 1 else right
    return solve_triangular(R, columns, lower=False, transposed=trans == "T").reshape(right.shape)


def minimise_l1(hessian: Array, l1_weights: Array, start: Array, start_slope: Array) -> Array:
    """Minimise a quadratic plus sum pulls |x|.

    Coordinate descent is quickest on uncorrelated columns and crawls on others, so an active-set
    method finishes from where it gets.
    """
    x, slope = start.copy(), start_slope.copy()
    residual = np.where(
        x == 0, np.abs(slope) - l1_weights, np.abs(slope + l1_weights * np.sign(x))
    ).max()
    tolerance = max(1e-10 * residual, 1e-15 * np.abs(slope).max())
    rounds = max(_MAX_FLOPS_PER_CALL // hessian.size, 1)
    if quadratic.coordinate_descent()(
        hessian, l1_weights, x, slope, tolerance, min(rounds, _SWEEPS)
    ):
        return x
    signs = np.where(l1_weights > 0, np.sign(x), 1)
    free, count = np.argsort(signs == 0, kind="stable"), int(np.count_nonzero(signs))
    R = np.zeros_like(hessian)
    R[:count, :count] = damped_cholesky(hessian[np.ix_(free[:count], free[:count])])
    pivot, changes = quadratic.active_set(), min(rounds, len(x))
    for _ in range(0, _MAX_CHANGES * len(x), changes):
        count = pivot(hessian, l1_weights, x, slope, R, free, signs, count, tolerance, changes)
        if count < 0:
            break
    return x

"""Newton's step under an L1 penalty or a sign constraint, from the Hessian's matrix."""

import numpy as np
from scipy.linalg import lapack, qr_delete

from fastinfer._checks import Array
from fastinfer._kernels.learning.solvers.coordinates import matrix_sweeps
from fastinfer.learning._solvers.cholesky import DAMPING, Cholesky, solve_triangle, unit_diagonal
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.objective import Objective, Point

_MAX_FLOPS_PER_CALL = 1 << 26  # of a kernel; Ctrl-C is handled between calls
_SWEEPS = 50
_MAX_CHANGES = 20  # for each unknown; only rounding could make the active set cycle
_FEW_COLUMNS = 100  # that are not worth choosing among


def minimise_l1(
    matrix: Array, l1: Array, start: Array, start_slope: Array, positive: bool = False
) -> Array:
    """Minimise a quadratic plus sum l1 |x|. If `positive`, entries with l1 >= 0 stay at least 0.

    Coordinate descent is quickest on uncorrelated columns and crawls on others, so an active-set
    method finishes from where it gets. An entry with l1 < 0 is free.
    """
    hessian, scale = unit_diagonal(matrix)
    hessian.flat[:: len(hessian) + 1] = 1 + DAMPING
    above = np.maximum(l1, 0) / scale
    below = np.where(l1 < 0, 0, np.inf) if positive else above
    # An entry with no curvature has only its penalty to lower, and a unit step would crawl.
    is_idle = (matrix.diagonal() == 0) & (np.abs(start_slope) < l1)
    x, slope = np.where(is_idle, 0, start * scale), start_slope / scale
    sweeps = min(_MAX_FLOPS_PER_CALL // hessian.size + 1, _SWEEPS)
    if not matrix_sweeps()(hessian, above, below, x, slope, sweeps):
        _pivot(hessian, above, below, x, slope, 1e-15 * np.abs(start_slope / scale).max())
    return np.asarray(x / scale)


def _pivot(
    hessian: Array, above: Array, below: Array, x: Array, slope: Array, rounding: float
) -> None:
    """Finish in place. The free entries take a Newton step as far as their signs hold.

    One that reaches zero is dropped, and otherwise the worst violator of optimality joins.
    """
    free, signs = np.flatnonzero((x != 0) | (below == 0)), np.sign(x)
    R = Cholesky(hessian[np.ix_(free, free)]).R
    for _ in range(_MAX_CHANGES * len(x)):
        step = lapack.dpotrs(R, -(slope + above * signs)[free])[0] if len(free) else np.empty(0)
        crosses = (below[free] > 0) & ((x[free] + step) * signs[free] < 0)
        reaches = np.append(np.divide(-x[free], step, np.full(len(free), 2.0), where=crosses), 1)
        first, move = reaches.argmin(), np.zeros(len(x))
        if reaches[first] == 0 and first == len(free) - 1:  # only rounding turns a newcomer back
            return
        move[free] = reaches[first] * step
        x += move
        slope += hessian @ move
        if first < len(free):
            x[free[first]] = signs[free[first]] = 0
            R = qr_delete(np.eye(len(R), order="F"), R, first, 1, "col", True, False)[1][:-1]
            free, R = np.delete(free, first), np.asfortranarray(R)
            continue
        violation = np.maximum(-slope - above, slope - below)
        violation[free] = 0
        if violation[entering := violation.argmax()] <= rounding:
            return
        column, grown = solve_triangle(R, hessian[entering, free], "T"), len(R) + 1
        R, old = np.zeros((grown, grown), order="F"), R
        R[:-1, :-1], R[:, -1] = old, np.append(column, max(1 - column @ column, DAMPING) ** 0.5)
        free, signs[entering] = np.append(free, entering), -np.sign(slope[entering])


def working_set(objective: Objective, point: Point) -> Array:
    """Return the columns in use, and up to as many more that violate optimality the most."""
    theta, gradient, rows = point.theta, point.gradient, len(objective.design.rows)
    if theta.shape[1] <= _FEW_COLUMNS:
        return np.arange(theta.shape[1] - 1)
    used = np.count_nonzero(theta[:, :-1], axis=0) > 0
    violation = np.abs(objective.violation(theta, gradient)).max(axis=0)[:-1]
    violators, count = np.flatnonzero(~used & (violation > 0)), int(used.sum())
    # The set grows gently where more columns than rows make its Hessian singular.
    room = max(min(count, rows - count), count // 4, _FEW_COLUMNS)
    if len(violators) > room:
        violators = violators[np.argpartition(-violation[violators], room)[:room]]
    used[violators] = True
    return np.flatnonzero(used)


def active_set_step(hessian: Hessian, point: Point, columns: Array) -> Array:
    """Return the exact step over these columns, from their whole matrix."""
    objective, outputs = hessian.objective, len(point.theta)
    entries = np.append(columns, -1)
    penalised, count = np.tile(entries >= 0, outputs), outputs * len(entries)
    matrix = hessian.matrix(columns if len(entries) < hessian.design.size else None)
    if outputs > 1:  # a softmax sees only differences, so one intercept is held
        matrix[hessian.stiffest, -1, hessian.stiffest, -1] *= 2
    matrix = matrix.reshape(count, count)
    matrix.flat[:: count + 1] += objective.penalty.l2 * penalised
    start, slope = point.theta[:, entries].ravel(), objective.gradient(point)[:, entries].ravel()
    l1, step = np.where(penalised, objective.penalty.l1, -1), np.zeros_like(point.theta)
    best = minimise_l1(matrix, l1, start, slope, objective.positive)
    step[:, entries] = (best - start).reshape(outputs, -1)
    return step

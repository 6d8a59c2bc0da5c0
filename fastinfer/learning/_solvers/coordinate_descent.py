"""Newton's step under an L1 penalty or a sign constraint, by coordinate descent on X's columns."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning.solvers.coordinates import column_sweep
from fastinfer._parallel import interruptibly
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.objective import Goal, Point

_HISTORY = 6  # sweeps for each extrapolation
_LEAST_FORCING = 0.03  # the columns in use are not worth solving further before they are checked


def coordinate_descent(
    hessian: Hessian, point: Point, step: Array, goal: Goal, forcing: float
) -> Iterator[float]:
    """Improve `step` as `conjugate_gradients` does (Friedman, Hastie and Tibshirani, 2010)."""
    objective, design, (l1, l2) = hessian.objective, hessian.design, hessian.objective.penalty
    theta, changes = point.theta.copy(), np.zeros_like(hessian.masses)  # in the weighted slopes
    violation = np.abs(objective.violation(theta, point.gradient))
    chosen, worst = (theta != 0) | (violation > 0), violation.max()
    if chosen.mean() > 0.5 and len(design.rows) > design.size:  # then choosing saves little
        chosen[:], forcing = True, forcing * (objective.loss != "squared_error")
    elif forcing:
        forcing = max(forcing, _LEAST_FORCING)
    chosen[:, -1] = True
    listed = [np.flatnonzero(row[:-1]) for row in chosen]
    under_l2 = (goal.estimated * point.value * l2 / np.count_nonzero(chosen)) ** 0.5
    enough = max(goal.proved * l1 / 3, under_l2 / 2)
    enough = max(enough, forcing * worst)
    limits = float(l1), np.inf if objective.positive else float(l1), float(l2)
    history: list[tuple[Array, Array]] = []
    while worst > enough:
        if len(history) == _HISTORY:
            theta[chosen], changes = _extrapolate(hessian, point, chosen, history)
            history.clear()
        (total, means, scatter), worst = hessian.moments, 0.0
        for c in range(len(theta)):
            model = hessian.curvatures[c], means[c], scatter[c], point.gradient[c]
            given, before = (listed[c], model, (*limits, total[c, 0])), changes[c].copy()
            sweep = partial(column_sweep(design.is_sparse), design.by_column, *given)
            worst = max(
                worst, interruptibly(partial(sweep, theta[c], changes[c]), 20 * design.items)
            )
            if len(theta) > 1:  # what one class gains, the others lose in proportion
                others = hessian.masses * (np.arange(len(theta)) != c)[:, None]
                changes -= others * ((changes[c] - before) / (others.sum(axis=0) + 1e-300))
        history.append((theta[chosen], changes.copy()))
        np.subtract(theta, point.theta, out=step)
        yield 0.3 + np.count_nonzero(chosen) / theta.size


def _extrapolate(
    hessian: Hessian, point: Point, chosen: Array, history: list[tuple[Array, Array]]
) -> tuple[Array, Array]:
    """Return Anderson's mix of the last sweeps if it is better (Bertrand and Massias, 2021)."""
    thetas, changes = map(np.array, zip(*history, strict=True))
    moves = np.diff(thetas, axis=0)
    shares = np.linalg.lstsq(moves @ moves.T, np.ones(len(moves)), rcond=1e-14)[0]
    shares /= shares.sum()
    mixed = shares @ thetas[1:], np.tensordot(shares, changes[1:], 1)
    is_coefficient = np.nonzero(chosen)[1] < chosen.shape[1] - 1

    def model(state: tuple[Array, Array]) -> float:
        theta, change = state
        if hessian.objective.positive and (theta[is_coefficient] < 0).any():
            return np.inf
        bend = np.vdot(change, change / (hessian.masses + 1e-300)) / 2
        penalty = hessian.objective.penalty(theta[is_coefficient])
        return float(point.gradient[chosen] @ theta + bend + penalty)

    return min(history[-1], mixed, key=model)

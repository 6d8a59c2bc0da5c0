"""Newton's step under an L1 penalty or a sign constraint, by coordinate descent on X's columns."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning.solvers.coordinates import column_sweep
from fastinfer._parallel import interruptibly
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.objective import Goal, Point

# Positive columns that no intercept centres have a common part, on which any fixed order crawls.
# Others do best in their stored order.
_SWEEPS_PER_SHUFFLE = 3
_LEAST_FORCING = 0.03  # the columns in use are not worth solving further before they are checked


def coordinate_descent(
    hessian: Hessian, point: Point, step: Array, goal: Goal, forcing: float
) -> Iterator[float]:
    """Improve `step` as `conjugate_gradients` does (Friedman, Hastie and Tibshirani, 2010)."""
    objective, design, (l1, l2) = hessian.objective, hessian.design, hessian.objective.penalty
    theta, changes = point.theta.copy(), np.zeros_like(hessian.masses)  # in the weighted slopes
    violation = np.abs(objective.violation(theta, point.gradient))
    # Without L2 an optimum needs no more columns than rows, so only so many of the worst join.
    spare = 0 if l2 else max(design.size - len(design.rows) - 1, 0)
    least = np.partition(violation, spare)[:, spare, None] if spare else 0
    chosen, worst = (theta != 0) | ((violation >= least) & (violation > 0)), violation.max()
    if chosen.mean() > 0.5 and len(design.rows) > design.size:  # then choosing saves little
        chosen[:], forcing = True, forcing * (objective.loss != "squared_error")
    elif forcing:
        forcing = max(forcing, _LEAST_FORCING)
    listed = [np.flatnonzero(row[:-1]) for row in chosen]
    under_l2 = (goal.estimated * point.value * l2 / (np.count_nonzero(chosen) + 1)) ** 0.5
    enough = max(goal.proved * l1 / 3, under_l2 / 2, forcing * worst)
    limits = float(l1), np.inf if objective.positive else float(l1), float(l2)
    totals = hessian.curvatures.sum(axis=1) * design.fit_intercept
    means, scatter, rng = np.zeros(theta.shape), -np.ones(theta.shape), np.random.default_rng(0)
    for count in itertools.count():
        if not worst > enough:
            return
        columns, worst = design.by_column, 0.0
        sweep = partial(column_sweep(columns[0].dtype, design.is_sparse), columns)
        shuffles = count % _SWEEPS_PER_SHUFFLE == 0 and not design.fit_intercept
        for c in range(len(theta)):
            if shuffles and columns[0].min(initial=0) >= 0:
                rng.shuffle(listed[c])
            model = hessian.curvatures[c], means[c], scatter[c], point.gradient[c]
            given, before = (listed[c], model, (*limits, totals[c])), changes[c].copy()
            run = partial(sweep, *given, theta[c], changes[c])
            worst = max(worst, interruptibly(run, 20 * design.items))
            if len(theta) > 1:  # what one class gains, the others lose in proportion
                others = hessian.masses * (np.arange(len(theta)) != c)[:, None]
                changes -= others * ((changes[c] - before) / (others.sum(axis=0) + 1e-300))
        np.subtract(theta, point.theta, out=step)
        yield 0.3 + np.count_nonzero(chosen) / theta.size

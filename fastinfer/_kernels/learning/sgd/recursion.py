"""What every loop of stochastic gradient descent shares: its scalars, schedule and checks.

A loop returns `DONE`, or the place in its `order` of rows at which a score diverged or was NaN.
"""

import math
from typing import Any

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.learning.losses import targets_offset

DONE = -1
_DIVERGENCE_FACTOR = 1e6  # times the largest target so far
_STRETCH_RATE = 1.1  # a row; so the stretch follows a factor of a million in 150 rows
_FLOOR_SHARE = 1 / 8
_SCALAR_NAMES = (
    "step",  # the learning rate is step / (delay + t)^power
    "delay",
    "power",
    "stretch",  # a further factor on the automatic rate; see `row_stretch`
    "floor",  # of the stretch; 0 until it is known
    "max_slope",  # of a regression loss whose slope is bounded, and otherwise 0
    "softness",  # of that loss's `Ramp`
    "epsilon",  # of the loss
    "l1",
    "l2",
    "intercept",  # 1 if it is fitted, else 0
    "batch",  # rows in a step
    "average_from",  # the first step to be averaged
    "average_power",  # p: the average weighs step t as t^(p - 1)
    "average_share",  # on sparse rows: a step's weight, beside the settled average's 1
    "t",  # the number of the next step
    "pending",  # rows in the unfinished batch
    "seen",  # rows so far; under FTRL, the sum of their stretches
    "max_target",  # the largest |target| so far, which divergence is judged against
    "loss",  # the sum over the last call's rows
)
SCALARS = np.dtype([(name, np.float64) for name in _SCALAR_NAMES])


@inline
def step_size(step: float, delay: float, power: float, t: float) -> float:
    """Return step / (delay + t)^power; roots are far quicker than a general power."""
    if power == 0:
        return step
    if power == 0.5:
        return step / math.sqrt(delay + t)
    if power == 0.25:
        return step / math.sqrt(math.sqrt(delay + t))
    return step / (delay + t if power == 1 else (delay + t) ** power)


@borrowing
def row_stretch(scalars: Any, table: Any, outputs: int) -> float:
    """Return the factor on the automatic step of a row whose scores and targets are in `table`.

    A loss of bounded slope pulls as the squared error does, divided by |error| / max_slope (as in
    reweighted least squares). So steps are stretched by a running median of that ratio, and follow
    the unit of y. The floor keeps them from dying out where most rows are fitted exactly.
    """
    if not scalars.max_slope:
        return 1.0
    error = np.inf  # the least, so that no output gets too long a step
    for c in range(outputs):
        error = min(error, abs(table[c] - table[targets_offset(outputs, 1) + c]))
    ratio = error / scalars.max_slope
    if not scalars.floor:  # the first error that is not zero gives the unit
        scalars.stretch, scalars.floor = min(ratio, 1.0), min(ratio * _FLOOR_SHARE, 1.0)
    stretch = max(scalars.stretch, scalars.floor, scalars.softness)
    scalars.stretch = stretch * (_STRETCH_RATE if ratio > stretch else 1 / _STRETCH_RATE)
    return float(stretch)


@inline
def next_row(y: Any, weights: Any, order: Any, i: int, ahead: int, targets: int) -> Any:
    """Return row i of the order, a later row to start fetching, and the weight of the first."""
    row = np.int64(order[np.uint64(i)])
    later = np.int64(order[np.uint64(min(i + ahead, len(order) - 1))])
    simd.prefetch(y, later * targets)
    if not len(weights):
        return row, later, 1.0
    simd.prefetch(weights, later)
    return row, later, weights[np.uint64(row)]


@inline
def check_score(score: Any, target: float, max_target: float, first: bool, bounded: bool) -> Any:
    """Tell whether a score is free of NaN and divergence, and return the largest target so far."""
    if not bounded:
        return abs(score) < np.inf, max_target
    max_target = simd.maximum(abs(target), max_target)
    if first:  # a warm start may begin far off
        max_target = simd.maximum(abs(np.float64(score)), max_target)
    return abs(score) < _DIVERGENCE_FACTOR * max_target + 1e-300, max_target

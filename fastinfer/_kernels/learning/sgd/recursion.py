"""What every loop of stochastic gradient descent shares: its scalars, schedule and checks.

A loop returns `DONE`, or the place in its `order` of rows at which a score diverged or was NaN.
"""

import math
from typing import Any

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import inline

DONE = -1
_DIVERGENCE_FACTOR = 1e6  # times the largest target so far
_SCALAR_NAMES = (
    "step",  # the learning rate is step / (delay + t)^power
    "delay",
    "power",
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
    "seen",  # rows so far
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

"""The automatic rate on sparse rows, which gives each column a step of its own."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.learning.losses import LOSSES, target_of, targets_offset
from fastinfer._kernels.learning.sgd.recursion import row_stretch
from fastinfer._kernels.learning.sgd.sparse_rows import (
    Rows,
    add_row,
    column_offset,
    entries_of,
    loop_arguments,
    next_row,
)

# The stiffness of FTRL, squared. More is steadier on long streams, and less learns sooner; this
# was chosen on hashed clicks, word counts and one-hot regression, where 1/4 to 1 differ little.
_STIFFNESS = 0.5
LEAST_STIFFNESS = 1e-100  # of a column that has a weight, though no row has shown it


@jit.borrowing
def _proximal_weight(pull: float, stiffness: float, l1: float) -> float:
    excess = abs(pull) - l1
    return math.copysign(excess, pull) / stiffness if excess > 0 else 0.0


@functools.cache
def ftrl_loop(index: np.dtype[Any], value: np.dtype[Any], loss_name: str) -> Callable[..., int]:
    """Return the kernel for the automatic rate: FTRL-Proximal (McMahan et al., 2013).

    A column's row of the table is its stiffness sigma, and a pull u for each output. After t rows::

        w = sign(u) max(|u| - t l1, 0) / (sigma + t l2)

    so the penalties cost nothing where a column is absent. A row of k entries adds
    `_STIFFNESS` k (c x^2)^2 to sigma^2, with c the loss's typical curvature; this makes the step
    fall as 1 / sqrt(count) and follow the column's units. Then u += w (the growth of sigma) - g x,
    with g the slope, shortened as an implicit step is so that it cannot overshoot. A row counts
    as `stretch` rows, in g and in t.

    A weight learned from small entries is far too large for a large one. So a sigma that would more
    than double is first raised alone, which shrinks the weight by the jump.

    The kernel returns `stop`, or the place in the order at which a score was not finite.
    """
    record = LOSSES[loss_name]
    loss, classifies, curvature = record.over_outputs, record.classifies, record.typical_curvature

    @jit.borrowing
    @jit.specialised
    def visit(table: Any, at: int, x: float, count: int, terms: Any, scores: Any) -> float:
        """Add an entry to the scores and stiffen its column. Return c x^2 times its step."""
        outputs, weight, l1, l2, shrinks = terms
        old, added = table[at], weight * curvature * x * x
        table[at] = math.sqrt(old * old + _STIFFNESS * count * added * added)
        if shrinks and old > LEAST_STIFFNESS:
            old = max(old, table[at] / 2)
        for c in range(outputs):
            w = _proximal_weight(table[at + 1 + c], old + l2, l1)
            scores[c] += w * x
            table[at + 1 + c] += w * (table[at] - old)
        return added / (table[at] + l2) if added else 0.0

    @jit.kernel(*loop_arguments(index, value, np.dtype(np.float64)), jit.scalar(np.int64))
    def run(
        arrays: Any, start: int, stop: int, scalar_records: Any, table: Any, outputs: int
    ) -> int:
        rows, scalars, width = Rows(*arrays), scalar_records[0], outputs + 1
        intercepts, targets = len(table) - width, targets_offset(outputs, 1)
        slopes = aligned_zeros(2 * targets, np.float64)  # the scores at first; then the targets
        for i in range(start, stop):
            row, weight = next_row(rows, i, 1 if classifies else outputs, table, width)
            entries = entries_of(rows, i)
            count = len(entries) + 1
            for c in range(outputs):
                slopes[c] = 0
                slopes[targets + c] = target_of(rows.y, row, c, outputs, classifies)
            if scalars.intercept and not (classifies or table[intercepts]):
                table[intercepts] = curvature  # start the intercept at the first target
                for c in range(outputs):
                    table[intercepts + 1 + c] = curvature * slopes[targets + c]
            terms = outputs, weight, scalars.seen * scalars.l1, scalars.seen * scalars.l2, True
            unpenalised = outputs, weight, 0.0, 0.0, False
            reach = visit(table, intercepts, scalars.intercept, count, unpenalised, slopes)
            for entry in entries:
                at = column_offset(rows, entry, width)
                reach += visit(table, at, np.float64(rows.values[entry]), count, terms, slopes)
            if not math.isfinite(reach + slopes[0]):
                return i
            stretch = 1.0 if classifies else row_stretch(scalars, slopes, outputs)
            scalars.loss += weight * loss(0.0, 1, slopes, 0, outputs, scalars.epsilon)[0]
            for c in range(outputs):
                gain = -stretch * weight * slopes[c] / (1 + reach)
                add_row(rows, entries, table, width, 1 + c, gain)
                table[intercepts + 1 + c] += gain * scalars.intercept
            scalars.t, scalars.seen = scalars.t + 1, scalars.seen + stretch
        return stop

    return run


@functools.cache
def ftrl_weights() -> Callable[..., None]:
    """Return the kernel that writes the weights of `ftrl_loop` to `model`, intercepts last."""
    double = jit.scalar(np.float64)

    @jit.kernel(jit.array(np.float64, 2), double, double, jit.array(np.float64, writable=True))
    def run(table: Any, l1: float, l2: float, model: Any) -> None:
        d, outputs = len(table) - 1, table.shape[1] - 1
        for c in range(outputs):
            for j in range(d):
                model[c * d + j] = _proximal_weight(table[j, 1 + c], table[j, 0] + l2, l1)
            model[outputs * d + c] = _proximal_weight(table[d, 1 + c], table[d, 0], 0.0)

    return run

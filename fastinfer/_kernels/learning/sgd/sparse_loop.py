"""The recursion of `dense_loops` on sparse rows, at the cost of their entries; see `lazy`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.learning.losses import LOSSES, target_of, targets_offset
from fastinfer._kernels.learning.sgd import lazy
from fastinfer._kernels.learning.sgd.lazy import Layout
from fastinfer._kernels.learning.sgd.recursion import check_score, step_size
from fastinfer._kernels.learning.sgd.sparse_rows import (
    Rows,
    add_row,
    column_offset,
    entries_of,
    loop_arguments,
    next_row,
)

_MIN_SCALE = 1e-6  # below it, differences of the prefix sums would lose their digits
_LEAST_FACTOR = 1e-18  # stands in for a decay that leaves nothing
_LAYOUT = jit.type_of(Layout(*[0] * len(Layout._fields)))
_HISTORY = jit.array(np.float64, 2, writable=True)


@jit.borrowing
def must_settle(history: Any, deferred: int) -> bool:
    """Tell whether no more steps can be deferred."""
    return 0 < deferred == len(history) - 1 or history[deferred, 0] < _MIN_SCALE


@jit.reduction
def _dot(rows: Rows, entries: range, table: Any, layout: Layout, output: int, pull: float) -> Any:
    """Return the product of a row and w / s."""
    total = table.dtype.type(0)
    for entry in entries:
        reach = table[np.uint64(column_offset(rows, entry, layout.width) + output)]
        value = table.dtype.type(lazy.shrunk(reach, pull)) if layout.paid else reach
        total += value * table.dtype.type(rows.values[entry])
    return total


@jit.borrowing
def _apply_batch(
    rows: Rows, first: int, stop: int, table: Any, gain: float, layout: Layout, step: Any
) -> None:
    """Step the columns of rows `first` to `stop` of the order; all if the batch began before it."""
    if first < 0:
        for at in range(0, len(table) - layout.width, layout.width):
            _apply_gradient(table, at, gain, layout, step)
        return
    for i in range(first, stop):
        for entry in entries_of(rows, i):
            _apply_gradient(table, column_offset(rows, entry, layout.width), gain, layout, step)


@jit.borrowing
def _apply_gradient(table: Any, column: int, gain: float, layout: Layout, step: Any) -> None:
    for at in range(column, column + layout.outputs):
        if table[at + layout.gradient]:
            lazy.add_gradient(table, at, gain * table[at + layout.gradient], layout, step)
            table[at + layout.gradient] = 0


@functools.cache
def textbook_loop(
    dtypes: tuple[np.dtype[Any], ...], loss_name: str, fixed: Layout | None
) -> Callable[..., tuple[int, bool, int]]:
    """Return the kernel for the explicit rates. A `fixed` layout is compiled in.

    `dtypes` are those of the indices, the entries and the table.

    The kernel returns the place in the order that it has reached, whether a score there failed its
    check, and the last row of `history`. It stops early when the weights must be settled. The
    place after the last row reads none, and only steps a short batch.
    """
    record, real = LOSSES[loss_name], dtypes[2].type
    loss, classifies = record.over_outputs, record.classifies

    @jit.kernel(*loop_arguments(*dtypes), _LAYOUT, _HISTORY, jit.scalar(np.int64))
    def run(
        arrays: Any,  # the fields of `Rows`
        start: int,
        stop: int,
        scalar_records: Any,  # (1,) of `SCALARS`
        table: Any,
        given_layout: Layout,
        history: Any,  # rows of `Sums`; if only one, it is the latest
        deferred: int,
    ) -> tuple[int, bool, int]:
        rows, scalars, sums = Rows(*arrays), scalar_records[0], lazy.sums_at(history, deferred)
        layout = given_layout if fixed is None else fixed
        outputs, width, batches = layout.outputs, layout.width, layout.gradient > 0
        intercepts, targets = len(table) - width, targets_offset(outputs, 1)
        slopes = aligned_zeros(2 * targets, real)  # the scores at first; then the targets
        entries, weight, epsilon = range(np.uint64(0), np.uint64(0)), 0.0, real(scalars.epsilon)
        for i in range(start, stop):
            if i < len(rows.order):
                row, weight = next_row(rows, i, 1 if classifies else outputs, table, width)
                entries = entries_of(rows, i)
                for c in range(outputs):
                    product = _dot(rows, entries, table, layout, c, sums.pull)
                    score = sums.scale * product + table[intercepts + c]
                    target = target_of(rows.y, row, c, outputs, classifies)
                    in_range, scalars.max_target = check_score(
                        score, target, scalars.max_target, scalars.seen == 0, not classifies
                    )
                    if not in_range:
                        return i, True, deferred
                    slopes[c], slopes[targets + c] = score, target
                scalars.loss += weight * loss(real(0), 1, slopes, 0, outputs, epsilon)[0]
                scalars.seen += 1
                if batches:
                    for c in range(outputs):
                        slope, offset = slopes[c] * real(weight), layout.gradient + c
                        add_row(rows, entries, table, width, offset, slope)
                        table[intercepts + offset] += slope
                    scalars.pending += 1
                    if scalars.pending < scalars.batch:
                        continue
            elif not scalars.pending:
                break

            eta = step_size(scalars.step, scalars.delay, scalars.power, scalars.t)
            factor = max(1 - eta * scalars.l2, _LEAST_FACTOR)
            share = (scalars.t >= scalars.average_from) * scalars.average_share
            after = lazy.advanced(sums, factor, eta * scalars.l1, share)
            step = history, deferred, sums, after
            if batches:
                end, eta = min(i + 1, len(rows.order)), eta / scalars.pending
                first = end - int(scalars.pending)
                _apply_batch(rows, first, end, table, -eta / after.scale, layout, step)
            for c in range(outputs):
                if batches:
                    change = -eta * table[intercepts + layout.gradient + c]
                    table[intercepts + layout.gradient + c] = 0
                else:
                    change = -eta * weight * slopes[c]
                gain = change / after.scale
                if gain and not batches:
                    for entry in entries:
                        at = column_offset(rows, entry, width) + c
                        moved = real(gain) * real(rows.values[entry])
                        lazy.add_gradient(table, at, moved, layout, step)
                table[intercepts + c] += change * scalars.intercept
                if layout.average:
                    table[intercepts + layout.average + c] += share * table[intercepts + c]
            sums, deferred = after, deferred + (len(history) > 1)
            for k, item in enumerate(sums):
                history[deferred, k] = item
            scalars.t, scalars.pending = scalars.t + 1, 0
            if must_settle(history, deferred):
                return i + 1, False, deferred
        return stop, False, deferred

    return run


@functools.cache
def settle_all() -> Callable[..., None]:
    """Return the kernel that applies the steps of `history` to every weight."""

    @jit.kernel(jit.array(np.float64, writable=True), _LAYOUT, _HISTORY)
    def run(table: Any, layout: Layout, history: Any) -> None:
        deferred = len(history) - 1
        now = lazy.sums_at(history, deferred)
        for column in range(0, len(table) - layout.width, layout.width):
            for at in range(column, column + layout.outputs):
                lazy.settle(table, at, layout, history, deferred, now)

    return run

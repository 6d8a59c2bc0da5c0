"""The kernel behind `process`: it stages chunks of the signals for one form of the recursion.

It reads `state` and writes `following`, so the caller keeps the old state unless all went well.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from fastinfer._kernels import jit
from fastinfer._kernels.adaptive import layout as slots
from fastinfer._kernels.adaptive.items import (
    below,
    fetch,
    filled,
    greatest_item,
    parts,
    width,
    zeros,
)
from fastinfer._kernels.adaptive.layout import Chunk, Layout, Tuning, set_slot, slot
from fastinfer._kernels.jit import borrowing
from fastinfer._kernels.machine import (
    FLUSH_SUBNORMALS,
    float_mode,
    overlap,
    reals,
    set_float_mode,
)
from fastinfer._kernels.simd import (
    Lanes,
    any_lane,
    fma,
    lanes,
    load,
    load_partial,
    maximum,
    select,
    sqrt,
    store,
    store_partial,
)

DONE, FAILED, OVERLAP = 0, 1, 2
_TUNING_FIELDS, _LAYOUT_FIELDS = len(Tuning._fields), len(Layout._fields)


@borrowing
def _copy(source: Any, target: Any, count: int) -> None:
    whole = count - count % lanes(source)
    for k in range(0, whole, lanes(source)):
        store(target, k, load(source, k))
    store_partial(target, whole, count - whole, load_partial(source, whole, count - whole))


@borrowing
def _copy_rows(
    cell: Lanes, source: Any, pitch: int, target: Any, target_pitch: int, rows: int, used: int
) -> None:
    """Copy the first `used` entries, a `cell` at most, of each row."""
    if pitch == target_pitch == used:
        _copy(source, target, rows * used)
    elif used == width(cell):
        for n in range(rows):
            store(target, n * target_pitch, fetch(cell, source, n * pitch))
    else:
        for n in range(rows):
            _copy(reals(source, n * pitch), reals(target, n * target_pitch), used)


@borrowing
def _fill(value: Lanes, target: Any, count: int) -> None:
    for k in range(0, count, width(value)):
        store(target, k, value)


@borrowing
def _peak(zero: Lanes, cell: Lanes, values: Any, count: int) -> Lanes:
    """Return each filter's greatest magnitude of a part, or NaN if one is not finite."""
    peak, poison = zero, zero
    for k in range(0, count, width(zero)):
        some = select(below(zero, count - k), fetch(zero, values, k), 0)
        peak, poison = maximum(abs(some), peak), poison + some * 0
    return (peak if width(cell) == width(zero) else greatest_item(peak)) + poison


@borrowing
def _stage_mask(cell: Lanes, adapt: Any, start: int, samples: int, first: int, active: Any) -> None:
    rows, columns = adapt.shape
    for n in range(samples):
        row = start + n if rows > 1 else 0
        if columns == 1:
            store(active, n * width(cell), filled(cell, adapt[row, 0]))
            continue
        for k in range(width(cell)):
            active[n * width(cell) + k] = adapt[row, min((first + k) // parts(cell), columns - 1)]


@functools.cache
def process_kernel(
    form: Callable[..., None], dtype: np.dtype[Any], vector: int, cell_lanes: int
) -> Callable[..., int]:
    """Compile `form` for vectors of `vector` lanes, and groups that take `cell_lanes` a sample."""
    real = np.finfo(dtype).dtype
    signal, result = jit.array(dtype), jit.array(dtype, writable=True)
    memory = jit.array(real, writable=True)

    @jit.kernel(
        *(signal, signal, result, result, jit.array(np.bool_, 2), result),
        *(jit.array(np.float64), jit.array(np.int64), memory, memory, memory),
    )
    def process(
        x_in: Any,
        d_in: Any,
        y_out: Any,
        e_out: Any,
        adapt: Any,
        history: Any,
        numbers: Any,
        offsets: Any,
        state: Any,
        following: Any,
        work: Any,
    ) -> int:
        if overlap(y_out, e_out) or overlap(y_out, x_in) or overlap(y_out, d_in):
            return OVERLAP
        if overlap(e_out, x_in) or overlap(e_out, d_in):
            return OVERLAP
        tuning = Tuning(*to_fixed_tuple(numbers, _TUNING_FIELDS))
        layout = Layout(*to_fixed_tuple(offsets, _LAYOUT_FIELDS))
        zero, cell = zeros(x_in, vector), zeros(x_in, cell_lanes)
        row, hop = layout.row, layout.inputs * cell_lanes
        length, held = len(reals(d_in, 0)) // row, layout.size - hop
        x, staged = reals(work, 0), reals(work, vector + held)
        d, y = reals(work, layout.desired), reals(work, layout.output)
        active, spare = reals(work, layout.active), reals(work, layout.spare)
        status, mode, most = DONE, float_mode(), 1 if len(history) else layout.chunk
        set_float_mode(mode | FLUSH_SUBNORMALS)
        _copy(reals(state, 0), reals(following, 0), len(state))
        for start in range(0, length, most):
            samples = min(most, length - start)
            count, rows = samples * cell_lanes, samples * layout.inputs
            for first in range(0, row, cell_lanes):
                record = reals(following, first // cell_lanes * layout.record)
                used, at = min(cell_lanes, row - first), start * row + first
                if len(history):
                    taps, weights = layout.size // cell_lanes, reals(record, slots.SLOTS * vector)
                    target = reals(history, start * taps * row + first)
                    _copy_rows(cell, weights, cell_lanes, target, row, taps, used)
                if used < cell_lanes:
                    _fill(zero, reals(x, vector), layout.output - vector)
                _copy(reals(record, layout.delay), reals(x, vector), held)
                source = reals(x_in, start * row * layout.inputs + first)
                _copy_rows(cell, source, row, staged, cell_lanes, rows, used)
                _fill(zero, reals(staged, samples * hop), hop + 4 * vector)
                _copy_rows(cell, reals(d_in, at), row, d, cell_lanes, samples, used)
                if adapt.size == 1:
                    _fill(filled(zero, adapt[0, 0]), active, count)
                else:
                    _stage_mask(cell, adapt, start, samples, first, active)

                form(zero, cell, Chunk(record, x, d, y, active, spare, samples), layout, tuning)

                for k in range(0, held, vector):  # adding zero flushes a subnormal number
                    store(record, layout.delay + k, fetch(zero, x, vector + samples * hop + k) + 0)
                x_max = maximum(
                    slot(zero, record, slots.X_MAX), _peak(zero, cell, staged, samples * hop)
                )
                d_max = maximum(slot(zero, record, slots.D_MAX), _peak(zero, cell, d, count))
                set_slot(record, slots.X_MAX, x_max)
                set_slot(record, slots.D_MAX, d_max)
                for k in range(0, count, vector):
                    store(d, k, fetch(zero, d, k) - fetch(zero, y, k))
                _copy_rows(cell, y, cell_lanes, reals(y_out, at), row, samples, used)
                _copy_rows(cell, d, cell_lanes, reals(e_out, at), row, samples, used)

                start_gain = sqrt(
                    slot(zero, record, slots.START_POWER) * (layout.size // cell_lanes)
                )
                weights_max = _peak(zero, cell, reals(record, slots.SLOTS * vector), layout.size)
                excess = fma(_peak(zero, cell, d, count), tuning.tolerance, weights_max * 0)
                bounded = excess <= fma(start_gain, x_max, d_max)
                if any_lane(~(bounded & (x_max <= tuning.loudest) & (d_max <= tuning.loudest))):
                    status = FAILED
        set_float_mode(mode)
        return status

    return process

"""The kernel behind `process`: it stages chunks of the signals for one form of the recursion.

It reads one side of the state and writes the other, so the caller keeps the old one unless all
went well.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from fastinfer._kernels import jit
from fastinfer._kernels.adaptive import layout as slots
from fastinfer._kernels.adaptive.items import (
    fetch,
    filled,
    greatest_item,
    parts,
    resized,
    swap,
    width,
    zeros,
)
from fastinfer._kernels.adaptive.layout import (
    HEADER,
    LAYOUT_FIELDS,
    TUNING_FIELDS,
    Chunk,
    Layout,
    Tuning,
    set_slot,
    slot,
)
from fastinfer._kernels.jit import borrowing
from fastinfer._kernels.machine import (
    align_frame,
    flush_subnormals,
    overlap,
    reals,
    retyped,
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
    sqrt,
    store,
    store_partial,
)

DONE, FAILED = 0, 1


@borrowing
def _copy(source: Any, target: Any, count: int) -> None:
    whole = count - count % lanes(source)
    for k in range(0, whole, lanes(source)):
        store(target, k, load(source, k))
    store_partial(target, whole, count - whole, load_partial(source, whole, count - whole))


@borrowing
def _copy_rows(
    source: Any, pitch: int, target: Any, target_pitch: int, rows: int, used: int
) -> None:
    if pitch == target_pitch == used:
        rows, used = 1, rows * used
    for n in range(rows):
        _copy(reals(source, n * pitch), reals(target, n * target_pitch), used)


@borrowing
def _fill(value: Lanes, target: Any, count: int) -> None:
    for k in range(0, count, width(value)):
        store(target, k, value)


@borrowing
def _take(zero: Lanes, source: Any, pitch: int, target: Any, rows: int) -> Lanes:
    """Pack one vector from each row; return the greatest magnitudes."""
    peak = zero
    for n in range(rows):
        values = fetch(zero, source, n * pitch) + 0  # the addition flushes a subnormal number
        store(target, n * width(zero), values)
        peak = maximum(abs(values), peak)
    return peak


@borrowing
def _subtract(zero: Lanes, d: Any, y: Any, e: Any, pitch: int, start: int, stop: int) -> Any:
    """Fill e with d - y; return the peaks of |d| and |e|, the second NaN unless e is finite."""
    d_peak, e_peak, poison = zero, zero, zero
    for n in range(start, stop):
        desired = fetch(zero, d, n * pitch)
        error = desired - fetch(zero, y, n * pitch)
        store(e, n * pitch, error)
        d_peak, e_peak = maximum(abs(desired), d_peak), maximum(abs(error), e_peak)
        poison += error * 0
    return d_peak, e_peak + poison


@borrowing
def _merge(cell: Lanes, whole: Lanes, rest: Lanes) -> Lanes:
    """Return each filter's peak, from those of the whole vectors and of the remaining cells."""
    peak = whole if width(cell) == width(whole) else greatest_item(whole)
    return maximum(peak, resized(whole, rest)) + whole * 0  # which keeps a NaN


@borrowing
def _stage_input(zero: Lanes, cell: Lanes, source: Any, pitch: int, x: Any, rows: int) -> Lanes:
    """Pack a cell from each row into `x`; return each filter's peak."""
    vectors = rows * pitch // width(zero) if pitch == width(cell) else 0
    done = vectors * width(zero)
    rest = _take(cell, reals(source, done), pitch, reals(x, done), rows - done // width(cell))
    return _merge(cell, _take(zero, source, width(zero), x, vectors), rest)


@borrowing
def _errors(zero: Lanes, cell: Lanes, chunk: Chunk) -> tuple[Lanes, Lanes]:
    """Fill `e`; return each filter's peaks of |d| and |e|."""
    vectors = chunk.samples * chunk.pitch // width(zero) if chunk.pitch == width(cell) else 0
    done = vectors * width(zero) // width(cell)
    whole = _subtract(zero, chunk.d, chunk.y, chunk.e, width(zero), 0, vectors)
    rest = _subtract(cell, chunk.d, chunk.y, chunk.e, chunk.pitch, done, chunk.samples)
    return _merge(cell, whole[0], rest[0]), _merge(cell, whole[1], rest[1])


@borrowing
def _is_sound(peaks: tuple[Lanes, ...], record: Any, size: int, count: int, tuning: Tuning) -> Any:
    """Note a chunk's peaks of |x|, |d| and |e|; tell whether they and the weights are sound."""
    like = peaks[0]
    x_max = maximum(slot(like, record, slots.X_MAX), maximum(swap(peaks[0]), peaks[0]))
    d_max = maximum(slot(like, record, slots.D_MAX), maximum(swap(peaks[1]), peaks[1]))
    set_slot(record, slots.X_MAX, x_max)
    set_slot(record, slots.D_MAX, d_max)
    excess = peaks[2] * tuning.tolerance
    for k in range(0, size, width(like)):
        excess += fetch(like, record, slots.SLOTS * width(like) + k) * 0
    start_gain = sqrt(slot(like, record, slots.START_POWER) * count)
    bounded = excess <= fma(start_gain, x_max, d_max)
    return not any_lane(~(bounded & (maximum(x_max, d_max) <= tuning.loudest)))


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
    mask, memory = jit.array(np.bool_, 2), jit.array(real, writable=True)

    @jit.kernel(
        signal, signal, result, result, mask, result, memory, jit.scalar(np.int64), borrows=True
    )
    def process(
        x_in: Any, d_in: Any, y_out: Any, e_out: Any, adapt: Any, history: Any, own: Any, side: int
    ) -> int:
        if overlap(y_out, e_out) or overlap(y_out, x_in) or overlap(y_out, d_in):
            return FAILED
        if overlap(e_out, x_in) or overlap(e_out, d_in):
            return FAILED
        tuning = Tuning(*to_fixed_tuple(retyped(own, 0, np.float64), TUNING_FIELDS))
        layout = Layout(*to_fixed_tuple(retyped(own, TUNING_FIELDS, np.int64), LAYOUT_FIELDS))
        following = reals(own, HEADER + (1 - side) * layout.state)
        work = reals(own, HEADER + 2 * layout.state)
        zero, cell = zeros(x_in, vector), zeros(x_in, cell_lanes)
        row, hop = layout.row, layout.inputs * cell_lanes
        length, held = len(reals(d_in, 0)) // row, layout.size - hop
        x, staged = reals(work, 0), reals(work, vector + held)
        active, spare = reals(work, layout.active), reals(work, layout.spare)
        status, most = DONE, 1 if len(history) else layout.chunk
        align_frame()
        mode = flush_subnormals()
        _copy(reals(own, HEADER + side * layout.state), following, layout.state)
        _fill(filled(zero, adapt[0, 0]), active, min(most, length) * cell_lanes)
        for start in range(0, length, most):
            samples, count = min(most, length - start), layout.size // cell_lanes
            for first in range(0, row, cell_lanes):
                record = reals(following, first // cell_lanes * layout.record)
                used, at = min(cell_lanes, row - first), start * row + first
                if len(history):
                    weights = reals(record, slots.SLOTS * vector)
                    target = reals(history, start * count * row + first)
                    _copy_rows(weights, cell_lanes, target, row, count, used)
                if adapt.size > 1:
                    _stage_mask(cell, adapt, start, samples, first, active)
                source, pitch = reals(x_in, start * row * layout.inputs + first), row
                d, y, e = reals(d_in, at), reals(y_out, at), reals(e_out, at)
                partial = cell_lanes == vector and used < vector
                if partial:  # the last of the filters side by side: pad their signals with zeros
                    _fill(zero, x, layout.output)
                    _copy_rows(source, row, staged, vector, samples * layout.inputs, used)
                    _copy_rows(d, row, reals(work, layout.desired), vector, samples, used)
                    source, d, pitch = staged, reals(work, layout.desired), vector
                    y, e = reals(work, layout.output), reals(work, layout.error)
                _copy(reals(record, layout.delay), reals(x, vector), held)
                x_peak = _stage_input(zero, cell, source, pitch, staged, samples * layout.inputs)
                _fill(zero, reals(staged, samples * hop), hop + 4 * vector)

                chunk = Chunk(record, x, d, y, e, source, pitch, active, spare, samples)
                form(zero, cell, chunk, layout, tuning)

                _copy(reals(x, vector + samples * hop), reals(record, layout.delay), held)
                d_peak, e_peak = _errors(zero, cell, chunk)
                if adapt.size == 1 and not adapt[0, 0]:  # a frozen filter may have any finite error
                    e_peak *= 0
                if not _is_sound((x_peak, d_peak, e_peak), record, layout.size, count, tuning):
                    status = FAILED
                if partial:
                    _copy_rows(y, vector, reals(y_out, at), row, samples, used)
                    _copy_rows(e, vector, reals(e_out, at), row, samples, used)
        set_float_mode(mode)
        return status

    return process

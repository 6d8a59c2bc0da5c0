"""Take one group of filters through one chunk: stage its input, run a form, check the result."""

import functools
from collections.abc import Callable
from typing import Any

from fastinfer._kernels.adaptive import layout as slots
from fastinfer._kernels.adaptive.layout import Chunk, Layout, Tuning, set_slot, slot
from fastinfer._kernels.core.complex_lanes import fetch, greatest_item, resized, swap, width
from fastinfer._kernels.core.jit import borrowing, specialised
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.core.simd import (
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


@functools.cache
def advancing(form: Callable[..., None]) -> Callable[..., bool]:
    """Return the step that fills a chunk's y and e, and tells whether the filters are sound."""

    @borrowing
    @specialised
    def advance(zero: Lanes, cell: Lanes, chunk: Chunk, layout: Layout, tuning: Tuning) -> bool:
        hop, samples = layout.inputs * width(cell), chunk.samples
        held, delay = layout.size - hop, reals(chunk.record, layout.delay)
        x, new = reals(chunk.x, width(zero)), reals(chunk.x, width(zero) + held)
        copy(delay, x, held)
        x_peak = _stage_input(zero, cell, chunk.source, chunk.pitch, new, samples * layout.inputs)
        fill(zero, reals(new, samples * hop), hop + 4 * width(zero))
        form(zero, cell, chunk, layout, tuning)
        copy(reals(x, samples * hop), delay, held)
        peaks = (x_peak, *_errors(zero, cell, chunk))
        return _is_sound(peaks, chunk.record, layout.size, layout.size // width(cell), tuning)

    return advance


@borrowing
def copy(source: Any, target: Any, count: int) -> None:
    whole = count - count % lanes(source)
    for k in range(0, whole, lanes(source)):
        store(target, k, load(source, k))
    store_partial(target, whole, count - whole, load_partial(source, whole, count - whole))


@borrowing
def copy_rows(
    source: Any, pitch: int, target: Any, target_pitch: int, rows: int, used: int
) -> None:
    if pitch == target_pitch == used:
        rows, used = 1, rows * used
    for n in range(rows):
        copy(reals(source, n * pitch), reals(target, n * target_pitch), used)


@borrowing
def fill(value: Lanes, target: Any, count: int) -> None:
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
def _subtract(zero: Lanes, chunk: Chunk, pitch: int, start: int, stop: int) -> Any:
    """Fill e with d - y; return the peaks of |d| and |e|, the second NaN unless e is finite.

    A frozen filter may have any finite error, so only adapting samples count toward that peak.
    """
    d_peak, e_peak, poison = zero, zero, zero
    for n in range(start, stop):
        desired = fetch(zero, chunk.d, n * pitch)
        error = desired - fetch(zero, chunk.y, n * pitch)
        store(chunk.e, n * pitch, error)
        error *= fetch(zero, chunk.active, n * width(zero) * chunk.masked)
        d_peak, e_peak = maximum(abs(desired), d_peak), maximum(abs(error), e_peak)
        poison = fma(error, 0, poison)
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
    whole = _subtract(zero, chunk, width(zero), 0, vectors)
    rest = _subtract(cell, chunk, chunk.pitch, done, chunk.samples)
    return _merge(cell, whole[0], rest[0]), _merge(cell, whole[1], rest[1])


@borrowing
def _is_sound(peaks: tuple[Lanes, ...], record: Any, size: int, count: int, tuning: Tuning) -> bool:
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

"""Take one group of filters through one chunk: stage its input, run a recursion, check it."""

import functools
from collections.abc import Callable

from fastinfer._kernels.adaptive.memory_layout import (
    D_MAX,
    SLOTS,
    START_POWER,
    X_MAX,
    Chunk,
    Layout,
    Parameters,
    Reals,
    set_slot,
    slot,
)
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
def chunk_runner(recursion: Callable[..., None]) -> Callable[..., bool]:
    """Return a function that fills a chunk's y and e, and tells whether all is within bounds."""

    @borrowing
    @specialised
    def run_chunk(
        zero: Lanes, cell: Lanes, chunk: Chunk, layout: Layout, params: Parameters
    ) -> bool:
        hop = layout.inputs * width(cell)
        delay_line = reals(chunk.record, layout.delay_offset)
        delay_size = layout.window_size - hop
        x = reals(chunk.x, width(zero))
        new_x = reals(x, delay_size)
        copy(delay_line, x, delay_size)
        rows = chunk.samples * layout.inputs
        x_peak = _stage_input(zero, cell, chunk.source, chunk.stride, new_x, rows)
        fill(zero, reals(new_x, chunk.samples * hop), hop + 4 * width(zero))  # for reads ahead
        recursion(zero, cell, chunk, layout, params)
        copy(reals(x, chunk.samples * hop), delay_line, delay_size)
        d_peak, e_peak = _fill_errors(zero, cell, chunk)
        return _check_bounds(cell, x_peak, d_peak, e_peak, chunk.record, layout.window_size, params)

    return run_chunk


@borrowing
def copy(source: Reals, target: Reals, count: int) -> None:
    rest = count % lanes(source)
    whole = count - rest
    for k in range(0, whole, lanes(source)):
        store(target, k, load(source, k))
    store_partial(target, whole, rest, load_partial(source, whole, rest))


@borrowing
def copy_rows(
    source: Reals, source_stride: int, target: Reals, target_stride: int, rows: int, row_size: int
) -> None:
    if source_stride == target_stride == row_size:  # contiguous, so one long row
        rows, row_size = 1, rows * row_size
    for n in range(rows):
        copy(reals(source, n * source_stride), reals(target, n * target_stride), row_size)


@borrowing
def fill(value: Lanes, target: Reals, count: int) -> None:
    """Fill `count` entries, rounded up to whole vectors."""
    for k in range(0, count, width(value)):
        store(target, k, value)


@borrowing
def _stage_input(
    zero: Lanes, cell: Lanes, source: Reals, stride: int, x: Reals, rows: int
) -> Lanes:
    """Pack a cell from each row of `source` into `x`; return each filter's peak of |x|."""
    vectors = rows * stride // width(zero) if stride == width(cell) else 0
    done = vectors * width(zero)
    rows_left = rows - done // width(cell)
    rest_peak = _pack(cell, reals(source, done), stride, reals(x, done), rows_left)
    return _merge_peaks(cell, _pack(zero, source, width(zero), x, vectors), rest_peak)


@borrowing
def _pack(zero: Lanes, source: Reals, stride: int, target: Reals, rows: int) -> Lanes:
    """Pack one vector from each row; return the greatest magnitude in each lane."""
    peak = zero
    for n in range(rows):
        values = fetch(zero, source, n * stride) + 0  # the addition flushes a subnormal number
        store(target, n * width(zero), values)
        peak = maximum(abs(values), peak)
    return peak


@borrowing
def _fill_errors(zero: Lanes, cell: Lanes, chunk: Chunk) -> tuple[Lanes, Lanes]:
    """Fill e with d - y; return each filter's peaks of |d| and |e|."""
    contiguous = chunk.stride == width(cell)
    vectors = chunk.samples * chunk.stride // width(zero) if contiguous else 0
    samples_done = vectors * width(zero) // width(cell)
    d_peak, e_peak = _subtract(zero, chunk, width(zero), 0, vectors)
    rest_d_peak, rest_e_peak = _subtract(cell, chunk, chunk.stride, samples_done, chunk.samples)
    return _merge_peaks(cell, d_peak, rest_d_peak), _merge_peaks(cell, e_peak, rest_e_peak)


@borrowing
def _subtract(zero: Lanes, chunk: Chunk, stride: int, start: int, stop: int) -> tuple[Lanes, Lanes]:
    """Fill rows of e; return the peaks of |d| and |e|, the second NaN unless e is finite.

    A frozen filter may have any finite error, so only adapting samples count toward that peak.
    """
    d_peak, e_peak, zero_or_nan = zero, zero, zero
    for n in range(start, stop):
        desired = fetch(zero, chunk.d, n * stride)
        error = desired - fetch(zero, chunk.y, n * stride)
        store(chunk.e, n * stride, error)
        error *= fetch(zero, chunk.active, n * width(zero) * chunk.masked)
        d_peak = maximum(abs(desired), d_peak)
        e_peak = maximum(abs(error), e_peak)
        zero_or_nan = fma(error, 0, zero_or_nan)
    return d_peak, e_peak + zero_or_nan


@borrowing
def _merge_peaks(cell: Lanes, of_vectors: Lanes, of_cells: Lanes) -> Lanes:
    """Return each filter's peak, from those of the whole vectors and of the remaining cells."""
    peak = of_vectors if width(cell) == width(of_vectors) else greatest_item(of_vectors)
    return maximum(peak, resized(of_vectors, of_cells)) + of_vectors * 0  # which keeps a NaN


@borrowing
def _check_bounds(
    cell: Lanes,
    x_peak: Lanes,
    d_peak: Lanes,
    e_peak: Lanes,
    record: Reals,
    size: int,
    params: Parameters,
) -> bool:
    """Note a chunk's peaks; tell whether they are within bounds and the weights are finite.

    The bound on divergence_scale |e| is max |d| + sqrt(taps) |w0| max |x|. By Cauchy-Schwarz, the
    second term is the most that the start weights can put out.
    """
    like = x_peak
    x_max = maximum(slot(like, record, X_MAX), maximum(swap(x_peak), x_peak))
    d_max = maximum(slot(like, record, D_MAX), maximum(swap(d_peak), d_peak))
    set_slot(record, X_MAX, x_max)
    set_slot(record, D_MAX, d_max)
    scaled_error = e_peak * params.divergence_scale
    for k in range(0, size, width(like)):  # a weight that is not finite makes it NaN
        scaled_error += fetch(like, record, SLOTS * width(like) + k) * 0
    start_gain = sqrt(slot(like, record, START_POWER) * (size // width(cell)))
    stable = scaled_error <= fma(start_gain, x_max, d_max)
    in_range = maximum(x_max, d_max) <= params.max_magnitude
    return not any_lane(~(stable & in_range))

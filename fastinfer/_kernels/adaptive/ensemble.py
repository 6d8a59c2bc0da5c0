"""Many runs of one filter: draw their signals, filter them, and sum the moments of the errors.

Runs go a strip at a time. A strip's signals are rows of `LANES` real numbers, one row a sample,
and pass through every stage a chunk at a time, so they never leave the cache.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.adaptive.chunks import chunk_runner, copy
from fastinfer._kernels.adaptive.memory_layout import HEADER, Array, Chunk, Reals, read_header
from fastinfer._kernels.core import jit
from fastinfer._kernels.core.complex_lanes import (
    fetch,
    filled,
    multiply_add,
    parts,
    power,
    repeat,
    zeros,
)
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import align_frame, flush_subnormals, reals, set_float_mode
from fastinfer._kernels.core.random import draw_gaussians
from fastinfer._kernels.core.simd import (
    Lanes,
    convert,
    fma,
    iota,
    load_like,
    maximum,
    select,
    store,
    total,
)

LANES = 32

# The rows of a strip's `run_stats`, which have a lane for each real part of each run.
ERROR_WEIGHT = 0  # multiplies |e|^2 in the sums; 0 leaves the run out
PEAK_ERROR = 1  # the greatest |e|^2 so far
COLORING_STATE = 2  # from here on, the state of the colouring filter


class Plan(NamedTuple):
    """The numbers of an ensemble. Times count from the start of the lead."""

    key: np.uint64  # of the counter-based generator
    x_rms: float  # of each real part
    noise_rms: float
    lead: int  # the samples, an even number, that only fill the delay lines
    samples: int  # after the lead
    chunk_samples: int  # even
    used_lanes: int  # the lanes of a strip that hold runs


@borrowing
def _draw_white(plan: Plan, lane: int, time: int, rows: int, x: Reals, noise: Reals) -> None:
    """Fill rows in pairs, from an even `time` on. A draw depends only on its lane and time."""
    counter = iota(np.uint64, LANES) + np.uint64(lane)
    real = x.dtype.type
    for n in range(0, rows, 2):
        a, b, c, d = draw_gaussians(plan.key, counter, (time + n) >> 1, 0)
        store(x, n * LANES, convert(a, real) * plan.x_rms)
        store(x, (n + 1) * LANES, convert(b, real) * plan.x_rms)
        store(noise, n * LANES, convert(c, real) * plan.noise_rms)
        store(noise, (n + 1) * LANES, convert(d, real) * plan.noise_rms)


@borrowing
def _color(coefficients: Array, state: Reals, rows: int, x: Reals) -> None:
    """Apply `lfilter` in place, in transposed direct form II and double precision.

    `coefficients` is (b, a) with a[0] = 1. `state` has a row for each, the last one zero.
    """
    like = zeros(x, LANES)
    for n in range(rows):
        value = convert(load_like(like, x, n * LANES), np.float64)
        result = fma(value, coefficients[0, 0], load_like(like, state, 0))
        store(x, n * LANES, convert(result, x.dtype.type))
        for i in range(1, coefficients.shape[1]):
            carried = fma(value, coefficients[0, i], load_like(like, state, i * LANES))
            store(state, (i - 1) * LANES, fma(result, -coefficients[1, i], carried))


@borrowing
def _add_system_output(system: Array, plan: Plan, time: int, rows: int, x: Reals, d: Reals) -> None:
    """Add the system's output to d. `x` starts with the system's delay line.

    Rows go in pairs, so that each row of x that is loaded serves two outputs.
    """
    zero, taps = zeros(system, LANES), system.shape[1]
    item = parts(zero)
    for n in range(0, rows, 2):
        even_taps = reals(system, _system_index(system, plan, time + n) * taps * item)
        odd_taps = reals(system, _system_index(system, plan, time + n + 1) * taps * item)
        even_d, odd_d = fetch(zero, d, n * LANES), fetch(zero, d, (n + 1) * LANES)
        newer = fetch(zero, x, (n + taps) * LANES)
        for lag in range(taps):
            older = fetch(zero, x, (n + taps - 1 - lag) * LANES)
            even_d = multiply_add(repeat(zero, even_taps, lag * item), older, even_d)
            odd_d = multiply_add(repeat(zero, odd_taps, lag * item), newer, odd_d)
            newer = older
        store(d, n * LANES, even_d)
        store(d, (n + 1) * LANES, odd_d)


@borrowing
def _system_index(system: Array, plan: Plan, time: int) -> int:
    """Return the row of `system` that holds at `time`."""
    if len(system) == 1:
        return 0
    sample = max(time - plan.lead, 0)
    return min(sample * len(system) // plan.samples, len(system) - 1)


@borrowing
def _add_moments(like: Lanes, e: Reals, rows: int, stats: Reals, sums: Reals) -> None:
    """Add the weighted |e|^2 and |e|^4 to the rows of `sums`, and keep each run's peak |e|^2."""
    weight = load_like(like, stats, ERROR_WEIGHT * LANES)
    peak = load_like(like, stats, PEAK_ERROR * LANES)
    for n in range(rows):
        square = convert(power(fetch(like, e, n * LANES)), np.float64)
        peak = maximum(peak, square)  # keeps a last NaN
        square = select(weight > 0, square * weight, 0)
        # A complex run holds its |e|^2 in two lanes.
        sums[np.uint64(2 * n)] += total(square) / parts(like)
        sums[np.uint64(2 * n + 1)] += total(square * square) / parts(like)
    store(stats, PEAK_ERROR * LANES, peak)


@functools.cache
def ensemble_kernel(
    recursion: Callable[..., None], dtype: np.dtype[Any], vector_lanes: int, cell_lanes: int
) -> Callable[..., None]:
    """Compile the counterpart of `process_kernel` that makes its own signals."""
    run_chunk = chunk_runner(recursion)
    real, index = np.finfo(dtype).dtype, jit.scalar(np.int64)

    @jit.kernel(
        jit.type_of(Plan(np.uint64(0), 0.0, 0.0, 0, 0, 0, 0)),
        jit.array(dtype, 2),
        jit.array(np.float64, 2),
        jit.array(real, writable=True),
        jit.array(real, writable=True),
        jit.array(real, 2, writable=True),
        jit.array(np.float64, 3, writable=True),
        jit.array(np.float64, writable=True),
        index,
        index,
        index,
        borrows=True,
    )
    def run_strips(
        plan: Plan,
        system: Array,  # (systems, length)
        coloring: Array,  # (2, order + 1), or (2, 0) for white input
        buffer: Reals,  # of a bank with a filter for each run; state copy 0 changes in place
        scratch: Reals,  # room for d, y, the system's input and a work area
        system_delay_lines: Array,  # (strips, (length - 1) LANES)
        run_stats: Array,  # (strips, rows, LANES); see `ERROR_WEIGHT`
        sums: Array,  # (samples, 2), flat; |e|^2 and |e|^4 are added
        bank_origin: int,  # the lane of the whole ensemble at which the bank starts
        first_lane: int,  # the lane of the bank at which these strips start
        start: int,  # the time of the first sample
    ) -> None:
        layout, params = read_header(buffer)
        zero, cell = zeros(system, vector_lanes), zeros(system, cell_lanes)
        strip_row = zeros(system, LANES)
        signal_size = plan.chunk_samples * LANES
        delay_size = system_delay_lines.shape[1]
        stop = start + len(sums) // 2
        d, y = reals(scratch, 0), reals(scratch, signal_size)
        system_input = reals(scratch, 2 * signal_size)  # its delay line, then x
        x = reals(system_input, delay_size)
        work = reals(x, signal_size)
        active = reals(work, layout.active_offset)
        filter_scratch = reals(work, layout.scratch_offset)
        align_frame()
        mode = flush_subnormals()
        for strip in range(len(run_stats)):
            delay_line = reals(system_delay_lines, strip * delay_size)
            stats = reals(run_stats, strip * run_stats.shape[1] * LANES)
            lane = first_lane + strip * plan.used_lanes
            copy(delay_line, system_input, delay_size)
            time = start
            while time < stop:
                in_lead = time < plan.lead
                rows = min(plan.chunk_samples, stop - time)
                if in_lead:
                    rows = min(rows, plan.lead - time)
                _draw_white(plan, bank_origin + lane, time, rows, x, d)
                if coloring.size:
                    _color(coloring, reals(stats, COLORING_STATE * LANES), rows, x)
                _add_system_output(system, plan, time, rows, system_input, d)
                store(active, 0, filled(zero, not in_lead))
                for k in range(0, min(plan.used_lanes, layout.row_size - lane), cell_lanes):
                    record = reals(buffer, HEADER + (lane + k) // cell_lanes * layout.record_size)
                    signals = reals(d, k), reals(y, k), reals(y, k), reals(x, k)  # e replaces y
                    chunk = Chunk(
                        record, work, *signals, LANES, active, False, False, filter_scratch, rows
                    )
                    run_chunk(zero, cell, chunk, layout, params)
                if not in_lead:
                    _add_moments(strip_row, y, rows, stats, reals(sums, 2 * (time - start)))
                copy(reals(system_input, rows * LANES), system_input, delay_size)
                time += rows
            copy(system_input, delay_line, delay_size)
        set_float_mode(mode)

    return jit.unchecked(run_strips)  # Numba takes long to type a named tuple

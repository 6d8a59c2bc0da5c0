"""Many runs of one filter: draw their signals, filter them, and sum the moments of the errors.

Runs go a strip at a time. A strip's signals are rows of `LANES` real numbers, one row a sample,
and pass through every stage a chunk at a time, so they never leave the cache.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.adaptive.chunks import advancing, copy
from fastinfer._kernels.adaptive.layout import HEADER, Chunk, read_header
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


class Plan(NamedTuple):
    """The numbers of an ensemble. Times count from the start of the lead."""

    key: np.uint64
    x_rms: float  # of each real part
    noise_rms: float
    lead: int  # the samples, an even number, during which the filters only listen
    samples: int  # after the lead
    rows: int  # of a chunk; even
    width: int  # the lanes of a strip that hold runs


@borrowing
def _draw_white(plan: Plan, column: int, time: int, rows: int, x: Any, noise: Any) -> None:
    """Fill rows in pairs, from an even `time` on. A draw depends only on its place."""
    counter, real = iota(np.uint64, LANES) + np.uint64(column), x.dtype.type
    for n in range(0, rows, 2):
        a, b, c, d = draw_gaussians(plan.key, counter, (time + n) >> 1, 0)
        store(x, n * LANES, convert(a, real) * plan.x_rms)
        store(x, (n + 1) * LANES, convert(b, real) * plan.x_rms)
        store(noise, n * LANES, convert(c, real) * plan.noise_rms)
        store(noise, (n + 1) * LANES, convert(d, real) * plan.noise_rms)


@borrowing
def _color(coefficients: Any, memory: Any, rows: int, x: Any) -> None:
    """Apply `lfilter` in place, in transposed form and double precision.

    `coefficients` is (b, a) with a[0] = 1. `memory` has a row for each, the last one zero.
    """
    like = zeros(x, LANES)
    for n in range(rows):
        value = convert(load_like(like, x, n * LANES), np.float64)
        result = fma(value, coefficients[0, 0], load_like(like, memory, 0))
        store(x, n * LANES, convert(result, x.dtype.type))
        for i in range(1, coefficients.shape[1]):
            carried = fma(value, coefficients[0, i], load_like(like, memory, i * LANES))
            store(memory, (i - 1) * LANES, fma(result, -coefficients[1, i], carried))


@borrowing
def _respond(system: Any, plan: Plan, time: int, rows: int, line: Any, d: Any) -> None:
    """Add the system's output to rows of d, in pairs. `line` is its delay line followed by x."""
    zero, taps = zeros(system, LANES), system.shape[1]
    for n in range(0, rows, 2):
        g = reals(system, _system_at(system, plan, time + n) * taps * parts(zero))
        h = reals(system, _system_at(system, plan, time + n + 1) * taps * parts(zero))
        a, b = fetch(zero, d, n * LANES), fetch(zero, d, (n + 1) * LANES)
        newer = fetch(zero, line, (n + taps) * LANES)
        for lag in range(taps):
            older = fetch(zero, line, (n + taps - 1 - lag) * LANES)
            a = multiply_add(repeat(zero, g, lag * parts(zero)), older, a)
            b = multiply_add(repeat(zero, h, lag * parts(zero)), newer, b)
            newer = older
        store(d, n * LANES, a)
        store(d, (n + 1) * LANES, b)


@borrowing
def _system_at(system: Any, plan: Plan, time: int) -> int:
    """Return the row of `system` that holds at `time`."""
    if len(system) == 1:
        return 0
    return min(max(time - plan.lead, 0) * len(system) // plan.samples, len(system) - 1)


@borrowing
def _add_moments(like: Lanes, e: Any, rows: int, share: Any, worst: Any, sums: Any) -> None:
    """Add |e|^2 and |e|^4 to the rows of `sums`, and keep each run's greatest |e|^2 in `worst`.

    `share` scales |e|^2, or leaves a run out by 0.
    """
    weight, peak = load_like(like, share, 0), load_like(like, worst, 0)
    for n in range(rows):
        square = convert(power(fetch(like, e, n * LANES)), np.float64)
        peak = maximum(peak, square)  # keeps a last NaN
        square = select(weight > 0, square * weight, 0)
        sums[np.uint64(2 * n)] += total(square) / parts(like)
        sums[np.uint64(2 * n + 1)] += total(square * square) / parts(like)
    store(worst, 0, peak)


@functools.cache
def ensemble_kernel(
    form: Callable[..., None], dtype: np.dtype[Any], vector: int, cell_lanes: int
) -> Callable[..., None]:
    """Compile the counterpart of `process_kernel` that makes its own signals."""
    advance, index, real = advancing(form), jit.scalar(np.int64), np.finfo(dtype).dtype
    plan_type = jit.type_of(Plan(np.uint64(0), 0.0, 0.0, 0, 0, 0, 0))

    @jit.kernel(
        *(plan_type, jit.array(dtype, 2), jit.array(np.float64, 2)),
        *(jit.array(real, ndim, writable=True) for ndim in (1, 1, 2)),
        *(jit.array(np.float64, ndim, writable=True) for ndim in (2, 1)),
        *(index, index, index),
        borrows=True,
    )
    def run_strips(
        plan: Plan,
        system: Any,
        coloring: Any,
        own: Any,
        room: Any,
        pasts: Any,
        notes: Any,
        sums: Any,
        origin: int,
        first: int,
        start: int,
    ) -> None:
        """Run strips from lane `first` of a bank on, from time `start`, for the rows of `sums`.

        The bank's lane 0 is lane `origin` of the ensemble, and side 0 of its state changes in
        place. Each strip has a row of `pasts`, the system's delay line, and one of `notes`: its
        shares, its worst errors and the colouring's memory. `room` holds d, y, the line and a
        work area.
        """
        layout, tuning = read_header(own)
        zero, cell, like = zeros(system, vector), zeros(system, cell_lanes), zeros(system, LANES)
        size, held, stop = plan.rows * LANES, pasts.shape[1], start + len(sums) // 2
        d, y, line = reals(room, 0), reals(room, size), reals(room, 2 * size)
        x, work = reals(line, held), reals(line, held + size)
        active, spare = reals(work, layout.active), reals(work, layout.spare)
        align_frame()
        mode = flush_subnormals()
        for strip in range(len(notes)):
            past, shares = reals(pasts, strip * held), reals(notes, strip * notes.shape[1])
            lane, time = first + strip * plan.width, start
            copy(past, line, held)
            while time < stop:
                listening = time < plan.lead
                rows = min(plan.rows, stop - time, plan.lead - time if listening else plan.rows)
                _draw_white(plan, origin + lane, time, rows, x, d)
                if coloring.size:
                    _color(coloring, reals(shares, 2 * LANES), rows, x)
                _respond(system, plan, time, rows, line, d)
                store(active, 0, filled(zero, not listening))
                for k in range(0, min(plan.width, layout.row - lane), cell_lanes):
                    record = reals(own, HEADER + (lane + k) // cell_lanes * layout.record)
                    signals = reals(d, k), reals(y, k), reals(y, k), reals(x, k)  # e replaces y
                    chunk = Chunk(record, work, *signals, LANES, active, False, False, spare, rows)
                    advance(zero, cell, chunk, layout, tuning)
                if not listening:
                    worst, totals = reals(shares, LANES), reals(sums, 2 * (time - start))
                    _add_moments(like, y, rows, shares, worst, totals)
                copy(reals(line, rows * LANES), line, held)
                time += rows
            copy(line, past, held)
        set_float_mode(mode)

    return jit.unchecked(run_strips)  # Numba takes long to type a named tuple

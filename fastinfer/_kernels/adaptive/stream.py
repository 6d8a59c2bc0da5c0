"""The kernel behind `process`: it cuts the signals into chunks for each group of filters."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.adaptive.chunks import chunk_runner, copy, copy_rows, fill
from fastinfer._kernels.adaptive.memory_layout import (
    HEADER,
    SLOTS,
    Array,
    Chunk,
    Reals,
    read_header,
)
from fastinfer._kernels.core import jit
from fastinfer._kernels.core.complex_lanes import filled, parts, width, zeros
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import (
    align_frame,
    flush_subnormals,
    overlap,
    reals,
    set_float_mode,
)
from fastinfer._kernels.core.simd import Lanes, store


@functools.cache
def process_kernel(
    recursion: Callable[..., None], dtype: np.dtype[Any], vector_lanes: int, cell_lanes: int
) -> Callable[..., bool]:
    """Compile `recursion` for these widths. The kernel trusts the types of its arguments."""
    run_chunk = chunk_runner(recursion)
    signal, result = jit.array(dtype), jit.array(dtype, writable=True)
    mask = jit.array(np.bool_, 2)
    memory = jit.array(np.finfo(dtype).dtype, writable=True)

    @jit.kernel(
        signal, signal, result, result, mask, result, memory, jit.scalar(np.int64), borrows=True
    )
    def process(
        x_in: Array,  # (samples, inputs, bank), flat
        d_in: Array,  # (samples, bank), flat
        y_out: Array,  # like d_in
        e_out: Array,  # like d_in
        adapt: Array,  # (1 or samples, 1 or bank)
        history: Array,  # (samples, taps, inputs, bank), flat, oldest tap first; or empty
        buffer: Reals,  # see `memory_layout`
        current: int,  # which copy of the state to read, 0 or 1
    ) -> bool:
        """Write the new state to the other copy; tell whether the caller may adopt it."""
        if overlap(y_out, e_out) or overlap(y_out, x_in) or overlap(y_out, d_in):
            return False
        if overlap(e_out, x_in) or overlap(e_out, d_in):
            return False
        layout, params = read_header(buffer)
        new_state = reals(buffer, HEADER + (1 - current) * layout.state_size)
        work = reals(buffer, HEADER + 2 * layout.state_size)
        active = reals(work, layout.active_offset)
        scratch = reals(work, layout.scratch_offset)
        zero, cell = zeros(x_in, vector_lanes), zeros(x_in, cell_lanes)
        row_size = layout.row_size
        weight_count = layout.window_size // cell_lanes
        length = len(reals(d_in, 0)) // row_size
        max_samples = 1 if len(history) else layout.max_samples
        masked = adapt.size > 1
        succeeded = True
        align_frame()
        mode = flush_subnormals()
        copy(reals(buffer, HEADER + current * layout.state_size), new_state, layout.state_size)
        store(active, 0, filled(zero, adapt[0, 0]))
        for start in range(0, length, max_samples):
            samples = min(max_samples, length - start)
            for column in range(0, row_size, cell_lanes):  # a group at a time
                record = reals(new_state, column // cell_lanes * layout.record_size)
                used = min(cell_lanes, row_size - column)
                at = start * row_size + column
                if len(history):
                    weights = reals(record, SLOTS * vector_lanes)
                    target = reals(history, start * weight_count * row_size + column)
                    copy_rows(weights, cell_lanes, target, row_size, weight_count, used)
                if masked:
                    _stage_mask(cell, adapt, start, samples, column, active)
                x = reals(x_in, start * row_size * layout.inputs + column)
                d, y, e = reals(d_in, at), reals(y_out, at), reals(e_out, at)
                stride = row_size
                has_idle_lanes = cell_lanes == vector_lanes and used < vector_lanes
                if has_idle_lanes:  # the last group of a bank: pad its signals with zeros
                    # x goes straight to its place after the delay line.
                    new_x = reals(work, layout.window_size - (layout.inputs - 1) * vector_lanes)
                    padded_d = reals(work, layout.d_offset)
                    _pad_rows(zero, x, row_size, used, samples * layout.inputs, new_x)
                    _pad_rows(zero, d, row_size, used, samples, padded_d)
                    x, d = new_x, padded_d
                    y, e = reals(work, layout.y_offset), reals(work, layout.e_offset)
                    stride = vector_lanes
                prefetch = not has_idle_lanes
                chunk = Chunk(
                    record, work, d, y, e, x, stride, active, masked, prefetch, scratch, samples
                )
                succeeded &= run_chunk(zero, cell, chunk, layout, params)
                if has_idle_lanes:
                    copy_rows(y, vector_lanes, reals(y_out, at), row_size, samples, used)
                    copy_rows(e, vector_lanes, reals(e_out, at), row_size, samples, used)
        set_float_mode(mode)
        return succeeded

    return jit.unchecked(process)


@borrowing
def _stage_mask(
    cell: Lanes, adapt: Array, start: int, samples: int, column: int, active: Reals
) -> None:
    """Fill `active` for the group whose first lane is entry `column` of a row of d."""
    rows, filters = adapt.shape
    for n in range(samples):
        row = start + n if rows > 1 else 0
        if filters == 1:
            store(active, n * width(cell), filled(cell, adapt[row, 0]))
            continue
        for k in range(width(cell)):
            which = min((column + k) // parts(cell), filters - 1)
            active[n * width(cell) + k] = adapt[row, which]


@borrowing
def _pad_rows(zero: Lanes, source: Reals, stride: int, used: int, rows: int, target: Reals) -> None:
    """Copy `used` entries of each row into a vector of zeros."""
    fill(zero, target, rows * width(zero))
    copy_rows(source, stride, target, width(zero), rows, used)

"""The kernel behind `process`: it cuts the signals into chunks for each group of filters.

It reads one side of the state and writes the other, so the caller keeps the old one unless all
went well.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.adaptive.chunks import advancing, copy, copy_rows, fill
from fastinfer._kernels.adaptive.layout import HEADER, SLOTS, Chunk, read_header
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


@borrowing
def _pad(zero: Lanes, source: Any, pitch: int, used: int, rows: int, target: Any) -> None:
    fill(zero, target, rows * width(zero))
    copy_rows(source, pitch, target, width(zero), rows, used)


@functools.cache
def process_kernel(
    form: Callable[..., None], dtype: np.dtype[Any], vector: int, cell_lanes: int
) -> Callable[..., bool]:
    """Compile `form` for vectors of `vector` lanes, and groups that take `cell_lanes` a sample.

    The kernel trusts the types of its arguments, and tells whether all went well.
    """
    advance = advancing(form)
    signal, result = jit.array(dtype), jit.array(dtype, writable=True)
    mask, memory = jit.array(np.bool_, 2), jit.array(np.finfo(dtype).dtype, writable=True)

    @jit.kernel(
        signal, signal, result, result, mask, result, memory, jit.scalar(np.int64), borrows=True
    )
    def process(
        x_in: Any, d_in: Any, y_out: Any, e_out: Any, adapt: Any, history: Any, own: Any, side: int
    ) -> bool:
        if overlap(y_out, e_out) or overlap(y_out, x_in) or overlap(y_out, d_in):
            return False
        if overlap(e_out, x_in) or overlap(e_out, d_in):
            return False
        layout, tuning = read_header(own)
        following = reals(own, HEADER + (1 - side) * layout.state)
        work = reals(own, HEADER + 2 * layout.state)
        zero, cell = zeros(x_in, vector), zeros(x_in, cell_lanes)
        row, count, masked = layout.row, layout.size // cell_lanes, adapt.size > 1
        active, spare = reals(work, layout.active), reals(work, layout.spare)
        length, most, sound = len(reals(d_in, 0)) // row, 1 if len(history) else layout.chunk, True
        align_frame()
        mode = flush_subnormals()
        copy(reals(own, HEADER + side * layout.state), following, layout.state)
        store(active, 0, filled(zero, adapt[0, 0]))
        for start in range(0, length, most):
            samples = min(most, length - start)
            for first in range(0, row, cell_lanes):
                record = reals(following, first // cell_lanes * layout.record)
                used, at = min(cell_lanes, row - first), start * row + first
                if len(history):
                    target = reals(history, start * count * row + first)
                    copy_rows(reals(record, SLOTS * vector), cell_lanes, target, row, count, used)
                if masked:
                    _stage_mask(cell, adapt, start, samples, first, active)
                x, d = reals(x_in, start * row * layout.inputs + first), reals(d_in, at)
                y, e, pitch = reals(y_out, at), reals(e_out, at), row
                partial = cell_lanes == vector and used < vector
                if partial:  # the last of the filters side by side: pad their signals with zeros
                    staged = reals(work, layout.size - (layout.inputs - 1) * vector)
                    _pad(zero, x, row, used, samples * layout.inputs, staged)
                    _pad(zero, d, row, used, samples, reals(work, layout.desired))
                    x, d = staged, reals(work, layout.desired)
                    y, e, pitch = reals(work, layout.output), reals(work, layout.error), vector
                chunk = Chunk(
                    record, work, d, y, e, x, pitch, active, masked, not partial, spare, samples
                )
                sound &= advance(zero, cell, chunk, layout, tuning)
                if partial:
                    copy_rows(y, vector, reals(y_out, at), row, samples, used)
                    copy_rows(e, vector, reals(e_out, at), row, samples, used)
        set_float_mode(mode)
        return sound

    return jit.unchecked(process)

"""Scratch space with a vector of `LANES` samples in each row."""

from typing import Any

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.shuffle import load_transposed, zip_high, zip_low
from fastinfer._kernels.detection.statistics import (
    LANES,
    Floats,
    zeros,
)

_CACHE_LINE = 64  # bytes


@inline
def allocate(rows: int) -> Floats:
    """Return rows that start on a cache line, with spare ones for `write_transposed` to read."""
    space = np.empty((rows + 8) * LANES)
    bytes_to_skip = -np.int64(space.ctypes.data) % _CACHE_LINE
    return space[bytes_to_skip // 8 :]


@borrowing
def get(scratch: Floats, row: Any) -> simd.Lanes:
    return simd.load_like(zeros(), scratch, row * LANES)


@borrowing
def put(scratch: Floats, row: Any, values: simd.Lanes) -> None:
    simd.store(scratch, row * LANES, values)


@borrowing
def sum_rows(scratch: Floats, rows: int) -> simd.Lanes:
    total = zeros()
    for row in range(rows):
        total += get(scratch, row)
    return total


@borrowing
def write_transposed(scratch: Floats, out: Floats, start: int) -> None:
    """Write each row of `scratch` to a column of `out`, for the samples from `start` on."""
    width = out.shape[1]
    if (start + LANES) * width + 8 > out.size:  # whole vectors would overrun the end
        for column in range(width):
            for lane in range(min(LANES, len(out) - start)):
                out[np.uint64(start + lane), column] = scratch[np.uint64(column * LANES + lane)]
        return
    if width <= 2:
        first = simd.convert(get(scratch, 0), out.dtype.type)
        if width == 2:
            second = simd.convert(get(scratch, 1), out.dtype.type)
            simd.store(out, 2 * start + LANES, zip_high(first, second))
            first = zip_low(first, second)
        simd.store(out, width * start, first)
        return
    # Eight columns at a time. The last go first, so that what overruns a row is overwritten.
    for column in range((width - 1) // 8 * 8, -1, -8):
        for lane in range(0, LANES, 8):
            rows = load_transposed(scratch, column * LANES + lane, LANES)
            for k in range(8):
                index = (start + lane + k) * width + column
                simd.store(out, index, simd.convert(rows[k], out.dtype.type))

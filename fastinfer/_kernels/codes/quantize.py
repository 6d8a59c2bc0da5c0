"""Bring each frame of LLRs to a common scale, and turn frames in rows into frames in lanes.

The results have the sign of ln P(0) / P(1), so that a sign bit is the decided bit.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit, machine, shuffle, simd

TILE = 64  # the shortest row. The last tile of a row overlaps the one before.
CERTAIN = {np.int8: 127, np.float32: 2.0**120}  # what larger magnitudes become

_OUTLIER_OCTAVES = 8  # a magnitude this far above the typical one says nothing of the scale
_STEPS = 16  # in an octave


@jit.borrowing
def _log_magnitudes(row: NDArray[Any], whole: Any, shift: int, limit: int) -> tuple[int, int]:
    """Return the mean and the greatest `level` under `limit`, of the LLRs that are not zero.

    A level is the top bits of a magnitude, which are close to its logarithm.
    """
    total = count = greatest = simd.splat(whole(0))
    width = simd.lanes(row)
    for start in range(0, len(row), width):
        magnitudes = abs(simd.load(row, min(start, len(row) - width)))
        level = simd.reinterpret(magnitudes, whole) >> shift
        level = simd.select(level < limit, level, 0)
        total += level
        count += simd.minimum(level, 1)
        greatest = simd.maximum(greatest, level)
    mean = simd.total(simd.convert(total, np.int64)) // max(simd.total(count), 1)
    return mean, simd.any_lane(greatest > mean + _OUTLIER_OCTAVES * _STEPS)


@functools.cache
def quantizer(source: Any, dtype: Any) -> Callable[..., bool]:
    """Return the kernel that rescales rows of `source` LLRs as `dtype`; it returns False for NaN.

    The geometric mean of a row's magnitudes, without zeros and outliers, becomes `typical` unless
    that takes a factor over `max_factor`. As int8, no LLR but zero is rounded to zero.
    """
    real, info = source.type, np.finfo(source)
    whole = np.int32 if real is np.float32 else np.int64
    shift = info.nmant - int(math.log2(_STEPS))
    infinite, bias = (2 * info.maxexp - 1) * _STEPS, (info.maxexp - 1) * _STEPS
    largest, certain, narrow = float(info.max), real(CERTAIN[dtype]), dtype is np.int8
    number = jit.scalar(np.float64)

    @jit.kernel(
        jit.array(real, 2), number, number, jit.array(dtype, 2, writable=True), borrows=True
    )
    def quantize(llr: NDArray[Any], typical: float, max_factor: float, out: NDArray[Any]) -> bool:
        machine.align_frame()
        length, tile = llr.shape[1], simd.iota(np.int32, TILE)
        for frame in range(len(llr)):
            row = llr[frame]
            level, has_outliers = _log_magnitudes(row, whole, shift, infinite)
            while has_outliers:
                limit = level + _OUTLIER_OCTAVES * _STEPS
                level, has_outliers = _log_magnitudes(row, whole, shift, limit)
            factor = real(min(typical * np.exp2((bias - level) / _STEPS), max_factor, largest))
            for next_start in range(0, length, TILE):
                start = min(next_start, length - TILE)
                simd.prefetch(llr, (frame + 1) * length + start)
                x = simd.load_like(tile, row, start)
                if simd.any_lane(x != x):
                    return False
                if narrow:
                    size = simd.minimum(simd.fma(abs(x), factor, real(0.5)), certain)
                    steps = simd.maximum(simd.convert(simd.convert(size, np.int32), np.int8), 1)
                    value = simd.select(x > 0, -steps, simd.select(x < 0, steps, 0))
                    simd.store(out, frame * length + start, simd.convert(value, dtype))
                else:
                    held = simd.maximum(simd.minimum(0 - x * factor, certain), -certain)
                    simd.store(out, frame * length + start, simd.convert(held, dtype))
        return True

    return quantize


@jit.borrowing
def _eight_rows(rows: NDArray[Any], frames: Any, first: int, start: int) -> tuple[Any, ...]:
    """Load a tile from every eighth of the `frames`."""
    length = rows.shape[1]
    return (
        simd.load(rows, frames[first] * length + start),
        simd.load(rows, frames[first + 8] * length + start),
        simd.load(rows, frames[first + 16] * length + start),
        simd.load(rows, frames[first + 24] * length + start),
        simd.load(rows, frames[first + 32] * length + start),
        simd.load(rows, frames[first + 40] * length + start),
        simd.load(rows, frames[first + 48] * length + start),
        simd.load(rows, frames[first + 56] * length + start),
    )


@jit.borrowing
def bytes_to_lanes(rows: NDArray[Any], frames: Any, lanes: NDArray[Any]) -> None:
    """Set lane f of vector j to ``rows[frames[f], j]``, for 64 frames of bytes.

    Each of two rounds moves three bits of the frame's number into the lane's.
    """
    for next_start in range(0, rows.shape[1], TILE):
        start = min(next_start, rows.shape[1] - TILE)
        for low in range(8):
            vectors = shuffle.transpose(_eight_rows(rows, frames, low, start))
            for part in range(8):
                simd.store(lanes, (start + 8 * part + low) * TILE, vectors[part])
        for first in range(start, start + TILE, 8):
            vectors = shuffle.load_transposed(lanes, first * TILE, TILE)
            for part in range(8):
                simd.store(lanes, (first + part) * TILE, vectors[part])


@jit.borrowing
def floats_to_lanes(rows: NDArray[Any], frames: Any, lanes: NDArray[Any]) -> None:
    """Like `bytes_to_lanes`, for a vector of wider items. Beside their decoding, this is brief."""
    width = simd.lanes(rows)
    starts = simd.load_like(simd.iota(np.int32, 16), frames, 0) * rows.shape[1]
    flat = machine.reals(rows, 0)
    for j in range(rows.shape[1]):
        simd.store(lanes, j * width, simd.gather(flat, starts + j))

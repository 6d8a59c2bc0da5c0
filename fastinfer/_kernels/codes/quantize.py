"""Bring each frame of LLRs to a common scale, and turn frames in rows into frames in lanes.

The results have the sign of ln P(0) / P(1), so that a sign bit is the decided bit.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.constellations.nearest import ROUNDER32
from fastinfer._kernels.core import jit, machine, shuffle, simd

TILE = 64  # the shortest row. The last tile of a row overlaps the one before.
CERTAIN = {np.int8: 127, np.float32: 2.0**120}  # what larger magnitudes become

_STEPS = 16  # levels in an octave
_OUTLIER = 8 * _STEPS  # a magnitude this far above the mean makes the mean useless
_SAMPLES = 4  # vectors that set the scale of bytes, to about 15%; all would double the time


@jit.borrowing
def _survey(row: NDArray[Any], step: int, whole: Any, shift: int, limit: int) -> tuple[Any, ...]:
    """Return the sum, the number and each lane's greatest of the levels between 0 and `limit`.

    A level is the top bits of a magnitude, which are close to its logarithm.
    """
    total = count = greatest = simd.splat(whole(0))
    for start in range(0, len(row), step):
        magnitudes = abs(simd.load(row, min(start, len(row) - simd.lanes(row))))
        level = simd.reinterpret(magnitudes, whole) >> shift
        level = simd.select(level < limit, level, 0)
        total += level
        count += simd.minimum(level, 1)
        greatest = simd.maximum(greatest, level)
    return simd.total(total), simd.total(count), greatest


@jit.borrowing
def _typical_level(row: NDArray[Any], step: int, whole: Any, shift: int, infinite: int) -> int:
    """Return the mean of the finite levels above 0; or, if outliers pull it, the lower quartile.

    That is lower than the median, since known bits with huge LLRs may be most of a frame.
    """
    total, count, greatest = _survey(row, step, whole, shift, infinite)
    mean = int(total / max(count, 1))
    if not simd.any_lane(greatest > mean + _OUTLIER):
        return mean
    low, high = 0, infinite
    while high - low > 1:
        middle = (low + high) // 2
        if 4 * _survey(row, step, whole, shift, middle)[1] < count:
            low = middle
        else:
            high = middle
    return low


@functools.cache
def quantizer(source: Any, dtype: Any) -> Callable[..., bool]:
    """Return the kernel that rescales rows of `source` LLRs as `dtype`; it returns False for NaN.

    A row's typical magnitude, which is mostly the geometric mean, becomes `typical` unless that
    takes a factor over `max_factor`.
    """
    real, info = source.type, np.finfo(source)
    whole = np.int32 if real is np.float32 else np.int64
    shift, infinite = info.nmant - int(math.log2(_STEPS)), (2 * info.maxexp - 1) * _STEPS
    certain, narrow = np.float32(CERTAIN[dtype]), dtype is np.int8
    product = real if narrow else np.float64  # the factor for floats may be past float32's range
    largest = float(np.finfo(product).max)
    number, rows = jit.scalar(np.float64), jit.array(dtype, 2, writable=True)

    @jit.kernel(jit.array(real, 2), number, number, rows, borrows=True)
    def quantize(llr: NDArray[Any], typical: float, max_factor: float, out: NDArray[Any]) -> bool:
        machine.align_frame()
        length, tile = llr.shape[1], simd.iota(np.int32, TILE)
        step = max(-(-length // _SAMPLES) if narrow else 0, simd.lanes(llr))
        for frame in range(len(llr)):
            row = llr[frame]
            # Level 0 holds the least subnormal numbers as well as zero.
            level = max(_typical_level(row, step, whole, shift, infinite), 1)
            magnitude = whole(level << shift).view(real)
            factor = product(-min(typical / magnitude, max_factor, largest))
            for next_start in range(0, length, TILE):
                start = min(next_start, length - TILE)
                for line in range(0, TILE, simd.lanes(llr)):
                    simd.prefetch(llr, (frame + 2) * length + start + line)
                given = simd.convert(simd.load_like(tile, row, start), product)
                x = simd.convert(given * factor, np.float32)
                if simd.any_lane(x != x):
                    return False
                x = simd.maximum(simd.minimum(x, certain), -certain)
                if narrow:
                    value = simd.convert(simd.to_bits(x + ROUNDER32), dtype)
                else:
                    value = simd.convert(x + 0, dtype)  # with no negative zeros
                simd.store(out, frame * length + start, value)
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

    Each of two rounds moves three bits of the frame's number into the lane's. The next 64 rows
    are fetched meanwhile, since the processor cannot follow so many at once.
    """
    for next_start in range(0, rows.shape[1], TILE):
        start = min(next_start, rows.shape[1] - TILE)
        for low in range(8):
            vectors = shuffle.transpose(_eight_rows(rows, frames, low, start))
            for part in range(8):
                simd.store(lanes, (start + 8 * part + low) * TILE, vectors[part])
                simd.prefetch_far(rows, (frames[8 * part + low] + TILE) * rows.shape[1] + start)
        for first in range(start, start + TILE, 8):
            vectors = shuffle.load_transposed(lanes, first * TILE, TILE)
            for part in range(8):
                simd.store(lanes, (first + part) * TILE, vectors[part])


@jit.borrowing
def floats_to_lanes(rows: NDArray[Any], frames: Any, lanes: NDArray[Any]) -> None:
    """Like `bytes_to_lanes`, for a vector of wider items. Beside their decoding, this is brief."""
    width = simd.lanes(rows)
    for j in range(rows.shape[1]):
        for lane in range(width):
            lanes[j * width + lane] = rows[np.uint64(frames[lane]), j]

"""Turn a frame of LLRs, of any scale, into the numbers from which a code's branch costs are summed.

There are two forms. Integers are twice as fast, and serve a frame whose LLRs are all of about one
size. Doubles serve any frame. Each function returns whether its form did.
"""

import math
from typing import Any

import numpy as np

from fastinfer._kernels.constellations.nearest import ROUNDER32
from fastinfer._kernels.core import jit, local, simd
from fastinfer._kernels.core.simd import Lanes
from fastinfer._kernels.trellis.viterbi import TAG_BITS

WINDOW = 16  # LLRs read at a time; up to so many items past a frame's end are set to zero

# A wrong path differs from the right one in several nearby bits. Where a window has this many LLRs
# within so few levels of zero, rounding could choose between paths that are not nearly tied.
_COARSE_COUNT, _COARSE_LEVELS = 4, 32

# Doubles: the largest finite LLR is scaled to about 2^500, which leaves room on both sides.
_PEAK_EXPONENT = 500
_CERTAIN = 2.0**600  # stands for an infinite LLR
IMPOSSIBLE = 2.0**700  # outweighs any of those


@jit.borrowing
def _window(llr: Any, at: int, stop: int) -> Lanes:
    """Return the LLRs from `at` on, with zeros from `stop` on."""
    like = simd.iota(np.int32, WINDOW)
    if at + WINDOW <= stop:
        return simd.load_like(like, llr, at)
    return local.load_up_to(like, llr, at, stop - at)


@jit.borrowing
def as_integers(llr: Any, start: int, count: int, levels: int, out: Any, to: int) -> bool:
    """Round `count` LLRs to whole numbers up to `levels`, shifted past a metric's tag."""
    stop = start + count
    peaks = simd.splat_like(simd.iota(np.intp, WINDOW), llr.dtype.type(0))
    for at in range(start, stop, WINDOW):
        peaks = simd.maximum(abs(_window(llr, at, stop)), peaks)
    peak = np.float64(local.largest(peaks))
    scale = llr.dtype.type(levels / peak if peak else 1.0)
    fits = math.isfinite(peak) and math.isfinite(scale)
    for at in range(start, stop, WINDOW):
        x = _window(llr, at, stop)
        scaled = simd.convert(x * scale, np.float32)
        small = ~(abs(scaled) >= _COARSE_LEVELS)  # or NaN
        if simd.any_lane(small):
            fits &= local.count_true(small & (x != 0)) < _COARSE_COUNT
            fits &= not simd.any_lane(x != x)
        level = simd.to_bits(scaled + ROUNDER32) - simd.to_bits(ROUNDER32)
        simd.store(out, to + at - start, level << TAG_BITS)
    return fits


@jit.borrowing
def as_doubles(llr: Any, start: int, count: int, levels: int, out: Any, to: int) -> bool:
    """Scale them by a power of two instead, and make infinities finite. Only NaN fails."""
    stop = start + count
    peaks = simd.splat_like(simd.iota(np.intp, WINDOW), llr.dtype.type(0))
    for at in range(start, stop, WINDOW):
        size = abs(_window(llr, at, stop))
        peaks = simd.maximum(simd.select(size < math.inf, size, 0), peaks)
    scale = 2.0 ** min(_PEAK_EXPONENT - math.frexp(np.float64(local.largest(peaks)))[1], 1000)
    fits = True
    for at in range(start, stop, WINDOW):
        x = simd.convert(_window(llr, at, stop), np.float64) * scale
        fits &= not simd.any_lane(x != x)
        simd.store(out, to + at - start, simd.minimum(simd.maximum(x, -_CERTAIN), _CERTAIN))
    return fits

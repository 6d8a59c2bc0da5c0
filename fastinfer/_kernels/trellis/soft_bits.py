"""Turn a frame of LLRs, of any scale, into the numbers from which a code's branch costs are summed.

There are two forms. Integers are faster, and serve a frame unless its weak LLRs alone tell two
paths apart. Doubles serve any frame. Each function returns whether its form holds the frame's
values, and whether weak ones crowd together, so that `weak_path` must be asked.
"""

import math
from typing import Any

import numpy as np

from fastinfer._kernels.constellations.nearest import ROUNDER32
from fastinfer._kernels.core import jit, local, simd
from fastinfer._kernels.core.simd import Lanes
from fastinfer._kernels.trellis.viterbi import TAG_BITS

WINDOW = 16  # LLRs read at a time; up to so many items past a frame's end are set to zero

_WEAK_LEVELS = 32  # an LLR within so many levels of zero loses too much to rounding
# A wrong path differs from the right one in several nearby bits. So a search for one is worth its
# time only where a window has so many weak LLRs, or the frame such a share.
_CROWD, _CROWD_SHARE = 4, 1 / 64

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
def as_integers(
    llr: Any, start: int, count: int, levels: int, out: Any, to: int
) -> tuple[bool, bool]:
    """Round `count` LLRs to whole numbers up to `levels`, shifted past a metric's tag."""
    stop = start + count
    peaks = simd.splat_like(simd.iota(np.intp, WINDOW), llr.dtype.type(0))
    for at in range(start, stop, WINDOW):
        peaks = simd.maximum(abs(_window(llr, at, stop)), peaks)
    peak = np.float64(local.largest(peaks))
    scale = llr.dtype.type(levels / peak if peak else 1.0)
    fits, most, total = math.isfinite(peak) and math.isfinite(scale), 0, 0
    for at in range(start, stop, WINDOW):
        x = _window(llr, at, stop)
        scaled = simd.convert(x * scale, np.float32)
        weak = ~(abs(scaled) >= _WEAK_LEVELS)  # or NaN
        if simd.any_lane(weak):
            in_window = local.count_true(weak & (x != 0))
            most, total = max(most, in_window), total + in_window
            fits &= not simd.any_lane(x != x)
        level = simd.to_bits(scaled + ROUNDER32) - simd.to_bits(ROUNDER32)
        simd.store(out, to + at - start, level << TAG_BITS)
    return fits, most >= _CROWD or total >= _CROWD_SHARE * count


@jit.borrowing
def weak_path(generators: Any, outputs: int, memory: int, rows: Any, at: int, steps: int) -> bool:
    """Return whether a codeword has all its ones where the integers from `at` on are weak or zero.

    Two paths differ by a codeword, so rounding could then choose between them. The registers that
    such a word can reach form a linear space, whose basis is kept with the oldest vector first.
    """
    basis, size = local.vectors(simd.iota(np.int32, 16), 1), 0
    for step in range(steps):
        strong = blocked = 0
        for j in range(outputs):
            is_strong = abs(rows[np.uint64(at + step * outputs + j)]) >= _WEAK_LEVELS << TAG_BITS
            strong |= is_strong << j
            blocked |= is_strong & generators[j] >> memory
        if blocked and not size:  # the usual step: no such word is under way, and none can start
            continue
        if step < steps - memory:
            basis[size] = 1 << memory
            size += 1
        for j in range(outputs):
            if strong >> j & 1:
                size = _silence(generators[j], basis, size)
        for i in range(size):
            basis[i] >>= 1
        if size and not basis[0]:
            return True
    return False


@jit.borrowing
def _silence(generator: int, basis: Any, size: int) -> int:
    """Reduce the basis to the registers for which `generator` sends 0, and return its new size."""
    pivot = kept = 0
    for i in range(size):
        register = basis[i]
        if simd.popcount(register & generator) & 1:
            if not pivot:  # the oldest, so that each of the others keeps its own top bit
                pivot = register
                continue
            register ^= pivot
        basis[kept] = register
        kept += 1
    return kept


@jit.borrowing
def as_doubles(
    llr: Any, start: int, count: int, levels: int, out: Any, to: int
) -> tuple[bool, bool]:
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
    return fits, False

"""Sum one batch of a user's values, in the same order on every machine."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit, simd

MIN_EXPONENT = -1000  # so that 2^-exponent is finite

BatchSums = tuple[int, int, float, float, float, float]


@functools.cache
def summer() -> Callable[[NDArray[np.float64]], BatchSums]:
    """Return the kernel that gives (nonzero values, e, min y, max y, sum d, sum d^2).

    Here y = x / 2^e lies within (-1, 1), so no square overflows or underflows, and d = y - min y,
    so a large offset costs no precision. NaN or infinity in x makes the sums NaN or infinite.
    """

    @jit.kernel(jit.array(np.float64), borrows=True)
    def batch_sums(x: NDArray[np.float64]) -> BatchSums:
        lanes = simd.lanes(x)
        whole = len(x) - len(x) % lanes
        lows = highs = simd.splat(x[0])
        for at in range(0, whole, lanes):
            values = simd.load(x, at)
            lows, highs = simd.minimum(lows, values), simd.maximum(highs, values)
        low = high = x[0]
        for lane in range(lanes):
            low, high = min(low, simd.lane(lows, lane)), max(high, simd.lane(highs, lane))
        for at in range(whole, len(x)):
            low, high = min(low, x[at]), max(high, x[at])

        exponent = max(math.frexp(max(-low, high))[1], MIN_EXPONENT)
        scale = math.ldexp(1.0, -exponent)
        low, high = low * scale, high * scale
        totals = squares = simd.splat(0.0)
        for at in range(0, whole, lanes):
            excesses = simd.load(x, at) * scale - low
            totals, squares = totals + excesses, squares + excesses * excesses
        total, square = simd.total(totals), simd.total(squares)
        for at in range(whole, len(x)):
            excess = x[at] * scale - low
            total, square = total + excess, square + excess * excess

        nonzero = 0
        for at in range(len(x)):
            nonzero += x[at] != 0
        return nonzero, exponent, low, high, total, square

    return batch_sums

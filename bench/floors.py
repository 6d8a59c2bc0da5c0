"""The machine's limits, in the kernels' own vectors. Nothing else here uses a private name."""

import numba
import numpy as np

from bench.textbook import compiled
from fastinfer._kernels.core import random, simd, target

LANES = 64 if target.HAS_AVX512 else 32  # as many counters as the simulation draws at once


@compiled
def multiply_adds(seed, count):
    """Do `count` multiply-adds in registers, in enough chains to keep every unit busy."""
    x = simd.splat(seed[0])
    a, b, c, d, e, f, g, h = x, x + 1, x + 2, x + 3, x + 4, x + 5, x + 6, x + 7
    for _ in range(count // (8 * simd.lanes(seed))):
        a, b, c, d = simd.fma(a, x, x), simd.fma(b, x, x), simd.fma(c, x, x), simd.fma(d, x, x)
        e, f, g, h = simd.fma(e, x, x), simd.fma(f, x, x), simd.fma(g, x, x), simd.fma(h, x, x)
    return simd.total(a + b + c + d + e + f + g + h)


@numba.njit
def random_bits(count):
    """Draw `count` blocks of 128 bits from the simulation's generator."""
    mixed = simd.iota(np.uint32, LANES)
    for start in range(0, count, LANES):
        a, b, c, d = random.draw(np.uint64(count), simd.iota(np.uint64, LANES) + start, 0, 0)
        mixed ^= a ^ b ^ c ^ d
    return simd.total(mixed)

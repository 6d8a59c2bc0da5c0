"""The pieces of a link that surround a user's own channel: source, noise and error count."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels import direct, jit, random, simd
from fastinfer._kernels.direct import BLANK_LINK, MORE_NOISE, Link

# These widths set which symbol gets which draw, so they are the same on every machine.
_LANES = 64
GROUP = 4 * _LANES  # arrays are padded to a multiple of this


@functools.cache
def source() -> Callable[..., None]:
    """Return the kernel that fills `sent` with the indices of block `block`."""

    @jit.kernel(jit.type_of(BLANK_LINK), jit.scalar(np.int64), jit.array(np.int64, writable=True))
    def draw_indices(link: Link, block: int, sent: Any) -> None:
        counter = simd.iota(np.uint64, _LANES) + (np.uint64(block) << np.uint64(6))
        for start in range(0, len(sent), 2 * _LANES):
            even, odd = direct.draw_symbols(link, True, counter, start)
            simd.store(sent, start, simd.convert(even[0], np.int64))
            simd.store(sent, start + _LANES, simd.convert(odd[0], np.int64))

    return draw_indices


@functools.cache
def noise() -> Callable[..., None]:
    """Return the kernel that adds block `block`'s noise to `values` in place."""
    scalars = jit.scalar(np.uint64), jit.scalar(np.int64), jit.scalar(np.float64)

    @jit.kernel(*scalars, jit.array(np.float64, writable=True))
    def add_noise(key: Any, block: int, sigma: float, values: Any) -> None:
        counter = simd.iota(np.uint64, _LANES) + (np.uint64(block) << np.uint64(6))
        for start in range(0, len(values), GROUP):
            normals = random.draw_gaussians(key, counter, start, MORE_NOISE)
            for part in range(4):
                at = start + part * _LANES
                clean = simd.load_like(counter, values, at)
                simd.store(
                    values, at, simd.fma(simd.convert(normals[part], np.float64), sigma, clean)
                )

    return add_noise


@functools.cache
def counter() -> Callable[..., tuple[int, int]]:
    """Return the kernel that counts the wrong symbols and the wrong bits."""

    @jit.kernel(jit.array(np.int64), jit.array(np.int64))
    def count(sent: Any, decided: Any) -> tuple[int, int]:
        symbols = bits = simd.splat(0)
        for at in range(0, len(decided), simd.lanes(decided)):
            left = len(decided) - at
            wrong = simd.popcount(
                simd.load_partial(sent, at, left) ^ simd.load_partial(decided, at, left)
            )
            symbols, bits = symbols + simd.minimum(wrong, 1), bits + wrong
        return simd.total(symbols), simd.total(bits)

    return count

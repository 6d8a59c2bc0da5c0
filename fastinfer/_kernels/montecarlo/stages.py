"""The stages around a user's channel function, each over one block: source, noise and counter."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit, machine, random, simd
from fastinfer._kernels.montecarlo.parameters import MORE_NOISE, NOISE, LinkParameters

# This number sets which symbol gets which draw, so it is the same on every machine.
_LANES = 64
GROUP = 4 * _LANES  # `sent` is padded to a multiple of this


@functools.cache
def transmitter(source: Callable[..., Any], dimensions: int | None) -> Callable[..., None]:
    """Return the kernel that fills `sent` with a block's indices and `signals` with its points.

    `signals` holds the D coordinates of each symbol in turn. `dimensions` is D, as a constant that
    unrolls the copy, or None to take it from the points.
    """
    fixed_size = dimensions or 0
    outputs = jit.array(np.int64, writable=True), jit.array(np.float64, writable=True)

    @jit.kernel(jit.type_of(LinkParameters()), jit.scalar(np.int64), *outputs)
    def transmit(
        link: LinkParameters, block: int, sent: NDArray[np.int64], signals: NDArray[np.float64]
    ) -> None:
        machine.align_frame()
        counter = simd.iota(np.uint64, _LANES) + np.uint64(block * _LANES)
        for start in range(0, len(sent), GROUP):
            a, b, c, d = random.draw(link.key, counter, start, NOISE)
            drawn = source(link, counter, start, a, b) + source(link, counter, start + 1, c, d)
            for part in range(4):
                simd.store(sent, start + part * _LANES, simd.convert(drawn[part][0], np.int64))
        points = link.points
        size = np.uint64(fixed_size if fixed_size else len(points) // link.size)
        for n in range(np.uint64(len(signals)) // size):
            first = np.uint64(sent[n]) * size
            for axis in range(size):
                signals[n * size + axis] = points[first + axis]

    return transmit


@functools.cache
def noise_adder() -> Callable[..., None]:
    """Return the kernel that sets `received` to `clean` plus a block's noise.

    Both hold real coordinates, and `sigma` is the noise's deviation in each.
    """
    scalars = jit.scalar(np.uint64), jit.scalar(np.int64), jit.scalar(np.float64)

    @jit.kernel(*scalars, jit.array(np.float64), jit.array(np.float64, writable=True))
    def add_noise(
        key: np.uint64,
        block: int,
        sigma: float,
        clean: NDArray[np.float64],
        received: NDArray[np.float64],
    ) -> None:
        machine.align_frame()
        counter = simd.iota(np.uint64, _LANES) + np.uint64(block * _LANES)
        normals = np.empty(GROUP, np.float32)
        for start in range(0, len(clean), GROUP):
            drawn = random.draw_gaussians(key, counter, start, MORE_NOISE)
            for part in range(4):
                simd.store(normals, part * _LANES, drawn[part])
            for k in range(np.uint64(min(GROUP, len(clean) - start))):
                received[np.uint64(start) + k] = clean[np.uint64(start) + k] + sigma * normals[k]

    return add_noise


@functools.cache
def error_counter() -> Callable[..., tuple[int, int]]:
    """Return the kernel that counts the wrong symbols and the wrong bits."""

    @jit.kernel(jit.array(np.int64), jit.array(np.int64))
    def count(sent: NDArray[np.int64], decided: NDArray[np.int64]) -> tuple[int, int]:
        symbols = bits = simd.splat(0)
        for at in range(0, len(decided), simd.lanes(decided)):
            left = len(decided) - at
            apart = simd.load_partial(sent, at, left) ^ simd.load_partial(decided, at, left)
            wrong = simd.popcount(apart)
            symbols, bits = symbols + simd.minimum(wrong, 1), bits + wrong
        return simd.total(symbols), simd.total(bits)

    return count

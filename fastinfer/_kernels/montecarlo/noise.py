"""Fill an array with Gaussian noise."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit, machine, random, simd
from fastinfer._kernels.montecarlo.parameters import NOISE

# This number sets which value gets which draw, so it is the same on every machine.
_LANES = 64


@functools.cache
def filler(dtype: Any) -> Callable[..., None]:
    """Return the kernel that fills `out` with deviation `sigma`, from a key and a first counter."""
    output = jit.array(dtype, writable=True)

    @jit.kernel(jit.array(np.uint64), jit.scalar(np.float64), output, borrows=True)
    def fill(stream: NDArray[np.uint64], sigma: float, out: NDArray[Any]) -> None:
        machine.align_frame()
        key, scale = stream[0], dtype(sigma)
        counter = simd.iota(np.uint64, _LANES) + stream[1]
        for start in range(0, len(out), 4 * _LANES):
            a, b, c, d = random.draw_gaussians(key, counter, 0, NOISE)
            counter += np.uint64(_LANES)
            _store(out, start, simd.convert(a, dtype) * scale)
            _store(out, start + _LANES, simd.convert(b, dtype) * scale)
            _store(out, start + 2 * _LANES, simd.convert(c, dtype) * scale)
            _store(out, start + 3 * _LANES, simd.convert(d, dtype) * scale)

    return fill


@jit.borrowing
def _store(out: NDArray[Any], at: int, values: simd.Lanes) -> None:
    if at + _LANES <= len(out):
        simd.store(out, at, values)
    elif at < len(out):
        simd.store_partial(out, at, len(out) - at, values)

"""Small loops over float32 arrays whose length is a whole number of vectors."""

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.outline import outlined
from fastinfer._kernels.core.simd import fma, lanes, load, maximum, minimum, splat, store, total


@borrowing
def fill(values: NDArray[np.float32], value: float) -> None:
    for n in range(0, len(values), lanes(values)):
        store(values, n, splat(np.float32(value)))


@borrowing
def copy(source: NDArray[np.float32], target: NDArray[np.float32]) -> None:
    """Copy `source` to the start of `target`."""
    for n in range(0, len(source), lanes(source)):
        store(target, n, load(source, n))


@outlined
def multiply(values: NDArray[np.float32], factor: float, limit: float) -> None:
    """Multiply in place, and clip to +-limit."""
    for n in range(0, len(values), lanes(values)):
        store(values, n, maximum(minimum(load(values, n) * factor, limit), -limit))


@borrowing
def mean(values: NDArray[np.float32]) -> float:
    sums = splat(np.float32(0))
    for n in range(0, len(values), lanes(values)):
        sums += load(values, n)
    return float(total(sums) / len(values))


@borrowing
def energy(values: NDArray[np.float32]) -> float:
    sums = splat(np.float32(0))
    for n in range(0, len(values), lanes(values)):
        x = load(values, n)
        sums = fma(x, x, sums)
    return np.float64(total(sums))

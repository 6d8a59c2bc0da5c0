"""Small loops over arrays whose length is a whole number of vectors."""

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.outline import outlined
from fastinfer._kernels.core.simd import (
    fma,
    lane,
    lanes,
    load,
    maximum,
    minimum,
    splat,
    store,
    total,
)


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
def multiply(values: NDArray[np.float32], factor: float) -> None:
    for n in range(0, len(values), lanes(values)):
        store(values, n, load(values, n) * factor)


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


@borrowing
def extremes(values: NDArray[np.float64]) -> tuple[float, float]:
    lows = highs = load(values, 0)
    for n in range(0, len(values), lanes(values)):
        lows, highs = minimum(load(values, n), lows), maximum(load(values, n), highs)
    low = high = values[0]
    for n in range(lanes(values)):
        low, high = minimum(lane(lows, n), low), maximum(lane(highs, n), high)
    return low, high

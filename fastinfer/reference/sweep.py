"""Noise and a Monte Carlo loop, the obvious way."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


def noise(rng: np.random.Generator, size: int, n0: float, dtype: DTypeLike) -> Array:
    """Return Gaussian noise with a variance of n0 / 2 in each real dimension."""
    result = np.empty(size, dtype)
    reals = result.view(result.real.dtype)
    rng.standard_normal(dtype=reals.dtype, out=reals)
    reals *= (n0 / 2) ** 0.5
    return result


def means(
    trial: Callable[..., Mapping[str, Array]], batches: int, batch: int, seed: int
) -> dict[str, tuple[float, float]]:
    """Return each quantity's mean and standard error. Each batch has a generator of its own."""
    sums: dict[str, tuple[float, float]] = {}
    for number in range(batches):
        for name, values in trial(np.random.default_rng([seed, number]), batch).items():
            total, squares = sums.get(name, (0.0, 0.0))
            if values.dtype == bool:
                hits = int(np.count_nonzero(values))
                sums[name] = total + hits, squares + hits
            else:
                sums[name] = total + float(values.sum()), squares + float(values @ values)
    n = batches * batch
    return {
        name: (total / n, ((squares / n - (total / n) ** 2) / n) ** 0.5)
        for name, (total, squares) in sums.items()
    }

"""Which rows are visited, and in what order."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit


@functools.cache
def shuffle() -> Callable[..., None]:
    """Return the kernel that settles places `start` to `stop` of a Fisher-Yates shuffle."""
    whole = jit.scalar(np.int64)

    @jit.kernel(jit.array(np.uint32, writable=True), whole, whole, jit.scalar(np.uint64))
    def settle(order: Any, start: int, stop: int, key: Any) -> None:
        for i in range(start, stop):
            bits = key + np.uint64(i + 1) * np.uint64(0x9E3779B97F4A7C15)  # SplitMix64
            bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            here = np.uint64(i)
            there = here + ((bits >> np.uint64(32)) * np.uint64(len(order) - i) >> np.uint64(32))
            order[here], order[there] = order[there], order[here]

    return settle


@functools.cache
def stratified() -> Callable[..., None]:
    """Return the kernel that finds where the running sum of `masses` passes each rising point."""
    doubles = jit.array(np.float64)

    @jit.kernel(doubles, doubles, jit.array(np.int64, writable=True))
    def find(masses: Any, points: Any, places: Any) -> None:
        place, running = 0, masses[0]
        for k, point in enumerate(points):
            while running <= point and place < len(masses) - 1:
                place += 1
                running += masses[np.uint64(place)]
            places[k] = place

    return find

"""The order in which an epoch visits the rows."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit


@functools.cache
def shuffle() -> Callable[..., None]:
    """Return the kernel that does steps `start` to `stop` of a Fisher-Yates shuffle in place.

    `order` is (rows,) uint32. Step i hashes `key` and i, so any cut into calls gives one order.
    """
    index = jit.scalar(np.int64)

    @jit.kernel(jit.array(np.uint32, writable=True), index, index, jit.scalar(np.uint64))
    def fisher_yates(order: Any, start: int, stop: int, key: Any) -> None:
        for i in range(start, stop):
            bits = key + np.uint64(i + 1) * np.uint64(0x9E3779B97F4A7C15)  # SplitMix64
            bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            here = np.uint64(i)
            there = here + ((bits >> np.uint64(32)) * np.uint64(len(order) - i) >> np.uint64(32))
            order[here], order[there] = order[there], order[here]

    return fisher_yates

"""Sum the repeated entries of each sparse row, without sorting it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Knuth's multiplicative hash


@functools.cache
def merger(index: np.dtype[Any], value: np.dtype[Any]) -> Callable[..., None]:
    """Return the kernel that copies a CSR matrix to `merged`, whose arrays are as long.

    `places` is a hash table of where each column went, with linear probing. It starts at -1, and
    its size is a power of two above the longest row. Places before the row's start count as empty.
    """
    parts = index, index, value
    given = jit.type_of(tuple(np.frombuffer(b"", kind) for kind in parts))
    result = jit.type_of(tuple(np.empty(0, kind) for kind in parts))

    @jit.kernel(given, jit.array(index, writable=True), result)
    def merge(matrix: Any, places: Any, merged: Any) -> None:
        (starts, columns, values), (new_starts, new_columns, sums) = matrix, merged
        mask, count = np.uint64(len(places) - 1), 0
        for i in range(len(starts) - 1):
            first = new_starts[i] = count
            for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                column = columns[k]
                slot = (np.uint64(column) * _GOLDEN >> np.uint64(32)) & mask
                while places[slot] >= first and new_columns[places[slot]] != column:
                    slot = (slot + np.uint64(1)) & mask
                if places[slot] >= first:
                    sums[places[slot]] += values[k]
                else:
                    new_columns[np.uint64(count)], sums[np.uint64(count)] = column, values[k]
                    places[slot], count = count, count + 1
        new_starts[-1] = count

    return merge

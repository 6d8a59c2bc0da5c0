"""An argsort by `np.sort` of 64-bit keys: a score's leading bits, followed by its index."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer._kernels.core.jit import array, kernel, scalar
from fastinfer._kernels.roc.partition import monotone_bits


@functools.cache
def pack_keys(dtype: DTypeLike) -> Callable[..., bool]:
    """Return a kernel that writes the keys, and tells whether they are sorted already."""

    @kernel(array(dtype), scalar(np.int64), array(np.int64, writable=True), borrows=True)
    def pack_keys(
        scores: NDArray[Any],  # (n,)
        index_mask: int,  # the low bits of a key, which hold the index
        keys: NDArray[np.int64],  # (n,) out
    ) -> bool:
        for i in range(len(scores)):
            keys[i] = (monotone_bits(scores[i], 0) & ~index_mask) | i
        n_sorted = 1
        while n_sorted < len(keys) and keys[n_sorted - 1] < keys[n_sorted]:
            n_sorted += 1
        return n_sorted == len(keys)

    return pack_keys


@functools.cache
def unpack_keys(dtype: DTypeLike) -> Callable[..., bool]:
    """Return a kernel that turns sorted keys into the indices that sort the scores.

    Scores that agree in their leading bits may still be out of order, and an insertion sort mends
    that. If it needs more than two moves a score, the kernel gives up and returns False.
    """

    @kernel(array(dtype), scalar(np.int64), array(np.int64, writable=True), borrows=True)
    def unpack_keys(
        scores: NDArray[Any],  # (n,)
        index_mask: int,
        keys: NDArray[np.int64],  # (n,) in: sorted keys; out: indices
    ) -> bool:
        moves_left = 2 * len(keys)
        greatest = scores[keys[0] & index_mask]
        for i in range(len(keys)):
            index = keys[i] & index_mask
            keys[i] = index
            score = scores[np.uint64(index)]
            if score >= greatest:
                greatest = score
                continue
            position = i
            while position > 0 and scores[keys[position - 1]] > score:
                keys[position] = keys[position - 1]
                position -= 1
            keys[position] = index
            moves_left -= i - position
            if moves_left < 0:
                return False
        return True

    return unpack_keys

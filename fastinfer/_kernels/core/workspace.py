"""Workspace for kernels, allocated by them or by their callers."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer._kernels.core import jit

LINE = 64  # bytes
PADDING = 16  # items: whole vectors in either precision


@jit.inline
def padded(count: int) -> int:
    """Round `count` up to a multiple of `PADDING`."""
    return (count + PADDING - 1) & -PADDING


@jit.inline
def aligned_zeros(count: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    spacious = np.zeros(count + LINE, dtype)
    start = -np.intp(spacious.ctypes.data) % LINE // spacious.itemsize
    return spacious[start : start + count]


def aligned_copy(values: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_zeros(values.size, values.dtype).reshape(values.shape)
    copy[...] = values
    return copy

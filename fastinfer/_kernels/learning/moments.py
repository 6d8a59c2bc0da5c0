"""The weighted first and second moments of each column."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, simd
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.learning.rows import load_masked, row_and_weight, vector_count

_PREFETCH_BYTES = 8192
_GROUP = 4  # rows added for each load and store of the sums


@functools.cache
def column_moments(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return the kernel that adds up s (x - shift) and s (x - shift)^2 over the listed rows."""
    doubles, out = jit.array(np.float64), jit.array(np.float64, writable=True)

    @jit.kernel(jit.array(dtype, 2), jit.array(np.uint32), doubles, doubles, out)
    def add_moments(
        X: Any,  # (n, d)
        rows: Any,  # indices into X
        weights: Any,  # (n,), or empty for all ones
        shift: Any,  # (padded(d),)
        sums: Any,  # (2 padded(d),): the first moments, then the second
    ) -> None:
        d, half = X.shape[1], len(shift)
        local = aligned_zeros(2 * half, sums.dtype)
        ahead = (_PREFETCH_BYTES // (d * X.itemsize) + _GROUP) * d
        for start in range(0, len(rows), _GROUP):
            group = (
                row_and_weight(rows, weights, start, d),
                row_and_weight(rows, weights, start + 1, d),
                row_and_weight(rows, weights, start + 2, d),
                row_and_weight(rows, weights, start + 3, d),
            )
            for v in range(vector_count(d, X)):
                j, zero = v * simd.lanes(X), load_masked(X, 0, 0, sums)
                total = simd.load_like(zero, local, j)
                square = simd.load_like(zero, local, half + j)
                for at, weight in group:
                    simd.prefetch(X, at + j + ahead)
                    x = load_masked(X, at + j, d - j, sums) - simd.load_like(zero, shift, j)
                    total, square = total + x * weight, simd.fma(x * weight, x, square)
                simd.store(local, j, total)
                simd.store(local, half + j, square)
        for j in range(2 * half):
            sums[j] += local[j]

    return add_moments

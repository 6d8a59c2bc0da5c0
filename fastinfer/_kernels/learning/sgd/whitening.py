"""Second moments and rotations, a row at a time, so that no cut into chunks changes a digit."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, simd
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.learning.rows import load_masked

_GROUP = 4
_ROWS = jit.array(np.uint32)
_TABLE = jit.array(np.float64, 2, writable=True)


@functools.cache
def second_moments(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return the kernel that adds u u' to the lower triangle of `table`, for u = (x - shift, 1).

    The shift is the table's last row, and is taken from the first row.
    """

    @jit.kernel(jit.array(dtype, 2), _ROWS, _TABLE)
    def add_products(
        X: Any,  # (n, d)
        rows: Any,  # indices into X
        table: Any,  # (d + 2, padded(d + 1))
    ) -> None:
        d, size = X.shape[1], table.shape[1]
        u, count = aligned_zeros(_GROUP * size, table.dtype), 0
        for place, row in enumerate(rows):
            if not (count or table[d, d]):
                for j in range(d):
                    table[d + 1, j] = X[row, j]
            for j in range(0, d + 1, simd.lanes(X)):
                x = load_masked(X, row * d + j, d - j, table)
                simd.store(u, count * size + j, x - simd.load_like(x, table, (d + 1) * size + j))
            u[count * size + d], count = 1, count + 1
            if count == _GROUP or place == len(rows) - 1:
                # The rows are added in turn, and those that a short group lacks add zero.
                for i in range(d + 1):
                    j = 0
                    while j <= i:
                        total = simd.load(table, i * size + j)
                        for k in range(_GROUP):
                            factor = u[np.uint64(k * size + i)] if k < count else 0.0
                            total = simd.fma(simd.load(u, k * size + j), factor, total)
                        simd.store(table, i * size + j, total)
                        j += simd.lanes(table)
                count = 0

    return add_products


@functools.cache
def rotate(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return the kernel that writes ``X[rows] @ Q`` to `out`, (rows, d), for a Q of (d, d)."""

    @jit.kernel(jit.array(dtype, 2), _ROWS, jit.array(np.float64, 2), _TABLE)
    def rotate_rows(X: Any, rows: Any, Q: Any, out: Any) -> None:
        d, lanes = X.shape[1], simd.lanes(Q)
        last = len(rows) - 1
        for r in range(0, len(rows), 4):  # a short group repeats its last row
            places = r, min(r + 1, last), min(r + 2, last), min(r + 3, last)
            r0, r1, r2, r3 = rows[places[0]], rows[places[1]], rows[places[2]], rows[places[3]]
            for j in range(0, d, lanes):
                s0 = s1 = s2 = s3 = simd.splat(0.0)
                for i in range(d):
                    q, k = simd.load_partial(Q, i * d + j, d - j), np.uint64(i)
                    s0 = simd.fma(q, np.float64(X[r0, k]), s0)
                    s1 = simd.fma(q, np.float64(X[r1, k]), s1)
                    s2 = simd.fma(q, np.float64(X[r2, k]), s2)
                    s3 = simd.fma(q, np.float64(X[r3, k]), s3)
                for g, total in enumerate((s0, s1, s2, s3)):
                    simd.store_partial(out, places[g] * d + j, d - j, total)

    return rotate_rows

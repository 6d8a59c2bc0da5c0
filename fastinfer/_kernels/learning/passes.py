"""One pass over the listed rows, in double precision: column moments, or a loss and gradient.

`weights` is indexed by row and may be empty, which stands for all ones.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels import jit, simd
from fastinfer._kernels.learning.losses import BLOCK, LOSSES, STRIDE, goal_of
from fastinfer._kernels.learning.rows import aligned_zeros, padded, part, vectors

_DOUBLES = jit.array(np.float64)
_OUT = jit.array(np.float64, writable=True)
_ROWS = jit.array(np.uint32)
_AHEAD = 4096  # bytes


@functools.cache
def moments(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return the kernel that adds up w (x - shift) and w (x - shift)^2 in the halves of `sums`."""

    @jit.kernel(jit.array(dtype, 2), _ROWS, _DOUBLES, _DOUBLES, _OUT)
    def add_moments(X: Any, rows: Any, weights: Any, shift: Any, sums: Any) -> None:
        d, half = X.shape[1], len(shift)
        local = aligned_zeros(2 * half, sums)
        for row in rows:
            weight = weights[row] if len(weights) else 1.0
            for v in range(vectors(d, X)):
                j = v * simd.lanes(X)
                simd.prefetch(X, row * d + j + _AHEAD // X.itemsize)
                x = part(X, row * d + j, d - j, sums)
                x -= simd.load_like(x, shift, j)
                simd.store(local, j, simd.load_like(x, local, j) + x * weight)
                square = simd.fma(x * weight, x, simd.load_like(x, local, half + j))
                simd.store(local, half + j, square)
        for j in range(2 * half):
            sums[j] += local[j]

    return add_moments


@jit.inline
def _centre(X: Any, row: Any, frame: Any, block: Any, at: int) -> float:
    """Copy a row less its centre, the first half of `frame`; return its leverage."""
    d, half = X.shape[1], len(frame) // 2
    norm = part(X, 0, 0, block)
    for v in range(vectors(d + 1, X)):
        j = v * simd.lanes(X)
        x = part(X, row * d + j, d - j, block)
        x -= simd.load_like(x, frame, j)
        simd.store(block, at + j, x)
        norm = simd.fma(x * x, simd.load_like(x, frame, half + j), norm)
    return simd.total(norm)


@jit.inline
def _score(block: Any, size: int, used: int, theta: Any, first: int, table: Any, at: int) -> None:
    for r in range(0, BLOCK, 4):
        a = b = c = e = simd.splat(0.0)
        for v in range(used):
            j = v * simd.lanes(block)
            w = simd.load(theta, first + j)
            a = simd.fma(w, simd.load(block, r * size + j), a)
            b = simd.fma(w, simd.load(block, (r + 1) * size + j), b)
            c = simd.fma(w, simd.load(block, (r + 2) * size + j), c)
            e = simd.fma(w, simd.load(block, (r + 3) * size + j), e)
        for offset, products in enumerate((a, b, c, e)):
            table[np.uint64(at + r + offset)] = simd.total(products)


@functools.cache
def gradient(dtype: np.dtype[Any], name: str) -> Callable[..., float]:
    """Return the kernel that sums a loss over rows and adds its gradient to `total`.

    Rows are taken less the first half of `frame`, whose entry after the last column is -1 and so
    makes the intercept's column. The second half weighs their squares into a leverage;
    `importance` receives each row's weight times its curvature times its leverage.
    """
    loss, labelled = LOSSES[name], name != "squared_error"
    inputs = _DOUBLES, _ROWS, _DOUBLES, _DOUBLES, _DOUBLES, jit.scalar(np.float64)

    @jit.kernel(jit.array(dtype, 2), *inputs, _OUT, _OUT)
    def add_gradient(
        X: Any,
        y: Any,
        rows: Any,
        weights: Any,
        frame: Any,
        theta: Any,
        width: float,
        total: Any,
        importance: Any,
    ) -> float:
        d = X.shape[1]
        size, used = padded(d + 1), vectors(d + 1, total)
        outputs, zero = len(theta) // size, simd.splat(0.0)
        block = aligned_zeros(BLOCK * size, total)
        sums = aligned_zeros(outputs * size, total)
        table = aligned_zeros((outputs + 1) * STRIDE, total)
        extras = outputs * STRIDE  # the weights, then the leverages
        value = zero
        for start in range(0, len(rows), BLOCK):
            count = min(BLOCK, len(rows) - start)
            for r in range(BLOCK):  # a short block repeats its last row, with no weight
                row = np.int64(rows[np.uint64(start + min(r, count - 1))])
                weight = weights[np.uint64(row)] if len(weights) else 1.0
                table[np.uint64(extras + r)] = weight if r < count else 0.0
                table[np.uint64(extras + BLOCK + r)] = _centre(X, row, frame, block, r * size)
                for c in range(outputs):
                    table[np.uint64(c * STRIDE + BLOCK + r)] = goal_of(y, row, c, outputs, labelled)
            for c in range(outputs):
                _score(block, size, used, theta, c * size, table, c * STRIDE)
            for r in range(0, BLOCK, simd.lanes(table)):
                term, curvature = loss(zero, table, r, outputs, width)
                shares = simd.load(table, extras + r)
                value = simd.fma(term, shares, value)
                bend = curvature * shares * simd.load(table, extras + BLOCK + r)
                simd.store_partial(importance, start + r, count - r, bend)
                for c in range(outputs):
                    simd.store(table, c * STRIDE + r, simd.load(table, c * STRIDE + r) * shares)
            for c in range(outputs):
                for v in range(used):
                    j = v * simd.lanes(block)
                    even, odd = simd.load(sums, c * size + j), zero
                    for r in range(0, BLOCK, 2):
                        if c == 0:  # fetch the next block while this one is in use
                            simd.prefetch(X, (row + 1 + r) * d + j)
                            simd.prefetch(X, (row + 2 + r) * d + j)
                        slope = np.uint64(c * STRIDE + r)
                        even = simd.fma(simd.load(block, r * size + j), table[slope], even)
                        next_slope = table[slope + np.uint64(1)]
                        odd = simd.fma(simd.load(block, (r + 1) * size + j), next_slope, odd)
                    simd.store(sums, c * size + j, even + odd)
        for j in range(len(total)):
            total[j] += sums[j]
        return simd.total(value)

    return add_gradient

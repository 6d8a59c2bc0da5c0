"""Products of a table with a narrow matrix, a column in each lane, and the greatest of them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, machine, simd, tables
from fastinfer._kernels.core.tables import LANES
from fastinfer._kernels.core.workspace import aligned_zeros

_HEIGHT = 8 if jit.has_avx512() else 4  # as many running sums as stay in registers
_STRIP = 32  # samples that are centred at a time


@jit.borrowing
def _centre(X: Any, transposed: bool, start: int, centre: Any, gaps: Any) -> None:
    """Write a strip of samples less the centre, in the order of X, and fetch a later one.

    A vector runs on from one row into the next, so `centre` must start again after its end.
    """
    count, width = tables.shape(X, transposed)
    if transposed:
        for j in range(width):
            mean = centre[j]
            for n in range(0, _STRIP, LANES):
                simd.prefetch(X, j * count + start + n + 4 * _STRIP)
                x = tables.run(X, j * count + start + n)
                simd.store(gaps, j * _STRIP + n, simd.convert(x - mean, gaps.dtype.type))
    else:
        j, step = 0, LANES % max(width, 1)
        for at in range(0, min(_STRIP, count - start) * width, LANES):
            simd.prefetch(X, (start + _STRIP) * width + at)
            x = tables.run(X, start * width + at) - simd.load(centre, j)
            simd.store(gaps, at, simd.convert(x, gaps.dtype.type))
            j += step if j + step < width else step - width


@jit.borrowing
def _times(items: Any, at: int, down: int, across: int, matrix: Any, k: int) -> Any:
    """Return a vector of outputs from k on, for each of `_HEIGHT` samples."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = simd.splat(matrix.dtype.type(0))
    for j in range(len(matrix)):
        m = simd.load_partial(matrix, j * matrix.shape[1] + k, matrix.shape[1] - k)
        x, step = np.uint64(at + j * across), np.uint64(down)
        s0, s1 = simd.fma(m, items[x], s0), simd.fma(m, items[x + step], s1)
        x += step + step
        s2, s3 = simd.fma(m, items[x], s2), simd.fma(m, items[x + step], s3)
        if _HEIGHT > 4:
            x += step + step
            s4, s5 = simd.fma(m, items[x], s4), simd.fma(m, items[x + step], s5)
            x += step + step
            s6, s7 = simd.fma(m, items[x], s6), simd.fma(m, items[x + step], s7)
    return s0, s1, s2, s3, s4, s5, s6, s7


@functools.cache
def affine(dtype: np.dtype[Any], transposed: bool, result: np.dtype[Any]) -> Callable[..., bool]:
    """Return the kernel that writes (x - centre) @ matrix + shift, and tells if that is finite.

    An empty `centre` or `shift` is zero. Only the centring is always in double precision.
    """
    real = result.type
    inputs = jit.array(dtype, 2), jit.array(np.float64), jit.array(result, 2), jit.array(result)

    @jit.kernel(*inputs, jit.array(result, 2, writable=True))
    def affine(X: Any, centre: Any, matrix: Any, shift: Any, out: Any) -> bool:
        (count, outputs), width = out.shape, len(matrix)
        gaps, means = aligned_zeros(width * _STRIP, matrix.dtype), np.zeros(width + LANES)
        for j in range(len(means) if len(centre) else 0):
            means[j] = centre[j] if j < width else means[j - width]
        down, across = (1, _STRIP) if transposed else (width, 1)
        flaws = simd.splat(real(0))
        for start in range(0, count, _STRIP):
            _centre(X, transposed, start, means, gaps)
            for n in range(start, min(start + _STRIP, count), _HEIGHT):
                for k in range(0, outputs, simd.lanes(out)):
                    offset = simd.load_partial(shift, k, len(shift) - k)
                    for i, y in enumerate(
                        _times(gaps, (n - start) * down, down, across, matrix, k)
                    ):
                        if i < _HEIGHT and n + i < count:
                            flaws += y - y
                            simd.store_partial(out, (n + i) * outputs + k, outputs - k, y + offset)
        return bool(simd.total(flaws) == 0)

    return affine


@functools.cache
def greatest(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return the kernel that writes the column of each row's first greatest entry."""

    @jit.kernel(jit.array(dtype, 2), jit.array(np.intp, writable=True), borrows=True)
    def greatest(X: Any, out: Any) -> None:
        for n in range(0, len(X), LANES):
            best, column = tables.variable(X, False, n, 0), simd.splat(0.0)
            for j in range(1, X.shape[1]):
                x = tables.variable(X, False, n, j)
                best, column = simd.maximum(x, best), simd.select(x > best, float(j), column)
            simd.store_partial(out, n, len(X) - n, simd.convert(column, np.intp))

    return greatest


@functools.cache
def gram_times(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return the kernel that adds A'A V to `out`, reading A once. A has a multiple of 8 rows.

    V and `out` are stacks of matrices, each one vector wide.
    """

    @jit.kernel(
        jit.array(dtype, 2), jit.array(dtype, 3), jit.array(dtype, 3, writable=True), borrows=True
    )
    def gram_times(A: Any, V: Any, out: Any) -> None:
        items, width, lanes = machine.reals(A, 0), A.shape[1], simd.lanes(A)
        for n in range(0, len(A), _HEIGHT):
            for part in range(len(V)):
                y = _times(items, n * width, width, 1, V[part], 0)
                for j in range(width):
                    if part == 0:
                        simd.prefetch(A, (n + _HEIGHT) * width + j * _HEIGHT)
                    at = (part * width + j) * lanes
                    total = simd.load(out, at)
                    for i in range(_HEIGHT):
                        total = simd.fma(y[i], items[np.uint64((n + i) * width + j)], total)
                    simd.store(out, at, total)

    return gram_times

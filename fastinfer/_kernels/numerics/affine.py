"""Products of a table with a narrow matrix, with an output column in each vector lane."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, simd, tables, target
from fastinfer._kernels.core.tables import LANES
from fastinfer._kernels.core.workspace import aligned_zeros

_TILE_ROWS = 8 if target.HAS_AVX512 else 4  # as many running sums as stay in registers
_STRIP = 32  # samples that are centred at a time: few enough to stay in the L1 cache


@jit.borrowing
def _centre(
    X: np.ndarray, transposed: bool, start: int, centre: np.ndarray, centred: np.ndarray
) -> None:
    """Write `_STRIP` samples from `start` on, less the centre, in the layout of X.

    A vector runs on from one row into the next, so `centre` has shape (variables + LANES,) and
    starts again after its last variable. A later strip is prefetched meanwhile.
    """
    count, width = tables.shape(X, transposed)
    if transposed:
        for j in range(width):
            mean = centre[j]
            for n in range(0, _STRIP, LANES):
                simd.prefetch(X, j * count + start + n + 4 * _STRIP)
                x = tables.run(X, j * count + start + n)
                simd.store(centred, j * _STRIP + n, simd.convert(x - mean, centred.dtype.type))
    else:
        j, step = 0, LANES % max(width, 1)
        for at in range(0, min(_STRIP, count - start) * width, LANES):
            simd.prefetch(X, (start + _STRIP) * width + at)
            x = tables.run(X, start * width + at) - simd.load(centre, j)
            simd.store(centred, at, simd.convert(x, centred.dtype.type))
            j += step if j + step < width else step - width  # modulo width, without dividing


@jit.borrowing
def _tile_product(
    entries: np.ndarray, at: int, row_stride: int, column_stride: int, matrix: np.ndarray, k: int
) -> Any:
    """Return a vector of the outputs from column k on, for each of `_TILE_ROWS` samples.

    Variable j of sample i is ``entries[at + i * row_stride + j * column_stride]``. Indices are
    unsigned, which spares Numba's test for negative ones.
    """
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = simd.splat(matrix.dtype.type(0))
    for j in range(len(matrix)):
        m = simd.load_partial(matrix, j * matrix.shape[1] + k, matrix.shape[1] - k)
        x, step = np.uint64(at + j * column_stride), np.uint64(row_stride)
        s0, s1 = simd.fma(m, entries[x], s0), simd.fma(m, entries[x + step], s1)
        x += step + step
        s2, s3 = simd.fma(m, entries[x], s2), simd.fma(m, entries[x + step], s3)
        if _TILE_ROWS > 4:
            x += step + step
            s4, s5 = simd.fma(m, entries[x], s4), simd.fma(m, entries[x + step], s5)
            x += step + step
            s6, s7 = simd.fma(m, entries[x], s6), simd.fma(m, entries[x + step], s7)
    return s0, s1, s2, s3, s4, s5, s6, s7


@functools.cache
def affine(dtype: np.dtype[Any], transposed: bool, result: np.dtype[Any]) -> Callable[..., bool]:
    """Return the kernel ``affine(X, centre, matrix, shift, out)``.

    It writes (x - centre) @ matrix + shift for each sample x, and tells whether the products are
    finite. X has shape (samples, variables), or the reverse if `transposed`; `matrix` is
    (variables, outputs) and `out` (samples, outputs). An empty `centre` or `shift` is zero.
    The centring is in double precision, and the rest in that of `result`.
    """
    real = result.type
    inputs = jit.array(dtype, 2), jit.array(np.float64), jit.array(result, 2), jit.array(result)

    @jit.kernel(*inputs, jit.array(result, 2, writable=True))
    def affine(
        X: np.ndarray, centre: np.ndarray, matrix: np.ndarray, shift: np.ndarray, out: np.ndarray
    ) -> bool:
        (count, outputs), width = out.shape, len(matrix)
        centred = aligned_zeros(width * _STRIP, matrix.dtype)
        cyclic_centre = np.zeros(width + LANES)
        if len(centre):
            for j in range(width + LANES):
                cyclic_centre[j] = centre[j] if j < width else cyclic_centre[j - width]
        row_stride, column_stride = (1, _STRIP) if transposed else (width, 1)
        nan_if_not_finite = simd.splat(real(0))
        for start in range(0, count, _STRIP):
            _centre(X, transposed, start, cyclic_centre, centred)
            for n in range(start, min(start + _STRIP, count), _TILE_ROWS):
                for k in range(0, outputs, simd.lanes(out)):
                    offset = simd.load_partial(shift, k, len(shift) - k)
                    at = (n - start) * row_stride
                    tile = _tile_product(centred, at, row_stride, column_stride, matrix, k)
                    for i, y in enumerate(tile):
                        if i < _TILE_ROWS and n + i < count:
                            nan_if_not_finite += y - y
                            simd.store_partial(out, (n + i) * outputs + k, outputs - k, y + offset)
        return bool(simd.total(nan_if_not_finite) == 0)

    return affine


@functools.cache
def row_argmax(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return the kernel that writes ``X.argmax(axis=1)`` to `out`, with a row in each lane."""

    @jit.kernel(jit.array(dtype, 2), jit.array(np.intp, writable=True), borrows=True)
    def row_argmax(X: np.ndarray, out: np.ndarray) -> None:
        for n in range(0, len(X), LANES):
            best, column = tables.variable(X, False, n, 0), simd.splat(0.0)
            for j in range(1, X.shape[1]):
                x = tables.variable(X, False, n, j)
                best, column = simd.maximum(x, best), simd.select(x > best, float(j), column)
            simd.store_partial(out, n, len(X) - n, simd.convert(column, np.intp))

    return row_argmax

"""Sums and sums of products of rows, taken about given centres in one pass over memory.

The kernels take (X, groups, start, stop, centres, sums, block). X is C-ordered and holds a sample
in each row or, if `transposed`, in each column. `groups` gives each sample its row of `centres`
and `sums`; if it is empty, all have the first. Rows of `centres`, `sums` and `block` are padded
with zeros to whole vectors.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels import jit, simd
from fastinfer._kernels.shuffle import transpose

TILE = 8  # doubles in a vector
_HEIGHT = 8 if jit.has_avx512() else 4  # as many running sums as stay in registers


@jit.borrowing
def _variables(X: Any, transposed: bool, n: int, j: int) -> Any:
    """Return variables j to j + 7 of sample n as doubles, with zeros past the last."""
    wanted, last = simd.iota(np.intp, TILE) + j, X.shape[0 if transposed else 1] - 1
    if transposed:
        x = simd.gather(X, simd.minimum(wanted, last) * X.shape[1] + n)
    elif n * X.shape[1] + j + TILE <= X.size:
        x = simd.load_like(wanted, X, n * X.shape[1] + j)
    else:
        x = simd.gather(X, simd.minimum(wanted, last) + n * X.shape[1])
    return simd.select(wanted <= last, simd.convert(x, np.float64), 0.0)


@jit.borrowing
def _eight_samples(X: Any, n: int, j: int) -> Any:
    """Return `_variables` of the transposed X for samples n to n + 7."""
    first = _run(X, n, j), _run(X, n, j + 1), _run(X, n, j + 2), _run(X, n, j + 3)
    last = _run(X, n, j + 4), _run(X, n, j + 5), _run(X, n, j + 6), _run(X, n, j + 7)
    return transpose(first + last)


@jit.borrowing
def _run(X: Any, n: int, j: int) -> Any:
    zero = simd.splat(0.0)
    return (
        simd.convert(simd.load_like(zero, X, j * X.shape[1] + n), np.float64)
        if j < len(X)
        else zero
    )


@jit.borrowing
def _fill(
    X: Any, transposed: bool, groups: Any, start: int, tables: Any, block: Any, ahead: int
) -> None:
    """Fill `block` with centred samples; `tables` is (centres, sums)."""
    centres, sums = tables
    size = block.shape[1]
    turned = len(block) - len(block) % TILE if transposed and not len(groups) else 0
    for j in range(0, X.shape[0 if transposed else 1], TILE):
        centre, total = simd.load(centres, j), simd.splat(0.0)
        for n in range(0, turned, TILE):
            for k, x in enumerate(_eight_samples(X, start + n, j)):
                total += x - centre
                simd.store(block, (n + k) * size + j, simd.convert(x - centre, block.dtype.type))
        for n in range(turned, len(block)):
            if ahead:
                simd.prefetch(X, (start + n + ahead) * X.shape[1] + j)
            x = _variables(X, transposed, start + n, j)
            if len(groups):
                at = groups[start + n] * size + j
                x -= simd.load(centres, at)
                simd.store(sums, at, simd.load(sums, at) + x)
            else:
                x -= centre
                total += x
            simd.store(block, n * size + j, simd.convert(x, block.dtype.type))
        simd.store(sums, j, simd.load(sums, j) + total)


@jit.borrowing
def _add_tile(block: Any, i: int, j: int, products: Any, X: Any, fetch: Any) -> None:
    """Add `_HEIGHT` rows from i, and a vector of columns from j, of block' block to `products`."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = simd.splat(block.dtype.type(0))
    size = block.shape[1]
    left = block[:, i:]
    for n in range(len(block)):
        if fetch[1]:
            simd.prefetch(X, fetch[0] + (n & 7) * fetch[1] + (n >> 3) * fetch[2])
        x = simd.load(block, n * size + j)
        s0, s1 = simd.fma(x, left[n, 0], s0), simd.fma(x, left[n, 1], s1)
        s2, s3 = simd.fma(x, left[n, 2], s2), simd.fma(x, left[n, 3], s3)
        if _HEIGHT > 4:
            s4, s5 = simd.fma(x, left[n, 4], s4), simd.fma(x, left[n, 5], s5)
            s6, s7 = simd.fma(x, left[n, 6], s6), simd.fma(x, left[n, 7], s7)
    for k, row in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        if k < _HEIGHT:
            at, wide = (i + k) * size + j, simd.convert(row, np.float64)
            simd.store(products, at, simd.load_like(wide, products, at) + wide)


def _signature(dtype: np.dtype[Any], block: np.dtype[Any]) -> tuple[Any, ...]:
    index = jit.scalar(np.intp)
    tables = jit.array(np.float64, 2), jit.array(np.float64, 2, writable=True)
    work = jit.array(block, 2, writable=True)
    return jit.array(dtype, 2), jit.array(np.intp), index, index, *tables, work


@functools.cache
def centre(dtype: np.dtype[Any], transposed: bool, block: np.dtype[Any]) -> Callable[..., None]:
    """Return a kernel that writes samples less their centres to `block`, and adds up `sums`."""

    @jit.kernel(*_signature(dtype, block))
    def centre(
        X: Any, groups: Any, start: int, stop: int, centres: Any, sums: Any, block: Any
    ) -> None:
        # Short strips keep the reads of C-ordered rows close to sequential.
        strip = 256 if transposed else 4
        for n in range(0, stop - start, strip):
            rows = block[n : min(n + strip, stop - start)]
            _fill(
                X, transposed, groups, start + n, (centres, sums), rows, 0 if transposed else strip
            )

    return centre


@functools.cache
def products(dtype: np.dtype[Any], transposed: bool, block: np.dtype[Any]) -> Callable[..., None]:
    """Return a kernel like `centre` that adds the outer products to a further argument.

    It passes X through a `block` that stays in the cache, and fills only the lower triangle.
    """

    @jit.kernel(*_signature(dtype, block), jit.array(np.float64, 2, writable=True))
    def products(
        X: Any, groups: Any, start: int, stop: int, centres: Any, sums: Any, work: Any, out: Any
    ) -> None:
        for first in range(start, stop, len(work)):
            block = work[: stop - first]
            _fill(X, transposed, groups, first, (centres, sums), block, 0)
            following = first + len(work)
            for i in range(0, X.shape[0 if transposed else 1], TILE):
                # Each row of tiles asks for its share of the cache lines of the next block.
                if transposed:
                    fetch = i * X.shape[1] + following, X.shape[1], TILE
                else:
                    fetch = following * X.shape[1] + i * len(work), TILE, TILE * TILE
                _add_tile(block, i, 0, out, X, fetch)
                for top in range(i, i + TILE, _HEIGHT):
                    for j in range(simd.lanes(work) if top == i else 0, i + 1, simd.lanes(work)):
                        _add_tile(block, top, j, out, X, (0, 0, 0))

    return products

"""Sums and sums of products of samples, taken about given centres in one pass over memory.

X is C-ordered and holds a sample in each row or, if `transposed`, in each column. `groups` gives
each sample its row of `centres` and `sums`; if it is empty, all have the first. Centred samples go
to a block with a row for each variable, so that each product is a dot product of two rows.

The tables have room for a multiple of `LANES` variables; those past the last hold rubbish.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import intrinsic

from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.shuffle import transpose
from fastinfer._kernels.core.tables import LANES, doubles, run
from fastinfer._kernels.core.vector import Vector, constant
from fastinfer._kernels.core.workspace import aligned_zeros, padded

BLOCK = 256  # samples
_REGISTER_BYTES, _HEIGHT = (64, 4) if jit.has_avx512() else (32, 2)  # all sums stay in registers
_TABLE = jit.array(np.float64, 2, writable=True)


@intrinsic
def _totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return the totals of four vectors as the four lanes of one."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        def add_pairs(x: Any, y: Any, lanes: int = a.lanes) -> Any:
            orders = (constant(range(first, 2 * lanes, 2)) for first in (0, 1))
            return builder.fadd(*(builder.shuffle_vector(x, y, order) for order in orders))

        sums = add_pairs(add_pairs(*values[:2]), add_pairs(*values[2:]))
        while sums.type.count > 4:
            sums = add_pairs(sums, sums, sums.type.count // 2)
        return sums

    return Vector(a.dtype, 4)(a, b, c, d), emit


@jit.borrowing
def _square(X: Any, at: int, stride: int, last: int) -> Any:
    """Return eight vectors that lie `stride` apart; those after number `last` repeat it."""
    return (
        doubles(X, at),
        doubles(X, at + stride * min(1, last)),
        doubles(X, at + stride * min(2, last)),
        doubles(X, at + stride * min(3, last)),
        doubles(X, at + stride * min(4, last)),
        doubles(X, at + stride * min(5, last)),
        doubles(X, at + stride * min(6, last)),
        doubles(X, at + stride * min(7, last)),
    )


@jit.borrowing
def _fill(X: Any, transposed: bool, groups: Any, start: int, count: int, tables: Any) -> None:
    """Write centred samples to the block, then zeros to fill a vector."""
    centres, sums, block = tables
    width, size, length = X.shape[0 if transposed else 1], centres.shape[1], block.shape[1]
    # A vector of a row runs on into the next, so the last few rows are read by items.
    whole = (count if transposed else max(min(count, len(X) - start - 7 // width - 1), 0)) & -LANES
    real, square = block.dtype.type, machine.registers(simd.splat(0.0))
    for j in range(0, width, 1 if transposed and not len(groups) else LANES):
        total = simd.splat(0.0)
        if transposed and not len(groups):
            mean = centres[0, j]
            for n in range(0, whole, LANES):
                x = doubles(X, j * X.shape[1] + start + n) - mean
                total += x
                simd.store(block, j * length + n, simd.convert(x, real))
            sums[0, j] += simd.total(total)
            continue
        centre = simd.load(centres, j)
        for n in range(0, whole, LANES):
            if transposed:
                rows = transpose(_square(X, j * X.shape[1] + start + n, X.shape[1], width - 1 - j))
            else:
                rows = _square(X, (start + n) * width + j, width, LANES)
            if len(groups):
                for k, x in enumerate(rows):
                    at = groups[np.uint64(start + n + k)] * size + j
                    gap = x - simd.load(centres, at)
                    simd.store(square, k * LANES, gap)
                    simd.store(sums, at, simd.load(sums, at) + gap)
            else:
                for k, x in enumerate(rows):
                    simd.store(square, k * LANES, x - centre)
            rows = _square(square, 0, LANES, LANES)
            total += rows[0] + rows[1] + rows[2] + rows[3] + (rows[4] + rows[5] + rows[6] + rows[7])
            for k, x in enumerate(transpose(rows)):
                simd.store(block, (j + k) * length + n, simd.convert(x, real))
        if not len(groups):
            simd.store(sums, j, simd.load(sums, j) + total)
    for j in range(width if whole < padded(count) else 0):
        for n in range(whole, padded(count), LANES):
            simd.store(block, j * length + n, simd.convert(simd.splat(0.0), real))
        for n in range(whole, count):
            group = groups[start + n] if len(groups) else 0
            rest = (X[j, start + n] if transposed else X[start + n, j]) - centres[group, j]
            block[j, n] = rest
            sums[group, j] += rest


@jit.borrowing
def _add_row(sums: Any, block: Any, at: int, others: Any) -> Any:
    x = simd.load_like(sums[0], block, at)
    return (
        simd.fma(x, others[0], sums[0]),
        simd.fma(x, others[1], sums[1]),
        simd.fma(x, others[2], sums[2]),
        simd.fma(x, others[3], sums[3]),
    )


@jit.borrowing
def _add_tile(block: Any, count: int, i: int, j: int, zero: Any, out: Any) -> None:
    """Add the dot products of `_HEIGHT` rows from i with four rows from j to `out`."""
    s0 = s1 = s2 = s3 = zero, zero, zero, zero
    length = block.shape[1]
    for n in range(0, count, _REGISTER_BYTES * simd.lanes(block) // 64):
        at, top = j * length + n, i * length + n
        others = (
            simd.load_like(zero, block, at),
            simd.load_like(zero, block, at + length),
            simd.load_like(zero, block, at + 2 * length),
            simd.load_like(zero, block, at + 3 * length),
        )
        s0, s1 = _add_row(s0, block, top, others), _add_row(s1, block, top + length, others)
        if _HEIGHT > 2:
            s2 = _add_row(s2, block, top + 2 * length, others)
            s3 = _add_row(s3, block, top + 3 * length, others)
    _add_totals(s0, out, i, j)
    _add_totals(s1, out, i + 1, j)
    if _HEIGHT > 2:
        _add_totals(s2, out, i + 2, j)
        _add_totals(s3, out, i + 3, j)


@jit.borrowing
def _add_totals(s: Any, out: Any, i: int, j: int) -> None:
    totals, at = simd.convert(_totals(s[0], s[1], s[2], s[3]), np.float64), i * out.shape[1] + j
    simd.store(out, at, simd.load_like(totals, out, at) + totals)


@jit.borrowing
def _add_products(
    X: Any, transposed: bool, following: int, block: Any, count: int, zero: Any, out: Any
) -> None:
    """Add to the lower triangle of `out`, while fetching the block of X from sample `following`."""
    width = X.shape[0 if transposed else 1]
    first, stride = (following, X.shape[1]) if transposed else (following * width, BLOCK)
    ahead = BLOCK * width if following < X.shape[1 if transposed else 0] else 0
    share, fetched = ahead * 8 * _HEIGHT // (width * (width + 4)), 0
    for i in range(0, width, _HEIGHT):
        for j in range(0, i + 1, 4):
            until = min(fetched + share, ahead)
            while fetched < until:
                simd.prefetch(X, first + fetched // BLOCK * stride + fetched % BLOCK)
                fetched += simd.lanes(X)
            _add_tile(block, count, i, j, zero, out)


@jit.inline
def pitch(count: int) -> int:
    """Return a length for a block's rows with few factors of 2, to spread them over the cache."""
    return padded(count) | 16


@jit.inline
def _block(size: int, count: int, like: Any) -> Any:
    length = pitch(min(count, BLOCK))
    return aligned_zeros(size * length, like.dtype).reshape(size, length)


def _samples(dtype: np.dtype[Any]) -> tuple[Any, ...]:
    return jit.array(dtype, 2), jit.array(np.intp), jit.scalar(np.intp), jit.scalar(np.intp)


@functools.cache
def centre(dtype: np.dtype[Any], transposed: bool, real: np.dtype[Any]) -> Callable[..., None]:
    """Return a kernel that writes samples less their centres to `block`, and adds up `sums`.

    This block is for BLAS, so it has the order of X.
    """

    @jit.kernel(*_samples(dtype), _TABLE, _TABLE, jit.array(real, 2, writable=True))
    def centre(
        X: Any, groups: Any, start: int, stop: int, centres: Any, sums: Any, block: Any
    ) -> None:
        if transposed:
            _fill(X, transposed, groups, start, stop - start, (centres, sums, block))
            return
        width, size = X.shape[1], centres.shape[1]
        for n in range(start, stop):
            first = groups[n] * size if len(groups) else 0
            for j in range(0, width, LANES):
                simd.prefetch(X, (n + 4) * width + j)
                gap = run(X, n * width + j) - simd.load(centres, first + j)
                simd.store(sums, first + j, simd.load(sums, first + j) + gap)
                simd.store(block, (n - start) * size + j, simd.convert(gap, block.dtype.type))

    return centre


@functools.cache
def products(dtype: np.dtype[Any], transposed: bool, real: np.dtype[Any]) -> Callable[..., None]:
    """Return a kernel that adds up `sums`, and the products in the lower triangle of `out`."""
    lanes, kind = _REGISTER_BYTES // real.itemsize, real.type

    @jit.kernel(*_samples(dtype), _TABLE, _TABLE, _TABLE)
    def products(
        X: Any, groups: Any, start: int, stop: int, centres: Any, sums: Any, out: Any
    ) -> None:
        block = _block(len(out), stop - start, np.empty(0, kind))
        zero = simd.splat_like(simd.iota(kind, lanes), kind(0))
        for n in range(start, stop, BLOCK):
            count = min(BLOCK, stop - n)
            _fill(X, transposed, groups, n, count, (centres, sums, block))
            _add_products(X, transposed, n + BLOCK, block, count, zero, out)

    return products


@functools.cache
def at_once(dtype: np.dtype[Any], transposed: bool) -> Callable[..., bool]:
    """Return a kernel that writes a centre, the mean's offset from it and the scatter, unpadded.

    It tells whether they are finite. The centre is the mean of the first block, so the products of
    n blocks are at most n times the scatter that is left of them.
    """
    lanes = _REGISTER_BYTES // 8

    @jit.kernel(jit.array(dtype, 2), _TABLE)
    def at_once(X: Any, result: Any) -> bool:
        width, count = result.shape[1], X.shape[1 if transposed else 0]
        size = (width + LANES - 1) & -LANES
        table, block = np.zeros((size + 2, size)), _block(size, count, result)
        centres, sums, out, groups = table[:1], table[1:2], table[2:], np.empty(0, np.intp)
        zero = simd.splat_like(simd.iota(np.float64, lanes), 0.0)
        for j in range(width):
            centres[0, j] = X[j, 0] if transposed else X[0, j]
        for n in range(-BLOCK, count, BLOCK):
            used = min(BLOCK, count - max(n, 0))
            _fill(X, transposed, groups, max(n, 0), used, (centres, sums, block))
            if n >= 0:
                _add_products(X, transposed, n + BLOCK, block, used, zero, out)
            else:
                for j in range(width):
                    centres[0, j] += sums[0, j] / used
                    sums[0, j] = 0
        finite = True
        for i in range(width):
            result[0, i], result[1, i] = centres[0, i], sums[0, i] / count
            for j in range(i + 1):
                result[2 + i, j] = result[2 + j, i] = out[i, j] - result[1, i] * sums[0, j]
            finite &= result[2 + i, i] < np.inf
        return finite

    return at_once

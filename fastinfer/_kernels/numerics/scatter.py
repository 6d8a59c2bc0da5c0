"""Sums and sums of products of samples, taken about given centres in one pass over memory.

Centred samples go to a block with a row for each variable, so that each sum of products is a dot
product of two rows. The kernels per_tile these arguments, where `size` is the number of variables
rounded up to a multiple of `LANES`; entries past the last variable are scratch.

X : (samples, variables), or the reverse if `transposed`
    The data, in C order. The samples start <= n < stop are used.
groups : (samples,)
    Each sample's row of `centres` and `sums`. If it is empty, all have the first.
centres, sums : (groups, size)
    What is subtracted from the samples, and the running sums of the differences.
out : (size, size)
    The running sums of their products, in the lower triangle.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import intrinsic

from fastinfer._kernels.core import jit, machine, simd, target
from fastinfer._kernels.core.shuffle import transpose
from fastinfer._kernels.core.tables import LANES, doubles, run
from fastinfer._kernels.core.vector import Vector, constant
from fastinfer._kernels.core.workspace import aligned_zeros, padded

BLOCK = 256  # samples: more spread the cost of totalling the lanes, and fewer stay in the cache
_REGISTER_BYTES = 64 if target.HAS_AVX512 else 32
_TILE_ROWS = 4 if target.HAS_AVX512 else 2  # by 4 columns: as many sums as stay in registers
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
def _load_tile(X: np.ndarray, at: int, stride: int, last: int) -> Any:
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
def _centre_block(
    X: np.ndarray,
    transposed: bool,
    groups: np.ndarray,
    start: int,
    count: int,
    centres: np.ndarray,
    sums: np.ndarray,
    block: np.ndarray,
) -> None:
    """Write `count` centred samples to `block` (size, pitch), then zeros to fill a vector.

    Tiles of 8 samples by 8 variables are centred and transposed in registers. Transposed data of
    one group already has the block's layout, and goes a variable at a time.
    """
    width = X.shape[0 if transposed else 1]
    size, length = centres.shape[1], block.shape[1]
    vector_count = count
    if not transposed:
        # A load runs on into the following rows, so the last rows of X are left to the scalar loop.
        overrun_rows = (LANES - 1) // width + 1
        vector_count = max(min(count, len(X) - start - overrun_rows), 0)
    vector_count &= -LANES  # round down to whole vectors
    real, tile = block.dtype.type, machine.registers(simd.splat(0.0))
    for j in range(0, width, 1 if transposed and not len(groups) else LANES):
        total = simd.splat(0.0)
        if transposed and not len(groups):
            mean = centres[0, j]
            for n in range(0, vector_count, LANES):
                x = doubles(X, j * X.shape[1] + start + n) - mean
                total += x
                simd.store(block, j * length + n, simd.convert(x, real))
            sums[0, j] += simd.total(total)
            continue
        centre = simd.load(centres, j)
        for n in range(0, vector_count, LANES):
            if transposed:
                rows = transpose(
                    _load_tile(X, j * X.shape[1] + start + n, X.shape[1], width - 1 - j)
                )
            else:
                rows = _load_tile(X, (start + n) * width + j, width, LANES)
            if len(groups):
                for k, x in enumerate(rows):
                    at = groups[np.uint64(start + n + k)] * size + j
                    centred = x - simd.load(centres, at)
                    simd.store(tile, k * LANES, centred)
                    simd.store(sums, at, simd.load(sums, at) + centred)
            else:
                for k, x in enumerate(rows):
                    simd.store(tile, k * LANES, x - centre)
            rows = _load_tile(tile, 0, LANES, LANES)
            total += rows[0] + rows[1] + rows[2] + rows[3] + (rows[4] + rows[5] + rows[6] + rows[7])
            for k, x in enumerate(transpose(rows)):
                simd.store(block, (j + k) * length + n, simd.convert(x, real))
        if not len(groups):
            simd.store(sums, j, simd.load(sums, j) + total)
    if vector_count == padded(count):
        return
    for j in range(width):
        for n in range(vector_count, padded(count), LANES):
            simd.store(block, j * length + n, simd.convert(simd.splat(0.0), real))
        for n in range(vector_count, count):
            group = groups[start + n] if len(groups) else 0
            value = (X[j, start + n] if transposed else X[start + n, j]) - centres[group, j]
            block[j, n] = value
            sums[group, j] += value


@jit.borrowing
def _add_row(sums: Any, block: np.ndarray, at: int, columns: Any) -> Any:
    """Return four running sums, plus a vector of the block times each of four `columns`."""
    x = simd.load_like(sums[0], block, at)
    return (
        simd.fma(x, columns[0], sums[0]),
        simd.fma(x, columns[1], sums[1]),
        simd.fma(x, columns[2], sums[2]),
        simd.fma(x, columns[3], sums[3]),
    )


@jit.borrowing
def _add_tile(block: np.ndarray, count: int, i: int, j: int, zero: Any, out: np.ndarray) -> None:
    """Add the dot products of `_TILE_ROWS` rows from i with four rows from j to `out`."""
    s0 = s1 = s2 = s3 = zero, zero, zero, zero
    length = block.shape[1]
    for n in range(0, count, _REGISTER_BYTES * simd.lanes(block) // 64):
        at, top = j * length + n, i * length + n
        columns = (
            simd.load_like(zero, block, at),
            simd.load_like(zero, block, at + length),
            simd.load_like(zero, block, at + 2 * length),
            simd.load_like(zero, block, at + 3 * length),
        )
        s0, s1 = _add_row(s0, block, top, columns), _add_row(s1, block, top + length, columns)
        if _TILE_ROWS > 2:
            s2 = _add_row(s2, block, top + 2 * length, columns)
            s3 = _add_row(s3, block, top + 3 * length, columns)
    _add_totals(s0, out, i, j)
    _add_totals(s1, out, i + 1, j)
    if _TILE_ROWS > 2:
        _add_totals(s2, out, i + 2, j)
        _add_totals(s3, out, i + 3, j)


@jit.borrowing
def _add_totals(s: Any, out: np.ndarray, i: int, j: int) -> None:
    """Add the totals of the four vectors `s` to ``out[i, j : j + 4]``."""
    totals = simd.convert(_totals(s[0], s[1], s[2], s[3]), np.float64)
    at = i * out.shape[1] + j
    simd.store(out, at, simd.load_like(totals, out, at) + totals)


@jit.borrowing
def _add_products(
    X: np.ndarray,
    transposed: bool,
    next_start: int,
    block: np.ndarray,
    count: int,
    zero: Any,
    out: np.ndarray,
) -> None:
    """Add the products of `count` samples of the block to `out`, a tile at a time.

    Each tile prefetches its share of the block of X from `next_start` on, so that the reading
    overlaps the arithmetic. `zero` is a vector of the type and width in which to sum.
    """
    width = X.shape[0 if transposed else 1]
    first, stride = (next_start, X.shape[1]) if transposed else (next_start * width, BLOCK)
    ahead = BLOCK * width if next_start < X.shape[1 if transposed else 0] else 0
    # The triangle has about width (width + 4) / (8 _TILE_ROWS) tiles.
    per_tile = ahead * 8 * _TILE_ROWS // (width * (width + 4))
    fetched = 0
    for i in range(0, width, _TILE_ROWS):
        for j in range(0, i + 1, 4):
            until = min(fetched + per_tile, ahead)
            while fetched < until:
                simd.prefetch(X, first + fetched // BLOCK * stride + fetched % BLOCK)
                fetched += simd.lanes(X)
            _add_tile(block, count, i, j, zero, out)


@jit.inline
def pitch(count: int) -> int:
    """Return a length for a block's rows with few factors of 2, to spread them over the cache."""
    return padded(count) | 16


@jit.inline
def _new_block(size: int, count: int, like: np.ndarray) -> Any:
    length = pitch(min(count, BLOCK))
    return aligned_zeros(size * length, like.dtype).reshape(size, length)


def _sample_types(dtype: np.dtype[Any]) -> tuple[Any, ...]:
    return jit.array(dtype, 2), jit.array(np.intp), jit.scalar(np.intp), jit.scalar(np.intp)


@functools.cache
def centre(dtype: np.dtype[Any], transposed: bool, real: np.dtype[Any]) -> Callable[..., None]:
    """Return a kernel that writes samples less their centres to `block`, and adds up `sums`.

    This block is for BLAS, so it has the order of X.
    """

    @jit.kernel(*_sample_types(dtype), _TABLE, _TABLE, jit.array(real, 2, writable=True))
    def centre(
        X: np.ndarray,
        groups: np.ndarray,
        start: int,
        stop: int,
        centres: np.ndarray,
        sums: np.ndarray,
        block: np.ndarray,
    ) -> None:
        if transposed:
            _centre_block(X, transposed, groups, start, stop - start, centres, sums, block)
            return
        width, size = X.shape[1], centres.shape[1]
        for n in range(start, stop):
            first = groups[n] * size if len(groups) else 0
            for j in range(0, width, LANES):
                simd.prefetch(X, (n + 4) * width + j)
                centred = run(X, n * width + j) - simd.load(centres, first + j)
                simd.store(sums, first + j, simd.load(sums, first + j) + centred)
                simd.store(block, (n - start) * size + j, simd.convert(centred, block.dtype.type))

    return centre


@functools.cache
def centred_products(
    dtype: np.dtype[Any], transposed: bool, real: np.dtype[Any]
) -> Callable[..., None]:
    """Return a kernel that adds up `sums`, and the products in the lower triangle of `out`."""
    lanes, kind = _REGISTER_BYTES // real.itemsize, real.type

    @jit.kernel(*_sample_types(dtype), _TABLE, _TABLE, _TABLE)
    def centred_products(
        X: np.ndarray,
        groups: np.ndarray,
        start: int,
        stop: int,
        centres: np.ndarray,
        sums: np.ndarray,
        out: np.ndarray,
    ) -> None:
        block = _new_block(len(out), stop - start, np.empty(0, kind))
        zero = simd.splat_like(simd.iota(kind, lanes), kind(0))
        for n in range(start, stop, BLOCK):
            count = min(BLOCK, stop - n)
            _centre_block(X, transposed, groups, n, count, centres, sums, block)
            _add_products(X, transposed, n + BLOCK, block, count, zero, out)

    return centred_products


@functools.cache
def short_scatter(dtype: np.dtype[Any], transposed: bool) -> Callable[..., bool]:
    """Return the kernel that writes a whole scatter to `result`, and tells whether it is finite.

    `result` has shape (2 + variables, variables): a centre, the mean's offset from it, and the
    scatter matrix. The centre is the mean of the first block, so the products of n blocks are at
    most n times the scatter, which bounds the cancellation.
    """
    lanes = _REGISTER_BYTES // 8

    @jit.kernel(jit.array(dtype, 2), _TABLE)
    def short_scatter(X: np.ndarray, result: np.ndarray) -> bool:
        width, count = result.shape[1], X.shape[1 if transposed else 0]
        size = (width + LANES - 1) & -LANES
        table, block = np.zeros((size + 2, size)), _new_block(size, count, result)
        centres, sums, out, groups = table[:1], table[1:2], table[2:], np.empty(0, np.intp)
        zero = simd.splat_like(simd.iota(np.float64, lanes), 0.0)
        # Average the first block about its first sample, so that a constant column stays exact.
        for j in range(width):
            centres[0, j] = X[j, 0] if transposed else X[0, j]
        used = min(BLOCK, count)
        first: Any = np.intp(0)  # for a literal 0, Numba would compile the callee once more
        _centre_block(X, transposed, groups, first, used, centres, sums, block)
        for j in range(width):
            centres[0, j] += sums[0, j] / used
            sums[0, j] = 0
        for n in range(0, count, BLOCK):
            used = min(BLOCK, count - n)
            _centre_block(X, transposed, groups, n, used, centres, sums, block)
            _add_products(X, transposed, n + BLOCK, block, used, zero, out)
        finite = True
        for i in range(width):
            result[0, i], result[1, i] = centres[0, i], sums[0, i] / count
            for j in range(i + 1):
                result[2 + i, j] = result[2 + j, i] = out[i, j] - result[1, i] * sums[0, j]
            finite &= result[2 + i, i] < np.inf
        return finite

    return short_scatter

"""Tools for vectors of any number of lanes: local arrays of them, and moves between lanes."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastinfer._kernels.core import jit, simd
from fastinfer._kernels.core.machine import _unowned
from fastinfer._kernels.core.shuffle import zip_high, zip_low
from fastinfer._kernels.core.simd import load_like, store
from fastinfer._kernels.core.vector import Vector, call_llvm, constant


@intrinsic(prefer_literal=True)
def vectors(_: Any, like: Any, count: Any) -> Any:
    """Return a local array with room for `count`, a compile-time constant, of vectors like `like`.

    Where all its indices are constants once loops are unrolled, LLVM keeps it in registers.
    """
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind, items = types.Array(like.dtype, 1, "C"), like.lanes * count.literal_value

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        with builder.goto_entry_block():
            data = builder.alloca(context.get_data_type(like.dtype), items)
            data.align = 64
        return _unowned(context, builder, kind, data, ir.IntType(64)(items))

    return kind(like, count), emit


@intrinsic
def count_true(_: Any, mask: Any) -> Any:
    """Count the lanes in which a mask holds."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        word = builder.bitcast(values[0], ir.IntType(mask.lanes))
        return builder.ctpop(builder.zext(word, ir.IntType(64)))

    return types.intp(mask), emit


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """Return the greatest lane of a vector of floats."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return call_llvm(builder, "llvm.vector.reduce.fmax.{}", values[0].type.element, values[0])

    return vector.dtype(vector), emit


@intrinsic
def shift_up(_: Any, vector: Any) -> Any:
    """Move each lane's value to the next lane. Lane 0 keeps its own."""
    order = constant([0, *range(vector.lanes - 1)])
    return vector(vector), lambda _, builder, __, v: builder.shuffle_vector(v[0], v[0], order)


@intrinsic
def load_up_to(_: Any, like: Any, array: Any, index: Any, count: Any) -> Any:
    """Like `simd.load_like`, but read at most `count` items; the other lanes are zero."""
    vector = Vector(array.dtype, like.lanes)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        zero = context.get_value_type(vector)(None)
        where = simd._partial(context, builder, array, vector, *values[1:])
        return call_llvm(builder, "llvm.masked.load.{}.p0", zero.type, *where, zero)

    return vector(like, array, types.intp, types.intp), emit


@functools.cache
def transposer(dtype: Any, lanes: int) -> Callable[..., None]:
    """Return ``transpose(source, start, stride, target, to, pitch)``, for use in kernels.

    It reads `lanes` vectors that are `stride` apart, and writes their columns `pitch` apart.
    """
    half, riffles = lanes // 2, lanes.bit_length() - 1

    @jit.borrowing
    @jit.specialised
    def transpose(source: Any, start: int, stride: int, target: Any, to: int, pitch: int) -> None:
        like = simd.iota(dtype, lanes)
        rows, riffled = vectors(like, lanes), vectors(like, lanes)
        for k in range(lanes):
            store(rows, k * lanes, load_like(like, source, start + k * stride))
        for _ in range(riffles):  # each rotates an item's index by one bit
            for k in range(half):
                a, b = load_like(like, rows, k * lanes), load_like(like, rows, (k + half) * lanes)
                store(riffled, 2 * k * lanes, zip_low(a, b))
                store(riffled, (2 * k + 1) * lanes, zip_high(a, b))
            for k in range(lanes):
                store(rows, k * lanes, load_like(like, riffled, k * lanes))
        for k in range(lanes):
            store(target, to + k * pitch, load_like(like, rows, k * lanes))

    return transpose

"""Functions on vectors, for use in kernels.

A function under `lanewise` also takes scalars, and its body is that scalar form. Code written with
these and the operators serves a CPU vector, a GPU thread and plain Python from one source.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from fastinfer._kernels.core.jit import INLINE_OPTIONS, inline
from fastinfer._kernels.core.vector import (
    I32,
    Emit,
    Rule,
    Vector,
    call_llvm,
    common,
    compare,
    constant,
    define,
    elementwise,
    is_float,
    is_signed,
    spread,
)

F = TypeVar("F", bound=Callable[..., Any])
Lanes: TypeAlias = Any  # a vector, or a scalar as its one-lane form
VECTOR_BITS = 512


def lanewise(rule: Rule, compiled: Callable[..., Any] | None = None) -> Callable[[F], F]:
    """Compile calls by `rule` when an argument is a vector, and by the function's body if not.

    `compiled` stands in for a body that only Python can run.
    """

    def has_vector(args: Any) -> bool:
        return any(isinstance(kind, Vector) for kind in args)

    def register(func: F) -> F:
        define(func, lambda *args: rule(*args) if has_vector(args) else None)

        @overload(func, jit_options=INLINE_OPTIONS, strict=False)
        def _scalar_form(*args: Any) -> Any:
            return None if has_vector(args) else compiled or func

        return func

    return register


def _llvm(name: str) -> Rule:
    return elementwise(lambda b, _, *x: call_llvm(b, f"llvm.{name}.{{}}", x[0].type, *x))


def _pick(symbol: str) -> Rule:
    return elementwise(lambda b, kind, x, y: b.select(compare(b, kind, symbol, x, y), x, y))


@lanewise(_llvm("fmuladd"))
def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Return a b + c, rounded once where the machine can."""
    return a * b + c


@lanewise(_llvm("sqrt"))
def sqrt(x: Lanes) -> Lanes:
    return math.sqrt(x)


@lanewise(_pick("<"))
def minimum(a: Lanes, b: Lanes) -> Lanes:
    """Return the smaller; `b` if either is NaN."""
    return a if a < b else b


@lanewise(_pick(">"))
def maximum(a: Lanes, b: Lanes) -> Lanes:
    """Return the greater; `b` if either is NaN."""
    return a if a > b else b


def _select(mask: Vector, *options: Any) -> tuple[Any, Emit]:
    vector = common(*options) or Vector(options[0], mask.lanes)

    def emit(context: Any, builder: Any, condition: Any, *values: Any) -> Any:
        pairs = zip(values, options, strict=True)
        return builder.select(condition, *(spread(context, builder, *p, vector) for p in pairs))

    return vector, emit


@lanewise(_select)
def select(mask: Lanes, a: Lanes, b: Lanes) -> Lanes:
    return a if mask else b


def _convert(vector: Vector, dtype: Any) -> tuple[Any, Emit]:
    result = Vector(dtype.instance_type, vector.lanes)

    def emit(context: Any, builder: Any, value: Any) -> Any:
        narrows = getattr(vector.dtype, "bitwidth", 1) > result.dtype.bitwidth
        if is_float(vector) and is_float(result):
            name = "fptrunc" if narrows else "fpext"
        elif is_float(vector):
            name = "fptosi" if is_signed(result) else "fptoui"
        elif is_float(result):
            name = "sitofp" if is_signed(vector) else "uitofp"
        else:
            name = "trunc" if narrows else "sext" if is_signed(vector) else "zext"
        return getattr(builder, name)(value, context.get_value_type(result))

    return result, lambda context, builder, value, _: emit(context, builder, value)


@lanewise(_convert)
def convert(x: Lanes, dtype: Any) -> Lanes:
    """Cast as C does: floats round toward zero and must fit; integers wrap."""
    return dtype(x)


def _bitcast(vector: Vector, dtype: Any) -> tuple[Any, Emit]:
    result = Vector(dtype, vector.lanes * vector.dtype.bitwidth // dtype.bitwidth)
    return result, lambda context, builder, x: builder.bitcast(x, context.get_value_type(result))


@lanewise(lambda vector: _bitcast(vector, types.int32))
def to_bits(x: Lanes) -> Lanes:
    """Return the bits of a float32 as an int32."""
    return np.float32(x).view(np.int32)


@lanewise(lambda vector: _bitcast(vector, types.float32))
def from_bits(x: Lanes) -> Lanes:
    """Return the float32 that has the bits of an int32."""
    return np.int32(x).view(np.float32)


def _low_word(vector: Vector) -> tuple[Any, Emit]:
    def emit(_: Any, builder: Any, x: Any) -> Any:
        words = builder.bitcast(x, ir.VectorType(I32, 2 * vector.lanes))
        return builder.shuffle_vector(words, words, constant(range(0, 2 * vector.lanes, 2)))

    return Vector(types.uint32, vector.lanes), emit


@lanewise(_low_word)
def low_word(x: Lanes) -> Lanes:
    """Return the low half of a uint64, by one shuffle where `convert` takes three."""
    return np.uint32(x & np.uint64(0xFFFFFFFF))


@intrinsic
def _count_ones(_: Any, x: Any) -> Any:
    return x(x), lambda _, builder, __, values: builder.ctpop(values[0])


@lanewise(_llvm("ctpop"), compiled=lambda x: _count_ones(x))
def popcount(x: Lanes) -> Lanes:
    """Count the set bits."""
    return type(x)(int(x).bit_count())


def _any_lane(mask: Vector) -> tuple[Any, Emit]:
    bits = ir.IntType(mask.lanes)
    return types.boolean, lambda _, b, x: b.icmp_unsigned("!=", b.bitcast(x, bits), bits(0))


@lanewise(_any_lane)
def any_lane(mask: Lanes) -> Any:
    return mask


def _total(vector: Vector) -> tuple[Any, Emit]:
    def emit(_: Any, builder: Any, value: Any) -> Any:
        add = builder.fadd if is_float(vector) else builder.add
        while (half := value.type.count // 2) >= 1:
            low, high = constant(range(half)), constant(range(half, 2 * half))
            value = add(*(builder.shuffle_vector(value, value, part) for part in (low, high)))
        return builder.extract_element(value, I32(0))

    return vector.dtype, emit


@lanewise(_total)
def total(x: Lanes) -> Any:
    """Sum the lanes, in the same order on every machine."""
    return x


def _splat_like(like: Vector, kind: Any) -> tuple[Any, Emit]:
    vector = Vector(kind, like.lanes)
    return vector, lambda context, builder, _, x: spread(context, builder, x, kind, vector)


@lanewise(_splat_like)
def splat_like(like: Lanes, x: Any) -> Lanes:
    """Put the scalar `x`, keeping its dtype, in as many lanes as `like` has."""
    return x


@inline
def polynomial(x: Lanes, coefficients: tuple[Any, ...]) -> Lanes:
    """Evaluate by Horner's rule; the coefficients, lowest order first, have the dtype of `x`."""
    result = splat_like(x, coefficients[-1])
    for order in range(len(coefficients) - 2, -1, -1):
        result = fma(result, x, coefficients[order])
    return result


def element_address(
    context: Any, builder: Any, kind: Any, array: Any, index: Any, span: Any = 1
) -> Any:
    """Address item `index` of a flattened array; `span` items from it are bounds-checked."""
    parts = context.make_array(kind)(context, builder, array)
    if index.type.width < 64:
        index = builder.zext(index, ir.IntType(64))
    if context.enable_boundscheck and span is not None:
        span = index.type(span) if isinstance(span, int) else span
        with builder.if_then(builder.icmp_signed(">", span, span.type(0))):
            for at in index, builder.add(index, builder.sub(span, span.type(1))):
                cgutils.do_boundscheck(context, builder, at, parts.nitems)
    return builder.gep(parts.data, [index])


def _load(array: Any, count: int) -> tuple[Any, Emit]:
    vector = Vector(array.dtype, count)

    def emit(context: Any, builder: Any, values: Any, index: Any) -> Any:
        address = element_address(context, builder, array, values, index, count)
        pointer = builder.bitcast(address, context.get_value_type(vector).as_pointer())
        return builder.load(pointer, align=array.dtype.bitwidth // 8)

    return vector, emit


def _load_like(like: Vector, array: Any, _: Any) -> tuple[Any, Emit]:
    vector, emit = _load(array, like.lanes)
    return vector, lambda context, builder, _, values, index: emit(context, builder, values, index)


@lanewise(_load_like)
def load_like(like: Lanes, array: Any, index: Any) -> Lanes:
    """Load as many lanes as `like` has, from `index` on."""
    return array[index]


def _store(array: Any, _: Any, vector: Vector) -> tuple[Any, Emit] | None:
    def emit(context: Any, builder: Any, values: Any, index: Any, x: Any) -> None:
        address = element_address(context, builder, array, values, index, vector.lanes)
        builder.store(x, builder.bitcast(address, x.type.as_pointer()), array.dtype.bitwidth // 8)

    return (types.none, emit) if array.mutable and vector.dtype == array.dtype else None


@lanewise(_store)
def store(array: Any, index: Any, x: Lanes) -> None:
    array[index] = x


def _gather(array: Any, indices: Vector) -> tuple[Any, Emit]:
    vector = Vector(array.dtype, indices.lanes)

    def emit(context: Any, builder: Any, values: Any, where: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), ir.Undefined)
        for k in map(I32, range(vector.lanes)):
            address = element_address(
                context, builder, array, values, builder.extract_element(where, k)
            )
            result = builder.insert_element(result, builder.load(address), k)
        return result

    return vector, emit


@lanewise(_gather)
def gather(array: Any, indices: Lanes) -> Lanes:
    """Return ``array[indices]``; the indices must not be negative."""
    return array[indices]


# What follows has no scalar form. Indices count items of the flattened, C-ordered array.


def _native(dtype: Any) -> Vector:
    return Vector(dtype, VECTOR_BITS // types.unliteral(dtype).bitwidth)


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """Return how many items of `array` one vector holds, as a compile-time constant."""
    count = _native(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def splat(_: Any, x: Any) -> Any:
    """Put a scalar in every lane of a 512-bit vector of its dtype."""
    vector = _native(x)
    return vector(x), lambda context, builder, _, v: spread(context, builder, v[0], x, vector)


@intrinsic(prefer_literal=True)
def iota(_: Any, dtype: Any, count: Any) -> Any:
    """Return the vector 0, 1, ..., count - 1; `count` is a compile-time constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    vector = Vector(dtype.instance_type, count.literal_value)
    steps = list(range(vector.lanes))
    return vector(dtype, count), lambda context, *_: context.get_value_type(vector)(steps)


@intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """Return the same bits as a vector of another dtype."""
    result, emit = _bitcast(vector, dtype.instance_type)
    return result(vector, dtype), lambda context, builder, _, v: emit(context, builder, v[0])


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, types.intp), lambda _, builder, __, v: builder.extract_element(*v)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load a 512-bit vector from `index` on."""
    vector, emit = _load(array, _native(array.dtype).lanes)
    return vector(array, types.intp), lambda context, builder, _, v: emit(context, builder, *v)


def _partial(context: Any, builder: Any, kind: Any, vector: Vector, *values: Any) -> list[Any]:
    """Return the pointer, alignment and mask that LLVM's masked loads and stores take."""
    array, index, count = values
    width = count.type(vector.lanes)
    count = builder.select(builder.icmp_signed("<", count, width), count, width)
    address = element_address(context, builder, kind, array, index, count)
    counts = spread(context, builder, count, types.intp, Vector(types.int32, vector.lanes))
    mask = builder.icmp_signed("<", constant(range(vector.lanes)), counts)
    pointer = builder.bitcast(address, context.get_value_type(vector).as_pointer())
    return [pointer, I32(kind.dtype.bitwidth // 8), mask]


@intrinsic
def load_partial(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Like `load`, but read at most `count` items; the other lanes are zero."""
    vector = _native(array.dtype)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        zero = context.get_value_type(vector)(None)
        where = _partial(context, builder, array, vector, *values)
        return call_llvm(builder, "llvm.masked.load.{}.p0", zero.type, *where, zero)

    return vector(array, types.intp, types.intp), emit


@intrinsic
def store_partial(_: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """Like `store`, but write at most `count` items."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        where = _partial(context, builder, array, vector, *values[:3])
        call_llvm(builder, "llvm.masked.store.{}.p0", ir.VoidType(), values[3], *where)

    fits = array.mutable and vector.dtype == array.dtype
    return (types.void(array, types.intp, types.intp, vector), emit) if fits else None


def _prefetch(array: Any, locality: int) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = element_address(context, builder, array, values[0], values[1], None)
        arguments = builder.bitcast(address, cgutils.voidptr_t), I32(0), I32(locality), I32(1)
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in arguments])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, arguments)

    return types.void(array, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching the cache line of an item. An index out of range does no harm."""
    return _prefetch(array, 3)


@intrinsic
def prefetch_far(_: Any, array: Any, index: Any) -> Any:
    """Like `prefetch`, but stop short of the first-level cache, and so evict nothing there."""
    return _prefetch(array, 2)

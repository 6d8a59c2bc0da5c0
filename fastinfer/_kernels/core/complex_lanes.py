"""Vectors of items that are real or complex, so that one source serves both.

A complex item is two neighbouring lanes, as in memory, in a vector of type `Pairs`. The operators
still act lane by lane, so a real factor is held in both lanes. Arrays are flat and real, and
indices count their entries. Functions under `lanewise` also take real and complex scalars.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_model

from fastinfer._kernels.core.jit import inline
from fastinfer._kernels.core.simd import Lanes, _load, lanewise, select
from fastinfer._kernels.core.vector import (
    Emit,
    Rule,
    Vector,
    _VectorModel,
    call_llvm,
    compare,
    constant,
    define,
    elementwise,
    spread,
)


class Pairs(Vector):
    """A vector whose lanes are the real and imaginary parts of complex items."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        super().__init__(dtype, lanes)
        self.name = f"Pairs({self.dtype}, {lanes})"


register_model(Pairs)(_VectorModel)


def _parts(vector: Vector) -> int:
    return 2 if isinstance(vector, Pairs) else 1


def _shuffle(builder: Any, a: Any, source: Callable[[int], int], b: Any = None, n: int = 0) -> Any:
    """Return `n` lanes, of which lane k is lane ``source(k)`` of `a` followed by `b`."""
    order = constant([source(k) for k in range(n or a.type.count)])
    return builder.shuffle_vector(a, a if b is None else b, order)


def _swapped(builder: Any, x: Any) -> Any:
    return _shuffle(builder, x, lambda k: k ^ 1)


def _negate_part(builder: Any, x: Any, part: int) -> Any:
    """Flip the sign bit of each real part (`part` 0) or each imaginary part (1)."""
    bits = 32 if x.type.element == ir.FloatType() else 64
    sign_bit = -1 << (bits - 1)
    masks = [sign_bit if k % 2 == part else 0 for k in range(x.type.count)]
    signs = ir.VectorType(ir.IntType(bits), len(masks))(masks)
    return builder.bitcast(builder.xor(builder.bitcast(x, signs.type), signs), x.type)


def _product_rule(conjugate: bool) -> Any:
    """Emit a b + c as Re(a) b + Im(a) swap(b) + c, with the signs that the product needs."""

    def emit(builder: Any, vector: Vector, a: Any, b: Any, c: Any) -> Any:
        def fma(*x: Any) -> Any:
            return call_llvm(builder, "llvm.fmuladd.{}", a.type, *x)

        if not isinstance(vector, Pairs):
            return fma(a, b, c)
        # The signs go on `a`, which loops hold fixed, so each `b` costs one swap and no more.
        real = _shuffle(builder, a, lambda k: k & ~1)
        imaginary = _shuffle(builder, a, lambda k: k | 1)
        if conjugate:
            real = _negate_part(builder, real, 1)
        else:
            imaginary = _negate_part(builder, imaginary, 0)
        return fma(imaginary, _swapped(builder, b), fma(real, b, c))

    return elementwise(emit)


@lanewise(_product_rule(conjugate=False))
def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Return a b + c."""
    return a * b + c


@lanewise(_product_rule(conjugate=True))
def multiply_conj_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Return a conj(b) + c."""
    return a * np.conj(b) + c


def _conj(builder: Any, vector: Vector, x: Any) -> Any:
    return _negate_part(builder, x, 1) if isinstance(vector, Pairs) else x


@lanewise(elementwise(_conj))
def conj(x: Lanes) -> Lanes:
    return np.conj(x)


def _real(builder: Any, vector: Vector, x: Any) -> Any:
    return _shuffle(builder, x, lambda k: k - k % _parts(vector))


@lanewise(elementwise(_real))
def real(x: Lanes) -> Lanes:
    """Return the real part, as a real factor."""
    return x.real


def _add_parts(builder: Any, vector: Vector, x: Any) -> Any:
    return builder.fadd(x, _swapped(builder, x)) if isinstance(vector, Pairs) else x


@lanewise(elementwise(_add_parts))
def add_parts(x: Lanes) -> Lanes:
    """Return the real part plus the imaginary part, as a real factor."""
    return x.real + x.imag


def _power(builder: Any, vector: Vector, x: Any) -> Any:
    return _add_parts(builder, vector, builder.fmul(x, x))


@lanewise(elementwise(_power))
def power(x: Lanes) -> Lanes:
    """Return the squared magnitude, as a real factor."""
    return x.real * x.real + x.imag * x.imag


# What follows has no scalar form. An argument named `like` only gives its type.


def _vectors_only(rule: Rule) -> Callable[[Any], Callable[..., Lanes]]:
    def register(func: Any) -> Any:
        define(func, rule)
        return func

    return register


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, lanes: Any) -> Any:
    """Return `lanes` zero lanes, as items of the dtype of `array`; `lanes` is a constant."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    kind = Pairs if isinstance(array.dtype, types.Complex) else Vector
    vector = kind(getattr(array.dtype, "underlying_float", array.dtype), lanes.literal_value)
    return vector(array, lanes), lambda context, *_: context.get_value_type(vector)(None)


def _constant_rule(count: Callable[[Vector], int]) -> Any:
    return lambda like: (types.intp, lambda *_: ir.IntType(64)(count(like)))


@_vectors_only(_constant_rule(lambda like: like.lanes))
def width(like: Lanes) -> Any:
    """Return the number of lanes, as a compile-time constant."""


@_vectors_only(_constant_rule(_parts))
def parts(like: Lanes) -> Any:
    """Return the number of lanes in an item, as a compile-time constant."""


def _filled(like: Vector, scalar: Any) -> tuple[Any, Emit]:
    def emit(context: Any, builder: Any, _: Any, value: Any) -> Any:
        return spread(context, builder, value, scalar, like)

    return like, emit


@_vectors_only(_filled)
def filled(like: Lanes, x: Any) -> Any:
    """Put a real scalar in every lane."""


def _below(like: Vector, _: Any) -> tuple[Any, Emit]:
    whole = Vector(types.int32, like.lanes)

    def emit(context: Any, builder: Any, _: Any, count: Any) -> Any:
        counts = spread(context, builder, count, types.intp, whole)
        return compare(builder, whole, "<", constant(range(like.lanes)), counts)

    return Vector(types.boolean, like.lanes), emit


@_vectors_only(_below)
def below(like: Lanes, count: Any) -> Any:
    """Return the mask of the first `count` lanes."""


def _fetch(like: Vector, array: Any, count: int) -> tuple[Any, Emit]:
    load = _load(array, count)[1]

    def emit(context: Any, builder: Any, _: Any, values: Any, index: Any) -> Any:
        loaded = load(context, builder, values, index)
        return _shuffle(builder, loaded, lambda k: k % count, n=like.lanes)

    return like, emit


@_vectors_only(lambda like, array, _: _fetch(like, array, like.lanes))
def fetch(like: Lanes, array: Any, index: Any) -> Any:
    """Load a vector from `index` on."""


@_vectors_only(lambda like, array, _: _fetch(like, array, _parts(like)))
def repeat(like: Lanes, array: Any, index: Any) -> Any:
    """Load the one item at `index` into every place."""


def _item_rule(position: int) -> Any:
    def rule(like: Vector, _: Any) -> tuple[Any, Emit]:
        size = _parts(like)

        def emit(context: Any, builder: Any, _: Any, x: Any) -> Any:
            return _shuffle(builder, x, lambda k: position * size + k % size, n=like.lanes)

        return like, emit

    return rule


@_vectors_only(_item_rule(0))
def first(like: Lanes, x: Lanes) -> Any:
    """Put the first item of `x` in every place."""


@_vectors_only(_item_rule(1))
def second(like: Lanes, x: Lanes) -> Any:
    """Put the second item of `x` in every place."""


@_vectors_only(_item_rule(2))
def third(like: Lanes, x: Lanes) -> Any:
    """Put the third item of `x` in every place."""


def _swap(builder: Any, vector: Vector, x: Any) -> Any:
    return _swapped(builder, x) if isinstance(vector, Pairs) else x


@_vectors_only(elementwise(_swap))
def swap(x: Lanes) -> Any:
    """Exchange the parts of each complex item."""


def _resized(like: Vector, x: Vector) -> tuple[Any, Emit]:
    def emit(context: Any, builder: Any, _: Any, value: Any) -> Any:
        return _shuffle(builder, value, lambda k: k % x.lanes, n=like.lanes)

    return like, emit


@_vectors_only(_resized)
def resized(like: Lanes, x: Lanes) -> Any:
    """Cut `x` short, or repeat it, to the width of `like`."""


def _rotate(builder: Any, vector: Vector, x: Any) -> Any:
    return _shuffle(builder, x, lambda k: (k + _parts(vector)) % vector.lanes)


@_vectors_only(elementwise(_rotate))
def rotate(x: Lanes) -> Any:
    """Move each item one place toward the front."""


def _pair_sums(builder: Any, a: Any, b: Any, span: int) -> Any:
    """Add lanes that are `span` apart: those of `a` into the lower, of `b` into the upper."""
    count = a.type.count
    lower = _shuffle(builder, a, lambda k: count + k - span if k & span else k, b)
    upper = _shuffle(builder, a, lambda k: count + k if k & span else k + span, b)
    return builder.fadd(lower, upper)


def _row_sums(like: Vector, array: Any) -> tuple[Any, Emit]:
    load = _load(array, like.lanes)[1]

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        starts = range(0, like.lanes**2, like.lanes)
        rows = [load(context, builder, values, ir.IntType(64)(start)) for start in starts]
        while len(rows) > 1:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [_pair_sums(builder, a, b, like.lanes // len(rows)) for a, b in pairs]
        return rows[0]

    return like, emit


@_vectors_only(_row_sums)
def row_sums(like: Lanes, rows: Any) -> Any:
    """Return a vector whose lane j is the sum of the lanes of the j-th vector in an array."""


@intrinsic
def for_each_lane(typing: Any, like: Any, body: Any, value: Any, arguments: Any) -> Any:
    """Do ``value = body(j, value, arguments)`` for each lane j of a vector, fully unrolled."""
    inner = typing.resolve_function_type(body, (types.intp, value, arguments), {})

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        call, result = context.get_function(body, inner), values[2]
        for j in range(like.lanes):
            result = call(builder, [ir.IntType(64)(j), result, values[3]])
        return result

    return value(like, body, value, arguments), emit


def _butterfly(combine: Emit) -> Any:
    """Reduce all items in log2 steps, each of which combines lane k with lane k XOR span."""

    def emit(builder: Any, vector: Vector, x: Any) -> Any:
        span = vector.lanes
        while (span := span // 2) >= _parts(vector):
            x = combine(builder, x, _shuffle(builder, x, span.__xor__))
        return x

    return elementwise(emit)


@_vectors_only(_butterfly(lambda builder, a, b: builder.fadd(a, b)))
def sum_items(x: Lanes) -> Any:
    """Put the sum of all items in every place."""


@_vectors_only(
    _butterfly(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
)
def greatest_item(x: Lanes) -> Any:
    """Put the greatest of all items, part by part, in every place."""


@inline
def sign(x: Lanes) -> Lanes:
    """Return -1, 0 or 1 for each part of a vector."""
    return select(x > 0, filled(x, 1), select(x < 0, -1, filled(x, 0)))

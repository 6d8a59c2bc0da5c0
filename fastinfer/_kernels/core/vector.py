"""A portable LLVM vector type for Numba, with Python's operators. `simd` has its functions.

LLVM splits a vector into as many registers as the machine needs. A scalar operand takes the
vector's dtype, so ``v * 2`` never widens. Comparisons give masks: vectors of booleans.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

Emit: TypeAlias = Callable[..., Any]  # (context, builder, *LLVM values) -> LLVM value
Rule: TypeAlias = Callable[..., tuple[Any, Emit] | None]  # (*types) -> (result type, emit)

I32 = ir.IntType(32)


class Vector(types.Type):
    """The Numba type of `lanes` values of one dtype."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = types.unliteral(dtype), lanes
        super().__init__(f"Vector({self.dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def define(func: Any, rule: Rule, *patterns: Sequence[Any]) -> None:
    """Have kernels compile calls of `func` as `rule` says, with no Python function in between."""

    class _Template(AbstractTemplate):
        key = func

        def generic(self, args: Any, kws: Any) -> Any:
            found = None if kws else rule(*args)
            return found and signature(found[0], *args)

    def lower(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        found = rule(*sig.args)
        assert found is not None
        result = found[1](context, builder, *values)
        return context.get_dummy_value() if result is None else result

    infer_global(func, types.Function(_Template))
    for pattern in patterns or [[types.VarArg(types.Any)]]:
        lower_builtin(func, *pattern)(lower)


def constant(values: Sequence[int]) -> Any:
    """Return an LLVM vector of 32-bit integers, as shuffles take."""
    return ir.Constant(ir.VectorType(I32, len(values)), list(values))


def spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """Return `value`, of type `kind`, as a `vector`: a scalar is cast and put in every lane."""
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, vector.dtype), I32(0))
    return builder.shuffle_vector(first, empty, constant([0] * vector.lanes))


def common(*operands: Any) -> Vector | None:
    """Return the one vector type among `operands`, if the scalars beside it fit its dtype."""
    vectors = {kind for kind in operands if isinstance(kind, Vector)}
    if len(vectors) != 1:
        return None
    (vector,) = vectors
    fits = (Vector, types.Integer, types.Boolean, *[types.Float] * is_float(vector))
    return vector if all(isinstance(kind, fits) for kind in operands) else None


def is_float(vector: Vector) -> bool:
    return isinstance(vector.dtype, types.Float)


def is_signed(vector: Vector) -> bool:
    return bool(getattr(vector.dtype, "signed", False))


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call the LLVM intrinsic `name`; ``{}`` in it stands for the first vector's type suffix."""
    vector = next(t for t in (result, *(v.type for v in values)) if isinstance(t, ir.VectorType))
    name = name.format(f"v{vector.count}{vector.element.intrinsic_name}")
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def elementwise(emit: Emit, *, mask: bool = False) -> Rule:
    """Make the rule of an operation on like operands; `emit` takes (builder, type, *vectors)."""

    def rule(*operands: Any) -> tuple[Any, Emit] | None:
        vector = common(*operands)
        if vector is None:
            return None

        def lower(context: Any, builder: Any, *values: Any) -> Any:
            pairs = zip(values, operands, strict=True)
            return emit(builder, vector, *(spread(context, builder, *p, vector) for p in pairs))

        return Vector(types.boolean, vector.lanes) if mask else vector, lower

    return rule


def compare(builder: Any, vector: Vector, symbol: str, a: Any, b: Any) -> Any:
    if is_float(vector):
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)
    return (builder.icmp_signed if is_signed(vector) else builder.icmp_unsigned)(symbol, a, b)


def _instruction(floating: str, signed: str, unsigned: str) -> Rule:
    def emit(builder: Any, vector: Vector, *values: Any) -> Any:
        name = floating if is_float(vector) else signed if is_signed(vector) else unsigned
        if not name:
            raise TypeError(f"this operator is not defined for {vector}")
        return getattr(builder, name)(*values)

    return elementwise(emit)


def _comparison(symbol: str) -> Rule:
    return elementwise(lambda builder, kind, a, b: compare(builder, kind, symbol, a, b), mask=True)


def _absolute(builder: Any, vector: Vector, value: Any) -> Any:
    if is_float(vector):
        return call_llvm(builder, "llvm.fabs.{}", value.type, value)
    return call_llvm(builder, "llvm.abs.{}", value.type, value, cgutils.false_bit)


def _negative(builder: Any, vector: Vector, value: Any) -> Any:
    return builder.fneg(value) if is_float(vector) else builder.sub(value.type(None), value)


def _define_operators() -> None:
    scalars = types.Number, types.Boolean
    pairs = [(Vector, Vector), *((Vector, s) for s in scalars), *((s, Vector) for s in scalars)]
    instructions = {
        "add": ("fadd", "add", "add"),
        "sub": ("fsub", "sub", "sub"),
        "mul": ("fmul", "mul", "mul"),
        "truediv": ("fdiv", "", ""),
        "and": ("", "and_", "and_"),
        "or": ("", "or_", "or_"),
        "xor": ("", "xor", "xor"),
        "lshift": ("", "shl", "shl"),
        "rshift": ("", "ashr", "lshr"),
    }
    for name, variants in instructions.items():
        for method in f"__{name}__", f"__i{name}__":
            define(getattr(operator, method), _instruction(*variants), *pairs)
    symbols = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
    for name, symbol in symbols.items():
        define(getattr(operator, name), _comparison(symbol), *pairs)
    define(operator.neg, elementwise(_negative), [Vector])
    define(operator.invert, _instruction("", "not_", "not_"), [Vector])
    define(abs, elementwise(_absolute), [Vector])


_define_operators()

"""Raw views of memory, and the floating-point mode, for kernels with real-time needs."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from fastinfer._kernels.core.jit import inline
from fastinfer._kernels.core.target import IS_ARM, IS_X86
from fastinfer._kernels.core.vector import I32

_I64 = ir.IntType(64)
_FLUSH_SUBNORMALS = 0x8040 if IS_X86 else 1 << 24  # the bits of MXCSR, or of FPCR


def _unowned(context: Any, builder: Any, kind: Any, data: Any, count: Any) -> Any:
    result = context.make_array(kind)(context, builder)
    size = _I64(kind.dtype.bitwidth // 8)
    populate_array(result, data=data, shape=[count], strides=[size], itemsize=size, meminfo=None)
    return result._getvalue()


def _view(array: Any, dtype: Any) -> tuple[Any, Any]:
    kind = types.Array(dtype, 1, "C", readonly=not array.mutable)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        whole = context.make_array(array)(context, builder, values[0])
        data = builder.bitcast(whole.data, context.get_data_type(dtype).as_pointer())
        ratio = array.dtype.bitwidth / dtype.bitwidth
        scale = builder.mul if ratio >= 1 else builder.udiv
        count = builder.sub(scale(whole.nitems, _I64(int(max(ratio, 1 / ratio)))), values[1])
        return _unowned(context, builder, kind, builder.gep(data, [values[1]]), count)

    return kind, emit


@intrinsic
def reals(_: Any, array: Any, start: Any) -> Any:
    """View a C-ordered array as flat and real, from entry `start` on, counting no references."""
    kind, emit = _view(array, getattr(array.dtype, "underlying_float", array.dtype))
    return kind(array, types.intp), emit


@intrinsic
def retyped(_: Any, array: Any, start: Any, dtype: Any) -> Any:
    """Like `reals`, but read the bytes as `dtype`, in which `start` counts."""
    kind, emit = _view(array, dtype.instance_type)
    return kind(array, types.intp, dtype), emit


@intrinsic
def registers(_: Any, like: Any) -> Any:
    """Return a local array with room for one vector per lane of `like`.

    Where all its indices are constants once loops are unrolled, LLVM keeps it in registers.
    """
    kind, count = types.Array(like.dtype, 1, "C"), like.lanes**2

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        with builder.goto_entry_block():
            data = builder.alloca(context.get_data_type(like.dtype), count)
            data.align = 64
        return _unowned(context, builder, kind, data, _I64(count))

    return kind(like), emit


@intrinsic
def overlap(_: Any, a: Any, b: Any) -> Any:
    """Tell whether two contiguous arrays share memory."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        starts, ends = [], []
        for kind, value in zip(signature.args, values, strict=True):
            array = context.make_array(kind)(context, builder, value)
            starts.append(builder.ptrtoint(array.data, _I64))
            ends.append(builder.add(starts[-1], builder.mul(array.nitems, array.itemsize)))
        before = (builder.icmp_unsigned("<", starts[k], ends[1 - k]) for k in (0, 1))
        return builder.and_(*before)

    return types.boolean(a, b), emit


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@intrinsic
def _float_mode(_: Any) -> Any:
    """Return this thread's floating-point control register (0 on an unknown machine)."""

    def emit(_: Any, builder: Any, *__: Any) -> Any:
        if not IS_X86:
            return _call(builder, "llvm.aarch64.get.fpcr", _I64) if IS_ARM else _I64(0)
        word = cgutils.alloca_once(builder, I32)
        address = builder.bitcast(word, cgutils.voidptr_t)
        _call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), address)
        return builder.zext(builder.load(word), _I64)

    return types.int64(), emit


@intrinsic
def set_float_mode(_: Any, mode: Any) -> Any:
    """Set the register that `_float_mode` reads."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> None:
        if IS_X86:
            word = cgutils.alloca_once_value(builder, builder.trunc(values[0], I32))
            address = builder.bitcast(word, cgutils.voidptr_t)
            _call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), address)
        elif IS_ARM:
            _call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), values[0])

    return types.void(types.int64), emit


@intrinsic
def align_frame(_: Any) -> Any:
    """Start the calling kernel's stack frame on a cache line.

    Otherwise, in most processes, each spilled vector straddles two lines.
    """

    def emit(context: Any, builder: Any, *_: Any) -> None:
        with builder.goto_entry_block():
            word = builder.alloca(I32)
            word.align = 64
        keep = ir.FunctionType(ir.VoidType(), [word.type])
        builder.asm(keep, "", "r", [word], side_effect=True)  # so that LLVM cannot drop the word

    return types.void(), emit


@inline
def flush_subnormals() -> int:
    """Count subnormal numbers as zero. Return the mode that `set_float_mode` must put back."""
    mode: int = _float_mode()
    set_float_mode(mode | _FLUSH_SUBNORMALS)
    return mode

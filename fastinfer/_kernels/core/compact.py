"""Keep some lanes of a vector, side by side in memory, without a branch."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastinfer._kernels.core import target
from fastinfer._kernels.core.simd import element_address
from fastinfer._kernels.core.vector import I32, call_llvm, constant

_WIDTH = 16 if target.HAS_AVX512 else 8
# Row m lists the set bits of m first.
_KEPT_FIRST = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable")


@intrinsic
def append(_: Any, array: Any, index: Any, mask: Any, vector: Any) -> Any:
    """Store the 32-bit lanes where `mask` holds from `index` on, and return the next index.

    It may write as many items as the vector has; those past the result are copies of its lanes.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        items_out, at, flags, words = values
        words = builder.bitcast(words, ir.VectorType(I32, vector.lanes))
        for start in range(0, vector.lanes, _WIDTH):
            part = constant(range(start, start + _WIDTH))
            keep, items = (builder.shuffle_vector(x, x, part) for x in (flags, words))
            bits = builder.zext(builder.bitcast(keep, ir.IntType(_WIDTH)), at.type)
            if _WIDTH == 16:
                name = "llvm.x86.avx512.mask.compress.{}"
                packed = call_llvm(builder, name, items.type, items, items, keep)
            else:
                packed = _by_table(builder, items, bits)
            address = element_address(context, builder, array, items_out, at, _WIDTH)
            builder.store(packed, builder.bitcast(address, packed.type.as_pointer()), 4)
            at = builder.add(at, builder.ctpop(bits))
        return at

    fits = array.mutable and vector.dtype == array.dtype and array.dtype.bitwidth == 32
    return (types.intp(array, types.intp, mask, vector), emit) if fits else None


def _by_table(builder: Any, items: Any, bits: Any) -> Any:
    row = ir.VectorType(ir.IntType(8), 8)
    table = builder.module.globals.get("kept_first") or cgutils.global_constant(
        builder.module, "kept_first", ir.ArrayType(row, 256)([*map(row, _KEPT_FIRST.tolist())])
    )
    order = builder.zext(builder.load(builder.gep(table, [bits.type(0), bits])), items.type)
    packed = items
    for k in map(I32, range(8)):  # LLVM makes one permutation of these
        item = builder.extract_element(items, builder.extract_element(order, k))
        packed = builder.insert_element(packed, item, k)
    return packed

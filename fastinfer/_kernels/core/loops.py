"""Keep LLVM from unrolling loops that run only a few times."""

from typing import Any

from llvmlite import ir
from numba import types

from fastinfer._kernels.core.simd import Lanes, lanewise
from fastinfer._kernels.core.vector import Emit, Vector


def _empty_assembly(_: Vector) -> tuple[Any, Emit]:
    def emit(_: Any, builder: Any, __: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.none, emit


@lanewise(_empty_assembly)
def keep_rolled(like: Lanes) -> None:
    """Stop the unrolling of the enclosing loop, on a CPU, at no cost in instructions.

    LLVM unrolls a loop of unknown length several times over, unless it holds a call or assembly.
    A short loop then spends its time choosing among the copies, and compiles slowly.
    """

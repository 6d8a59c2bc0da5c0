"""One symbol, laid out as `rls.recursion` reads it."""

from typing import Any, NamedTuple

from fastinfer._kernels.adaptive import rls
from fastinfer._kernels.adaptive.memory_layout import SLOTS
from fastinfer._kernels.core.complex_lanes import fetch, filled, first, multiply_add, parts, width
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.core.simd import Lanes, store
from fastinfer._kernels.equalizer.layout import Memory

_recursion = rls.recursion(False)


class _Symbol(NamedTuple):
    """Stands in for the chunk, the layout and the parameters."""

    record: Any
    x: Any
    d: Any
    y: Any
    active: Any
    scratch: Any
    samples: int
    stride: int
    masked: bool
    window_size: int
    inputs: int
    delay_offset: int
    extra_offset: int
    regulariser: float
    forgetting: float
    max_inflation: float
    recent_decay: float


@borrowing
def rls_step(
    zero: Lanes, status: Any, memory: Memory, role: int, v: Any, gain: Lanes, d: Lanes
) -> Lanes:
    """Teach a filter d for the input (gain v, its past symbols). Return the output that RLS had.

    The scratch holds d and a 1, in a vector each, then that input, then RLS's own scratch.
    """
    lanes, item, line = width(zero), parts(zero), memory.lines[role]
    size = item * status.taps + len(line)
    padded = (size + lanes - 1) // lanes * lanes
    io, x = reals(memory.scratch, 0), reals(memory.scratch, lanes)
    store(io, 0, d)
    store(x, 0, filled(d, 1))
    for k in range(0, item * status.taps, lanes):
        store(x, lanes + k, multiply_add(first(zero, gain), fetch(zero, v, k), zero))
    for k in range(0, len(line), item):
        store(x, lanes + item * status.taps + k, fetch(d, line, k))
    arrays = memory.records[role], x, io, io, x, reals(x, lanes + padded)
    layout = 1, item, False, size, 1, SLOTS * lanes, SLOTS * lanes + padded
    parameters = 0.0, status.step, status.max_inflation, status.recent_decay
    symbol: Any = _Symbol(*arrays, *layout, *parameters)
    _recursion(zero, filled(d, 0), symbol, symbol, symbol)
    return fetch(d, io, 0)

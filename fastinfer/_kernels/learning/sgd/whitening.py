"""Second moments and rotations, a row at a time, so that no cut into chunks changes a digit.

For d columns, the memory has rows of `padded(d)` items: d of the sums of u u' (the lower triangle),
for u = x - shift; one of the sums of u; the shift; a `GROUP` of u that wait for their
products, since the sums are too large for the cache to take them singly; and d axes.
"""

from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, simd
from fastinfer._kernels.core.workspace import padded
from fastinfer._kernels.learning.sgd.state import State, place

GROUP = 4


@jit.borrowing
def dot(first: Any, at: Any, second: Any, start: Any, length: int) -> float:
    """Return the product of two padded rows of flat arrays."""
    sums, j = simd.splat(0.0), 0
    while j < length:
        a, b = simd.load(first, np.int64(at) + j), simd.load(second, np.int64(start) + j)
        sums, j = simd.fma(a, b, sums), j + simd.lanes(first)
    return simd.total(sums)


@jit.borrowing
def whiten(state: State, plane: int, scratch: int) -> None:
    """Add the row in `plane` to the second moments, and turn it to the axes if there are any."""
    table, memory, d, lanes = state.table, state.memory, state.columns, simd.lanes(state.table)
    size, scalars = padded(d), state.scalars
    shift, group, axes = (d + 1) * size, (d + 2) * size, (d + 2 + GROUP) * size
    scalars.countdown -= 1
    slot = int(scalars.countdown) % GROUP  # so that no row is waiting at a review
    for j in range(0, d, lanes):
        x = simd.load(table, place(state, plane, j))
        if not scalars.seen:
            simd.store(memory, shift + j, x)
        u = x - simd.load(memory, shift + j)
        simd.store(table, place(state, scratch, j), x)
        simd.store(memory, group + slot * size + j, u)
        simd.store(memory, d * size + j, simd.load(memory, d * size + j) + u)
    for i in range(0 if slot else d):
        j = 0
        while j <= i:
            total = simd.load(memory, i * size + j)
            for k in range(GROUP):
                u = simd.load(memory, group + k * size + j)
                total = simd.fma(u, memory[np.uint64(group + k * size + i)], total)
            simd.store(memory, i * size + j, total)
            j += lanes
    for i in range(d if scalars.rotated else 0):
        product = dot(table, place(state, scratch, 0), memory, axes + i * size, d)
        table[place(state, plane, i)] = product

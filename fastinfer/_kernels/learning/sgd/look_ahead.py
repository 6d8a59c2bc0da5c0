"""A faster form of `textbook`, for one output, a dense row a step, and no L1 or average.

The textbook waits at each step for the weights, then their product with the row, then the loss.
Here the last step, gain times the last row, is not yet added to the weights v, and
w'x = v'x + gain (last row)'x. So the products need not wait for the loss, and one sweep over the
row forms them and adds that step. The last row stays in the memory, so chunks change nothing.
"""

from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, simd
from fastinfer._kernels.learning.sgd import textbook
from fastinfer._kernels.learning.sgd.rows import Row, entries, entry, zero_entry
from fastinfer._kernels.learning.sgd.state import INTERCEPT, State, gather, place

add_row = textbook.add_row


@jit.borrowing
def score(state: State, X: Any, row: Row, weight: float, curvature: float, terms: Any) -> float:
    table, scalars, real = state.table, state.scalars, state.table.dtype.type
    gain, one = terms[0], real(scalars.intercept)  # the last gain is still there
    scaled_gain = gain * real(1 / scalars.scale)
    products = overlaps = zero_entry(X, state)
    for k in entries(X, row.length, state):
        column, x = entry(X, row, k, state)
        last, v = simd.load(state.memory, column), simd.load(table, place(state, 0, column))
        simd.store(state.memory, column, x)
        simd.store(table, place(state, 0, column), simd.fma(last, scaled_gain, v))
        products, overlaps = simd.fma(v, x, products), simd.fma(last, x, overlaps)
    at = place(state, 0, INTERCEPT)
    partial_score = real(scalars.scale) * simd.total(products) + table[at]
    terms[0] = gain * (simd.total(overlaps) + one) + partial_score
    table[at] += gain * one
    return 0.0


@jit.borrowing
def step(state: State, X: Any, order: Any, i: int, row: Row, gains: Any, eta: float) -> None:
    textbook.decay(state, eta)
    state.scalars.last_gain = gains[0]


@jit.borrowing
def coefficients(state: State, output: int, column: int) -> Any:
    v = gather(state, 0, column)
    last = simd.convert(simd.load_like(v, state.memory, column), np.float64)
    return v * state.scalars.scale + last * state.scalars.last_gain


@jit.borrowing
def intercept(state: State, output: int) -> float:
    deferred = state.scalars.last_gain * state.scalars.intercept
    return state.table[place(state, 0, INTERCEPT)] + deferred

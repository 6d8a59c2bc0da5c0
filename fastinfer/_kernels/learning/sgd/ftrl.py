"""The automatic rate on wide sparse rows: FTRL-Proximal (McMahan et al., 2013).

A column has a pull u for each output, and in the last plane its stiffness sigma. After t rows::

    w = sign(u) max(|u| - t l1, 0) / (sigma + t l2)

so the penalties cost nothing where a column is absent. A row of k entries adds
`_STIFFNESS` k (c x^2)^2 to sigma^2, with c the loss's typical curvature; this makes the step fall
as 1 / sqrt(count) and follow the column's units. Then u += w (the growth of sigma) - g x, with g
the slope. A row counts as `stretch` rows, in g and in t.

A weight learned from small entries is far too large for a large one. So a sigma that would more
than double is first raised alone, which shrinks the weight by the jump.
"""

import math
from typing import Any

from fastinfer._kernels.core import jit
from fastinfer._kernels.learning.sgd.rows import Row, add_row, entries, entry
from fastinfer._kernels.learning.sgd.state import INTERCEPT, State, gather, place
from fastinfer._kernels.learning.sgd.textbook import soft

# The stiffness of FTRL, squared. More is steadier on long streams, and less learns sooner; this
# was chosen on hashed clicks, word counts and one-hot regression, where 1/4 to 1 differ little.
_STIFFNESS = 0.5
LEAST_STIFFNESS = 1e-100  # of a column that has a weight, though no row has shown it


@jit.borrowing
def _weight(state: State, pull: Any, stiffness: Any, elapsed: float) -> Any:
    excess = soft(pull, elapsed * state.scalars.l1)
    return excess / (stiffness + (elapsed * state.scalars.l2 + 1e-300))


@jit.borrowing
def _visit(state: State, column: int, x: float, curvature: float, count: int, terms: Any) -> float:
    """Add an entry to the scores and stiffen its column. Return c x^2 times its step."""
    table, at, added = state.table, place(state, state.outputs, column), curvature * x * x
    old, elapsed = table[at], state.scalars.elapsed * (column != INTERCEPT)
    new = table[at] = math.sqrt(old * old + _STIFFNESS * count * added * added)
    if column != INTERCEPT and old > LEAST_STIFFNESS:
        old = max(old, new / 2)
    for c in range(state.outputs):
        w = _weight(state, table[place(state, c, column)], old, elapsed)
        terms[c] += w * x
        table[place(state, c, column)] += w * (new - old)
    return added / (new + elapsed * state.scalars.l2 + 1e-300)


@jit.borrowing
def score(state: State, X: Any, row: Row, weight: float, curvature: float, terms: Any) -> float:
    for c in range(state.outputs):
        terms[c] = 0
    one, count = state.scalars.intercept, 1
    for k in entries(X, row.length, state):
        count += entry(X, row, k, state)[1] != 0  # a stored zero is no entry
    leverage = _visit(state, INTERCEPT, one, weight * curvature, count, terms)
    for k in entries(X, row.length, state):
        column, x = entry(X, row, k, state)
        leverage += _visit(state, column, x, weight * curvature, count, terms)
    return leverage


@jit.borrowing
def step(state: State, X: Any, order: Any, i: int, row: Row, gains: Any, eta: float) -> None:
    for c in range(state.outputs):
        add_row(state, X, row, c, gains[c])
    state.scalars.elapsed += eta


@jit.borrowing
def coefficients(state: State, output: int, column: int) -> Any:
    pulls, stiffness = gather(state, output, column), gather(state, state.outputs, column)
    return _weight(state, pulls, stiffness, state.scalars.elapsed)


@jit.borrowing
def intercept(state: State, output: int) -> float:
    stiffness = state.table[place(state, state.outputs, INTERCEPT)]
    return _weight(state, state.table[place(state, output, INTERCEPT)], stiffness, 0.0)

"""The automatic rate: steps on rows that are standardised by their running mean and variance.

The weights are those of the standardised columns, so each column has its own factor on the
penalties. A step therefore meets every weight, and the table is never interleaved.
"""

from typing import Any

from fastinfer._kernels.core import jit, simd
from fastinfer._kernels.learning.sgd import rows
from fastinfer._kernels.learning.sgd import state as states
from fastinfer._kernels.learning.sgd.rows import Row
from fastinfer._kernels.learning.sgd.state import INTERCEPT, State, add_to, model_plane, place
from fastinfer._kernels.learning.sgd.whitening import dot, whiten

# These have a plane for each output; see `_truncate` for the last two.
OUTPUT_PARTS = "weights", "average", "gradient", "u_plus_q", "u_minus_q"
# These follow, with one plane each. "sum" and "squares" are those of x - centre.
SHARED_PARTS = "centre", "inverse_deviation", "sum", "squares", "row", "scratch"
_U_PLUS_Q, _U_MINUS_Q, _OUTPUT_PARTS = 3, 4, len(OUTPUT_PARTS)
_CENTRE, _SCALE, _SUM, _SQUARES, _ROW, _SCRATCH = range(len(SHARED_PARTS))

_WARM_UP_ROWS = 256  # up to here the standardising is updated at each row, ...
_UPDATE_PERIOD = 64  # ... and then once in so many


@jit.borrowing
def _shared(state: State, part: int) -> int:
    return _OUTPUT_PARTS * state.outputs + part


@jit.borrowing
def _columns(state: State) -> range:
    return range(0, state.columns, simd.lanes(state.table))


@jit.borrowing
def _load(state: State, plane: int, column: int) -> Any:
    return simd.load(state.table, place(state, plane, column))


@jit.borrowing
def _store(state: State, plane: int, column: int, values: Any) -> None:
    simd.store(state.table, place(state, plane, column), values)


@jit.borrowing
def _update_scaling(state: State, seen: int, growth: float) -> None:
    """Update the centre and scale from the running moments, and the weights to match.

    The scores stay as they were, unless a column's spread has jumped by more than `growth`: a
    weight learned while the column was nearly constant would be far too large, so it shrinks.
    """
    for j in _columns(state):
        moved = _load(state, _shared(state, _SUM), j) * (state.scalars.intercept / seen)
        squares = simd.maximum(_load(state, _shared(state, _SQUARES), j) - moved * moved * seen, 0)
        spread = squares * (1 / seen) + state.scalars.l2
        scale = simd.select(spread > 1e-300, 1 / simd.sqrt(spread), 0)
        ratio = simd.minimum(_load(state, _shared(state, _SCALE), j) / scale, growth)
        add_to(state, _shared(state, _CENTRE), j, moved)
        _store(state, _shared(state, _SCALE), j, scale)
        _store(state, _shared(state, _SUM), j, moved * 0)
        _store(state, _shared(state, _SQUARES), j, squares)
        for plane in range(2 * state.outputs):  # the weights and their average
            w = _load(state, plane, j) * ratio
            _store(state, plane, j, w)
            add_to(state, plane, INTERCEPT, simd.total(w * scale * moved))


@jit.borrowing
def score(state: State, X: Any, row: Row, weight: float, curvature: float, terms: Any) -> float:
    table, own, seen = state.table, _shared(state, _ROW), int(state.scalars.seen) + 1
    for j in _columns(state):
        _store(state, own, j, simd.splat(0.0))
    for k in rows.entries(X, row.length, state):
        column, value = rows.entry(X, row, k, state)
        _store(state, own, column, value)
    if state.scalars.next_review:
        whiten(state, own, _shared(state, _SCRATCH))
    for j in _columns(state):
        x = _load(state, own, j) - _load(state, _shared(state, _CENTRE), j)
        add_to(state, _shared(state, _SUM), j, x)
        add_to(state, _shared(state, _SQUARES), j, x * x)
    if seen <= _WARM_UP_ROWS or not seen % _UPDATE_PERIOD:
        new_rows = 1 if seen <= _WARM_UP_ROWS else _UPDATE_PERIOD
        _update_scaling(state, seen, 1 + 2 * new_rows / seen)
    squares = simd.splat(0.0)
    for j in _columns(state):
        x = _load(state, own, j) - _load(state, _shared(state, _CENTRE), j)
        x *= _load(state, _shared(state, _SCALE), j)
        _store(state, own, j, x)
        squares = simd.fma(x, x, squares)
    for c in range(state.outputs):
        product = dot(table, place(state, own, 0), table, place(state, c, 0), state.columns)
        terms[c] = product + table[place(state, c, INTERCEPT)]
    return weight * curvature * (simd.total(squares) + state.scalars.intercept)


@jit.borrowing
def add_row(state: State, X: Any, row: Row, plane: int, gain: float) -> None:
    for j in _columns(state):
        add_to(state, plane, j, _load(state, _shared(state, _ROW), j) * gain)


@jit.borrowing
def _truncate(state: State, output: int, j: int, w: Any, due: Any) -> Any:
    """Pull weights toward zero by all the L1 penalty they still owe, but not past it.

    It is the cumulative penalty of Tsuruoka, Tsujii and Ananiadou (2009): u is the total penalty
    due and q the total applied. Keeping u + q and u - q avoids their cancellation.
    """
    plus, minus = _U_PLUS_Q * state.outputs + output, _U_MINUS_Q * state.outputs + output
    above, below = _load(state, plus, j) + due, _load(state, minus, j) + due
    paid = simd.maximum(-below, simd.minimum(above, w))
    _store(state, plus, j, above - paid)
    _store(state, minus, j, below + paid)
    return w - paid


@jit.borrowing
def step(state: State, X: Any, order: Any, i: int, row: Row, gains: Any, eta: float) -> None:
    l1, l2, share = eta * state.scalars.l1, eta * state.scalars.l2, states.average_share(state)
    for c in range(state.outputs):
        source = state.gradient + c if state.gradient else _shared(state, _ROW)
        for j in _columns(state):
            w, scale = _load(state, c, j), _load(state, _shared(state, _SCALE), j)
            shrink = simd.maximum(scale * scale * -l2, -1) * w
            w += simd.fma(_load(state, source, j), gains[c], shrink)  # both may be tiny beside w
            if state.gradient:
                _store(state, source, j, simd.splat(0.0))
            if state.has_l1:
                w = _truncate(state, c, j, w, scale * l1)
            _store(state, c, j, w)
            if state.average:
                mean = _load(state, state.average + c, j)
                _store(state, state.average + c, j, simd.fma(w - mean, share, mean))


@jit.borrowing
def coefficients(state: State, output: int, column: int) -> Any:
    weights = _load(state, model_plane(state) + output, column)
    return weights * _load(state, _shared(state, _SCALE), column)


@jit.borrowing
def intercept(state: State, output: int) -> float:
    shift = simd.splat(0.0)
    for j in _columns(state):
        shift += coefficients(state, output, j) * _load(state, _shared(state, _CENTRE), j)
    return state.table[place(state, model_plane(state) + output, INTERCEPT)] - simd.total(shift)

"""Dense and sparse rows behind one set of functions.

`X` is a C-ordered array, or a CSR matrix as the tuple (starts, columns, values) with unsigned
indices. An *entry* is a vector of neighbouring columns in the first, and a scalar in the second.
The functions of `simd` take either, so a rule writes its formulas once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from fastinfer._kernels.core import jit, simd
from fastinfer._kernels.core.jit import F
from fastinfer._kernels.core.local import load_up_to
from fastinfer._kernels.learning.sgd.state import State, add_to, place

# Shuffled rows wait on memory. These say how far ahead to fetch a dense row; and a row's target and
# start, then its entries, then their items of a table that is too large for the cache.
_AHEAD_BYTES, _MAX_AHEAD = 8192, 48
_START_AHEAD, _ENTRIES_AHEAD, _TABLE_AHEAD = 16, 8, 4
_CACHED_BYTES = 1 << 21


class Row(NamedTuple):
    start: Any  # in the flat values
    length: Any
    later: Any  # the start of a dense row to fetch meanwhile; a burst would stall


def _if_sparse(sparse: Callable[..., Any]) -> Callable[[F], F]:
    """Compile a function as it stands if its first argument is an array, and else as `sparse`."""

    def register(dense: F) -> F:
        @overload(dense, jit_options=jit.INLINE_OPTIONS | {"_nrt": False}, strict=False)
        def _form(*arguments: Any) -> Any:
            return dense if isinstance(arguments[0], types.Array) else sparse

        return dense

    return register


@jit.borrowing
def row_number(order: Any, i: int) -> Any:
    """Return row i of the order, or its last."""
    return np.int64(order[np.uint64(min(i, len(order) - 1))])


@jit.borrowing
def number_and_weight(y: Any, weights: Any, order: Any, i: int, targets: int) -> tuple[int, float]:
    """Return those of row i of the order, and start fetching a later row's targets and weight."""
    number, later = row_number(order, i), row_number(order, i + _START_AHEAD)
    simd.prefetch(y, later * targets)
    if not len(weights):
        return number, 1.0
    simd.prefetch(weights, later)
    return number, weights[np.uint64(number)]


def _sparse_row(X: Any, order: Any, i: int, ahead: int) -> Row:
    starts, number = X[0], row_number(order, i)
    start = np.int64(starts[np.uint64(number)])
    return Row(start, np.int64(starts[np.uint64(number + 1)]) - start, 0)


@_if_sparse(_sparse_row)
def row_at(X: Any, order: Any, i: int, ahead: int) -> Row:
    """Return row i of the order, and where the dense row `ahead` places after it starts."""
    d = X.shape[1]
    return Row(row_number(order, i) * d, d, row_number(order, i + ahead) * d)


@_if_sparse(lambda X: _ENTRIES_AHEAD)
def prefetch_distance(X: Any) -> int:
    return max(min(_AHEAD_BYTES // (X.shape[1] * X.itemsize + 1), _MAX_AHEAD), 1)


@jit.borrowing
def _prefetch_lines(array: Any, row: Row) -> None:
    at = row.start
    while at < row.start + row.length + simd.lanes(array):
        simd.prefetch(array, at)
        at += simd.lanes(array)


def _prefetch_sparse(X: Any, order: Any, i: int, ahead: int, state: State) -> None:
    starts, columns, values = X
    simd.prefetch(starts, row_number(order, i + _START_AHEAD))
    _prefetch_lines(columns, row_at(X, order, i + ahead, 0))
    _prefetch_lines(values, row_at(X, order, i + ahead, 0))
    if state.table.nbytes > _CACHED_BYTES:
        soon = row_at(X, order, i + _TABLE_AHEAD, 0)
        for k in range(soon.length):
            simd.prefetch(state.table, place(state, 0, entry(X, soon, k, state)[0]))


@_if_sparse(_prefetch_sparse)
def prefetch(X: Any, order: Any, i: int, ahead: int, state: State) -> None:
    """Start fetching what the rows after row i need. `entry` fetches the rest of a dense row."""
    whole = (X.shape[1] + simd.lanes(X) - 1) & -simd.lanes(X)  # a masked load waits for all
    simd.prefetch(X, row_at(X, order, i, ahead).later + whole)


@_if_sparse(lambda X, state: state.table.dtype.type(0))
def zero_entry(X: Any, state: State) -> Any:
    return simd.splat(state.table.dtype.type(0))


@_if_sparse(lambda X, length, state: range(length))
def entries(X: Any, length: int, state: State) -> range:
    """Return the place of each entry in a row of this length."""
    return range(0, length, simd.lanes(state.table))


def _sparse_entry(X: Any, row: Row, k: int, state: State) -> Any:
    at = np.uint64(row.start + k)
    return np.int64(X[1][at]), state.table.dtype.type(X[2][at])


@_if_sparse(_sparse_entry)
def entry(X: Any, row: Row, k: int, state: State) -> tuple[int, Any]:
    """Return an entry's column, and its value in the table's dtype; zero past the row's end."""
    simd.prefetch(X, row.later + k)
    like, left = zero_entry(X, state), row.length - k
    if left >= simd.lanes(state.table):
        return k, simd.convert(simd.load_like(like, X, row.start + k), state.table.dtype.type)
    return k, simd.convert(load_up_to(like, X, row.start + k, left), state.table.dtype.type)


@jit.borrowing
def add_row(state: State, X: Any, row: Row, plane: int, gain: Any) -> None:
    """Add `gain` times a row to a plane."""
    for k in entries(X, row.length, state):
        column, x = entry(X, row, k, state)
        add_to(state, plane, column, x * state.table.dtype.type(gain))

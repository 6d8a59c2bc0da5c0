"""Rows of a CSR matrix, read in any order against a flat `table` of the columns' state.

The table has `width` items for each column and then for the intercept, so that an entry meets one
cache line.
"""

from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core import jit, simd
from fastinfer._kernels.learning.sgd import recursion

# How many rows ahead to fetch a row's place, then its entries, then their columns' state.
_PLACE_AHEAD, _ENTRIES_AHEAD, _STATE_AHEAD = 24, 12, 2
_CACHED_BYTES = 1 << 19  # a table that needs no fetching


class Rows(NamedTuple):
    """A CSR matrix with unsigned indices, and what goes with its rows."""

    starts: Any  # (n + 1,)
    columns: Any  # (entries,)
    values: Any  # (entries,)
    y: Any  # (n outputs,) targets, or (n,) class indices
    weights: Any  # (n,), or empty for all ones
    order: Any  # the rows to visit


def loop_arguments(index: np.dtype[Any], value: np.dtype[Any], real: Any) -> tuple[Any, ...]:
    """Return the types of a loop's first arguments: a tuple of `Rows`, a span, scalars, a table."""
    dtypes = index, index, value, np.float64, np.float64, np.uint32
    rows = jit.type_of(tuple(np.frombuffer(b"", dtype) for dtype in dtypes))  # read-only
    place, scalars = jit.scalar(np.int64), jit.array(recursion.SCALARS, writable=True)
    return rows, place, place, scalars, jit.array(real, writable=True)


@jit.borrowing
def entries_of(rows: Rows, i: int) -> range:
    """Return the entries of row i of the order, or of its last row."""
    row = np.uint64(rows.order[np.uint64(min(i, len(rows.order) - 1))])
    return range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + np.uint64(1)]))


@jit.borrowing
def column_offset(rows: Rows, entry: int, width: int) -> Any:
    """Return where the table's items for an entry's column start."""
    return np.int64(rows.columns[entry]) * width


@jit.borrowing
def next_row(rows: Rows, i: int, targets: int, table: Any, width: int) -> tuple[int, float]:
    """Return row i of the order and its weight, and start fetching what later rows need."""
    y, weights, order = rows.y, rows.weights, rows.order
    row, later, weight = recursion.next_row(y, weights, order, i, _PLACE_AHEAD, targets)
    simd.prefetch(rows.starts, later)
    ahead = entries_of(rows, i + _ENTRIES_AHEAD)
    _prefetch_span(rows.columns, np.int64(ahead.start), np.int64(ahead.stop))
    _prefetch_span(rows.values, np.int64(ahead.start), np.int64(ahead.stop))
    if len(table) * table.itemsize > _CACHED_BYTES:
        for entry in entries_of(rows, i + _STATE_AHEAD):
            simd.prefetch(table, column_offset(rows, entry, width))
    return row, weight


@jit.borrowing
def _prefetch_span(array: Any, start: Any, stop: Any) -> None:
    for at in range(start, stop + simd.lanes(array) - 1, simd.lanes(array)):  # a line at a time
        simd.prefetch(array, at)


@jit.borrowing
def add_row(rows: Rows, entries: range, table: Any, width: int, offset: int, gain: Any) -> None:
    """Add `gain` times a row to the item at `offset` of each of its columns."""
    for entry in entries:
        at = np.uint64(column_offset(rows, entry, width) + offset)
        table[at] += gain * table.dtype.type(rows.values[entry])

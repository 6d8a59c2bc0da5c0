"""Mann and Whitney's U, doubled, without sorting.

The smaller class, the keys, goes through one pass of a bucket sort: into a table of cells, a few
keys to a cell, by a cell number that never falls as the score rises. A score of the other class,
a query, then exceeds all keys in lower cells and none in higher ones, and one vector comparison
settles its own cell. If the keys are the positives, all scores are negated, so that a pair is still
concordant when the query is the greater.

Tight clusters of distinct scores crowd the cells. The kernel then gives up, and the caller sorts.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import array, borrowing, kernel, scalar, specialised
from fastinfer._kernels.core.machine import retyped
from fastinfer._kernels.roc.partition import copy_by_class

# The sign of all scores, the least and greatest finite keys, 1 / their range, the number of keys.
Grid: TypeAlias = tuple[Any, float, float, float, int]

GAVE_UP = -1

_WINDOW = 8  # keys in one vector comparison
_TILE = 512  # queries whose cells are found at once: enough for vectors, few enough for L1
MAX_KEYS = 1 << 18  # keeps the workspace near 10 MB
_MAX_SCORES = 1 << 24  # keeps the counts within an int32
_ROWS = 5  # of the workspace; each has a float64 for every key, and `_PADDING` more
_PADDING = 16  # a whole vector may be stored past the last key
# Crowding is judged from so many pairs of keys. Giving up early wastes less; later, errs less.
_PROBED_PAIRS, _MAX_COLLISIONS = 256, 3
_UNCHECKED, _TIED, _DISTINCT = 0, 1, 2  # what is known of the keys in a cell
_LOGIT_FLOOR = np.float32(2.0**-24)  # as a share of the range; keeps the logit finite at the ends
_LOGIT_SPAN = np.float32(24 << 23)  # bits(1) - bits(_LOGIT_FLOOR), in float32
_ONE = np.uint64(1)
_LANE_NUMBERS = np.arange(16)


@borrowing
def _finite_range(keys: NDArray[Any], sign: Any) -> tuple[float, float]:
    """Return the least and greatest finite values of ``sign * keys``."""
    lows, highs = simd.splat(keys.dtype.type(np.inf)), simd.splat(keys.dtype.type(-np.inf))
    for i in range(0, len(keys), simd.lanes(keys)):
        x = simd.load_partial(keys, i, len(keys) - i) * sign
        is_valid = (abs(x) < np.inf) & (simd.load_like(x, _LANE_NUMBERS, 0) < len(keys) - i)
        lows = simd.minimum(simd.select(is_valid, x, np.inf), lows)
        highs = simd.maximum(simd.select(is_valid, x, -np.inf), highs)
    low, high = np.inf, -np.inf
    for k in range(simd.lanes(keys)):
        low, high = min(low, simd.lane(lows, k)), max(high, simd.lane(highs, k))
    return low, high


@borrowing
def _fit_grid(keys: NDArray[Any], sign: Any) -> Grid:
    low, high = _finite_range(keys, sign)
    if not 1e-300 < high - low < 1e300:  # its inverse would not be a normal float
        low, high = 0.0, 1.0
    return sign, low, high, 1 / (high - low), len(keys)


@borrowing
def _find_cells(scores: NDArray[Any], grid: Grid, cells: NDArray[np.uint32]) -> None:
    """Write cell = 2 + n u + n (1 + log2(u / (1 - u)) / 24) / 2, for n keys.

    Here u is the score's share of the way from the least key to the greatest. The logit spreads
    probabilities and energies, which gather at an end; a float's bits stand in for its logarithm.
    Every step is monotonic as rounded. Scores out of range, such as infinities, get the cells 0
    and 2 n + 3 to themselves.
    """
    sign, low, high, inverse_range, n_keys = grid
    linear_slope = np.float32(n_keys)
    logit_slope = np.float32(n_keys) / (_LOGIT_SPAN + _LOGIT_SPAN)
    offset, last_cell = np.float32(n_keys / 2 + 2), np.float32(2 * n_keys + 3)
    for i in range(0, len(scores), simd.lanes(scores)):
        simd.prefetch(scores, i + _TILE)
        x = simd.convert(simd.load_partial(scores, i, len(scores) - i), np.float64) * sign
        u = simd.convert((x - low) * inverse_range, np.float32)
        one_minus_u = simd.convert((high - x) * inverse_range, np.float32)
        logit = simd.to_bits(u + _LOGIT_FLOOR) - simd.to_bits(one_minus_u + _LOGIT_FLOOR)
        cell = simd.fma(simd.convert(logit, np.float32), logit_slope, offset)
        cell = simd.fma(u, linear_slope, cell)
        cell = simd.select(x < low, 0, simd.select(x > high, last_cell, cell))
        simd.store(cells, i, simd.convert(simd.convert(cell, np.int32), np.uint32))


@borrowing
def _seems_crowded(keys: NDArray[Any], cells: NDArray[np.uint32]) -> bool:
    """Tell from a few pairs whether distinct keys often share a cell."""
    half, collisions = len(keys) // 2, 0
    for i in range(0, half, max(half // _PROBED_PAIRS, 4)):
        a, b = np.uint64(i), np.uint64(i + half)
        collisions += (cells[a] == cells[b]) & (keys[a] != keys[b])
    return collisions > _MAX_COLLISIONS


@borrowing
def _clear(values: NDArray[Any], count: int) -> None:
    for i in range(count):
        values[i] = 0


@borrowing
def _fill_table(
    keys: NDArray[Any],  # (n,)
    sign: Any,
    positions: NDArray[Any],  # (n,) in: each key's cell; out: its index in the table
    cell_starts: NDArray[Any],  # (2 n + 5,) out: each cell's first index in the table
    table: NDArray[Any],  # (n + _WINDOW,) out: the signed keys, and then NaN
) -> None:
    """Do a counting sort of the keys by cell."""
    n_keys = len(keys)
    n_starts = 2 * n_keys + 5
    _clear(cell_starts, n_starts)
    for i in range(n_keys):
        cell_starts[positions[i]] += 1
    end = np.uint32(0)
    for cell in range(n_starts):
        end = np.uint32(end + cell_starts[cell])
        cell_starts[cell] = end
    for i in range(n_keys):  # each cell fills from its end
        position = cell_starts[positions[i]] - _ONE
        cell_starts[positions[i]] = position
        positions[i] = position
        table[position] = keys[i] * sign
    for i in range(n_keys, n_keys + _WINDOW):
        table[i] = np.nan


@borrowing
def _fill_weights(
    weights: NDArray[Any],  # (n,) of the keys
    scale: float,
    positions: NDArray[np.uint32],  # (n,) each key's index in the table
    table_weights: NDArray[np.float64],  # (n + _WINDOW,) out: scaled, in the table's order
    weight_before: NDArray[np.float64],  # (n + 1,) out: their exclusive prefix sums
) -> None:
    _clear(table_weights[len(weights) :], _WINDOW)
    for i in range(len(weights)):
        table_weights[positions[i]] = weights[i] * scale
    total = 0.0
    for position in range(len(weights) + 1):
        weight_before[position] = total
        total += table_weights[position]


@borrowing
def _is_tied(table: NDArray[Any], start: Any, stop: Any, cell_states: NDArray[np.uint8]) -> Any:
    """Tell whether the keys from `start` to `stop` are all equal; `cell_states` caches it."""
    if cell_states[start] == _UNCHECKED:
        differ = False
        for position in range(start, stop):
            differ |= table[position] != table[start]
        cell_states[start] = _DISTINCT if differ else _TIED
    return cell_states[start] == _TIED


@functools.cache
def _pair_counter(
    real: Any, weighted: bool, with_placements: bool, strict: bool
) -> Callable[..., Any]:
    """Return the body of `twice_u`, which counts no references to its many views."""
    tie = 0 if strict else 1
    counts_keys = with_placements and not strict

    @borrowing
    @specialised
    def count_pairs(
        scores: NDArray[Any],
        n_negatives: int,
        weights: NDArray[Any],
        scale: float,
        placements: NDArray[np.int64],
        workspace: NDArray[np.float64],
    ) -> Any:
        key_rows, query_rows = slice(0, n_negatives), slice(n_negatives, len(scores))
        sign = real(1)
        if 2 * n_negatives > len(scores):
            key_rows, query_rows, sign = query_rows, key_rows, -sign
        keys, queries = scores[key_rows], scores[query_rows]
        query_weights, query_placements = weights[query_rows], placements[query_rows]
        n_keys = len(keys)

        # `retyped` takes its offset in items of the new type.
        row = n_keys + _PADDING
        table = retyped(workspace, 0, real)  # row 0
        cell_starts = retyped(workspace, 2 * row, np.uint32)  # row 1
        positions = retyped(workspace, 4 * row, np.uint32)  # the first half of row 2
        cell_states = retyped(workspace, 20 * row, np.uint8)  # its second half
        query_cells = retyped(workspace, 2 * _ROWS * row, np.uint32)  # after the rows

        grid = _fit_grid(keys, sign)
        _find_cells(keys, grid, positions)
        if _seems_crowded(keys, positions):
            return GAVE_UP
        _fill_table(keys, sign, positions, cell_starts, table)
        _clear(cell_states, n_keys)

        # 2U has two parts: the pairs that the cells' order settles, and those that are compared.
        zero = simd.iota(np.int32, _WINDOW) * 0
        if weighted:
            table_weights, weight_before = workspace[3 * row :], workspace[4 * row :]
            _fill_weights(weights[key_rows], scale, positions, table_weights, weight_before)
            settled, compared = 0.0, simd.splat(0.0)
        else:
            settled, compared = 0, zero
        if with_placements:
            # The same two parts for each key; `settled_before[p]` counts for all keys before p.
            key_counts = retyped(workspace, 6 * row, np.int32)  # the first half of row 3
            settled_before = retyped(workspace, 7 * row, np.int32)  # its second half
            _clear(key_counts, 2 * row)

        extra_windows_left = 2 * _TILE  # past about one a query, sorting is faster
        for first in range(0, len(queries), _TILE):
            tile = queries[first : first + _TILE]
            _find_cells(tile, grid, query_cells)
            extra_windows_left += _TILE
            for i in range(len(tile)):
                query, index = tile[i] * sign, np.uint64(first + i)
                start = np.uint64(cell_starts[query_cells[i]])
                stop = np.uint64(cell_starts[query_cells[i] + _ONE])
                if weighted:
                    weight = query_weights[index] * scale

                if stop > start + np.uint64(_WINDOW) and _is_tied(table, start, stop, cell_states):
                    # Each key of the cell counts the same: 2, 1 or 0.
                    each = 2 * (table[start] < query) + tie * (table[start] == query)
                    placement = (2 - each) * np.int64(start) + each * np.int64(stop)
                    if weighted:
                        settled += weight * (
                            (2 - each) * weight_before[start] + each * weight_before[stop]
                        )
                    else:
                        settled += placement
                    if counts_keys:
                        settled_before[start] += 2 - each
                        settled_before[stop] += each
                    if with_placements:
                        query_placements[index] = placement
                    continue

                placement = 2 * np.int64(start)
                if weighted:
                    settled += 2 * weight * weight_before[start]
                else:
                    settled += placement
                if counts_keys:
                    settled_before[start] += 2
                while True:  # a window may overrun the cell, since the keys there are greater
                    window = simd.load_like(zero, table, start)
                    below, at_most = window < query, window <= query
                    if weighted:
                        products = simd.load(table_weights, start) * weight
                        if_tied = simd.select(at_most, products, 0)
                        compared += simd.select(below, products + products, if_tied)
                    else:
                        counts = simd.select(below, 2, simd.select(at_most, tie, zero))
                        compared += counts
                    if counts_keys:
                        so_far = simd.load_like(zero, key_counts, start)
                        simd.store(key_counts, start, so_far + counts)
                    if with_placements:
                        placement += simd.total(counts)
                    start += np.uint64(_WINDOW)
                    if start >= stop:
                        break
                    extra_windows_left -= 1
                    if extra_windows_left < 0:
                        return GAVE_UP
                if with_placements:
                    query_placements[index] = placement
            if strict and sign < 0:  # the table is sorted, so a placement is a position in it
                for i in range(len(tile)):
                    settled_before[np.uint64(query_placements[np.uint64(first + i)] >> 1)] += 2

        if with_placements:
            key_placements, settled_here = placements[key_rows], 2 * len(queries)
            for position in range(n_keys):
                settled_here -= settled_before[position]
                key_counts[position] += settled_here
            for i in range(n_keys):
                key_placements[i] = key_counts[positions[i]]
        return settled + simd.total(compared if weighted else simd.convert(compared, np.int64))

    return count_pairs


@functools.cache
def twice_u(
    dtype: DTypeLike, weight_dtype: DTypeLike | None, with_placements: bool, strict: bool = False
) -> Callable[..., Any]:
    """Return a kernel that finds 2U for float scores, or returns `GAVE_UP`.

    With a `weight_dtype`, a pair counts the product of its weights, and there are no placements.
    Without one, if `strict`, ties count nothing and only the positives, sorted, get placements.
    """
    weighted = weight_dtype is not None
    real: Any = np.dtype(dtype).type
    count_pairs = _pair_counter(real, weighted, with_placements, strict)

    @kernel(
        array(dtype),
        scalar(np.int64),
        array(np.int64 if weight_dtype is None else weight_dtype),
        scalar(np.float64),
        array(np.int64, writable=True),
    )
    def twice_u(
        scores: NDArray[Any],  # (n,) without NaN
        n_negatives: int,
        weights: NDArray[Any],  # (n,), or empty
        scale: float,  # multiplies each weight
        placements: NDArray[np.int64],  # (n,) out: the doubled placements; or empty
    ) -> Any:
        n_keys = min(n_negatives, len(scores) - n_negatives)
        if n_keys > MAX_KEYS or len(scores) > _MAX_SCORES:
            return GAVE_UP
        workspace = np.empty(_ROWS * (n_keys + _PADDING) + _TILE)
        return count_pairs(scores, n_negatives, weights, scale, placements, workspace)

    return twice_u


@functools.cache
def auc(dtype: DTypeLike) -> Callable[..., float]:
    """Return a kernel that splits a few float scores by class and finds their AUC, in one call.

    It returns `GAVE_UP` for NaN and for a single class too.
    """
    real: Any = np.dtype(dtype).type
    count_pairs = _pair_counter(real, False, False, False)

    @kernel(array(dtype), array(np.uint8))
    def auc(
        scores: NDArray[Any],  # (n,), n <= MAX_KEYS
        is_positive: NDArray[np.uint8],  # (n,)
    ) -> Any:
        n = len(scores)
        by_class = np.empty(n, real)
        n_negatives = copy_by_class(scores, is_positive, None, by_class, None)
        if not 0 < n_negatives < n:
            return GAVE_UP
        workspace = np.empty(_ROWS * (n // 2 + _PADDING) + _TILE)
        unused = retyped(workspace, 0, np.int64)[:0]
        count = count_pairs(by_class, n_negatives, unused, 1.0, unused, workspace)
        return GAVE_UP if count == GAVE_UP else count / (2 * n_negatives * (n - n_negatives))

    return auc

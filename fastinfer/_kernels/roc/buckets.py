"""Count the rightly ordered pairs without sorting.

The smaller class is filed by a cell number that never falls as the score rises, a few scores to a
cell. A score of the other class then beats all in lower cells and none in higher ones, and one
vector comparison settles its own cell. Where the smaller class is the positives, all scores are
negated, so that to beat is still to be rightly ordered.

Tight clusters of distinct scores crowd the cells. The kernel then gives up, and the caller sorts.
"""

import functools
from typing import Any

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import array, borrowing, kernel, scalar, specialised
from fastinfer._kernels.core.machine import retyped
from fastinfer._kernels.roc.order import split_by_marks
from fastinfer._kernels.roc.sums import scaled_sum

_WINDOW = 8
_TILE = 512
_PROBES = 256
_ROWS, _SPARE = 5, 16  # the workspace: rows of a float64 for each filed score, and a few more
_MOST_FILED, _MOST_SCORES = 1 << 17, 1 << 24  # the workspace stays small; counts fit an int32
_UNSEEN, _TIED, _MIXED = 0, 1, 2  # what a crowded cell holds
_NEAREST = np.float32(2.0**-24)  # to an end, as a share of the range, that has cells of its own
_OCTAVES = np.float32(24 << 23)  # the span of the bits of a float32 from there to 1
_ONE = np.uint64(1)
_STEPS = np.arange(16)


@borrowing
def _extent(scores: Any, sign: Any) -> tuple[Any, Any]:
    """Return the least and greatest finite scores, after multiplying by `sign`."""
    lows, highs = simd.splat(scores.dtype.type(np.inf)), simd.splat(scores.dtype.type(-np.inf))
    for i in range(0, len(scores), simd.lanes(scores)):
        x = simd.load_partial(scores, i, len(scores) - i) * sign
        wanted = (abs(x) < np.inf) & (simd.load_like(x, _STEPS, 0) < len(scores) - i)
        lows = simd.minimum(simd.select(wanted, x, np.inf), lows)
        highs = simd.maximum(simd.select(wanted, x, -np.inf), highs)
    low, high = np.inf, -np.inf
    for k in range(simd.lanes(scores)):
        low, high = min(low, simd.lane(lows, k)), max(high, simd.lane(highs, k))
    return low, high


@borrowing
def _find_cells(scores: Any, grid: Any, out: Any) -> None:
    """Half the cells are even in the score, and half in its log-odds within the range.

    The second half serves probabilities and energies. Every step is monotonic as rounded. Beyond
    each end of the range is one more cell, so that infinities share with nothing.
    """
    sign, low, high, scale, size = grid
    even, odds = np.float32(size), np.float32(size) / (_OCTAVES + _OCTAVES)
    middle, last = np.float32(size / 2 + 2), np.float32(2 * size + 3)
    for i in range(0, len(scores), simd.lanes(scores)):
        x = simd.convert(simd.load_partial(scores, i, len(scores) - i), np.float64) * sign
        up = simd.convert((x - low) * scale, np.float32)
        down = simd.convert((high - x) * scale, np.float32)
        logit = simd.to_bits(up + _NEAREST) - simd.to_bits(down + _NEAREST)
        cell = simd.fma(up, even, simd.fma(simd.convert(logit, np.float32), odds, middle))
        cell = simd.select(x < low, 0, simd.select(x > high, last, cell))
        simd.store(out, i, simd.convert(simd.convert(cell, np.int32), np.uint32))


@borrowing
def _grid(scores: Any, sign: Any) -> Any:
    low, high = _extent(scores, sign)
    if not 1e-300 < high - low < 1e300:
        low, high = 0.0, 1.0
    return sign, low, high, 1 / (high - low), len(scores)


@borrowing
def _look_crowded(scores: Any, cells: Any) -> Any:
    """Tell from a few pairs whether distinct scores often share a cell, before filing them all."""
    half, shared = len(scores) // 2, 0
    for i in range(0, half, max(half // _PROBES, 4)):
        a, b = np.uint64(i), np.uint64(i + half)
        shared += (cells[a] == cells[b]) & (scores[a] != scores[b])
    return shared > 3


@borrowing
def _file(scores: Any, sign: Any, starts: Any, places: Any, filed: Any) -> None:
    """Write where each cell starts and the scores; turn `places` from cells to where each went."""
    size = len(scores)
    _clear(starts, 2 * size + 5)
    for i in range(size):
        starts[places[i]] += 1
    end = np.uint32(0)
    for cell in range(2 * size + 5):
        starts[cell] = end = np.uint32(end + starts[cell])
    for i in range(size):
        place = starts[places[i]] - _ONE
        starts[places[i]] = places[i] = place
        filed[place] = scores[i] * sign
    for i in range(size, size + _WINDOW):
        filed[i] = np.nan


@borrowing
def _file_weights(weights: Any, scale: Any, places: Any, filed: Any, before: Any) -> None:
    """Write the weights in the order of the filed scores, and the sum before each."""
    _clear(filed[len(weights) :], _WINDOW)
    for i in range(len(weights)):
        filed[places[i]] = weights[i] * scale
    total = 0.0
    for place in range(len(weights) + 1):
        before[place] = total
        total += filed[place]


@borrowing
def _clear(values: Any, count: Any) -> None:
    for i in range(count):
        values[i] = 0


@borrowing
def _is_tied(filed: Any, start: Any, stop: Any, kinds: Any) -> Any:
    """Tell whether a cell's scores are all equal; `kinds` remembers it."""
    if kinds[start] == _UNSEEN:
        mixed = False
        for place in range(start, stop):
            mixed |= filed[place] != filed[start]
        kinds[start] = _MIXED if mixed else _TIED
    return kinds[start] == _TIED


@functools.cache
def _counter(dtype: Any, weighted: bool, crediting: bool) -> Any:
    @borrowing
    @specialised
    def count(scores: Any, negatives: Any, extra: Any, scale: Any, space: Any) -> Any:
        few, many, sign = slice(0, negatives), slice(negatives, len(scores)), dtype(1)
        if 2 * negatives > len(scores):
            few, many, sign = many, few, -sign
        size, rivals, rival_extra = few.stop - few.start, scores[many], extra[many]
        row = size + _SPARE
        filed, starts = retyped(space, 0, dtype), retyped(space, 2 * row, np.uint32)
        places, kinds = retyped(space, 4 * row, np.uint32), retyped(space, 20 * row, np.uint8)
        grid = _grid(scores[few], sign)
        _find_cells(scores[few], grid, places)
        if _look_crowded(scores[few], places):
            return -1
        _file(scores[few], sign, starts, places, filed)
        _clear(kinds, size)
        zero = simd.iota(np.int32, _WINDOW) * 0
        if weighted:
            weights, before = space[3 * row :], space[4 * row :]
            _file_weights(extra[few], scale, places, weights, before)
            within, passed = simd.splat(0.0), 0.0
        else:
            within, passed = zero, 0
        if crediting:
            # What each place loses in windows, and what all places before it lose outright.
            losses, outright = retyped(space, 6 * row, np.int32), retyped(space, 7 * row, np.int32)
            _clear(losses, 2 * row)
        cells, spare = retyped(space, 2 * _ROWS * row, np.uint32), 2 * _TILE
        for first in range(0, len(rivals), _TILE):
            tile = rivals[first : first + _TILE]
            _find_cells(tile, grid, cells)
            spare += _TILE
            for i in range(len(tile)):
                score, index = tile[i] * sign, np.uint64(first + i)
                simd.prefetch(tile, i + _TILE)
                at, stop = np.uint64(starts[cells[i]]), np.uint64(starts[cells[i] + _ONE])
                if weighted:
                    weight = rival_extra[index] * scale
                if stop > at + np.uint64(_WINDOW) and _is_tied(filed, at, stop, kinds):
                    # Of its two points a pair, the score wins `won` up to the cell's end.
                    won = np.int64(filed[at] < score) + np.int64(filed[at] <= score)
                    credit = (2 - won) * np.int64(at) + won * np.int64(stop)
                    if weighted:
                        passed += weight * ((2 - won) * before[at] + won * before[stop])
                    else:
                        passed += credit
                    if crediting:
                        outright[at] += 2 - won
                        outright[stop] += won
                        rival_extra[index] = credit
                    continue
                credit = 2 * np.int64(at)
                if weighted:
                    passed += 2 * weight * before[at]
                else:
                    passed += credit
                if crediting:
                    outright[at] += 2
                while True:  # a window may overrun the cell, since what follows is greater
                    window = simd.load_like(zero, filed, at)
                    below, at_most = window < score, window <= score
                    if weighted:
                        pairs = simd.load(weights, at) * weight
                        within += simd.select(below, pairs + pairs, simd.select(at_most, pairs, 0))
                    else:
                        wins = simd.select(below, 2, simd.select(at_most, 1, zero))
                        within += wins
                    if crediting:
                        simd.store(losses, at, simd.load_like(zero, losses, at) + wins)
                        credit += simd.total(wins)
                    at += np.uint64(_WINDOW)
                    if at >= stop:
                        break
                    spare -= 1
                if crediting:
                    rival_extra[index] = credit
                if spare < 0:
                    return -1
        if crediting:
            beyond, credits = 2 * len(rivals), extra[few]
            for place in range(size):
                beyond -= outright[place]
                losses[place] += beyond
            for i in range(size):
                credits[i] = losses[places[i]]
        return passed + simd.total(within if weighted else simd.convert(within, np.int64))

    return count


@functools.cache
def twice_wins(dtype: Any, weight_dtype: Any = None, crediting: bool = False) -> Any:
    """Count twice the rightly ordered pairs and once the ties; -1 means NaN, or giving up.

    The first `negatives` of the float `scores` are that class, unless `marks` is not empty and
    tells the positives. Then the sizes of the classes come back too, and on giving up, the number
    of negatives and a buffer with the scores in that order, then from item N on their weights.

    With a `weight_dtype`, `extra` holds weights, to be multiplied by `scale`, and a pair counts
    their product. If `crediting`, `extra` is filled with the count for each score's own pairs.
    """
    weighted, real = weight_dtype is not None, np.dtype(dtype).type
    count, weight_type = _counter(real, weighted, crediting), np.dtype(weight_dtype).type
    extras = array(weight_dtype) if weighted else array(np.int64, writable=True)

    @kernel(array(dtype), array(np.uint8), scalar(np.int64), extras, scalar(np.float64))
    def twice_wins(scores: Any, marks: Any, negatives: Any, extra: Any, scale: Any) -> Any:
        size, copied = len(scores), len(marks) * (1 + weighted)
        most_filed = size // 2 if len(marks) else min(negatives, size - negatives)
        wins, false, true, copy = -1, 0.0, 0.0, None
        if most_filed <= _MOST_FILED and size <= _MOST_SCORES:
            space = np.empty(copied + _ROWS * (most_filed + _SPARE) + _TILE)
            if len(marks):
                out = retyped(space, 0, real)[:size]
                if weighted:
                    moved = retyped(space[size:], 0, weight_type)[:size]
                    negatives = split_by_marks(scores, marks, out, extra, moved)
                    false = scaled_sum(moved[:negatives], scale)
                    true = scaled_sum(moved[negatives:], scale)
                    extra = moved
                else:
                    negatives = split_by_marks(scores, marks, out, None, None)
                    false, true = negatives, size - negatives
                scores = out
            if negatives >= 0:
                wins = count(scores, negatives, extra, scale, space[copied:])
                copy = space if wins < 0 else None
        return wins, false, true, negatives, copy

    return twice_wins

"""Sweep a threshold over ordered scores.

A score's placement among others is twice the number below it plus the number equal to it. The AUC
is the mean placement of the positives among the negatives, over twice the number of negatives.
"""

import functools
from typing import Any

import numpy as np

from fastinfer._kernels import simd
from fastinfer._kernels.jit import array, inline, kernel, scalar

_BLOCK = 8
_INDICATOR = np.sign(np.arange(256.0))
_ONE = np.uint64(1)
_REAL, _MARKS, _INDICES = scalar(np.float64), array(np.uint8), array(np.int64)
_OUT = array(np.float64, writable=True)


@functools.cache
def placement_sum(dtype: Any, squared: bool) -> Any:
    """Sum the placements of sorted `b` among sorted `a`, or their squared gaps from `centre`.

    This is a merge of blocks: compare a block of each in all pairs, then leave the block that ends
    lower. Blocks of `a` already left lie wholly below the next block of `b`.
    """

    @kernel(array(dtype), array(dtype), _REAL)
    def placement_sum(a: Any, b: Any, centre: Any) -> Any:
        zero = simd.iota(np.int64, _BLOCK) * 0
        places, sums, squares = zero, zero, simd.convert(zero, np.float64)
        i = j = tie_end = 0
        while i + _BLOCK <= len(a) and j + _BLOCK <= len(b):
            block = simd.load_like(zero, b, j)
            # Counting in floats stops the compiler from chaining all the additions in one line.
            below = at_most = simd.splat(0.0)
            for k in range(_BLOCK):
                rival = a[np.uint64(i + k)]
                below = simd.select(block > rival, below + 1, below)
                at_most = simd.select(block >= rival, at_most + 1, at_most)
            places += simd.convert(below + at_most, np.int64)
            a_last, b_last = a[np.uint64(i + _BLOCK - 1)], b[np.uint64(j + _BLOCK - 1)]
            if a_last == b_last:  # the tie may run on beyond this block of a
                tie_end = max(tie_end, i + _BLOCK)
                while tie_end < len(a) and a[np.uint64(tie_end)] == b_last:
                    tie_end += 1
                places += simd.select(block == b_last, tie_end - i - _BLOCK, zero)
            done = int(a_last >= b_last)
            finished = places & -done
            if squared:
                gap = (simd.convert(places, np.float64) - centre) * np.float64(done)
                squares += gap * gap
            sums += finished
            places += (2 * i & -done) - finished
            i += _BLOCK - _BLOCK * done
            j += _BLOCK * done
        total, total_square = simd.total(sums), simd.total(squares)
        low = i
        while low > 0 and j < len(b) and a[low - 1] >= b[j]:
            low -= 1
        high = low
        for score in b[j:]:
            while low < len(a) and a[np.uint64(low)] < score:
                low += 1
            high = max(low, high)
            while high < len(a) and a[np.uint64(high)] <= score:
                high += 1
            total += low + high
            if squared:
                total_square += (low + high - centre) ** 2
        return total_square if squared else total

    return placement_sum


@functools.cache
def curve(dtype: Any) -> Any:
    """Merge the sorted classes from the top, write a point per distinct score, and count them.

    `counts` holds the negatives and positives above these scores, then the totals of each.
    """

    @kernel(array(dtype), array(dtype), array(np.int64), _OUT, _OUT, _OUT)
    def curve(negatives: Any, positives: Any, counts: Any, fpr: Any, tpr: Any, cuts: Any) -> Any:
        i, j = np.uint64(len(negatives)), np.uint64(len(positives))
        false, true = counts[0] + len(negatives), counts[1] + len(positives)
        all_negatives, all_positives = np.float64(counts[2]), np.float64(counts[3])
        points = np.uint64(0)
        previous = negatives[0] if i else positives[0]
        while i + j:
            if i and j:
                a, b = negatives[i - _ONE], positives[j - _ONE]
                score, negative = simd.maximum(a, b), np.uint64(a > b)
            else:
                score, negative = negatives[i - _ONE] if i else positives[j - _ONE], min(i, _ONE)
            i -= negative
            j -= _ONE - negative
            # A tie overwrites the point before it.
            points += np.uint64((score != previous) | (points == 0))
            fpr[points - _ONE] = (false - np.int64(i)) / all_negatives
            tpr[points - _ONE] = (true - np.int64(j)) / all_positives
            cuts[points - _ONE] = previous = score
        return np.int64(points)

    return curve


@inline
def _kept(weight: Any, mark: Any) -> Any:
    """Return `weight` if marked and otherwise zero, in a form that never compiles to a branch."""
    return weight * _INDICATOR[mark]


@functools.cache
def weighted_area(dtype: Any, weight_dtype: Any) -> Any:
    """Return the weight of rightly ordered pairs (half for a tie), of negatives and of positives.

    `marks` is nonzero for the positives, and `order` sorts the scores.
    """

    @kernel(array(dtype), _MARKS, _INDICES, array(weight_dtype), _REAL)
    def weighted_area(scores: Any, marks: Any, order: Any, weights: Any, scale: Any) -> Any:
        area = false = true = false_below = true_tied = 0.0
        previous = scores[order[0]]
        for index in order:
            score, weight = scores[np.uint64(index)], weights[np.uint64(index)] * scale
            if score != previous:
                area += true_tied * (false + false_below)
                previous, false_below, true_tied = score, false, 0.0
            positive = _kept(weight, marks[np.uint64(index)])
            false += weight - positive
            true += positive
            true_tied += positive
        return (area + true_tied * (false + false_below)) / 2, false, true

    return weighted_area


@functools.cache
def weighted_curve(dtype: Any, weight_dtype: Any) -> Any:
    """Like `curve`, on the input of `weighted_area`; it writes sums of weights, not rates."""

    @kernel(array(dtype), _MARKS, _INDICES, array(weight_dtype), _REAL, _OUT, _OUT, _OUT)
    def weighted_curve(
        scores: Any,
        marks: Any,
        order: Any,
        weights: Any,
        scale: Any,
        false_sums: Any,
        true_sums: Any,
        cuts: Any,
    ) -> Any:
        false = true = 0.0
        points, previous = np.uint64(0), scores[0]
        for index in order[::-1]:
            score, weight = scores[np.uint64(index)], np.float64(weights[np.uint64(index)])
            if weight == 0:
                continue
            weight *= scale
            positive = _kept(weight, marks[np.uint64(index)])
            false += weight - positive
            true += positive
            points += np.uint64((score != previous) | (points == 0))
            false_sums[points - _ONE] = false
            true_sums[points - _ONE] = true
            cuts[points - _ONE] = previous = score
        return np.int64(points)

    return weighted_curve


@functools.cache
def placements(dtype: Any) -> Any:
    """Add `sign` times each score's placement among the other class to ``out[rows]``.

    `below` counts the negatives and positives under these scores.
    """

    @kernel(array(dtype), _MARKS, _INDICES, _INDICES, _INDICES, _REAL, _OUT)
    def placements(
        scores: Any, marks: Any, order: Any, rows: Any, below: Any, sign: Any, out: Any
    ) -> None:
        false, true = below[0], below[1]
        local = np.empty(len(order))
        start = 0
        while start < len(order):
            score = scores[np.uint64(order[start])]
            stop, tied_true = start + 1, np.int64(marks[np.uint64(order[start])] != 0)
            while stop < len(order) and scores[np.uint64(order[stop])] == score:
                tied_true += marks[np.uint64(order[stop])] != 0
                stop += 1
            tied_false = stop - start - tied_true
            among_false, among_true = 2 * false + tied_false, 2 * true + tied_true
            for k in range(start, stop):
                index = order[np.uint64(k)]
                place = among_true + (among_false - among_true) * (marks[np.uint64(index)] != 0)
                local[np.uint64(index)] = place
            false, true, start = false + tied_false, true + tied_true, stop
        for i in range(len(order)):
            simd.prefetch(out, rows[min(i + 32, len(order) - 1)])
            out[np.uint64(rows[i])] += sign * local[i]

    return placements


@functools.cache
def class_moments() -> Any:
    """Return the sums of (value - centre) and of its square over the rows that have `mark`."""

    @kernel(array(np.float64), array(np.uint8), scalar(np.bool_), _REAL)
    def class_moments(values: Any, marks: Any, mark: Any, centre: Any) -> Any:
        sums = squares = simd.splat(0.0)
        whole = len(values) - len(values) % _BLOCK
        for i in range(0, whole, _BLOCK):
            chosen = simd.convert(simd.load_like(sums, marks, i), np.int64) != 0
            gap = simd.select(chosen == mark, simd.load(values, i) - centre, 0.0)
            sums += gap
            squares += gap * gap
        total, total_square = simd.total(sums), simd.total(squares)
        for i in range(whole, len(values)):
            if (marks[i] != 0) == mark:
                total += values[i] - centre
                total_square += (values[i] - centre) ** 2
        return total, total_square

    return class_moments

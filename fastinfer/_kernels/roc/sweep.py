"""Sweep a threshold over ordered scores.

A score's placement among others is twice the number below it plus the number equal to it. Kernels
that take `negatives` as a number read the scores of that class first, and then the positives.
"""

import functools
from typing import Any

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import array, inline, kernel, scalar, type_of

_BLOCK = 8
_ONE = np.uint64(1)
_ZERO_ONE = np.arange(2.0)
_REAL, _COUNT, _INDICES = scalar(np.float64), scalar(np.int64), array(np.int64)
_OUT = array(np.float64, writable=True)


@functools.cache
def placements(dtype: Any, storing: bool) -> Any:
    """Sum the placements of sorted `b` among sorted `a`; if `storing`, write them to `out` too.

    This is a merge of blocks: compare a block of each in all pairs, then leave the block that ends
    lower. Blocks of `a` already left lie wholly below the next block of `b`.
    """

    @kernel(array(dtype), array(dtype), array(np.int64, writable=True), borrows=True)
    def placements(a: Any, b: Any, out: Any) -> Any:
        zero = simd.iota(np.int64, _BLOCK) * 0
        places = sums = zero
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
            if storing:
                simd.store(out, j, places)
            sums += finished
            places += (2 * i & -done) - finished
            i += _BLOCK - _BLOCK * done
            j += _BLOCK * done
        total, low = simd.total(sums), i
        while low > 0 and j < len(b) and a[low - 1] >= b[j]:
            low -= 1
        high = low
        for k in range(j, len(b)):
            score = b[np.uint64(k)]
            while low < len(a) and a[np.uint64(low)] < score:
                low += 1
            high = max(low, high)
            while high < len(a) and a[np.uint64(high)] <= score:
                high += 1
            total += low + high
            if storing:
                out[np.uint64(k)] = low + high
        return total

    return placements


@functools.cache
def curve(dtype: Any) -> Any:
    """Merge the sorted classes from the top, write a point per distinct score, and count them.

    `counts` holds the negatives and positives above these scores, then the totals of each.
    """

    @kernel(array(dtype), array(dtype), type_of((0, 0, 0, 0)), _OUT, _OUT, _OUT, borrows=True)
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
def _if_positive(weight: Any, index: Any, negatives: Any) -> Any:
    """Return `weight` or zero, in a form that never compiles to a branch."""
    return weight * _ZERO_ONE[np.uint64(index >= negatives)]


@functools.cache
def weighted_wins(dtype: Any, weight_dtype: Any) -> Any:
    """Return twice the area under the curve of summed weights, until the negatives' reach `room`.

    `order` sorts the scores.
    """

    @kernel(array(dtype), _COUNT, _INDICES, array(weight_dtype), _REAL, _REAL, borrows=True)
    def weighted_wins(
        scores: Any, negatives: Any, order: Any, weights: Any, scale: Any, room: Any
    ) -> Any:
        area = true = true_above = false_tied = 0.0
        previous = scores[order[-1]]
        for index in order[::-1]:
            score, weight = scores[np.uint64(index)], weights[np.uint64(index)] * scale
            if score != previous:
                if false_tied > room:
                    break
                area += false_tied * (true + true_above)
                room -= false_tied
                previous, true_above, false_tied = score, true, 0.0
            positive = _if_positive(weight, index, negatives)
            false_tied += weight - positive
            true += positive
        if false_tied > room:
            return area + room * (2 * true_above + (true - true_above) * (room / false_tied))
        return area + false_tied * (true + true_above)

    return weighted_wins


@functools.cache
def weighted_curve(dtype: Any, weight_dtype: Any) -> Any:
    """Like `curve`, on the input of `weighted_wins`; it writes sums of weights, not rates."""

    @kernel(
        array(dtype), _COUNT, _INDICES, array(weight_dtype), _REAL, _OUT, _OUT, _OUT, borrows=True
    )
    def weighted_curve(
        scores: Any,
        negatives: Any,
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
            positive = _if_positive(weight, index, negatives)
            false += weight - positive
            true += positive
            points += np.uint64((score != previous) | (points == 0))
            false_sums[points - _ONE] = false
            true_sums[points - _ONE] = true
            cuts[points - _ONE] = previous = score
        return np.int64(points)

    return weighted_curve


@functools.cache
def corners() -> Any:
    """Drop, in place, each point after the second that lies midway between its neighbours.

    There must be at least three. Return how many are left.
    """

    @kernel(_OUT, _OUT, _OUT, _COUNT, borrows=True)
    def corners(false: Any, true: Any, cuts: Any, count: Any) -> Any:
        kept, x, y = np.uint64(2), false[2], true[2]
        across, up = x - false[1], y - true[1]
        for i in range(np.uint64(3), np.uint64(count)):
            next_x, next_y = false[i], true[i]
            false[kept], true[kept], cuts[kept] = x, y, cuts[i - _ONE]
            kept += np.uint64((next_x - x != across) | (next_y - y != up))
            x, y, across, up = next_x, next_y, next_x - x, next_y - y
        false[kept], true[kept], cuts[kept] = x, y, cuts[count - 1]
        return np.int64(kept) + 1

    return corners


@functools.cache
def first_least() -> Any:
    """Return the first index at which a x + b y is within `slack` of its least."""

    @kernel(array(np.float64), array(np.float64), _REAL, _REAL, _REAL, borrows=True)
    def first_least(x: Any, y: Any, a: Any, b: Any, slack: Any) -> Any:
        least, first = np.inf, np.uint64(0)
        for i in range(len(x)):
            least = simd.minimum(a * x[i] + b * y[i], least)
        while a * x[first] + b * y[first] > least + slack:
            first += _ONE
        return np.int64(first)

    return first_least

"""The points of the ROC, as a threshold falls through the scores (Fawcett 2006, algorithm 1).

`fp` and `tp` are the false and true positives: how many of each class reach the threshold.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import array, inline, kernel, scalar, type_of

_ONE = np.uint64(1)
_ZERO_OR_ONE = np.array([0.0, 1.0])
_OUT = array(np.float64, writable=True)


@functools.cache
def points(dtype: DTypeLike) -> Callable[..., int]:
    """Return a kernel that writes a point for each distinct score, and counts the points."""
    pair = type_of((0, 0))

    @kernel(array(dtype), array(dtype), pair, pair, _OUT, _OUT, _OUT, borrows=True)
    def points(
        negatives: NDArray[Any],  # (n0,) rising
        positives: NDArray[Any],  # (n1,) rising
        above: tuple[int, int],  # fp and tp before the first of these scores
        divisors: tuple[int, int],  # what turns fp and tp into rates
        fpr: NDArray[np.float64],  # (n0 + n1,) or longer, out; so are the next two
        tpr: NDArray[np.float64],
        thresholds: NDArray[np.float64],
    ) -> Any:
        i, j = np.uint64(len(negatives)), np.uint64(len(positives))  # still below the threshold
        last_fp, last_tp = above[0] + len(negatives), above[1] + len(positives)
        fp_divisor, tp_divisor = np.float64(divisors[0]), np.float64(divisors[1])
        n_points = np.uint64(0)
        previous = negatives[0] if i else positives[0]
        while i + j:
            if i and j:
                negative, positive = negatives[i - _ONE], positives[j - _ONE]
                score = simd.maximum(negative, positive)
                is_negative = np.uint64(negative > positive)
            else:
                score = negatives[i - _ONE] if i else positives[j - _ONE]
                is_negative = min(i, _ONE)
            i -= is_negative
            j -= _ONE - is_negative
            # A tie overwrites the point before it.
            n_points += np.uint64((score != previous) | (n_points == 0))
            fpr[n_points - _ONE] = (last_fp - np.int64(i)) / fp_divisor
            tpr[n_points - _ONE] = (last_tp - np.int64(j)) / tp_divisor
            thresholds[n_points - _ONE] = score
            previous = score
        return np.int64(n_points)

    return points


@inline
def weight_if_positive(weight: Any, index: Any, n_negatives: int) -> Any:
    """Return `weight` or zero, in a form that never compiles to a branch."""
    return weight * _ZERO_OR_ONE[np.uint64(index >= n_negatives)]


@functools.cache
def weighted_points(dtype: DTypeLike, weight_dtype: DTypeLike) -> Callable[..., int]:
    """Return a kernel like `points` that writes sums of weights, and skips weights of zero."""
    inputs = array(dtype), scalar(np.int64), array(np.int64), array(weight_dtype)

    @kernel(*inputs, scalar(np.float64), _OUT, _OUT, _OUT, borrows=True)
    def weighted_points(
        scores: NDArray[Any],  # (n,)
        n_negatives: int,
        order: NDArray[np.int64],  # (n,) the indices that sort the scores
        weights: NDArray[Any],  # (n,)
        scale: float,  # multiplies each weight
        fps: NDArray[np.float64],  # (n,) or longer, out; so are the next two
        tps: NDArray[np.float64],
        thresholds: NDArray[np.float64],
    ) -> Any:
        fp = tp = 0.0
        n_points, previous = np.uint64(0), scores[0]
        for index in order[::-1]:
            score, weight = scores[np.uint64(index)], np.float64(weights[np.uint64(index)])
            if weight == 0:
                continue
            weight *= scale
            positive_weight = weight_if_positive(weight, index, n_negatives)
            fp += weight - positive_weight
            tp += positive_weight
            n_points += np.uint64((score != previous) | (n_points == 0))
            fps[n_points - _ONE] = fp
            tps[n_points - _ONE] = tp
            thresholds[n_points - _ONE] = score
            previous = score
        return np.int64(n_points)

    return weighted_points


@functools.cache
def drop_intermediate() -> Callable[..., int]:
    """Return a kernel that drops each point after the second that is midway between its neighbours.

    It works in place, and returns how many points are left.
    """

    @kernel(_OUT, _OUT, _OUT, scalar(np.int64), borrows=True)
    def drop_intermediate(
        fps: NDArray[np.float64],  # (n_points,) or longer; so are the next two
        tps: NDArray[np.float64],
        thresholds: NDArray[np.float64],
        n_points: int,  # at least 3
    ) -> Any:
        n_kept = np.uint64(2)
        fp, tp = fps[2], tps[2]
        fp_step, tp_step = fp - fps[1], tp - tps[1]
        for i in range(np.uint64(3), np.uint64(n_points)):
            next_fp, next_tp = fps[i], tps[i]
            # Always write the point. Unless the steps to it and from it differ, it is overwritten.
            fps[n_kept], tps[n_kept], thresholds[n_kept] = fp, tp, thresholds[i - _ONE]
            n_kept += np.uint64((next_fp - fp != fp_step) | (next_tp - tp != tp_step))
            fp_step, tp_step = next_fp - fp, next_tp - tp
            fp, tp = next_fp, next_tp
        fps[n_kept], tps[n_kept], thresholds[n_kept] = fp, tp, thresholds[n_points - 1]
        return np.int64(n_kept) + 1

    return drop_intermediate


@functools.cache
def precision_sum() -> Callable[..., float]:
    """Return a kernel that sums, along a curve, each step in tp times tp / (tp + fp)."""

    @kernel(array(np.float64), array(np.float64), borrows=True)
    def precision_sum(fps: NDArray[np.float64], tps: NDArray[np.float64]) -> float:
        total = 0.0
        for i in range(_ONE, np.uint64(len(tps))):
            if tps[i] > 0:
                total += (tps[i] - tps[i - _ONE]) * (tps[i] / (tps[i] + fps[i]))
        return total

    return precision_sum


@functools.cache
def precisions_of_positives(dtype: DTypeLike) -> Callable[..., float]:
    """Return a kernel that sums tp / (tp + fp) with each positive's score as the threshold."""

    @kernel(array(dtype), array(np.int64), scalar(np.int64), scalar(np.int64), borrows=True)
    def precisions_of_positives(
        positives: NDArray[Any],  # (n1,) rising, n1 > 0
        twice_below: NDArray[np.int64],  # (n1,) twice the negatives below each
        last_fp: int,  # fp and tp at a threshold under all these scores
        last_tp: int,
    ) -> float:
        total, tp, previous = 0.0, last_tp, positives[0]
        for i in range(len(positives)):
            tp = last_tp - i if positives[i] != previous else tp
            total += tp / (tp + last_fp - (twice_below[i] >> 1))
            previous = positives[i]
        return total

    return precisions_of_positives

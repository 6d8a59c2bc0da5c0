"""Mann and Whitney's U, doubled, from sorted scores."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import array, kernel, scalar
from fastinfer._kernels.roc.curve import weight_if_positive

_BLOCK = 8  # scores of each class in a step of the merge: one vector of float64


@functools.cache
def twice_u(dtype: DTypeLike, with_placements: bool, strict: bool = False) -> Callable[..., int]:
    """Return a kernel that sums 2 #{a < x} + #{a = x} over each x in `b`; if `strict`, no ties.

    It merges blocks: compare a block of each array in all pairs, then leave the block that ends
    lower. The blocks of `a` already left lie wholly below the next block of `b`.
    """

    @kernel(array(dtype), array(dtype), array(np.int64, writable=True), borrows=True)
    def twice_u(
        a: NDArray[Any],  # (m,) rising
        b: NDArray[Any],  # (n,) rising
        placements: NDArray[np.int64],  # (n,) out: the terms of the sum, if `with_placements`
    ) -> Any:
        zero = simd.iota(np.int64, _BLOCK) * 0
        block_counts = lane_totals = zero
        i = j = tie_end = 0
        while i + _BLOCK <= len(a) and j + _BLOCK <= len(b):
            block = simd.load_like(zero, b, j)
            # Counting in floats stops the compiler from chaining all the additions in one line.
            below = at_most = simd.splat(0.0)
            for k in range(_BLOCK):
                other = a[np.uint64(i + k)]
                below = simd.select(block > other, below + 1, below)
                at_most = simd.select(block >= other, at_most + 1, at_most)
            block_counts += simd.convert(below + (below if strict else at_most), np.int64)
            a_last, b_last = a[np.uint64(i + _BLOCK - 1)], b[np.uint64(j + _BLOCK - 1)]
            if not strict and a_last == b_last:  # the tie may run on beyond this block of a
                tie_end = max(tie_end, i + _BLOCK)
                while tie_end < len(a) and a[np.uint64(tie_end)] == b_last:
                    tie_end += 1
                block_counts += simd.select(block == b_last, tie_end - i - _BLOCK, zero)
            if with_placements:
                simd.store(placements, j, block_counts)
            # Without a branch: if b's block is done, add its counts and start the next from 2 i.
            b_is_done = int(a_last >= b_last)
            done_mask = -b_is_done
            finished = block_counts & done_mask
            lane_totals += finished
            block_counts += ((2 * i) & done_mask) - finished
            i += _BLOCK * (1 - b_is_done)
            j += _BLOCK * b_is_done

        # A plain merge takes the rest of b, from the start of its unfinished block.
        total, n_below = simd.total(lane_totals), i
        while n_below > 0 and j < len(b) and a[n_below - 1] >= b[j]:
            n_below -= 1
        n_at_most = n_below
        for k in range(j, len(b)):
            score = b[np.uint64(k)]
            while n_below < len(a) and a[np.uint64(n_below)] < score:
                n_below += 1
            n_at_most = max(n_below, n_at_most)
            while not strict and n_at_most < len(a) and a[np.uint64(n_at_most)] <= score:
                n_at_most += 1
            total += n_below + n_at_most
            if with_placements:
                placements[np.uint64(k)] = n_below + n_at_most
        return total

    return twice_u


@functools.cache
def weighted_twice_u(dtype: DTypeLike, weight_dtype: DTypeLike) -> Callable[..., float]:
    """Return a kernel for twice the area under the curve of true against false positives' weight.

    Each distinct score adds a trapezoid (Fawcett 2006, algorithm 2). The last is cut at `max_fp`.
    """
    real = scalar(np.float64)

    @kernel(
        array(dtype),
        scalar(np.int64),
        array(np.int64),
        array(weight_dtype),
        real,
        real,
        borrows=True,
    )
    def weighted_twice_u(
        scores: NDArray[Any],  # (n,)
        n_negatives: int,
        order: NDArray[np.int64],  # (n,) the indices that sort the scores
        weights: NDArray[Any],  # (n,)
        scale: float,  # multiplies each weight
        max_fp: float,  # in scaled weight; may be infinite
    ) -> float:
        twice_area = tp = tp_above = fp_tied = 0.0
        fp_left = max_fp
        previous = scores[order[-1]]
        for index in order[::-1]:
            score, weight = scores[np.uint64(index)], weights[np.uint64(index)] * scale
            if score != previous:
                if fp_tied > fp_left:
                    break
                twice_area += fp_tied * (tp + tp_above)
                fp_left -= fp_tied
                previous, tp_above, fp_tied = score, tp, 0.0
            positive_weight = weight_if_positive(weight, index, n_negatives)
            fp_tied += weight - positive_weight
            tp += positive_weight
        if fp_tied > fp_left:
            rise = (tp - tp_above) * (fp_left / fp_tied)
            return twice_area + fp_left * (2 * tp_above + rise)
        return twice_area + fp_tied * (tp + tp_above)

    return weighted_twice_u

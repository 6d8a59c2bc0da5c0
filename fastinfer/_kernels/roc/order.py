"""What surrounds `np.sort`: dealing scores into bins and classes, and sorting with an index."""

import functools
from typing import Any

import numpy as np

from fastinfer._kernels.core.jit import array, borrowing, inline, kernel, scalar, type_of
from fastinfer._kernels.core.simd import prefetch

_MAGNITUDE = (1 << 63) - 1
_RUN = 256
_ONE = np.uint64(1)


def _optional(dtype: Any, writable: bool = False) -> Any:
    return type_of(None) if dtype is None else array(dtype, writable=writable)


@inline
def _ordered_bits(x: Any, tiny: Any) -> Any:
    """Return an integer that never falls as x rises: the bits of |x|, less `tiny`, signed."""
    bits = np.float64(x).view(np.int64)
    magnitude = max((bits & _MAGNITUDE) - tiny, 0)
    return -magnitude if bits < 0 else magnitude


@borrowing
def split_by_marks(scores: Any, marks: Any, out: Any, payload: Any, moved: Any) -> Any:
    """Copy the unmarked scores to the front of `out` and the marked ones to its back.

    Return how many are unmarked, or -1 if a score is NaN. A payload moves in the same way.
    """
    front, last = np.uint64(0), np.uint64(len(scores) - 1)
    for i in range(len(scores)):
        # Writing to both ends needs no branch: the wrong one is overwritten later.
        back = last - np.uint64(i) + front
        out[front] = out[back] = scores[i]
        if payload is not None:
            moved[front] = moved[back] = payload[i]
        front += np.uint64(marks[i] == 0)
    missing = False
    for i in range(len(scores)):
        missing |= scores[i] != scores[i]
    return -1 if missing else np.int64(front)


@functools.cache
def split(dtype: Any, payload_dtype: Any) -> Any:
    loads = _optional(payload_dtype), _optional(payload_dtype, writable=True)

    @kernel(array(dtype), array(np.uint8), array(dtype, writable=True), *loads, borrows=True)
    def split(scores: Any, marks: Any, out: Any, payload: Any, moved: Any) -> Any:
        return split_by_marks(scores, marks, out, payload, moved)

    return split


@functools.cache
def mark(dtype: Any) -> Any:
    """Mark the greater of two labels. Return both, rising, and whether there is a third or NaN."""

    @kernel(array(dtype), array(np.uint8, writable=True), borrows=True)
    def mark(labels: Any, marks: Any) -> Any:
        first = second = labels[0]
        for i in range(len(labels)):
            if labels[i] != first:
                second = labels[i]
                break
        low, high = (first, second) if first < second else (second, first)
        others = False
        for i in range(len(labels)):
            marks[i] = labels[i] == high
            others |= (labels[i] != high) & (labels[i] != low)
        return low, high, others

    return mark


@functools.cache
def cells(dtype: Any) -> Any:
    """Map scores to cells of a grid that is even in their logarithm; tell whether one is NaN."""

    @kernel(array(dtype), array(np.int64), array(np.uint32, writable=True), borrows=True)
    def cells(scores: Any, grid: Any, out: Any) -> Any:
        tiny, low, high, shift = grid[0], grid[1], grid[2], np.uint64(grid[3])
        missing = False
        for i in range(len(scores)):
            key = min(max(_ordered_bits(scores[i], tiny), low), high)
            out[i] = (np.uint64(key) - np.uint64(low)) >> shift
            missing |= scores[i] != scores[i]
        return missing

    return cells


@functools.cache
def refine(dtype: Any, edge_dtype: Any) -> Any:
    """Turn cells into slots: twice the number of edges at or below the score, plus its mark.

    `table` holds a lower bound for each cell. Each of `strides` is one step of a binary search,
    taken for all scores in turn so that no step waits for the one before.
    """
    indices = array(np.uint32)

    @kernel(
        array(dtype),
        array(np.uint8),
        array(edge_dtype),
        indices,
        indices,
        array(np.uint32, writable=True),
        borrows=True,
    )
    def refine(scores: Any, marks: Any, edges: Any, table: Any, strides: Any, slots: Any) -> None:
        for i in range(len(scores)):
            slots[i] = table[slots[i]]
        for stride in strides:
            for i in range(len(scores)):
                probe = min(np.uint64(slots[i]) + np.uint64(stride), np.uint64(len(edges)))
                passed = np.uint64(edges[probe - _ONE] <= scores[i])
                slots[i] += passed * (probe - np.uint64(slots[i]))
        for i in range(len(scores)):
            slots[i] = 2 * slots[i] + (marks[i] != 0)

    return refine


@borrowing
def _share_a_bin(slots: Any) -> Any:
    """Tell a run of sorted or tied scores, where each step through memory waits for the last."""
    differences = slots[0] ^ slots[-1]
    for i in range(len(slots) if differences < 2 else 0):
        differences |= slots[i] ^ slots[0]
    return differences < 2


@functools.cache
def tally(weight_dtype: Any) -> Any:
    """Add each score's weight to its slot, or 1 if there is no `weight_dtype`."""
    weighted = weight_dtype is not None

    @kernel(
        array(np.uint32), _optional(weight_dtype), array(np.float64, writable=True), borrows=True
    )
    def tally(slots: Any, weights: Any, counts: Any) -> None:
        for start in range(0, len(slots), _RUN):
            run = slots[start : start + _RUN]
            if not weighted and _share_a_bin(run):
                marked = 0
                for i in range(len(run)):
                    marked += run[i] & 1
                counts[run[0] & ~1] += len(run) - marked
                counts[run[0] | 1] += marked
                continue
            for i in range(len(run)):
                counts[run[i]] += weights[np.uint64(start + i)] if weighted else 1.0

    return tally


@functools.cache
def scatter(dtype: Any) -> Any:
    """Append each value to its slot, whose next free place in `out` is in `cursors`."""

    @kernel(
        array(dtype),
        array(np.uint32),
        array(np.int64, writable=True),
        array(dtype, writable=True),
        borrows=True,
    )
    def scatter(values: Any, slots: Any, cursors: Any, out: Any) -> None:
        for start in range(0, len(slots), _RUN):
            run, moving = slots[start : start + _RUN], values[start:]
            if _share_a_bin(run):
                plain, marked = cursors[run[0] & ~1], cursors[run[0] | 1]
                for i in range(len(run)):
                    mark = np.int64(run[i] & 1)
                    out[np.uint64(plain + (marked - plain & -mark))] = moving[i]
                    plain, marked = plain + 1 - mark, marked + mark
                cursors[run[0] & ~1], cursors[run[0] | 1] = plain, marked
                continue
            for i in range(len(run)):
                at = cursors[run[i]]
                cursors[run[i]] = at + 1
                out[np.uint64(at)] = moving[i]
                prefetch(out, at + 16)  # the processor cannot follow this many streams

    return scatter


@functools.cache
def pack(dtype: Any) -> Any:
    """Make sort keys: the leading bits of each score, then its index under `index_mask`.

    Tell whether they rise already, as those of equal scores do.
    """

    @kernel(array(dtype), scalar(np.int64), array(np.int64, writable=True), borrows=True)
    def pack(scores: Any, index_mask: Any, keys: Any) -> Any:
        for i in range(len(scores)):
            keys[i] = (_ordered_bits(scores[i], 0) & ~index_mask) | i
        rising = 1
        while rising < len(keys) and keys[rising - 1] < keys[rising]:
            rising += 1
        return rising == len(keys)

    return pack


@functools.cache
def unpack(dtype: Any) -> Any:
    """Reduce sorted keys to indices, and order the scores that agree in their leading bits.

    Such scores are few, so insertion does it; if they prove many, give up and return False.
    """

    @kernel(array(dtype), scalar(np.int64), array(np.int64, writable=True), borrows=True)
    def unpack(scores: Any, index_mask: Any, keys: Any) -> Any:
        budget = 2 * len(keys)
        greatest = scores[keys[0] & index_mask]
        for i in range(len(keys)):
            keys[i] = index = keys[i] & index_mask
            score = scores[np.uint64(index)]
            if score >= greatest:
                greatest = score
                continue
            at = i
            while at > 0 and scores[keys[at - 1]] > score:
                keys[at] = keys[at - 1]
                at -= 1
            keys[at] = index
            budget -= i - at
            if budget < 0:
                return False
        return True

    return unpack


@functools.cache
def greatest_weight(dtype: Any) -> Any:
    """Return the greatest weight; the result is not finite if any is negative, NaN or infinite."""

    @kernel(array(dtype), borrows=True)
    def greatest_weight(weights: Any) -> Any:
        top = np.uint64(0)
        for i in range(len(weights)):
            top = max(top, np.float64(weights[i] + 0.0).view(np.uint64))
        return np.uint64(top).view(np.float64) if top <= np.uint64(_MAGNITUDE) else np.nan

    return greatest_weight

"""What surrounds `np.sort`: dealing scores into bins and classes, and sorting with an index."""

import functools
from typing import Any

import numpy as np

from fastinfer._kernels.jit import array, inline, kernel, scalar
from fastinfer._kernels.simd import prefetch

_MAGNITUDE = (1 << 63) - 1
_ONE = np.uint64(1)


@inline
def _ordered_bits(x: Any, tiny: Any) -> Any:
    """Return an integer that never falls as x rises: the bits of |x|, less `tiny`, signed."""
    bits = np.float64(x).view(np.int64)
    magnitude = max((bits & _MAGNITUDE) - tiny, 0)
    return -magnitude if bits < 0 else magnitude


@functools.cache
def split(dtype: Any, copying: bool) -> Any:
    """Count the unmarked scores, or return -1 if a score is NaN.

    If `copying`, those go to the front of `out`, and the marked ones to its back.
    """

    @kernel(array(dtype), array(np.uint8), array(dtype, writable=copying))
    def split(scores: Any, marks: Any, out: Any) -> Any:
        front, last = np.uint64(0), np.uint64(len(scores) - 1)
        for i in range(len(scores)):
            if copying:
                # Writing to both ends needs no branch: the wrong one is overwritten later.
                out[front] = out[last - np.uint64(i) + front] = scores[i]
            front += np.uint64(marks[i] == 0)
        missing = False
        for i in range(len(scores)):
            missing |= scores[i] != scores[i]
        return -1 if missing else np.int64(front)

    return split


@functools.cache
def mark(dtype: Any) -> Any:
    """Mark the greatest label; return how many labels are neither that nor the least."""

    @kernel(array(dtype), array(np.uint8, writable=True))
    def mark(labels: Any, marks: Any) -> Any:
        low = high = labels[0]
        for i in range(len(labels)):
            low, high = min(low, labels[i]), max(high, labels[i])
        others = 0
        for i in range(len(labels)):
            marks[i] = labels[i] == high
            others += (labels[i] != high) & (labels[i] != low)
        return others

    return mark


@functools.cache
def cells(dtype: Any) -> Any:
    """Map scores to cells of a grid that is even in their logarithm; tell whether one is NaN."""

    @kernel(array(dtype), array(np.int64), array(np.uint32, writable=True))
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


@functools.cache
def tally() -> Any:
    @kernel(array(np.uint32), array(np.int64, writable=True))
    def tally(slots: Any, counts: Any) -> None:
        for i in range(len(slots)):
            counts[slots[i]] += 1

    return tally


@functools.cache
def scatter(dtype: Any) -> Any:
    """Append each value to its slot, whose next free place in `out` is in `cursors`."""

    @kernel(
        array(dtype),
        array(np.uint32),
        array(np.int64, writable=True),
        array(dtype, writable=True),
    )
    def scatter(values: Any, slots: Any, cursors: Any, out: Any) -> None:
        for i in range(len(slots)):
            slot = slots[i]
            at = cursors[slot]
            cursors[slot] = at + 1
            out[np.uint64(at)] = values[i]
            prefetch(out, at + 16)  # the processor cannot follow this many streams

    return scatter


@functools.cache
def pack(dtype: Any) -> Any:
    """Make sort keys: the leading bits of each score, then its index under `index_mask`."""

    @kernel(array(dtype), scalar(np.int64), array(np.int64, writable=True))
    def pack(scores: Any, index_mask: Any, keys: Any) -> None:
        for i in range(len(scores)):
            keys[i] = (_ordered_bits(scores[i], 0) & ~index_mask) | i

    return pack


@functools.cache
def unpack(dtype: Any) -> Any:
    """Reduce sorted keys to indices, and order the scores that agree in their leading bits.

    Such scores are few, so insertion does it; if they prove many, give up and return False.
    """

    @kernel(array(dtype), scalar(np.int64), array(np.int64, writable=True))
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

    @kernel(array(dtype))
    def greatest_weight(weights: Any) -> Any:
        top = np.uint64(0)
        for i in range(len(weights)):
            top = max(top, np.float64(weights[i] + 0.0).view(np.uint64))
        return np.uint64(top).view(np.float64) if top <= np.uint64(_MAGNITUDE) else np.nan

    return greatest_weight

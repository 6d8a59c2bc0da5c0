"""Separate scores by class, and by bin and class as in a sample sort.

A score's slot is twice its bin, plus 1 if it is a positive. In `is_positive`, any nonzero byte
means True.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer._kernels.core.jit import array, borrowing, inline, kernel, type_of
from fastinfer._kernels.core.simd import prefetch

_MAGNITUDE_BITS = (1 << 63) - 1
_RUN = 256  # slots tested at once for a common bin: more cost less to test, but pass less often
_PREFETCH_ITEMS = 16  # a cache line or two ahead
_ONE = np.uint64(1)


def _optional(dtype: DTypeLike | None, writable: bool = False) -> Any:
    return type_of(None) if dtype is None else array(dtype, writable=writable)


@inline
def monotone_bits(x: Any, origin: int) -> Any:
    """Return sign(x) max(bits(|x|) - origin, 0): an integer that never falls as x rises."""
    bits = np.float64(x).view(np.int64)
    magnitude: Any = max((bits & _MAGNITUDE_BITS) - origin, 0)
    return -magnitude if bits < 0 else magnitude


@functools.cache
def binarize(dtype: DTypeLike) -> Callable[..., tuple[Any, Any, bool]]:
    """Return a kernel that flags the greater of two labels as positive.

    It returns the lesser label, the greater, and whether there is a third or a NaN.
    """

    @kernel(array(dtype), array(np.uint8, writable=True), borrows=True)
    def binarize(
        labels: NDArray[Any],  # (n,), n > 0
        is_positive: NDArray[np.uint8],  # (n,) or longer, out
    ) -> tuple[Any, Any, bool]:
        first = second = labels[0]
        for i in range(len(labels)):
            if labels[i] != first:
                second = labels[i]
                break
        low, high = (first, second) if first < second else (second, first)
        has_third = False
        for i in range(len(labels)):
            is_positive[i] = labels[i] == high
            has_third |= (labels[i] != high) & (labels[i] != low)
        return low, high, has_third

    return binarize


@borrowing
def copy_by_class(
    scores: NDArray[Any],  # (n,)
    is_positive: NDArray[np.uint8],  # (n,)
    payload: Any,  # (n,) values that move with the scores, or None
    scores_out: NDArray[Any],  # (n,)
    payload_out: Any,  # (n,), or None
) -> Any:
    """Copy the negatives to the front and the positives to the back.

    Return the number of negatives, or -1 if a score is NaN.
    """
    front, last = np.uint64(0), np.uint64(len(scores) - 1)
    for i in range(len(scores)):
        # Writing to both ends needs no branch: the wrong one is overwritten later.
        back = last - np.uint64(i) + front
        scores_out[front] = scores_out[back] = scores[i]
        if payload is not None:
            payload_out[front] = payload_out[back] = payload[i]
        front += np.uint64(is_positive[i] == 0)
    has_nan = False
    for i in range(len(scores)):
        has_nan |= scores[i] != scores[i]
    return -1 if has_nan else np.int64(front)


@functools.cache
def split_by_class(dtype: DTypeLike, payload_dtype: DTypeLike | None) -> Callable[..., int]:
    """Return `copy_by_class` as a kernel."""

    @kernel(
        array(dtype),
        array(np.uint8),
        _optional(payload_dtype),
        array(dtype, writable=True),
        _optional(payload_dtype, writable=True),
        borrows=True,
    )
    def split_by_class(
        scores: Any, is_positive: Any, payload: Any, scores_out: Any, payload_out: Any
    ) -> Any:
        return copy_by_class(scores, is_positive, payload, scores_out, payload_out)

    return split_by_class


@functools.cache
def grid_cells(dtype: DTypeLike) -> Callable[..., bool]:
    """Return a kernel that maps scores to a logarithmic grid, and tells whether one is NaN.

    cell = (clip(monotone_bits(score, origin), low, high) - low) >> shift.
    """

    @kernel(array(dtype), array(np.int64), array(np.uint32, writable=True), borrows=True)
    def grid_cells(
        scores: NDArray[Any],  # (n,)
        grid: NDArray[np.int64],  # origin, low, high, shift
        cells: NDArray[np.uint32],  # (n,) out
    ) -> bool:
        origin, low, high, shift = grid[0], grid[1], grid[2], np.uint64(grid[3])
        has_nan = False
        for i in range(len(scores)):
            key = min(max(monotone_bits(scores[i], origin), low), high)
            cells[i] = (np.uint64(key) - np.uint64(low)) >> shift
            has_nan |= scores[i] != scores[i]
        return has_nan

    return grid_cells


@functools.cache
def cells_to_slots(dtype: DTypeLike, edge_dtype: DTypeLike) -> Callable[..., None]:
    """Return a kernel that finds each score's bin: the number of edges at or below it.

    Each step of the binary search is taken for all scores in turn, so that none waits for the last.
    """

    @kernel(
        array(dtype),
        array(np.uint8),
        array(edge_dtype),
        array(np.uint32),
        array(np.uint32),
        array(np.uint32, writable=True),
        borrows=True,
    )
    def cells_to_slots(
        scores: NDArray[Any],  # (n,)
        is_positive: NDArray[np.uint8],  # (n,)
        edges: NDArray[Any],  # (n_edges,) rising
        edges_below: NDArray[np.uint32],  # (n_cells,) the number of edges in lower cells
        strides: NDArray[np.uint32],  # falling powers of two: the steps of the search
        slots: NDArray[np.uint32],  # (n,) in: cells; out: slots
    ) -> None:
        for i in range(len(scores)):
            slots[i] = edges_below[slots[i]]
        for stride in strides:
            for i in range(len(scores)):
                probe = min(np.uint64(slots[i]) + np.uint64(stride), np.uint64(len(edges)))
                is_reached = np.uint64(edges[probe - _ONE] <= scores[i])
                slots[i] += is_reached * (probe - np.uint64(slots[i]))
        for i in range(len(scores)):
            slots[i] = 2 * slots[i] + (is_positive[i] != 0)

    return cells_to_slots


@borrowing
def _in_one_bin(slots: NDArray[np.uint32]) -> Any:
    """Tell whether the slots differ only in their class, as those of sorted or tied scores do.

    The callers then count in registers, since each update of one address waits for the last.
    """
    differing_bits = slots[0] ^ slots[-1]
    if differing_bits > 1:
        return False
    for i in range(len(slots)):
        differing_bits |= slots[i] ^ slots[0]
    return differing_bits <= 1


@functools.cache
def histogram(weight_dtype: DTypeLike | None) -> Callable[..., None]:
    """Return a kernel that adds each score's weight, or else 1, to the count of its slot."""
    weighted = weight_dtype is not None

    @kernel(
        array(np.uint32), _optional(weight_dtype), array(np.float64, writable=True), borrows=True
    )
    def histogram(
        slots: NDArray[np.uint32],  # (n,)
        weights: Any,  # (n,), or None
        counts: NDArray[np.float64],  # (n_slots,) updated
    ) -> None:
        for start in range(0, len(slots), _RUN):
            run = slots[start : start + _RUN]
            if not weighted and _in_one_bin(run):
                n_positives = 0
                for i in range(len(run)):
                    n_positives += run[i] & 1
                counts[run[0] & ~1] += len(run) - n_positives
                counts[run[0] | 1] += n_positives
                continue
            for i in range(len(run)):
                counts[run[i]] += weights[np.uint64(start + i)] if weighted else 1.0

    return histogram


@functools.cache
def scatter(dtype: DTypeLike) -> Callable[..., None]:
    """Return a kernel that appends each value to the stretch of `out` that its slot owns."""

    @kernel(
        array(dtype),
        array(np.uint32),
        array(np.int64, writable=True),
        array(dtype, writable=True),
        borrows=True,
    )
    def scatter(
        values: NDArray[Any],  # (n,)
        slots: NDArray[np.uint32],  # (n,)
        cursors: NDArray[np.int64],  # (n_slots,) each slot's next free index in `out`; updated
        out: NDArray[Any],
    ) -> None:
        for start in range(0, len(slots), _RUN):
            run, run_values = slots[start : start + _RUN], values[start:]
            if _in_one_bin(run):
                negative_slot, positive_slot = run[0] & ~1, run[0] | 1
                next_negative, next_positive = cursors[negative_slot], cursors[positive_slot]
                for i in range(len(run)):
                    is_positive = np.int64(run[i] & 1)
                    # A mask picks the cursor, since a branch on the class is unpredictable.
                    position = next_negative + ((next_positive - next_negative) & -is_positive)
                    out[np.uint64(position)] = run_values[i]
                    next_negative += 1 - is_positive
                    next_positive += is_positive
                cursors[negative_slot], cursors[positive_slot] = next_negative, next_positive
                continue
            for i in range(len(run)):
                position = cursors[run[i]]
                cursors[run[i]] = position + 1
                out[np.uint64(position)] = run_values[i]
                prefetch(out, position + _PREFETCH_ITEMS)  # too many streams for the processor

    return scatter

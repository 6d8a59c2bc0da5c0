"""Cut a sample by score into pieces that fit the cache and can be judged on separate threads."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import buckets, order, sums
from fastinfer.roc._bins import Bins
from fastinfer.roc._labels import CHUNK
from fastinfer.roc._piece import NOTHING, Piece
from fastinfer.roc._sample import Sample

R = TypeVar("R")

ONE_PIECE = 1 << 18  # up to this many scores, cutting costs more than it saves
PIECE = 1 << 15
# How many scores make a task for a thread: a few milliseconds of sorting, or of lighter work.
SORTING, COUNTING = 3 << 17, 1 << 21
_MAX_PIECES = 2048
_HUGE_PIECE = 1 << 23  # ties can make one, and it would hold up Ctrl-C
_PROBES_PER_PIECE = 16
_PAGE_ITEMS = 1 << 14  # finer than a huge page


def area_at_once(sample: Sample) -> float | None:
    """Return the whole area of a short sample, mostly by one kernel; or None if it takes pieces."""
    size, dtype, weights, scale = sample.size, sample.dtype, sample.weights, sample.weight_scale
    if size > ONE_PIECE or dtype.kind != "f":
        return None
    if weights is None:
        kernel, extra = buckets.twice_wins(dtype), NOTHING
    else:
        kernel, extra = buckets.twice_wins(dtype, weights.dtype), weights
    wins, false, true, negatives, copy = kernel(
        sample.scores(), sample.labels.marks(), 0, extra, scale
    )
    if copy is not None:
        moved = copy[size:].view(extra.dtype)[: len(extra)]
        piece = Piece(copy.view(dtype)[:size], negatives, moved)
        piece.crowded = True
        wins = piece.twice_wins() if weights is None else piece.weighted_wins(scale)
    return min(wins / (2 * false * true), 1.0) if wins >= 0 and false * true else None


class Pieces:
    """The pieces of a sample, from the highest scores down. Both classes must be present.

    In that order they lie end to end, and so do their payloads, in `payload`.
    """

    def __init__(
        self, sample: Sample, workers: int | None, payload: Array | None = None, whole: int = 1
    ) -> None:
        """`whole` multiplies the size up to which there is one piece."""
        if sample.size <= whole * ONE_PIECE:
            self.workers = 1 if workers is None else _parallel.worker_count(workers)
            last = _split(sample, payload)
            self.payload, self.pieces = last.payload, [last]
        else:
            self.workers = _parallel.worker_count(workers)
            self.payload, self.pieces = _deal(sample, payload, self.workers)
            last = self.pieces[-1]
        self.negatives = last.false_above + last.negatives
        self.positives = sample.size - self.negatives
        if not 0 < self.negatives < sample.size:
            sample.require_classes(self.negatives, self.positives)

    def map(self, work: Callable[[Piece], R], task: int, stop: int | None = None) -> Iterator[R]:
        """Yield ``work(piece)`` for the pieces before `stop`, `task` scores to a thread's task."""
        pieces, size = self.pieces[:stop], self.negatives + self.positives
        if size <= ONE_PIECE:
            return map(work, pieces)
        if max(len(piece.scores) for piece in self.pieces) > _HUGE_PIECE:
            return (piece.interruptibly(work) for piece in pieces)
        return _parallel.in_tasks(work, pieces, task * len(self.pieces) // size, self.workers)

    def sizes(self, scale: float) -> list[tuple[float, float]]:
        """Return each piece's negatives and positives: their number, or their scaled weight."""
        if not len(self.payload):
            return [(piece.negatives, piece.positives) for piece in self.pieces]
        weigh = sums.weights(self.payload.dtype)
        return [weigh(piece.payload, piece.negatives, scale) for piece in self.pieces]


def _split(sample: Sample, payload: Array | None) -> Piece:
    """Return the whole sample as one piece."""
    out = np.empty(sample.size, sample.dtype)
    moved = None if payload is None else np.empty(sample.size, payload.dtype)
    split = order.split(sample.dtype, None if payload is None else payload.dtype)
    negatives = split(sample.scores(), sample.labels.marks(), out, payload, moved)
    if negatives < 0:
        sample.refuse_nan()
    return Piece(out, negatives, NOTHING if moved is None else moved)


def _deal(sample: Sample, payload: Array | None, workers: int) -> tuple[Array, list[Piece]]:
    """Count what each chunk has for each piece and class, then copy it straight there."""
    bins = Bins(_quantiles(sample), slack=2)
    chunks = _parallel.spans(sample.size, CHUNK)
    tallies = np.zeros((len(chunks), bins.slot_count))
    scores = np.empty(sample.size, sample.dtype)
    moved = NOTHING if payload is None else np.empty_like(payload)

    def count(k: int) -> None:
        slots = bins.slots(sample, sample.scores(chunks[k]), chunks[k])
        order.tally(None)(slots, None, tallies[k])
        # Touch the pages now, or the first `copy` would fault in all of them and hold up Ctrl-C.
        scores[chunks[k]][::_PAGE_ITEMS] = moved[chunks[k]][::_PAGE_ITEMS] = 0

    def copy(k: int) -> None:
        values = sample.scores(chunks[k])
        slots = bins.slots(sample, values, chunks[k])
        if payload is not None:
            order.scatter(moved.dtype)(payload[chunks[k]], slots, cursors[k].copy(), moved)
        order.scatter(sample.dtype)(values, slots, cursors[k], scores)

    list(_parallel.in_tasks(count, range(len(chunks)), COUNTING // CHUNK, workers))
    cursors = tallies.astype(np.int64)
    counts = cursors.sum(axis=0).reshape(-1, 2)[::-1]
    starts = (counts.cumsum().reshape(-1, 2) - counts)[::-1].ravel()
    cursors[:] = cursors.cumsum(axis=0) - cursors + starts
    list(_parallel.in_tasks(copy, range(len(chunks)), COUNTING // CHUNK, workers))

    pieces, false, true, all_negatives = [], 0, 0, int(counts[:, 0].sum())
    for negatives, positives in counts.tolist():
        if negatives + positives:
            rows = slice(false + true, false + true + negatives + positives)
            pieces.append(piece := Piece(scores[rows], negatives, moved[rows]))
            piece.false_above, piece.true_above = false, true
            false, true = false + negatives, true + positives
            piece.false_below = all_negatives - false
    return moved, pieces


def _quantiles(sample: Sample) -> Array:
    """Estimate edges that cut the scores evenly; a poor estimate costs only time."""
    probes = min(-(-sample.size // PIECE), _MAX_PIECES) * _PROBES_PER_PIECE
    values = np.sort(sample.scores(slice(None, None, sample.size // probes | 1)))
    if values[-1] != values[-1]:
        sample.refuse_nan()
    return np.unique(values[_PROBES_PER_PIECE // 2 :: _PROBES_PER_PIECE])

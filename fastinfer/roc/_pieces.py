"""Cut a sample by score into pieces that fit the cache and can be sorted on separate threads."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import order
from fastinfer.roc._bins import Bins
from fastinfer.roc._sample import CHUNK, Sample

R = TypeVar("R")

ONE_PIECE = 1 << 18  # up to this many scores, cutting costs more than it saves
ONE_THREAD = 3 << 18  # and up to this many, so does handing pieces to threads
PIECE = 1 << 15
_MAX_PIECES = 2048
_PROBES_PER_PIECE = 16
_PIECES_PER_TASK = 8
_PAGE_ITEMS = 1 << 14  # finer than a huge page


class Piece(NamedTuple):
    """The scores in one interval; ties share a piece.

    With no payload they are a private copy, negatives first, for `sort`. With one they may be the
    user's own, for `argsort`, and `marks` tells the classes apart.
    """

    scores: Array
    negatives: int
    false_below: int  # the negatives in lower pieces
    true_below: int
    marks: Array
    payload: Array

    def sort(self) -> tuple[Array, Array]:
        """Sort each class in place, and return the two."""
        negatives, positives = self.scores[: self.negatives], self.scores[self.negatives :]
        negatives.sort()
        positives.sort()
        return negatives, positives

    def argsort(self) -> Array:
        """Sort keys that hold the index, which is several times faster than `np.argsort`."""
        scores = self.scores
        keys = np.empty(len(scores), np.int64)
        index_mask = (1 << len(scores).bit_length()) - 1
        order.pack(scores.dtype)(scores, index_mask, keys)
        keys.sort()
        return keys if order.unpack(scores.dtype)(scores, index_mask, keys) else scores.argsort()


_NOTHING = np.empty(0)


class Pieces:
    """The pieces of a sample, from the lowest scores up. Both classes must be present."""

    def __init__(self, sample: Sample, workers: int | None, payload: Array | None = None) -> None:
        if sample.size <= ONE_PIECE:
            if workers is not None:
                _parallel.worker_count(workers)
            self.workers = 1
            self.pieces = [split(sample, payload)]
        else:
            threads = _parallel.worker_count(workers)
            self.workers = threads if sample.size > ONE_THREAD else 1
            self.pieces = _deal(sample, payload, self.workers)
        top = self.pieces[-1]
        self.negatives = top.false_below + top.negatives
        self.positives = sample.size - self.negatives
        sample.require_classes(self.negatives, self.positives)

    def map(self, work: Callable[[Piece], R], *, falling: bool = False) -> Iterator[R]:
        """Yield ``work(piece)`` for each piece, in order."""
        pieces = self.pieces[::-1] if falling else self.pieces
        if self.workers == 1:
            return map(work, pieces)
        tasks = [pieces[span] for span in _parallel.spans(len(pieces), _PIECES_PER_TASK)]
        done = _parallel.ordered_map(lambda task: [*map(work, task)], tasks, self.workers)
        return itertools.chain.from_iterable(done)


def split(sample: Sample, payload: Array | None) -> Piece:
    """Return the whole sample as one piece."""
    scores, marks = sample.scores(), sample.marks()
    out = np.empty(sample.size, sample.dtype) if payload is None else scores
    negatives = order.split(sample.dtype, payload is None)(scores, marks, out)
    if negatives < 0:
        sample.refuse_nan()
    return Piece(out, negatives, 0, 0, marks, _NOTHING if payload is None else payload)


def _deal(sample: Sample, payload: Array | None, workers: int) -> list[Piece]:
    """Count what each chunk has for each piece and class, then copy it straight there."""
    bins = Bins(_quantiles(sample), slack=2)
    chunks = _parallel.spans(sample.size, CHUNK)
    cursors = np.zeros((len(chunks), bins.slot_count), np.int64)
    scores = np.empty(sample.size, sample.dtype)
    moved = _NOTHING if payload is None else np.empty_like(payload)
    marks = np.ones(len(moved), np.uint8)

    def read(k: int) -> tuple[Array, Array]:
        values = sample.scores(chunks[k])
        slots = bins.slots(values, sample.marks(chunks[k]))
        return (values, slots) if slots is not None else sample.refuse_nan()

    def count(k: int) -> None:
        order.tally()(read(k)[1], cursors[k])
        # Touch the pages now, or the first `copy` would fault in all of them and hold up Ctrl-C.
        scores[chunks[k]][::_PAGE_ITEMS] = moved[chunks[k]][::_PAGE_ITEMS] = 0

    def copy(k: int) -> None:
        values, slots = read(k)
        if payload is not None:
            order.scatter(moved.dtype)(payload[chunks[k]], slots, cursors[k].copy(), moved)
        order.scatter(sample.dtype)(values, slots, cursors[k], scores)

    _parallel.run(count, range(len(chunks)), workers)
    counts = cursors.sum(axis=0)
    cursors[:] = cursors.cumsum(axis=0) - cursors + (counts.cumsum() - counts)
    _parallel.run(copy, range(len(chunks)), workers)

    pieces, false, true = [], 0, 0
    for negatives, positives in counts.reshape(-1, 2).tolist():
        if negatives + positives:
            rows = slice(false + true, false + true + negatives + positives)
            marks[rows][:negatives] = 0
            pieces.append(Piece(scores[rows], negatives, false, true, marks[rows], moved[rows]))
            false, true = false + negatives, true + positives
    return pieces


def _quantiles(sample: Sample) -> Array:
    """Estimate edges that cut the scores evenly; a poor estimate costs only time."""
    probes = min(-(-sample.size // PIECE), _MAX_PIECES) * _PROBES_PER_PIECE
    values = np.sort(sample.scores(slice(None, None, sample.size // probes | 1)))
    if values[-1] != values[-1]:
        sample.refuse_nan()
    return np.unique(values[_PROBES_PER_PIECE // 2 :: _PROBES_PER_PIECE])

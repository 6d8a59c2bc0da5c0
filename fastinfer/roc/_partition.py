"""Partition the data by score, as a sample sort does, into parts that fit the cache.

Equal scores share a part. So each part gives its own stretch of the ROC, on any thread, from its
scores and the counts above it.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import class_sums, partition
from fastinfer.roc import _sizes
from fastinfer.roc._bin_search import BinSearch
from fastinfer.roc._inputs import LabelledScores
from fastinfer.roc._ordering import argsort, select

R = TypeVar("R")

EMPTY = np.empty(0, np.int64)
_MAX_PARTS = 2048  # each takes two streams of writes, which must all stay in the cache
_OVERSAMPLING = 16  # scores probed for each splitter: more give evener parts, at a longer sort
_MAX_KEPT_SLOTS = 3 << 20  # 12 MB; for more scores the slots are found twice, to save memory
_PAGE_STRIDE = 1 << 14  # in scores; less than a huge page
_TEMPORARIES = 6  # arrays of float64, as long as the scores, that a call may hold at once
_OPERATIONS_PER_SCORE = 250  # an upper estimate, for `_parallel.interruptibly`


class Cut(NamedTuple):
    """A negative's score, and how many of each class in its part are above it and equal to it."""

    score: Any
    fp_above: int
    fp_tied: int
    tp_above: int
    tp_tied: int


@dataclasses.dataclass
class Part:
    """A private copy of the scores in one interval: the negatives, and then the positives."""

    scores: Array
    n_negatives: int
    payload: Array  # a value that moves with each score, such as its weight; or `EMPTY`
    negatives_above: int = 0  # these three count the scores in other parts
    positives_above: int = 0
    negatives_below: int = 0

    @property
    def n_positives(self) -> int:
        return len(self.scores) - self.n_negatives

    @property
    def start(self) -> int:
        """The index of the first score, if all the parts lie end to end."""
        return self.negatives_above + self.positives_above

    def sort(self) -> tuple[Array, Array]:
        """Sort each class in place, with its payload; return the negatives and the positives."""
        negatives, positives = slice(self.n_negatives), slice(self.n_negatives, None)
        for rows in negatives, positives:
            scores, payload = self.scores[rows], self.payload[rows]
            if len(payload):
                order = argsort(scores)
                scores[:], payload[:] = scores.take(order), payload.take(order)
            else:
                scores.sort()
        return self.scores[negatives], self.scores[positives]

    def cut(self, false_alarms: int) -> Cut:
        """Move the greatest `false_alarms` negatives last, and cut at the next greatest."""
        negatives, positives = self.scores[: self.n_negatives], self.scores[self.n_negatives :]
        index = self.n_negatives - 1 - false_alarms
        select(negatives, index)
        score = negatives[index]
        return Cut(
            score,
            fp_above=int(np.count_nonzero(negatives[index:] > score)),
            fp_tied=int(np.count_nonzero(negatives == score)),
            tp_above=int(np.count_nonzero(positives > score)),
            tp_tied=int(np.count_nonzero(positives == score)),
        )

    def interruptibly(self, work: Callable[["Part"], R]) -> R:
        """Return ``work(self)``, answering Ctrl-C however many scores are tied."""
        return _parallel.interruptibly(lambda: work(self), _OPERATIONS_PER_SCORE * len(self.scores))


class Partition:
    """The `parts` of the data, from the highest scores down.

    `payload` has a value for each score. The attribute of that name holds the parts' payloads, end
    to end.
    """

    def __init__(
        self,
        data: LabelledScores,
        workers: int | None,
        payload: Array | None = None,
        max_single_part: int | None = None,
    ) -> None:
        self.workers = _parallel.worker_count(workers)
        if data.size <= (max_single_part or _sizes.MAX_SINGLE_PART):
            _keep_heap(data.size)
            self.parts = [_split_by_class(data, payload)]
            self.payload = self.parts[0].payload
        else:
            self.parts, self.payload = _split_by_score(data, payload, self.workers)
        self.n_negatives = self.parts[-1].negatives_above + self.parts[-1].n_negatives
        self.n_positives = data.size - self.n_negatives
        data.require_classes(self.n_negatives, self.n_positives)

    def map(
        self, work: Callable[[Part], R], task_size: int, which: slice = slice(None)
    ) -> Iterator[R]:
        """Yield ``work(part)`` for `which` parts, `task_size` scores to a task."""
        parts = self.parts[which]
        if max(len(part.scores) for part in self.parts) > _sizes.MAX_UNINTERRUPTED_PART:
            return (part.interruptibly(work) for part in parts)
        parts_per_task = task_size * len(self.parts) // (self.n_negatives + self.n_positives)
        return _parallel.in_tasks(work, parts, parts_per_task, self.workers)

    def class_totals(self, scale: float) -> list[tuple[float, float]]:
        """Return each part's negatives and positives: their number, or their scaled weight."""
        if not len(self.payload):
            return [(part.n_negatives, part.n_positives) for part in self.parts]
        total_weights = class_sums.total_weights(self.payload.dtype)
        return [total_weights(part.payload, part.n_negatives, scale) for part in self.parts]


def _keep_heap(n_scores: int) -> None:
    """Stop glibc from returning a call's temporaries to the system, to fault them in again.

    It trims its heap once that has twice as much free as the largest block that was ever freed. So
    free one block, untouched, as large as all the temporaries together.
    """
    np.empty(min(n_scores, _sizes.MAX_SINGLE_PART) * _TEMPORARIES)


def _split_by_class(data: LabelledScores, payload: Array | None) -> Part:
    """Return all the data as one part."""
    scores = np.empty(data.size, data.dtype)
    moved = None if payload is None else np.empty(data.size, payload.dtype)
    split = partition.split_by_class(data.dtype, None if payload is None else payload.dtype)
    n_negatives = split(data.scores(), data.labels.is_positive(), payload, scores, moved)
    if n_negatives < 0:
        data.refuse_nan()
    return Part(scores, n_negatives, EMPTY if moved is None else moved)


def _split_by_score(
    data: LabelledScores, payload: Array | None, workers: int
) -> tuple[list[Part], Array]:
    """Count what each chunk has for each part and class, then copy it straight there."""
    bins = BinSearch(_splitters(data), skipped_stride=2)  # parts need not be even, only in order
    chunks = _parallel.spans(data.size, _sizes.CHUNK)
    histograms = np.zeros((len(chunks), bins.n_slots))
    scores = np.empty(data.size, data.dtype)
    moved = EMPTY if payload is None else np.empty_like(payload)
    kept_slots: dict[int, Array] = {}

    def count(k: int) -> None:
        rows = chunks[k]
        slots = bins.slots(data, data.scores(rows), rows)
        partition.histogram(None)(slots, None, histograms[k])
        if data.size <= _MAX_KEPT_SLOTS:
            kept_slots[k] = slots
        # Touch the pages now, or the first `copy` would fault in all of them and hold up Ctrl-C.
        scores[rows][::_PAGE_STRIDE] = 0
        moved[rows][::_PAGE_STRIDE] = 0

    def copy(k: int) -> None:
        rows = chunks[k]
        values = data.scores(rows)
        slots = kept_slots[k] if kept_slots else bins.slots(data, values, rows)
        if payload is not None:
            partition.scatter(moved.dtype)(payload[rows], slots, cursors[k].copy(), moved)
        partition.scatter(data.dtype)(values, slots, cursors[k], scores)

    chunks_per_task = _sizes.COUNTING_TASK // _sizes.CHUNK
    list(_parallel.in_tasks(count, range(len(chunks)), chunks_per_task, workers))
    counts = histograms.astype(np.int64)  # (chunks, slots)
    part_sizes = counts.sum(axis=0).reshape(-1, 2)[::-1]  # (parts, classes), from the top
    part_starts = part_sizes.cumsum().reshape(-1, 2) - part_sizes
    in_earlier_chunks = counts.cumsum(axis=0) - counts
    cursors = part_starts[::-1].ravel() + in_earlier_chunks
    list(_parallel.in_tasks(copy, range(len(chunks)), chunks_per_task, workers))
    return _as_parts(scores, moved, part_sizes), moved


def _as_parts(scores: Array, payload: Array, part_sizes: Array) -> list[Part]:
    """Return views of the parts that are not empty, given the size of each class in each."""
    parts = []
    negatives_above = positives_above = 0
    negatives_below = int(part_sizes[:, 0].sum())
    for n_negatives, n_positives in part_sizes.tolist():
        if n_negatives + n_positives == 0:
            continue
        start = negatives_above + positives_above
        rows = slice(start, start + n_negatives + n_positives)
        negatives_below -= n_negatives
        elsewhere = negatives_above, positives_above, negatives_below
        parts.append(Part(scores[rows], n_negatives, payload[rows], *elsewhere))
        negatives_above += n_negatives
        positives_above += n_positives
    return parts


def _splitters(data: LabelledScores) -> Array:
    """Estimate quantiles that cut the scores evenly; a poor estimate costs only time."""
    n_parts = min(math.ceil(data.size / _sizes.PART), _MAX_PARTS)
    step = (data.size // (n_parts * _OVERSAMPLING)) | 1  # odd, so as not to follow a pattern
    probes = np.sort(data.scores(slice(None, None, step)))
    if np.isnan(probes[-1]):
        data.refuse_nan()
    return np.unique(probes[_OVERSAMPLING // 2 :: _OVERSAMPLING])

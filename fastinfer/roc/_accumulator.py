"""The ROC of a stream, at fixed thresholds."""

import functools
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import order, sums
from fastinfer.roc._bins import Bins
from fastinfer.roc._labels import CHUNK
from fastinfer.roc._pieces import COUNTING
from fastinfer.roc._sample import Sample, checked_weights, column

MAX_THRESHOLDS = 10_000_000
_NO_COUNTS = np.empty(0)


class ROCAccumulator:
    """Count how many scores of each class reach each of `thresholds`, in constant memory.

    The rates at those thresholds are exact, however the stream is cut into batches or shared among
    accumulators. A batch may hold one class, or nothing. Accumulators pickle.

    >>> acc = ROCAccumulator([0.3, 0.6])
    >>> _ = acc.update([0, 0], [0.1, 0.4]).update([1, 1], [0.35, 0.8])
    >>> [values.tolist() for values in acc.curve()]
    [[0.0, 0.0, 0.5, 1.0], [0.0, 0.5, 1.0, 1.0], [inf, 0.6, 0.3, -inf]]
    """

    def __init__(self, thresholds: ArrayLike, *, pos_label: Any = None) -> None:
        edges = column(thresholds, "thresholds")
        if not 1 <= len(edges) <= MAX_THRESHOLDS:
            raise ValueError(
                f"thresholds must hold from 1 to {MAX_THRESHOLDS} values, not {len(edges)}"
            )
        if edges.dtype.kind in "iu" and edges.max() < 1 << 63:
            edges = edges.astype(np.int64)
        else:
            edges = _checks.array(edges, "thresholds", dtype=np.float64, scan=False)
            _checks.finite(edges, "thresholds", allow_inf=True)
        self._bins = Bins(np.unique(edges))
        self._pos_label = pos_label
        # A histogram for each label, since which is the greater may show only in a later batch.
        self._counts: dict[Any, Array] = {}

    @property
    def thresholds(self) -> Array:
        """The distinct thresholds, rising."""
        return self._bins.edges.copy()

    def update(
        self,
        y_true: ArrayLike,
        y_score: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        workers: int | None = None,
    ) -> Self:
        """Add a batch of labels and scores."""
        labels, scores = column(y_true, "y_true"), column(y_score, "y_score")
        threads = _parallel.worker_count(workers)
        if not len(labels) and not len(scores):
            if sample_weight is not None:
                checked_weights(sample_weight, labels)
            return self
        sample = Sample(labels, scores, sample_weight, self._pos_label)
        size = self._bins.slot_count

        def count(chunks: list[slice]) -> Array:
            counts = np.zeros(size)
            for rows in chunks:
                values = sample.scores(rows)
                if sample.levels is not None:
                    values = sample.levels[values].astype(np.float64)
                slots = self._bins.slots(sample, values, rows)
                if sample.weights is None:
                    order.tally(None)(slots, None, counts)
                else:
                    order.tally(sample.weights.dtype)(slots, sample.weights[rows], counts)
            return counts

        chunks = _parallel.spans(sample.size, CHUNK)
        task = max(COUNTING, size) // CHUNK  # long enough to repay its own histogram
        if len(chunks) < 2 * task:
            total = count(chunks)
        else:
            shares = [chunks[span] for span in _parallel.spans(len(chunks), task)]
            with np.errstate(over="ignore"):
                total = functools.reduce(np.add, _parallel.ordered_map(count, shares, threads))
        classes = sample.labels.classes() if self._pos_label is None else [False, True]
        halves = (total[::2], total[1::2]) if len(classes) == 2 else (total[::2] + total[1::2],)
        return self._add(dict(zip(classes, halves, strict=True)))

    def merge(self, other: "ROCAccumulator") -> Self:
        """Add the counts of another accumulator with the same thresholds, which stays as it is."""
        _checks.instance(other, "other", ROCAccumulator)
        ours, theirs = self._bins.edges, other._bins.edges
        if len(ours) != len(theirs) or np.count_nonzero(ours != theirs):
            raise ValueError(
                f"other must have the same thresholds: {other.thresholds} is not {self.thresholds}"
            )
        if self._pos_label != other._pos_label:
            raise ValueError(
                f"other must have pos_label {self._pos_label!r}, not {other._pos_label!r}"
            )
        return self._add(other._counts)

    def curve(self) -> tuple[Array, Array, Array]:
        """Return (fpr, tpr, thresholds) as `roc_curve` does.

        If a score fell below every threshold, a last point, (1, 1) at -inf, closes the curve.
        """
        histograms = [self._counts[label] for label in sorted(self._counts)]
        edges = self._bins.edges
        fpr, tpr, cuts = (np.empty(len(edges) + 2) for _ in range(3))
        if len(histograms) < 2 or not all(map(sums.rates(), histograms, (fpr, tpr))):
            raise ValueError("y_true must hold both classes, but has had at most one class so far")
        cuts[0], cuts[1:-1], cuts[-1] = np.inf, edges[::-1], -np.inf
        stop = None if histograms[0][0] or histograms[1][0] else -1
        return fpr[:stop], tpr[:stop], cuts[:stop]

    def auc(self) -> float:
        """Return the area under `curve`: scores between the same thresholds count as tied."""
        fpr, tpr, _ = self.curve()
        return float(np.trapezoid(tpr, fpr))

    def __repr__(self) -> str:
        count = sum(values.sum() for values in self._counts.values())
        return f"<ROCAccumulator of {count:.12g} scores at {len(self._bins.edges)} thresholds>"

    def _add(self, counts: dict[Any, Array]) -> Self:
        labels = sorted({*self._counts, *counts})
        if len(labels) > 2:
            raise ValueError(
                f"y_true must hold two classes over all batches, not {labels}; "
                "give pos_label to set one against the rest"
            )
        totals = self._counts.copy()
        for label, values in counts.items():
            total = totals[label] = np.array(values)
            if not sums.add()(self._counts.get(label, _NO_COUNTS), total):
                raise ValueError("the sum of sample_weight overflows; divide it by a constant")
        self._counts = totals
        return self

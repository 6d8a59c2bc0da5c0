"""The ROC of a stream, at fixed thresholds."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import order
from fastinfer.roc._bins import Bins
from fastinfer.roc._sample import CHUNK, Sample, checked_weights, column, numeric_classes

MAX_THRESHOLDS = 10_000_000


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
        threads = _parallel.worker_count(workers)
        labels, scores = column(y_true, "y_true"), column(y_score, "y_score")
        _checks.same_length(y_true=labels, y_score=scores)
        if not len(labels):
            if sample_weight is not None:
                checked_weights(sample_weight, labels)
            return self
        classes: list[Any] = [False, True]
        if self._pos_label is None:
            classes = sorted(numeric_classes(labels))
        positive = classes[-1] if self._pos_label is None else self._pos_label
        sample = Sample(labels, scores, sample_weight, positive)
        size = self._bins.slot_count

        def count(rows: slice) -> Array:
            values = sample.scores(rows)
            if sample.levels is not None:
                values = sample.levels[values].astype(np.float64)
            slots = self._bins.slots(values, sample.marks(rows))
            if slots is None:
                sample.refuse_nan()
            if sample.weights is not None:
                return np.bincount(slots, sample.weights[rows], size)
            counts = np.zeros(size, np.int64)
            order.tally()(slots, counts)
            return counts

        chunks = _parallel.spans(sample.size, max(CHUNK, size))
        total = sum(_parallel.ordered_map(count, chunks, threads), np.zeros(size))
        return self._add(dict(zip(classes[::-1], (total[1::2], total[::2]), strict=False)))

    def merge(self, other: "ROCAccumulator") -> Self:
        """Add the counts of another accumulator with the same thresholds, which stays as it is."""
        _checks.instance(other, "other", ROCAccumulator)
        if not np.array_equal(self._bins.edges, other._bins.edges):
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
        sums = [np.append(0, self._counts[label][::-1].cumsum()) for label in sorted(self._counts)]
        if len(sums) < 2 or not (sums[0][-1] and sums[1][-1]):
            raise ValueError("y_true must hold both classes, but has had at most one class so far")
        stop = None if any(counts[0] for counts in self._counts.values()) else -1
        fpr, tpr = (values[:stop] / values[-1] for values in sums)
        return fpr, tpr, np.concatenate([[np.inf], self._bins.edges[::-1], [-np.inf]])[:stop]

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
        with np.errstate(over="ignore"):
            totals = {k: np.add(self._counts.get(k, 0), counts.get(k, 0)) for k in labels}
            if any(values.sum() == np.inf for values in totals.values()):
                raise ValueError("the sum of sample_weight overflows; divide it by a constant")
        self._counts = totals
        return self

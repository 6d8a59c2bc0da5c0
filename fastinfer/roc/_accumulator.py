"""The ROC of a stream, at fixed thresholds."""

import functools
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import partition
from fastinfer._stored import State, Stored
from fastinfer.roc import _sizes
from fastinfer.roc._bin_search import BinSearch
from fastinfer.roc._inputs import LabelledScores, checked_weights, column

MAX_THRESHOLDS = 10_000_000


class ROCAccumulator(Stored):
    """The ROC of a stream at fixed thresholds, in constant memory.

    It keeps a histogram of each class's scores. The rates at the thresholds are exact, however the
    stream is cut into batches or shared among accumulators. Accumulators pickle.

    Parameters
    ----------
    thresholds : array_like of shape (m,)
        From 1 to 10,000,000 thresholds, in any order. A score at or above one is positive.
    pos_label : scalar, optional
        The positive label. Given that, every other label is negative.

    References
    ----------
    T. Fawcett, "An introduction to ROC analysis", Pattern Recognition Letters 27, 2006.

    Examples
    --------
    >>> from fastinfer.roc import ROCAccumulator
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
        self._bins = BinSearch(np.unique(edges))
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
        """Add a batch of labels and scores. It may hold one class, or nothing.

        Parameters
        ----------
        y_true : array_like of shape (n,)
            The labels. Without `pos_label`, all batches together must hold two numbers, of which
            the greater is positive.
        y_score : array_like of shape (n,)
            Real scores, higher for a positive. Infinities are valid, and NaN is not.
        sample_weight : array_like of shape (n,), optional
            Finite weights, none of them negative. By default each is 1.
        workers : int, optional
            The number of threads; by default, one for each core. It never changes the result.

        Returns
        -------
        ROCAccumulator
            This accumulator.

        Examples
        --------
        >>> from fastinfer.roc import ROCAccumulator
        >>> ROCAccumulator([0.5]).update([0, 1, 1], [0.2, 0.4, 0.9])
        <ROCAccumulator of 3 scores at 1 thresholds>
        """
        labels, scores = column(y_true, "y_true"), column(y_score, "y_score")
        threads = _parallel.worker_count(workers)
        if not len(labels) and not len(scores):
            if sample_weight is not None:
                checked_weights(sample_weight, labels)
            return self
        data = LabelledScores(labels, scores, sample_weight, self._pos_label)
        counts = self._count_slots(data, threads)
        negatives, positives = counts[::2], counts[1::2]
        classes = data.labels.classes() if self._pos_label is None else [False, True]
        if len(classes) == 1:
            return self._add({classes[0]: negatives + positives})
        return self._add({classes[0]: negatives, classes[1]: positives})

    def merge(self, other: "ROCAccumulator") -> Self:
        """Add the counts of another accumulator.

        Parameters
        ----------
        other : ROCAccumulator
            One with the same thresholds and `pos_label`. It stays as it is.

        Returns
        -------
        ROCAccumulator
            This accumulator.

        Examples
        --------
        >>> from fastinfer.roc import ROCAccumulator
        >>> first, second = ROCAccumulator([0.5]), ROCAccumulator([0.5])
        >>> first.update([0], [0.2]).merge(second.update([1], [0.9])).auc()
        1.0
        """
        _checks.instance(other, "other", ROCAccumulator)
        ours, theirs = self._bins.edges, other._bins.edges
        if not np.array_equal(ours, theirs):
            raise ValueError(
                f"other must have the same thresholds: {other.thresholds} is not {self.thresholds}"
            )
        if self._pos_label != other._pos_label:
            raise ValueError(
                f"other must have pos_label {self._pos_label!r}, not {other._pos_label!r}"
            )
        return self._add(other._counts)

    def curve(self) -> tuple[Array, Array, Array]:
        """Return the curve so far, as `roc_curve` does. Both classes must have been seen.

        Returns
        -------
        fpr, tpr : ndarray of shape (n_points,)
            The false- and true-positive rates, which rise from 0 to 1.
        thresholds : ndarray of shape (n_points,)
            Infinity, and then the thresholds, falling. If a score fell below them all, a last
            point, (1, 1) at -inf, closes the curve.

        Examples
        --------
        >>> from fastinfer.roc import ROCAccumulator
        >>> fpr, tpr, _ = ROCAccumulator([0.5]).update([0, 1, 1], [0.2, 0.4, 0.9]).curve()
        >>> fpr.tolist(), tpr.tolist()
        ([0.0, 0.0, 1.0], [0.0, 0.5, 1.0])
        """
        # The bins from the top down, so that their running sums are the false and true positives.
        histograms = [self._counts[label][::-1] for label in sorted(self._counts)]
        sums = [histogram.cumsum() for histogram in histograms]
        if len(sums) < 2 or not (sums[0][-1] and sums[1][-1]):
            raise ValueError("y_true must hold both classes, but has had at most one class so far")
        fpr, tpr = (np.concatenate([[0.0], counts / counts[-1]]) for counts in sums)
        thresholds = np.concatenate([[np.inf], self._bins.edges[::-1], [-np.inf]])
        if histograms[0][-1] or histograms[1][-1]:
            return fpr, tpr, thresholds
        return fpr[:-1], tpr[:-1], thresholds[:-1]

    def auc(self) -> float:
        """Return the area under `curve`, by the trapezoidal rule.

        Returns
        -------
        float
            The AUC, with scores between the same two thresholds counted as tied.

        Examples
        --------
        >>> from fastinfer.roc import ROCAccumulator
        >>> ROCAccumulator([0.5]).update([0, 1, 1], [0.2, 0.4, 0.9]).auc()
        0.75
        """
        fpr, tpr, _ = self.curve()
        return float(np.trapezoid(tpr, fpr))

    def __repr__(self) -> str:
        count = sum(values.sum() for values in self._counts.values())
        return f"<ROCAccumulator of {count:.12g} scores at {len(self._bins.edges)} thresholds>"

    def _to_state(self) -> State:
        """Store ``counts[k, b]``: the weight of `labels[k]` that reaches exactly b thresholds.

        With a `pos_label`, the labels are False and True.
        """
        state = super()._to_state()
        del state["_bins"], state["_counts"], state["_pos_label"]
        labels = sorted(self._counts)
        counts = np.array([self._counts[label] for label in labels])
        return state | {
            "thresholds": self.thresholds,
            "pos_label": self._pos_label,
            "labels": labels,
            "counts": counts.reshape(len(labels), len(self._bins.edges) + 1),
        }

    def _from_state(self, state: State) -> None:
        self._bins = BinSearch(np.array(state.pop("thresholds")))
        self._pos_label = state.pop("pos_label")
        self._counts = dict(zip(state.pop("labels"), state.pop("counts"), strict=True))
        super()._from_state(state)

    def _count_slots(self, data: LabelledScores, threads: int) -> Array:
        """Return the weight in each slot of `BinSearch`."""
        weights = data.weights
        histogram = partition.histogram(None if weights is None else weights.dtype)

        def count(chunks: list[slice]) -> Array:
            counts = np.zeros(self._bins.n_slots)
            for rows in chunks:
                scores = data.scores(rows)
                if data.levels is not None:
                    scores = data.levels[scores].astype(np.float64)
                slots = self._bins.slots(data, scores, rows)
                histogram(slots, None if weights is None else weights[rows], counts)
            return counts

        chunks = _parallel.spans(data.size, _sizes.CHUNK)
        # A task is long enough to repay its own histogram.
        chunks_per_task = max(_sizes.COUNTING_TASK, self._bins.n_slots) // _sizes.CHUNK
        if len(chunks) < 2 * chunks_per_task:
            return count(chunks)
        tasks = [chunks[span] for span in _parallel.spans(len(chunks), chunks_per_task)]
        with np.errstate(over="ignore"):  # `_add` refuses it
            return functools.reduce(np.add, _parallel.ordered_map(count, tasks, threads))

    def _add(self, counts: dict[Any, Array]) -> Self:
        """Add a histogram for each label; or raise, and change nothing."""
        labels = sorted({*self._counts, *counts})
        if len(labels) > 2:
            raise ValueError(
                f"y_true must hold two classes over all batches, not {labels}; "
                "give pos_label to set one against the rest"
            )
        totals = self._counts.copy()
        with np.errstate(over="ignore"):
            for label, histogram in counts.items():
                totals[label] = totals.get(label, 0.0) + histogram
                if totals[label].sum() == np.inf:
                    raise ValueError("the sum of sample_weight overflows; divide it by a constant")
        self._counts = totals
        return self

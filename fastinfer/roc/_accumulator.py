"""The ROC of a stream, at fixed thresholds."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._stored import State, Stored
from fastinfer.roc._bin_search import BinSearch
from fastinfer.roc._det import det_of, equal_error_of
from fastinfer.roc._inputs import LabelledScores, checked_weights, column
from fastinfer.roc._neyman_pearson import FalseAlarmLimit
from fastinfer.roc._operating_point import EqualErrorRate, OperatingPoint
from fastinfer.roc._precision_recall import average_precision_of, precision_recall_of
from fastinfer.roc._sweep import Counts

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
        self._weighted = False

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
            the greater is positive. For scores of noise alone, give zeros.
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
        counts = self._bins.histogram(data, threads)
        negatives, positives = counts[::2], counts[1::2]
        classes = data.labels.classes() if self._pos_label is None else [False, True]
        histograms = [negatives, positives] if len(classes) == 2 else [negatives + positives]
        return self._add(dict(zip(classes, histograms, strict=True)), data.weights is not None)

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
        return self._add(other._counts, other._weighted)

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
        fp, tp, thresholds = self._sweep()
        return fp / fp[-1], tp / tp[-1], thresholds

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

    def precision_recall_curve(self) -> tuple[Array, Array, Array]:
        """Return the precision and the recall so far, as `precision_recall_curve` does.

        Returns
        -------
        precision, recall : ndarray of shape (n_thresholds + 1,)
            The precision is 1 at a threshold that no score has reached.
        thresholds : ndarray of shape (n_thresholds,)
            The thresholds, rising; after -inf, if a score fell below them all.
        """
        return precision_recall_of(self._sweep())

    def average_precision(self) -> float:
        """Return the average precision so far.

        Returns
        -------
        float
            `average_precision_score`, with scores between the same two thresholds counted as tied.
        """
        return average_precision_of(self._sweep())

    def det_curve(self) -> tuple[Array, Array, Array]:
        """Return the detection error trade-off so far, as `det_curve` does.

        Returns
        -------
        fpr, fnr, thresholds : ndarray of shape (n_points,)
            The false-positive and false-negative rates at rising thresholds.
        """
        return det_of(self._sweep())

    def equal_error_rate(self) -> EqualErrorRate:
        """Return where `curve` makes false alarms and misses equally frequent.

        Returns
        -------
        EqualErrorRate
            The rate, and the threshold that brings the two rates closest.
        """
        fp, tp, _ = self._sweep()
        rate, nearest = equal_error_of(fp, tp, float(fp[-1]), float(tp[-1]))
        return EqualErrorRate(rate, self._threshold(nearest))

    def neyman_pearson(self, *, pfa: float, confidence: float | None = None) -> OperatingPoint:
        """Return the lowest of the thresholds that keeps the false-alarm rate at or under `pfa`.

        No positives are needed.

        Parameters
        ----------
        pfa : float
            The limit on the probability of false alarm, from 0 to 1.
        confidence : float, optional
            The probability that the true rate is within the limit, as in `neyman_pearson`. It needs
            scores without weights.

        Returns
        -------
        OperatingPoint
            The threshold and its rates so far; with intervals, unless there were weights.

        Examples
        --------
        >>> from fastinfer.roc import ROCAccumulator
        >>> point = ROCAccumulator([1, 2, 3]).update([0] * 4, [0, 1, 1, 2]).neyman_pearson(pfa=0.3)
        >>> point.threshold, point.pfa, point.pd
        (2, 0.25, nan)
        """
        limit = FalseAlarmLimit(pfa, confidence)
        if self._weighted and confidence is not None:
            raise ValueError("confidence needs counts of scores, but these had a sample_weight")
        fp, tp, thresholds = self._sweep(needs_positives=False)
        n0, n1 = float(fp[-1]), float(tp[-1])
        highest_rate = limit.pfa if self._weighted else limit.allowed_alarms(int(n0)) / n0
        k = int((fp / n0).searchsorted(highest_rate, "right")) - 1
        if k == 0:
            raise ValueError(
                f"no threshold is high enough for pfa={limit.pfa:g}: the highest, "
                f"{thresholds[1]:g}, has a false-alarm rate of {fp[1] / n0:.3g}"
            )
        if self._weighted:
            pd = float(tp[k]) / n1 if n1 else math.nan
            return OperatingPoint(self._threshold(k), float(fp[k]) / n0, pd)
        return limit.point(self._threshold(k), int(fp[k]), int(tp[k]), int(n0), int(n1))

    def __repr__(self) -> str:
        count = sum(values.sum() for values in self._counts.values())
        return f"<ROCAccumulator of {count:.12g} scores at {len(self._bins.edges)} thresholds>"

    def _to_state(self) -> State:
        """Store ``counts[k, b]``: the weight of `labels[k]` that reaches exactly b thresholds.

        With a `pos_label`, the labels are False and True.
        """
        state = super()._to_state()
        del state["_bins"], state["_counts"], state["_pos_label"], state["_weighted"]
        labels = sorted(self._counts)
        counts = np.array([self._counts[label] for label in labels])
        return state | {
            "thresholds": self.thresholds,
            "pos_label": self._pos_label,
            "weighted": self._weighted,
            "labels": labels,
            "counts": counts.reshape(len(labels), len(self._bins.edges) + 1),
        }

    def _from_state(self, state: State) -> None:
        self._bins = BinSearch(np.array(state.pop("thresholds")))
        self._pos_label, self._weighted = state.pop("pos_label"), state.pop("weighted")
        self._counts = dict(zip(state.pop("labels"), state.pop("counts"), strict=True))
        super()._from_state(state)

    def _sweep(self, needs_positives: bool = True) -> Counts:
        """Sum the bins from the top down. The lowest bin adds a point only if it holds a score."""
        edges, labels = self._bins.edges, sorted(self._counts)
        sums = np.zeros((2, len(edges) + 2))
        for row, label in enumerate(labels):
            is_positive = row if len(labels) == 2 else int(label > 0)
            self._counts[label][::-1].cumsum(out=sums[is_positive, 1:])
        if not sums[0, -1] or (needs_positives and not sums[1, -1]):
            absent = "positives" if sums[0, -1] else "negatives"
            raise ValueError(f"y_true must hold both classes, but has had no {absent} so far")
        thresholds = np.concatenate([[np.inf], edges[::-1], [-np.inf]])
        stop = None if any(histogram[0] for histogram in self._counts.values()) else -1
        return Counts(sums[0, :stop], sums[1, :stop], thresholds[:stop])

    def _threshold(self, point: int) -> Any:
        """Return the threshold of a point of `_sweep`, after the first."""
        edges = self._bins.edges
        if point > len(edges):
            return -math.inf
        # Unlike Python's float, NumPy's is not rounded when it is compared with float32 scores.
        return edges[-point] if edges.dtype.kind == "f" else int(edges[-point])

    def _add(self, counts: dict[Any, Array], weighted: bool) -> Self:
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
        self._counts, self._weighted = totals, self._weighted or weighted
        return self

"""Precision against recall, and the average precision."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import curve
from fastinfer.roc import _averages, _sizes
from fastinfer.roc._inputs import LabelledScores, exact_array
from fastinfer.roc._labels import BinaryLabels, distinct
from fastinfer.roc._mann_whitney import partition_to_count, twice_negatives_below
from fastinfer.roc._partition import Part
from fastinfer.roc._sweep import Counts, counts_of


def precision_recall_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    drop_intermediate: bool = False,
    workers: int | None = None,
) -> tuple[Array, Array, Array]:
    """Return the precision and the recall at each distinct score, as scikit-learn does.

    At a threshold t, precision = P(positive | score >= t) and recall = P(score >= t | positive).

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The labels. Of two numbers the greater is positive; other labels need `pos_label`.
    y_score : array_like of shape (n,)
        Real scores, higher for a positive. Infinities are valid, and NaN is not.
    pos_label : scalar, optional
        The positive label. Given that, every other label is negative.
    sample_weight : array_like of shape (n,), optional
        Finite weights, none of them negative. By default each is 1.
    drop_intermediate : bool, default False
        Keep only the ends of each run of points with the same recall.
    workers : int, optional
        The number of threads; by default, one for each core. It never changes the result.

    Returns
    -------
    precision, recall : ndarray of shape (n_thresholds + 1,)
        The recall falls from 1. The last point has a precision of 1, a recall of 0 and no
        threshold.
    thresholds : ndarray of shape (n_thresholds,)
        The thresholds, which rise.

    References
    ----------
    J. Davis and M. Goadrich, "The relationship between precision-recall and ROC curves", ICML,
    2006.

    Examples
    --------
    >>> from fastinfer.roc import precision_recall_curve
    >>> precision, recall, thresholds = precision_recall_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> precision.round(2).tolist(), recall.tolist()
    ([0.5, 0.67, 0.5, 1.0, 1.0], [1.0, 1.0, 0.5, 0.5, 0.0])
    """
    _checks.choice(drop_intermediate, "drop_intermediate", (False, True))
    data = LabelledScores(y_true, y_score, sample_weight, pos_label, may_lack="negatives")
    counts = counts_of(data, workers)
    return precision_recall_of(counts.without_level_runs(keep=2) if drop_intermediate else counts)


def average_precision_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    average: str | None = "macro",
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    workers: int | None = None,
) -> Any:
    """Return the mean, over the positives, of the precision with their score as the threshold.

    AP = sum_k (R_k - R_(k-1)) P_k over the points of `precision_recall_curve`, with no
    interpolation, as in scikit-learn.

    Parameters
    ----------
    y_true : array_like of shape (n,) or (n, K)
        The labels: two classes; or K, each set against the rest; or K binary problems in columns.
    y_score : array_like of shape (n,) or (n, K)
        Real scores, higher for a positive. There is a column for each class in sorted order, or for
        each problem. With two classes and ``average=None``, there may be one for each detector.
    average : {"macro", "weighted", "micro", "samples", None}, default "macro"
        How to combine the columns: equally, by prevalence, by pooling all entries, over a problem
        for each row, or not at all.
    pos_label : scalar, optional
        The positive label; by default, the greater of two numbers. Labels such as 1 and 2 need it,
        since scikit-learn would take the 1.
    sample_weight : array_like of shape (n,), optional
        Finite weights, none of them negative. By default each is 1.
    workers : int, optional
        The number of threads; by default, one for each core. It never changes the result.

    Returns
    -------
    float or ndarray of shape (K,)
        The average precision. With K columns and ``average=None`` there is one for each, and NaN
        where there is no positive.

    Examples
    --------
    >>> from fastinfer.roc import average_precision_score
    >>> round(average_precision_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]), 4)
    0.8333
    """
    _checks.choice(average, "average", _averages.AVERAGES)
    threads = _parallel.worker_count(workers)
    scores = exact_array(y_score, "y_score")
    if not _averages.is_table(scores, average):
        data = LabelledScores(y_true, scores, sample_weight, pos_label, may_lack="negatives")
        _refuse_ambiguous(data.labels, pos_label)
        return _average_precision(data, threads)

    def measure(is_positive: Array, values: Array, weights: Array | None) -> float:
        data = LabelledScores(is_positive, values, weights, may_lack="negatives")
        return _average_precision(data, threads)

    truth, weights = _averages.checked_table(y_true, scores, sample_weight)
    classes = distinct(truth) if truth.ndim == 1 else []
    is_binary = len(classes) <= 2 or pos_label not in (None, 1)
    if truth.ndim == 2 or (average is None and (is_binary or len(classes) != scores.shape[1])):
        labels = BinaryLabels(truth.reshape(-1), pos_label)
        _refuse_ambiguous(labels, pos_label)
        indicator = _averages.binary_indicator(labels, scores.shape)
    elif is_binary:
        raise ValueError(
            f"y_score has shape {scores.shape}: pass the positive class's column alone, or "
            "average=None for a result for each column"
        )
    else:
        indicator = _averages.class_indicator(truth, None, scores.shape[1])
    return _averages.one_vs_rest(measure, indicator, scores, weights, average)


def precision_recall_of(counts: Counts) -> tuple[Array, Array, Array]:
    """Return `precision_recall_curve`, in the memory of the `counts`."""
    fp, tp, thresholds = counts
    accepted = np.add(fp, tp, out=fp)
    n_empty = accepted.searchsorted(0, "right")  # where nothing is accepted, nothing is wrong
    np.divide(tp[n_empty:], accepted[n_empty:], out=accepted[n_empty:])
    precision, recall = accepted, np.divide(tp, tp[-1], out=tp)
    precision[:n_empty] = 1
    return precision[::-1], recall[::-1], thresholds[:0:-1]


def average_precision_of(counts: Counts) -> float:
    """Return the sum of each step in recall times the precision after it."""
    return min(curve.precision_sum()(counts.fp, counts.tp) / float(counts.tp[-1]), 1.0)


def _average_precision(data: LabelledScores, workers: int) -> float:
    if data.weights is not None:
        return average_precision_of(counts_of(data, workers))
    partition = partition_to_count(data, workers)
    return sum(partition.map(_sum_of_precisions, _sizes.SORTING_TASK)) / partition.n_positives


def _sum_of_precisions(part: Part) -> float:
    """Sum the precisions at the part's positives, without making the curve."""
    if not part.n_positives:
        return 0.0
    positives = part.scores[part.n_negatives :]
    positives.sort()
    lowest = part.negatives_above + part.n_negatives, part.positives_above + part.n_positives
    kernel = curve.precisions_of_positives(positives.dtype)
    return kernel(positives, twice_negatives_below(part), *lowest)


def _refuse_ambiguous(labels: BinaryLabels, pos_label: Any) -> None:
    classes = labels.classes() if pos_label is None else []
    if len(classes) == 2 and classes[0] == 1:
        raise ValueError(
            f"y_true holds 1 and {classes[1]}; name the positive one with pos_label, since "
            "scikit-learn's average precision takes the 1 and every call here takes the greater"
        )

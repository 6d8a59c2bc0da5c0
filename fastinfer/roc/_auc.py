"""`roc_auc_score`, for two classes or more, for groups and for columns."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer.roc import _averages
from fastinfer.roc._binary_auc import binary_auc
from fastinfer.roc._inputs import LabelledScores, exact_array
from fastinfer.roc._labels import BinaryLabels
from fastinfer.roc._many_aucs import Groups, aucs_of_rows


def roc_auc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    max_fpr: float | None = None,
    multi_class: str = "raise",
    average: str | None = "macro",
    labels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    workers: int | None = None,
) -> Any:
    """Return the area under the ROC: the chance that a positive outscores a negative.

    AUC = U / (n0 n1) for n0 negatives and n1 positives, where Mann and Whitney's U counts the pairs
    in which the positive scores higher, and half of the tied ones. With weights, a pair counts
    their product.

    Parameters
    ----------
    y_true : array_like of shape (n,) or (n, K)
        The labels. Of two numbers the greater is positive; two other labels need `pos_label`. An
        (n, K) array holds K binary problems.
    y_score : array_like of shape (n,) or (n, K)
        Real scores, higher for a positive; for K classes or problems, a column for each. With two
        classes and ``average=None``, there may be a column for each of K detectors.
    sample_weight : array_like of shape (n,), optional
        Finite weights, none of them negative. By default each is 1.
    pos_label : scalar, optional
        The positive label. Given that, every other label is negative.
    max_fpr : float, optional
        Take the area A up to this false-positive rate f, and standardise it as McClish does, to
        (1 + (A - f^2 / 2) / (f - f^2 / 2)) / 2, so that chance still gives 0.5.
    multi_class : {"raise", "ovr", "ovo"}, default "raise"
        For K classes: refuse them, set each against the rest, or take each pair (Hand and Till).
    average : {"macro", "weighted", "micro", "samples", None}, default "macro"
        How to combine several areas: equally, by prevalence, by pooling all entries, over a
        problem for each row, or not at all. "ovo" takes only the first two, and "samples" needs an
        (n, K) `y_true`.
    labels : array_like of shape (K,), optional
        The class of each column of `y_score`; by default, the classes in sorted order. "ovo" and
        the weighted average pass over a class that `y_true` lacks.
    groups : array_like of shape (n,), optional
        A number, text or date for each sample. Each group gets its own area, in the order of
        ``np.unique(groups)``.
    workers : int, optional
        The number of threads; by default, one for each core. It never changes the result.

    Returns
    -------
    float, or ndarray of shape (K,), (G,) or (G, K)
        The area; or one for each of G groups, and with ``average=None`` for each of K columns. A
        group with only one class gets NaN; so does a column, unless none has both.

    References
    ----------
    J. A. Hanley and B. J. McNeil, "The meaning and use of the area under a receiver operating
    characteristic (ROC) curve", Radiology 143, 1982.

    D. K. McClish, "Analyzing a portion of the ROC curve", Medical Decision Making 9, 1989.

    D. J. Hand and R. J. Till, "A simple generalisation of the area under the ROC curve for multiple
    class classification problems", Machine Learning 45, 2001.

    Examples
    --------
    >>> from fastinfer.roc import roc_auc_score
    >>> roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    >>> roc_auc_score([0, 1, 0, 1, 1], [1, 2, 4, 3, 5], groups=["a", "a", "b", "b", "c"]).tolist()
    [1.0, 0.0, nan]
    >>> scores = [[0.7, 0.2, 0.1], [0.2, 0.3, 0.5], [0.1, 0.4, 0.5]]
    >>> roc_auc_score(["a", "b", "c"], scores, multi_class="ovr", average=None).tolist()
    [1.0, 0.5, 0.75]
    """
    _checks.choice(multi_class, "multi_class", ("raise", "ovr", "ovo"))
    _checks.choice(average, "average", _averages.AVERAGES)
    limit = 1.0 if max_fpr is None else _checks.number(max_fpr, "max_fpr", above=0, at_most=1)
    threads = _parallel.worker_count(workers)
    scores = exact_array(y_score, "y_score")
    if not _averages.is_table(scores, average):
        data = LabelledScores(y_true, scores, sample_weight, pos_label)
        if groups is None:
            return binary_auc(data, limit, threads)
        data.labels.refuse_mistyped_pos_label()
        return Groups(groups, data.labels.is_positive()).aucs(data, limit, threads)

    def auc(is_positive: Array, values: Array, weights: Array | None) -> float:
        return binary_auc(LabelledScores(is_positive, values, weights), limit, threads)

    truth, weights = _averages.checked_table(y_true, scores, sample_weight)
    has_detectors = truth.ndim == 1 and multi_class == "raise" and average is None
    if groups is not None and not has_detectors:
        raise ValueError(
            "groups needs one column of labels in two classes, and for a table of scores "
            "average=None"
        )
    if truth.ndim == 2 or has_detectors:
        binary = BinaryLabels(truth.reshape(-1), pos_label)
        binary.refuse_mistyped_pos_label()
        indicator = _averages.binary_indicator(binary, scores.shape)
    elif multi_class == "raise" or pos_label is not None:
        raise ValueError(
            f"y_score has shape {scores.shape}: pass the positive class's column alone, or "
            "average=None for the area of each column, or set multi_class to 'ovr' or 'ovo' "
            "(without pos_label)"
        )
    else:
        indicator = _averages.class_indicator(truth, labels, scores.shape[1])
        if multi_class == "ovo":
            return _averages.one_vs_one(auc, indicator, scores, weights, average)
        _checks.choice(average, "average", ("macro", "weighted", "micro", None))
    if groups is not None:
        grouped = Groups(groups, indicator[:, 0])
        columns = (LabelledScores(indicator[:, 0], values, weights) for values in scores.T)
        return np.column_stack([grouped.aucs(data, limit, threads) for data in columns])
    of_rows = functools.partial(aucs_of_rows, max_fpr=limit, workers=threads)
    return _averages.one_vs_rest(auc, indicator, scores, weights, average, of_rows)

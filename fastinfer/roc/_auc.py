"""`roc_auc_score`, which reduces any number of classes to problems of two."""

import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer.roc._binary_auc import binary_auc
from fastinfer.roc._inputs import LabelledScores, checked_weights, column, exact_array
from fastinfer.roc._labels import distinct, matches

MAX_OVO_CLASSES = 2000
_AVERAGES = "macro", "weighted", "micro", "samples", None

# The area of one problem, from which samples are positive, their scores, and weights or None.
BinaryAUC: TypeAlias = Callable[[Array, Array, Array | None], float]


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
        Real scores, higher for a positive; for K classes or problems, a column for each.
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
        The class of each column of `y_score`; by default, the classes in sorted order.
    workers : int, optional
        The number of threads; by default, one for each core. It never changes the result.

    Returns
    -------
    float or ndarray of shape (K,)
        The area; with K columns and ``average=None``, one for each.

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
    >>> scores = [[0.7, 0.2, 0.1], [0.2, 0.3, 0.5], [0.1, 0.4, 0.5]]
    >>> roc_auc_score(["a", "b", "c"], scores, multi_class="ovr", average=None).tolist()
    [1.0, 0.5, 0.75]
    """
    _checks.choice(multi_class, "multi_class", ("raise", "ovr", "ovo"))
    _checks.choice(average, "average", _AVERAGES)
    limit = 1.0 if max_fpr is None else _checks.number(max_fpr, "max_fpr", above=0, at_most=1)
    threads = _parallel.worker_count(workers)
    scores = exact_array(y_score, "y_score")
    if scores.ndim != 2 or scores.shape[1] < 2:
        return binary_auc(LabelledScores(y_true, scores, sample_weight, pos_label), limit, threads)

    def auc(is_positive: Array, values: Array, weights: Array | None) -> float:
        return binary_auc(LabelledScores(is_positive, values, weights), limit, threads)

    truth = _checks.unmasked(y_true, "y_true")
    if scores.dtype.kind == "f":
        _checks.finite(scores, "y_score", allow_inf=True)
    if truth.shape == scores.shape:
        if truth.dtype.kind == "f":
            _checks.finite(truth, "y_true", allow_inf=True)
        entries = LabelledScores(truth.reshape(-1), scores.reshape(-1), None, pos_label)
        indicator = entries.labels.is_positive().reshape(truth.shape) != 0
        return _one_vs_rest(auc, indicator, scores, _weights(sample_weight, truth), average)
    if multi_class == "raise" or pos_label is not None:
        raise ValueError(
            f"y_score has shape {scores.shape}: pass the positive class's column alone, or "
            "set multi_class to 'ovr' or 'ovo' (without pos_label)"
        )
    truth = column(truth, "y_true")
    _checks.same_length(y_true=truth, y_score=scores)
    weights = _weights(sample_weight, truth)
    indicator = _indicator(truth, labels, scores.shape[1])
    if multi_class == "ovo":
        return _one_vs_one(auc, indicator, scores, weights, average)
    _checks.choice(average, "average", ("macro", "weighted", "micro", None))
    return _one_vs_rest(auc, indicator, scores, weights, average)


def _weights(sample_weight: ArrayLike | None, truth: Array) -> Array | None:
    if sample_weight is None:
        return None
    weights, scale = checked_weights(sample_weight, truth)
    return weights.astype(np.float64) * scale


def _indicator(truth: Array, labels: ArrayLike | None, n_classes: int) -> Array:
    """Return the (n, K) table of which sample is in which class."""
    found = distinct(truth)
    classes = sorted(found) if labels is None else list(column(labels, "labels"))
    if len(classes) != n_classes or len(set(classes)) != n_classes:
        source = "y_true" if labels is None else "labels"
        raise ValueError(
            f"{source} must hold one class for each of y_score's {n_classes} columns, "
            f"not {np.array(classes)}"
        )
    indicator = np.array([matches(truth, label) for label in classes])
    if not (known := indicator.any(axis=0)).all():
        at = _checks.first_index(~known)
        raise ValueError(f"y_true has {truth[at]} at index {at}, which is not in labels")
    if not (present := indicator.any(axis=1)).all():
        raise ValueError(f"y_true has no sample of the class {classes[present.argmin()]} in labels")
    return indicator.T


def _one_vs_rest(
    auc: BinaryAUC, indicator: Array, scores: Array, weights: Array | None, average: str | None
) -> Any:
    n_samples, n_classes = scores.shape
    if average == "micro":
        pooled_weights = None if weights is None else weights.repeat(n_classes)
        return auc(indicator.ravel(), scores.ravel(), pooled_weights)
    if average == "samples":
        areas = [auc(indicator[i], scores[i], None) for i in range(n_samples)]
        return float(np.average(areas, weights=weights))
    areas = [auc(indicator[:, k], scores[:, k], weights) for k in range(n_classes)]
    if average is None:
        return np.array(areas)
    prevalences = _class_totals(indicator, weights) if average == "weighted" else None
    return float(np.average(areas, weights=prevalences))


def _one_vs_one(
    auc: BinaryAUC, indicator: Array, scores: Array, weights: Array | None, average: str | None
) -> float:
    """Average, over ordered pairs of classes (j, k), the area of column j for j against k."""
    _checks.choice(average, "average", ("macro", "weighted"))
    n_classes = scores.shape[1]
    if n_classes > MAX_OVO_CLASSES:
        raise ValueError(
            f"multi_class='ovo' takes at most {MAX_OVO_CLASSES} classes, not {n_classes}"
        )
    rows = [np.flatnonzero(in_class) for in_class in indicator.T]
    columns_of_class = [scores[members].T.copy() for members in rows]
    totals = _class_totals(indicator, weights)
    areas, prevalences = [], []
    for j, k in itertools.permutations(range(n_classes), 2):
        values = np.concatenate([columns_of_class[k][j], columns_of_class[j][j]])
        is_positive = np.zeros(len(values), bool)
        is_positive[len(rows[k]) :] = True
        pair_weights = None if weights is None else np.append(weights[rows[k]], weights[rows[j]])
        areas.append(auc(is_positive, values, pair_weights))
        prevalences.append(totals[j] + totals[k] if average == "weighted" else 1)
    return float(np.average(areas, weights=prevalences))


def _class_totals(indicator: Array, weights: Array | None) -> list[float]:
    """Return each class's number of samples, or their weight."""
    if weights is None:
        return [in_class.sum() for in_class in indicator.T]
    return [weights[in_class].sum() for in_class in indicator.T]

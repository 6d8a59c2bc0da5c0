"""`roc_auc_score`, which reduces any number of classes to problems of two."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer.roc._binary import area
from fastinfer.roc._labels import distinct, matches
from fastinfer.roc._sample import Sample, checked_weights, column, unrounded

MAX_OVO_CLASSES = 2000
_AVERAGES = "macro", "weighted", "micro", "samples", None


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
    """Return the chance that a positive outscores a negative, a tie counting half.

    With `max_fpr` = f, the area A up to f is standardised as by McClish, to
    (1 + (A - f^2 / 2) / (f - f^2 / 2)) / 2, so that chance still gives 0.5.

    For K classes `y_score` is (N, K), its columns in the order of `labels` (by default, sorted).
    `multi_class` is ``"ovr"`` (each class against the rest) or ``"ovo"`` (each pair, as by Hand
    and Till). An (N, K) `y_true` holds K binary problems. `average` is ``"macro"``,
    ``"weighted"`` (by prevalence), ``"micro"`` (all entries pooled), ``"samples"`` (a problem per
    row) or None (an array of areas).

    >>> roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    >>> scores = [[0.7, 0.2, 0.1], [0.2, 0.3, 0.5], [0.1, 0.4, 0.5]]
    >>> roc_auc_score(["a", "b", "c"], scores, multi_class="ovr", average=None).tolist()
    [1.0, 0.5, 0.75]
    """
    _checks.choice(multi_class, "multi_class", ("raise", "ovr", "ovo"))
    _checks.choice(average, "average", _AVERAGES)
    limit = 1.0 if max_fpr is None else _checks.number(max_fpr, "max_fpr", above=0, at_most=1)
    if workers is not None:
        _parallel.worker_count(workers)
    scores = unrounded(y_score, "y_score")
    if scores.ndim != 2 or scores.shape[1] < 2:
        return area(Sample(y_true, scores, sample_weight, pos_label), limit, workers)

    truth = _checks.unmasked(y_true, "y_true")
    if scores.dtype.kind == "f":
        _checks.finite(scores, "y_score", allow_inf=True)
    if truth.shape == scores.shape:
        if truth.dtype.kind == "f":
            _checks.finite(truth, "y_true", allow_inf=True)
        marks = Sample(truth.reshape(-1), scores.reshape(-1), None, pos_label).labels.marks()
        members = marks.reshape(truth.shape) != 0
        return _each_column(
            members, scores, _weights(sample_weight, truth), average, limit, workers
        )
    if multi_class == "raise" or pos_label is not None:
        raise ValueError(
            f"y_score has shape {scores.shape}: pass the positive class's column alone, or "
            "set multi_class to 'ovr' or 'ovo' (without pos_label)"
        )
    truth = column(truth, "y_true")
    _checks.same_length(y_true=truth, y_score=scores)
    weights = _weights(sample_weight, truth)
    members = _members(truth, labels, scores.shape[1])
    if multi_class == "ovo":
        return _each_pair(members, scores, weights, average, limit, workers)
    _checks.choice(average, "average", ("macro", "weighted", "micro", None))
    return _each_column(members, scores, weights, average, limit, workers)


def _weights(sample_weight: ArrayLike | None, truth: Array) -> Array | None:
    if sample_weight is None:
        return None
    weights, scale = checked_weights(sample_weight, truth)
    return weights.astype(np.float64) * scale


def _members(truth: Array, labels: ArrayLike | None, count: int) -> Array:
    """Return the (N, K) table of which sample is in which class."""
    found = distinct(truth)
    classes = sorted(found) if labels is None else list(column(labels, "labels"))
    if len(classes) != count or len(set(classes)) != count:
        source = "y_true" if labels is None else "labels"
        raise ValueError(
            f"{source} must hold one class for each of y_score's {count} columns, "
            f"not {np.array(classes)}"
        )
    members = np.array([matches(truth, label) for label in classes])
    if not (known := members.any(axis=0)).all():
        at = _checks.first_index(~known)
        raise ValueError(f"y_true has {truth[at]} at index {at}, which is not in labels")
    if not (present := members.any(axis=1)).all():
        raise ValueError(f"y_true has no sample of the class {classes[present.argmin()]} in labels")
    return members.T


def _each_column(
    members: Array,
    scores: Array,
    weights: Array | None,
    average: str | None,
    limit: float,
    workers: int | None,
) -> Any:
    if average == "micro":
        pooled = None if weights is None else weights.repeat(scores.shape[1])
        return area(Sample(members.ravel(), scores.ravel(), pooled), limit, workers)
    if average == "samples":
        areas = [area(Sample(*row), limit, workers) for row in zip(members, scores, strict=True)]
        return float(np.average(areas, weights=weights))
    columns = zip(members.T, scores.T, strict=True)
    areas = [area(Sample(marks, values, weights), limit, workers) for marks, values in columns]
    if average is None:
        return np.array(areas)
    return float(
        np.average(areas, weights=_sizes(members, weights) if average != "macro" else None)
    )


def _each_pair(
    members: Array,
    scores: Array,
    weights: Array | None,
    average: str | None,
    limit: float,
    workers: int | None,
) -> float:
    _checks.choice(average, "average", ("macro", "weighted"))
    if (count := scores.shape[1]) > MAX_OVO_CLASSES:
        raise ValueError(f"multi_class='ovo' takes at most {MAX_OVO_CLASSES} classes, not {count}")
    rows = [np.flatnonzero(marks) for marks in members.T]
    blocks = [scores[chosen].T.copy() for chosen in rows]
    sizes = _sizes(members, weights)
    areas, shares = [], []
    for j, k in itertools.permutations(range(count), 2):
        values = np.concatenate([blocks[k][j], blocks[j][j]])
        marks = np.zeros(len(values), bool)
        marks[len(rows[k]) :] = True
        both = None if weights is None else np.append(weights[rows[k]], weights[rows[j]])
        areas.append(area(Sample(marks, values, both), limit, workers))
        shares.append(sizes[j] + sizes[k] if average == "weighted" else 1)
    return float(np.average(areas, weights=shares))


def _sizes(members: Array, weights: Array | None) -> list[float]:
    return [marks.sum() if weights is None else weights[marks].sum() for marks in members.T]

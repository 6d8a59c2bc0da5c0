"""Reduce tables of scores, and any number of classes, to problems of two classes."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer.roc import _sizes
from fastinfer.roc._inputs import MissingClassError, checked_weights, column
from fastinfer.roc._labels import BinaryLabels, distinct, matches

AVERAGES = "macro", "weighted", "micro", "samples", None
MAX_OVO_CLASSES = 2000
_COLUMNS_AT_ONCE, _ROWS_AT_ONCE = 8, 1 << 11  # of a transposition: a cache line wide

# The result of one problem, from which samples are positive, their scores, and weights or None.
Measure: TypeAlias = Callable[[Array, Array, Array | None], float]
# The same for a problem in each row of two tables, with NaN where a class is missing.
MeasureOfRows: TypeAlias = Callable[[Array, Array, Array | None], Array]


def is_table(scores: Array, average: str | None) -> bool:
    """Tell whether scores are (n, K). One column is a vector, unless each gets its own result."""
    return scores.ndim == 2 and scores.shape[1] >= (1 if average is None else 2)


def checked_table(
    y_true: ArrayLike, scores: Array, sample_weight: ArrayLike | None
) -> tuple[Array, Array | None]:
    """Return labels, in a column or in the shape of the (n, K) `scores`; and scaled weights."""
    truth = _checks.unmasked(y_true, "y_true")
    if truth.shape != scores.shape:
        truth = column(truth, "y_true")
    _checks.same_length(y_true=truth, y_score=scores)
    if not len(scores):
        raise ValueError("y_score must hold at least one row")
    for name, values in ("y_true", truth), ("y_score", scores):
        if values.dtype.kind == "f" and np.isnan(values.max()):
            _checks.finite(values, name, allow_inf=True)
    if sample_weight is None:
        return truth, None
    weights, scale = checked_weights(sample_weight, truth)
    return truth, weights.astype(np.float64) * scale


def binary_indicator(labels: BinaryLabels, shape: tuple[int, ...]) -> Array:
    """Return the (n, K) table of which samples are positive; one column of labels serves all."""
    return np.broadcast_to(labels.is_positive().reshape(shape[0], -1) != 0, shape)


def class_indicator(truth: Array, labels: ArrayLike | None, n_classes: int) -> Array:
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
    return indicator.T


def one_vs_rest(
    measure: Measure,
    indicator: Array,
    scores: Array,
    weights: Array | None,
    average: str | None,
    of_short_rows: MeasureOfRows | None = None,
) -> Any:
    """Measure each column, or each row or the whole, and combine the results as `average` says."""
    if average == "micro":
        pooled_weights = None if weights is None else weights.repeat(scores.shape[1])
        return measure(indicator.ravel(), scores.ravel(), pooled_weights)
    if average == "samples":
        indicator, scores, weights, shares = indicator.T, scores.T, None, weights
    else:
        shares = _class_totals(indicator, weights) if average == "weighted" else None
    if of_short_rows is not None and len(scores) <= _sizes.MAX_SHORT_COLUMN:
        results = of_short_rows(indicator.T, scores.T, weights)
    else:
        results = np.array([*_of_columns(measure, indicator, scores, weights)])
    if average is None and not np.isnan(results).all():
        return results
    # A problem that has no share in the average need not have a result.
    shares = np.ones(len(results)) if shares is None else shares
    counted = shares > 0 if shares.any() else np.ones(len(shares), bool)
    if (is_undefined := np.isnan(results) & counted).any() or not shares.any():
        where = "row" if average == "samples" else "column"
        raise MissingClassError(
            f"y_true must hold both classes, with weight, for {where} "
            f"{_checks.first_index(is_undefined)} of y_score"
        )
    return float(np.average(results[counted], weights=shares[counted]))


def one_vs_one(
    measure: Measure, indicator: Array, scores: Array, weights: Array | None, average: str | None
) -> float:
    """Average, over ordered pairs of classes that are present, column j for j against k."""
    _checks.choice(average, "average", ("macro", "weighted"))
    n_classes = scores.shape[1]
    if n_classes > MAX_OVO_CLASSES:
        raise ValueError(
            f"multi_class='ovo' takes at most {MAX_OVO_CLASSES} classes, not {n_classes}"
        )
    rows = [np.flatnonzero(in_class) for in_class in indicator.T]
    columns_of_class = [scores[members].T.copy() for members in rows]
    totals = _class_totals(indicator, weights)
    present = np.flatnonzero(totals).tolist()
    if len(present) < 2:
        raise MissingClassError("y_true must hold at least two classes, with weight")
    areas, prevalences = [], []
    for j, k in itertools.permutations(present, 2):
        values = np.concatenate([columns_of_class[k][j], columns_of_class[j][j]])
        is_positive = np.zeros(len(values), bool)
        is_positive[len(rows[k]) :] = True
        pair_weights = None if weights is None else np.append(weights[rows[k]], weights[rows[j]])
        areas.append(measure(is_positive, values, pair_weights))
        prevalences.append(totals[j] + totals[k] if average == "weighted" else 1)
    return float(np.average(areas, weights=prevalences))


def _of_columns(
    measure: Measure, indicator: Array, scores: Array, weights: Array | None
) -> Iterator[float]:
    for span in _parallel.spans(scores.shape[1], _COLUMNS_AT_ONCE):
        for is_positive, values in zip(indicator.T[span], _columns(scores[:, span]), strict=True):
            try:
                yield measure(is_positive, values, weights)
            except MissingClassError:
                yield math.nan


def _columns(table: Array) -> Array:
    """Return contiguous columns. Taken one by one, each would read the whole table from memory."""
    if table.strides[0] == table.itemsize:
        return table.T
    columns = np.empty(table.shape[::-1], table.dtype)
    for rows in _parallel.spans(len(table), _ROWS_AT_ONCE):
        columns[:, rows] = table[rows].T
    return columns


def _class_totals(indicator: Array, weights: Array | None) -> Array:
    """Return each class's number of samples, or their weight."""
    if weights is None:
        return np.array([np.count_nonzero(in_class) for in_class in indicator.T])
    return np.array([weights.compress(in_class).sum() for in_class in indicator.T])

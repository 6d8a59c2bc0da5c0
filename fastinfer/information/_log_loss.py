"""The mean cross-entropy of predicted probabilities."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.information import log_loss as kernels
from fastinfer._numerics.rows import kernel_layout
from fastinfer.information._entropy import real_rows

_LONG_ROW = 10  # classes; shorter rows are quicker with one in each lane
_NO_WEIGHTS = np.empty(0), 1.0  # as `_weights` returns them
_OPERATIONS_PER_TERM = 10
_SAMPLED_LABELS_PER_CLASS = 64  # more finds rarer classes, and takes longer to sort
_SUM_TOLERANCE = {"d": 1e-6, "f": 1e-4, "e": 4e-3}  # float64, float32, float16


def log_loss(
    y_true: ArrayLike,
    probabilities: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> float:
    """Return the mean of -ln P(true label), in nats.

    Parameters
    ----------
    y_true : array_like, shape (N,) or (N, K)
        The true labels. Labels 0, 1, ... number the columns of `probabilities`; others take the
        columns in sorted order, if all occur. A matrix holds one-hot or soft labels.
    probabilities : array_like, shape (N, K) or (N,)
        A column for each class, or the probability of the second of two. Rows must sum to 1
        within 1e-6 (1e-4 in float32, 4e-3 in float16).
    sample_weight : array_like, shape (N,), optional
        Weights of at least 0, not all 0.
    labels : array_like, shape (K,), optional
        The class of each column, in the columns' order.

    Returns
    -------
    float
        ``-sum_n w[n] sum_k y[n, k] ln p[n, k] / sum_n w[n]``, with y one-hot for plain labels.
        Nothing is clipped: P = 0 costs infinity.

    References
    ----------
    .. [1] C. M. Bishop, "Pattern Recognition and Machine Learning", Springer, 2006, section 4.3.

    Examples
    --------
    >>> from fastinfer.information import log_loss
    >>> round(log_loss([1, 0, 1], [0.9, 0.1, 0.2]), 6)
    0.60672
    >>> round(log_loss([1, 2, 0], [[0.3, 0.5, 0.2], [0, 0, 1], [0.4, 0.5, 0.1]]), 6)
    0.536479
    """
    y = _single_column_as_vector(_checks.unmasked(y_true, "y_true"))
    given = _checks.unmasked(probabilities, "probabilities")
    tolerance = _SUM_TOLERANCE.get(given.dtype.char, _SUM_TOLERANCE["d"])
    p = _single_column_as_vector(real_rows(given, "probabilities"))
    if y.ndim not in (1, 2) or not y.size or not p.size:
        raise ValueError(
            f"y_true and probabilities must hold a row for each of 1 or more samples, not "
            f"shapes {y.shape} and {p.shape}"
        )
    _checks.same_length(y_true=y, probabilities=p)
    classes = p.shape[1] if p.ndim == 2 else 2
    if y.shape[1:] == (classes,) and (columns := _one_hot_columns(y)) is not None:
        y, labels = columns, None
    weights = _NO_WEIGHTS if sample_weight is None else _weights(sample_weight, y)
    if y.ndim == 2:
        _check_probabilities(p, tolerance)
        return _soft_label_loss(y, p, classes, *weights)
    if labels is None and y.dtype.kind in "biu":  # try them as column numbers, with no sort
        loss = _hard_label_loss(np.ascontiguousarray(y, np.intp), p, weights, tolerance)
        if not math.isnan(loss):
            return loss
    loss = _hard_label_loss(_label_columns(y, labels, classes), p, weights, tolerance)
    if math.isnan(loss):  # find the cause
        _check_probabilities(p, tolerance)
        raise ValueError(f"each row of probabilities must sum to 1, within {tolerance:g}")
    return loss


def _single_column_as_vector(values: Array) -> Array:
    return values[:, 0] if values.shape[1:] == (1,) else values


def _one_hot_columns(y: Array) -> Array | None:
    """Return the column of each row's 1, if the rows are one-hot.

    One logarithm a row is then enough, where soft labels need one for each class.
    """
    if y.dtype.kind not in "biuf":
        return None
    columns = np.flatnonzero(y == 1)
    if not len(columns) == len(y) == np.count_nonzero(y != 0):
        return None
    columns -= np.arange(0, y.size, y.shape[1])
    return columns if columns.min() >= 0 and columns.max() < y.shape[1] else None


def _weights(sample_weight: ArrayLike, y: Array) -> tuple[Array, float]:
    """Return the weights and the largest, which scales them so that their sum cannot overflow."""
    weights = _checks.array(sample_weight, "sample_weight", ndim=1, dtype=np.float64, scan=False)
    _checks.same_length(y_true=y, sample_weight=weights)
    at, largest = weights.argmin(), weights.max()
    if not (weights[at] >= 0 and 0 < largest < math.inf):
        _checks.finite(weights, "sample_weight")
        raise ValueError(
            f"sample_weight must be at least 0 and not all 0: index {at} is {weights[at]}"
        )
    return weights, largest


def _hard_label_loss(
    columns: Array, p: Array, weights: tuple[Array, float], tolerance: float
) -> float:
    """Return the mean loss, or NaN if a column number or a probability is out of range."""
    arguments: tuple[object, ...]
    if p.ndim == 1:
        kernel, arguments = kernels.binary(p.dtype), (columns, p, *weights)
    else:
        table, transposed = kernel_layout(p)
        long_rows = not transposed and p.shape[1] >= _LONG_ROW
        kernel = kernels.categorical(p.dtype, transposed, long_rows)
        arguments = columns, table, *weights, tolerance
    return _parallel.interruptibly(lambda: kernel(*arguments), _OPERATIONS_PER_TERM * p.size)


def _label_columns(y: Array, labels: ArrayLike | None, classes: int) -> Array:
    """Return the column of each label."""
    _checks.present(y, "y_true")
    if y.dtype.kind == "O" and all(isinstance(label, str) for label in set(y.tolist())):
        y = y.astype(str)
    elif y.dtype.kind not in "biuSUT":
        y = _checks.array(y, "y_true")
        if (fractional := y != np.floor(y)).any():
            at = _checks.first_index(fractional)
            raise ValueError(f"y_true must hold class labels, not {y[at]} at index {at}")
    if labels is not None:
        names = _checks.unmasked(labels, "labels")
        if names.shape != (classes,) or len(np.unique(names)) < classes:
            raise ValueError(f"labels must name {classes} distinct classes, not {names.tolist()}")
    elif y.dtype.kind in "biuf" and y.min() >= 0 and y.max() < classes:
        return y.astype(np.intp)
    else:
        # np.unique(y) without sorting all of y: a sample, then whatever that missed.
        stride = max(1, len(y) // (_SAMPLED_LABELS_PER_CLASS * classes))
        names = np.unique(y[::stride])
        names = np.union1d(names, y[~np.isin(y, names)])
        if len(names) != classes:
            shown = np.array2string(names, separator=", ", threshold=10)
            raise ValueError(
                f"y_true holds the labels {shown}, but probabilities is for {classes} classes; "
                f"number them from 0 to {classes - 1}, or name the columns with labels="
            )
    order = np.argsort(names)
    columns = order.take(np.searchsorted(names[order], y), mode="clip")
    if (unknown := names[columns] != y).any():
        at = _checks.first_index(unknown)
        raise ValueError(f"y_true has {y[at]} at index {at}, which is not among the labels")
    return np.asarray(columns)


def _check_probabilities(p: Array, tolerance: float) -> None:
    _checks.finite(p, "probabilities")
    beyond = p < 0
    if p.ndim == 1:  # in a table, the sums bound each entry
        beyond |= p > 1
    if beyond.any():
        at = _checks.first_index(beyond)
        raise ValueError(f"probabilities must be from 0 to 1: index {at} is {p[at]}")
    if p.ndim == 2:
        sums = np.einsum("nk->n", p, dtype=np.float64)
        if (off := np.abs(sums - 1) > tolerance).any():
            at = _checks.first_index(off)
            raise ValueError(f"probabilities must sum to 1, not {sums[at]:.9g} in row {at}")


def _soft_label_loss(y: Array, p: Array, classes: int, weights: Array, largest: float) -> float:
    if y.shape[1] != classes:
        raise ValueError(f"y_true must have {classes} columns or one, not {y.shape[1]}")
    targets = _checks.probabilities(y, "y_true", ndim=2)
    p = np.minimum(p, 1, dtype=np.float64)
    with np.errstate(divide="ignore"):
        logs = np.log(p) if p.ndim == 2 else np.column_stack([np.log1p(-p), np.log(p)])
    losses = 0 - np.einsum("nk,nk->n", targets, np.where(targets > 0, logs, 0))  # never -0
    if not len(weights):
        return float(losses.mean())
    return float(np.average(np.where(weights > 0, losses, 0), weights=weights / largest))

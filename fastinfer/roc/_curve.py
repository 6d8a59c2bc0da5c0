"""The ROC curve."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.roc import curve
from fastinfer.roc._inputs import LabelledScores
from fastinfer.roc._partition import Partition
from fastinfer.roc._sweep import Counts, restore_thresholds, shorten, sweep


def roc_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    drop_intermediate: bool = False,
    workers: int | None = None,
) -> tuple[Array, Array, Array]:
    """Return the false- and true-positive rates at each distinct score, and those thresholds.

    At a threshold t, FPR = P(score >= t | negative) and TPR = P(score >= t | positive).

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The labels. Of two numbers the greater is positive; other labels need `pos_label`.
    y_score : array_like of shape (n,)
        Real scores, higher for a positive. Infinities are valid, and NaN is not.
    sample_weight : array_like of shape (n,), optional
        Finite weights, none of them negative. By default each is 1.
        Samples of zero weight are left out.
    pos_label : scalar, optional
        The positive label. Given that, every other label is negative.
    drop_intermediate : bool, default False
        Drop each point that lies midway between its neighbours.
    workers : int, optional
        The number of threads; by default, one for each core. It never changes the result.

    Returns
    -------
    fpr, tpr : ndarray of shape (n_points,)
        The rates, which rise from 0 to 1.
    thresholds : ndarray of shape (n_points,)
        The thresholds, which fall. The first, infinity, means "reject all" even where a score is
        infinite.

    References
    ----------
    T. Fawcett, "An introduction to ROC analysis", Pattern Recognition Letters 27, 2006.

    Examples
    --------
    >>> from fastinfer.roc import roc_curve
    >>> fpr, tpr, thresholds = roc_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> fpr.tolist(), tpr.tolist()
    ([0.0, 0.0, 0.5, 0.5, 1.0], [0.0, 0.5, 0.5, 1.0, 1.0])
    >>> thresholds.tolist()
    [inf, 0.8, 0.4, 0.35, 0.1]
    """
    _checks.choice(drop_intermediate, "drop_intermediate", (False, True))
    data = LabelledScores(y_true, y_score, sample_weight, pos_label)
    rates = rates_of(data, Partition(data, workers, data.weights), drop_intermediate)
    restore_thresholds(rates, data)
    fpr, tpr, thresholds = rates
    return fpr, tpr, thresholds


def rates_of(data: LabelledScores, partition: Partition, drop_intermediate: bool = False) -> Counts:
    """Return the `sweep` as shares of each class."""
    if data.weights is None and not drop_intermediate:  # the kernel can divide as it goes
        return sweep(data, partition, (partition.n_negatives, partition.n_positives))
    counts = fp, tp, _ = sweep(data, partition)
    data.require_classes(fp[-1], tp[-1])
    if drop_intermediate and len(fp) > 3:
        shorten(counts, curve.drop_intermediate()(*counts, len(fp)))
    fp /= fp[-1]
    tp /= tp[-1]
    return counts


def interpolate_tpr(fpr: Array, tpr: Array, at: Array) -> Array:
    """Return the curve's true-positive rate at given false-positive rates; on a rise, the top."""
    left = fpr.searchsorted(at, "right") - 1
    right = np.minimum(left + 1, len(fpr) - 1)
    width = np.where(right > left, fpr[right] - fpr[left], 1.0)
    return np.asarray(tpr[left] + (tpr[right] - tpr[left]) * ((at - fpr[left]) / width))

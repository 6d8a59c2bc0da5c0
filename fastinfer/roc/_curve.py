"""The ROC curve."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.roc import curve
from fastinfer.roc import _sizes
from fastinfer.roc._inputs import LabelledScores
from fastinfer.roc._ordering import argsort
from fastinfer.roc._partition import Part, Partition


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
    return curve_of(data, Partition(data, workers, data.weights), drop_intermediate)


def curve_of(
    data: LabelledScores, partition: Partition, drop_intermediate: bool = False
) -> tuple[Array, Array, Array]:
    """Return `roc_curve`, given a partition whose payload is the weights."""
    weighted = data.weights is not None
    # The kernel divides counts into rates, unless the totals or the exact counts are yet needed.
    divide_last = weighted or drop_intermediate
    divisors = (1, 1) if divide_last else (partition.n_negatives, partition.n_positives)
    columns = [np.empty(data.size + 1) for _ in range(3)]
    fpr, tpr, thresholds = columns
    fpr[0], tpr[0], thresholds[0] = 0.0, 0.0, np.inf

    def write_points(part: Part) -> slice:
        """Write a part's points where they would belong if no scores were tied."""
        start = 1 + part.start
        out = fpr[start:], tpr[start:], thresholds[start:]
        if weighted:
            kernel = curve.weighted_points(data.dtype, part.payload.dtype)
            order, scale = argsort(part.scores), data.weight_scale
            count = kernel(part.scores, part.n_negatives, order, part.payload, scale, *out)
        else:
            above = part.negatives_above, part.positives_above
            count = curve.points(data.dtype)(*part.sort(), above, divisors, *out)
        return slice(start, start + count)

    n_points = 1
    for written in partition.map(write_points, _sizes.SORTING_TASK):
        rows = slice(n_points, n_points + written.stop - written.start)
        if rows != written:  # close the gap that ties have left
            for values in columns:
                values[rows] = values[written]
        if weighted and n_points > 1:  # each part's sums start from zero
            fpr[rows] += fpr[n_points - 1]
            tpr[rows] += tpr[n_points - 1]
        n_points = rows.stop

    if drop_intermediate and n_points > 3:
        n_points = curve.drop_intermediate()(fpr, tpr, thresholds, n_points)
    for values in columns:
        values.resize(n_points, refcheck=False)  # no view of it is left
    if divide_last:
        data.require_classes(fpr[-1], tpr[-1])
        fpr /= fpr[-1]
        tpr /= tpr[-1]
    if data.levels is not None:
        thresholds[1:] = data.levels[thresholds[1:].astype(np.intp)]
    return fpr, tpr, thresholds


def interpolate_tpr(fpr: Array, tpr: Array, at: Array) -> Array:
    """Return the curve's true-positive rate at given false-positive rates; on a rise, the top."""
    left = fpr.searchsorted(at, "right") - 1
    right = np.minimum(left + 1, len(fpr) - 1)
    width = np.where(right > left, fpr[right] - fpr[left], 1.0)
    return np.asarray(tpr[left] + (tpr[right] - tpr[left]) * ((at - fpr[left]) / width))

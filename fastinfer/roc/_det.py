"""The detection error trade-off, and the equal error rate."""

import bisect
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.roc._inputs import LabelledScores
from fastinfer.roc._operating_point import EqualErrorRate, as_threshold
from fastinfer.roc._partition import Partition
from fastinfer.roc._sweep import Counts, counts_of, sweep


def det_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    drop_intermediate: bool = False,
    *,
    workers: int | None = None,
) -> tuple[Array, Array, Array]:
    """Return the false-positive and false-negative rates, as scikit-learn does.

    At a threshold t, FPR = P(score >= t | negative) and FNR = P(score < t | positive).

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
        Keep only the ends of each run of points with the same false-negative rate.
    workers : int, optional
        The number of threads; by default, one for each core. It never changes the result.

    Returns
    -------
    fpr, fnr : ndarray of shape (n_points,)
        The rates, from the highest threshold with no miss to the lowest with no false alarm.
    thresholds : ndarray of shape (n_points,)
        The thresholds, which rise. The last is infinity if a negative has the highest score.

    References
    ----------
    A. Martin, G. Doddington, T. Kamm, M. Ordowski and M. Przybocki, "The DET curve in assessment of
    detection task performance", Eurospeech, 1997.

    Examples
    --------
    >>> from fastinfer.roc import det_curve
    >>> [values.tolist() for values in det_curve([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])]
    [[0.5, 0.5, 0.0], [0.0, 0.5, 0.5], [0.35, 0.4, 0.8]]
    """
    _checks.choice(drop_intermediate, "drop_intermediate", (False, True))
    counts = counts_of(LabelledScores(y_true, y_score, sample_weight, pos_label), workers)
    return det_of(counts.without_level_runs() if drop_intermediate else counts)


def equal_error_rate(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    workers: int | None = None,
) -> EqualErrorRate:
    """Return the rate at which false alarms and misses are equally frequent, and its threshold.

    The rate is where the ROC, with its points joined by straight lines, meets FPR = 1 - TPR.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The labels. Of two numbers the greater is positive; other labels need `pos_label`.
    y_score : array_like of shape (n,)
        Real scores, higher for a positive. Infinities are valid, and NaN is not.
    sample_weight : array_like of shape (n,), optional
        Finite weights, none of them negative. By default each is 1.
    pos_label : scalar, optional
        The positive label. Given that, every other label is negative.
    workers : int, optional
        The number of threads; by default, one for each core. It never changes the result.

    Returns
    -------
    EqualErrorRate
        The rate, and the score that brings the two rates closest as a threshold.

    Examples
    --------
    >>> from fastinfer.roc import equal_error_rate
    >>> r = equal_error_rate([0, 0, 0, 0, 1, 1, 1, 1], [1, 2, 3, 5, 4, 6, 7, 8])
    >>> r.rate, r.threshold
    (0.25, 5)
    """
    data = LabelledScores(y_true, y_score, sample_weight, pos_label)
    data.fit_in_float64()
    partition = Partition(data, workers, data.weights)
    # Only the part where the rates meet is swept, with the one that holds the point before it.
    reached = np.cumsum([(0, 0), *partition.class_totals(data.weight_scale)], axis=0)
    totals = reached[-1].tolist()
    data.require_classes(*totals)
    progress = (reached / totals).sum(axis=1)
    stop = int(progress.searchsorted(1))
    first = max(int(progress.searchsorted(progress[stop - 1])) - 1, 0)
    fp, tp, thresholds = sweep(data, partition, which=slice(first, stop))
    if data.weights is not None:
        fp += reached[first, 0]
        tp += reached[first, 1]
    rate, nearest = equal_error_of(fp, tp, *totals)
    return EqualErrorRate(rate, as_threshold(data.given_score(thresholds[nearest])))


def det_of(counts: Counts) -> tuple[Array, Array, Array]:
    """Return `det_curve`, in the memory of the `counts`."""
    fp, tp, _ = counts
    n0, n1 = fp[-1], tp[-1]
    rows = slice(fp.searchsorted(0, "right") - 1, tp.searchsorted(n1) + 1)
    fpr, fnr, thresholds = (values[rows] for values in counts)
    fpr /= n0
    np.subtract(n1, fnr, out=fnr)
    fnr /= n1
    return fpr[::-1], fnr[::-1], thresholds[::-1]


def equal_error_of(fp: Array, tp: Array, n0: float, n1: float) -> tuple[float, int]:
    """Return the equal error rate, and the index of the nearest point after the first."""

    def excess(k: int) -> float:
        """Return FPR - FNR, which rises from -1 to 1."""
        return float(fp[k] / n0 - (n1 - tp[k]) / n1)

    after = bisect.bisect_left(range(len(fp) - 1), 0.0, key=excess)
    short, over = -excess(after - 1), excess(after)
    fraction = over / (short + over) if over > 0 else 0.0
    rate = float(fp[after] - fraction * (fp[after] - fp[after - 1])) / n0
    return rate, after - 1 if short < over and after > 1 else after

"""A bootstrap band around the ROC."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array, Rng
from fastinfer._results import Result
from fastinfer.roc._curve import curve_of, interpolate_tpr
from fastinfer.roc._inputs import LabelledScores
from fastinfer.roc._partition import Partition

MAX_RESAMPLES = 1_000_000
MAX_RATES = 100_000
# The default rates: even steps from 0 to 1, and logarithmic ones up to `_RARE_FPR`.
_EVEN_STEPS, _STEPS_PER_DECADE, _RARE_FPR = 100, 10, 0.05


class ROCBand(Result):
    """An ROC with pointwise bounds, from `roc_band`.

    Attributes
    ----------
    fpr : ndarray of shape (m,)
        The false-positive rates, rising.
    tpr : ndarray of shape (m,)
        The data's true-positive rate at each.
    low, high : ndarray of shape (m,)
        The bounds on that rate.
    auc : float
        The area under the data's whole curve.

    Examples
    --------
    >>> from fastinfer.roc import roc_band
    >>> band = roc_band([0, 1] * 50, range(100), fpr=[0.1, 0.5], rng=0)
    >>> band.fpr.tolist(), round(band.auc, 2)
    ([0.1, 0.5], 0.51)
    """

    fpr: Array
    tpr: Array
    low: Array
    high: Array
    auc: float


def roc_band(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    resamples: int = 1000,
    confidence: float = 0.95,
    fpr: ArrayLike | None = None,
    pos_label: Any = None,
    rng: Rng = None,
    workers: int | None = None,
) -> ROCBand:
    """Return the ROC with a pointwise percentile band, by a stratified bootstrap.

    Each class is resampled with replacement. At each false-positive rate the bounds are the
    (1 - confidence) / 2 and (1 + confidence) / 2 quantiles of the resampled curves' true-positive
    rates, widened if need be to hold the data's own.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The labels. Of two numbers the greater is positive; other labels need `pos_label`.
    y_score : array_like of shape (n,)
        Real scores, higher for a positive. Infinities are valid, and NaN is not.
    resamples : int, default 1000
        The number of resampled curves, up to 1,000,000.
    confidence : float, default 0.95
        The nominal coverage at each rate, between 0 and 1.
    fpr : array_like of shape (m,), optional
        Up to 100,000 rising rates at which to read the curves. The default runs from 0 to 1 in
        steps of about 0.01, and in ten steps a decade from one false alarm up to 0.05.
    pos_label : scalar, optional
        The positive label. Given that, every other label is negative.
    rng : int or numpy.random.Generator, optional
        The seed or the source of the resamples.
    workers : int, optional
        The number of threads; by default, one for each core. It never changes the result.

    Returns
    -------
    ROCBand
        The rates, their bounds and the AUC.

    References
    ----------
    B. Efron and R. J. Tibshirani, "An Introduction to the Bootstrap", 1993, chapter 13.

    Examples
    --------
    >>> from fastinfer.roc import roc_band
    >>> band = roc_band([0, 1] * 50, range(100), fpr=[0.5], rng=0)
    >>> bool(band.low[0] < band.tpr[0] < band.high[0]), band.tpr.tolist()
    (True, [0.52])
    """
    resamples = _checks.integer(resamples, "resamples", 1, MAX_RESAMPLES)
    tail = (1 - _checks.number(confidence, "confidence", above=0, below=1)) / 2
    rates = None if fpr is None else _checked_rates(fpr)
    data = LabelledScores(y_true, y_score, None, pos_label)
    partition = Partition(data, workers)
    generator = _checks.generator(rng)
    n0, n1 = partition.n_negatives, partition.n_positives
    curve_fpr, curve_tpr, _ = curve_of(data, partition, drop_intermediate=True)
    if rates is None:
        rates = _default_rates(n0)
    draws = _bootstrap_tpr(curve_fpr, curve_tpr, (n0, n1), rates, resamples, generator)
    # Linear quantiles. `np.quantile`, called once for each rate, has too much overhead.
    ranks = np.arange(resamples)
    quantile_ranks = np.array([tail, 1 - tail]) * (resamples - 1)
    low, high = np.transpose([np.interp(quantile_ranks, ranks, np.sort(row)) for row in draws])
    tpr = interpolate_tpr(curve_fpr, curve_tpr, rates)
    auc = float(np.trapezoid(curve_tpr, curve_fpr))
    return ROCBand(rates, tpr, np.minimum(low, tpr), np.maximum(high, tpr), auc)


def _bootstrap_tpr(
    fpr: Array,
    tpr: Array,
    class_sizes: tuple[int, int],
    rates: Array,
    resamples: int,
    rng: np.random.Generator,
) -> Iterator[Array]:
    """Yield, for each of `rates`, the true-positive rate there of each resampled curve.

    Resampling the negatives is drawing n0 uniform points on the curve's horizontal axis, and the
    positives n1 on its vertical one. The TPR at k false positives depends only on the segment that
    the next negative falls on, and on the counts before and within it. So draw just those: given
    what is already drawn, that order statistic is a beta variable and the counts are binomial.
    This is the exact bootstrap, at a cost that does not grow with the number of scores.
    """
    n0, n1 = class_sizes
    # Each resample is drawn as far as (x, y) on the data's curve. Its own last segment runs from
    # the counts (fp_start, tp_start) to (fp_end, tp_end).
    x, y, fp_start, tp_start, fp_end, tp_end = np.zeros((6, resamples))

    def count_within(n_points: Array, length: Array, whole_length: Array) -> Array:
        """Draw how many uniform points on `whole_length` fall within `length` of it."""
        probability = np.clip(length / np.maximum(whole_length, 1e-300), 0, 1)
        return rng.binomial(n_points.astype(np.int64), probability)

    for rate in rates:
        fp = rate * n0
        if round(fp) / n0 == rate:  # a whole number, but for rounding
            fp = round(fp)
        if fp >= n0:
            yield np.ones(resamples)
            continue
        rank = math.floor(fp) + 1
        is_behind = fp_end < rank
        behind: Any = slice(None) if is_behind.all() else np.flatnonzero(is_behind)
        x0, y0, fp0, tp0 = x[behind], y[behind], fp_end[behind], tp_end[behind]

        x1 = x0 + (1 - x0) * rng.beta(rank - fp0, n0 - rank + 1)
        vertex = np.minimum(fpr.searchsorted(x1, "right"), len(fpr) - 1)  # ends x1's segment
        bottom, top = tpr[vertex - 1], tpr[vertex]
        tp_bottom = tp0 + count_within(n1 - tp0, bottom - y0, 1 - y0)
        tp_top = tp_bottom
        fp_left, fp_right = np.full(len(x1), rank - 1.0), np.full(len(x1), float(rank))
        # Only a sloping segment, which is a tie between the classes, needs counts at its ends.
        if (is_sloping := top > bottom).any():
            left = np.where(is_sloping, fpr[vertex - 1], x1)
            right = np.where(is_sloping, fpr[vertex], x1)
            fp_left -= count_within(fp_left - fp0, x1 - left, x1 - x0)
            fp_right += count_within(n0 - fp_right, right - x1, 1 - x1)
            tp_top = tp_bottom + count_within(n1 - tp_bottom, top - bottom, 1 - bottom)
            x1 = right
        x[behind], y[behind] = x1, top
        fp_start[behind], tp_start[behind] = fp_left, tp_bottom
        fp_end[behind], tp_end[behind] = fp_right, tp_top

        fraction = (fp - fp_start) / (fp_end - fp_start)
        yield (tp_start + (tp_end - tp_start) * fraction) / n1


def _default_rates(n_negatives: int) -> Array:
    """Return rates that are whole numbers of false positives."""
    max_rare = max(_RARE_FPR * n_negatives, 1)
    rare = np.geomspace(1, max_rare, math.ceil(_STEPS_PER_DECADE * math.log10(max_rare)) + 1)
    even = np.linspace(0, n_negatives, _EVEN_STEPS + 1)
    return np.unique(np.append(rare, even).round()) / n_negatives


def _checked_rates(fpr: ArrayLike) -> Array:
    rates = _checks.array(fpr, "fpr", ndim=(0, 1), dtype=np.float64).flatten()
    if not 1 <= len(rates) <= MAX_RATES:
        raise ValueError(f"fpr must hold from 1 to {MAX_RATES} rates, not {len(rates)}")
    if rates[0] < 0 or rates[-1] > 1 or (np.diff(rates) < 0).any():
        raise ValueError(f"fpr must rise within [0, 1], not {rates}")
    return rates

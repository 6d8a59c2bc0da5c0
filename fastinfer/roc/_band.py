"""A bootstrap band around the ROC."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array, Rng
from fastinfer._results import Result
from fastinfer.roc._curve import interpolate_tpr
from fastinfer.roc._inputs import LabelledScores
from fastinfer.roc._partition import Partition
from fastinfer.roc._resampling import bootstrap_tpr, posterior_tpr
from fastinfer.roc._sweep import sweep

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
    method: str = "bayesian",
    fpr: ArrayLike | None = None,
    pos_label: Any = None,
    rng: Rng = None,
    workers: int | None = None,
) -> ROCBand:
    """Return the ROC with a pointwise confidence band.

    At each false-positive rate the bounds are the (1 - confidence) / 2 and (1 + confidence) / 2
    quantiles of resampled true-positive rates, widened if need be to hold the data's own.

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
    method : {"bayesian", "bootstrap"}, default "bayesian"
        "bayesian" gives each class random Dirichlet weights, and an imagined score at the extreme
        on each bound's side. "bootstrap" resamples each class with replacement, as pROC does; it
        covers too seldom where few false alarms or few misses are expected.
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

    D. B. Rubin, "The Bayesian bootstrap", Annals of Statistics 9, 1981.

    Examples
    --------
    >>> from fastinfer.roc import roc_band
    >>> band = roc_band([0, 1] * 50, range(100), fpr=[0.5], rng=0)
    >>> bool(band.low[0] < band.tpr[0] < band.high[0]), band.tpr.tolist()
    (True, [0.52])
    """
    resamples = _checks.integer(resamples, "resamples", 1, MAX_RESAMPLES)
    tail = (1 - _checks.number(confidence, "confidence", above=0, below=1)) / 2
    _checks.choice(method, "method", ("bayesian", "bootstrap"))
    rates = None if fpr is None else _checked_rates(fpr)
    data = LabelledScores(y_true, y_score, None, pos_label)
    partition = Partition(data, workers)
    generator = _checks.generator(rng)
    n0, n1 = partition.n_negatives, partition.n_positives
    fp, tp, _ = sweep(data, partition)
    curve_fpr, curve_tpr = fp / n0, tp / n1
    if rates is None:
        rates = _default_rates(n0)
    if method == "bootstrap":
        draws = bootstrap_tpr(curve_fpr, curve_tpr, (n0, n1), rates, resamples, generator)
        low, high = np.transpose([_quantiles(row, [tail, 1 - tail]) for row in draws])
    else:
        limits = [
            _quantiles(posterior_tpr(fp, tp, rate, is_upper, resamples, generator), level)
            for is_upper, level in [(False, tail), (True, 1 - tail)]
            for rate in rates.tolist()
        ]
        # The true limits rise with the rate, so sorting only removes noise of the draws.
        low, high = np.sort(np.reshape(limits, (2, -1)))
    tpr = interpolate_tpr(curve_fpr, curve_tpr, rates)
    auc = float(np.trapezoid(curve_tpr, curve_fpr))
    return ROCBand(rates, tpr, np.minimum(low, tpr), np.maximum(high, tpr), auc)


def _quantiles(draws: Array, levels: ArrayLike) -> Any:
    """Return linear quantiles. `np.quantile`, called once for each rate, has too much overhead."""
    return np.interp(np.multiply(levels, len(draws) - 1), np.arange(len(draws)), np.sort(draws))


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

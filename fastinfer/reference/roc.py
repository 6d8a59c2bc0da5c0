"""The ROC by one argsort and running sums (Fawcett 2006). `y` is True for the positives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def roc_curve(y: Array, scores: Array, weights: Array | None = None) -> tuple[Array, Array, Array]:
    """The false- and true-positive rates at each distinct score, and those thresholds."""
    if weights is None:
        weights = np.ones(len(y))
    else:
        y, scores, weights = y[weights > 0], scores[weights > 0], weights[weights > 0]
    order = np.argsort(scores)[::-1]
    y, scores, weights = y[order], scores[order], weights[order]
    ends_tie = np.append(scores[1:] != scores[:-1], True)
    fp = np.append(0, np.cumsum(weights * ~y)[ends_tie])
    tp = np.append(0, np.cumsum(weights * y)[ends_tie])
    return fp / fp[-1], tp / tp[-1], np.append(np.inf, scores[ends_tie])


def auc(y: Array, scores: Array, weights: Array | None = None, max_fpr: float = 1.0) -> float:
    """The trapezoidal area up to `max_fpr`, standardised as by McClish (1989)."""
    fpr, tpr, _ = roc_curve(y, scores, weights)
    if max_fpr < 1:
        inside = fpr <= max_fpr
        tpr = np.append(tpr[inside], np.interp(max_fpr, fpr, tpr))
        fpr = np.append(fpr[inside], max_fpr)
    chance = max_fpr**2 / 2
    return float(1 + (np.trapezoid(tpr, fpr) - chance) / (max_fpr - chance)) / 2


def placements(y: Array, scores: Array) -> tuple[Array, Array]:
    """For each negative and each positive, the share of its pairs that are concordant."""
    _, ranks = np.unique(scores, return_inverse=True)
    pmf0 = np.bincount(ranks, ~y) / (~y).sum()
    pmf1 = np.bincount(ranks, y) / y.sum()
    positives_above = 1 - pmf1.cumsum() + pmf1 / 2  # a tie counts half
    negatives_below = pmf0.cumsum() - pmf0 / 2
    return positives_above[ranks[~y]], negatives_below[ranks[y]]


def delong(y: Array, scores: Array, other: Array | None = None) -> tuple[float, float]:
    """The AUC and its variance (DeLong et al. 1988); with `other`, those of the difference."""
    v0, v1 = placements(y, scores)
    if other is not None:
        other_v0, other_v1 = placements(y, other)
        v0, v1 = v0 - other_v0, v1 - other_v1
    return v1.mean(), v0.var(ddof=1) / len(v0) + v1.var(ddof=1) / len(v1)


def bootstrap(
    y: Array, scores: Array, rates: Array, resamples: int, rng: np.random.Generator
) -> Array:
    """The TPR at `rates` of curves resampled within each class, one curve a row."""
    classes = np.flatnonzero(~y), np.flatnonzero(y)
    tprs = []
    for _ in range(resamples):
        rows = np.concatenate([rng.choice(members, len(members)) for members in classes])
        tprs.append(np.interp(rates, *roc_curve(y[rows], scores[rows])[:2]))
    return np.array(tprs)


def neyman_pearson(y: Array, scores: Array, pfa: float) -> tuple[float, float]:
    """The rates at the last point of the curve whose false-positive rate is at most `pfa`."""
    fpr, tpr, _ = roc_curve(y, scores)
    return fpr[fpr <= pfa][-1], tpr[fpr <= pfa][-1]


def rates_at(y: Array, scores: Array, thresholds: Array) -> tuple[Array, Array]:
    """The false- and true-positive rates at rising thresholds."""
    bins = np.searchsorted(thresholds, scores, "right")
    pmf0 = np.bincount(bins, ~y, len(thresholds) + 1) / (~y).sum()
    pmf1 = np.bincount(bins, y, len(thresholds) + 1) / y.sum()
    return _sum_of_later(pmf0), _sum_of_later(pmf1)


def _sum_of_later(pmf: Array) -> Array:
    return pmf[::-1].cumsum()[::-1][1:]

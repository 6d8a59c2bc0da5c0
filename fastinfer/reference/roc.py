"""The ROC by one argsort and running sums. Labels are booleans."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def roc_curve(y: Array, scores: Array, weights: Array | None = None) -> tuple[Array, Array, Array]:
    if weights is None:
        weights = np.ones(len(y))
    else:
        y, scores, weights = y[weights > 0], scores[weights > 0], weights[weights > 0]
    order = np.argsort(scores)[::-1]
    y, scores, weights = y[order], scores[order], weights[order]
    ends = np.append(scores[1:] != scores[:-1], True)
    false = np.append(0, np.cumsum(weights * ~y)[ends])
    true = np.append(0, np.cumsum(weights * y)[ends])
    return false / false[-1], true / true[-1], np.append(np.inf, scores[ends])


def auc(y: Array, scores: Array, weights: Array | None = None, max_fpr: float = 1.0) -> float:
    fpr, tpr, _ = roc_curve(y, scores, weights)
    if max_fpr < 1:
        inside = fpr <= max_fpr
        tpr = np.append(tpr[inside], np.interp(max_fpr, fpr, tpr))
        fpr = np.append(fpr[inside], max_fpr)
    chance = max_fpr**2 / 2
    return float(1 + (np.trapezoid(tpr, fpr) - chance) / (max_fpr - chance)) / 2


def shares(y: Array, scores: Array) -> tuple[Array, Array]:
    """For each negative and each positive, the share of its pairs that are rightly ordered."""
    _, levels = np.unique(scores, return_inverse=True)
    false, true = (np.bincount(levels, side) / side.sum() for side in (~y, y))
    return (1 - true.cumsum() + true / 2)[levels[~y]], (false.cumsum() - false / 2)[levels[y]]


def delong(y: Array, scores: Array, other: Array | None = None) -> tuple[float, float]:
    """The AUC and its variance; with `other`, those of the difference."""
    false, true = shares(y, scores)
    if other is not None:
        other_false, other_true = shares(y, other)
        false, true = false - other_false, true - other_true
    return true.mean(), false.var(ddof=1) / len(false) + true.var(ddof=1) / len(true)


def bootstrap(
    y: Array, scores: Array, rates: Array, resamples: int, rng: np.random.Generator
) -> Array:
    """The heights at `rates` of curves resampled within each class, one curve a row."""
    classes = np.flatnonzero(~y), np.flatnonzero(y)
    heights = []
    for _ in range(resamples):
        rows = np.concatenate([rng.choice(members, len(members)) for members in classes])
        heights.append(np.interp(rates, *roc_curve(y[rows], scores[rows])[:2]))
    return np.array(heights)


def neyman_pearson(y: Array, scores: Array, pfa: float) -> tuple[float, float]:
    fpr, tpr, _ = roc_curve(y, scores)
    return fpr[fpr <= pfa][-1], tpr[fpr <= pfa][-1]


def rates_at(y: Array, scores: Array, thresholds: Array) -> tuple[Array, Array]:
    """The false- and true-positive rates at rising thresholds."""
    bins = np.searchsorted(thresholds, scores, "right")
    false, true = (np.bincount(bins, side, len(thresholds) + 1) / side.sum() for side in (~y, y))
    return false[::-1].cumsum()[::-1][1:], true[::-1].cumsum()[::-1][1:]

"""Choose a threshold: for a limit on false alarms, or for the least expected cost."""

import bisect
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._results import Result
from fastinfer.roc._curve import curve
from fastinfer.roc._pieces import Pieces, split
from fastinfer.roc._sample import Sample


class OperatingPoint(Result):
    """A threshold, and the shares of the given negatives and positives that reach it."""

    threshold: float
    pfa: float
    pd: float


class CheapestPoint(OperatingPoint):
    """An operating point with its expected cost."""

    risk: float


def neyman_pearson(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pfa: float,
    confidence: float | None = None,
    pos_label: Any = None,
) -> OperatingPoint:
    """Return the lowest threshold that keeps the false-alarm rate at or under `pfa`.

    It lies just above the (k + 1)-th greatest of the n negatives. Without `confidence`, k is
    floor(pfa n), which holds for these samples but fails on new ones about half the time. With
    it, k is the greatest count with P(Binomial(n, pfa) <= k) <= 1 - confidence, and the true rate
    is at most `pfa` with that probability, whatever the distribution of the scores.

    >>> y, scores = [0] * 100 + [1] * 100, [*range(100), *range(90, 190)]
    >>> neyman_pearson(y, scores, pfa=0.05).threshold
    95
    >>> neyman_pearson(y, scores, pfa=0.05, confidence=0.95).threshold
    99
    """
    limit = _checks.number(pfa, "pfa", at_least=0, at_most=1)
    if confidence is not None:
        confidence = _checks.number(confidence, "confidence", above=0, below=1)
        _checks.number(pfa, "pfa (with a confidence)", above=0)
    sample = Sample(y_true, y_score, None, pos_label)
    piece = split(sample, None)
    negatives, positives = np.split(piece.scores, [piece.negatives])
    n = len(negatives)
    sample.require_classes(n, len(positives))
    if confidence is None or limit == 1:
        alarms = bisect.bisect_right(range(n + 1), limit, key=lambda k: k / n) - 1
    else:
        alarms = _guaranteed_alarms(n, limit, confidence)
    if alarms == n:
        return OperatingPoint(-math.inf, 1.0, 1.0)
    negatives.partition(n - 1 - alarms)
    barred = negatives[n - 1 - alarms]
    false = np.count_nonzero(negatives[n - alarms :] > barred)
    true = np.count_nonzero(positives > barred)
    threshold = _just_above(barred if sample.levels is None else sample.levels[barred])
    return OperatingPoint(threshold, int(false) / n, int(true) / len(positives))


def cheapest_point(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    costs: ArrayLike | None = None,
    priors: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    workers: int | None = None,
) -> CheapestPoint:
    """Return the point of `roc_curve` with the least expected cost; of equals, the strictest.

    ``costs[i, j]`` is the cost of deciding j when i is true, with 0 for negative; by default an
    error costs 1. `priors` are P(negative) and P(positive); by default, the sample's own.

    >>> r = cheapest_point([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], costs=[[0, 1], [3, 0]])
    >>> r.threshold, r.pfa, r.pd, r.risk
    (0.35, 0.5, 1.0, 0.25)
    """
    table = 1 - np.eye(2) if costs is None else _checks.array(costs, "costs", dtype=np.float64)
    if table.shape != (2, 2):
        raise ValueError(f"costs must have shape (2, 2), not {table.shape}")
    chances = None if priors is None else _checks.probabilities(priors, "priors")
    if chances is not None and len(chances) != 2:
        raise ValueError(f"priors must be P(negative) and P(positive), not {chances}")
    sample = Sample(y_true, y_score, sample_weight, pos_label)
    pieces = Pieces(sample, workers, sample.weights)
    fpr, tpr, thresholds = curve(sample, pieces)
    if chances is None:
        sizes: Array = np.array([pieces.negatives, pieces.positives])
        if sample.weights is not None:
            weights = sample.weights.astype(np.float64) * sample.weight_scale
            sizes = np.bincount(sample.marks() != 0, weights)
        chances = sizes / sizes.sum()
    slopes = chances * (table[:, 1] - table[:, 0])
    added = slopes[0] * fpr
    added += slopes[1] * tpr
    best = int(np.argmax(added <= added.min() + 1e-15 * np.abs(slopes).sum()))
    pfa, pd = float(fpr[best]), float(tpr[best])
    risk = chances @ (table * [[1 - pfa, pfa], [1 - pd, pd]]).sum(axis=1)
    return CheapestPoint(float(thresholds[best]), pfa, pd, float(risk))


def _guaranteed_alarms(n: int, pfa: float, confidence: float) -> int:
    from scipy.special import betaincc

    def chance_of_excess(k: int) -> float:
        return float(betaincc(k + 1, n - k, pfa))  # P(Binomial(n, pfa) <= k)

    alarms = bisect.bisect_right(range(n), 1 - confidence, key=chance_of_excess) - 1
    if alarms < 0:
        needed = np.ceil(math.log1p(-confidence) / math.log1p(-pfa))
        raise ValueError(
            f"pfa={pfa:g} with confidence={confidence:g} needs at least {needed:.0f} null "
            f"(negative) scores, but y_true has {n}"
        )
    return alarms


def _just_above(score: Any) -> Any:
    """Return the next value in the score's own dtype, where a comparison will not round it back."""
    if isinstance(score, int | np.integer):
        return int(score) + 1
    if not isinstance(score, np.floating):
        score = np.float64(score)
    with np.errstate(over="ignore", under="ignore"):
        return np.nextafter(score, score.dtype.type(np.inf)).item()

"""Choose a threshold: for a limit on false alarms, or for the least expected cost."""

import bisect
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._kernels.roc import sweep
from fastinfer._results import Result
from fastinfer.roc._curve import curve
from fastinfer.roc._pieces import Pieces
from fastinfer.roc._sample import Sample

_ERRORS = 1 - np.eye(2)
_SELECTION = 64  # with no sort to speed up, cutting pays only for this many times more scores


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
    pieces = Pieces(sample, 1, whole=_SELECTION)
    n = pieces.negatives
    if confidence is None or limit == 1:
        alarms = round(limit * n)
        alarms -= alarms / n > limit
    else:
        alarms = _guaranteed_alarms(n, limit, confidence)
    if alarms == n:
        return OperatingPoint(-math.inf, 1.0, 1.0)
    piece = next(p for p in pieces.pieces if p.false_above + p.negatives > alarms)
    barred, (false, _), (true, _) = piece.interruptibly(lambda p: p.cut(alarms - p.false_above))
    threshold = _just_above(barred if sample.levels is None else sample.levels[barred])
    pd = (piece.true_above + true) / pieces.positives
    return OperatingPoint(threshold, (piece.false_above + false) / n, pd)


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
    table = _ERRORS if costs is None else _checks.array(costs, "costs", dtype=np.float64)
    if table.shape != (2, 2):
        raise ValueError(f"costs must have shape (2, 2), not {table.shape}")
    chances = None if priors is None else _checks.probabilities(priors, "priors")
    if chances is not None and len(chances) != 2:
        raise ValueError(f"priors must be P(negative) and P(positive), not {chances}")
    sample = Sample(y_true, y_score, sample_weight, pos_label)
    pieces = Pieces(sample, workers, sample.weights)
    fpr, tpr, thresholds = curve(sample, pieces)
    if chances is not None:
        null, signal = chances.tolist()
    else:
        false, true = map(math.fsum, zip(*pieces.sizes(sample.weight_scale), strict=True))
        null, signal = false / (false + true), true / (false + true)
    (rejection, alarm), (miss, hit) = table.tolist()
    slopes = null * (alarm - rejection), signal * (hit - miss)
    slack = 1e-15 * (abs(slopes[0]) + abs(slopes[1]))
    best = sweep.first_least()(fpr, tpr, *slopes, slack)
    pfa, pd = float(fpr[best]), float(tpr[best])
    risk = null * (rejection * (1 - pfa) + alarm * pfa) + signal * (miss * (1 - pd) + hit * pd)
    return CheapestPoint(float(thresholds[best]), pfa, pd, risk)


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
    if isinstance(score, float) or not isinstance(score, np.floating):
        return math.nextafter(score, math.inf)
    with np.errstate(over="ignore", under="ignore"):
        return np.nextafter(score, score.dtype.type(np.inf)).item()

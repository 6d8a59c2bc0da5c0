"""Choose a threshold: for a limit on false alarms, or for the least expected cost."""

import bisect
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._results import Result
from fastinfer.roc import _sizes
from fastinfer.roc._curve import curve_of
from fastinfer.roc._inputs import LabelledScores
from fastinfer.roc._partition import Partition

_ZERO_ONE_COSTS = 1 - np.eye(2)
_RISK_ROUNDING = 1e-15  # risks that differ by less, relative to their range, count as equal


class OperatingPoint(Result):
    """A threshold and its rates, from `neyman_pearson`.

    Attributes
    ----------
    threshold : float
        A score at or above it is positive.
    pfa : float
        The probability of false alarm: the share of the given negatives that reach the threshold.
    pd : float
        The probability of detection: the share of the given positives that do.

    Examples
    --------
    >>> from fastinfer.roc import neyman_pearson
    >>> point = neyman_pearson([0, 0, 1, 1], [1, 4, 3, 8], pfa=0)
    >>> point.threshold, point.pfa, point.pd
    (5, 0.0, 0.5)
    """

    threshold: float
    pfa: float
    pd: float


class CheapestPoint(OperatingPoint):
    """An operating point with its expected cost, from `cheapest_point`.

    Attributes
    ----------
    threshold : float
        A score at or above it is positive.
    pfa : float
        The probability of false alarm: the share of the given negatives that reach the threshold.
    pd : float
        The probability of detection: the share of the given positives that do.
    risk : float
        The Bayes risk: the expected cost of a decision.

    Examples
    --------
    >>> from fastinfer.roc import cheapest_point
    >>> cheapest_point([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).risk
    0.25
    """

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

    It lies just above the (k + 1)-th greatest of the n0 negatives. Without `confidence`, k is
    floor(pfa n0), which holds for these samples but fails on new ones about half the time. With it,
    k is the greatest count with P(Binomial(n0, pfa) <= k) <= 1 - confidence.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The labels. Of two numbers the greater is positive; other labels need `pos_label`.
    y_score : array_like of shape (n,)
        Real scores, higher for a positive. Infinities are valid, and NaN is not.
    pfa : float
        The limit on the probability of false alarm, from 0 to 1.
    confidence : float, optional
        The probability that the true rate is within the limit, for independent scores of any
        distribution. It takes at least ln(1 - confidence) / ln(1 - pfa) negatives.
    pos_label : scalar, optional
        The positive label. Given that, every other label is negative.

    Returns
    -------
    OperatingPoint
        The threshold, and its rates on these samples.

    References
    ----------
    X. Tong, Y. Feng and J. J. Li, "Neyman-Pearson classification algorithms and NP receiver
    operating characteristics", Science Advances 4, 2018.

    Examples
    --------
    >>> from fastinfer.roc import neyman_pearson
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
    data = LabelledScores(y_true, y_score, None, pos_label)
    partition = Partition(data, workers=1, max_single_part=_sizes.MAX_SINGLE_PART_TO_SELECT)
    n0, n1 = partition.n_negatives, partition.n_positives
    if confidence is None or limit == 1:
        alarms = round(limit * n0)  # not floor: 0.29 * 100 is just under 29
        if alarms / n0 > limit:
            alarms -= 1
    else:
        alarms = _guaranteed_alarms(n0, limit, confidence)
    if alarms == n0:
        return OperatingPoint(-math.inf, 1.0, 1.0)
    part = next(p for p in partition.parts if p.negatives_above + p.n_negatives > alarms)
    cut = part.interruptibly(lambda p: p.cut(alarms - p.negatives_above))
    greatest_rejected = cut.score if data.levels is None else data.levels[cut.score]
    fp, tp = part.negatives_above + cut.fp_above, part.positives_above + cut.tp_above
    return OperatingPoint(_just_above(greatest_rejected), fp / n0, tp / n1)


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

    With costs C and priors P, the risk is
    P0 (C00 (1 - pfa) + C01 pfa) + P1 (C10 (1 - pd) + C11 pd).

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The labels. Of two numbers the greater is positive; other labels need `pos_label`.
    y_score : array_like of shape (n,)
        Real scores, higher for a positive. Infinities are valid, and NaN is not.
    costs : array_like of shape (2, 2), optional
        ``costs[i, j]`` is the cost of deciding j when i is true, with 0 for negative. By default
        an error costs 1.
    priors : array_like of shape (2,), optional
        P(negative) and P(positive); by default, the classes' shares of the data.
    sample_weight : array_like of shape (n,), optional
        Finite weights, none of them negative. By default each is 1.
    pos_label : scalar, optional
        The positive label. Given that, every other label is negative.
    workers : int, optional
        The number of threads; by default, one for each core. It never changes the result.

    Returns
    -------
    CheapestPoint
        The threshold, its rates and its risk.

    References
    ----------
    F. Provost and T. Fawcett, "Robust classification for imprecise environments", Machine Learning
    42, 2001.

    Examples
    --------
    >>> from fastinfer.roc import cheapest_point
    >>> r = cheapest_point([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], costs=[[0, 1], [3, 0]])
    >>> r.threshold, r.pfa, r.pd, r.risk
    (0.35, 0.5, 1.0, 0.25)
    """
    table = _ZERO_ONE_COSTS if costs is None else _checks.array(costs, "costs", dtype=np.float64)
    if table.shape != (2, 2):
        raise ValueError(f"costs must have shape (2, 2), not {table.shape}")
    given_priors = None if priors is None else _checks.probabilities(priors, "priors")
    if given_priors is not None and len(given_priors) != 2:
        raise ValueError(f"priors must be P(negative) and P(positive), not {given_priors}")
    data = LabelledScores(y_true, y_score, sample_weight, pos_label)
    partition = Partition(data, workers, data.weights)
    fpr, tpr, thresholds = curve_of(data, partition)
    if given_priors is not None:
        p0, p1 = given_priors.tolist()
    else:
        totals = partition.class_totals(data.weight_scale)
        total0 = math.fsum(negatives for negatives, _ in totals)
        total1 = math.fsum(positives for _, positives in totals)
        p0, p1 = total0 / (total0 + total1), total1 / (total0 + total1)

    (c00, c01), (c10, c11) = table.tolist()
    fpr_slope, tpr_slope = p0 * (c01 - c00), p1 * (c11 - c10)
    excess_risks = fpr_slope * fpr + tpr_slope * tpr  # over that of rejecting all
    tolerance = _RISK_ROUNDING * (abs(fpr_slope) + abs(tpr_slope))
    best = np.argmax(excess_risks <= excess_risks.min() + tolerance)
    pfa, pd = float(fpr[best]), float(tpr[best])
    risk = p0 * (c00 * (1 - pfa) + c01 * pfa) + p1 * (c10 * (1 - pd) + c11 * pd)
    return CheapestPoint(float(thresholds[best]), pfa, pd, risk)


def _guaranteed_alarms(n: int, pfa: float, confidence: float) -> int:
    """Return the greatest k with P(Binomial(n, pfa) <= k) <= 1 - confidence."""
    from scipy.special import betaincc

    def binomial_cdf(k: int) -> float:
        return float(betaincc(k + 1, n - k, pfa))

    alarms = bisect.bisect_right(range(n), 1 - confidence, key=binomial_cdf) - 1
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

"""The threshold with the least expected cost."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer.roc._curve import rates_of
from fastinfer.roc._inputs import LabelledScores
from fastinfer.roc._operating_point import REJECT_INFINITY, CheapestPoint, as_threshold
from fastinfer.roc._partition import Partition

_ZERO_ONE_COSTS = 1 - np.eye(2)
_RISK_ROUNDING = 1e-15  # risks that differ by less, relative to their range, count as equal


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
    data.fit_in_float64()
    partition = Partition(data, workers, data.weights)
    fpr, tpr, thresholds = rates_of(data, partition)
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
    if best > 0:
        return CheapestPoint(as_threshold(data.given_score(thresholds[best])), pfa, pd, risk)
    has_infinity = data.given_score(thresholds[1]) == math.inf
    return CheapestPoint(REJECT_INFINITY if has_infinity else math.inf, pfa, pd, risk)

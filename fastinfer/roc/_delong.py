"""DeLong's variance of the AUC, as an interval and as a paired test.

A sample's placement is the share of the other class with which it forms a concordant pair, a tie
counting half. The code holds it as an integer, multiplied by twice the size of that class.
"""

import functools
import math
import sys
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.roc import class_sums
from fastinfer._kernels.roc.class_sums import Moments
from fastinfer._results import Result
from fastinfer.roc import _sizes
from fastinfer.roc._beta_law import BetaLaw, Placements, interval
from fastinfer.roc._inputs import LabelledScores
from fastinfer.roc._mann_whitney import partition_to_count, twice_placements
from fastinfer.roc._partition import Part, Partition

_METHODS = "beta", "delong"


class AUCInterval(Result):
    """An AUC with its confidence interval, from `auc_interval`.

    Attributes
    ----------
    auc : float
        The area under the ROC.
    variance : float
        DeLong's estimate of its variance.
    low, high : float
        The ends of the interval, within [0, 1].

    Examples
    --------
    >>> from fastinfer.roc import auc_interval
    >>> r = auc_interval([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6])
    >>> r.low < r.auc < r.high
    True
    """

    auc: float
    variance: float
    low: float
    high: float


class AUCComparison(Result):
    """A two-sided test of two AUCs, from `compare_auc`.

    Attributes
    ----------
    statistic : float
        z, the difference over the standard error that the method uses.
    pvalue : float
        The p-value of equal areas. With ``method="delong"`` it is 2 Q(|z|), for the normal tail Q.
    difference : float
        The first AUC less the second.
    variance : float
        DeLong's estimate of the variance of the difference.
    low, high : float
        The ends of the interval for the difference, within [-1, 1].

    Examples
    --------
    >>> from fastinfer.roc import compare_auc
    >>> r = compare_auc([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6], [1, 5, 4, 3, 2, 6])
    >>> r.low < 0 < r.high
    True
    """

    statistic: float
    pvalue: float
    difference: float
    variance: float
    low: float
    high: float


def auc_interval(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    confidence: float = 0.95,
    method: str = "beta",
    pos_label: Any = None,
    workers: int | None = None,
) -> AUCInterval:
    """Return the AUC with a confidence interval.

    A sample's placement is the share of the other class that it is rightly ordered against, a tie
    counting half. With s0^2 and s1^2 the sample variances of the placements of the n0 negatives and
    the n1 positives, Var(AUC) = s0^2 / n0 + s1^2 / n1. Each class needs two samples.

    By default each limit is a quantile of a beta law with that mean and variance, after each class
    gains half an imagined sample at the extreme on that limit's side.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The labels. Of two numbers the greater is positive; other labels need `pos_label`.
    y_score : array_like of shape (n,)
        Real scores, higher for a positive. Infinities are valid, and NaN is not.
    confidence : float, default 0.95
        The nominal coverage, between 0 and 1.
    method : {"beta", "delong"}, default "beta"
        "delong" takes the normal law and imagines nothing, as pROC does. It covers too seldom where
        a class is small or an area is high.
    pos_label : scalar, optional
        The positive label. Given that, every other label is negative.
    workers : int, optional
        The number of threads; by default, one for each core. It never changes the result.

    Returns
    -------
    AUCInterval
        The area, its variance and the interval.

    References
    ----------
    E. R. DeLong, D. M. DeLong and D. L. Clarke-Pearson, "Comparing the areas under two or more
    correlated receiver operating characteristic curves: a nonparametric approach", Biometrics 44,
    1988.

    Examples
    --------
    >>> from fastinfer.roc import auc_interval
    >>> r = auc_interval([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6])
    >>> round(r.auc, 4), round(r.variance, 4), round(r.low, 2)
    (0.8889, 0.0247, 0.1)
    >>> round(auc_interval([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6], method="delong").low, 2)
    0.58
    """
    tail = _checked_tail(confidence, method)
    data = LabelledScores(y_true, y_score, None, pos_label)
    partition = partition_to_count(data, workers)
    data.require_classes(partition.n_negatives, partition.n_positives, minimum=2)

    def placements(part: Part) -> Array:
        return twice_placements(part, np.empty(len(part.scores), np.int64))

    twice_u, twice_pairs, sizes, squares = _sums(partition, placements)
    auc = twice_u / twice_pairs
    values = Placements(auc, (twice_pairs - twice_u) / twice_pairs, sizes, squares)
    variance = values.variance
    if method == "beta":
        return AUCInterval(auc, variance, *interval(values, tail))
    margin = -NormalDist().inv_cdf(tail) * math.sqrt(variance)
    return AUCInterval(auc, variance, max(auc - margin, 0.0), min(auc + margin, 1.0))


def compare_auc(
    y_true: ArrayLike,
    score_a: ArrayLike,
    score_b: ArrayLike,
    *,
    confidence: float = 0.95,
    method: str = "beta",
    pos_label: Any = None,
    workers: int | None = None,
) -> AUCComparison:
    """Test whether two detectors, scored on the same samples, differ in AUC.

    The variance of AUC_a - AUC_b is s0^2 / n0 + s1^2 / n1, where s0^2 and s1^2 are the sample
    variances, in each class, of the difference between a sample's two placements (see
    `auc_interval`). Scores that rank the samples alike give a p-value of 1.

    By default each class gains half an imagined sample that only the first detector gets right, and
    half that only the second does. The interval and the p-value then come from a beta law on
    [-1, 1]. The p-value is at least 2 / C(n0 + n1, n1), the least that permuting labels can give.

    Parameters
    ----------
    y_true : array_like of shape (n,)
        The labels. Of two numbers the greater is positive; other labels need `pos_label`.
    score_a, score_b : array_like of shape (n,)
        Each detector's real scores, higher for a positive.
    confidence : float, default 0.95
        The nominal coverage, between 0 and 1.
    method : {"beta", "delong"}, default "beta"
        "delong" takes the normal law and imagines nothing, as pROC does. It covers too seldom where
        a class is small or an area is high.
    pos_label : scalar, optional
        The positive label. Given that, every other label is negative.
    workers : int, optional
        The number of threads; by default, one for each core. It never changes the result.

    Returns
    -------
    AUCComparison
        The test, and an interval for the difference, which is positive if `score_a` is better.

    References
    ----------
    E. R. DeLong, D. M. DeLong and D. L. Clarke-Pearson, "Comparing the areas under two or more
    correlated receiver operating characteristic curves: a nonparametric approach", Biometrics 44,
    1988.

    Examples
    --------
    >>> from fastinfer.roc import compare_auc
    >>> r = compare_auc([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6], [1, 5, 4, 3, 2, 6])
    >>> round(r.difference, 4), round(r.pvalue, 2)
    (0.3333, 0.6)
    """
    tail = _checked_tail(confidence, method)
    first = LabelledScores(y_true, score_a, None, pos_label, "score_a")
    second = LabelledScores(first.labels.is_positive().view(bool), score_b, name="score_b")
    second, first_placements = _pair_with_placements(first, second, workers)
    partition = Partition(second, workers, payload=first_placements)

    def placement_differences(part: Part) -> Array:
        placements = twice_placements(part, np.empty_like(part.payload))
        return np.subtract(part.payload, placements, out=placements)

    twice_u, twice_pairs, sizes, squares = _sums(partition, placement_differences)
    difference = twice_u / twice_pairs
    # Each difference d is held as (1 + d) / 2.
    halves = (1 + difference) / 2, (1 - difference) / 2
    values = Placements(*halves, sizes, (squares[0] / 4, squares[1] / 4))
    test = _beta_test if method == "beta" else _normal_test
    return test(difference, values, tail)


def _beta_test(difference: float, values: Placements, tail: float) -> AUCComparison:
    law = BetaLaw(values if difference > 0 else values.mirrored(), both_ends=True)
    statistic = difference / (2 * math.sqrt(law.variance))
    n0, n1 = values.sizes
    log_labellings = math.lgamma(n0 + n1 + 1) - math.lgamma(n0 + 1) - math.lgamma(n1 + 1)
    least_tail = max(math.exp(-log_labellings), sys.float_info.min)
    pvalue = min(2 * max(law.cdf(0.5), least_tail), 1.0) if difference else 1.0
    low, high = interval(values, tail, both_ends=True)
    low, high = min(2 * low - 1, difference), max(2 * high - 1, difference)
    return AUCComparison(statistic, pvalue, difference, 4 * values.variance, low, high)


def _normal_test(difference: float, values: Placements, tail: float) -> AUCComparison:
    variance = 4 * values.variance
    standard_error = math.sqrt(variance)
    if standard_error:
        statistic = difference / standard_error
    else:
        statistic = math.copysign(math.inf, difference) if difference else 0.0
    pvalue = math.erfc(abs(statistic) / math.sqrt(2))
    margin = -NormalDist().inv_cdf(tail) * standard_error
    low, high = max(difference - margin, -1.0), min(difference + margin, 1.0)
    return AUCComparison(statistic, pvalue, difference, variance, low, high)


def _pair_with_placements(
    first: LabelledScores, second: LabelledScores, workers: int | None
) -> tuple[LabelledScores, Array]:
    """Return `second` and the doubled placements under `first`, both in one new order.

    The second scores ride along as the payload, which is faster than undoing the permutation.
    """
    second_scores = second.scores()
    if second_scores.dtype.kind == "f":
        _checks.finite(second_scores, second.name, allow_inf=True)
    partition = Partition(first, workers, payload=second_scores)
    first.require_classes(partition.n_negatives, partition.n_positives, minimum=2)
    placements, is_positive = np.empty(first.size, np.int64), np.ones(first.size, bool)

    def fill(part: Part) -> None:
        is_positive[part.start : part.start + part.n_negatives] = False
        twice_placements(part, placements[part.start : part.start + len(part.scores)])

    list(partition.map(fill, _sizes.SORTING_TASK))
    return LabelledScores(is_positive, partition.payload), placements


def _sums(
    partition: Partition, values: Callable[[Part], Array]
) -> tuple[int, int, tuple[int, int], tuple[float, float]]:
    """Return 2U, 2 n0 n1, and the sizes and squares of `Placements`, from doubled `values`."""

    def moments(part: Part) -> tuple[Moments, Moments]:
        return class_sums.moments()(values(part), part.n_negatives)

    of_negatives, of_positives = zip(*partition.map(moments, _sizes.SORTING_TASK), strict=True)
    n0, _, squares0 = functools.reduce(_pool, of_negatives)
    n1, twice_u, squares1 = functools.reduce(_pool, of_positives)
    return twice_u, 2 * n0 * n1, (n0, n1), (squares0 / (2 * n1) ** 2, squares1 / (2 * n0) ** 2)


def _pool(a: Moments, b: Moments) -> Moments:
    """Merge two groups (Chan, Golub and LeVeque 1979); integers keep the means' gap exact."""
    n_a, sum_a, squares_a = a
    n_b, sum_b, squares_b = b
    n = n_a + n_b
    between = (sum_a * n_b - sum_b * n_a) ** 2 / (n_a * n_b * n) if n_a and n_b else 0.0
    return n, sum_a + sum_b, squares_a + squares_b + between


def _checked_tail(confidence: float, method: str) -> float:
    """Return the probability beyond each limit."""
    _checks.choice(method, "method", _METHODS)
    return (1 - _checks.number(confidence, "confidence", above=0, below=1)) / 2

"""DeLong's variance of the AUC, as an interval and as a paired test."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.roc import sweep
from fastinfer._results import Result
from fastinfer.roc._pieces import Piece, Pieces
from fastinfer.roc._sample import Sample


class AUCInterval(Result):
    """An AUC, its variance, and a normal interval clipped to [0, 1]."""

    auc: float
    variance: float
    low: float
    high: float


class AUCComparison(Result):
    """A two-sided z test of `difference`, the first AUC less the second, and its interval."""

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
    pos_label: Any = None,
    workers: int | None = None,
) -> AUCInterval:
    """Return the AUC with DeLong's confidence interval.

    Give each sample the share of the other class that it is rightly ordered against. The variance
    of the AUC is the sum, over both classes, of the sample variance of those shares over the
    class's size. Each class needs two samples.

    >>> r = auc_interval([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6])
    >>> round(r.auc, 4), round(r.variance, 4), round(r.low, 4), r.high
    (0.8889, 0.0247, 0.5809, 1.0)
    """
    z = _normal_quantile(confidence)
    sample = Sample(y_true, y_score, None, pos_label)
    pieces = Pieces(sample, workers)
    n0, n1 = pieces.negatives, pieces.positives
    sample.require_classes(n0, n1, least=2)
    total, spread = (sweep.placement_sum(sample.dtype, squared) for squared in (False, True))

    def moments(piece: Piece) -> list[tuple[int, int, float]]:
        """Return each class's size, sum of placements, and sum of their squared deviations."""
        negatives, positives = piece.sort()
        wins = total(negatives, positives, 0.0)
        sides = (
            (positives, negatives, 2 * len(negatives) * len(positives) - wins, piece.true_below),
            (negatives, positives, wins, piece.false_below),
        )
        return [
            (len(own), within + 2 * below * len(own), spread(others, own, within / (len(own) or 1)))
            for others, own, within, below in sides
        ]

    false, true = zip(*pieces.map(moments), strict=True)
    auc = sum(placed for _, placed, _ in true) / (2 * n0 * n1)
    variance = _variance(_pooled_squares(false), _pooled_squares(true), n0, n1)
    margin = z * math.sqrt(variance)
    return AUCInterval(auc, variance, max(auc - margin, 0.0), min(auc + margin, 1.0))


def compare_auc(
    y_true: ArrayLike,
    score_a: ArrayLike,
    score_b: ArrayLike,
    *,
    confidence: float = 0.95,
    pos_label: Any = None,
    workers: int | None = None,
) -> AUCComparison:
    """Test whether two detectors, scored on the same samples, differ in AUC (DeLong's test).

    The statistic is positive where `score_a` has the greater area. Scores that rank the samples
    alike give a statistic of 0 and a p-value of 1.

    >>> r = compare_auc([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6], [1, 5, 4, 3, 2, 6])
    >>> round(r.difference, 4), round(r.statistic, 4), round(r.pvalue, 4)
    (0.3333, 1.2247, 0.2207)
    """
    z = _normal_quantile(confidence)
    first = Sample(y_true, score_a, None, pos_label, "score_a")
    marks = first.marks()
    second = Sample(marks.view(bool), score_b, name="score_b")
    gaps = np.zeros(first.size)
    rows = np.arange(first.size, dtype=np.float64)
    n0, n1 = _add_placements(first, rows, 1.0, gaps, workers)
    _add_placements(second, rows, -1.0, gaps, workers)
    moments = sweep.class_moments()
    mean = moments(gaps, marks, True, 0.0)[0] / n1
    false_squares = moments(gaps, marks, False, moments(gaps, marks, False, 0.0)[0] / n0)[1]
    variance = _variance(false_squares, moments(gaps, marks, True, mean)[1], n0, n1)
    difference, deviation = mean / (2 * n0), math.sqrt(variance)
    if deviation:
        statistic = difference / deviation
    else:
        statistic = math.copysign(math.inf, difference) if difference else 0.0
    pvalue = math.erfc(abs(statistic) / math.sqrt(2))
    low, high = max(difference - z * deviation, -1.0), min(difference + z * deviation, 1.0)
    return AUCComparison(statistic, pvalue, difference, variance, low, high)


def _add_placements(
    sample: Sample, rows: Array, sign: float, out: Array, workers: int | None
) -> tuple[int, int]:
    """Add `sign` times each sample's placement to `out`, and return the sizes of the classes."""
    pieces = Pieces(sample, workers, rows)
    sample.require_classes(pieces.negatives, pieces.positives, least=2)
    kernel = sweep.placements(sample.dtype)

    def place(piece: Piece) -> None:
        below = np.array([piece.false_below, piece.true_below], np.int64)
        kernel(piece.scores, piece.negatives, piece.argsort(), piece.payload, below, sign, out)

    list(pieces.map(place))
    return pieces.negatives, pieces.positives


def _pooled_squares(groups: tuple[tuple[int, int, float], ...]) -> float:
    """Pool (size, sum, squared deviations) of groups into squared deviations from their mean."""
    size, total = sum(group[0] for group in groups), sum(group[1] for group in groups)
    return math.fsum(
        squares + (part * size - total * count) ** 2 / (count * size**2)
        for count, part, squares in groups
        if count
    )


def _variance(false_squares: float, true_squares: float, n0: int, n1: int) -> float:
    """Return DeLong's variance from each class's squared deviations of its placements."""
    return false_squares / (4 * n1**2 * n0 * (n0 - 1)) + true_squares / (4 * n0**2 * n1 * (n1 - 1))


def _normal_quantile(confidence: float) -> float:
    level = _checks.number(confidence, "confidence", above=0, below=1)
    return -NormalDist().inv_cdf((1 - level) / 2)

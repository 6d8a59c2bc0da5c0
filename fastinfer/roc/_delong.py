"""DeLong's variance of the AUC, as an interval and as a paired test."""

import functools
import math
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.roc import sweep
from fastinfer._results import Result
from fastinfer.roc._pieces import Piece, Pieces
from fastinfer.roc._sample import Sample

# Of one class's placements: their number, their sum, and their summed squared deviations.
Moments: TypeAlias = tuple[int, int, float]
_NORMAL = NormalDist()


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
    total, spread = (
        sweep.placement_sum(sample.dtype, False),
        sweep.placement_sum(sample.dtype, True),
    )

    def moments(piece: Piece) -> tuple[Moments, Moments]:
        negatives, positives = piece.sort()
        false, true = len(negatives), len(positives)
        wins = total(negatives, positives, 0.0)
        losses = 2 * false * true - wins
        false_squares = spread(positives, negatives, losses / (false or 1))
        true_squares = spread(negatives, positives, wins / (true or 1))
        return (
            (false, losses + 2 * piece.true_below * false, false_squares),
            (true, wins + 2 * piece.false_below * true, true_squares),
        )

    false, true = functools.reduce(_pool_classes, pieces.map(moments))
    auc, variance = true[1] / (2 * n0 * n1), _variance(false[2], true[2], n0, n1)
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
    rows = np.arange(first.size, dtype=np.int64)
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
        kernel(piece.scores, piece.marks, piece.argsort(), piece.payload, below, sign, out)

    list(pieces.map(place))
    return pieces.negatives, pieces.positives


def _pool_classes(
    a: tuple[Moments, Moments], b: tuple[Moments, Moments]
) -> tuple[Moments, Moments]:
    return _pool(a[0], b[0]), _pool(a[1], b[1])


def _pool(a: Moments, b: Moments) -> Moments:
    """Merge two groups; the gap between their means is found in whole numbers, so it is exact."""
    size = a[0] + b[0]
    between = (a[1] * b[0] - b[1] * a[0]) ** 2 / (a[0] * b[0] * size or 1)
    return size, a[1] + b[1], a[2] + b[2] + between


def _variance(false_squares: float, true_squares: float, n0: int, n1: int) -> float:
    """Return DeLong's variance from each class's squared deviations of its placements."""
    return false_squares / (4 * n1**2 * n0 * (n0 - 1)) + true_squares / (4 * n0**2 * n1 * (n1 - 1))


def _normal_quantile(confidence: float) -> float:
    level = _checks.number(confidence, "confidence", above=0, below=1)
    return -_NORMAL.inv_cdf((1 - level) / 2)

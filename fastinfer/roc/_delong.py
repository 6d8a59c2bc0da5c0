"""DeLong's variance of the AUC, as an interval and as a paired test."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.roc import sums
from fastinfer._results import Result
from fastinfer.roc._piece import Piece
from fastinfer.roc._pieces import SORTING, Pieces
from fastinfer.roc._sample import Sample

# Of one class's credits: their number, their sum, and their summed squared deviations.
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
    false, true = _pooled(
        pieces, lambda piece: _credits(piece, np.empty(len(piece.scores), np.int64))
    )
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
    second = Sample(first.labels.marks().view(bool), score_b, name="score_b")
    second, first_credits = _in_order_of(first, second, workers)
    pieces = Pieces(second, workers, first_credits)
    n0, n1 = pieces.negatives, pieces.positives

    def gaps(piece: Piece) -> Array:
        credits = _credits(piece, np.empty_like(piece.payload))
        return np.subtract(piece.payload, credits, out=credits)

    false, true = _pooled(pieces, gaps)
    variance = _variance(false[2], true[2], n0, n1)
    difference, deviation = true[1] / (2 * n0 * n1), math.sqrt(variance)
    if deviation:
        statistic = difference / deviation
    else:
        statistic = math.copysign(math.inf, difference) if difference else 0.0
    pvalue = math.erfc(abs(statistic) / math.sqrt(2))
    low, high = max(difference - z * deviation, -1.0), min(difference + z * deviation, 1.0)
    return AUCComparison(statistic, pvalue, difference, variance, low, high)


def _credits(piece: Piece, out: Array) -> Array:
    """Count for each score twice its rightly ordered pairs in the whole sample, and its ties."""
    piece.credit(out)
    if piece.true_above:
        out[: piece.negatives] += 2 * piece.true_above
    if piece.false_below:
        out[piece.negatives :] += 2 * piece.false_below
    return out


def _in_order_of(first: Sample, second: Sample, workers: int | None) -> tuple[Sample, Array]:
    """Return `second` and the credits of `first`, both in the order in which those are found."""
    carried = second.scores()
    if carried.dtype.kind == "f":
        _checks.finite(carried, second.name, allow_inf=True)
    pieces = Pieces(first, workers, carried)
    first.require_classes(pieces.negatives, pieces.positives, least=2)
    credits, labels = np.empty(first.size, np.int64), np.ones(first.size, bool)

    def fill(piece: Piece) -> None:
        start = piece.false_above + piece.true_above
        labels[start : start + piece.negatives] = False
        _credits(piece, credits[start : start + len(piece.scores)])

    list(pieces.map(fill, SORTING))
    return Sample(labels, pieces.payload), credits


def _pooled(pieces: Pieces, values: Callable[[Piece], Array]) -> tuple[Moments, Moments]:
    """Return the moments of `values` over the negatives and over the positives."""
    each = pieces.map(lambda piece: sums.moments()(values(piece), piece.negatives), SORTING)
    false, true = next(each)
    for more_false, more_true in each:
        false, true = _pool(false, more_false), _pool(true, more_true)
    return false, true


def _pool(a: Moments, b: Moments) -> Moments:
    """Merge two groups; the gap between their means is found in whole numbers, so it is exact."""
    size = a[0] + b[0]
    between = (a[1] * b[0] - b[1] * a[0]) ** 2 / (a[0] * b[0] * size or 1)
    return size, a[1] + b[1], a[2] + b[2] + between


def _variance(false_squares: float, true_squares: float, n0: int, n1: int) -> float:
    """Return DeLong's variance from each class's squared deviations of its credits."""
    return false_squares / (4 * n1**2 * n0 * (n0 - 1)) + true_squares / (4 * n0**2 * n1 * (n1 - 1))


def _normal_quantile(confidence: float) -> float:
    level = _checks.number(confidence, "confidence", above=0, below=1)
    return -_NORMAL.inv_cdf((1 - level) / 2)

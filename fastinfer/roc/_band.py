"""A bootstrap band around the ROC."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array, Rng
from fastinfer._results import Result
from fastinfer.roc._curve import curve, height
from fastinfer.roc._pieces import Pieces
from fastinfer.roc._sample import Sample

MAX_RESAMPLES = 1_000_000
MAX_RATES = 100_000
_STEPS = 100
_STEPS_PER_DECADE = 10


class ROCBand(Result):
    """The true-positive rate at rising false-positive rates, with pointwise bounds; and the AUC."""

    fpr: Array
    tpr: Array
    low: Array
    high: Array
    auc: float


def roc_band(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    resamples: int = 1000,
    confidence: float = 0.95,
    fpr: ArrayLike | None = None,
    pos_label: Any = None,
    rng: Rng = None,
    workers: int | None = None,
) -> ROCBand:
    """Return the ROC with a pointwise percentile band, resampling each class with replacement.

    `fpr` lists the rising rates at which to read the curves. The default runs from 0 to 1 in
    steps of about 0.01, and in ten steps a decade from one false alarm up to 0.05.

    >>> band = roc_band([0, 1] * 50, range(100), fpr=[0.5], rng=0)
    >>> bool(band.low[0] < band.tpr[0] < band.high[0]), band.tpr.tolist()
    (True, [0.52])
    """
    count = _checks.integer(resamples, "resamples", 1, MAX_RESAMPLES)
    tail = (1 - _checks.number(confidence, "confidence", above=0, below=1)) / 2
    rates = None if fpr is None else _checked_rates(fpr)
    sample = Sample(y_true, y_score, None, pos_label)
    pieces = Pieces(sample, workers)
    generator = _checks.generator(rng)
    sizes = pieces.negatives, pieces.positives
    false, true, _ = curve(sample, pieces, corners_only=True)
    rates = _default_rates(sizes[0]) if rates is None else rates
    positions = np.array([tail, 1 - tail]) * (count - 1)
    ranks = np.arange(count)
    draws = _resampled_heights(false, true, sizes, rates, count, generator)
    low, high = np.transpose([np.interp(positions, ranks, np.sort(row)) for row in draws])
    tpr = height(false, true, rates)
    area = float(np.trapezoid(true, false))
    return ROCBand(rates, tpr, np.minimum(low, tpr), np.maximum(high, tpr), area)


def _resampled_heights(
    fpr: Array,
    tpr: Array,
    sizes: tuple[int, int],
    rates: Array,
    count: int,
    rng: np.random.Generator,
) -> Iterator[Array]:
    """Yield, for each rate, the heights there of `count` resampled curves.

    Resampling the negatives is throwing n0 uniform points on the curve's horizontal axis, and the
    positives n1 on its vertical one. A height depends only on the segment that the k-th negative
    hits and on the counts before and within it. So draw just those: the k-th point is a beta
    variable and the counts are binomial, given what is already drawn. This is the exact bootstrap,
    at a cost that does not grow with the number of scores.
    """
    n0, n1 = sizes
    # Each curve is drawn as far as (x, y), which `false` negatives and `true` positives precede.
    # Its last segment began at the counts `false_before` and `true_before`.
    x, y, false, true, false_before, true_before = np.zeros((6, count))

    def share(trials: Array, part: Array, whole: Array) -> Array:
        chances = np.clip(part / np.maximum(whole, 1e-300), 0, 1)
        return rng.binomial(trials.astype(np.int64), chances)

    for rate in rates:
        alarms = round(rate * n0) if round(rate * n0) / n0 == rate else rate * n0
        if alarms >= n0:
            yield np.ones(count)
            continue
        rank = math.floor(alarms) + 1
        short = false < rank
        behind: Any = slice(None) if short.all() else np.flatnonzero(short)
        x0, y0, false0, true0 = x[behind], y[behind], false[behind], true[behind]
        hit = x0 + (1 - x0) * rng.beta(rank - false0, n0 - rank + 1)
        end = np.minimum(fpr.searchsorted(hit, "right"), len(fpr) - 1)
        bottom, top = tpr[end - 1], tpr[end]
        under = true0 + share(n1 - true0, bottom - y0, 1 - y0)
        first, last, over = np.full(len(hit), rank - 1.0), np.full(len(hit), rank + 0.0), under
        # Only a sloping segment, which is a tie between the classes, needs counts at its ends.
        if (sloping := top > bottom).any():
            left, right = np.where(sloping, fpr[end - 1], hit), np.where(sloping, fpr[end], hit)
            first -= share(first - false0, hit - left, hit - x0)
            last += share(n0 - last, right - hit, 1 - hit)
            over = under + share(n1 - under, top - bottom, 1 - bottom)
            hit = right
        x[behind], y[behind], false[behind], true[behind] = hit, top, last, over
        false_before[behind], true_before[behind] = first, under
        along = (alarms - false_before) / (false - false_before)
        yield (true_before + (true - true_before) * along) / n1


def _default_rates(negatives: int) -> Array:
    top = max(0.05 * negatives, 1)
    rare = np.geomspace(1, top, math.ceil(_STEPS_PER_DECADE * math.log10(top)) + 1)
    return np.unique(np.append(rare, np.linspace(0, negatives, _STEPS + 1)).round()) / negatives


def _checked_rates(fpr: ArrayLike) -> Array:
    rates = _checks.array(fpr, "fpr", ndim=(0, 1), dtype=np.float64).flatten()
    if not 1 <= len(rates) <= MAX_RATES:
        raise ValueError(f"fpr must hold from 1 to {MAX_RATES} rates, not {len(rates)}")
    if rates[0] < 0 or rates[-1] > 1 or (np.diff(rates) < 0).any():
        raise ValueError(f"fpr must rise within [0, 1], not {rates}")
    return rates

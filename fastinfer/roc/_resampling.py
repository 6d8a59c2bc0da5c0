"""Draw the true-positive rate of a resampled ROC, at a cost that does not grow with the scores."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastinfer._checks import Array


def posterior_tpr(
    fp: Array, tp: Array, rate: float, is_upper: bool, resamples: int, rng: np.random.Generator
) -> Array:
    """Draw the TPR at a false-positive `rate` by the Bayesian bootstrap (Rubin 1981).

    `fp` and `tp` are the curve's counts. Each class gains an imagined score: for the lower limit a
    negative above all and a positive below all, and the reverse for the upper. With no ties and a
    known threshold, the quantiles would be Clopper and Pearson's limits.

    The weights of a class are the gaps between sorted uniform points. So a binomial count names the
    negative at which `rate` is reached, and the positives above it have a beta-distributed weight.
    """
    n0, n1 = int(fp[-1]), int(tp[-1])
    if rate == 1:
        return np.ones(resamples)
    within = rng.binomial(n0, rate, resamples)  # points at or below `rate`
    rank = within + is_upper  # among the real negatives; 0 and n0 + 1 are the imagined ones
    ranks = np.arange(rank.min(), rank.max() + 1)  # few, so each is searched for once
    end = fp.searchsorted(ranks.astype(float))[rank - ranks[0]]  # of that negative's segment
    start, end = np.maximum(end - 1, 0), np.minimum(end, len(fp) - 1)
    above, tied, below = tp[start] + is_upper, tp[end] - tp[start], n1 - tp[end] + (not is_upper)
    reached, missed = rng.standard_gamma(above), rng.standard_gamma(below)
    if tied.any():  # the segment slopes, so draw how far along it `rate` lies
        before, after = rank - fp[start], np.maximum(fp[end] - rank, 0) + 1
        left = rate * _share(np.maximum(before, 1), within + 1 - before, rng)
        right = (1 - rate) * _share(after, n0 - within + 1 - after, rng)
        weight = rng.standard_gamma(tied)
        reached += weight * (left / (left + right))
        missed += weight * (right / (left + right))
    return np.asarray(reached / (reached + missed))


def _share(count: Array, rest: Array, rng: np.random.Generator) -> Array:
    """Draw the share of `count` gaps among `count` + `rest`: a beta variable, or 1."""
    part = rng.standard_gamma(count)
    return np.asarray(part / (part + rng.standard_gamma(np.maximum(rest, 0))))


def bootstrap_tpr(
    fpr: Array,
    tpr: Array,
    class_sizes: tuple[int, int],
    rates: Array,
    resamples: int,
    rng: np.random.Generator,
) -> Iterator[Array]:
    """Yield, for each of `rates`, the true-positive rate there of each resampled curve.

    Resampling the negatives is drawing n0 uniform points on the curve's horizontal axis, and the
    positives n1 on its vertical one. The TPR at k false positives depends only on the segment that
    the next negative falls on, and on the counts before and within it. So draw just those: given
    what is already drawn, that order statistic is a beta variable and the counts are binomial.
    This is the exact bootstrap, at a cost that does not grow with the number of scores.
    """
    n0, n1 = class_sizes
    # Each resample is drawn as far as (x, y) on the data's curve. Its own last segment runs from
    # the counts (fp_start, tp_start) to (fp_end, tp_end).
    x, y, fp_start, tp_start, fp_end, tp_end = np.zeros((6, resamples))

    def count_within(n_points: Array, length: Array, whole_length: Array) -> Array:
        """Draw how many uniform points on `whole_length` fall within `length` of it."""
        probability = np.clip(length / np.maximum(whole_length, 1e-300), 0, 1)
        return rng.binomial(n_points.astype(np.int64), probability)

    for rate in rates:
        fp = rate * n0
        if round(fp) / n0 == rate:  # a whole number, but for rounding
            fp = round(fp)
        if fp >= n0:
            yield np.ones(resamples)
            continue
        rank = math.floor(fp) + 1
        is_behind = fp_end < rank
        behind: Any = slice(None) if is_behind.all() else np.flatnonzero(is_behind)
        x0, y0, fp0, tp0 = x[behind], y[behind], fp_end[behind], tp_end[behind]

        x1 = x0 + (1 - x0) * rng.beta(rank - fp0, n0 - rank + 1)
        vertex = np.minimum(fpr.searchsorted(x1, "right"), len(fpr) - 1)  # ends x1's segment
        bottom, top = tpr[vertex - 1], tpr[vertex]
        tp_bottom = tp0 + count_within(n1 - tp0, bottom - y0, 1 - y0)
        tp_top = tp_bottom
        fp_left, fp_right = np.full(len(x1), rank - 1.0), np.full(len(x1), float(rank))
        # Only a sloping segment, which is a tie between the classes, needs counts at its ends.
        if (is_sloping := top > bottom).any():
            left = np.where(is_sloping, fpr[vertex - 1], x1)
            right = np.where(is_sloping, fpr[vertex], x1)
            fp_left -= count_within(fp_left - fp0, x1 - left, x1 - x0)
            fp_right += count_within(n0 - fp_right, right - x1, 1 - x1)
            tp_top = tp_bottom + count_within(n1 - tp_bottom, top - bottom, 1 - bottom)
            x1 = right
        x[behind], y[behind] = x1, top
        fp_start[behind], tp_start[behind] = fp_left, tp_bottom
        fp_end[behind], tp_end[behind] = fp_right, tp_top

        fraction = (fp - fp_start) / (fp_end - fp_start)
        yield (tp_start + (tp_end - tp_start) * fraction) / n1

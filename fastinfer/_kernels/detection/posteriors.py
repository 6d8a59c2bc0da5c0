"""Posterior probabilities and means.

A signal's metric is -ln of its posterior, and its weight is exp(-metric), both up to a constant
that is common to the signals. A factor is a set of signals that is judged alone: the whole
constellation, or one axis of a grid. Kernels take all factors' rows of `table` in turn, with:

- `stops`: where each factor's rows end.
- `level_order`: each factor's rows, counted from its first, by rising level. It is empty unless
  the levels are evenly spaced.
"""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.elementary import exp
from fastinfer._kernels.core.jit import array, borrowing, inline, kernel
from fastinfer._kernels.core.machine import align_frame
from fastinfer._kernels.detection.scratch import allocate, get, put, sum_rows, write_transposed
from fastinfer._kernels.detection.statistics import (
    HUGE,
    INDICES,
    LANES,
    MATRIX,
    VECTOR,
    Floats,
    Integers,
    load_precision,
    load_row,
    zeros,
)

# Limits in nats, on the span of the likelihoods and of the priors, for `_weights_by_recurrence`.
# With both, no weight is below exp(-640), which the LLR kernel can still sum directly.
_MAX_LIKELIHOOD_SPAN = 600.0
MAX_PRIOR_SPAN = 40.0
_UNDERFLOW_NATS = 708.0

Factor: TypeAlias = tuple[Floats, Integers, Floats]  # its table, level order and relative priors


@borrowing
def find_metrics(
    planar: bool, statistics: Floats, table: Floats, precision: simd.Lanes, start: int, out: Floats
) -> simd.Lanes:
    """Fill the scratch `out` with the metrics of the samples from `start` on; return the least."""
    x, y = load_row(statistics, 0, start), load_row(statistics, 1, start)
    nearest = least = zeros() + np.inf
    for row in range(len(table)):
        if planar:
            distance = simd.fma(x, table[row, 0], simd.fma(y, table[row, 1], table[row, 2]))
        else:
            distance = load_row(statistics, row, start) + table[row, 2]
        nearest = simd.minimum(distance, nearest)
        put(out, row, distance)
    for row in range(len(table)):
        # Only the excess distance is scaled, so the least metric is small at any SNR.
        metric = simd.minimum(simd.fma(get(out, row) - nearest, precision, table[row, 3]), HUGE)
        least = simd.minimum(metric, least)
        put(out, row, metric)
    return least


@borrowing
def _weights_by_recurrence(
    statistics: Floats, factor: Factor, precision: simd.Lanes, start: int, out: Floats
) -> bool:
    """Find the weights of an even number of evenly spaced levels, with two exponentials.

    At k levels above the one just below the middle, the log-likelihood is
    k slope - curvature k (k - 1) / 2, so the ratios of neighbours form a geometric sequence.
    Return False, and write nothing, if the weights would span too wide a range.
    """
    table, level_order, priors = factor
    size = len(level_order)
    half = size // 2
    low, high, higher = level_order[half - 1], level_order[half], level_order[half + 1]
    x, y = load_row(statistics, 0, start), load_row(statistics, 1, start)
    slope = simd.fma(x, table[low, 0] - table[high, 0], table[low, 2] - table[high, 2])
    slope = simd.fma(y, table[low, 1] - table[high, 1], slope) * precision
    curvature = precision * (table[low, 2] - 2 * table[high, 2] + table[higher, 2])
    span = simd.fma(abs(slope), size - 1, curvature * (half * (half - 1) / 2))
    if simd.any_lane(span > _MAX_LIKELIHOOD_SPAN):
        return False

    common = simd.lane(curvature, 0)  # with one n0 for all samples, a scalar exponential will do
    decay = exp(-curvature) if simd.any_lane(curvature != common) else zeros() + exp(-common)
    ratio_up = exp(slope)
    ratio_down = 1 / ratio_up
    likelihood_up, likelihood_down = ratio_up, zeros() + 1
    for k in range(half):
        above, below = level_order[np.uint64(half + k)], level_order[np.uint64(half - 1 - k)]
        put(out, above, likelihood_up * priors[np.uint64(above)])
        put(out, below, likelihood_down * priors[np.uint64(below)])
        ratio_up *= decay
        ratio_down *= decay
        likelihood_up *= ratio_up
        likelihood_down *= ratio_down
    return True


@inline
def exp_negative(excess: simd.Lanes, negligible: float) -> simd.Lanes:
    """Return exp(-excess). At a high SNR all are 1 or negligible, which takes no exponential."""
    if simd.any_lane((excess > 0) & (excess < negligible)):
        return exp(-excess)
    return simd.select(excess > 0, zeros(), 1.0)


@inline
def relative_priors(table: Floats, level_order: Integers) -> Floats:
    """Return prior / max prior for each row, if there is a level order to use them."""
    priors = np.empty(len(level_order))
    for row in range(len(level_order)):
        priors[row] = math.exp(-table[row, 3])
    return priors


@borrowing
def find_weights(
    planar: bool,
    statistics: Floats,
    factor: Factor,
    precision: simd.Lanes,
    start: int,
    metrics: Floats,
    weights: Floats,
) -> simd.Lanes:
    """Fill the scratch `weights`, which may be `metrics` too, in proportion to the posteriors.

    Where a weight might underflow, `metrics` is filled as well, and the least is returned.
    """
    table, level_order, _ = factor
    has_levels = planar and len(level_order) > 2
    if has_levels and _weights_by_recurrence(statistics, factor, precision, start, weights):
        return zeros()
    least = find_metrics(planar, statistics, table, precision, start, metrics)
    for row in range(len(table)):
        put(weights, row, exp_negative(get(metrics, row) - least, _UNDERFLOW_NATS))
    return least


@functools.cache
def probabilities(planar: bool, dtype: DTypeLike) -> Callable[..., None]:
    """Return the kernel that writes the (N, M) posteriors."""

    @kernel(MATRIX, MATRIX, VECTOR, array(dtype, 2, writable=True))
    def probabilities(statistics: Floats, table: Floats, precisions: Floats, out: Floats) -> None:
        align_frame()
        weights = allocate(len(table))
        factor = table, np.empty(0, np.int64), np.empty(0)
        for start in range(0, len(out), LANES):
            precision = load_precision(precisions, start)
            find_weights(planar, statistics, factor, precision, start, weights, weights)
            scale = 1 / sum_rows(weights, len(table))
            for row in range(len(table)):
                put(weights, row, get(weights, row) * scale)
            write_transposed(weights, out, start)

    return probabilities


@functools.cache
def planar_means(dtype: DTypeLike) -> Callable[..., None]:
    """Return the kernel that writes the posterior mean of `points`, summed over the factors."""

    @kernel(MATRIX, VECTOR, MATRIX, INDICES, INDICES, MATRIX, array(dtype, 2, writable=True))
    def planar_means(
        statistics: Floats,
        precisions: Floats,
        table: Floats,
        stops: Integers,
        level_order: Integers,
        points: Floats,  # (rows of the table, D), with D of 1 or 2, in the user's units
        out: Floats,  # out: (N, D)
    ) -> None:
        align_frame()
        weights, means = allocate(len(table)), allocate(2)
        last_axis = np.uint64(points.shape[1] - 1)
        priors = relative_priors(table, level_order)
        for start in range(0, len(out), LANES):
            precision = load_precision(precisions, start)
            mean_x, mean_y = zeros(), zeros()
            first = 0
            for stop in stops:
                factor = table[first:stop], level_order[first:stop], priors[first:stop]
                find_weights(True, statistics, factor, precision, start, weights, weights)
                scale = 1 / sum_rows(weights, stop - first)
                for row in range(first, stop):
                    posterior = get(weights, row - first) * scale
                    mean_x = simd.fma(posterior, points[np.uint64(row), 0], mean_x)
                    mean_y = simd.fma(posterior, points[np.uint64(row), last_axis], mean_y)
                first = stop
            put(means, 0, mean_x)
            put(means, 1, mean_y)
            write_transposed(means, out, start)

    return planar_means

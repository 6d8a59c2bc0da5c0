"""The weighted mean of -ln P(label)."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit, simd, tables
from fastinfer._kernels.core.simd import Lanes, select
from fastinfer._kernels.core.tables import LANES
from fastinfer._kernels.information.common import load_outcome, negative_log

_DOUBLE = jit.scalar(np.float64)


@functools.cache
def binary(dtype: np.dtype[Any]) -> Callable[..., float]:
    """Return the kernel for the mean loss in nats, given probabilities of class 1 in `dtype`."""

    @jit.kernel(jit.array(np.intp), jit.array(dtype), jit.array(np.float64), _DOUBLE, borrows=True)
    def binary_loss(
        labels: NDArray[np.intp],  # (N,), 0 or 1
        probabilities: NDArray[Any],  # (N,)
        weights: NDArray[np.float64],  # (N,) and already checked, or empty for equal weights
        max_weight: float,
    ) -> float:
        loss_sum = weight_sum = simd.splat(0.0)
        valid = tables.first(LANES)
        for n in range(0, len(labels), LANES):
            y, p = tables.run(labels, n), tables.run(probabilities, n)
            valid &= (p >= 0) & (p <= 1) & (y >= 0) & (y <= 1)
            complement = 1 - p
            rounding_error = p - (1 - complement)  # adding it keeps the digits of a tiny loss
            losses = negative_log(select(y == 0, complement, p)) + select(y == 0, rounding_error, 0)
            terms, shares = _weighted(losses, weights, max_weight, n, len(labels))
            loss_sum, weight_sum = loss_sum + terms, weight_sum + shares
        if simd.any_lane(~valid):
            return math.nan
        return simd.total(loss_sum) / simd.total(weight_sum)

    return binary_loss


@functools.cache
def categorical(dtype: np.dtype[Any], transposed: bool, long_rows: bool) -> Callable[..., float]:
    """Return the kernel for the mean loss in nats, given a table of probabilities in `dtype`."""
    arrays = jit.array(np.intp), jit.array(dtype, 2), jit.array(np.float64)

    @jit.kernel(*arrays, _DOUBLE, _DOUBLE, borrows=True)
    def categorical_loss(
        labels: NDArray[np.intp],  # (N,), from 0 to K - 1
        table: NDArray[Any],  # (N, K), or (K, N) if transposed
        weights: NDArray[np.float64],  # (N,) and already checked, or empty for equal weights
        max_weight: float,
        sum_tolerance: float,  # how far from 1 a distribution may sum
    ) -> float:
        count, classes = tables.shape(table, transposed)
        loss_sum = weight_sum = lowest = simd.splat(0.0)
        for n in range(0, count, LANES):
            samples = simd.minimum(simd.iota(np.intp, LANES) + n, count - 1)
            y = simd.load(labels, n) if n + LANES <= count else simd.gather(labels, samples)
            row_sums = simd.splat(0.0)
            if long_rows:
                for lane in range(min(LANES, count - n)):
                    partial_sums = simd.splat(0.0)
                    for k in range(0, classes, LANES):
                        p = tables.run(table, (n + lane) * classes + k)
                        p = select(tables.first(classes - k), p, 0)
                        partial_sums, lowest = partial_sums + p, simd.minimum(p, lowest)
                    row_sums = select(tables.first(lane), row_sums, simd.total(partial_sums))
            else:
                for k in range(classes):
                    p = load_outcome(table, transposed, n, k)
                    row_sums, lowest = row_sums + p, simd.minimum(p, lowest)
            valid = (abs(row_sums - 1) <= sum_tolerance) & (y >= 0) & (y < classes)
            if simd.any_lane(~valid & tables.first(count - n)):
                return math.nan
            places = y * count + samples if transposed else samples * classes + y
            p_true = simd.convert(simd.gather(table, places), np.float64)
            losses = negative_log(simd.minimum(p_true, 1.0))
            terms, shares = _weighted(losses, weights, max_weight, n, count)
            loss_sum, weight_sum = loss_sum + terms, weight_sum + shares
        if simd.any_lane(lowest < 0):
            return math.nan
        return simd.total(loss_sum) / simd.total(weight_sum)

    return categorical_loss


@jit.borrowing
def _weighted(
    losses: Lanes, weights: NDArray[np.float64], max_weight: float, n: int, count: int
) -> tuple[Lanes, Lanes]:
    """Return w loss and w for the samples from n on, with w = weight / max_weight.

    Both are zero past the last of the `count` samples, and where the weight is zero.
    """
    given = tables.run(weights, n) if len(weights) else simd.splat(1.0)
    counted = tables.first(count - n) & (given > 0)
    shares = select(counted, given / max_weight if len(weights) else given, 0.0)
    terms = select(losses < math.inf, losses * shares, losses)  # infinite even if w underflows
    return select(counted, terms, 0.0), shares

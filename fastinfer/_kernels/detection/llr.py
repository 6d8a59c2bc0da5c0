"""Exact and max-log LLRs. Metrics, weights and factors are as in `posteriors`.

exact = ln(sum of weights with the bit 1 / sum of weights with the bit 0)
max-log = least metric with the bit 0 - least metric with the bit 1
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.elementary import log
from fastinfer._kernels.core.jit import array, borrowing, kernel
from fastinfer._kernels.core.machine import align_frame
from fastinfer._kernels.detection.posteriors import (
    exp_negative,
    find_metrics,
    find_weights,
    relative_priors,
)
from fastinfer._kernels.detection.scratch import allocate, get, put, write_transposed
from fastinfer._kernels.detection.statistics import (
    INDICES,
    LANES,
    MATRIX,
    VECTOR,
    Floats,
    Integers,
    load_precision,
    zeros,
)

_MIN_SUM = 1e-280  # a smaller sum of weights may have lost terms to underflow
_NEGLIGIBLE_NATS = 50.0  # exp(-50) vanishes beside 1


@borrowing
def _marginalise_last_bit(by_sum: bool, values: Floats, size: int) -> tuple[simd.Lanes, simd.Lanes]:
    """Reduce the even and the odd rows, by sum or by minimum, and merge each pair in place.

    The merged rows are labelled by the remaining bits, so all bits together take 3 M steps.
    """
    even = odd = zeros() if by_sum else zeros() + np.inf
    for k in range(size // 2):
        zero, one = get(values, 2 * k), get(values, 2 * k + 1)
        if by_sum:
            even += zero
            odd += one
            merged = zero + one
        else:
            even = simd.minimum(even, zero)
            odd = simd.minimum(odd, one)
            merged = simd.minimum(zero, one)
        put(values, k, merged)
    return even, odd


@borrowing
def _shifted_sum(
    metrics: Floats, size: int, bit: int, is_one: simd.Lanes, scratch: Floats
) -> tuple[simd.Lanes, simd.Lanes]:
    """Return the least metric c and the sum of exp(c - metric), over rows whose bit is `is_one`.

    It overwrites the upper half of `scratch`, which merging has freed.
    """
    half = size // 2
    least = zeros() + np.inf
    for k in range(half):
        row = 2 * k - (k & ((1 << bit) - 1))  # k with a zero inserted at `bit`
        metric = simd.select(is_one, get(metrics, row + (1 << bit)), get(metrics, row))
        least = simd.minimum(metric, least)
        put(scratch, half + k, metric)
    total = zeros()
    for k in range(half):
        total += exp_negative(get(scratch, half + k) - least, _NEGLIGIBLE_NATS)
    return least, total


@borrowing
def _exact_llr(
    metrics: Floats, least: simd.Lanes, weights: Floats, size: int, bit: int
) -> simd.Lanes:
    """Return the LLR of `bit`, once the lower bits have been merged out of `weights`."""
    zero, one = _marginalise_last_bit(True, weights, size >> bit)
    if not simd.any_lane(simd.minimum(zero, one) < _MIN_SUM):
        return log(one / zero)
    # Sum the less likely side again, as a log-sum-exp about its own least metric.
    unlikely_least, unlikely_sum = _shifted_sum(metrics, size, bit, one < zero, weights)
    magnitude = log(simd.maximum(zero, one) / unlikely_sum) + (unlikely_least - least)
    return simd.select(one < zero, -magnitude, magnitude)


@functools.cache
def llrs(planar: bool, exact: bool, dtype: Any) -> Callable[..., None]:
    """Return the kernel that writes the LLRs of the bits of the row number in each factor."""
    limit = float(np.finfo(dtype).max)

    @kernel(MATRIX, VECTOR, MATRIX, INDICES, INDICES, INDICES, array(dtype, 2, writable=True))
    def llrs(
        statistics: Floats,
        precisions: Floats,
        table: Floats,
        stops: Integers,
        level_order: Integers,
        columns: Integers,  # (bits,): of `out`, factor by factor, least significant bit first
        out: Floats,  # out: (N, bits), in nats
    ) -> None:
        align_frame()
        metrics, weights = allocate(len(table)), allocate(len(table))
        results = allocate(len(columns))
        priors = relative_priors(table, level_order)
        for start in range(0, len(out), LANES):
            precision = load_precision(precisions, start)
            first = bits_done = 0
            for stop in stops:
                factor = table[first:stop], level_order[first:stop], priors[first:stop]
                if exact:
                    least = find_weights(
                        planar, statistics, factor, precision, start, metrics, weights
                    )
                else:
                    find_metrics(planar, statistics, factor[0], precision, start, metrics)
                size = stop - first
                bit = 0
                while size >> bit > 1:
                    if exact:
                        llr = _exact_llr(metrics, least, weights, size, bit)
                    else:
                        zero, one = _marginalise_last_bit(False, metrics, size >> bit)
                        llr = zero - one
                    put(results, columns[bits_done], simd.minimum(simd.maximum(llr, -limit), limit))
                    bit += 1
                    bits_done += 1
                first = stop
            write_transposed(results, out, start)

    return llrs

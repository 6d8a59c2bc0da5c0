"""Posteriors and LLRs. A signal's cost is -ln of its posterior, less a term common to all."""

import functools
from typing import Any

import numpy as np

from fastinfer._kernels import simd
from fastinfer._kernels.detection.front import (
    HUGE,
    LANES,
    PLANES,
    PRECISIONS,
    TABLE,
    load_precision,
    load_row,
    zeros,
)
from fastinfer._kernels.elementary import exp, log
from fastinfer._kernels.jit import array, borrowing, kernel

_FAINT = 1e-280  # a sum of exponentials this small may have lost terms to underflow


@borrowing
def _get(scratch: Any, row: Any) -> simd.Lanes:
    return simd.load_like(zeros(), scratch, row * LANES)


@borrowing
def _set(scratch: Any, row: Any, values: simd.Lanes) -> None:
    simd.store(scratch, row * LANES, values)


@borrowing
def _find_costs(
    planar: bool, planes: Any, table: Any, precisions: Any, start: Any, costs: Any
) -> simd.Lanes:
    """Fill `costs` and return the least. Only excess distance is scaled, so it stays finite."""
    x, y = load_row(planes, 0, start), load_row(planes, 1, start)
    nearest = least = zeros() + np.inf
    for row in range(len(table)):
        if planar:
            metric = simd.fma(x, table[row, 0], simd.fma(y, table[row, 1], table[row, 2]))
        else:
            metric = load_row(planes, row, start)
        nearest = simd.minimum(metric, nearest)
        _set(costs, row, metric)
    precision = load_precision(precisions, start)
    for row in range(len(table)):
        cost = simd.minimum(simd.fma(_get(costs, row) - nearest, precision, table[row, 3]), HUGE)
        least = simd.minimum(cost, least)
        _set(costs, row, cost)
    return least


@borrowing
def _fold(summing: bool, values: Any, size: Any) -> tuple[simd.Lanes, simd.Lanes]:
    """Reduce the even and the odd rows, by sum or minimum, and merge each pair in place.

    The merged rows are labelled by the remaining bits, so all bits together take 3 M steps.
    """
    even = odd = zeros() if summing else zeros() + np.inf
    for k in range(size // 2):
        a, b = _get(values, 2 * k), _get(values, 2 * k + 1)
        if summing:
            even, odd, both = even + a, odd + b, a + b
        else:
            even, odd, both = simd.minimum(even, a), simd.minimum(odd, b), simd.minimum(a, b)
        _set(values, k, both)
    return even, odd


@borrowing
def _side_sum(costs: Any, size: Any, bit: Any, ones: simd.Lanes, work: Any) -> Any:
    """Return c and the sum of exp(c - cost), c the least cost where the bit equals `ones`."""
    least, total = zeros() + np.inf, zeros()
    for k in range(size // 2):
        row = 2 * k - (k & ((1 << bit) - 1))
        cost = simd.select(ones, _get(costs, row + (1 << bit)), _get(costs, row))
        least = simd.minimum(cost, least)
        _set(work, size // 2 + k, cost)
    for k in range(size // 2):
        total += exp(least - _get(work, size // 2 + k))
    return least, total


@functools.cache
def posteriors(planar: bool, dtype: Any) -> Any:
    @kernel(PLANES, TABLE, PRECISIONS, array(dtype, 2, writable=True))
    def posteriors(planes: Any, table: Any, precisions: Any, out: Any) -> None:
        size = len(table)
        weights, scales = np.empty(size * LANES), np.empty(LANES)
        for start in range(0, len(out), LANES):
            least, total = _find_costs(planar, planes, table, precisions, start, weights), zeros()
            for row in range(size):
                weight = exp(least - _get(weights, row))
                total += weight
                _set(weights, row, weight)
            _set(scales, 0, 1 / total)
            _transpose(weights, scales, out, start)

    return posteriors


@borrowing
def _transpose(weights: Any, scales: Any, out: Any, start: Any) -> None:
    size = out.shape[1]
    for lane in range(min(LANES, len(out) - start)):
        sample, scale = np.uint64(start + lane), scales[lane]
        for row in range(size):
            out[sample, row] = weights[np.uint64(row * LANES + lane)] * scale


@functools.cache
def llrs(planar: bool, exact: bool, dtype: Any) -> Any:
    """Write the LLR of bit b of the table's row number to column ``columns[b]`` of `out`."""
    largest = float(np.finfo(dtype).max)

    @kernel(PLANES, TABLE, PRECISIONS, array(np.int64), array(dtype, 2, writable=True))
    def llrs(planes: Any, table: Any, precisions: Any, columns: Any, out: Any) -> None:
        size = len(table)
        costs, work, result = np.empty(size * LANES), np.empty(size * LANES), np.empty(LANES)
        for start in range(0, len(out), LANES):
            least = _find_costs(planar, planes, table, precisions, start, costs)
            if exact:
                for row in range(size):
                    _set(work, row, exp(least - _get(costs, row)))
            for bit in range(len(columns)):
                if exact:
                    zero, one = _fold(True, work, size >> bit)
                    weak, strong = simd.minimum(zero, one), simd.maximum(zero, one)
                    excess = zeros()
                    if simd.any_lane(weak < _FAINT):  # sum the weak side again, on its own scale
                        floor, weak = _side_sum(costs, size, bit, one < zero, work)
                        excess = floor - least
                    margin = log(strong / weak) + excess
                    ratio = simd.select(one < zero, -margin, margin)
                else:
                    zero, one = _fold(False, costs, size >> bit)
                    ratio = zero - one
                _set(result, 0, simd.minimum(simd.maximum(ratio, -largest), largest))
                column = np.uint64(columns[bit])
                for lane in range(min(LANES, len(out) - start)):
                    out[np.uint64(start + lane), column] = result[lane]

    return llrs

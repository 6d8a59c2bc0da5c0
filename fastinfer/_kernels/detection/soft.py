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
from fastinfer._kernels.jit import array, borrowing, inline, kernel
from fastinfer._kernels.shuffle import transpose

_FAINT = 1e-280  # a sum of exponentials this small may have lost terms to underflow


@borrowing
def _get(scratch: Any, row: Any) -> simd.Lanes:
    return simd.load_like(zeros(), scratch, row * LANES)


@borrowing
def _set(scratch: Any, row: Any, values: simd.Lanes) -> None:
    simd.store(scratch, row * LANES, values)


@borrowing
def _find_costs(
    planar: bool,
    planes: Any,
    table: Any,
    first: Any,
    stop: Any,
    precisions: Any,
    start: Any,
    costs: Any,
) -> simd.Lanes:
    """Fill `costs` for the table's rows from `first` to `stop`, and return the least."""
    x, y = load_row(planes, 0, start), load_row(planes, 1, start)
    nearest = least = zeros() + np.inf
    for k in range(stop - first):
        row = np.uint64(first + k)
        if planar:
            metric = simd.fma(x, table[row, 0], simd.fma(y, table[row, 1], table[row, 2]))
        else:
            metric = load_row(planes, k, start)
        nearest = simd.minimum(metric, nearest)
        _set(costs, k, metric)
    precision = load_precision(precisions, start)
    for k in range(stop - first):
        # Only the excess distance is scaled, so the least cost is small at any SNR.
        cost = simd.fma(_get(costs, k) - nearest, precision, table[np.uint64(first + k), 3])
        cost = simd.minimum(cost, HUGE)
        least = simd.minimum(cost, least)
        _set(costs, k, cost)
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


@inline
def _scratch(rows: Any) -> Any:
    """Return zeroed rows that start on a cache line, and enough spare for `_write_rows`."""
    space = np.zeros((rows + 8) * LANES)
    return space[-np.int64(space.ctypes.data) % 64 // 8 :]


@borrowing
def _write_rows(columns: Any, out: Any, start: Any) -> None:
    """Write the scratch rows `columns`, transposed, to the rows of `out` from `start` on."""
    width = out.shape[1]
    if width <= 2 or (start + LANES) * width + 8 > out.size:
        for column in range(width):
            for lane in range(min(LANES, len(out) - start)):
                out[np.uint64(start + lane), column] = columns[np.uint64(column * LANES + lane)]
        return
    # Eight columns at a time. The last go first, so that what overruns a row is overwritten.
    for column in range((width - 1) // 8 * 8, -1, -8):
        for lane in range(0, LANES, 8):
            at = column * LANES + lane
            rows = transpose(_four(columns, at) + _four(columns, at + 4 * LANES))
            for k in range(8):
                place = (start + lane + k) * width + column
                simd.store(out, place, simd.convert(rows[k], out.dtype.type))


@borrowing
def _four(scratch: Any, at: Any) -> tuple[simd.Lanes, ...]:
    first, second = simd.load(scratch, at), simd.load(scratch, at + LANES)
    return first, second, simd.load(scratch, at + 2 * LANES), simd.load(scratch, at + 3 * LANES)


@borrowing
def _find_weights(least: simd.Lanes, costs: Any, size: Any, weights: Any) -> simd.Lanes:
    total = zeros()
    for row in range(size):
        weight = exp(least - _get(costs, row))
        total += weight
        _set(weights, row, weight)
    return total


@functools.cache
def posteriors(planar: bool, dtype: Any) -> Any:
    @kernel(PLANES, TABLE, PRECISIONS, array(dtype, 2, writable=True))
    def posteriors(planes: Any, table: Any, precisions: Any, out: Any) -> None:
        size = len(table)
        weights = _scratch(size)
        for start in range(0, len(out), LANES):
            least = _find_costs(planar, planes, table, 0, size, precisions, start, weights)
            scale = 1 / _find_weights(least, weights, size, weights)
            for row in range(size):
                _set(weights, row, _get(weights, row) * scale)
            _write_rows(weights, out, start)

    return posteriors


@functools.cache
def plane_means(dtype: Any) -> Any:
    """Write the posterior mean of `points`, summed over the factors that end at `stops`."""

    @kernel(PLANES, TABLE, array(np.int64), PRECISIONS, TABLE, array(dtype, 2, writable=True))
    def plane_means(
        planes: Any, table: Any, stops: Any, precisions: Any, points: Any, out: Any
    ) -> None:
        costs, means, last = _scratch(len(table)), _scratch(2), points.shape[1] - 1
        for start in range(0, len(out), LANES):
            first, mean_x, mean_y = 0, zeros(), zeros()
            for stop in stops:
                least = _find_costs(True, planes, table, first, stop, precisions, start, costs)
                total = x = y = zeros()
                for row in range(first, stop):
                    weight = exp(least - _get(costs, row - first))
                    total += weight
                    x = simd.fma(weight, points[np.uint64(row), 0], x)
                    y = simd.fma(weight, points[np.uint64(row), np.uint64(last)], y)
                scale = 1 / total
                first, mean_x, mean_y = stop, mean_x + x * scale, mean_y + y * scale
            _set(means, 0, mean_x)
            _set(means, 1, mean_y)
            _write_rows(means, out, start)

    return plane_means


@borrowing
def _exact_llr(costs: Any, least: simd.Lanes, work: Any, size: Any, bit: Any) -> simd.Lanes:
    zero, one = _fold(True, work, size >> bit)
    if not simd.any_lane(simd.minimum(zero, one) < _FAINT):
        return log(one / zero)
    floor, weak = _side_sum(costs, size, bit, one < zero, work)  # again, on its own scale
    margin = log(simd.maximum(zero, one) / weak) + (floor - least)
    return simd.select(one < zero, -margin, margin)


@functools.cache
def llrs(planar: bool, exact: bool, dtype: Any) -> Any:
    """Write the LLRs of the bits of the row number, in each factor that ends at one of `stops`.

    `columns` says where each goes: factor by factor, the least significant first.
    """
    largest = float(np.finfo(dtype).max)
    indices = array(np.int64)

    @kernel(PLANES, TABLE, indices, PRECISIONS, indices, array(dtype, 2, writable=True))
    def llrs(planes: Any, table: Any, stops: Any, precisions: Any, columns: Any, out: Any) -> None:
        costs, work, ratios = _scratch(len(table)), _scratch(len(table)), _scratch(len(columns))
        for start in range(0, len(out), LANES):
            first = done = 0
            for stop in stops:
                least = _find_costs(planar, planes, table, first, stop, precisions, start, costs)
                first, size, bit = stop, stop - first, 0
                if exact:
                    _find_weights(least, costs, size, work)
                while size >> bit > 1:
                    if exact:
                        ratio = _exact_llr(costs, least, work, size, bit)
                    else:
                        zero, one = _fold(False, costs, size >> bit)
                        ratio = zero - one
                    _set(
                        ratios, columns[done], simd.minimum(simd.maximum(ratio, -largest), largest)
                    )
                    bit, done = bit + 1, done + 1
            _write_rows(ratios, out, start)

    return llrs

"""Posteriors and LLRs. A signal's cost is -ln of its posterior, less a term common to all."""

import functools
import math
from typing import Any

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.elementary import exp, log
from fastinfer._kernels.core.jit import array, borrowing, inline, kernel
from fastinfer._kernels.core.machine import align_frame
from fastinfer._kernels.core.shuffle import load_transposed, zip_high, zip_low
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

_ROWS = array(np.int64)
_FAINT = 1e-280  # a sum of exponentials this small may have lost terms to underflow
_WIDEST_SPAN = 600.0  # in nats; with the priors' own, no weight from `_climb` is faint
WIDEST_PRIORS = 40.0
_UNSEEN, _UNDERFLOW = 50.0, 708.0  # in nats: a weight that vanishes beside 1, and altogether


@borrowing
def _get(scratch: Any, row: Any) -> simd.Lanes:
    return simd.load_like(zeros(), scratch, row * LANES)


@borrowing
def _set(scratch: Any, row: Any, values: simd.Lanes) -> None:
    simd.store(scratch, row * LANES, values)


@borrowing
def _find_costs(
    planar: bool, planes: Any, table: Any, precision: simd.Lanes, start: Any, costs: Any
) -> simd.Lanes:
    """Fill `costs` and return the least."""
    x, y = load_row(planes, 0, start), load_row(planes, 1, start)
    nearest = least = zeros() + np.inf
    for row in range(len(table)):
        if planar:
            metric = simd.fma(x, table[row, 0], simd.fma(y, table[row, 1], table[row, 2]))
        else:
            metric = load_row(planes, row, start) + table[row, 2]
        nearest = simd.minimum(metric, nearest)
        _set(costs, row, metric)
    for row in range(len(table)):
        # Only the excess distance is scaled, so the least cost is small at any SNR.
        cost = simd.minimum(simd.fma(_get(costs, row) - nearest, precision, table[row, 3]), HUGE)
        least = simd.minimum(cost, least)
        _set(costs, row, cost)
    return least


@borrowing
def _climb(
    planes: Any, table: Any, ladder: Any, priors: Any, precision: simd.Lanes, start: Any, out: Any
) -> bool:
    """Find the weights of evenly spaced levels with two exponentials, if they fit in a float.

    `ladder` lists the table's rows by level. The exponent is a parabola along it, so the ratio of
    neighbours' weights is a geometric sequence. Return False where its span is too great.
    """
    size, half = len(ladder), len(ladder) // 2
    low, high, higher = ladder[half - 1], ladder[half], ladder[half + 1]
    x, y = load_row(planes, 0, start), load_row(planes, 1, start)
    slope = simd.fma(x, table[low, 0] - table[high, 0], table[low, 2] - table[high, 2])
    slope = simd.fma(y, table[low, 1] - table[high, 1], slope) * precision
    bend = precision * (table[low, 2] - 2 * table[high, 2] + table[higher, 2])
    if simd.any_lane(simd.fma(abs(slope), size - 1, bend * (half * (half - 1) / 2)) > _WIDEST_SPAN):
        return False
    rise, first_bend = exp(slope), simd.lane(bend, 0)
    shrink = exp(-bend) if simd.any_lane(bend != first_bend) else zeros() + exp(-first_bend)
    fall, up, down = 1 / rise, rise, zeros() + 1
    for k in range(half):
        above, below = ladder[np.uint64(half + k)], ladder[np.uint64(half - 1 - k)]
        _set(out, above, up * priors[np.uint64(above)])
        _set(out, below, down * priors[np.uint64(below)])
        rise, fall = rise * shrink, fall * shrink
        up, down = up * rise, down * fall
    return True


@inline
def _weight(excess: simd.Lanes, negligible: float) -> simd.Lanes:
    """Return exp(-excess). At a high SNR all are 1 or negligible, which takes no exponential."""
    if simd.any_lane((excess > 0) & (excess < negligible)):
        return exp(-excess)
    return simd.select(excess > 0, zeros(), 1.0)


@borrowing
def _sum(values: Any, size: Any) -> simd.Lanes:
    total = zeros()
    for row in range(size):
        total += _get(values, row)
    return total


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
        total += _weight(_get(work, size // 2 + k) - least, _UNSEEN)
    return least, total


@inline
def _scratch(rows: Any) -> Any:
    """Return rows that start on a cache line, and enough spare for `_write_rows`."""
    space = np.empty((rows + 8) * LANES)
    return space[-np.int64(space.ctypes.data) % 64 // 8 :]


@borrowing
def _write_rows(columns: Any, out: Any, start: Any) -> None:
    """Write the scratch rows `columns`, transposed, to the rows of `out` from `start` on."""
    width = out.shape[1]
    if (start + LANES) * width + 8 > out.size:
        for column in range(width):
            for lane in range(min(LANES, len(out) - start)):
                out[np.uint64(start + lane), column] = columns[np.uint64(column * LANES + lane)]
        return
    if width <= 2:
        first = simd.convert(_get(columns, 0), out.dtype.type)
        if width == 2:
            second = simd.convert(_get(columns, 1), out.dtype.type)
            simd.store(out, 2 * start + LANES, zip_high(first, second))
            first = zip_low(first, second)
        simd.store(out, width * start, first)
        return
    # Eight columns at a time. The last go first, so that what overruns a row is overwritten.
    for column in range((width - 1) // 8 * 8, -1, -8):
        for lane in range(0, LANES, 8):
            rows = load_transposed(columns, column * LANES + lane, LANES)
            for k in range(8):
                place = (start + lane + k) * width + column
                simd.store(out, place, simd.convert(rows[k], out.dtype.type))


@inline
def _priors(table: Any, ladders: Any) -> Any:
    priors = np.empty(len(ladders))
    for row in range(len(ladders)):
        priors[row] = math.exp(-table[row, 3])
    return priors


@borrowing
def _weigh(
    planar: bool, planes: Any, factor: Any, precision: simd.Lanes, start: Any, costs: Any, out: Any
) -> simd.Lanes:
    """Fill `out` in proportion to the posteriors.

    Unless `_climb` does it, so that none is faint, also fill `costs` and return the least.
    """
    table, ladder, priors = factor
    climbable = planar and len(ladder) > 2
    if climbable and _climb(planes, table, ladder, priors, precision, start, out):
        return zeros()
    least = _find_costs(planar, planes, table, precision, start, costs)
    for row in range(len(table)):
        _set(out, row, _weight(_get(costs, row) - least, _UNDERFLOW))
    return least


@functools.cache
def posteriors(planar: bool, dtype: Any) -> Any:
    @kernel(PLANES, TABLE, PRECISIONS, array(dtype, 2, writable=True))
    def posteriors(planes: Any, table: Any, precisions: Any, out: Any) -> None:
        align_frame()
        weights, whole = _scratch(len(table)), (table, np.empty(0, np.int64), np.empty(0))
        for start in range(0, len(out), LANES):
            _weigh(
                planar, planes, whole, load_precision(precisions, start), start, weights, weights
            )
            scale = 1 / _sum(weights, len(table))
            for row in range(len(table)):
                _set(weights, row, _get(weights, row) * scale)
            _write_rows(weights, out, start)

    return posteriors


@functools.cache
def plane_means(dtype: Any) -> Any:
    """Write the posterior mean of `points`, summed over the factors that end at `stops`."""

    @kernel(PLANES, PRECISIONS, TABLE, _ROWS, _ROWS, TABLE, array(dtype, 2, writable=True))
    def plane_means(
        planes: Any, precisions: Any, table: Any, stops: Any, ladders: Any, points: Any, out: Any
    ) -> None:
        align_frame()
        weights, means, last = _scratch(len(table)), _scratch(2), points.shape[1] - 1
        priors = _priors(table, ladders)
        for start in range(0, len(out), LANES):
            precision = load_precision(precisions, start)
            first, mean_x, mean_y = 0, zeros(), zeros()
            for stop in stops:
                factor = table[first:stop], ladders[first:stop], priors[first:stop]
                _weigh(True, planes, factor, precision, start, weights, weights)
                scale = 1 / _sum(weights, stop - first)
                for row in range(first, stop):
                    chance = _get(weights, row - first) * scale
                    mean_x = simd.fma(chance, points[np.uint64(row), 0], mean_x)
                    mean_y = simd.fma(chance, points[np.uint64(row), np.uint64(last)], mean_y)
                first = stop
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

    @kernel(PLANES, PRECISIONS, TABLE, _ROWS, _ROWS, _ROWS, array(dtype, 2, writable=True))
    def llrs(
        planes: Any, precisions: Any, table: Any, stops: Any, ladders: Any, columns: Any, out: Any
    ) -> None:
        align_frame()
        costs, work, ratios = _scratch(len(table)), _scratch(len(table)), _scratch(len(columns))
        priors = _priors(table, ladders)
        for start in range(0, len(out), LANES):
            precision = load_precision(precisions, start)
            first = done = 0
            for stop in stops:
                factor = table[first:stop], ladders[first:stop], priors[first:stop]
                if exact:
                    least = _weigh(planar, planes, factor, precision, start, costs, work)
                else:
                    _find_costs(planar, planes, factor[0], precision, start, costs)
                first, size, bit = stop, stop - first, 0
                while size >> bit > 1:
                    if exact:
                        ratio = _exact_llr(costs, least, work, size, bit)
                    else:
                        zero, one = _fold(False, costs, size >> bit)
                        ratio = zero - one
                    ratio = simd.minimum(simd.maximum(ratio, -largest), largest)
                    _set(ratios, columns[done], ratio)
                    bit, done = bit + 1, done + 1
            _write_rows(ratios, out, start)

    return llrs

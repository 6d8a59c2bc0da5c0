"""Kernels on a table of log-likelihoods, with a row for each sample."""

import functools
from typing import Any

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.elementary import exp
from fastinfer._kernels.core.jit import array, borrowing, kernel, scalar

_WIDE = 48  # from this width, a vector runs along one row; below, across eight rows
_TILE = 1024
_REALS = array(np.float64)
_INDICES, _MAXIMA = array(np.int64, writable=True), array(np.float64, writable=True)


@borrowing
def _across(values: Any, offsets: Any, out: Any, maxima: Any) -> Any:
    count, width = values.shape
    bad = simd.splat(0.0) != 0
    for start in range(0, count, 8):
        places = simd.minimum(simd.iota(np.int64, 8) + start, count - 1) * width
        top, best = simd.splat(-np.inf), places * 0
        for k in range(width):
            value = simd.convert(simd.gather(values, places + k), np.float64) + offsets[k]
            bad |= ~(value < np.inf)
            best = simd.select(value > top, k, best)
            top = simd.maximum(value, top)
        bad |= top == -np.inf
        simd.store_partial(out, start, count - start, best)
        simd.store_partial(maxima, start, count - start, top)
    return not simd.any_lane(bad)


@borrowing
def _along(values: Any, offsets: Any, out: Any, maxima: Any) -> Any:
    count, width = values.shape
    bad = simd.splat(0.0) != 0
    for row in range(count):
        top, best = simd.splat(-np.inf), simd.iota(np.int64, 8)
        for step in range(0, width, 8):
            k = min(step, width - 8)
            value = simd.convert(simd.load_like(top, values, row * width + k), np.float64)
            value += simd.load(offsets, k)
            bad |= ~(value < np.inf)
            best = simd.select(value > top, simd.iota(np.int64, 8) + k, best)
            top = simd.maximum(value, top)
        greatest, first = -np.inf, width
        for lane in range(8):
            greatest = simd.maximum(simd.lane(top, lane), greatest)
        best = simd.select(top == greatest, best, width)
        for lane in range(8):
            first = min(first, simd.lane(best, lane))
        bad |= greatest == -np.inf
        out[row], maxima[row] = first, greatest
    return not simd.any_lane(bad)


@functools.cache
def row_maxima(dtype: Any) -> Any:
    """Find each row's first greatest value + offset; tell whether all are finite, with no NaN."""

    @kernel(array(dtype, 2), _REALS, _INDICES, _MAXIMA, borrows=True)
    def row_maxima(values: Any, offsets: Any, out: Any, maxima: Any) -> Any:
        if values.shape[1] < _WIDE:
            return _across(values, offsets, out, maxima)
        return _along(values, offsets, out, maxima)

    return row_maxima


@functools.cache
def column_maxima(dtype: Any) -> Any:
    """Like `row_maxima`, for the transposed table, from its column `first` on."""

    @kernel(array(dtype, 2), scalar(np.int64), _REALS, _INDICES, _MAXIMA, borrows=True)
    def column_maxima(values: Any, first: Any, offsets: Any, out: Any, maxima: Any) -> Any:
        bad = False
        for start in range(0, len(out), _TILE):
            top, best = maxima[start : start + _TILE], out[start : start + _TILE]
            for i in range(len(top)):
                top[i], best[i] = -np.inf, 0
            for k in range(len(values)):
                row, offset = values[k, first + start :], offsets[k]
                for i in range(len(top)):
                    value = row[i] + offset
                    bad |= not value < np.inf
                    best[i] += (k - best[i]) & -np.int64(value > top[i])
                    top[i] = simd.maximum(value, top[i])
            for i in range(len(top)):
                bad |= top[i] == -np.inf
        return not bad

    return column_maxima


@functools.cache
def row_weights(dtype: Any) -> Any:
    """Write exp(value + offset - the row's maximum)."""

    @kernel(array(dtype, 2), _REALS, _REALS, array(np.float64, 2, writable=True), borrows=True)
    def row_weights(values: Any, offsets: Any, maxima: Any, out: Any) -> None:
        for row in range(len(values)):
            for k in range(values.shape[1]):
                out[row, k] = values[row, k] + offsets[k] - maxima[row]
        whole = out.size - out.size % 8
        for at in range(0, whole, 8):
            simd.store(out, at, exp(simd.load(out, at)))
        rest = out.size - whole
        simd.store_partial(out, whole, rest, exp(simd.load_partial(out, whole, rest)))

    return row_weights

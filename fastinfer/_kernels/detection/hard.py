"""Hard decisions. A shortcut writes -1 where a sample is too near a boundary for it to judge."""

import functools
from typing import Any

import numpy as np

from fastinfer._kernels import simd
from fastinfer._kernels.decide import ROUNDER64, nearest_in_plane, nearest_level, nearest_sector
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
from fastinfer._kernels.jit import array, borrowing, kernel, scalar

_INDICES = array(np.int64, writable=True)
_REAL = scalar(np.float64)
ANGLE_DOUBT = 4e-6  # a few times the relative error of `nearest_sector`


@borrowing
def _put(out: Any, start: Any, indices: simd.Lanes) -> None:
    wide = simd.convert(indices, np.int64)
    if start + LANES <= len(out):
        simd.store(out, start, wide)
    else:
        for k in range(len(out) - start):
            out[start + k] = simd.lane(wide, k)


@borrowing
def _look_up(labels: Any, out: Any) -> Any:
    """Replace positions by their labels, and tell whether one of those is -1."""
    signs = 0
    for i in range(len(out)):
        out[i] = label = labels[np.uint64(out[i])]
        signs |= label
    return signs < 0


@functools.cache
def on_grid() -> Any:
    """Decide where signals sit at whole (x, y) from zero up. `labels` ends with a -1."""

    @kernel(PLANES, array(np.int64), scalar(np.int64), _REAL, _INDICES)
    def on_grid(planes: Any, labels: Any, columns: Any, doubt: Any, out: Any) -> Any:
        rows = (len(labels) - 1) // columns
        first = zeros() + ROUNDER64
        for start in range(0, len(out), LANES):
            x, y = load_row(planes, 0, start), load_row(planes, 1, start)
            column = nearest_level(x, 1.0, first, ROUNDER64, ROUNDER64 + (columns - 1)) - first
            row = nearest_level(y, 1.0, first, ROUNDER64, ROUNDER64 + (rows - 1)) - first
            clearance = simd.minimum(abs(abs(x - column) - 0.5), abs(abs(y - row) - 0.5))
            sure = clearance > (abs(x) + abs(y) + (rows + columns)) * doubt
            position = simd.select(sure, simd.fma(row, columns, column), len(labels) - 1)
            _put(out, start, simd.convert(position, np.int32))
        return _look_up(labels, out)

    return on_grid


@functools.cache
def on_ring() -> Any:
    """Decide where signals are evenly spaced on the unit circle from +1. `labels` ends with -1."""

    @kernel(PLANES, array(np.int64), _REAL, _INDICES)
    def on_ring(planes: Any, labels: Any, least_radius: Any, out: Any) -> Any:
        size = len(labels) - 1
        fewer, more = np.float32(size * (1 - ANGLE_DOUBT)), np.float32(size * (1 + ANGLE_DOUBT))
        for start in range(0, len(out), LANES):
            x = simd.convert(load_row(planes, 0, start), np.float32)
            y = simd.convert(load_row(planes, 1, start), np.float32)
            sector, reach = nearest_sector(x, y, fewer), simd.maximum(abs(x), abs(y))
            sure = (sector == nearest_sector(x, y, more)) & (reach > least_radius) & (reach < 1e30)
            _put(
                out, start, simd.select(sure, simd.select(sector < 0, sector + size, sector), size)
            )
        return _look_up(labels, out)

    return on_ring


@functools.cache
def search(planar: bool, weighted: bool) -> Any:
    """Decide by trying every signal; with `weighted`, the penalties count."""

    @kernel(PLANES, TABLE, PRECISIONS, _INDICES)
    def search(planes: Any, table: Any, precisions: Any, out: Any) -> None:
        for start in range(0, len(out), LANES):
            n0 = simd.minimum(1 / load_precision(precisions, start), HUGE) if weighted else zeros()
            if planar:
                x, y = load_row(planes, 0, start), load_row(planes, 1, start)
                nearest = nearest_in_plane(x, y, table, weighted, n0)
            else:
                least, nearest = zeros() + np.inf, simd.splat_like(n0, np.uint32(0))
                for row in range(len(table)):
                    metric = simd.fma(n0, table[row, 3], load_row(planes, row, start))
                    nearest = simd.select(metric < least, row, nearest)
                    least = simd.minimum(metric, least)
            _put(out, start, nearest)

    return search


@functools.cache
def row_maxima(dtype: Any) -> Any:
    """Find each row's first greatest value + offset; tell whether all are finite, with no NaN."""

    @kernel(array(dtype, 2), array(np.float64), _INDICES, array(np.float64, writable=True))
    def row_maxima(values: Any, offsets: Any, out: Any, maxima: Any) -> Any:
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

    return row_maxima

"""Hard decisions."""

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
from fastinfer._kernels.jit import array, borrowing, inline, kernel, scalar
from fastinfer._kernels.shuffle import evens, odds

_INDICES = array(np.int64, writable=True)
_TILE = 8 * LANES
ANGLE_DOUBT = 4e-6  # a few times the relative error of `nearest_sector`


@borrowing
def _read(z: Any, width: int, start: Any) -> tuple[simd.Lanes, simd.Lanes]:
    """Load samples of one or two numbers, as float64."""
    a = simd.load_like(zeros(), z, width * start)
    if width == 1:
        return simd.convert(a, np.float64), zeros()
    b = simd.load_like(zeros(), z, 2 * start + LANES)
    return simd.convert(evens(a, b), np.float64), simd.convert(odds(a, b), np.float64)


@inline
def _map(a: simd.Lanes, b: simd.Lanes, row: tuple[Any, ...]) -> simd.Lanes:
    return simd.fma(a, row[0], simd.fma(b, row[1], row[2]))


@inline
def _row(affine: Any, k: int) -> tuple[Any, ...]:
    return affine[k, 0], affine[k, 1], affine[k, 2]


@inline
def _on_axis(x: simd.Lanes, levels: Any) -> tuple[simd.Lanes, simd.Lanes]:
    """Return the nearest level, and how far `x` is from half a step away from it."""
    first = zeros() + ROUNDER64
    level = nearest_level(x, 1.0, first, ROUNDER64, ROUNDER64 + (levels - 1)) - first
    return level, abs(abs(x - level) - 0.5)


@inline
def _on_grid(x: simd.Lanes, y: simd.Lanes, rows: Any, columns: Any, doubt: Any) -> Any:
    """Signals sit at whole (x, y) from zero up; `doubt` is their error over the distance."""
    position, clearance = _on_axis(x, columns)
    reach = abs(x)
    if rows > 1:
        row, row_clearance = _on_axis(y, rows)
        position, clearance = (
            simd.fma(row, columns, position),
            simd.minimum(clearance, row_clearance),
        )
        reach += abs(y)
    sure = clearance > simd.fma(reach, doubt, (rows + columns) * doubt)
    position = simd.select(sure, position, rows * columns)
    return simd.convert(position, np.int32), sure


@inline
def _on_ring(x: simd.Lanes, y: simd.Lanes, _: Any, size: Any, least_radius: Any) -> Any:
    """Signals are evenly spaced on the unit circle, from +1."""
    x, y = simd.convert(x, np.float32), simd.convert(y, np.float32)
    sector = nearest_sector(x, y, np.float32(size * (1 - ANGLE_DOUBT)))
    sure = sector == nearest_sector(x, y, np.float32(size * (1 + ANGLE_DOUBT)))
    sure &= (simd.maximum(abs(x), abs(y)) > least_radius) & (abs(x) + abs(y) < 1e30)
    return simd.select(sure, simd.select(sector < 0, sector + size, sector), size), sure


@functools.cache
def shortcut(ring: bool, dtype: Any, width: int) -> Any:
    """Decide at least `LANES` samples on a grid or ring, and tell whether any is left in doubt.

    `labels` has one for each position, in rows of `columns`, then a -1: that marks a sample
    that is not finite, or is too near a boundary.
    """
    locate = _on_ring if ring else _on_grid

    @kernel(array(dtype, 2), TABLE, array(np.int64), scalar(np.int64), scalar(np.float64), _INDICES)
    def shortcut(z: Any, affine: Any, labels: Any, columns: Any, doubt: Any, out: Any) -> Any:
        across, up, rows = _row(affine, 0), _row(affine, 1), (len(labels) - 1) // columns
        positions, all_sure = np.empty(_TILE, np.int32), zeros() == 0
        for tile in range(0, len(out), _TILE):
            first = min(tile, len(out) - LANES)
            count = min(_TILE, len(out) - first)
            for step in range(0, count, LANES):
                at = min(step, count - LANES)  # the last vector may overlap the one before
                a, b = _read(z, width, first + at)
                found, sure = locate(_map(a, b, across), _map(a, b, up), rows, columns, doubt)
                simd.store(positions, at, found)
                all_sure &= sure
            for k in range(count):
                out[np.uint64(first + k)] = labels[np.uint32(positions[k])]
        return simd.any_lane(~all_sure)

    return shortcut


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
                    metric = simd.fma(
                        n0, table[row, 3], load_row(planes, row, start) + table[row, 2]
                    )
                    nearest = simd.select(metric < least, row, nearest)
                    least = simd.minimum(metric, least)
            indices = simd.convert(nearest, np.int64)
            if start + LANES <= len(out):
                simd.store(out, start, indices)
            else:
                for k in range(len(out) - start):
                    out[start + k] = simd.lane(indices, k)

    return search

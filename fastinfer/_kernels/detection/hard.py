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
from fastinfer._kernels.jit import array, borrowing, inline, kernel
from fastinfer._kernels.shuffle import evens, odds

_INDICES = array(np.int64, writable=True)
_TILE = 4 * LANES
_ROUNDER_BITS = int(ROUNDER64.view(np.int64))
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
    return simd.reinterpret(position + ROUNDER64, np.int64) - _ROUNDER_BITS, sure


@inline
def _on_ring(x: simd.Lanes, y: simd.Lanes, _: Any, size: Any, least_radius: Any) -> Any:
    """Signals are evenly spaced on the unit circle, from +1."""
    x, y = simd.convert(x, np.float32), simd.convert(y, np.float32)
    sector = nearest_sector(x, y, np.float32(size * (1 - ANGLE_DOUBT)))
    sure = sector == nearest_sector(x, y, np.float32(size * (1 + ANGLE_DOUBT)))
    sure &= (simd.maximum(abs(x), abs(y)) > least_radius) & (abs(x) + abs(y) < 1e30)
    return simd.convert(simd.select(sector < 0, sector + size, sector), np.int64), sure


def layout(affine: Any, doubt: float, labels: Any) -> Any:
    """Pack what `shortcut` needs into one array, since each argument slows a short call.

    `affine` (2, 3) maps a sample onto the grid or ring, and `labels` is (rows, columns).
    """
    reals = np.append(affine, doubt).view(np.int64)
    return np.concatenate([reals, labels.shape, labels.ravel(), [-1]], dtype=np.int64)


@functools.cache
def shortcut(ring: bool, dtype: Any, width: int) -> Any:
    """Decide at least `LANES` samples on a grid or ring, and tell whether any is left in doubt.

    A -1 marks such a sample: it is not finite, or is too near a boundary.
    """
    locate = _on_ring if ring else _on_grid

    @kernel(array(dtype), array(np.int64), _INDICES, borrows=True)
    def shortcut(z: Any, layout: Any, out: Any) -> Any:
        reals = simd.reinterpret(simd.load_like(simd.splat(0.0), layout, 0), np.float64)
        across = simd.lane(reals, 0), simd.lane(reals, 1), simd.lane(reals, 2)
        up = simd.lane(reals, 3), simd.lane(reals, 4), simd.lane(reals, 5)
        doubt, rows, columns, labels = simd.lane(reals, 6), layout[7], layout[8], layout[9:]
        size, all_sure = rows * columns, zeros() == 0
        # Up to 16 labels fit in a word, where a shift looks one up.
        few, word = size <= 16, simd.splat_like(zeros(), 0)
        for k in range(size if few else 0):
            word |= labels[k] << 4 * k
        for tile in range(0, len(out), _TILE):
            first = min(tile, len(out) - LANES)  # the last vector may overlap the one before
            stop = min(first + _TILE, len(out))
            for step in range(first, stop, LANES):
                at = min(step, stop - LANES)
                a, b = _read(z, width, at)
                found, sure = locate(_map(a, b, across), _map(a, b, up), rows, columns, doubt)
                if few:
                    simd.store(out, at, simd.select(sure, (word >> ((found << 2) & 63)) & 15, -1))
                else:
                    simd.store(out, at, simd.select(sure, found, size))
                all_sure &= sure
            for k in range(stop if few else first, stop):
                out[np.uint64(k)] = labels[np.uint64(out[np.uint64(k)])]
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

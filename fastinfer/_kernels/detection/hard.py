"""Hard decisions."""

import functools
from typing import Any

import numpy as np

from fastinfer._kernels.constellations.nearest import (
    ROUNDER64,
    nearest_in_plane,
    nearest_level,
    nearest_sector,
)
from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import array, borrowing, inline, kernel, unchecked
from fastinfer._kernels.core.machine import align_frame, reals, retyped
from fastinfer._kernels.core.shuffle import evens, odds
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

_INDICES = array(np.int64, writable=True)
_TILE = 4 * LANES
# How a place becomes a label: by a Gray or natural code, by nibbles in a word, or by a table.
_GRAY, _WORD, _TABLE = range(3)
_ROUNDER_BITS = int(ROUNDER64.view(np.int64))
ANGLE_DOUBT = 4e-6  # a few times the relative error of `nearest_sector`


@borrowing
def _read(z: Any, width: int, start: Any, across: Any, up: Any) -> tuple[simd.Lanes, simd.Lanes]:
    """Load samples of one or two numbers, and map them by the rows `across` and `up`."""
    first = simd.load_like(zeros(), z, width * start)
    if width == 1:
        a = simd.convert(first, np.float64)
        return simd.fma(a, across[0], across[2]), simd.fma(a, up[0], up[2])
    second = simd.load_like(zeros(), z, 2 * start + LANES)
    a, b = (
        simd.convert(evens(first, second), np.float64),
        simd.convert(odds(first, second), np.float64),
    )
    return _map(a, b, across), _map(a, b, up)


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
    flat = labels.ravel()
    places = np.arange(len(flat))
    masks = [mask for mask in (0, -1) if np.array_equal(flat, places ^ (places >> 1 & mask))]
    if masks:
        lookup = _GRAY, masks[0]
    elif len(flat) <= 16:
        lookup = _WORD, np.bitwise_or.reduce(flat << 4 * places)
    else:
        lookup = _TABLE, 0
    floats = np.append(affine, doubt).view(np.int64)
    return np.concatenate([floats, labels.shape, lookup, flat, [-1]], dtype=np.int64)


@functools.cache
def shortcut(ring: bool, dtype: Any, width: int) -> Any:
    """Decide at least `LANES` samples on a grid or ring, and tell whether any is left in doubt.

    A sample is `width` real numbers, or one complex number and then `width` is 2. A -1 marks one
    in doubt: it is not finite, or is too near a boundary. The arguments' types are not checked.
    """
    locate = _on_ring if ring else _on_grid

    @kernel(array(dtype), array(np.int64), _INDICES, borrows=True)
    def shortcut(samples: Any, layout: Any, out: Any) -> Any:
        align_frame()
        z, floats = reals(samples, 0), retyped(layout, 0, np.float64)
        across, up = (floats[0], floats[1], floats[2]), (floats[3], floats[4], floats[5])
        doubt, rows, columns = floats[6], layout[7], layout[8]
        lookup, word, labels = layout[9], simd.splat_like(zeros(), layout[10]), layout[11:]
        all_sure = zeros() == 0
        for tile in range(0, len(out), _TILE):
            first = min(tile, len(out) - LANES)  # the last vector may overlap the one before
            stop = min(first + _TILE, len(out))
            for step in range(first, stop, LANES):
                at = min(step, stop - LANES)
                x, y = _read(z, width, at, across, up)
                found, sure = locate(x, y, rows, columns, doubt)
                if lookup == _GRAY:
                    found = simd.select(sure, found ^ (found >> 1 & word), -1)
                elif lookup == _WORD:
                    found = simd.select(sure, (word >> ((found << 2) & 63)) & 15, -1)
                else:
                    found = simd.select(sure, found, rows * columns)
                simd.store(out, at, found)
                all_sure &= sure
            for k in range(first if lookup == _TABLE else stop, stop):
                out[np.uint64(k)] = labels[np.uint64(out[np.uint64(k)])]
        return simd.any_lane(~all_sure)

    return unchecked(shortcut)


@functools.cache
def search(planar: bool, weighted: bool) -> Any:
    """Decide by trying every signal; with `weighted`, the penalties count."""

    @kernel(PLANES, TABLE, PRECISIONS, _INDICES, borrows=True)
    def search(planes: Any, table: Any, precisions: Any, out: Any) -> None:
        align_frame()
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

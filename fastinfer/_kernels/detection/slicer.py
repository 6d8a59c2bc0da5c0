"""Minimum-distance decisions on a grid or a ring, by rounding, in a time that is free of M."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fastinfer._kernels.constellations.nearest import (
    ROUNDER64,
    nearest_level,
    nearest_sector,
)
from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import array, borrowing, inline, kernel, scalar
from fastinfer._kernels.core.machine import align_frame, reals
from fastinfer._kernels.core.shuffle import evens, odds
from fastinfer._kernels.detection.statistics import (
    INDICES,
    INDICES_OUT,
    LANES,
    MATRIX,
    Floats,
    Integers,
    zeros,
)

# A position p has the label p ^ (p >> 1 & code) under the first two codes; under the third, the
# label is looked up.
NATURAL_CODE, GRAY_CODE, NO_CODE = 0, -1, 1
UNDECIDED = -1
ANGLE_TOLERANCE = 4e-6  # a few times the relative error of `nearest_sector`
_TILE = 4 * LANES  # samples between look-ups, whose positions are then still in the cache
_ROUNDER_BITS = int(ROUNDER64.view(np.int64))

AffineRow: TypeAlias = tuple[float, float, float]


@inline
def _apply(row: AffineRow, z_0: simd.Lanes, z_1: simd.Lanes) -> simd.Lanes:
    return simd.fma(z_0, row[0], simd.fma(z_1, row[1], row[2]))


@borrowing
def _load_mapped(
    z: Floats, width: int, start: int, x_row: AffineRow, y_row: AffineRow
) -> tuple[simd.Lanes, simd.Lanes]:
    """Load samples of one or two numbers from `start` on, and map them to (x, y)."""
    first = simd.load_like(zeros(), z, width * start)
    if width == 1:
        z_0 = simd.convert(first, np.float64)
        return simd.fma(z_0, x_row[0], x_row[2]), simd.fma(z_0, y_row[0], y_row[2])
    second = simd.load_like(zeros(), z, 2 * start + LANES)
    z_0 = simd.convert(evens(first, second), np.float64)
    z_1 = simd.convert(odds(first, second), np.float64)
    return _apply(x_row, z_0, z_1), _apply(y_row, z_0, z_1)


@inline
def _slice_axis(x: simd.Lanes, levels: int) -> tuple[simd.Lanes, simd.Lanes]:
    """Return the nearest of the levels 0, 1, ..., and the margin | |x - level| - 1/2 |."""
    first = zeros() + ROUNDER64
    level = nearest_level(x, 1.0, first, ROUNDER64, ROUNDER64 + (levels - 1)) - first
    return level, abs(abs(x - level) - 0.5)


@inline
def _slice_grid(
    x: simd.Lanes, y: simd.Lanes, rows: int, columns: int, tolerance: float
) -> tuple[simd.Lanes, simd.Lanes]:
    """Return the position among signals at whole (x, y), and whether it is certain.

    The signals' own error moves a boundary by at most `tolerance` times the distance along it.
    """
    position, margin = _slice_axis(x, columns)
    distance = abs(x)
    if rows > 1:
        row, row_margin = _slice_axis(y, rows)
        position = simd.fma(row, columns, position)
        margin = simd.minimum(margin, row_margin)
        distance += abs(y)
    certain = margin > simd.fma(distance, tolerance, (rows + columns) * tolerance)
    return simd.reinterpret(position + ROUNDER64, np.int64) - _ROUNDER_BITS, certain


@inline
def _slice_ring(
    x: simd.Lanes, y: simd.Lanes, _: int, size: int, min_radius: float
) -> tuple[simd.Lanes, simd.Lanes]:
    """Return the position among signals at exp(2 pi j k / size), and whether it is certain."""
    x, y = simd.convert(x, np.float32), simd.convert(y, np.float32)
    sector = nearest_sector(x, y, np.float32(size * (1 - ANGLE_TOLERANCE)))
    certain = sector == nearest_sector(x, y, np.float32(size * (1 + ANGLE_TOLERANCE)))
    certain &= (simd.maximum(abs(x), abs(y)) > min_radius) & (abs(x) + abs(y) < 1e30)
    return simd.convert(simd.select(sector < 0, sector + size, sector), np.int64), certain


def parameters(affine: Floats, tolerance: float, labels: Integers) -> tuple[Any, ...]:
    """Return the arguments of `slice_samples` that follow `out`, for (rows, columns) `labels`."""
    flat = labels.ravel()
    positions = np.arange(len(flat))
    code = NO_CODE
    for candidate in GRAY_CODE, NATURAL_CODE:
        if np.array_equal(flat, positions ^ (positions >> 1 & candidate)):
            code = candidate
    lookup = np.append(flat, UNDECIDED).astype(np.int64)
    return np.ascontiguousarray(affine), float(tolerance), *labels.shape, code, lookup


@functools.cache
def slice_samples(ring: bool, dtype: DTypeLike, width: int) -> Callable[..., bool]:
    """Return the kernel that decides at least `LANES` samples, and tells if any is `UNDECIDED`.

    A sample is left undecided if it is not finite, or is too near a boundary.
    """
    locate = _slice_ring if ring else _slice_grid
    whole = scalar(np.int64)

    @kernel(
        array(dtype),
        INDICES_OUT,
        MATRIX,
        scalar(np.float64),
        whole,
        whole,
        whole,
        INDICES,
        borrows=True,
    )
    def slice_samples(
        samples: Floats,  # (N * width,) real, or (N,) complex with a width of 2
        out: Integers,  # out: (N,) labels
        affine: Floats,  # (2, 3): takes a sample onto the integer grid or the unit circle
        tolerance: float,  # see `_slice_grid`; for a ring, the least radius that is decided
        rows: int,
        columns: int,  # for a ring, M
        code: int,
        labels: Integers,  # (M + 1,): the label of each position, then `UNDECIDED`
    ) -> Any:
        align_frame()
        z = reals(samples, 0)
        x_row = affine[0, 0], affine[0, 1], affine[0, 2]
        y_row = affine[1, 0], affine[1, 1], affine[1, 2]
        mask = simd.splat_like(zeros(), code)
        all_certain = zeros() == 0
        for tile in range(0, len(out), _TILE):
            first = min(tile, len(out) - LANES)  # the last vector may overlap the one before
            stop = min(first + _TILE, len(out))
            for step in range(first, stop, LANES):
                start = min(step, stop - LANES)
                x, y = _load_mapped(z, width, start, x_row, y_row)
                position, certain = locate(x, y, rows, columns, tolerance)
                if code == NO_CODE:
                    result = simd.select(certain, position, rows * columns)
                else:
                    result = simd.select(certain, position ^ (position >> 1 & mask), UNDECIDED)
                simd.store(out, start, result)
                all_certain &= certain
            if code == NO_CODE:
                for i in range(first, stop):  # unsigned indices skip the test for a negative one
                    out[np.uint64(i)] = labels[np.uint64(out[np.uint64(i)])]
        return simd.any_lane(~all_certain)

    return slice_samples

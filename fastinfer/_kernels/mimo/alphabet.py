"""The points that each antenna may send.

A point's *position* is its place on a grid, row by row, or else its row in the constellation. The
workspace holds positions as floats, which are exact up to 2^24.
"""

from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, convert, fma, gather, maximum, minimum, select
from fastinfer._kernels.mimo.workspace import HALF, INFINITY, ONE, Complex, Workspace

FIRST, SPACING, LEVELS = range(3)  # the columns of `Alphabet.grid`


class Alphabet(NamedTuple):
    """Arrays in the dtype of the workspace. The points have a mean of 0 and lie within 1 of it."""

    x: Any  # (M,) by position
    y: Any
    penalties: Any  # (M,): ln(max prior / prior), or zeros for a rule that ignores the priors
    grid: Any  # (2, 3), a row for x and one for y; or (0, 3) where the points must be tried in turn


@borrowing
def point_at(w: Workspace, alphabet: Alphabet, position: Lanes) -> Complex:
    grid = alphabet.grid
    if len(grid) == 0:
        index = convert(position, np.int32)
        return gather(alphabet.x, index), gather(alphabet.y, index)
    row = _whole_part(w, (position + HALF) * (ONE / grid[0, LEVELS]))
    return coordinate(grid, 0, fma(row, -grid[0, LEVELS], position)), coordinate(grid, 1, row)


@borrowing
def nearest(w: Workspace, alphabet: Alphabet, z: Complex) -> Lanes:
    """Return the position of the point nearest to z."""
    grid = alphabet.grid
    if len(grid):
        row = nearest_level(w, grid, 1, z[1])
        return fma(row, grid[0, LEVELS], nearest_level(w, grid, 0, z[0]))
    least, found, position = w.zero + INFINITY, w.zero, w.zero
    for m in range(len(alphabet.x)):
        dx, dy = z[0] - alphabet.x[m], z[1] - alphabet.y[m]
        distance = fma(dx, dx, dy * dy)
        found = select(distance < least, position, found)
        least = minimum(distance, least)
        position = position + ONE
    return found


@borrowing
def coordinate(grid: Any, axis: int, level: Lanes) -> Lanes:
    return fma(level, grid[axis, SPACING], grid[axis, FIRST])


@borrowing
def nearest_level(w: Workspace, grid: Any, axis: int, x: Lanes) -> Lanes:
    level = fma(x - grid[axis, FIRST], ONE / grid[axis, SPACING], HALF)
    return _whole_part(w, minimum(maximum(level, w.zero), grid[axis, LEVELS] - HALF))


@borrowing
def _whole_part(w: Workspace, x: Lanes) -> Lanes:
    return convert(convert(x, np.int32), w.memory.dtype.type)

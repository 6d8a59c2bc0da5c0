"""Minimum-distance decisions, one in each lane: on a line, a ring, a plane, or in any space."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import (
    Lanes,
    convert,
    fma,
    load_like,
    maximum,
    minimum,
    polynomial,
    select,
    splat_like,
    to_bits,
)

# Floats near these are spaced by 1, so adding one rounds; the sum's low bits hold the integer.
ROUNDER32, ROUNDER64 = np.float32(1.5 * 2**23), np.float64(1.5 * 2**52)

# A minimax fit of arctan(t) / (2 pi t) in t^2 for t <= 1, within 7e-7 of its value.
_ARCTAN = (
    np.float32(0.159154839),
    np.float32(-0.0530407958),
    np.float32(0.0316423615),
    np.float32(-0.0214655294),
    np.float32(0.01334851),
    np.float32(-0.00589079798),
    np.float32(0.00125149389),
)


@inline
def nearest_level(x: Lanes, scale: Lanes, start: Lanes, first: Lanes, last: Lanes) -> Lanes:
    """Return the level from `first` to `last` that is nearest to ``start + scale x``.

    Levels, the result too, are whole numbers with the rounder of their dtype added. Counting from
    a nearby `start` loses no digit of `x`, however many levels there are.
    """
    return minimum(maximum(fma(x, scale, start), first), last)


@inline
def nearest_sector(x: Lanes, y: Lanes, sectors: np.float32 | Lanes) -> Lanes:
    """Return k, from -sectors / 2 to sectors / 2, where k / sectors turns is nearest to (x, y).

    The arguments are float32 and the result int32. The angle is good to 1e-6 of itself.
    """
    abs_x, abs_y = abs(x), abs(y)
    # Take the arctangent in the first octant, then undo the three reflections.
    t = minimum(abs_x, abs_y) / maximum(maximum(abs_x, abs_y), np.float32(1e-37))
    turns = t * polynomial(t * t, _ARCTAN)
    turns = select(abs_y > abs_x, np.float32(0.25) - turns, turns)
    turns = select(x < np.float32(0), np.float32(0.5) - turns, turns)
    turns = select(y < np.float32(0), -turns, turns)
    return convert(to_bits(fma(turns, sectors, ROUNDER32)) - to_bits(ROUNDER32), np.int32)


@borrowing
def nearest_in_plane(x: Lanes, y: Lanes, table: NDArray[Any], weighted: bool, n0: Lanes) -> Lanes:
    """Return the uint32 row m that minimises |z - s_m|^2 + n0 penalty_m; the first on a tie.

    |z|^2 is common to all rows, so row m of `table` is (-2 s_m, |s_m|^2, penalty_m). With
    `weighted` false, a compile-time constant, the last term is left out. Rounding moves a boundary
    by about eps |s|^2 / d_min, so centre the points first.
    """
    least = splat_like(x, table.dtype.type(np.inf))
    nearest = splat_like(x, np.uint32(0))
    for row in range(len(table)):
        metric = fma(x, table[row, 0], fma(y, table[row, 1], table[row, 2]))
        if weighted:
            metric = fma(n0, table[row, 3], metric)
        nearest = select(metric < least, np.uint32(row), nearest)
        least = minimum(metric, least)
    return nearest


@borrowing
def nearest_in_space(
    points: NDArray[np.float64],  # (M * D,), signal by signal
    penalties: NDArray[np.float64],  # (M,), in nats
    n0: Lanes,
    scratch: NDArray[np.float64],
    slot: Any,  # an integer index into `scratch`
    stride: Any,  # an integer
) -> Lanes:
    """Like `nearest_in_plane`, in any dimension and in float64, with as many lanes as `n0`.

    `scratch` holds, from `slot` on and `stride` apart, a_0, b_0, a_1, ...,
    where a is any anchor and b = 2 z - a. Then (s - a) . (s - b) = |z - s|^2 - |z - a|^2, which
    keeps its digits at any SNR and any spread of the points if the anchor is a signal near z.
    """
    least = splat_like(n0, np.inf)
    nearest = splat_like(n0, np.uint32(0))
    dimensions = len(points) // len(penalties)
    for row in range(len(penalties)):
        metric = n0 * penalties[row]
        for axis in range(dimensions):
            point = points[row * dimensions + axis]
            anchor = load_like(n0, scratch, slot + 2 * axis * stride)
            mirror = load_like(n0, scratch, slot + (2 * axis + 1) * stride)
            metric = fma(point - anchor, point - mirror, metric)
        nearest = select(metric < least, np.uint32(row), nearest)
        least = minimum(metric, least)
    return nearest

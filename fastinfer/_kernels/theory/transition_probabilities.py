"""The chance that noise carries each signal into each other cell, as a sum over the cell's edges.

An edge's shadow is the part of the plane that it hides from the signal sent. With standard noise,
an edge at distance h casts one of h / (2 pi) times the integral of exp(-r^2 / 2) / r^2 along it.
A cell's chance is 1 if it holds the signal, plus its near edges' shadows, less its far ones'.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core import elementary, jit, simd
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, fma, select

LANES = 8
_EDGES_A_CALL = 1 << 20  # some tens of milliseconds
_NEGLIGIBLE = 32.0  # shadows this many nepers below a signal's nearest boundary are left out
_FARTHEST = 39.0**2  # in squared sigmas: a shadow further off is zero in double precision
_NUDGE = 1e-8  # in sigmas
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


class Plane(NamedTuple):
    """The signals, padded to a multiple of `LANES`, and the edges of their cells."""

    scale: float  # 1 / sigma
    xs: Any
    ys: Any
    penalties: Any
    priors: Any
    labels: Any
    depths: Any  # in sigmas: how deep each signal lies in its own cell, if at all; NaN for padding
    starts: Any
    edges: Any  # rows of (normal x, normal y, height, low, high), in sigmas


@inline
def _short_shadow(height: Lanes, middle: Lanes, length: float) -> Lanes:
    """Integrate by Gauss's rule, which `_add_cell` uses only where it is good to eight digits."""
    total = simd.splat(0.0)
    for k in range(len(_NODES)):
        t = middle + _NODES[k] * length / 2
        square = fma(t, t, height * height)
        total = fma(elementary.exp(square * -0.5) / square, _WEIGHTS[k], total)
    return total * height * (length / (4 * np.pi))


@borrowing
def _add_cell(plane: Plane, owner: int, at: int, sums: Any, left: Any, count: int) -> int:
    """Add the errors from the signals `at` on into one cell; return the new count of `left`."""
    x = (simd.load(plane.xs, at) - plane.xs[owner]) * plane.scale
    y = (simd.load(plane.ys, at) - plane.ys[owner]) * plane.scale
    square, depth = fma(x, x, y * y), simd.load(plane.depths, at)
    reach = simd.minimum(simd.splat(_FARTHEST), fma(depth, depth, 2 * _NEGLIGIBLE))  # squared
    # The cell lies beyond the line where its owner beats the signal, lead / distance away.
    lead = square * 0.5 + (plane.penalties[owner] - simd.load(plane.penalties, at))
    live = (lead < simd.sqrt(reach * square)) & (square > 0.0)
    if not simd.any_lane(live):
        return count
    # A rare signal amid symmetric rivals sits on a corner of their cells, where rounding alone
    # would set the angles. Moving it aside costs 1e-8 of a chance that is at least a half.
    nudge = select(depth < _NUDGE, simd.splat(_NUDGE), 0.0)
    x, y = fma(nudge, np.cos(1), x), fma(nudge, np.sin(1), y)
    priors = select(live, simd.load(plane.priors, at), 0.0)
    bits = simd.convert(
        simd.popcount(simd.load(plane.labels, at) ^ plane.labels[owner]), np.float64
    )
    edges, inside, chance = plane.edges, live, simd.splat(0.0)
    for e in range(plane.starts[owner], plane.starts[owner + 1]):
        normal_x, normal_y = edges[e, 0], edges[e, 1]
        height, along = edges[e, 2] - x * normal_x - y * normal_y, y * normal_x - x * normal_y
        low, high, length = edges[e, 3] - along, edges[e, 4] - along, edges[e, 4] - edges[e, 3]
        inside = inside & (height >= 0.0)
        aside = simd.maximum(simd.maximum(low, -high), simd.splat(0.0))
        nearest = fma(aside, aside, height * height)
        wanted = live & (nearest < reach)
        smooth = wanted & (nearest >= length * length) & (aside * length < 5.0)
        if length <= 2 and simd.any_lane(smooth):
            shadow = _short_shadow(height, (low + high) * 0.5, length)
            chance = chance - select(smooth, shadow, 0.0)
            wanted = wanted & ~smooth
        if simd.any_lane(wanted):
            weights = select(wanted, select(height < 0.0, priors, -priors), 0.0)
            for k in range(LANES):
                for column, values in enumerate((abs(height), low, high, weights, bits)):
                    left[count, column] = simd.lane(values, k)
                count += left[count, 3] != 0
    errors = select(inside, chance + 1.0, chance) * priors
    sums[0] += simd.total(errors)
    sums[1] += simd.total(errors * bits)
    return count


@functools.cache
def compiled() -> Callable[..., tuple[int, int]]:
    """Return the kernel that adds symbol and bit errors to `sums`, from pair `done` on.

    Pairs of a cell and a group of signals are numbered cell by cell. Shadows that are too long or
    too close to integrate go to `left`, as (height, low, high, signed prior, wrong bits). The
    kernel returns the pairs done and the rows of `left` filled.
    """
    reals, whole = np.empty(0), np.empty(0, np.int64)
    example = Plane(0.0, reals, reals, reals, reals, whole, reals, whole, np.empty((0, 5)))
    outputs = jit.array(np.float64, writable=True), jit.array(np.float64, 2, writable=True)

    @jit.kernel(jit.type_of(example), jit.scalar(np.int64), *outputs)
    def add_shadows(plane: Plane, done: int, sums: Any, left: Any) -> tuple[int, int]:
        groups = len(plane.xs) // LANES
        work = count = 0
        for owner in range(done // groups, len(plane.starts) - 1):
            sides = plane.starts[owner + 1] - plane.starts[owner]
            for group in range(max(done - owner * groups, 0), groups if sides else 0):
                if work > _EDGES_A_CALL or count + LANES * sides > len(left):
                    return owner * groups + group, count
                count = _add_cell(plane, owner, group * LANES, sums, left, count)
                work += sides
        return groups * (len(plane.starts) - 1), count

    return add_shadows

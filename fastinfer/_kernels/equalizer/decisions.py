"""What depends on the constellation: the nearest signal, and the errors of CMA."""

from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.constellations.nearest import nearest_in_plane, nearest_level
from fastinfer._kernels.core.complex_lanes import (
    below,
    fetch,
    filled,
    multiply_add,
    multiply_conj_add,
    power,
)
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, fma, lane, maximum, select

# The complex entries of `constants`: four for a grid, the centre, the mean under the priors, the
# phase moment, then the signals.
CORNER, SPACING, SCALE, LAST, CENTRE, MEAN, MOMENT, POINTS = range(8)
ON_A_LINE = 1  # as `order`; the moment is then the line's direction
OFF_CENTRE = -1  # as `order`; the mean then fixes the phase


class Tables(NamedTuple):
    constants: Any  # as reals
    plane: Any  # for `nearest_in_plane`, about the centre
    clearances: Any  # for each signal, a squared distance within which it is surely the nearest
    labels: Any  # of the signal nearest to each node of the grid, row by row


@borrowing
def decide_on_grid(y: Lanes, columns: int, tables: Tables, rounder: Any) -> tuple[Any, Lanes]:
    """Return the label of the nearest node, and the way from y to that node."""
    constants = tables.constants
    offset, base = y - fetch(y, constants, 2 * CORNER), filled(y, rounder)
    scale, last = fetch(y, constants, 2 * SCALE), fetch(y, constants, 2 * LAST)
    place = nearest_level(offset, scale, base, base, last + base) - base
    index = tables.labels[np.uint32(lane(place, 1) * columns + lane(place, 0))]
    return index, fma(place, fetch(y, constants, 2 * SPACING), -offset)


@borrowing
def decide_off_grid(y: Lanes, guess: Any, tables: Tables) -> tuple[Any, Lanes]:
    """Return the index of the nearest signal, and the way to it. Search only if `guess` may err."""
    error = fetch(y, tables.constants, 2 * (POINTS + guess)) - y
    if lane(power(error), 0) < tables.clearances[np.uint64(guess)]:
        return guess, error
    offset = y - fetch(y, tables.constants, 2 * CENTRE)
    index = np.int64(nearest_in_plane(lane(offset, 0), lane(offset, 1), tables.plane, False, 0))
    return index, fetch(y, tables.constants, 2 * (POINTS + index)) - y


@borrowing
def modulus_error(status: Any, constants: Any, y: Lanes) -> Lanes:
    """Return y (R - |y|^2); by default over R, and bounded, so that no outlier blows it up.

    Signals on a line would be mixed with their neighbours at right angles, which makes a rounder
    cloud. There the modulus is measured along the line, and what lies across it is all error.
    """
    zero, line = filled(y, 0), fetch(y, constants, 2 * MOMENT)
    y = y - fetch(y, constants, 2 * MEAN)
    shortfall = status.modulus - power(y)
    if status.order == ON_A_LINE:
        y = multiply_conj_add(y, line, zero)
        shortfall = select(below(y, 1), status.modulus - y * y, -status.modulus)
    error = y * (shortfall if status.step else maximum(shortfall * (1 / status.modulus), -2))
    return multiply_add(error, line, zero) if status.order == ON_A_LINE else error


@borrowing
def blind_phase_error(status: Any, constants: Any, y: Lanes, decision_error: float) -> float:
    """Return how far the output of CMA, which is blind to phase, lags the constellation.

    Decisions would lock at a wrong angle on a dense one, so use the mean of y^order if it has one.
    """
    if status.order in (ON_A_LINE, OFF_CENTRE):
        return 0.0
    if not status.order:
        return decision_error
    zero = filled(y, 0)
    raised = multiply_add(y, y, zero) * (1 / status.energy)
    if status.order == 4:
        raised = multiply_add(raised, raised, zero)
    return -0.25 * float(lane(multiply_add(raised, fetch(y, constants, 2 * MOMENT), zero), 1))

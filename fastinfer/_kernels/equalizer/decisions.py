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
    parts,
    power,
)
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.core.simd import Lanes, fma, lane, maximum, select, total

# The entries of `constants`: five for a grid, the centre, the mean under the priors, the phase
# moment, the background, then the signals. The background is the signal that is sent most of the
# time, or else the mean: a filter can give that without knowing the channel.
CORNER, SPACING, SCALE, LAST, STRIDES, CENTRE, MEAN, MOMENT, BACKGROUND, POINTS = range(10)
ON_A_LINE = 1  # as `order`; the moment is then the line's direction
OFF_CENTRE = -1  # as `order`; the mean then fixes the phase


class Tables(NamedTuple):
    constants: Any  # real or complex, as the signal is
    plane: Any  # for `nearest_in_plane`, about the centre
    clearances: Any  # for each signal, a squared distance within which it is surely the nearest
    labels: Any  # of the signal nearest to each node of the grid, row by row


@borrowing
def constant(like: Lanes, tables: Tables, index: Any) -> Lanes:
    return fetch(like, reals(tables.constants, 0), parts(like) * index)


@inline
def imag(y: Lanes) -> Any:
    """Return the imaginary part of an item, which is 0 if it is real."""
    return lane(select(below(y, 1), 0, y), parts(y) - 1)


@borrowing
def decide_on_grid(y: Lanes, tables: Tables, rounder: Any) -> tuple[Any, Lanes]:
    """Return the label of the nearest node, and the way from y to that node."""
    offset, base = y - constant(y, tables, CORNER), filled(y, rounder)
    scale, last = constant(y, tables, SCALE), constant(y, tables, LAST)
    place = nearest_level(offset, scale, base, base, last + base) - base
    index = tables.labels[np.uint32(total(place * constant(y, tables, STRIDES)))]
    return index, fma(place, constant(y, tables, SPACING), -offset)


@borrowing
def decide_off_grid(y: Lanes, guess: Any, tables: Tables) -> tuple[Any, Lanes]:
    """Return the index of the nearest signal, and the way to it. Search only if `guess` may err."""
    error = constant(y, tables, POINTS + guess) - y
    if lane(power(error), 0) < tables.clearances[np.uint64(guess)]:
        return guess, error
    offset = y - constant(y, tables, CENTRE)
    index = np.int64(nearest_in_plane(lane(offset, 0), imag(offset), tables.plane, False, 0))
    return index, constant(y, tables, POINTS + index) - y


@borrowing
def modulus_error(status: Any, tables: Tables, y: Lanes) -> Lanes:
    """Return y (R - |y|^2); by default over R, and bounded, so that no outlier blows it up.

    Signals on a line would be mixed with their neighbours at right angles, which makes a rounder
    cloud. There the modulus is measured along the line, and what lies across it is all error.
    """
    zero, line = filled(y, 0), constant(y, tables, MOMENT)
    y = y - constant(y, tables, MEAN)
    shortfall = status.modulus - power(y)
    if status.order == ON_A_LINE:
        y = multiply_conj_add(y, line, zero)
        shortfall = select(below(y, 1), status.modulus - y * y, -status.modulus)
    error = y * (shortfall if status.step else maximum(shortfall * (1 / status.modulus), -2))
    return multiply_add(error, line, zero) if status.order == ON_A_LINE else error


@borrowing
def blind_phase_error(status: Any, tables: Tables, y: Lanes, decision_error: float) -> float:
    """Return how far the output of CMA, which is blind to phase, lags the constellation.

    Decisions would lock at a wrong angle on a dense one, so use the mean of y^order if it has one.
    On a line or off centre, the weights find the phase, and decisions serve to follow the carrier.
    """
    if status.order not in (2, 4):
        return decision_error
    zero = filled(y, 0)
    raised = multiply_add(y, y, zero) * (1 / status.energy)
    if status.order == 4:
        raised = multiply_add(raised, raised, zero)
    return -0.25 * float(imag(multiply_add(raised, constant(y, tables, MOMENT), zero)))

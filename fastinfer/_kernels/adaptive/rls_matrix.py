"""The matrix of RLS, P = Q / r: its rank-one update, and the bound that stops wind-up.

Q is stored in panels of one vector of rows, so that a sweep over it is sequential.

Let the level be the input's power summed under the forgetting factor. P_ii times the level is the
variance inflation of weight i: about 1 on white input, and unbounded in silence or on a tone
(covariance wind-up). Each sample checks one P_ii. If its inflation has passed the limit, a
pseudo-measurement of weight i, with zero error, takes it back down. That moves no weight, and the
directions that the input does excite go on forgetting. Below the limit nothing is changed. The
limit is what the precision can carry, so a direction that is only weakly excited is left alone.

The default filter also keeps P near its usual size in a pause, or noise would move the weights, and
within MIN_EXCITATION of it under a tone, or the tone's end would cause a burst. That size is taken
from P itself, since a loud tone or offset raises the level but excites only a direction or two.
"""

from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.adaptive.memory_layout import Parameters, Reals
from fastinfer._kernels.adaptive.windows import load_cell, load_window, sum_taps
from fastinfer._kernels.core.complex_lanes import (
    add_parts,
    conj,
    fetch,
    filled,
    multiply_add,
    multiply_conj_add,
    real,
    resized,
    width,
)
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, any_lane, fma, maximum, select, store

START_INFLATION = 1e3  # of the default P0, against the first sample that is not zero
PAUSE_RATIO = 10.0  # a level this far under the usual one is a pause
INFLATION_MARGIN = 16.0  # how far below its limit a pseudo-measurement takes the inflation
MIN_EXCITATION = 1e-5  # of the usual 1 / P_ii; a direction that falls further is no longer excited
_PAUSE_INFLATION = 1e3  # the default filter's limit in a pause
_RESCALE_BELOW = 2.0**-6  # Q shrinks as r does, and is scaled back up when its diagonal is this low


class Matrix(NamedTuple):
    """Q, with the vector of its pending update Q <- Q + pending_scale u u^H."""

    q: Reals
    size: int  # the real entries of a window
    u: Reals
    next_u: Reals  # receives Q conj(v)


def max_inflation(dtype: np.dtype[Any]) -> float:
    """Return the limit on the inflation. It leaves Q two digits in float32, five in float64."""
    return 1e5 if np.finfo(dtype).bits == 32 else 1e11


@borrowing
def entry_offset(zero: Lanes, cell: Lanes, size: int, row: int, column: int) -> int:
    """Locate an entry of Q. `row` and `column` count real entries, as in a window."""
    lanes = width(zero)
    panel, row_in_panel = row // lanes, row % lanes
    return (panel * size + column) * (lanes // width(cell)) + row_in_panel


@borrowing
def min_precision(level: Lanes, usual_precision: Lanes, params: Parameters) -> Lanes:
    """Return the least 1 / P_ii that is allowed."""
    bound = maximum(level, usual_precision) * (1 / params.max_inflation)
    if params.regulariser:
        return bound
    return maximum((usual_precision - level * PAUSE_RATIO) * (1 / _PAUSE_INFLATION), bound)


@borrowing
def bounded_sweep(
    cell: Lanes,
    matrix: Matrix,
    pending_scale: Lanes,
    v: Reals,
    cursor: int,
    r: Lanes,
    max_diagonal: Lanes,
    precision_floor: Lanes,
) -> tuple[Lanes, Lanes, Lanes]:
    """Do `_sweep`, check the diagonal entry at `cursor`, and if need be mend Q and sweep again.

    Return v . Q conj(v), r, and the greatest diagonal entry since the cursor was last at 0.
    """
    q, size, u, _ = matrix
    zero, one = filled(r, 0), filled(r, 1)
    for attempt in range(3):  # almost always one; at most a rescaling and a pseudo-measurement
        leverage = _sweep(cell, matrix, pending_scale, v)
        diagonal = real(load_cell(zero, cell, q, entry_offset(zero, cell, size, cursor, cursor)))
        max_diagonal = maximum(max_diagonal, diagonal)
        indefinite = ~((diagonal > 0) & (leverage >= r * -0.5))  # also true of a new Q = 0
        shrunken = (max_diagonal < _RESCALE_BELOW) & (filled(zero, cursor) == 0)
        inflated = diagonal * precision_floor > r
        if attempt == 2 or not any_lane(indefinite | shrunken | inflated):
            break
        if any_lane(indefinite | shrunken):
            scale = select(shrunken & ~indefinite, 1 / max_diagonal, one)
            _rescale(zero, cell, q, size, scale, indefinite)
            r = select(indefinite, maximum(r, precision_floor), r * scale)
            max_diagonal = select(indefinite | shrunken, one, max_diagonal)
            pending_scale = zero
        else:  # the pseudo-measurement: with u = Q e_i, the next sweep takes Q_ii to share Q_ii
            r = maximum(r, diagonal * precision_floor * (1 / INFLATION_MARGIN))
            share = r / (precision_floor * diagonal * INFLATION_MARGIN)
            pending_scale = select(inflated, (share - 1) / diagonal, 0)
        for i in range(0, size, width(zero)):
            store(u, i, fetch(zero, q, entry_offset(zero, cell, size, i, cursor)))
    return leverage, r, max_diagonal if cursor else zero


@borrowing
def _sweep(cell: Lanes, matrix: Matrix, pending_scale: Lanes, v: Reals) -> Lanes:
    """Do Q <- Q + pending_scale u u^H and next_u = Q conj(v) in one pass. Return v . next_u."""
    q, size, u, next_u = matrix
    zero = filled(pending_scale, 0)
    lanes = width(zero)
    at, leverage = 0, -zero
    for row in range(0, size, lanes):
        scaled_u = fetch(zero, u, row) * pending_scale
        a, b, c, d = zero, zero, zero, zero  # four accumulators in turn hide the latency
        for column in range(0, size, width(cell)):
            u_column = load_cell(zero, cell, u, column)
            entries = multiply_conj_add(scaled_u, u_column, fetch(zero, q, at))
            store(q, at, entries)
            v_column = load_cell(zero, cell, v, column)
            a, b, c, d = b, c, d, multiply_add(conj(v_column), entries, a)
            at += lanes
        sums = (a + b) + (c + d)
        store(next_u, row, sums)
        leverage = fma(conj(load_window(zero, cell, v, 0, row, size)), sums, leverage)
    return add_parts(sum_taps(cell, leverage))


@borrowing
def _rescale(zero: Lanes, cell: Lanes, q: Reals, size: int, scale: Lanes, reset: Lanes) -> None:
    """Do Q <- scale (Q + Q^H) / 2, or Q <- I for the filters in the mask `reset`."""
    step = width(cell)
    half = filled(zero, 0.5)
    one = half + conj(half)  # 1 + 0j
    for row in range(0, size, step):
        for column in range(0, row + step, step):
            lower = entry_offset(zero, cell, size, row, column)
            upper = entry_offset(zero, cell, size, column, row)
            pair_sum = load_cell(zero, cell, q, lower) + conj(load_cell(zero, cell, q, upper))
            entry = select(reset, one if row == column else zero, pair_sum * scale * 0.5)
            store(q, lower, resized(cell, entry))
            store(q, upper, resized(cell, conj(entry)))

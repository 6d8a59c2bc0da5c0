"""Recursive least squares that neither winds up nor loses its footing.

The inverse correlation matrix is held as P = Q / r, which turns the textbook recursion into

    u = Q conj(v),   k = u / (r + v . u),   w <- w + k e,   Q <- Q - k u^H,

with r <- forgetting r before each sample. One sweep over Q applies the previous sample's update
and forms this sample's u. Q is stored in panels of one vector of rows, so the sweep is sequential.

Let the level be the input's power summed under the forgetting factor. P_ii times the level is the
variance inflation of weight i: about 1 on white input, and unbounded in silence or on a tone. Each
sample looks at one P_ii. If its inflation has passed the limit, a made-up measurement of weight i,
with zero error, takes it back down. That moves no weight, and the directions that the input does
excite go on forgetting. Below the limit this is exactly the textbook recursion.
"""

import functools
from collections.abc import Callable
from typing import Any

from fastinfer._kernels.adaptive import layout as slots
from fastinfer._kernels.adaptive.items import (
    add_parts,
    conj,
    fetch,
    filled,
    multiply_add,
    multiply_conj_add,
    resized,
    power,
    real,
    width,
)
from fastinfer._kernels.adaptive.layout import Chunk, Layout, Tuning, set_slot, slot
from fastinfer._kernels.adaptive.rules import follow, is_runaway, usual_energy
from fastinfer._kernels.adaptive.stepwise import collect, item, window
from fastinfer._kernels.jit import borrowing, specialised
from fastinfer._kernels.machine import reals
from fastinfer._kernels.simd import Lanes, any_lane, fma, maximum, select, store

START_INFLATION = 1e3  # of the default P0, against the first sample that is not zero
_RELIEF = 16.0  # how far below its limit the inflation is taken
_SHRUNKEN = 2.0**-6  # Q is scaled back up when its diagonal falls below this


@borrowing
def _entry(zero: Lanes, cell: Lanes, size: int, row: int, column: int) -> int:
    """Locate an entry of Q. `row` and `column` count real entries, as in a window."""
    lanes = width(zero)
    return ((row // lanes) * size + column) * (lanes // width(cell)) + row % lanes


@borrowing
def _sweep(zero: Lanes, cell: Lanes, q: Any, size: int, k: Any, u: Any, v: Any, new_u: Any) -> None:
    """Q <- Q - k u^H, then new_u = Q conj(v). `k` is held negated."""
    lanes, step, at = width(zero), width(cell), 0
    for row in range(0, size, lanes):
        gain, a, b, c, d = fetch(zero, k, row), zero, zero, zero, zero
        for column in range(0, size, step):
            entries = multiply_conj_add(gain, item(zero, cell, u, column), fetch(zero, q, at))
            store(q, at, entries)
            a, b, c, d = b, c, d, multiply_add(conj(item(zero, cell, v, column)), entries, a)
            at += lanes
        store(new_u, row, (a + b) + (c + d))


@borrowing
def _rescale(zero: Lanes, cell: Lanes, q: Any, size: int, scale: Lanes, broken: Lanes) -> None:
    """Scale Q and make it Hermitian again; where it is `broken` (or new), the identity."""
    step = width(cell)
    for row in range(0, size, step):
        for column in range(0, row + step, step):
            lower, upper = (
                _entry(zero, cell, size, row, column),
                _entry(zero, cell, size, column, row),
            )
            mean = (item(zero, cell, q, lower) + conj(item(zero, cell, q, upper))) * scale * 0.5
            one = filled(zero, 0.5) + conj(filled(zero, 0.5))
            mean = select(broken, one if row == column else zero, mean)
            store(q, lower, resized(cell, mean))
            store(q, upper, resized(cell, conj(mean)))


@functools.cache
def form(guarded: bool) -> Callable[..., None]:
    """Return the recursion. `guarded` clears weights that were fitted to near-silence."""

    @borrowing
    @specialised
    def rls(zero: Lanes, cell: Lanes, chunk: Chunk, layout: Layout, tuning: Tuning) -> None:
        record, size, lanes, step = chunk.record, layout.size, width(zero), width(cell)
        padded = (size + lanes - 1) // lanes * lanes
        weights = reals(record, slots.SLOTS * lanes)
        k, u = reals(record, layout.extra), reals(record, layout.extra + padded)
        q, new_u = reals(record, layout.extra + 2 * padded), chunk.spare
        peaks, cursor = slots.load_peaks(zero, record), step * int(record[slots.COUNT * lanes])
        r, level = slot(zero, record, slots.NOISE), slot(zero, record, slots.LEVEL)
        top, one = slot(zero, record, slots.TOP), filled(zero, 1)
        per_weight, per_limit = step / size, 1 / tuning.inflation
        for n in range(chunk.samples):
            v = reals(chunk.x, lanes + n * layout.inputs * step)
            d, active = (
                item(zero, cell, chunk.d, n * chunk.pitch),
                item(zero, cell, chunk.active, n * step),
            )
            y, energy = zero, zero
            for i in range(0, size, lanes):
                values = window(zero, cell, v, 0, i, size)
                y = multiply_add(fetch(zero, weights, i), values, y)
                energy = fma(values, values, energy)
            y, energy = collect(cell, y), add_parts(collect(cell, energy)) * per_weight
            adapting = active > zero
            if not any_lane(adapting):
                store(chunk.y, n * chunk.pitch, resized(cell, y))
                continue
            forgetting = select(adapting, tuning.forgetting, one)
            level = fma(level, forgetting, energy * active)
            peaks = follow(peaks, select(energy > 0, level, 0), power(d), tuning.recent_decay)
            least = maximum(level, usual_energy(peaks)) * per_limit * active  # of r / Q_ii
            r = select(r > 0, r * forgetting, energy * (1 / START_INFLATION))
            cursor = cursor + step if cursor + step < size else 0
            for attempt in range(3):  # almost always one
                _sweep(zero, cell, q, size, k, u, v, new_u)
                leverage = zero
                for i in range(0, size, lanes):
                    values = window(zero, cell, v, 0, i, size)
                    leverage = multiply_add(values, fetch(zero, new_u, i), leverage)
                leverage = real(collect(cell, leverage))
                diagonal = real(item(zero, cell, q, _entry(zero, cell, size, cursor, cursor)))
                top = maximum(top, diagonal)
                broken = ~((diagonal > 0) & (leverage >= r * -0.5))
                shrunken = (top < _SHRUNKEN) & (filled(zero, cursor) == 0)
                inflated = diagonal * least > r
                if attempt == 2 or not any_lane(broken | shrunken | inflated):
                    break
                if any_lane(broken | shrunken):
                    scale = select(shrunken & ~broken, 1 / top, one)
                    _rescale(zero, cell, q, size, scale, broken)
                    r = select(broken, maximum(r, least), r * scale)
                    top = select(broken | shrunken, one, top)
                    weight = zero
                else:
                    r = maximum(r, diagonal * least * (1 / _RELIEF))
                    weight = select(inflated, (r / (least * diagonal * _RELIEF) - 1) / diagonal, 0)
                for i in range(0, size, lanes):
                    column = fetch(zero, q, _entry(zero, cell, size, i, cursor))
                    store(u, i, column)
                    store(k, i, column * weight)
            if cursor == 0:
                top = zero
            # Input far louder than P expects would cancel all the digits of Q.
            loud = leverage * per_limit * active > r
            if any_lane(loud):
                r = select(loud, leverage * per_limit, r)
                if guarded:
                    allowance = slot(zero, record, slots.START_POWER) * energy * (size / step)
                    runaway = loud & is_runaway(power(y), peaks, allowance)
                    y = select(runaway, 0, y)
                    for i in range(0, size, lanes):
                        store(weights, i, select(runaway, 0, fetch(zero, weights, i)))
            store(chunk.y, n * chunk.pitch, resized(cell, y))
            factor = select(leverage > 0, -active / (r + leverage), 0)
            for i in range(0, size, lanes):
                values = fetch(zero, new_u, i)
                gain = values * factor
                store(u, i, values)
                store(k, i, gain)
                store(weights, i, multiply_add(y - d, gain, fetch(zero, weights, i)))
        slots.save_peaks(record, peaks)
        set_slot(record, slots.COUNT, filled(zero, cursor // step))
        set_slot(record, slots.NOISE, r)
        set_slot(record, slots.LEVEL, level)
        set_slot(record, slots.TOP, top)

    return rls

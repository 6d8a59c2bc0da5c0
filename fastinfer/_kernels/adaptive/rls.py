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

Several inputs need not share a scale. So the balanced form runs on g v, where each input's gain g
brings its slow peak near 1; w stays as it is, and moves by g k e. Least squares does not depend on
g, as long as a new gain divides that input's rows and columns of Q. Only P0 and the limit do.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from fastinfer._kernels.adaptive import layout as slots
from fastinfer._kernels.adaptive.layout import Chunk, Layout, Tuning, set_slot, slot
from fastinfer._kernels.adaptive.rules import (
    QUIET_MARGIN,
    SLOW_DECAY,
    Peaks,
    follow,
    is_runaway,
    usual_energy,
)
from fastinfer._kernels.adaptive.stepwise import collect, item, window
from fastinfer._kernels.core.complex_lanes import (
    add_parts,
    conj,
    fetch,
    filled,
    multiply_add,
    multiply_conj_add,
    power,
    real,
    resized,
    width,
)
from fastinfer._kernels.core.jit import borrowing, specialised
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.core.simd import Lanes, any_lane, fma, maximum, select, sqrt, store

_START_INFLATION = 1e3  # of the default P0, against the first sample that is not zero
_PAUSE, _PAUSE_INFLATION = 10.0, 1e3  # how far the level falls in a pause; the limit there
_SUDDEN = 30.0  # a window with this many times the level so far tells more than all before it
_RELIEF = 16.0  # how far below its limit the inflation is taken
_SHRUNKEN = 2.0**-6  # Q is scaled back up when its diagonal falls below this
_DRIFT = 5.0  # how far from 1 a gain may let the peak power stray


class Matrix(NamedTuple):
    """Q, and the u of the update that it still owes."""

    q: Any
    size: int
    u: Any
    new_u: Any


class Balance(NamedTuple):
    """What the balanced form adds."""

    gains: Any  # for each entry of the window; 0 until its input is heard
    peaks: Any  # of each input's power
    v: Any  # g v
    hop: int  # the real entries of one sample of all inputs


@borrowing
def _entry(zero: Lanes, cell: Lanes, size: int, row: int, column: int) -> int:
    """Locate an entry of Q. `row` and `column` count real entries, as in a window."""
    lanes = width(zero)
    return ((row // lanes) * size + column) * (lanes // width(cell)) + row % lanes


@borrowing
def _sweep(cell: Lanes, matrix: Matrix, owed: Lanes, v: Any) -> Lanes:
    """Q <- Q + owed u u^H, then new_u = Q conj(v). Return v . new_u."""
    q, size, u, new_u = matrix
    zero, lanes, step = filled(owed, 0), width(owed), width(cell)
    at, leverage = 0, -zero
    for row in range(0, size, lanes):
        gain, a, b, c, d = fetch(zero, u, row) * owed, zero, zero, zero, zero
        for column in range(0, size, step):
            entries = multiply_conj_add(gain, item(zero, cell, u, column), fetch(zero, q, at))
            store(q, at, entries)
            a, b, c, d = b, c, d, multiply_add(conj(item(zero, cell, v, column)), entries, a)
            at += lanes
        sums = (a + b) + (c + d)
        store(new_u, row, sums)
        leverage = fma(conj(window(zero, cell, v, 0, row, size)), sums, leverage)
    return add_parts(collect(cell, leverage))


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


@borrowing
def _filter(zero: Lanes, cell: Lanes, weights: Any, v: Any, size: int) -> tuple[Lanes, Lanes]:
    """Return w . v and |v|^2."""
    y, energy = zero, zero
    for i in range(0, size, width(zero)):
        values = window(zero, cell, v, 0, i, size)
        y, energy = multiply_add(values, fetch(zero, weights, i), y), fma(values, values, energy)
    return collect(cell, y), add_parts(collect(cell, energy))


@borrowing
def _least(level: Lanes, usual: Lanes, tuning: Tuning) -> Lanes:
    """Return the least r / Q_ii that is allowed."""
    least = maximum(level, usual) * (1 / tuning.inflation)
    if tuning.eps:
        return least
    # The default filter keeps P nearer its usual size in a pause, or noise would move the weights.
    return maximum((usual - level * _PAUSE) * (1 / _PAUSE_INFLATION), least)


@borrowing
def _project(
    cell: Lanes,
    matrix: Matrix,
    owed: Lanes,
    v: Any,
    cursor: int,
    r: Lanes,
    top: Lanes,
    least: Lanes,
) -> tuple[Lanes, Lanes, Lanes]:
    """Sweep, and mend Q if its diagonal entry at `cursor` calls for it. Return v . u, r and top.

    `top` is the greatest diagonal entry seen since the cursor was last at 0.
    """
    q, size, u, _ = matrix
    zero, one = filled(r, 0), filled(r, 1)
    for attempt in range(3):  # almost always one
        leverage = _sweep(cell, matrix, owed, v)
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
            top, owed = select(broken | shrunken, one, top), zero
        else:  # the made-up measurement, which the next sweep applies
            r = maximum(r, diagonal * least * (1 / _RELIEF))
            owed = select(inflated, (r / (least * diagonal * _RELIEF) - 1) / diagonal, 0)
        for i in range(0, size, width(zero)):
            store(u, i, fetch(zero, q, _entry(zero, cell, size, i, cursor)))
    return leverage, r, top if cursor else zero


@borrowing
def _has_drifted(peak: Lanes, gain: Lanes) -> Lanes:
    balanced = peak * gain * gain
    return (peak > 0) & ((balanced > _DRIFT) | (balanced < 1 / _DRIFT))


@borrowing
def _peak_decay(level: Lanes, peaks: Peaks, tuning: Tuning) -> Lanes:
    """Return how an input's peak decays: not in a pause of all inputs, which `_least` sees to.

    If d has become quiet though the inputs go on, what was loud on one of them is over.
    """
    quiet = QUIET_MARGIN * peaks[2] < peaks[1]
    decay = select(quiet, tuning.recent_decay, filled(level, SLOW_DECAY))
    return select(level * _PAUSE < peaks[0], 1, decay)


@borrowing
def _follow_inputs(cell: Lanes, balance: Balance, newest: Any, active: Lanes, decay: Lanes) -> bool:
    """Take a sample of each input into its peak; tell whether a gain is out of date."""
    zero, drifted = filled(active, 0), False
    for i in range(0, balance.hop, width(zero)):
        heard = power(window(zero, cell, newest, 0, i, balance.hop)) * active
        peak = maximum(real(fetch(zero, balance.peaks, i)) * select(heard > 0, decay, 1), heard)
        store(balance.peaks, i, peak)
        drifted |= any_lane(_has_drifted(peak, real(fetch(zero, balance.gains, i))))
    return drifted


@borrowing
def _rebalance(
    balance: Balance, matrix: Matrix, weights: Any, zero: Lanes, cells: tuple[Lanes, ...]
) -> None:
    """Bring the peaks that have drifted back to 1, and Q along with them.

    What near-silence taught about a weight is worthless once its input is loud. Such an entry of P
    starts anew, tied to no other; and the weight from zero, if the output has run away.
    """
    (q, size, u, _), (owed, r, least, runaway) = matrix, cells
    cell, step = filled(r, 0), width(r)
    half = r / maximum(least, filled(cell, balance.hop / size / _START_INFLATION)) * 0.5
    for i in range(0, size, step):
        peak = fetch(cell, balance.peaks, i % balance.hop)
        gain, own = real(fetch(cell, balance.gains, i)), _entry(zero, cell, size, i, i)
        drifted = _has_drifted(peak, gain)
        ratio = select(drifted & (gain > 0), gain * sqrt(peak), 1)
        diagonal = fma(owed, power(fetch(cell, u, i)), real(fetch(cell, q, own)))
        diagonal = abs(diagonal) * ratio * ratio
        clear = (runaway > 0) & (diagonal > r)
        if not any_lane(drifted | clear):
            continue
        anew = clear | ((ratio > 1) & (diagonal > half * (2 * _RELIEF)))
        ratio = select(anew, 0, ratio)
        for j in range(0, size, step):
            for at in _entry(zero, cell, size, i, j), _entry(zero, cell, size, j, i):
                store(q, at, fetch(cell, q, at) * ratio)
        store(q, own, select(anew, half + conj(half), fetch(cell, q, own)))
        store(u, i, fetch(cell, u, i) * ratio)
        store(weights, i, select(clear, 0, fetch(cell, weights, i)))
        store(balance.gains, i, select(drifted, 1 / sqrt(peak), gain))


@borrowing
def _apply_gains(zero: Lanes, cell: Lanes, balance: Balance, v: Any, size: int) -> Lanes:
    """Form g v, and return its energy."""
    energy = zero
    for i in range(0, size, width(zero)):
        values = window(zero, cell, v, 0, i, size) * real(fetch(zero, balance.gains, i))
        store(balance.v, i, values)
        energy = fma(values, values, energy)
    return add_parts(collect(cell, energy))


@functools.cache
def form(balanced: bool) -> Callable[..., None]:
    """Return the recursion over a chunk."""

    @borrowing
    @specialised
    def recursive(zero: Lanes, cell: Lanes, chunk: Chunk, layout: Layout, tuning: Tuning) -> None:
        record, size, lanes, step = chunk.record, layout.size, width(zero), width(cell)
        weights, padded = reals(record, slots.SLOTS * lanes), layout.extra - layout.delay
        u, owed = reals(record, layout.extra), slot(zero, record, slots.OWED)
        matrix = Matrix(reals(record, layout.extra + padded), size, u, chunk.spare)
        peaks, cursor = slots.load_peaks(zero, record), step * int(record[slots.COUNT * lanes])
        r, level = slot(zero, record, slots.NOISE), slot(zero, record, slots.LEVEL)
        top, start_power = slot(zero, record, slots.TOP), slot(zero, record, slots.START_POWER)
        if balanced:
            gains, hop = reals(matrix.q, size // step * padded), layout.inputs * step
            balance = Balance(gains, reals(gains, padded), reals(chunk.spare, padded), hop)
        for n in range(chunk.samples):
            v = reals(chunk.x, lanes + n * layout.inputs * step)
            y, energy = _filter(zero, cell, weights, v, size)
            d = item(zero, cell, chunk.d, n * chunk.pitch)
            active = item(zero, cell, chunk.active, n * step * chunk.masked)
            if any_lane(active > 0):
                allowance = start_power * energy
                if balanced:
                    newest, decay = reals(v, size - hop), _peak_decay(level, peaks, tuning)
                    drifted = _follow_inputs(cell, balance, newest, active, decay)
                    ahead = follow(peaks, level, power(d), tuning.recent_decay)
                    wild = select(is_runaway(power(y), ahead, allowance), active, 0)
                    if drifted or any_lane(wild > 0):
                        least = _least(level, usual_energy(ahead), tuning)
                        cells = resized(cell, owed), resized(cell, r), resized(cell, least)
                        _rebalance(balance, matrix, weights, zero, (*cells, resized(cell, wild)))
                        y = _filter(zero, cell, weights, v, size)[0]
                    v, energy = balance.v, _apply_gains(zero, cell, balance, v, size)
                forgetting = select(active > 0, tuning.forgetting, filled(zero, 1))
                x_power, sudden = energy * (step / size), energy * active > level * _SUDDEN
                level = fma(level, forgetting, x_power * active)
                peaks = follow(peaks, select(energy > 0, level, 0), power(d), tuning.recent_decay)
                least = _least(level, usual_energy(peaks), tuning) * active
                r = select(r > 0, r * forgetting, x_power * active * (1 / _START_INFLATION))
                cursor = cursor + step if cursor + step < size else 0
                leverage, r, top = _project(cell, matrix, owed, v, cursor, r, top, least)
                # Input far louder than P expects would cancel all the digits of Q.
                safe = leverage * active * (1 / tuning.inflation)
                surprised = (safe > r) | sudden
                if any_lane(surprised):
                    runaway = surprised & is_runaway(power(y), peaks, allowance)
                    r = maximum(safe, r)
                    if not tuning.eps:  # the default filter drops weights fitted to near-silence
                        y = select(runaway, 0, y)
                        for i in range(0, size, lanes):
                            store(weights, i, select(runaway, 0, fetch(zero, weights, i)))
                owed = select(leverage * active > 0, -1 / (r + leverage), 0)
                for i in range(0, size, lanes):
                    values = fetch(zero, matrix.new_u, i)
                    store(u, i, values)
                    values *= owed
                    if balanced:
                        values *= real(fetch(zero, balance.gains, i))
                    store(weights, i, multiply_add(y - d, values, fetch(zero, weights, i)))
            store(chunk.y, n * chunk.pitch, resized(cell, y))
        slots.save_peaks(record, peaks)
        set_slot(record, slots.COUNT, filled(zero, cursor // step))
        set_slot(record, slots.NOISE, r)
        set_slot(record, slots.LEVEL, level)
        set_slot(record, slots.TOP, top)
        set_slot(record, slots.OWED, owed)

    return recursive

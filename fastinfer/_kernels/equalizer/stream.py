"""The equaliser: a filter whose desired value is a known symbol, or its own decision.

The gradient rules look one symbol ahead. With g the gain of symbol n - 1, still to be applied,

    y[n] = (w + g conj(v[n-1])) . v[n] = w . v[n] + g (conj(v[n-1]) . v[n]),

so the sums over the taps need not wait for the last decision. RLS is `rls.recursion`, a symbol at a
time. Real signals run as complex ones: the loop waits on its decisions, not on its arithmetic.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.adaptive import memory_layout as slots
from fastinfer._kernels.adaptive import rls
from fastinfer._kernels.adaptive.update_rules import EPS_SHARE, lms_gain, nlms_gain
from fastinfer._kernels.adaptive.windows import load_window
from fastinfer._kernels.constellations.nearest import (
    ROUNDER32,
    ROUNDER64,
    nearest_in_plane,
    nearest_level,
)
from fastinfer._kernels.core import jit
from fastinfer._kernels.core.complex_lanes import (
    below,
    fetch,
    filled,
    first,
    multiply_add,
    multiply_conj_add,
    power,
    sum_items,
    width,
    zeros,
)
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.machine import align_frame, flush_subnormals, reals, set_float_mode
from fastinfer._kernels.core.simd import (
    VECTOR_BITS,
    Lanes,
    fma,
    lane,
    maximum,
    select,
    store,
    total,
)
from fastinfer._kernels.equalizer.guards import (
    REVIEW,
    WARM_UP,
    WARY,
    WATCH,
    is_disturbed,
    is_setback,
    review,
    suspected_gain,
)

ALGORITHMS = "lms", "nlms", "rls", "cma"
LMS, NLMS, RLS, CMA = range(4)
UNKNOWN, UNSENT = -1, -2  # in place of a training symbol
ON_A_LINE = 1  # as `order`; the moment is then the line's direction
OFF_CENTRE = -1  # as `order`; the mean then fixes the phase
LEVEL_RATE = 1 / 256
RUNAWAY = 1e6  # of |y|^2 over Es
LARGEST = 1e300  # any finite |y|^2
PHASE_GAIN, DECISION_WEIGHT = 0.002, 5.0
# Default steps are PACE taps / age, kept between a floor and a ceiling.
PACE, FLOOR, TRAINING_CEILING, DECIDING_CEILING = 20.0, 0.1, 0.6, 0.2
CMA_PACE, CMA_FLOOR, CMA_CEILING = 0.5, 0.005, 0.06
_STAGE = 3  # vectors for the d, y and active of RLS
_least_squares = rls.recursion(False)

# The entries of `constants`: four for a grid, the centre, the mean under the priors, the phase
# moment, then the signals.
CORNER, SPACING, SCALE, LAST, CENTRE, MEAN, MOMENT, POINTS = range(8)

STATUS = np.dtype(
    [
        ("algorithm", np.int64),
        ("taps", np.int64),
        ("hop", np.int64),  # samples a symbol
        ("spike", np.int64),  # where in the window a blind start puts its one weight
        ("columns", np.int64),  # of an upright grid, or 0
        ("order", np.int64),  # the power whose mean shows the phase, or 0 to use the decisions
        ("step", np.float64),  # 0 for the default; for RLS, the forgetting factor
        ("recent_decay", np.float64),  # see `levels`
        ("energy", np.float64),  # Es
        ("modulus", np.float64),  # E|s|^4 / E|s|^2, about the mean
        ("bridges", np.int64),  # whether trained weights are kept through a dropout
        ("impulse", np.float64),  # the energy that marks one, in mean samples over twice the usual
        ("calm", np.int64),  # symbols since the input last took a new level
        ("trained", np.int64),  # whether the last symbol was known
        ("loud", np.int64),  # symbols in a row that have held an impulse
        ("calm_energy", np.float64),  # the mean of |v|^2 without impulses
        ("warm", np.int64),  # symbols of the warm-up so far; training skips it
        ("age", np.float64),  # symbols since the start or the last setback
        ("level", np.float64),  # the mean of |v|^2; in the warm-up, of the spike's input
        ("grouped", np.int64),
        ("misfit", np.float64),  # the mean of |e|^2 in this group
        ("usual", np.float64),  # and in those before
        ("reviewing", np.int64),  # decisions still to be measured after training
        ("decided", np.float64),  # their mean |e|^2
        ("turn", np.complex128),  # of the output of CMA
        ("clear_miss", np.float64),  # a mean |e|^2 that only right decisions reach; 0 to watch none
        ("stray_miss", np.float64),  # an |e|^2 that lies well outside the constellation
        ("watched", np.int64),  # decisions in this group
        ("watched_miss", np.float64),  # their sum of |e|^2
        ("outputs", np.complex128, (WATCH,)),  # their y
        ("holding", np.int64),  # whether the weights wait for this group's verdict
        ("wary", np.int64),  # groups to go in which stray outputs teach nothing
    ]
)


def vector_lanes(dtype: np.dtype[Any]) -> int:
    """Return how many real numbers of a complex dtype fill a vector."""
    return VECTOR_BITS // (4 * dtype.itemsize)


def rls_offset(taps: int, dtype: np.dtype[Any]) -> int:
    """Return where u starts in a record. Q follows it."""
    lanes = vector_lanes(dtype)
    padded = -(-2 * taps // lanes) * lanes
    return (slots.SLOTS + _STAGE) * lanes + 2 * padded


def record_length(taps: int, dtype: np.dtype[Any], recursive: bool) -> int:
    """Return the real entries of a record: slots, weights, spare vectors, and what RLS holds."""
    lanes = vector_lanes(dtype)
    padded = -(-2 * taps // lanes) * lanes
    return slots.SLOTS * lanes + padded + recursive * (_STAGE * lanes + (3 + taps) * padded)


@functools.cache
def equalizer(dtype: np.dtype[Any], recursive: bool) -> Callable[..., int]:
    """Return the kernel. Its result is the number of symbols done: fewer than asked on a blow-up.

    A window starts a vector into `x`, which has a vector to spare at its end too.
    """
    real, lanes = np.finfo(dtype).dtype, vector_lanes(dtype)
    rounder = ROUNDER32 if real == np.float32 else ROUNDER64

    @jit.kernel(
        *(jit.array(STATUS, writable=True), jit.array(real, writable=True)),
        *(jit.array(dtype), jit.array(real, 2), jit.array(np.int64)),
        *(jit.array(dtype), jit.array(np.int64)),
        *(jit.array(dtype, writable=True), jit.array(np.int64, writable=True)),
    )
    def equalize(
        statuses: Any,
        memory: Any,
        constants: Any,
        table: Any,
        labels: Any,
        samples: Any,
        known: Any,
        soft: Any,
        indices: Any,
    ) -> int:
        status, zero, cell = statuses[0], zeros(samples, lanes), zeros(samples, 2)
        record, numbers, x = reals(memory, 0), reals(constants, 0), reals(samples, 0)
        weights, out = reals(memory, slots.SLOTS * lanes), reals(soft, 0)
        size, hop, blind = 2 * status.taps, 2 * status.hop, status.algorithm == CMA
        gain, previous, done = cell, lanes, len(soft)
        guarded, rise = recursive or not status.step, 2 + status.impulse / status.taps
        align_frame()
        mode = flush_subnormals()
        for n in range(len(soft)):
            start, symbol = lanes + n * hop, known[n] if n < len(known) else UNKNOWN
            if status.warm < WARM_UP and symbol != UNSENT:
                _warm_up(status, weights, fetch(cell, x, start + 2 * status.spike), symbol)
            y, energy = _filter(zero, cell, weights, x, start, previous, size, gain, not recursive)
            struck = guarded and is_disturbed(status, energy, rise, symbol >= 0)
            limit = LARGEST if struck else RUNAWAY * status.energy
            if not lane(power(y), 0) + 0 * energy <= limit:
                if not math.isfinite(energy) or (status.step and status.algorithm in (LMS, CMA)):
                    done = n
                    break
                # The other rules are stable, so the weights were fitted to near-silence.
                _reopen(status, record, 0, lanes)
                y, status.warm = cell, 0
            gain, previous, shown = cell, start, y
            if blind:
                shown = multiply_add(y, _pair(cell, status.turn), cell)
            index, error = _decide(shown, status.columns, numbers, table, labels, rounder)
            store(out, 2 * n, shown)
            indices[n] = index
            if symbol == UNSENT or energy == 0 or struck:
                status.watched = 0
                continue
            if status.reviewing and symbol < 0:
                review(status, lane(power(error), 0))
            if symbol >= 0:
                status.reviewing, status.decided = REVIEW, 0.0
                status.watched = status.holding = status.wary = 0
                error, status.turn = fetch(cell, numbers, 2 * (POINTS + symbol)) - y, 1
                if is_setback(status, lane(power(error), 0)) and guarded:
                    _reopen(status, record, size, lanes)
                    continue
            elif status.warm < WARM_UP:
                error = cell  # RLS still learns the input's correlation
            elif blind:
                _follow_phase(status, constants, soft[n], index)
                error = _modulus_error(status, numbers, y - fetch(cell, numbers, 2 * MEAN))
            elif guarded and status.clear_miss:
                miss = lane(power(error), 0)
                factor = suspected_gain(status, soft[n], miss)
                if factor != 1:
                    factor = _proven(status, factor, cell, numbers, table, labels, rounder)
                if factor != 1:
                    for k in range(0, size, lanes):
                        store(weights, k, fetch(zero, weights, k) * factor)
                    status.holding, status.wary = 0, WARY
                    continue
                if status.holding or (status.wary and miss > status.stray_miss):
                    continue
            if recursive:
                step: Any = _stage(status, record, reals(x, n * hop), y + error, lanes)
                _least_squares(zero, cell, step, step, step)
            elif status.warm == WARM_UP:
                gain = _gain(status, error, energy, symbol >= 0)
        if len(soft) and not recursive:
            _filter(zero, cell, weights, x, previous, previous, size, gain, True)
        set_float_mode(mode)
        return done

    return equalize


@borrowing
def _filter(
    zero: Lanes,
    cell: Lanes,
    weights: Any,
    x: Any,
    start: int,
    previous: int,
    size: int,
    gain: Lanes,
    updating: bool,
) -> tuple[Lanes, Any]:
    """Apply `gain` along the window at `previous`; return y and |v|^2 for that at `start`."""
    spread, y, overlap, energy = first(zero, gain), zero, zero, zero
    for k in range(0, size, width(zero)):
        w, new = fetch(zero, weights, k), load_window(zero, cell, x, start, k, size)
        y, energy = multiply_add(new, w, y), fma(new, new, energy)
        if updating:
            old = load_window(zero, cell, x, previous, k, size)
            store(weights, k, multiply_conj_add(spread, old, w))
            overlap = multiply_conj_add(new, old, overlap)
    y, overlap = first(cell, sum_items(y)), first(cell, sum_items(overlap))
    return multiply_add(overlap, gain, y), total(energy)


@borrowing
def _decide(
    y: Lanes, columns: int, numbers: Any, table: Any, labels: Any, rounder: Any
) -> tuple[Any, Lanes]:
    """Return the nearest signal, and the way from y to it."""
    if columns:
        offset, base = y - fetch(y, numbers, 2 * CORNER), filled(y, rounder)
        scale, last = fetch(y, numbers, 2 * SCALE), fetch(y, numbers, 2 * LAST)
        place = nearest_level(offset, scale, base, base, last + base) - base
        index = labels[np.uint32(lane(place, 1) * columns + lane(place, 0))]
        return index, fma(place, fetch(y, numbers, 2 * SPACING), -offset)
    offset = y - fetch(y, numbers, 2 * CENTRE)
    index = np.int64(nearest_in_plane(lane(offset, 0), lane(offset, 1), table, False, 0))
    return index, fetch(y, numbers, 2 * (POINTS + index)) - y


@borrowing
def _proven(
    status: Any, gain: float, cell: Lanes, numbers: Any, table: Any, labels: Any, rounder: Any
) -> float:
    """Return a factor near `gain` that puts the watched outputs on the constellation, or else 1."""
    better = 0.7 * min(gain * gain, 1) * status.watched_miss  # a small gain shrinks any noise
    best, least = 1.0, min(WATCH * status.clear_miss, better)
    for trim in 0.94, 0.97, 1.0, 1.03, 1.06:  # their power is only a sample's
        miss = 0.0
        for k in range(WATCH):
            y = _pair(cell, status.outputs[k] * (gain * trim))
            miss += lane(power(_decide(y, status.columns, numbers, table, labels, rounder)[1]), 0)
        if miss < least:
            best, least = gain * trim, miss
    return best


@borrowing
def _pair(cell: Lanes, z: complex) -> Lanes:
    return select(below(cell, 1), filled(cell, z.real), z.imag)


@borrowing
def _warm_up(status: Any, weights: Any, sample: Lanes, symbol: int) -> None:
    """Training starts from zero weights. Without it, one weight brings the input to Es."""
    heard = lane(power(sample), 0)
    if symbol >= 0:
        weights[2 * status.spike], status.warm, status.usual = 0, WARM_UP, math.inf
    elif heard > 0:
        status.warm += 1
        status.level += (heard - status.level) / status.warm
        weights[2 * status.spike] = math.sqrt(status.energy / status.level)


@borrowing
def _gain(status: Any, error: Lanes, energy: Any, training: bool) -> Lanes:
    status.age += 1
    rate = 1 / status.age
    status.level += max(rate, LEVEL_RATE) * (energy - status.level)
    step, normal = status.step, status.algorithm == NLMS
    divisor = energy + EPS_SHARE * status.level if normal else max(status.level, energy / 2)
    if step and not normal:
        return lms_gain(error, step, energy)
    if not step:
        step = PACE * status.taps * rate
        if training:
            step = min(max(step, FLOOR), TRAINING_CEILING)
        elif status.algorithm == CMA:
            step = min(max(step * CMA_PACE, CMA_FLOOR), CMA_CEILING)
        else:
            step = min(max(step, FLOOR), DECIDING_CEILING)
    return nlms_gain(error, step, divisor)


@borrowing
def _modulus_error(status: Any, numbers: Any, y: Lanes) -> Lanes:
    """Return y (R - |y|^2); by default over R, and bounded, so that no outlier blows it up.

    Signals on a line would be mixed with their neighbours at right angles, which makes a rounder
    cloud. There the modulus is measured along the line, and what lies across it is all error.
    """
    zero, line = filled(y, 0), fetch(y, numbers, 2 * MOMENT)
    shortfall = status.modulus - power(y)
    if status.order == ON_A_LINE:
        y = multiply_conj_add(y, line, zero)
        shortfall = select(below(y, 1), status.modulus - y * y, -status.modulus)
    error = y * (shortfall if status.step else maximum(shortfall * (1 / status.modulus), -2))
    return multiply_add(error, line, zero) if status.order == ON_A_LINE else error


@borrowing
def _follow_phase(status: Any, constants: Any, y: complex, index: int) -> None:
    """Turn the output of CMA, which is blind to phase, until it lies on the constellation."""
    if status.order in (ON_A_LINE, OFF_CENTRE):
        return
    if status.order:  # decisions would lock at a wrong angle on a dense constellation
        raised = y * y * (1 / status.energy)
        raised = raised * raised if status.order == 4 else raised
        lag = -(raised * constants[MOMENT]).imag
    else:
        lag = DECISION_WEIGHT * (constants[POINTS + index] * y.conjugate()).imag / status.energy
    turn = status.turn * complex(1, PHASE_GAIN * min(max(lag, -10), 10))
    status.turn = turn * (1.5 - 0.5 * (turn.real**2 + turn.imag**2))


@borrowing
def _reopen(status: Any, record: Any, size: int, lanes: int) -> None:
    """Learn fast again. Weights that do worse than none are dropped."""
    start = slots.SLOTS * lanes
    kept = size if status.usual < status.energy else 0
    for k in range(len(record)):
        if not start <= k < start + kept:
            record[k] = 0
    status.age, status.usual = 0.0, math.inf


class _Step(NamedTuple):
    """One symbol, as the chunk, the layout and the parameters that `rls.recursion` reads."""

    record: Any
    x: Any
    d: Any
    y: Any
    active: Any
    scratch: Any
    samples: int
    stride: int
    masked: bool
    window_size: int
    inputs: int
    delay_offset: int
    extra_offset: int
    regulariser: float
    forgetting: float
    max_inflation: float
    recent_decay: float


@inline
def _stage(status: Any, record: Any, x: Any, desired: Lanes, lanes: int) -> _Step:
    size = 2 * status.taps
    padded = (size + lanes - 1) // lanes * lanes
    stage = slots.SLOTS * lanes + padded
    d, y, active = (
        reals(record, stage),
        reals(record, stage + lanes),
        reals(record, stage + 2 * lanes),
    )
    store(d, 0, desired)
    store(active, 0, filled(desired, 1))
    spare = stage + _STAGE * lanes
    layout = 1, 2, False, size, status.hop, spare, spare + padded
    tuning = 0.0, status.step, 1e5, status.recent_decay
    return _Step(record, x, d, y, active, reals(record, spare), *layout, *tuning)

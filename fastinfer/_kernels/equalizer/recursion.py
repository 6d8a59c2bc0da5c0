"""One filter over a run of symbols that are all known, or all to be decided.

The updates are those of `adaptive.update_rules` and `adaptive.rls`. The gradient rules look one
symbol ahead. With g the update of symbol n - 1, still to be applied,

    (w + g conj(v[n-1])) . v[n] = w . v[n] + g (conj(v[n-1]) . v[n]),

so the sums over the taps need not wait for the last decision. Real signals run as complex ones.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.adaptive import rls
from fastinfer._kernels.adaptive.chunks import fill
from fastinfer._kernels.adaptive.levels import Peaks, is_runaway, update_peaks, usual_energy
from fastinfer._kernels.adaptive.memory_layout import SLOTS
from fastinfer._kernels.adaptive.update_rules import EPS_SHARE, lms_gain, nlms_gain
from fastinfer._kernels.adaptive.windows import load_window
from fastinfer._kernels.constellations.nearest import ROUNDER32, ROUNDER64
from fastinfer._kernels.core.complex_lanes import (
    add_parts,
    conj,
    fetch,
    filled,
    first,
    multiply_add,
    multiply_conj_add,
    power,
    sum_items,
    swap,
    width,
    zeros,
)
from fastinfer._kernels.core.jit import borrowing, specialised
from fastinfer._kernels.core.loops import keep_rolled
from fastinfer._kernels.core.machine import align_frame, reals
from fastinfer._kernels.core.outline import outlined
from fastinfer._kernels.core.simd import Lanes, fma, lane, maximum, minimum, store, total
from fastinfer._kernels.equalizer.carrier import loop_gains, steer, turn
from fastinfer._kernels.equalizer.decisions import (
    POINTS,
    Tables,
    blind_phase_error,
    decide_off_grid,
    decide_on_grid,
    modulus_error,
)
from fastinfer._kernels.equalizer.layout import CMA, LMS, NLMS, PROBE, WARM_UP, Memory, vector_lanes
from fastinfer._kernels.equalizer.products import accumulate, as_pair, conj_product_sum, product_sum
from fastinfer._kernels.equalizer.rls_step import match_feedback_level, stage

# On training the default step is that of `NLMS`, or FLOOR; see `recovery`. Otherwise it is
# PACE taps / age, between a floor that still follows a drifting channel and a ceiling that keeps
# wrong decisions harmless.
FAST_STEP = 0.5
PACE, FLOOR, CEILING = 20.0, 0.1, 0.2
CMA_PACE, CMA_FLOOR, CMA_CEILING = 10.0, 0.005, 0.06
LEVEL_RATE = 1 / 256
ABOVE_RANGE, BELOW_RANGE = 2.0, 0.25  # so far outside a filter's range, a window teaches nothing
RARE_SIGNALS = 8.0  # the range also has room for so many of the largest signal, seen or not
DIVERGED = 1e6  # of |y|^2 over Es
_least_squares = rls.recursion(False)


@functools.cache
def runner(dtype: np.dtype[Any], recursive: bool) -> Callable[..., bool]:
    """Return the function that runs a filter, and adds to its tally.

    It fills `soft` and `indices`, and tells whether all stayed within bounds. `known` is
    empty or as long as they are. The first window starts at `x`, a flat real array.
    """
    lanes = vector_lanes(dtype)
    rounder = ROUNDER32 if dtype == np.complex64 else ROUNDER64

    @outlined
    @specialised
    def run(
        status: Any,
        memory: Memory,
        role: int,
        tables: Tables,
        x: Any,
        known: Any,
        soft: Any,
        indices: Any,
        adapting: bool,
    ) -> bool:
        f, line = memory.filters[role], memory.lines[role]
        record = memory.records[role]
        zero, cell, out = zeros(soft, lanes), zeros(soft, 2), reals(soft, 0)
        weights = reals(record, SLOTS * lanes)
        feedback_weights = reals(weights, status.feedback_offset)
        size, hop, feedback_size = 2 * status.taps, 2 * status.hop, 2 * status.feedback
        training, columns, is_grid = len(known) > 0, status.columns, status.is_grid
        # Feedback needs right decisions, so CMA hands over to them once it has some.
        blind = status.algorithm == CMA and not training and not (feedback_size and status.fits > 1)
        tracking = status.bandwidth > 0 and role != PROBE
        turning = status.bandwidth > 0 or (blind and adapting)
        normalised = status.algorithm == NLMS
        follows_peaks = normalised and (training or status.step > 0)
        can_diverge = status.step > 0 and status.algorithm in (LMS, CMA)
        step = filled(cell, status.step or _default_step(status, f, training, blind))
        # By default the feedback taps learn as if the decisions had the input's power.
        per_level = 0.0 if status.balance else 1 / (status.taps * status.energy)
        fixed_balance, line_mean, balance = status.balance, status.feedback * status.energy, 0.0
        detector_gain, gains = status.detector_gain, loop_gains(status.bandwidth, tracking)
        ceiling = ABOVE_RANGE * f.high + RARE_SIGNALS * status.crest * f.mean / status.taps
        # As in `NLMS`, eps is a share of the peak energy. A share of the mean would let the noise
        # between rare pulses wear the weights down.
        peak = f.high if f.high < math.inf else 0.0
        floor = 0.0 if training else BELOW_RANGE * f.low
        if training and adapting:
            if f.warm < WARM_UP:  # training starts from zero weights
                weights[2 * status.spike] = 0
            f.warm, f.trained = WARM_UP, True
        if recursive and feedback_size and adapting and not f.age:
            match_feedback_level(status, f, x, size)
        gain, gain_power = as_pair(cell, f.gain), power(f.gain)
        is_warm, age, level = f.warm == WARM_UP or not adapting, f.age, f.level
        errors, powers, forward_powers, correlations = cell, cell, cell, (cell, cell)
        energies, least, greatest = 0.0, f.least, f.greatest
        pending, previous = cell, 0
        echoes, line_energy = _feed_back(feedback_weights, line, feedback_size, cell, cell, False)
        align_frame()

        for n in range(len(soft)):
            start = n * hop
            if not is_warm:
                heard = lane(power(fetch(cell, x, start + 2 * status.spike)), 0) * gain_power
                level = _warm_up(status, f, weights, heard, level)
                is_warm = f.warm == WARM_UP
            product, overlap, raw_energy = _sweep(
                zero, cell, weights, x, start, previous, size, pending, not recursive
            )
            updated = product if recursive else multiply_add(overlap, pending, product)
            forward = multiply_add(gain, updated, cell)
            y = forward + echoes
            next_gain = as_pair(cell, turn(f)) if turning else gain
            energy, pending, previous = raw_energy * gain_power, cell, start
            in_range = floor <= energy <= ceiling
            learning = adapting and in_range and energy > 0
            if not in_range:
                f.held += 1

            if is_grid:
                index, error = decide_on_grid(y, columns, tables, rounder)
            else:  # a guess that leaves out the pending update need not wait for it
                rough = multiply_add(gain, product, echoes)
                guess = decide_on_grid(rough, columns, tables, rounder)[0]
                index, error = decide_off_grid(y, guess, tables)
            desired = y + error
            if training:
                desired = fetch(cell, tables.constants, 2 * (POINTS + known[n]))
                error = desired - y
            update = cell
            if recursive and learning:
                age += 1
                target = desired if is_warm else y  # the warm-up teaches only P
                v = reals(x, start)
                symbol: Any = stage(zero, status, record, memory.window, v, gain, line, target)
                _least_squares(zero, cell, symbol, symbol, symbol)
                if training:  # it drops weights that were fitted to near-silence, and then says 0
                    y = fetch(cell, symbol.y, 0)
                    error = desired - y
            elif learning and is_warm:
                age += 1
                level += (energy - level) * (LEVEL_RATE if age * LEVEL_RATE > 1 else 1 / age)
                divisor, mean = filled(cell, energy), level
                if feedback_size:
                    balance = fma(level, per_level, fixed_balance)
                    divisor = fma(line_energy, balance, divisor)
                    mean = fma(balance, line_mean, mean)
                if follows_peaks:
                    peaks = _follow_peaks(status, f, divisor, power(desired))
                    divisor = fma(usual_energy(peaks), EPS_SHARE, divisor)
                    if training and lane(is_runaway(power(y), peaks, cell), 0):
                        fill(zero, weights, status.feedback_offset + feedback_size)
                        y, forward, error = cell, cell, desired
                elif normalised:
                    divisor += EPS_SHARE * maximum(mean, peak)
                else:
                    divisor = maximum(divisor * 0.5, mean)
                one = filled(cell, 1)
                rate = (
                    lms_gain(one, step, divisor) if can_diverge else nlms_gain(one, step, divisor)
                )
                lesson = modulus_error(status, tables.constants, y) if blind else error
                pending = multiply_add(conj(gain) * rate, lesson, cell)
                if feedback_size and not blind:
                    update = error * (rate * balance)
            if feedback_size:
                echoes, line_energy = _feed_back(
                    feedback_weights, line, feedback_size, update, desired, True
                )

            if turning:
                crossed = error * swap(forward)
                lag = (lane(crossed, 1) - lane(crossed, 0)) * detector_gain
                if blind and not (tracking and status.fits):
                    lag = blind_phase_error(status, tables.constants, y, lag)
                steer(f, lag if in_range and (tracking or learning) else 0.0, gains)
            gain = next_gain
            store(out, 2 * n, y)
            indices[np.uint64(n)] = index
            errors, powers = fma(error, error, errors), fma(desired, desired, powers)
            forward_powers = fma(forward, forward, forward_powers)
            correlations = accumulate(correlations, forward, error)
            energies += energy
            least, greatest = minimum(energy, least), maximum(energy, greatest)

        if not recursive:
            _sweep(zero, cell, weights, x, previous, previous, size, pending, adapting)
        f.age, f.level, f.least, f.greatest = age, level, least, greatest
        f.error += total(errors)
        f.power += total(powers)
        f.forward_power += total(forward_powers)
        correlation = conj_product_sum(correlations)
        f.correlation += complex(lane(correlation, 0), lane(correlation, 1))
        f.energy += energies
        has_diverged = can_diverge and adapting and not total(errors) < DIVERGED * status.energy
        return math.isfinite(energies) and not has_diverged

    return run


@borrowing
def _sweep(
    zero: Lanes,
    cell: Lanes,
    weights: Any,
    x: Any,
    start: int,
    previous: int,
    size: int,
    pending: Lanes,
    updating: bool,
) -> tuple[Lanes, Lanes, Any]:
    """Return w . v, conj(old) . v and |v|^2 for the windows at `start` and at `previous` (old).

    Then do w <- w + pending conj(old).
    """
    spread, energy = first(zero, pending), zero
    product = overlap = zero, zero
    for k in range(0, size, width(zero)):
        keep_rolled(zero)
        w, new = fetch(zero, weights, k), load_window(zero, cell, x, start, k, size)
        product, energy = accumulate(product, w, new), fma(new, new, energy)
        if updating:
            old = load_window(zero, cell, x, previous, k, size)
            store(weights, k, multiply_conj_add(spread, old, w))
            overlap = accumulate(overlap, old, new)
    products, overlaps = sum_items(product_sum(product)), sum_items(conj_product_sum(overlap))
    return first(cell, products), first(cell, overlaps), total(energy)


@borrowing
def _feed_back(
    weights: Any, line: Any, size: int, update: Lanes, newest: Lanes, moving: bool
) -> tuple[Lanes, Lanes]:
    """Return the past decisions' part of the next output, and their energy.

    If `moving`, first do weights <- weights + update conj(line), and take in the `newest` decision.
    The taps go an item at a time, since a vector load would stall on the decision just stored.
    """
    zero = filled(update, 0)
    product, energy = (zero, zero), zero
    for k in range(size - 2, -1, -2):
        keep_rolled(zero)
        past, w = fetch(zero, line, k), fetch(zero, weights, k)
        if moving:
            w = multiply_conj_add(update, past, w)
            past, newest = newest, past
            store(weights, k, w)
            store(line, k, past)
        product, energy = accumulate(product, w, past), fma(past, past, energy)
    return product_sum(product), add_parts(energy)


@borrowing
def _warm_up(status: Any, f: Any, weights: Any, heard: float, level: float) -> float:
    """Without training, start from one weight that brings the mean power, `level`, to Es."""
    if heard > 0:
        f.warm += 1
        level += (heard - level) / f.warm
        weights[2 * status.spike] = math.sqrt(status.energy / level)
    return level


@borrowing
def _follow_peaks(status: Any, f: Any, energy: Lanes, d_power: Lanes) -> Peaks:
    """Take a symbol into the peaks from which `NLMS` has its eps."""
    slow, recent = filled(energy, f.d_power_peak), filled(energy, f.recent_d_power_peak)
    peaks = Peaks(filled(energy, f.energy_peak), slow, recent)
    peaks = update_peaks(peaks, energy, d_power, status.recent_decay)
    f.energy_peak, f.d_power_peak = lane(peaks.energy, 0), lane(peaks.d_power, 0)
    f.recent_d_power_peak = lane(peaks.recent_d_power, 0)
    return peaks


@borrowing
def _default_step(status: Any, f: Any, training: bool, blind: bool) -> float:
    youth: float = (status.taps + status.feedback) / (f.block_age + 1)
    if training:
        return FLOOR if f.slow else FAST_STEP
    if blind:
        return min(max(CMA_PACE * youth, CMA_FLOOR), CMA_CEILING)
    return min(max(PACE * youth, FLOOR), CEILING)

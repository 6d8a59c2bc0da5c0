"""One filter over a run of symbols that are all known, or all to be decided.

The updates are those of `adaptive.update_rules` and `adaptive.rls`. The gradient rules look one
symbol ahead. With g the update of symbol n - 1, still to be applied,

    (w + g conj(v[n-1])) . v[n] = w . v[n] + g (conj(v[n-1]) . v[n]),

so the sums over the taps need not wait for the last decision.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.adaptive.levels import Peaks, is_runaway, update_peaks, usual_energy
from fastinfer._kernels.adaptive.memory_layout import DIVISOR, SLOTS
from fastinfer._kernels.adaptive.update_rules import EPS_SHARE, lms_gain, nlms_gain
from fastinfer._kernels.constellations.nearest import ROUNDER32, ROUNDER64
from fastinfer._kernels.core import complex_lanes as cl
from fastinfer._kernels.core.complex_lanes import fetch, filled, multiply_add
from fastinfer._kernels.core.jit import borrowing, inline, specialised
from fastinfer._kernels.core.machine import align_frame, reals
from fastinfer._kernels.core.outline import outlined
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
from fastinfer._kernels.core.target import REGISTER_BITS
from fastinfer._kernels.equalizer import carrier, decisions
from fastinfer._kernels.equalizer.decisions import POINTS, Tables
from fastinfer._kernels.equalizer.evidence import energy_range
from fastinfer._kernels.equalizer.layout import CMA, NLMS, Memory
from fastinfer._kernels.equalizer.products import feed_back, feed_forward
from fastinfer._kernels.equalizer.rls_step import rls_step

# On training the default step is that of `NLMS`, or FLOOR; see `recovery`. Otherwise it is
# PACE taps / age, between a floor that still follows a drifting channel and a ceiling that keeps
# wrong decisions harmless.
FAST_STEP = 0.5
PACE, FLOOR, CEILING = 20.0, 0.1, 0.2
CMA_PACE, CMA_FLOOR, CMA_CEILING = 10.0, 0.005, 0.06
WARM_UP = 64  # symbols over which a blind start measures its input
DIVERGED = 1e6  # of |y|^2 over Es


@functools.cache
def runner(dtype: np.dtype[Any], recursive: bool) -> Callable[..., bool]:
    """Return the function that runs a filter, and adds to its sums.

    It fills `soft` and `indices`, and tells whether all stayed within bounds. `known` is
    empty or as long as they are. The first window starts at `x`, a flat real array.
    """
    lanes, item = VECTOR_BITS // np.finfo(dtype).bits, 2 if dtype.kind == "c" else 1
    width = lanes if recursive else REGISTER_BITS // np.finfo(dtype).bits  # RLS needs all
    rounder = ROUNDER32 if np.finfo(dtype).bits == 32 else ROUNDER64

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
        f, record, line = memory.filters[role], memory.records[role], memory.lines[role]
        zero, cell, out = cl.zeros(soft, width), cl.zeros(soft, item), reals(soft, 0)
        weights = reals(record, SLOTS * lanes)
        feedback_weights = reals(weights, item * status.feedback_at)
        size, hop, training = item * status.taps, item * status.hop, len(known) > 0
        # Feedback needs right decisions, so CMA hands over to them once it has some.
        blind = status.algorithm == CMA and not training and not (len(line) and f.fits > 1)
        # Idle symbols would teach the weights a wrong channel, but they do show the phase.
        resting = f.idle and not training
        blind_phase = blind and not (resting or (status.bandwidth and f.fits))
        turning = item == 2 and (status.bandwidth > 0 or (adapting and (blind or resting)))
        adapting = adapting and not resting
        # A rare, large signal must not kick the loop much harder than the corner of QAM does.
        detector_gain = 1 / (status.energy * max(status.crest / 3, 1))
        gains = carrier.loop_gains(status, f)
        floor, ceiling = energy_range(status, f)

        normalised, is_constant, is_grid = status.algorithm == NLMS, status.step > 0, status.is_grid
        is_raw = is_constant and not (normalised or recursive)  # such a step may be unstable
        step = filled(cell, status.step or _default_step(status, f, training, blind))
        gain, gain_power = _as_item(cell, f.gain), filled(cell, cl.power(f.gain))
        # By default the feedback taps learn as if the symbols had the input's power.
        level = f.level * cl.power(f.gain)
        balance = status.balance or level / (status.taps * status.energy)
        mean = filled(cell, level + balance * status.feedback * status.energy)
        peaks = Peaks(cell + f.peaks[0], cell + f.peaks[1], cell + f.peaks[2])
        errors, powers, forward_powers, phase_errors, energies = cell, cell, cell, 0.0, 0.0
        pending, previous, is_warm = cell, 0, f.warm == WARM_UP or not adapting
        echoes, line_energy = feed_back(feedback_weights, line, cell, cell, False)
        align_frame()

        for n in range(len(soft)):
            start = n * hop
            if not is_warm:
                heard = lane(cl.power(fetch(cell, x, start + item * status.spike)), 0)
                weights[item * status.spike] = _warm_up(status, f, heard, training)
                is_warm = f.warm == WARM_UP
            product, overlap, energy = feed_forward(
                zero, weights, x, start, previous, size, pending
            )
            forward = multiply_add(gain, multiply_add(overlap, pending, product), cell)
            y, pending, previous = forward + echoes, cell, start
            if recursive and len(line) and adapting and energy > 0 and not record[DIVISOR * lanes]:
                f.gain = math.sqrt(status.taps * status.energy / energy)  # one P0 serves all taps
                gain = _as_item(cell, f.gain)
            next_gain = _as_item(cell, carrier.turn(f)) if turning else gain
            in_range = floor < energy <= ceiling

            if is_grid:
                index, error = decisions.decide_on_grid(y, tables, rounder)
            else:  # a guess that leaves out the pending update need not wait for it
                rough = multiply_add(gain, product, echoes)
                guess = decisions.decide_on_grid(rough, tables, rounder)[0]
                index, error = decisions.decide_off_grid(y, guess, tables)
            desired = y + error
            if training:
                desired = decisions.constant(cell, tables, POINTS + known[n])
                error = desired - y

            update = cell
            if recursive and adapting and in_range:
                target = desired if is_warm else y  # the warm-up teaches only P
                output = rls_step(zero, status, memory, role, reals(x, start), gain, target)
                if training:  # it drops weights that were fitted to near-silence, and then says 0
                    y, error = output, desired - output
            elif not recursive and adapting and in_range and is_warm:
                divisor = fma(gain_power, energy, line_energy * balance)
                if normalised and (training or is_constant):  # all of `NLMS`
                    peaks = update_peaks(peaks, divisor, cl.power(desired), status.recent_decay)
                    divisor = fma(usual_energy(peaks), EPS_SHARE, divisor)
                    if training and lane(is_runaway(cl.power(y), peaks, cell), 0):
                        for k in range(0, len(weights), width):
                            store(weights, k, zero)
                        y, forward, error = cell, cell, desired
                elif normalised:
                    divisor = fma(maximum(mean, peaks.energy), EPS_SHARE, divisor)
                else:
                    divisor = maximum(divisor * 0.5, mean)
                one = filled(cell, 1)
                rate = lms_gain(one, step, one) if is_raw else nlms_gain(one, step, divisor)
                lesson = decisions.modulus_error(status, tables, y) if blind else error
                pending = multiply_add(cl.conj(gain) * rate, lesson, cell)
                update = cell if blind else error * (rate * balance)
            if len(line):
                echoes, line_energy = feed_back(feedback_weights, line, update, desired, True)

            across = _cross(error, forward)
            if turning:
                lag = across * detector_gain
                if blind_phase:
                    lag = decisions.blind_phase_error(status, tables, y, lag)
                carrier.steer(f, lag if in_range else 0.0, gains)
            gain = next_gain
            store(out, item * n, y)
            indices[np.uint64(n)] = index
            errors, powers = fma(error, error, errors), fma(desired, desired, powers)
            forward_powers = fma(forward, forward, forward_powers)
            phase_errors += across * across
            if energy <= ceiling:
                energies += energy
            else:
                f.loud_energy += energy
                f.loud_windows += 1

        if not recursive:
            feed_forward(zero, weights, x, previous, previous, size, pending)
        for k, peak in enumerate(peaks):
            f.peaks[k] = lane(peak, 0)
        f.error += total(errors)
        f.phase_error += phase_errors
        f.power += 0.0 if training else total(powers)  # `stream` adds that of known symbols
        f.forward_power += total(forward_powers)
        f.energy += energies
        has_diverged = is_raw and adapting and not total(errors) < DIVERGED * status.energy
        return math.isfinite(f.energy + f.loud_energy) and not has_diverged

    return run


@borrowing
def _warm_up(status: Any, f: Any, heard: float, training: bool) -> float:
    """Return the one weight to start from: 0 on training, or else that which gives the power Es."""
    if training:
        f.warm = WARM_UP
    elif heard > 0:
        f.warm += 1
        f.spike_power += (heard - f.spike_power) / f.warm
    return 0.0 if training or not f.warm else math.sqrt(status.energy / f.spike_power) / abs(f.gain)


@borrowing
def _default_step(status: Any, f: Any, training: bool, blind: bool) -> float:
    youth: float = (status.taps + status.feedback) / (f.age + 1)
    if training:
        return FLOOR if f.variant else FAST_STEP
    if blind:
        return min(max(CMA_PACE * youth, CMA_FLOOR), CMA_CEILING)
    return min(max(PACE * youth, FLOOR), CEILING)


@inline
def _cross(a: Lanes, b: Lanes) -> Any:
    """Return Im(a conj(b)), which is 0 for real items."""
    crossed = a * cl.swap(b)
    return lane(crossed, 1) - lane(crossed, 0) if cl.parts(a) == 2 else np.float32(0)


@inline
def _as_item(cell: Lanes, z: complex) -> Lanes:
    return select(cl.below(cell, 1), filled(cell, z.real), z.imag)

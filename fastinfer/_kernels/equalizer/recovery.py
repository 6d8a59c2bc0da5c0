"""Recovery: keep the filter that last did well, and replace the one in use only by a better one.

This is the two-path scheme of echo cancellers (Ochiai, Araseki and Ogihara, 1977). The front filter
gives the output, and runs the plain recursion on every window in the range of energies that it
knows. Each block of symbols then gets a verdict.

- It fitted. The checkpoint, which is the front as the block found it, becomes the trusted filter.
- It was idle or faint, and so says nothing about the channel. The front returns to the checkpoint,
  unless the symbols were known: then it learns as the plain filter would, but is not trusted.
- It failed. A challenger runs beside the front, and takes its place if it does clearly better. It
  is the trusted filter at the gain that fits the block, or a new filter where there is training or
  CMA to teach it.

While training fits, the challenger of a gradient rule tries the other of two steps, so the output
has the speed of a large step or the accuracy of a small one, whichever is worth more.

A false alarm thus costs time, but no accuracy.
"""

import math
from typing import Any

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.loops import keep_rolled
from fastinfer._kernels.core.machine import retyped
from fastinfer._kernels.core.outline import outlined
from fastinfer._kernels.core.simd import load, select, total
from fastinfer._kernels.equalizer.carrier import coast, mean_turn, rotation
from fastinfer._kernels.equalizer.filters import (
    clear_tally,
    copy_filter,
    copy_row,
    input_level,
    span,
    start_afresh,
    undo,
    widen_range,
)
from fastinfer._kernels.equalizer.layout import (
    BLOCK,
    CHALLENGER,
    CHECKPOINT,
    CMA,
    FRONT,
    NO_CONTEST,
    ON_DECISIONS,
    ON_STEP,
    ON_TRAINING,
    PROBE,
    RLS,
    TRUSTED,
    WARM_UP,
    Memory,
)

TRAINING_WEIGHT = 4  # a known symbol tells as much as so many decisions, so 16 make a block
ALARM = 4.0  # a training error this many times the usual starts a contest
LEAD = 0.6  # a challenger leads with this share of the front's error, which chance seldom gives
PATIENCE = 8  # blocks of leading that win without a fit, on a link too noisy for one
STEP_BLOCKS = 8  # in a contest of steps, enough to tell a difference of half a decibel
STEP_LEAD = 0.9  # the small step must win by this, since its lag takes time to show
JUMP = 4.0  # a ratio of mean energies that data alone does not give
DROPOUT = 1 / 16  # of the trusted energy; below it only a fit shows that there is a signal
FREQUENCY_MEMORY = 8192  # symbols
# The phases, in turns, at which successive failures try the trusted filter. Mostly it is right.
PROBE_TURNS = 0.0, 0.0, 0.0, 0.0, 1 / 16, -1 / 16, 0.0, 1 / 8
PROBE_INTERVAL = 5  # once all have been tried, failed blocks from one probe to the next
PROBE_PASSES = 3  # over the block: two correct the gain, and the last judges it


@borrowing
def judge_block(status: Any, memory: Memory, adapting: bool) -> bool:
    """Give the verdict on a block. Tell whether the probe is to be run on it."""
    front = memory.filters[FRONT]
    status.fits = status.fits + 1 if _fits(status, front) else 0
    if not (adapting and status.recovers and front.warm == WARM_UP):
        return False
    if status.training:
        _judge_training(status, memory)
        return False
    if not _judge_decisions(status, memory):
        return False
    turn = PROBE_TURNS[status.failures % len(PROBE_TURNS)]
    _start_probe(status, memory, _trusted_gain(status, memory) * rotation(math.tau * turn))
    return True


@borrowing
def judge_probe(status: Any, memory: Memory, passes: int) -> bool:
    """Take in the probe's run over the block. Tell whether it is to run again, at a better gain."""
    probe = memory.filters[PROBE]
    if passes < PROBE_PASSES and probe.forward_power > 0:
        start_gain = probe.gain * rotation(-mean_turn(status, status.count))
        correction = 1 + probe.correlation * (1 / probe.forward_power)  # by least squares
        _start_probe(status, memory, start_gain * correction)
        return True
    if _fits(status, probe) and _leads(probe, memory.filters[FRONT]):
        copy_filter(memory, PROBE, CHALLENGER)
        _open_contest(status, ON_DECISIONS)
        status.challenger_fits = 1
        if status.lock_blocks == 1:
            _promote(status, memory)
    return False


@borrowing
def start_block(status: Any, memory: Memory) -> None:
    if status.trusted_age:
        status.trusted_age += status.count
    status.count = status.progress = 0
    clear_tally(memory.filters[FRONT])
    clear_tally(memory.filters[CHALLENGER])
    copy_filter(memory, FRONT, CHECKPOINT)


@borrowing
def _fits(status: Any, f: Any) -> bool:
    return bool(f.error < status.lock_error * status.count) and _listens(f)


@borrowing
def _listens(f: Any) -> bool:
    """Tell whether the outputs came from the input. Feedback alone can sustain any decisions."""
    return bool(JUMP * f.forward_power > f.power)


@borrowing
def _leads(f: Any, front: Any) -> bool:
    is_deaf = front.error < LEAD * front.power and not _listens(front)
    return bool(f.error < LEAD * front.error or (is_deaf and _listens(f)))


@borrowing
def _has_learned(f: Any) -> bool:
    """Tell whether a filter did clearly better on training than zero weights would."""
    return bool(f.error < LEAD * f.power)


@borrowing
def _judge_training(status: Any, memory: Memory) -> None:
    front, challenger = memory.filters[FRONT], memory.filters[CHALLENGER]
    error = front.error / status.count
    # Errors far under those of the lock are not worth a contest, and those over Es always are.
    limit = max(min(ALARM * status.usual_error, status.energy), status.lock_error / ALARM**2)
    is_idle = status.trusted_age > 0 and _is_idle(status)
    if error <= limit and _has_learned(front) and not is_idle:
        _trust(status, memory)
    elif front.greatest > front.high:  # training goes on as the level rises
        widen_range(status, front)
    if error <= limit:
        status.usual_error = min(status.usual_error, status.energy) * 0.75 + error * 0.25
        if status.algorithm == RLS:
            status.contest = NO_CONTEST
        else:
            _compare_steps(status, memory)
    elif status.contest != ON_TRAINING or _has_level_jumped(status, challenger):
        if status.contest == ON_STEP and front.slow:
            copy_filter(memory, CHALLENGER, FRONT)
        front.slow = False
        start_afresh(status, memory, CHALLENGER)
        _open_contest(status, ON_TRAINING)
    elif _count_lead(status, memory):
        # One rare, large signal can decide a block, so a narrow lead has to be repeated. And only
        # RLS has a memory to lose: a gradient rule that beats zero weights is ahead of a new one.
        is_stuck = status.algorithm == RLS or not _has_learned(front)
        is_clear = ALARM**2 * challenger.error < front.error
        is_clear |= is_stuck and status.challenger_leads > 2
        if (is_clear and _has_learned(challenger)) or (is_stuck and _has_led_long(status)):
            _promote(status, memory)


@borrowing
def _compare_steps(status: Any, memory: Memory) -> None:
    """Put the better step in front. The fast filter runs on undisturbed, as `NLMS` would."""
    front, challenger = memory.filters[FRONT], memory.filters[CHALLENGER]
    challenger.low, challenger.high, challenger.mean = front.low, front.high, front.mean
    if status.contest == ON_STEP:
        fast, slow = (challenger, front) if front.slow else (front, challenger)
        gain = (1 if front.slow else STEP_LEAD) * fast.error - slow.error
        status.contest_margin = status.contest_margin * (1 - 1 / STEP_BLOCKS) + gain
        status.contest_blocks += 1
        if not front.slow and status.contest_blocks < STEP_BLOCKS:
            return
        if (status.contest_margin > 0) != bool(front.slow):
            for source, target in (FRONT, PROBE), (CHALLENGER, FRONT), (PROBE, CHALLENGER):
                copy_filter(memory, source, target)
        if front.slow:
            return
    copy_filter(memory, FRONT, CHALLENGER)
    challenger.slow = not front.slow
    _open_contest(status, ON_STEP)


@borrowing
def _judge_decisions(status: Any, memory: Memory) -> bool:
    """Give the verdict on a block; tell whether the trusted filter should be probed on it."""
    front, challenger = memory.filters[FRONT], memory.filters[CHALLENGER]
    trusted, energy = memory.filters[TRUSTED], front.energy / status.count
    if status.fits and _is_idle(status):
        undo(memory)
        if not status.bandwidth:  # idle symbols do show the phase
            front.gain *= rotation(front.correlation.imag / front.forward_power)
        return False
    if status.fits > 1:
        error = front.error / status.count
        status.usual_error = min(status.usual_error * 0.75 + error * 0.25, 2 * error)
        status.contest, status.failures = NO_CONTEST, 0
        _trust(status, memory)
        return False
    if not status.trusted_age:
        _follow_level(status, memory)
        return False
    if status.fits or 2 * status.count < BLOCK:
        return False

    if JUMP * energy < front.mean:
        undo(memory)
        coast(status, front, memory.filters[CHECKPOINT].gain, status.count)
    if not energy > 0:
        return False
    status.failures = 1 if _differ(energy, status.last_energy) else status.failures + 1
    status.last_energy = energy
    if status.contest and not _has_level_jumped(status, challenger):
        status.challenger_fits = status.challenger_fits + 1 if _fits(status, challenger) else 0
        if _count_lead(status, memory):
            is_audible = input_level(energy, front) > DROPOUT * input_level(trusted.mean, trusted)
            if status.challenger_fits >= status.lock_blocks or (
                is_audible and _has_led_long(status)
            ):
                _promote(status, memory)
                return False
    elif status.algorithm == CMA:
        start_afresh(status, memory, CHALLENGER)
        _open_contest(status, ON_DECISIONS)
    elif front.held:  # else the front is itself the filter that goes on learning
        copy_filter(memory, TRUSTED, CHALLENGER)
        coast(status, challenger, _trusted_gain(status, memory), status.count)
        _open_contest(status, ON_DECISIONS)
    return bool(status.failures <= len(PROBE_TURNS) or status.failures % PROBE_INTERVAL == 0)


@borrowing
def _is_idle(status: Any) -> bool:
    """Tell whether the last symbols repeat a short pattern, which excites only a few directions."""
    decisions = retyped(status.decisions, 0, np.int16)
    earlier = load(decisions, 0)  # half a block
    for period in range(BLOCK // 4 + 1, BLOCK // 2 + 1):  # each shorter period divides one of these
        keep_rolled(earlier)
        has_changed = load(decisions, period) != earlier
        if total(select(has_changed, np.int16(1), np.int16(0))) <= status.idle_changes:
            return True
    return False


@borrowing
def _trust(status: Any, memory: Memory) -> None:
    """Trust the checkpoint. The front itself may have met the start of some trouble."""
    front, trusted = memory.filters[FRONT], memory.filters[TRUSTED]
    copy_filter(memory, CHECKPOINT, TRUSTED)
    widen_range(status, front)
    trusted.low, trusted.high, trusted.mean = front.low, front.high, front.mean
    status.trusted_age = 1
    if not status.bandwidth:
        return
    # The loop's own frequency is too noisy to carry the phase through a dropout.
    change = front.turned / status.count - status.mean_frequency
    earlier = status.frequency_count if JUMP * abs(change) < status.bandwidth else 0
    status.frequency_count = min(earlier + status.count, FREQUENCY_MEMORY)
    status.mean_frequency += change * min(4 * status.count / status.frequency_count, 1)


@borrowing
def _follow_level(status: Any, memory: Memory) -> None:
    """With no filter to trust, start again once the input has taken a new level."""
    front = memory.filters[FRONT]
    energy = front.energy / status.count
    has_jumped = front.mean > 0 and _differ(energy, front.mean)
    # After an impulse, some windows of the block are as they were.
    has_left = front.least > front.mean or front.greatest < front.mean or 2 * front.held > BLOCK
    if not (has_jumped and has_left):
        status.stranded = 0
        if energy > 0 and not has_jumped:
            widen_range(status, front)
        return
    status.stranded += status.count
    if status.stranded > span(status) + BLOCK:  # longer than an impulse can disturb the blocks
        start_afresh(status, memory, FRONT)
        status.stranded = 0


@borrowing
def _trusted_gain(status: Any, memory: Memory) -> complex:
    """Return the gain at the block's start that gives the trusted filter the energy it knows."""
    front, trusted = memory.filters[FRONT], memory.filters[TRUSTED]
    ratio = math.sqrt(
        input_level(trusted.mean, trusted) / input_level(front.energy / status.count, front)
    )
    return trusted.gain * rotation(mean_turn(status, status.trusted_age - 1)) * ratio


@outlined
def _start_probe(status: Any, memory: Memory, gain: complex) -> None:
    """Make the probe the trusted filter at this gain, with the decisions from before the block."""
    copy_filter(memory, TRUSTED, PROBE)
    copy_row(memory.lines, CHECKPOINT, PROBE)
    coast(status, memory.filters[PROBE], gain, 0)


@borrowing
def _open_contest(status: Any, kind: int) -> None:
    status.contest, status.contest_energy, status.contest_margin = kind, 0.0, 0.0
    status.challenger_fits = status.challenger_leads = status.contest_blocks = 0


@borrowing
def _has_level_jumped(status: Any, challenger: Any) -> bool:
    """Tell whether the challenger began on another input than this, and so must begin again."""
    if not challenger.power:  # nothing was sent
        return False
    energy = challenger.energy / status.count
    status.contest_energy = status.contest_energy or energy
    return _differ(energy, status.contest_energy)


@borrowing
def _count_lead(status: Any, memory: Memory) -> bool:
    leads = _leads(memory.filters[CHALLENGER], memory.filters[FRONT])
    status.challenger_leads = status.challenger_leads + 1 if leads else 0
    return leads


@borrowing
def _has_led_long(status: Any) -> bool:
    return bool((status.challenger_leads - PATIENCE) * status.count >= span(status))


@outlined
def _promote(status: Any, memory: Memory) -> None:
    front = memory.filters[FRONT]
    copy_filter(memory, CHALLENGER, FRONT)
    widen_range(status, front)
    status.usual_error = front.error / status.count
    status.contest, status.failures, status.fits = NO_CONTEST, 0, 0


@borrowing
def _differ(energy: float, other: float) -> bool:
    return energy > JUMP * other or other > JUMP * energy

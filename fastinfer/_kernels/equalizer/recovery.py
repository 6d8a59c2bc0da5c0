"""Recovery: rivals run beside the filter in use, and one that does clearly better replaces it.

This is the two-path scheme of echo cancellers (Ochiai, Araseki and Ogihara, 1977). The front filter
gives the output, and runs the plain recursion. After each block on which it does well, it is copied
to the trusted filter. The rivals are:

probe
    After a failure, the trusted filter at the gain that suits the input's level.
fresh
    After a failure, a new filter, if training or CMA can teach one or if nothing is trusted. It
    runs for as long as the front fails.
twin
    On training, the front with a smaller step. While that or a fresh RLS is in front, the twin is
    the plain filter, which runs on undisturbed and returns as soon as it does better.

A false alarm thus costs time, but no accuracy.
"""

import cmath
import math
from typing import Any

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.loops import keep_rolled
from fastinfer._kernels.core.outline import outlined
from fastinfer._kernels.core.simd import lanes, load, store
from fastinfer._kernels.equalizer import layout
from fastinfer._kernels.equalizer.carrier import coast, review_carrier
from fastinfer._kernels.equalizer.evidence import (
    LEAD,
    MAX_DOUBT,
    assess,
    has_new_level,
    is_idle,
    listens,
)
from fastinfer._kernels.equalizer.layout import BLOCK, FRESH, FRONT, PROBE, TRUSTED, TWIN, Memory

ALARM = 4.0  # an error this many times the usual is not to be trusted
CREEP = 1.05  # the usual error then grows so much a block, in case the noise has risen for good
# The small step must beat this share of the front's error, by so many blocks' error in all, since
# its lag takes time to show.
SLOW_SHARE, SLOW_SAVING = 0.9, 4.0
EDGE = 0.7  # of the error of a front that fits; a false phase on APSK adds little to the noise
TRIAL = 8  # symbols a tap, after which a rival that has saved nothing starts again
DROPOUT = 1 / 16  # of the trusted level; below it only a fit shows that there is a signal
TURN_INTERVAL = 4  # blocks from one probe at another phase to the next


@outlined
def judge_block(status: Any, memory: Memory, adapting: bool) -> None:
    """Give the verdict on a block, and start the next."""
    filters = memory.filters
    front = filters[FRONT]
    is_repeated = filters[TRUSTED].active and is_idle(status)
    assess(status, front, is_repeated, adapting)
    for role in TWIN, PROBE, FRESH:
        rival = filters[role]
        if not rival.active:
            continue
        assess(status, rival, is_repeated, adapting)
        if status.training:
            wins = _wins_on_training(status, front, rival, role == TWIN)
        else:
            wins = _wins_on_decisions(status, filters, role)
        if wins:
            _promote(memory, role)

    if status.bandwidth:
        review_carrier(status, front)
    if status.recovers and adapting:
        _field_rivals(status, memory, _review_front(status, memory))
    for f in filters:
        f.error = f.phase_error = f.power = f.forward_power = f.turned = 0.0
        f.energy, f.loud_energy, f.loud_windows = 0.0, 0.0, 0
    status.count = 0


@borrowing
def _wins_on_training(status: Any, front: Any, rival: Any, is_twin: bool) -> bool:
    """Add up the error that a rival would have saved, as in Page's test, and judge that."""
    is_slow = is_twin and rival.variant
    saved = (SLOW_SHARE if is_slow else 1 if is_twin else LEAD) * front.error - rival.error
    rival.lead, rival.trial = max(rival.lead + saved, 0), rival.trial + status.count
    # Until it has had a symbol for each tap, a new filter is good only by chance.
    is_ready = listens(rival) and (is_twin or rival.age > status.taps + status.feedback)
    enough = (SLOW_SAVING if is_slow else 1) * rival.error
    return bool(is_ready and saved > 0 and rival.lead > enough)


@borrowing
def _wins_on_decisions(status: Any, filters: Any, role: int) -> bool:
    front, rival, trusted = filters[FRONT], filters[role], filters[TRUSTED]
    is_outdated = has_new_level(status, front)
    if is_outdated and not trusted.active:
        return True
    # A link may be too noisy for any filter to fit, and still change its level.
    is_audible = rival.energy > DROPOUT * trusted.level * status.count
    is_better = rival.misfit < (EDGE if front.fits else LEAD) * front.misfit
    # A blind start may fit at any rotation. It waits a block for the probe, which has the true one.
    must_wait = role == FRESH and rival.spike_power > 0 and trusted.active
    fits = rival.fits > (1 if must_wait else 0)
    return bool(is_better and (fits or (is_outdated and is_audible)))


@borrowing
def _promote(memory: Memory, role: int) -> None:
    """Put a rival in front. If it is a variant, the plain filter goes on as its twin."""
    filters = memory.filters
    _copy(memory, role, PROBE)
    if filters[PROBE].variant and not filters[FRONT].variant:
        _copy(memory, FRONT, TWIN)
    _copy(memory, PROBE, FRONT)
    filters[TWIN].active, filters[TWIN].lead = filters[FRONT].variant, 0.0
    filters[FRESH].active = filters[PROBE].active = False


@borrowing
def _review_front(status: Any, memory: Memory) -> bool:
    """Trust the front if it did well. Tell whether it did much worse than usual."""
    front, trusted = memory.filters[FRONT], memory.filters[TRUSTED]
    error = front.error / status.count
    # Errors far under those of chance are not worth an alarm.
    is_usual = error < max(ALARM * status.usual_error, status.chance_error / 32)
    if front.sound and not is_usual:
        status.usual_error *= CREEP
    if status.training:
        is_good = is_usual and front.sound
        has_failed = not is_good
    else:
        is_good = is_usual and front.fits > 1
        is_worse = LEAD * front.misfit * status.chance_error > status.usual_error
        has_failed = not front.fits and (is_worse or front.stranded > 0 or not listens(front))
    # Training that contradicts the front also contradicts its trusted copy. A probe would return
    # to that false lock, so any front that has learned from the training is the better one to keep.
    trusted.doubt = max(trusted.doubt, front.doubt)
    is_truer = status.training and front.sound and trusted.active and trusted.doubt >= MAX_DOUBT
    if is_good and not front.idle:
        status.usual_error = min(0.75 * status.usual_error + 0.25 * error, 2 * error)
    if (is_good or is_truer) and not front.idle:
        _copy(memory, FRONT, TRUSTED)
        status.drift = 0.0
    status.failures = status.failures + 1 if has_failed else 0
    return bool(has_failed)


@borrowing
def _field_rivals(status: Any, memory: Memory, has_failed: bool) -> None:
    """Choose the rivals for the next block."""
    filters = memory.filters
    front, twin, fresh, trusted = filters[FRONT], filters[TWIN], filters[FRESH], filters[TRUSTED]
    is_rls, is_cma = status.algorithm == layout.RLS, status.algorithm == layout.CMA

    if not status.training:
        twin.active = front.variant = False
    elif not is_rls and not front.variant and _is_due(status, twin):
        _copy(memory, FRONT, TWIN)
        twin.variant, twin.lead, twin.trial = True, 0.0, 0

    if not has_failed or _is_due(status, fresh) or (fresh.stranded and not fresh.sound):
        fresh.active = False
    if has_failed and not fresh.active and (status.training or is_cma or not trusted.active):
        _copy(memory, layout.BLANK, FRESH)
        coast(status, fresh)
        fresh.variant, fresh.doubt = is_rls, front.doubt

    # A wrong phase can hold the decisions. With several rings it can even fit, by the outer one.
    blocks = status.failures if status.order else 0 if front.idle else front.fits
    turns = blocks // TURN_INTERVAL if status.has_rings and blocks % TURN_INTERVAL == 0 else 0
    filters[PROBE].active = False
    if (has_failed or turns) and trusted.active and front.energy > 0 and not status.training:
        _start_probe(status, memory, turns)


@borrowing
def _is_due(status: Any, rival: Any) -> bool:
    """Tell whether a rival is to start: it is not running, or has long saved nothing."""
    has_had_time = rival.trial > TRIAL * (status.taps + status.feedback) + BLOCK
    return not rival.active or (has_had_time and not rival.lead)


@borrowing
def _start_probe(status: Any, memory: Memory, turns: int) -> None:
    """Start the probe, 0, 1, -1, 2, ... pitches from the trusted phase, less any quarter turns."""
    front, probe = memory.filters[FRONT], memory.filters[PROBE]
    _copy(memory, TRUSTED, PROBE)
    coast(status, probe)
    level = front.energy / status.count if status.failures else probe.level
    pitches = (turns + 1) // 2 * (1 if turns % 2 else -1)
    angle = (pitches * status.pitch + math.pi / 4) % (math.pi / 2) - math.pi / 4
    probe.gain *= cmath.rect(math.sqrt(probe.level / level), status.drift + angle)
    probe.level, probe.last_energy, probe.fits, probe.variant = level, level, 0, False


@outlined
def _copy(memory: Memory, source: int, target: int) -> None:
    """Copy a filter. One that does not run has no past symbols, and takes the front's."""
    memory.filters[target] = memory.filters[source]
    for k in range(0, memory.records.shape[1], lanes(memory.records)):
        values = load(memory.records[source], k)
        keep_rolled(values)
        store(memory.records[target], k, values)
    for k in range(memory.lines.shape[1]):
        memory.lines[target, k] = memory.lines[source if source < TRUSTED else FRONT, k]

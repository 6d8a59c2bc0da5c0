"""What a block of symbols shows: whether a filter fits, whether they are idle, and their level."""

import math
from typing import Any

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.loops import keep_rolled
from fastinfer._kernels.core.machine import retyped
from fastinfer._kernels.core.simd import load, select, total
from fastinfer._kernels.equalizer.layout import BLOCK

FIT = 0.5  # a misfit that chance gives once in a million blocks, and an error rate of a few percent
LEAD = 0.6  # this share of another error is clearly less, which chance seldom gives
JUMP = 4.0  # a ratio of mean energies that data alone does not give
PEAKS = 16.0  # a window has room for three times the level and so many of the largest signal
LEVEL_MEMORY = 256  # symbols, or as many as hold `PEAKS` of a rare, large signal
MAX_DOUBT = 0.5  # a filter that misses most training symbols is contradicted by them


@borrowing
def assess(status: Any, f: Any, is_repeated: bool, adapting: bool) -> None:
    """Record how a filter did on the block, and let its level follow the input's."""
    # Impulses leave windows at the usual level between them, and a lasting rise does not.
    energy = f.energy / max(status.count - f.loud_windows, 1)
    if not _is_near(f.level, energy):
        energy = (f.energy + f.loud_energy) / status.count
    f.energy = energy * status.count
    f.misfit = _misfit(status, f)
    f.fits = f.fits + 1 if f.misfit < FIT else 0
    f.sound = f.fits > 0 or (status.training and listens(f))
    f.idle = f.sound and is_repeated
    has_jumped = _knows_level(status, f) and not _is_near(f.level, energy)
    f.stranded = f.stranded + status.count if has_jumped else 0
    f.faint = has_jumped and energy < f.level and not f.sound
    is_confirmed = has_new_level(status, f) and (status.training or f.sound)
    is_typical = adapting and energy > 0 and not f.idle and (is_confirmed or not has_jumped)
    if is_typical:
        # A block counts only after the next, since its last windows may hold the start of a jump.
        earlier = f.last_energy if _knows_level(status, f) else energy
        f.age += status.count
        memory = min(f.age, max(LEVEL_MEMORY, PEAKS * status.worst_crest))
        f.level += (earlier - f.level) * min(status.count / memory, 1)
    f.last_energy = energy if is_typical else f.level


@borrowing
def _is_near(level: float, energy: float) -> bool:
    return level / JUMP <= energy <= level * JUMP


@borrowing
def listens(f: Any) -> bool:
    """Tell whether a filter beat a constant, and by its input: feedback can sustain itself."""
    return bool(f.error < LEAD * f.power and JUMP * f.forward_power > f.power)


@borrowing
def _misfit(status: Any, f: Any) -> float:
    """Return the error over that of outputs that have nothing to do with the signals.

    Outputs that spin on a ring miss in phase alone, so the phase is also judged by itself.
    """
    if not listens(f):
        return float(max(f.error / status.count / status.chance_error, 1))
    error = max(f.error / status.count, 2 * f.phase_error / f.forward_power)
    return float(error / status.chance_error)


@borrowing
def has_new_level(status: Any, f: Any) -> bool:
    """Tell whether a filter has been stranded for longer than an impulse lasts."""
    return bool(f.stranded > status.span + 2 * BLOCK)


@borrowing
def is_idle(status: Any) -> bool:
    """Tell whether the last symbols repeat a short pattern, which excites only a few directions."""
    symbols = retyped(status.symbols, 0, np.int16)
    earlier = load(symbols, 0)  # half a block
    for period in range(BLOCK // 4 + 1, BLOCK // 2 + 1):  # each shorter period divides one of these
        keep_rolled(earlier)
        has_changed = load(symbols, period) != earlier
        if total(select(has_changed, np.int16(1), np.int16(0))) <= status.idle_changes:
            return True
    return False


@borrowing
def energy_range(status: Any, f: Any) -> tuple[float, float]:
    """Return the energies between which a window is neither a dropout nor an impulse."""
    if not (status.recovers and _knows_level(status, f)):
        return 0.0, math.inf
    room = PEAKS * status.hop / status.taps
    floor = math.inf if f.faint else f.level / (3 + room * status.crest)
    return 0.0 if status.training else floor, f.level * (3 + room * status.worst_crest)


@borrowing
def _knows_level(status: Any, f: Any) -> bool:
    """Tell whether the first window has filled, and rare, large signals have had time to come."""
    return bool(f.age > 2 * status.span + PEAKS * (status.worst_crest - 1))

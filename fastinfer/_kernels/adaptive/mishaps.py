"""What the equaliser watches for: impulses, dropouts, a new channel and a new level.

`status` is a record of `equalizer.STATUS`.
"""

import math
from typing import Any

from fastinfer._kernels.jit import borrowing

WARM_UP = 64  # symbols over which a blind start measures its input
GROUP = 16  # training symbols that are judged together
REVIEW = 64  # decisions that show what training has achieved
SETBACK = 4.0  # an error this many times the usual means a new channel
IMPULSE = 30.0  # the energy that marks one, in mean samples over twice the usual |v|^2
IMPULSE_SYMBOLS = 16  # what lasts longer is a new level
DROPOUT = 1 / 16  # of the usual |v|^2
WATCH = 128  # decisions that are judged together for a change of level
ASTRAY, MISLEVELLED = 2.0, 0.2  # their error over the usual; their power's share off the usual


@borrowing
def is_disturbed(status: Any, energy: Any, rise: float, training: bool) -> bool:
    """Tell whether the window holds an impulse or a dropout, so that it must teach nothing.

    Training that starts on a louder input, or runs on a fainter one, sets the new level.
    """
    if energy < DROPOUT * status.calm_energy and status.bridges:
        if status.usual and not training:
            status.trained = False
            return True
        status.calm = 0
    starting, status.trained = training and not status.trained, training
    if starting and not status.reviewing:
        status.grouped, status.misfit = 0, 0.0
    if energy > rise * status.calm_energy and status.calm >= WARM_UP:
        status.loud += 1
        if not starting and (status.loud - IMPULSE_SYMBOLS) * status.hop <= status.taps:
            return True
        status.calm = 0
    status.loud = 0
    if energy > 0:
        status.calm += 1
        rate = 1 / status.calm if status.calm < WARM_UP else 1 / WARM_UP
        status.calm_energy += rate * (energy - status.calm_energy)
    return False


@borrowing
def is_setback(status: Any, miss: float) -> bool:
    """Take in one training error; tell whether its group has done far worse than usual."""
    status.grouped += 1
    status.misfit += miss * (1 / GROUP)
    if status.grouped < GROUP:
        return False
    misfit, usual = status.misfit, status.usual
    status.grouped, status.misfit = 0, 0.0
    # The errors of the learning itself must not stand as usual after a short training.
    steady = usual / SETBACK <= misfit <= SETBACK * usual
    status.usual = (3 * usual + misfit) / 4 if steady else misfit
    return misfit > SETBACK * usual


@borrowing
def review(status: Any, miss: float) -> None:
    """Take in one decision's error: training may have ended before it showed the usual one."""
    status.reviewing -= 1
    status.decided += miss * (1 / REVIEW)
    if not status.reviewing:  # wrong decisions hide some of the error, hence the 2
        status.usual = min(status.usual, 2 * status.decided)


@borrowing
def level_correction(status: Any, loudness: float, miss: float) -> float:
    """Take in one decision's |y|^2 and |e|^2; return a factor for the weights, nearly always 1.

    After a sudden change of level, wrong decisions can hold the output at a wrong size. Neither
    sign proves that alone: the data may favour some signals, and the noise may have grown.
    """
    if not status.watched:
        status.watched_power = status.watched_miss = 0.0
    status.watched += 1
    status.watched_power += loudness
    status.watched_miss += miss
    if status.watched < WATCH:
        return 1.0
    loudness, miss, status.watched = status.watched_power / WATCH, status.watched_miss / WATCH, 0
    astray = miss > max(ASTRAY * status.usual_miss, status.slight_miss)
    mislevelled = abs(loudness - status.usual_power) > MISLEVELLED * status.usual_power
    if (status.relevelling or (astray and mislevelled)) and loudness > 0:
        status.relevelling = not status.relevelling  # twice, as the first group holds both levels
        return math.sqrt(status.usual_power / loudness)
    status.usual_miss = min(miss, (7 * status.usual_miss + miss) / 8)
    status.usual_power += (loudness - status.usual_power) / 8
    return 1.0

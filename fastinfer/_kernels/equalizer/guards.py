"""What the equaliser watches for: impulses, dropouts, a new channel and a new level.

`status` is a record of `stream.STATUS`.
"""

import math
from typing import Any

import numpy as np

from fastinfer._kernels.core.complex_lanes import power
from fastinfer._kernels.core.jit import borrowing

WARM_UP = 64  # symbols over which a blind start measures its input
GROUP = 16  # training symbols that are judged together
REVIEW = 64  # decisions that show what training has achieved
SETBACK = 4.0  # an error this many times the usual means a new channel
IMPULSE_SYMBOLS = 16  # an impulse that lasts longer is a new level
DROPOUT = 1 / 16  # of the usual |v|^2
WATCH = 128  # decisions that are judged together for a change of level
WARY = 2  # groups for which weights that did well are guarded, while a new level is looked for
MISLEVELLED = 0.2  # how far their power may be off Es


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
def suspected_gain(status: Any, y: complex, miss: float) -> float:
    """Take in one decision's y and |e|^2; return a gain to try, nearly always 1.

    After a sudden change of level, wrong decisions can hold the output at a wrong size. A wrong
    power is no proof of that: the data may favour some signals, or noise may have come in.
    """
    status.outputs[np.uint64(status.watched)] = y
    status.watched_miss = status.watched_miss + miss if status.watched else miss
    status.watched += 1
    if status.watched < WATCH:
        return 1.0
    astray, share, status.watched = status.watched_miss > WATCH * status.clear_miss, 0.0, 0
    for k in range(WATCH * astray):
        share += power(status.outputs[k]) * (1 / (WATCH * status.energy))
    suspect = share > 0 and abs(share - 1) > MISLEVELLED
    # The group may hold two levels, so the next one gets a look before the weights move on.
    status.holding = suspect and status.wary and not status.holding
    status.wary = max(status.wary - 1, 0) if astray else WARY
    return 1 / math.sqrt(share) if suspect else 1.0

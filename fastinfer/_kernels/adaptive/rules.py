"""The update rules: w <- (1 - leakage) w + gain(e, step, energy) conj(direction(v)).

A new rule is a `gain` function here and a `Rule` that names it; every fast form then runs it.
The functions take vectors of `items`, and a gain takes scalars too unless it takes a sign.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core.complex_lanes import filled, sign
from fastinfer._kernels.core.jit import inline
from fastinfer._kernels.core.simd import Lanes, any_lane, maximum, minimum, select

# Constants are float32, which widens nothing in scalar code.
_ZERO, _ONE = np.float32(0), np.float32(1)
_HEADROOM = np.float32(2.0**-24)  # an energy this near to underflow is silence: its gain overflows
SLOW_DECAY = np.float32(1 - 2.0**-16)
FLOOR_SHARE = np.float32(0.01)
QUIET_MARGIN = np.float32(1000)
RUNAWAY_POWER = np.float32(16)


@inline
def lms_gain(error: Lanes, step: Lanes, energy: Lanes) -> Lanes:
    return error * step


@inline
def sign_error_gain(error: Lanes, step: Lanes, energy: Lanes) -> Lanes:
    return sign(error) * step


@inline
def nlms_gain(error: Lanes, step: Lanes, energy: Lanes) -> Lanes:
    """`energy` is that of the window, plus the regulariser."""
    return error * select(energy * _HEADROOM > _ZERO, step / energy, _ZERO)


@inline
def unchanged(window: Lanes) -> Lanes:
    return window


class Rule(NamedTuple):
    """All that tells one gradient filter's kernel from another's."""

    gain: Callable[..., Lanes]
    direction: Callable[..., Lanes] = unchanged
    leaky: bool = False
    guarded: bool = False  # regularise by `usual_energy`, and clear the weights if `is_runaway`
    blockwise: bool = False  # gather the updates, and apply them once a block


# What makes a filter independent of scale: three decaying peaks, which start at zero.
Peaks = tuple[Lanes, Lanes, Lanes]  # of the input energy and of |d|^2 (slow); of |d|^2 (recent)


def recent_decay(taps: int) -> float:
    """Return the decay of the recent peak: slow enough to bridge the system's own delay."""
    return 1 - 1 / (4 * taps + 256)


@inline
def follow(peaks: Peaks, energy: Lanes, d_power: Lanes, decay: Any) -> Peaks:
    """Take in one sample. Digital silence, however long, is no evidence about the levels."""
    slow = select(energy > _ZERO, filled(energy, SLOW_DECAY), _ONE)
    return (
        maximum(peaks[0] * slow, energy),
        maximum(peaks[1] * slow, d_power),
        maximum(peaks[2] * decay, d_power),
    )


@inline
def usual_energy(peaks: Peaks) -> Lanes:
    """Return the input energy that counts as normal.

    It is the slow peak, which outlasts a pause in which d holds only noise. But once d too has
    fallen by over 30 dB, the whole stream has become quiet, and it falls along.
    """
    if not any_lane(QUIET_MARGIN * peaks[2] < peaks[1]):  # which spares a division
        return peaks[0]
    return peaks[0] * minimum(QUIET_MARGIN * (peaks[2] / peaks[1]), _ONE)  # 0 / 0 gives 1


@inline
def is_runaway(y_power: Lanes, peaks: Peaks, allowance: Lanes) -> Lanes:
    """Tell whether y is over four times any recent d: the weights were fitted to noise.

    `allowance` is the most power that the start weights could put out.
    """
    return y_power > RUNAWAY_POWER * (peaks[1] + allowance)

"""Peak detectors, which make the default regularisers independent of the signals' scale."""

from typing import NamedTuple

import numpy as np

from fastinfer._kernels.core.complex_lanes import filled
from fastinfer._kernels.core.jit import inline
from fastinfer._kernels.core.simd import Lanes, any_lane, maximum, minimum, select

# Constants are float32, which widens nothing in scalar code.
_ZERO, _ONE = np.float32(0), np.float32(1)
SLOW_DECAY = np.float32(1 - 2.0**-16)  # a sample; about 4 s at 16 kHz, which outlasts a pause
QUIET_RATIO = np.float32(1000)  # d is quiet once its power is 30 dB under its slow peak
RUNAWAY_RATIO = np.float32(16)  # of |y|^2 to the peak of |d|^2


class Peaks(NamedTuple):
    """Three peaks that start at zero and follow p <- max(decay p, value)."""

    energy: Lanes  # of the input's energy (for RLS, of the least 1 / P_ii), with `SLOW_DECAY`
    d_power: Lanes  # of |d|^2, with `SLOW_DECAY`
    recent_d_power: Lanes  # of |d|^2, with `recent_decay`


def recent_decay(taps: int) -> float:
    """Return the decay of the recent peak: slow enough to bridge the system's own delay."""
    return 1 - 1 / (4 * taps + 256)


@inline
def update_peaks(peaks: Peaks, energy: Lanes, d_power: Lanes, fast_decay: float) -> Peaks:
    """Take in one sample. Digital silence says nothing of the levels, so the slow peaks hold."""
    slow_decay = select(energy > _ZERO, filled(energy, SLOW_DECAY), _ONE)
    return Peaks(
        maximum(peaks.energy * slow_decay, energy),
        maximum(peaks.d_power * slow_decay, d_power),
        maximum(peaks.recent_d_power * fast_decay, d_power),
    )


@inline
def is_quiet(peaks: Peaks) -> Lanes:
    """Tell whether d has fallen so far that the whole stream has taken a lower level."""
    return QUIET_RATIO * peaks.recent_d_power < peaks.d_power


@inline
def usual_energy(peaks: Peaks) -> Lanes:
    """Return the input energy that counts as normal.

    It is the slow peak, which outlasts a pause in which d holds only noise. Once d `is_quiet`, it
    falls along with d.
    """
    if not any_lane(is_quiet(peaks)):  # spares the division
        return peaks.energy
    fall = QUIET_RATIO * (peaks.recent_d_power / peaks.d_power)
    return peaks.energy * minimum(fall, _ONE)  # 0 / 0 gives 1


@inline
def is_runaway(y_power: Lanes, peaks: Peaks, allowance: Lanes) -> Lanes:
    """Tell whether |y| is over four times any recent |d|, so the weights were fitted to noise.

    `allowance` is |w0|^2 |v|^2, the most power that the start weights could put out.
    """
    return y_power > RUNAWAY_RATIO * (peaks.d_power + allowance)

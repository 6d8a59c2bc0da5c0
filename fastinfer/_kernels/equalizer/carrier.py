"""The phase of a filter's gain: the loop that steers it, and its course without a signal."""

import math
from typing import Any

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import fma, maximum, minimum
from fastinfer._kernels.equalizer.layout import BLOCK

PHASE_GAIN = 0.008  # without a carrier loop; small, since the fourth power of CMA is noisy
PULL_IN = 8.0  # radians of bandwidth, times the filter's age; a line fit to the phase has 2.5
FREQUENCY_MEMORY = 8192  # symbols


@borrowing
def loop_gains(status: Any, f: Any) -> tuple[float, float]:
    """Return the proportional and integral gains of a loop that is damped by 1 / sqrt(2).

    It starts wide on training, or the weights would follow the offset and hide it from the loop.
    """
    if not status.bandwidth:
        return PHASE_GAIN, 0.0
    bandwidth = max(status.bandwidth, PULL_IN / (f.age + BLOCK) if status.training else 0)
    return math.sqrt(2) * bandwidth, bandwidth * bandwidth


@borrowing
def turn(f: Any) -> complex:
    """Turn the gain by (2 + j a) / (2 - j a), of unit size and the angle 2 arctan(a / 2)."""
    a = f.advance
    scale = 4 / fma(a, a, 4.0)
    f.gain *= complex(fma(scale, 2.0, -1.0), a * scale)
    f.turned += a
    return complex(f.gain)


@borrowing
def steer(f: Any, lag: float, gains: tuple[float, float]) -> None:
    """Take a phase error into the loop. It acts a symbol late, so that no output waits for it."""
    lag = minimum(maximum(lag, -2.0), 2.0)
    f.frequency = fma(gains[1], lag, f.frequency)
    f.advance = fma(gains[0], lag, f.frequency)


@borrowing
def coast(status: Any, f: Any) -> None:
    """Set a filter's loop to the mean frequency. Its own is too noisy to bridge a dropout."""
    f.frequency = f.advance = status.mean_frequency


@borrowing
def review_carrier(status: Any, front: Any) -> None:
    """After a block, follow the carrier by the front's loop if that was sound, or else coast."""
    frequency = front.turned / status.count if front.sound else status.mean_frequency
    status.drift += 2 * math.atan(frequency / 2) * status.count
    if front.sound:
        change = frequency - status.mean_frequency
        earlier = status.frequency_count if 4 * abs(change) < status.bandwidth else 0
        status.frequency_count = min(earlier + status.count, FREQUENCY_MEMORY)
        # Four times the weight of a plain mean, so that the loop's pull-in is soon forgotten.
        status.mean_frequency += change * min(4 * status.count / status.frequency_count, 1)
    elif front.faint and not status.training:
        coast(status, front)

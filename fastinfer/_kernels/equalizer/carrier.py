"""The phase of a filter's gain: the loop that steers it, and its course without a signal."""

import math
from typing import Any

from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import fma, maximum, minimum

CMA_PHASE_GAIN = 0.008  # without a carrier loop; small, since the fourth power is noisy


@inline
def loop_gains(bandwidth: float, tracking: bool) -> tuple[float, float]:
    """Return the proportional and integral gains: of a loop damped by 1 / sqrt(2), or of CMA's."""
    return (math.sqrt(2) * bandwidth, bandwidth * bandwidth) if tracking else (CMA_PHASE_GAIN, 0.0)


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
def coast(status: Any, f: Any, gain: complex, symbols: int) -> None:
    """Set a filter's gain to what `gain` becomes after so many symbols at the mean frequency."""
    f.gain = gain * rotation(mean_turn(status, symbols))
    f.frequency = f.advance = status.mean_frequency


@borrowing
def mean_turn(status: Any, symbols: int) -> float:
    return 2 * math.atan(status.mean_frequency / 2) * symbols


@borrowing
def rotation(angle: float) -> complex:
    return complex(math.cos(angle), math.sin(angle))

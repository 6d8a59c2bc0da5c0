"""Subtracting the echo, under a guard that keeps the output from being louder than the microphone.

Whatever makes an estimate wrong, the filters learn of it only when the block ends. So the guard
works sample by sample: it smooths the excess e^2 - ratio d^2, and subtracts nothing while that is
positive. Good cancelling saves up no credit. A second test, over one block and with a wide ratio,
catches a burst just after the microphone has fallen quiet.
"""

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import fma, maximum, minimum
from fastinfer._kernels.echo import tuning
from fastinfer._kernels.echo.state import ECHO_ESTIMATE, KernelState, Path, Signal, block_size


@borrowing
def subtract_echo(state: KernelState, path: Path, mic: Signal, cleaned: Signal) -> None:
    """Mix the two estimates for the block's next samples, de-emphasise them, and subtract."""
    scalars, size, one = state.scalars, block_size(path), np.float32(1)
    slow = path.rows[ECHO_ESTIMATE][scalars.filled :]
    fast = path.rows[ECHO_ESTIMATE][size + scalars.filled :]
    share = path.scalars.trusted * (1 - path.scalars.muted)
    slow_share = np.float32(share * (1 - path.scalars.mix))
    fast_share = np.float32(share * path.scalars.mix)
    pre_emphasis, scale = np.float32(scalars.pre_emphasis), scalars.mic_scale
    memory, fade = np.float32(1 - tuning.SYLLABLE_RATE / size), np.float32(1 / size)
    slack, factor = np.float32(tuning.GUARD_RATIO - 1), 1 / scale
    echo, gain = np.float32(scalars.last_echo), np.float32(scalars.output_gain)
    power, excess = np.float32(scalars.mic_power), np.float32(scalars.excess_power)
    burst, burst_memory = np.float32(scalars.burst_power), one - fade
    burst_slack = np.float32(tuning.OUTLIER_RATIO**2 - 1)
    for n in range(len(mic)):
        # The bound also turns a NaN into a number, should a filter ever overflow.
        mixed = _bounded(slow_share * slow[n] + fast_share * fast[n])
        echo = fma(pre_emphasis, echo, mixed)
        d = _bounded(np.float32(mic[n] * factor))
        square, added = d * d, echo * (echo - d - d)  # d^2, and e^2 - d^2
        power = fma(memory, power, square)
        excess = maximum(fma(memory, excess, fma(-slack, square, added)), -slack * power)
        burst = fma(burst_memory, burst, fma(-burst_slack, square, added))
        gain = minimum(gain + fade, one) if maximum(excess, burst) <= 0 else np.float32(0)
        cleaned[n] = mic[n] - gain * echo * scale
    scalars.last_echo, scalars.output_gain = echo, gain
    scalars.mic_power, scalars.excess_power, scalars.burst_power = power, excess, burst


@borrowing
def _bounded(sample: np.float32) -> np.float32:
    """Clip to the range of a scaled sample after pre-emphasis."""
    bounded: np.float32 = maximum(minimum(sample, np.float32(2)), np.float32(-2))
    return bounded

"""Subtracting the echo, under a guard that keeps the output from being louder than the microphone.

Whatever makes an estimate wrong, the filters learn of it only when the block ends. So the guard
works sample by sample. With the microphone d and the error e, it smooths the excess
e^2 - ratio d^2, and while that is positive no output sample is larger than the microphone's.

Double talk needs some credit, since near-end speech and its echo may cancel by chance in d. But the
microphone may fall quiet at any moment, and then never make up for what was spent. So the credit
is at most the microphone's energy over the last block, and at most ratio - 1 times the recent
energy of the output, which is all that remains if the echo stops.
"""

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import fma, maximum, minimum
from fastinfer._kernels.echo import tuning
from fastinfer._kernels.echo.state import ECHO_ESTIMATE, KernelState, Path, Signal, block_size


@borrowing
def subtract_echo(state: KernelState, path: Path, mic: Signal, cleaned: Signal) -> None:
    """Mix the two estimates for the block's next samples, de-emphasise them, and subtract."""
    scalars, size, zero = state.scalars, block_size(path), np.float32(0)
    slow = path.rows[ECHO_ESTIMATE][scalars.filled :]
    fast = path.rows[ECHO_ESTIMATE][size + scalars.filled :]
    share = path.scalars.trusted * (1 - path.scalars.muted)
    slow_share = np.float32(share * (1 - path.scalars.mix))
    fast_share = np.float32(share * path.scalars.mix)
    pre_emphasis, scale = np.float32(scalars.pre_emphasis), scalars.mic_scale
    memory, block_memory = np.float32(1 - tuning.SYLLABLE_RATE / size), np.float32(1 - 1 / size)
    slack, factor = np.float32(tuning.GUARD_RATIO - 1), 1 / scale
    echo, excess = np.float32(scalars.last_echo), np.float32(scalars.excess_energy)
    mic_energy, output_energy = np.float32(scalars.mic_energy), np.float32(scalars.output_energy)
    for n in range(len(mic)):
        # The bound also turns a NaN into a number, should a filter ever overflow.
        echo = fma(pre_emphasis, echo, _bounded(slow_share * slow[n] + fast_share * fast[n]))
        d = _bounded(np.float32(mic[n] * factor))
        square, added = d * d, echo * (echo - d - d)  # d^2, and e^2 - d^2
        mic_energy = fma(block_memory, mic_energy, square)
        output_energy = fma(memory, output_energy, square + minimum(added, zero))
        credit = minimum(mic_energy, slack * output_energy)
        excess = maximum(fma(memory, excess, fma(-slack, square, added)), -credit)
        if excess <= 0:
            cleaned[n] = mic[n] - echo * scale
        elif excess > maximum(mic_energy, slack * output_energy):
            cleaned[n] = mic[n]  # the estimate is wrong, and would garble the near end
        else:  # it may be chance, so take as much as keeps |e| <= |d|
            low, high = minimum(d + d, zero), maximum(d + d, zero)
            cleaned[n] = mic[n] - minimum(maximum(echo, low), high) * scale
    scalars.last_echo, scalars.excess_energy = echo, excess
    scalars.mic_energy, scalars.output_energy = mic_energy, output_energy


@borrowing
def _bounded(sample: np.float32) -> np.float32:
    """Clip to the range of a scaled sample after pre-emphasis."""
    bounded: np.float32 = maximum(minimum(sample, np.float32(2)), np.float32(-2))
    return bounded

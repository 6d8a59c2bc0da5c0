"""Subtracting an echo, under a guard that keeps the output from being louder than the microphone.

Whatever makes an estimate wrong, the filters learn of it only when the block ends. So the guard
works sample by sample, on a budget. With the microphone d and the error e, each sample earns
r d^2 and would spend e^2. If the balance cannot pay, the output is held to |d|, and the shortfall
is a debt. Savings are capped by a credit C.

The bound. Let K >= 0 be the savings. A sample that passes lowers K by at least e^2 - r d^2. One
that is held has out^2 - r d^2 <= 0, and leaves K = 0. Summed over any span, of any length,

    sum out^2 <= r sum d^2 + K at its start,    K <= C <= the energy of d in a block just before.

No causal guard can drop that last term. The microphone may fall silent after any sample, so it
would need out^2 <= r d^2 in each. But in double talk the near end and the echo often cancel in d,
and clipping there leaves the near end only 10 dB above its distortion. So C is as small as the
near end's needs allow: it follows the output's power, and it is void after a debt.
"""

from typing import Any

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import fma, maximum, minimum
from fastinfer._kernels.echo import tuning
from fastinfer._kernels.echo.state import TINY, Row, Signal

RATIO = 1.25  # r, just under the 1 dB that the manual promises
_LARGE = np.float32(2**10)  # past 4 |echo|, a larger |d| only adds to the balance


@borrowing
def subtract(
    guard: Any, size: int, mic: Signal, echo: Row, scale: float, pole: float, cleaned: Signal
) -> None:
    """Put `mic` minus `scale` times `echo` in `cleaned`, as far as the budget allows.

    `echo` first passes through 1 / (1 - pole / z). `guard` is a `GUARD` record, and `size` is B.
    """
    zero, one, ratio, factor = np.float32(0), np.float32(1), np.float32(RATIO), 1 / scale
    mic_memory = np.float32(1 - 1 / (tuning.GUARD_MIC_BLOCKS * size))
    output_memory = np.float32(1 - 1 / (tuning.GUARD_OUTPUT_BLOCKS * size))
    memory = np.float32(1 - tuning.SYLLABLE_RATE / size)
    faint = np.float32(tuning.SYLLABLE_RATE * tuning.GUARD_OUTPUT_BLOCKS / tuning.GUARD_NEAR_RANGE)
    y, balance, lowest = guard.echo, guard.balance, guard.lowest
    mic_energy, output_energy, level = guard.mic_energy, guard.output_energy, guard.level
    for n in range(len(mic)):
        y = fma(np.float32(pole), y, echo[n])
        d = _clip(np.float32(mic[n] * factor), _LARGE)
        heard, error = d * d, (d - y) * (d - y)
        mic_energy = fma(mic_memory, mic_energy, heard)
        output_energy = fma(output_memory, output_energy, minimum(error, heard))
        level = fma(memory, level, heard)
        # An output far under the microphone is residual echo, which clipping cannot harm.
        near_share = minimum(output_energy / fma(faint, level, np.float32(TINY)), one)
        credit = minimum(mic_energy, output_energy * near_share)
        credit = maximum(credit + credit + lowest, zero)
        balance = fma(memory, balance, fma(ratio, heard, -error))
        balance, lowest = minimum(balance, credit), minimum(memory * lowest, balance)
        if balance >= 0:
            cleaned[n] = mic[n] - y * scale
        elif balance < (one - ratio) * level:
            cleaned[n] = mic[n]  # the estimate is wrong, and would garble the near end
        else:  # it may be chance, so take as much as keeps |e| <= |d|
            cleaned[n] = mic[n] - (d + _clip(y - d, abs(d))) * scale
    guard.echo, guard.balance, guard.lowest = y, balance, lowest
    guard.mic_energy, guard.output_energy, guard.level = mic_energy, output_energy, level


@borrowing
def convert(guard: Any, factor: float) -> None:
    """Convert as if the microphone had been multiplied by `factor`."""
    square, limit = np.float32(factor * factor), _LARGE * _LARGE
    guard.echo *= factor
    guard.mic_energy *= square
    guard.output_energy *= square
    # These forget slowly, and would overflow under a unit that keeps falling.
    guard.balance = _clip(guard.balance * square, limit)
    guard.lowest = _clip(guard.lowest * square, limit)
    guard.level = _clip(guard.level * square, limit)


@borrowing
def _clip(sample: np.float32, limit: np.float32) -> np.float32:
    clipped: np.float32 = maximum(minimum(sample, limit), -limit)
    return clipped

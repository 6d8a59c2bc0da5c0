"""What the output takes of each filter: a convex combination, once an echo is evident.

The mix m minimises the smoothed energy of (1 - m) e_slow + m e_fast, with a bias to the slow
filter. The evidence is a CUSUM statistic (Page, 1954) of ln(microphone energy / error energy).
"""

import math

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import fma, lanes, load, splat, total
from fastinfer._kernels.echo import tuning
from fastinfer._kernels.echo.levels import BlockSums
from fastinfer._kernels.echo.state import ERROR, FAST, SLOW, KernelState, block_size


@borrowing
def update_shares(state: KernelState, sums: BlockSums) -> None:
    """Set `slow_share` and `fast_share` for the next block."""
    scalars = state.scalars
    bias = tuning.MIX_SLOW_BIAS * min(sums.slow_error_energy, sums.fast_error_energy)
    numerator, denominator = sums.error_correlation - bias, sums.difference_energy
    scalars.mix_numerator += tuning.MIX_RATE * (numerator - scalars.mix_numerator)
    scalars.mix_denominator += tuning.MIX_RATE * (denominator - scalars.mix_denominator)
    mix = _clip(scalars.mix_numerator / (scalars.mix_denominator + tuning.TINY), 1.0)

    error_energy = _mixed_error_energy(state, mix)
    log_ratio = math.log((sums.mic_energy + tuning.TINY) / (error_energy + tuning.TINY))
    leak = tuning.EVIDENCE_LEAK if scalars.echo_evidence < tuning.EVIDENCE_THRESHOLD else 0.0
    scalars.echo_evidence = _clip(scalars.echo_evidence + log_ratio - leak, tuning.MAX_EVIDENCE)
    fade = _clip((scalars.echo_evidence - tuning.EVIDENCE_THRESHOLD) / tuning.EVIDENCE_RAMP, 1.0)
    scalars.slow_share = fade * (1 - mix)
    scalars.fast_share = fade * mix


@borrowing
def _mixed_error_energy(state: KernelState, mix: float) -> float:
    rows, size = state.rows, block_size(state)
    energy = splat(np.float32(0))
    for n in range(size, 2 * size, lanes(rows)):
        e_slow, e_fast = load(rows[ERROR + SLOW], n), load(rows[ERROR + FAST], n)
        error = fma(e_fast - e_slow, mix, e_slow)
        energy = fma(error, error, energy)
    return total(energy)


@borrowing
def _clip(value: float, high: float) -> float:
    return min(max(value, 0.0), high)

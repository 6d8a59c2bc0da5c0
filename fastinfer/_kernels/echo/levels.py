"""A block's errors and energies, and the running levels and DC offsets that follow from them."""

from typing import NamedTuple

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import fma, lanes, load, splat, total
from fastinfer._kernels.echo import tuning
from fastinfer._kernels.echo.state import (
    ECHO_ESTIMATE,
    ERROR,
    FAR,
    FAR_DC,
    FAST,
    MIC,
    SLOW,
    KernelState,
    block_size,
    load_pair,
    partition_count,
    store_pair,
)


class BlockSums(NamedTuple):
    """Sums over one block, where d is the microphone without its DC and e is a filter's error."""

    far_energy: float  # of all loudspeakers
    mic_energy: float
    mic_sum: float  # sum d
    slow_error_energy: float
    fast_error_energy: float
    error_correlation: float  # sum e_slow (e_slow - e_fast)
    difference_energy: float  # sum (e_slow - e_fast)^2


@borrowing
def form_errors(state: KernelState) -> BlockSums:
    """Fill both rows of `ERROR`, and return the block's sums."""
    scalars, rows = state.scalars, state.rows
    size, zero = block_size(state), splat(np.float32(0))
    far = mic = mic_sum = slow = fast = correlation = difference = zero
    for n in range(0, size, lanes(rows)):
        d = load(rows[MIC], size + n) - scalars.mic_dc
        slow_echo, fast_echo = load_pair(rows[ECHO_ESTIMATE], n)
        e_slow, e_fast = d - slow_echo, d - fast_echo
        store_pair(rows[ERROR + SLOW], n, zero, e_slow)
        store_pair(rows[ERROR + FAST], n, zero, e_fast)
        mic = fma(d, d, mic)
        mic_sum = mic_sum + d
        slow = fma(e_slow, e_slow, slow)
        fast = fma(e_fast, e_fast, fast)
        correlation = fma(e_slow, e_slow - e_fast, correlation)
        difference = fma(e_slow - e_fast, e_slow - e_fast, difference)
        for row in range(FAR, FAR + scalars.inputs):
            x = load(rows[row], size + n)
            far = fma(x, x, far)
    return BlockSums(
        total(far),
        total(mic),
        total(mic_sum),
        total(slow),
        total(fast),
        total(correlation),
        total(difference),
    )


@borrowing
def track_energies(state: KernelState, sums: BlockSums) -> None:
    """Update the smoothed energies, their peaks, and the microphone's DC."""
    scalars, partitions = state.scalars, partition_count(state)
    # From the microphone's mean: the error's mean and the filters' gain at DC would feed back.
    scalars.mic_dc += _dc_rate(state) * sums.mic_sum / block_size(state)
    scalars.far_energy += (sums.far_energy - scalars.far_energy) / partitions
    scalars.mic_energy += (sums.mic_energy - scalars.mic_energy) / partitions
    # Digital silence, however long, says nothing about the level of the far end.
    far_peak = scalars.far_peak_energy * (tuning.FAR_PEAK_DECAY if sums.far_energy > 0 else 1.0)
    mic_peak = scalars.mic_peak_energy * tuning.MIC_PEAK_DECAY
    scalars.far_peak_energy = max(scalars.far_energy, far_peak, tuning.MIN_PEAK_ENERGY)
    scalars.mic_peak_energy = max(scalars.mic_energy, mic_peak, tuning.MIN_PEAK_ENERGY)
    rate = tuning.ERROR_ENERGY_RATE
    scalars.slow_error_energy += rate * (sums.slow_error_energy - scalars.slow_error_energy)
    scalars.fast_error_energy += rate * (sums.fast_error_energy - scalars.fast_error_energy)


@borrowing
def track_far_dc(state: KernelState) -> None:
    """Update each loudspeaker's DC, as of unsigned samples. It has no echo, and masks the rest."""
    scalars, rows, size = state.scalars, state.rows, block_size(state)
    negligible = tuning.NEGLIGIBLE_DC * scalars.far_peak_energy
    for speaker in range(scalars.inputs):
        sums = splat(np.float32(0))
        for n in range(size, 2 * size, lanes(rows)):
            sums += load(rows[FAR + speaker], n)
        mean, removed = rows[FAR_DC, speaker], rows[FAR_DC, size + speaker]
        mean += _dc_rate(state) * (total(sums) / size + removed - mean)
        share = max(1 - negligible / (size * mean * mean + tuning.TINY), 0.0)
        rows[FAR_DC, speaker] = mean
        rows[FAR_DC, size + speaker] = share * mean


@borrowing
def _dc_rate(state: KernelState) -> float:
    """Return the rate of a plain mean at first, and of an exponential one later."""
    blocks: int = state.scalars.blocks_adapted
    return max(1 / (blocks + 1), tuning.DC_RATE)

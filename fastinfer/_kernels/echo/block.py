"""The steps that end a block, in their order."""

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import lanes, load, splat
from fastinfer._kernels.echo import fft, kalman, levels, mixer, overlap_save, tuning
from fastinfer._kernels.echo.state import (
    ECHO_SPECTRUM,
    FAR,
    FAST,
    RESIDUAL_PSD,
    SLOW,
    TAIL_ECHO,
    KernelState,
    block_size,
    store_pair,
)


@borrowing
def finish(state: KernelState) -> None:
    """Adapt to a whole block, whose echo has been estimated, and prepare the next.

    A muted microphone teaches nothing, and must not have an echo subtracted from it.
    """
    scalars, fft_plan, rows, far_spectra, filters = state
    inputs = scalars.inputs
    for speaker in range(inputs):
        fft.forward(fft_plan, rows[FAR + speaker], far_spectra[scalars.ring_start + speaker])
    if scalars.mic_active:
        overlap_save.add_entries(state, 0, inputs)  # partition 0 completes the sums
        kalman.clear_diverged(state)
        sums = levels.form_errors(state)
        levels.track_energies(state, sums)
        levels.track_far_dc(state)
        mixer.update_shares(state, sums)
        kalman.prepare_update(state)
    _shift_far_and_clear_sums(state)
    if scalars.mic_active:
        kalman.update_weights(state)
        scalars.blocks_adapted += 1
    if scalars.ring_start == 0:
        scalars.ring_start = len(far_spectra)
    scalars.ring_start -= inputs
    if not scalars.mic_active:
        scalars.echo_evidence = scalars.slow_share = scalars.fast_share = 0.0
        overlap_save.add_entries(state, inputs, len(filters))  # as `update_weights` would have
    all_partitions = scalars.blocks_adapted % tuning.FULL_CONSTRAINT_PERIOD == 0
    for which in range(2):
        fft.inverse(fft_plan, rows[ECHO_SPECTRUM + which], rows[TAIL_ECHO + which])
        if scalars.mic_active:
            overlap_save.constrain(state, which, all_partitions)
    scalars.mic_active = 0


@borrowing
def _shift_far_and_clear_sums(state: KernelState) -> None:
    rows, size, zero = state.rows, block_size(state), splat(np.float32(0))
    for k in range(0, size, lanes(rows)):
        for row in range(FAR, FAR + state.scalars.inputs):
            store_pair(rows[row], k, load(rows[row], size + k), zero)
        store_pair(rows[RESIDUAL_PSD], k, zero, zero)
        store_pair(rows[ECHO_SPECTRUM + SLOW], k, zero, zero)
        store_pair(rows[ECHO_SPECTRUM + FAST], k, zero, zero)

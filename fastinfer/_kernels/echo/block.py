"""The steps by which a path ends a block, in their order."""

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.core.outline import outlined
from fastinfer._kernels.echo import alignment, fft, kalman, mixer, overlap_save, tuning, vectors
from fastinfer._kernels.echo.splice import spliced
from fastinfer._kernels.echo.state import (
    ECHO_SPECTRUM,
    RESIDUAL_PSD,
    TABLES,
    TAIL_ECHO,
    TINY,
    KernelState,
    Path,
    block_size,
    partition_count,
    ring_row,
    seek,
    slot,
)


@spliced
def finish(state: KernelState, path: Path) -> None:
    """Adapt to a whole block, whose echo has been estimated, and prepare the next."""
    scalars, rows, inputs = path.scalars, path.rows, path.scalars.inputs
    mic = state.mic_history[slot(scalars.block, len(state.mic_history))]
    slow, fast, gap = mixer.form_errors(path, mic)
    diverged = not slow + fast < 1 / TINY  # no scaled sample exceeds 1
    if diverged:
        clear(path)
    # A muted microphone teaches nothing, and must not have an echo subtracted from it.
    mic_energy, error_energy = vectors.energy(mic), min(slow, fast)
    adapting, all_partitions = mic_energy > 0 and not diverged, False
    if adapting:
        scalars.blocks_adapted += 1
        all_partitions = scalars.blocks_adapted % tuning.FULL_CONSTRAINT_PERIOD == 0
        overlap_save.add_entries(path, 0, inputs)  # partition 0 completes the sums
        mixer.update(path, mic, slow, fast, gap)
        _track_levels(path, mic_energy, error_energy)
        kalman.prepare_update(path)
        _clear_sums(path)
        kalman.update_weights(path, error_energy)
    scalars.muted = not adapting

    moved = False
    if all_partitions and scalars.score > tuning.TRUST_SCORE:
        moved = alignment.follow_onset(path, state.scalars.max_delay)
    scalars.block += 1
    seek(path)
    if moved or not adapting:
        _clear_sums(path)
        overlap_save.add_entries(path, inputs, len(path.filters))
    echo_spectra = rows[ECHO_SPECTRUM : ECHO_SPECTRUM + 2]
    fft.inverse(path.fft_plan, echo_spectra, rows[TAIL_ECHO : TAIL_ECHO + 2])
    if adapting:
        overlap_save.constrain(path, all_partitions)


@outlined
def clear(path: Path) -> None:
    """Forget all that the path has learned."""
    scalars = path.scalars
    vectors.fill(reals(path.filters, 0), 0.0)
    vectors.fill(reals(path.rows, 0)[(TABLES + 1) * path.rows.shape[1] :], 0.0)
    scalars.blocks_adapted = scalars.confirmed = scalars.trusted = 0
    scalars.fast_advantage = scalars.score = scalars.error_level = 0.0
    scalars.far_energy = scalars.far_peak_energy = 0.0
    scalars.mix = scalars.mix_numerator = scalars.mix_denominator = 0.0
    scalars.drift, scalars.drift_variance = 0.0, tuning.DRIFT_PRIOR_VARIANCE


@borrowing
def far_block_energy(path: Path, partition: int) -> float:
    """Return the energy of the newest far-end block that this partition sees."""
    inputs, energy = path.scalars.inputs, 0.0
    for entry in range(partition * inputs, (partition + 1) * inputs):
        energy += vectors.energy(path.far_history[ring_row(path, entry)][block_size(path) :])
    return energy


@borrowing
def _track_levels(path: Path, mic_energy: float, error_energy: float) -> None:
    scalars = path.scalars
    scalars.far_energy += (far_block_energy(path, 0) - scalars.far_energy) / partition_count(path)
    scalars.error_level += tuning.LEVEL_RATE * (error_energy - scalars.error_level)
    # A faint far end is a new level if its echo outweighs the near end's last seconds. Otherwise it
    # is a pause, however long, even if the echo of its noise is heard between the near end's words.
    if mic_energy - error_energy > scalars.error_level:
        scalars.far_peak_energy *= 1 - tuning.LEVEL_RATE
    scalars.far_peak_energy = max(scalars.far_peak_energy, scalars.far_energy)


@borrowing
def _clear_sums(path: Path) -> None:
    vectors.fill(path.rows[RESIDUAL_PSD], 0.0)
    vectors.fill(reals(path.rows[ECHO_SPECTRUM : ECHO_SPECTRUM + 2], 0), 0.0)

"""The one means of recovery: a fresh path, which replaces the one in use only if it does better.

When the search finds an echo that the path in use does not explain, a challenger starts there and
in the past. It works through the history faster than real time, and the scores are compared when
it has caught up. So a false alarm costs only time, and a first echo, a jump in the delay, a new
room and a path that some signal has ruined are all the same case.
"""

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.echo import alignment, block, overlap_save, tuning, vectors
from fastinfer._kernels.echo.splice import spliced
from fastinfer._kernels.echo.state import (
    TINY,
    VARIANCE,
    KernelState,
    Path,
    partition_count,
    path_of,
    seek,
    slot,
)


@spliced
def consider(state: KernelState, lag: int) -> None:
    """Start a challenger for an echo that comes `lag` blocks late, if there is a reason to."""
    scalars, path = state.scalars, path_of(state, state.scalars.in_use)
    wait = tuning.SCAN_PERIOD * tuning.SEARCH_HOP_BLOCKS
    just_tried = scalars.block - scalars.tried_block < wait
    in_tail = 0 <= lag - path.scalars.delay < partition_count(path)
    path.scalars.confirmed |= in_tail
    changing = path.scalars.fast_advantage > tuning.FAST_MARGIN
    explained = in_tail and path.scalars.trusted and not changing
    if not (scalars.challenging or just_tried or explained):
        scalars.challenging, scalars.tried_block = 1, scalars.block
        _start(state, path_of(state, 1 - scalars.in_use), lag)


@borrowing
def _start(state: KernelState, path: Path, lag: int) -> None:
    scalars, stream = path.scalars, state.scalars
    block.clear(path)
    scalars.confirmed = 1
    scalars.delay = min(max(lag - alignment.lead(path), 0), stream.max_delay)
    scalars.onset = min(lag - scalars.delay, partition_count(path) - 1)
    count = min(tuning.REPLAY_BLOCKS, stream.block)
    scalars.block = stream.block - 1
    seek(path)
    far = mic = TINY
    for age in range(count):
        far += block.far_block_energy(path, age)
        mic += vectors.energy(state.mic_history[slot(scalars.block - age, len(state.mic_history))])
    scalars.far_peak_energy = far / count

    # The prior: the microphone may be all echo.
    share, decay = alignment.envelope(path)
    for partition in range(partition_count(path)):
        for entry in range(partition * scalars.inputs, (partition + 1) * scalars.inputs):
            vectors.fill(path.filters[entry, VARIANCE], share * mic / far)
        share *= decay if partition >= scalars.onset else 1 / decay
    scalars.block = stream.block - count
    seek(path)
    overlap_save.add_entries(path, scalars.inputs, len(path.filters))


@borrowing
def judge(state: KernelState) -> None:
    """End the challenge if the challenger has caught up."""
    scalars = state.scalars
    path, rival = state.path_scalars[scalars.in_use], state.path_scalars[1 - scalars.in_use]
    if scalars.challenging and rival.block == path.block:
        scalars.challenging = 0
        # A trusted path keeps its place in a tie, and any other loses it.
        to_beat = max(path.score, 0.0) + tuning.TRUST_SCORE
        if not path.trusted:
            to_beat = path.score - tuning.TRUST_SCORE
        if rival.score > to_beat:
            scalars.in_use = 1 - scalars.in_use

"""The echo canceller in NumPy, a whole block at a time and in double precision.

`cancel` lists the steps. `path` has the Kalman filters, `search` the cross-correlation that finds
the delay, and `output` the guard and the suppressor. B is the block size, P the number of
partitions and K that of loudspeakers. The constants are those of `fastinfer._kernels.echo.tuning`,
which says what each trades. The signals should peak near 1.
"""

import numpy as np

from fastinfer.reference.echo import output
from fastinfer.reference.echo.path import Array, History, Path, signal, spectrum
from fastinfer.reference.echo.search import Search

__all__ = ["cancel", "signal", "spectrum"]


class _Intake:
    """Outliers, pre-emphasis and DC. Rows are the loudspeakers and then the microphone."""

    def __init__(self, inputs: int, pre_emphasis: float) -> None:
        self.pre_emphasis, self.blocks_heard = pre_emphasis, 0
        self.last, self.dc, self.peaks = np.zeros((3, inputs + 1, 1))

    def take(self, block: Array, echo_found: bool) -> Array:
        muted = not block[-1].any()
        limits = 4 * self.peaks if echo_found else np.full_like(self.peaks, np.inf)
        outliers = abs(block) > limits
        peaks = np.minimum(abs(block), limits).max(axis=1, keepdims=True)
        block = np.where(outliers, 0, block)
        block[-1, outliers[-1]] = limits[-1]
        before, self.last = np.hstack([self.last, block[:, :-1]]), block[:, -1:]
        block = block - self.pre_emphasis * before - self.dc
        if muted:
            block[-1] = 0
        else:
            self.blocks_heard += 1
            quieter_half = (block.reshape(len(block), 2, -1) ** 2).mean(axis=2).min(axis=1)
            bounds = 4 * np.sqrt(quieter_half)[:, None]
            offsets = block.mean(axis=1, keepdims=True).clip(-bounds, bounds)
            self.dc += max(1 / self.blocks_heard, 4e-4) * offsets
        peaks[:-1] = peaks[:-1].max()
        self.peaks = np.maximum(self.peaks, peaks)
        return np.asarray(block)


def cancel(
    far: Array,
    mic: Array,
    sample_rate: float,
    *,
    tail_ms: float = 128,
    max_delay_ms: float = 1000,
    suppress: bool = False,
) -> Array:
    """Return `mic` without the echo of `far`, which is (N,) or (N, K)."""
    size = 2 ** round(np.log2(sample_rate * 0.0035))
    partitions = int(np.ceil(sample_rate * tail_ms / 1000 / size))
    max_delay = int(np.ceil(sample_rate * max_delay_ms / 1000 / size))
    pre_emphasis = np.exp(-4000 / sample_rate)
    signals = np.pad(np.column_stack([far, mic]).T, ((0, 0), (0, -len(mic) % size)))
    inputs, blocks = len(signals) - 1, signals.shape[1] // size

    intake, search = _Intake(inputs, pre_emphasis), Search(inputs, max(max_delay, partitions))
    history = History(blocks, partitions, max_delay, inputs, size)
    path, challenger = Path(history), None
    echo_found, tried_lag, tried_block = False, 0, -64
    echo = np.zeros((blocks, size))
    for n in range(blocks):
        block = intake.take(signals[:, n * size : (n + 1) * size], echo_found)
        history.append(block)
        lag = search.advance(block, path)
        if lag is not None and challenger is None:
            just_tried = abs(lag - tried_lag) <= path.lead + 1 and n - tried_block < 64
            if not (just_tried or path.explains(lag)):
                challenger, tried_lag, tried_block = Path.starting_at(history, lag), lag, n
        echo[n] = path.step()
        if challenger is not None:
            for _ in range(min(12, path.block - challenger.block)):
                challenger.step()
            if challenger.block == path.block:
                to_beat = max(path.score, 0) + 0.15 if path.trusted else path.score - 0.15
                path, challenger = challenger if challenger.score > to_beat else path, None
        echo_found |= path.trusted
    cleaned = output.subtract(mic, echo.ravel()[: len(mic)], pre_emphasis, size)
    return output.suppress(mic, cleaned, 2 * size) if suppress else cleaned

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


class _Range:
    """The offsets and the peak of the far end, or of the microphone. A row is a channel."""

    def __init__(self, channels: int, *, clip: bool) -> None:
        self.clip, self.peak, self.quiet_blocks = clip, 0.0, 0
        self.last, self.offset, self.count = np.zeros((3, channels, 1))

    def take(self, block: Array, pre_emphasis: float, *, trusted: bool, muted: bool) -> Array:
        """Return the block without offsets and outliers, and pre-emphasised."""
        offset, limit = self.offset.copy(), 4 * self.peak
        self._follow(block, trusted)
        if not trusted:  # no output waits for this block, so it can set its own range
            offset, limit = self.offset, 4 * self.peak
        x, self.last = np.hstack([self.last, block]) - offset, block[:, -1:]
        x = x.clip(-limit, limit) if self.clip else np.where(abs(x) > limit, 0, x)
        x = x[:, 1:] - pre_emphasis * x[:, :-1]
        if not muted:
            self.count += 1
            error = x.mean(axis=1, keepdims=True) / (1 - pre_emphasis)
            self.offset += np.maximum(1 / self.count, 4e-4) * error
        return np.asarray(x)

    def _follow(self, block: Array, trusted: bool) -> None:
        if self.quiet_blocks > 192:
            self.peak, self.quiet_blocks = 0.0, 0
        limit, spread = 4 * self.peak, np.ptp(block, axis=1).max()
        nearest = self.offset.clip(block.min(axis=1)[:, None], block.max(axis=1)[:, None])
        lost = abs(nearest - self.offset) > limit
        self.offset[lost], self.count[lost] = nearest[lost], 0
        second, first = np.sort(abs(block - self.offset))[:, -2:].max(axis=0)
        self.peak = max(self.peak, min(first, limit), 0 if trusted and limit else second)
        quiet = not trusted and 4 * spread <= self.peak
        self.quiet_blocks = self.quiet_blocks + (spread > 0) if quiet else 0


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
    from scipy.signal import lfilter

    size = 2 ** round(np.log2(sample_rate * 0.0035))
    partitions = int(np.ceil(sample_rate * tail_ms / 1000 / size))
    max_delay = int(np.ceil(sample_rate * max_delay_ms / 1000 / size))
    pre_emphasis = np.exp(-4000 / sample_rate)
    signals = np.pad(np.column_stack([far, mic]).T, ((0, 0), (0, -len(mic) % size)))
    inputs, blocks = len(signals) - 1, signals.shape[1] // size

    far_range, mic_range = _Range(inputs, clip=False), _Range(1, clip=True)
    search = Search(inputs, max(max_delay, partitions))
    history = History(blocks, partitions, max_delay, inputs, size)
    path, challenger = Path(history), None
    tried_block = -64
    echo = np.zeros((blocks, size))
    for n in range(blocks):
        x, d = np.split(signals[:, n * size : (n + 1) * size], [inputs])
        muted = not np.ptp(d)
        x = far_range.take(x, pre_emphasis, trusted=path.trusted, muted=muted)
        d = mic_range.take(d, pre_emphasis, trusted=path.trusted, muted=muted)
        block = np.vstack([x, d * (not muted)])
        history.append(block)
        lag = search.advance(block, path)
        if lag is not None:
            in_tail = 0 <= lag - path.delay < partitions
            path.confirmed |= in_tail
            explained = in_tail and path.trusted and path.fast_advantage <= 0.1
            if not (challenger or explained or n - tried_block < 64):
                challenger, tried_block = Path.starting_at(history, lag), n
        echo[n] = path.step()
        if challenger is not None:
            for _ in range(min(12, path.block - challenger.block)):
                challenger.step()
            if challenger.block == path.block:
                to_beat = max(path.score, 0) + 0.15 if path.trusted else path.score - 0.15
                path, challenger = challenger if challenger.score > to_beat else path, None
    cleaned = output.subtract(mic, lfilter([1], [1, -pre_emphasis], echo.ravel()[: len(mic)]), size)
    return output.suppress(mic, cleaned, size) if suppress else cleaned

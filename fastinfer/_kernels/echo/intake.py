"""From the caller's samples to the history: offsets, outliers, scaling and pre-emphasis.

Each channel has a range, its offset +- OUTLIER_RATIO times the signal's peak. A sample outside it
is taken as corrupt. In the far end it counts as zero. In the microphone it is clipped, which leaves
an error large enough to stop the adaptation.

The ranges change only between blocks, so the results do not depend on the split into calls. Until
a path is trusted the output needs no estimate, and a block waits for ranges that have seen it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.outline import outlined
from fastinfer._kernels.core.simd import (
    convert,
    fma,
    lanes,
    load_partial,
    maximum,
    minimum,
    select,
    store_partial,
)
from fastinfer._kernels.echo import fft, search, tuning, vectors
from fastinfer._kernels.echo.state import MAX_SCALE, KernelState, Signal, slot


@borrowing
def take(state: KernelState, far: Signal, mic: Signal) -> None:
    """Keep the next samples of this block as they are."""
    inputs, first = state.scalars.inputs, 1 + state.scalars.filled
    for k in range(inputs + 1):
        signal, stride = (far[k:], inputs) if k < inputs else (mic, 1)
        samples = state.raw[k][first:]
        for n in range(len(mic)):
            samples[np.uint64(n)] = signal[np.uint64(n * stride)]


@borrowing
def condition(state: KernelState, start: int, stop: int) -> None:
    """Put samples `start` to `stop` of this block in the history.

    The filter 1 - a / z flattens speech, so that its low bins leak less into the high ones.
    """
    scalars, inputs = state.scalars, state.scalars.inputs
    history, size = state.mic_history.shape
    now = slot(scalars.block, history)
    for k in range(inputs + 1):
        if k < inputs:
            level, row = scalars.far, state.far_history[now * inputs + k][size:]
        else:
            level, row = scalars.mic, state.mic_history[now]
        raw, offset, limit = state.raw[k], state.channels[k].offset, _limit(level)
        outlier = 0.0 if k < inputs else limit
        for n in range(start, stop, lanes(raw)):
            before = _in_range(load_partial(raw, n, stop - n) - offset, limit, outlier)
            samples = _in_range(load_partial(raw, n + 1, stop - n) - offset, limit, outlier)
            samples = fma(before, -scalars.pre_emphasis, samples) * (1 / level.scale)
            store_partial(row, n, stop - n, convert(samples, np.float32))


@borrowing
def _in_range(samples: Any, limit: float, outlier: float) -> Any:
    return select(abs(samples) > limit, maximum(minimum(samples, outlier), -outlier), samples)


@borrowing
def _limit(level: Any) -> float:
    return float(tuning.OUTLIER_RATIO * level.peak)


@borrowing
def follow_ranges(state: KernelState, trusted: bool) -> bool:
    """Fit the ranges to the whole block. Tell whether the microphone was muted in it."""
    scalars, channels, inputs = state.scalars, state.channels, state.scalars.inputs
    _follow_range(scalars.far, channels[:inputs], state.raw[:inputs], trusted)
    return _follow_range(scalars.mic, channels[inputs:], state.raw[inputs:], trusted) == 0


@outlined
def _follow_range(level: Any, channels: Any, raw: NDArray[np.float64], trusted: bool) -> float:
    """Adjust one signal's offsets and peak. Return the block's spread from low to high.

    The peak may grow by OUTLIER_RATIO in a block. While no path is trusted, it also jumps to what
    two samples have reached, and it is forgotten if the signal stays far below it.
    """
    if level.quiet_blocks > tuning.REPLAY_BLOCKS:
        level.peak, level.quiet_blocks = 0.0, 0
    limit, spread = _limit(level), 0.0
    for k in range(len(channels)):
        channel, samples = channels[k], raw[k][1:]
        low, high = vectors.extremes(samples)
        spread = max(spread, high - low)
        nearest = min(max(channel.offset, low), high)
        if abs(nearest - channel.offset) > limit:  # no sample is in range
            channel.offset, channel.blocks_averaged = nearest, 0
        peak = max(high - channel.offset, channel.offset - low)
        if peak > limit:
            settled = trusted and limit > 0
            peak = limit if settled else max(limit, _second_largest(samples, channel.offset))
        level.peak = min(max(level.peak, peak), MAX_SCALE)
    if trusted or tuning.OUTLIER_RATIO * spread > level.peak:
        level.quiet_blocks = 0
    elif spread > 0:
        level.quiet_blocks += 1
    return spread


@borrowing
def _second_largest(samples: NDArray[np.float64], offset: float) -> float:
    """Return the second largest distance from the offset."""
    first = second = 0.0
    for n in range(len(samples)):
        distance = abs(samples[n] - offset)
        first, second = max(first, distance), max(second, min(first, distance))
    return second


@borrowing
def finish_block(state: KernelState, muted: bool) -> None:
    """Transform the whole block, hand it to the search, and open the next."""
    scalars, inputs = state.scalars, state.scalars.inputs
    history, size = state.mic_history.shape
    now, following = slot(scalars.block, history), slot(scalars.block + 1, history)
    if muted:
        vectors.fill(state.mic_history[now], 0.0)  # which is how a path will know
    for k in range(inputs + 1):
        if k < inputs:
            row = state.far_history[now * inputs + k]
            fft.forward(state.fft_plan, row, state.far_spectra[now * inputs + k])
            samples, scale = row[size:], scalars.far.scale
            vectors.copy(samples, state.far_history[following * inputs + k])
        else:
            samples, scale = state.mic_history[now], scalars.mic.scale
        search.add_block(state, k, samples)
        # An offset, as of unsigned samples, has no echo and masks the rest. Its estimate is a plain
        # mean at first, and an exponential one later.
        channel = state.channels[k]
        if not muted:
            channel.blocks_averaged += 1
            rate = max(1 / channel.blocks_averaged, tuning.LEVEL_RATE)
            channel.offset += rate * vectors.mean(samples) * scale / (1 - scalars.pre_emphasis)
        state.raw[k, 0] = state.raw[k, size]
    scalars.block += 1
    scalars.filled = 0

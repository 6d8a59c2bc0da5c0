"""From the caller's samples to the history: outliers, scaling, pre-emphasis and DC."""

import math

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import (
    fma,
    lane,
    lanes,
    load,
    load_partial,
    maximum,
    splat,
    store_partial,
)
from fastinfer._kernels.echo import fft, scaling, search, tuning, vectors
from fastinfer._kernels.echo.state import ERROR, MAX_SCALE, KernelState, Signal, slot


@borrowing
def take(state: KernelState, far: Signal, mic: Signal) -> int:
    """Store samples of this block, up to the next at which a scale must rise. Return how many.

    Once an echo has been found, the signals' range is known, and a sample far outside it is taken
    as corrupt. In the far end it counts as zero. In the microphone it is clipped, which leaves
    an error large enough to stop the adaptation.
    """
    scalars, inputs = state.scalars, state.scalars.inputs
    far_limit = tuning.OUTLIER_RATIO * scalars.far_peak if scalars.echo_found else math.inf
    mic_limit = tuning.OUTLIER_RATIO * scalars.mic_peak if scalars.echo_found else math.inf
    count = len(mic)
    far_peak, mic_peak = min(_peak(far), far_limit), min(_peak(mic), mic_limit)
    if far_peak > scalars.far_scale or mic_peak > scalars.mic_scale:
        count, far_peak, mic_peak = 0, 0.0, 0.0
        while count < len(mic):
            x = min(_peak(far[count * inputs : (count + 1) * inputs]), far_limit)
            d = min(abs(mic[count]), mic_limit)
            if count == 0:
                scaling.cover(state, x, d)
            elif x > scalars.far_scale < MAX_SCALE or d > scalars.mic_scale < MAX_SCALE:
                break
            count, far_peak, mic_peak = count + 1, max(far_peak, x), max(mic_peak, d)
    scalars.new_far_peak = max(scalars.new_far_peak, far_peak)
    scalars.new_mic_peak = max(scalars.new_mic_peak, mic_peak)

    history, size = state.mic_history.shape
    now, scaled = slot(scalars.block, history), state.path_rows[0, ERROR]  # scratch
    for index in range(inputs + 1):
        if index < inputs:
            target = state.far_history[now * inputs + index][size + scalars.filled :]
            signal, stride, scale = far[index:], inputs, scalars.far_scale
            limit, outlier = far_limit, 0.0
        else:
            target = state.mic_history[now][scalars.filled :]
            signal, stride, scale = mic, 1, scalars.mic_scale
            limit = outlier = mic_limit
        # The filter 1 - a / z flattens speech, so that its low bins leak less into the high ones.
        channel, factor = state.channels[index], 1 / scale
        scaled[0] = channel.last_sample
        for n in range(count):
            value = np.float64(signal[np.uint64(n * stride)])
            scaled[np.uint64(n + 1)] = (value if abs(value) <= limit else outlier) * factor
        for n in range(0, count, lanes(scaled)):
            emphasised = fma(load(scaled, n), -scalars.pre_emphasis, load(scaled, n + 1))
            store_partial(target, n, count - n, emphasised - channel.dc)
        channel.last_sample = scaled[count]
    return count


@borrowing
def _peak(signal: Signal) -> float:
    peaks = splat(signal.dtype.type(0))
    for n in range(0, len(signal), lanes(signal)):
        peaks = maximum(abs(load_partial(signal, n, len(signal) - n)), peaks)
    peak = lane(peaks, 0)
    for n in range(1, lanes(signal)):
        peak = maximum(lane(peaks, n), peak)
    return np.float64(peak)


@borrowing
def finish_block(state: KernelState) -> None:
    """Transform the whole block, hand it to the search, and open the next."""
    scalars, inputs = state.scalars, state.scalars.inputs
    history, size = state.mic_history.shape
    now, following = slot(scalars.block, history), slot(scalars.block + 1, history)
    muted = scalars.new_mic_peak == 0
    if muted:
        vectors.fill(state.mic_history[now], 0.0)  # which is how a path will know
    else:
        scalars.blocks_heard += 1
    for index in range(inputs + 1):
        if index < inputs:
            row = state.far_history[now * inputs + index]
            fft.forward(state.fft_plan, row, state.far_spectra[now * inputs + index])
            samples = row[size:]
            vectors.copy(samples, state.far_history[following * inputs + index])
        else:
            samples = state.mic_history[now]
        search.add_block(state, index, samples)
        # An offset, as of unsigned samples, has no echo and masks the rest. Its estimate is a plain
        # mean at first, and an exponential one later. A click, unlike it, spares half the block.
        if not muted:
            half = size // 2
            quieter = min(vectors.energy(samples[:half]), vectors.energy(samples[half:]))
            bound = tuning.OUTLIER_RATIO * math.sqrt(quieter / half)
            offset = min(max(vectors.mean(samples), -bound), bound)
            state.channels[index].dc += max(1 / scalars.blocks_heard, tuning.LEVEL_RATE) * offset
    scalars.far_peak = max(scalars.far_peak, scalars.new_far_peak)
    scalars.mic_peak = max(scalars.mic_peak, scalars.new_mic_peak)
    scalars.new_far_peak = scalars.new_mic_peak = 0.0
    scalars.block += 1
    scalars.filled = 0

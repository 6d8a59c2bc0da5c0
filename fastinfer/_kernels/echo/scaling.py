"""Block floating point: each signal is divided by a power of two at or above its peak so far.

So no square overflows in single precision, whatever the caller's units. A scale rises at the
sample that exceeds it, so that the results do not depend on how the signals are split into calls.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.core.simd import (
    any_lane,
    lanes,
    load_partial,
    maximum,
    minimum,
    splat,
    store_partial,
)
from fastinfer._kernels.echo.state import (
    FAR_DC,
    FILTER_ROWS,
    LAST_SAMPLES,
    MAX_SCALE,
    MIC,
    MIN_SCALE,
    NOISE_PSD,
    VARIANCE,
    KernelState,
    Signal,
    head_taps,
)

_MAX_WEIGHT = 2.0**24  # between signals that both peak near 1, more was fitted to noise


@borrowing
def count_within(signal: Signal, scale: float) -> tuple[int, bool]:
    """Count the leading samples that do not exceed `scale`; tell whether any sample is nonzero."""
    peaks = splat(signal.dtype.type(0))
    for n in range(0, len(signal), lanes(signal)):
        peaks = maximum(abs(load_partial(signal, n, len(signal) - n)), peaks)
    if any_lane(peaks > scale) and scale < MAX_SCALE:
        for count in range(len(signal)):
            if abs(signal[count]) > scale:
                return count, True
    return len(signal), any_lane(peaks > 0)


@borrowing
def raise_scales(state: KernelState, far: Signal, mic: Signal) -> None:
    """Make the scales cover these samples, and convert the state to the new ones."""
    scalars = state.scalars
    far_scale = _covering_scale(far, scalars.far_scale)
    mic_scale = _covering_scale(mic, scalars.mic_scale)
    if far_scale != scalars.far_scale or mic_scale != scalars.mic_scale:
        _rescale(state, scalars.far_scale / far_scale, scalars.mic_scale / mic_scale)
        scalars.far_scale, scalars.mic_scale = far_scale, mic_scale


@borrowing
def _covering_scale(samples: Signal, scale: float) -> float:
    for sample in samples:
        while scale < abs(sample) and scale < MAX_SCALE:
            scale *= 2
    return scale


@borrowing
def _rescale(state: KernelState, far_factor: float, mic_factor: float) -> None:
    """Convert the state as if the two signals had been multiplied by these factors."""
    scalars, _, rows, far_spectra, filters = state
    far_squared, mic_squared = far_factor * far_factor, mic_factor * mic_factor
    weight_factor = min(mic_factor / max(far_factor, MIN_SCALE), _MAX_WEIGHT)
    scalars.mic_dc *= mic_factor
    scalars.last_echo *= mic_factor
    scalars.far_energy *= far_squared
    scalars.far_peak_energy *= far_squared
    scalars.mic_energy *= mic_squared
    scalars.mic_peak_energy *= mic_squared
    scalars.slow_error_energy *= mic_squared
    scalars.fast_error_energy *= mic_squared
    scalars.mix_numerator *= mic_squared
    scalars.mix_denominator *= mic_squared
    rows[LAST_SAMPLES, scalars.inputs] *= mic_factor
    _multiply(rows[LAST_SAMPLES][: scalars.inputs], far_factor, math.inf)
    _multiply(reals(far_spectra, 0), far_factor, math.inf)
    for row in range(MIC, len(rows)):
        if row < NOISE_PSD:
            _multiply(rows[row], mic_factor, math.inf)
        elif row < FAR_DC:
            _multiply(rows[row], mic_squared, math.inf)
        elif row < head_taps(scalars.inputs, 0):
            _multiply(rows[row], far_factor, math.inf)
        else:
            _multiply(rows[row], weight_factor, _MAX_WEIGHT)
    for entry in range(len(filters)):
        for row in range(FILTER_ROWS):
            power = 2 if row == VARIANCE else 1
            _multiply(filters[entry, row], weight_factor**power, _MAX_WEIGHT**power)


@borrowing
def _multiply(values: NDArray[np.float32], factor: float, limit: float) -> None:
    """Multiply in place, and clip to +-limit."""
    for k in range(0, len(values), lanes(values)):
        scaled = load_partial(values, k, len(values) - k) * factor
        store_partial(values, k, len(values) - k, maximum(minimum(scaled, limit), -limit))

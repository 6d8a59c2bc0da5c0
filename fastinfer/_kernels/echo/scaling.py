"""Block floating point: each signal is divided by a power of two above its peak so far.

So no square overflows in single precision, whatever the caller's units. A scale rises at the
sample that exceeds it, so that the results do not depend on how the signals are split into calls.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.echo import vectors
from fastinfer._kernels.echo.state import (
    ECHO_SPECTRUM,
    FILTER_ROWS,
    FRAMES,
    HEAD_TAPS,
    MAX_SCALE,
    MIN_SCALE,
    NOISE_PSD,
    VARIANCE,
    KernelState,
    Path,
    path_of,
    slot,
)

# Of float32's 24 bits. Converting the history takes time, so a scale rises seldom and far.
_HEADROOM = 2.0**8
_MAX_WEIGHT = 2.0**24  # between scaled signals, more was fitted to rounding


@borrowing
def cover(state: KernelState, far_peak: float, mic_peak: float) -> None:
    """Make the scales cover these magnitudes, and convert the state to the new ones."""
    scalars = state.scalars
    far_scale = _covering_scale(far_peak, scalars.far_scale)
    mic_scale = _covering_scale(mic_peak, scalars.mic_scale)
    if far_scale == scalars.far_scale and mic_scale == scalars.mic_scale:
        return
    far_factor, mic_factor = scalars.far_scale / far_scale, scalars.mic_scale / mic_scale
    scalars.far_scale, scalars.mic_scale = far_scale, mic_scale
    scalars.last_echo *= mic_factor
    scalars.mic_energy *= mic_factor * mic_factor
    scalars.output_energy *= mic_factor * mic_factor
    scalars.excess_energy *= mic_factor * mic_factor
    for index in range(scalars.inputs + 1):
        factor = far_factor if index < scalars.inputs else mic_factor
        state.channels[index].last_sample *= factor
        state.channels[index].dc *= factor
        _convert(state.search_rows[FRAMES + index], factor)
    history = len(state.mic_history)
    first = slot(min(scalars.block, history - 1), history)  # the slots before it are still empty
    _convert(reals(state.far_history[first * scalars.inputs :], 0), far_factor)
    _convert(reals(state.far_spectra[first * scalars.inputs :], 0), far_factor)
    _convert(reals(state.mic_history[first:], 0), mic_factor)
    for count in range(1 + scalars.challenging):
        _convert_path(path_of(state, scalars.in_use ^ count), far_factor, mic_factor)


@borrowing
def _covering_scale(peak: float, scale: float) -> float:
    if peak > scale:
        while scale < _HEADROOM * peak and scale < MAX_SCALE:
            scale *= 2
    return scale


@borrowing
def _convert(values: NDArray[np.float32], factor: float) -> None:
    if factor != 1:
        vectors.multiply(values, factor, math.inf)


@borrowing
def _convert_path(path: Path, far_factor: float, mic_factor: float) -> None:
    """Convert a path as if the two signals had been multiplied by these factors."""
    scalars, _, rows, filters, _, _ = path
    weight_factor = min(mic_factor / max(far_factor, MIN_SCALE), _MAX_WEIGHT)
    scalars.far_energy *= far_factor * far_factor
    scalars.far_peak_energy *= far_factor * far_factor
    scalars.error_level *= mic_factor * mic_factor
    for row in range(ECHO_SPECTRUM, HEAD_TAPS):
        _convert(rows[row], mic_factor if row < NOISE_PSD else mic_factor * mic_factor)
    vectors.multiply(reals(rows[HEAD_TAPS:], 0), weight_factor, _MAX_WEIGHT)
    for entry in range(len(filters)):
        for row in range(FILTER_ROWS):
            factor, limit = weight_factor, _MAX_WEIGHT
            if row == VARIANCE:
                factor, limit = factor * factor, limit * limit
            vectors.multiply(filters[entry, row], factor, limit)

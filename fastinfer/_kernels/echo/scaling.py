"""Block floating point: the far end and the microphone are each divided by a power of two.

It lies above the signal's peak, so no square overflows in single precision, whatever the units.
"""

from typing import Any

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.echo import block, guard, tuning, vectors
from fastinfer._kernels.echo.splice import spliced
from fastinfer._kernels.echo.state import (
    ECHO_SPECTRUM,
    FAST,
    FILTER_ROWS,
    FRAMES,
    HEAD_TAPS,
    MAX_SCALE,
    MIN_SCALE,
    NOISE_PSD,
    VARIANCE,
    WEIGHTS,
    KernelState,
    Path,
    path_of,
    slot,
)

_PRECISION = 2.0**24  # of float32
_HEADROOM = 2.0**8  # converting the history takes time, so a scale rises seldom and far


@spliced
def cover(state: KernelState) -> None:
    """Make the scales cover the signals' ranges, and convert the state to the new ones."""
    scalars, inputs = state.scalars, state.scalars.inputs
    far_factor, mic_factor = _rescale(scalars.far), _rescale(scalars.mic)
    if far_factor * mic_factor < 1:
        guard.convert(scalars.guard, mic_factor)
        for k in range(inputs + 1):
            factor = far_factor if k < inputs else mic_factor
            vectors.multiply(state.search_rows[FRAMES + k], factor)
        history = len(state.mic_history)
        first = slot(min(scalars.block, history - 1), history)  # those before it are still empty
        vectors.multiply(reals(state.far_history[first * inputs :], 0), far_factor)
        vectors.multiply(reals(state.far_spectra[first * inputs :], 0), far_factor)
        vectors.multiply(reals(state.mic_history[first:], 0), mic_factor)
        for count in range(1 + scalars.challenging):
            _convert_path(path_of(state, scalars.in_use ^ count), far_factor, mic_factor)


@borrowing
def _rescale(level: Any) -> float:
    """Fit the scale to the range, and return the factor by which scaled samples change."""
    old, limit = level.scale, tuning.OUTLIER_RATIO * level.peak
    if 0 < limit * _HEADROOM < old / _PRECISION:
        old, level.scale = 0.0, MIN_SCALE  # a forgotten peak set it, and its history is worthless
    if limit > old:
        while level.scale < _HEADROOM * limit and level.scale < MAX_SCALE:
            level.scale *= 2
    return float(old / level.scale)


@borrowing
def _convert_path(path: Path, far_factor: float, mic_factor: float) -> None:
    """Convert a path as if the two signals had been multiplied by these factors."""
    scalars, _, rows, filters, _, _ = path
    gain, energy = min(mic_factor / max(far_factor, MIN_SCALE), _PRECISION), 0.0
    scalars.far_energy *= far_factor * far_factor
    scalars.far_peak_energy *= far_factor * far_factor
    scalars.error_level *= mic_factor * mic_factor
    for row in range(ECHO_SPECTRUM, HEAD_TAPS):
        vectors.multiply(rows[row], mic_factor if row < NOISE_PSD else mic_factor * mic_factor)
    vectors.multiply(reals(rows[HEAD_TAPS:], 0), gain)
    for entry in range(len(filters)):
        for row in range(FILTER_ROWS):
            vectors.multiply(filters[entry, row], gain * gain if row == VARIANCE else gain)
        energy += vectors.energy(filters[entry, WEIGHTS + FAST])
    if scalars.trusted and energy < _PRECISION**-2:  # the echo is lost in the microphone's rounding
        block.clear(path)

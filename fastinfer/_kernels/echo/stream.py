"""Run the canceller over signals of any length and level, with no delay.

The filters work in single precision, whose noise is 130 dB down; the microphone keeps its own.
Both signals are divided by powers of two near their peaks, so that no square overflows, and no
split into calls moves a bit.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import align_frame, flush_subnormals, reals, set_float_mode
from fastinfer._kernels.core.simd import (
    any_lane,
    fma,
    lanes,
    load_partial,
    maximum,
    minimum,
    splat,
    store_partial,
    total,
)
from fastinfer._kernels.echo import fourier, kalman
from fastinfer._kernels.echo.layout import (
    BANK_ROWS,
    BINS,
    DOUBT,
    ECHO,
    ESTIMATE,
    FAR,
    MIC,
    NOISE,
    OFFSETS,
    PREVIOUS,
    STATUS,
    VARIANCE,
    State,
)

_SMALLEST_UNIT, _LARGEST_UNIT = 2.0**-1000, 2.0**1000
_GREATEST_WEIGHT = 2.0**24  # between signals that both peak near 1, more was fitted to noise


def start(bins: int, parts: int, inputs: int, emphasis: float) -> State:
    """Return the state of a canceller that has heard nothing."""
    status = np.zeros(1, STATUS)
    status["inputs"], status["emphasis"] = inputs, emphasis
    status["far_unit"] = status["mic_unit"] = _SMALLEST_UNIT
    status["drift_variance"] = kalman.DRIFT_START
    rows = np.zeros((FAR + 2 * inputs, 2 * bins), np.float32)
    rows[BINS] = np.append(fourier.frequencies(bins), np.arange(bins) / bins)
    history = np.zeros((parts * inputs, 2 * bins), np.float32)
    bank = np.zeros((parts * inputs, BANK_ROWS, 2 * bins), np.float32)
    return State(status, fourier.plan(bins).astype(np.float32), rows, history, bank)


@functools.cache
def canceller(dtype: np.dtype[Any]) -> Callable[..., bool]:
    """Return the kernel. It takes (*state, far, mic, out), with `far` flat, and trusts the types.

    If a sample is not finite it returns False and changes nothing.
    """
    state = [jit.array(np.float32, ndim, writable=True) for ndim in (1, 2, 2, 3)]
    signals = jit.array(dtype), jit.array(dtype), jit.array(dtype, writable=True)

    @jit.kernel(jit.array(STATUS, writable=True), *state, *signals, borrows=True)
    def cancel(
        status: Any, plan: Any, rows: Any, history: Any, bank: Any, far: Any, mic: Any, out: Any
    ) -> bool:
        if not (_is_finite(far) and _is_finite(mic)):
            return False
        align_frame()
        mode = flush_subnormals()
        _cancel(State(status[0], plan, rows, history, bank), far, mic, out)
        set_float_mode(mode)
        return True

    return jit.unchecked(cancel)


@borrowing
def _is_finite(signal: Any) -> bool:
    zeros = splat(signal.dtype.type(0))
    for k in range(0, len(signal), lanes(signal)):
        zeros = fma(load_partial(signal, k, len(signal) - k), 0, zeros)
    return total(zeros) == 0


@borrowing
def _cancel(state: State, far: Any, mic: Any, out: Any) -> None:
    status, _, rows, _, _ = state
    bins, inputs, done = rows.shape[1] >> 1, status.inputs, 0
    while done < len(mic):
        filled = status.filled % bins
        stop = min(done + bins - filled, len(mic))
        # A piece ends where a signal outgrows its unit, so the units rise alike under any split.
        _raise_units(state, far[done * inputs : (done + 1) * inputs], mic[done : done + 1])
        far_count, _ = _within(far[done * inputs : stop * inputs], status.far_unit)
        count, heard = _within(mic[done : done + far_count // inputs], status.mic_unit)
        stop, status.filled, status.heard = done + count, filled + count, status.heard | heard
        _take_in(state, far[done * inputs : stop * inputs], mic[done:stop], bins + filled)
        kalman.estimate(state, filled, filled + count)
        _subtract(state, mic[done:stop], out[done:stop], filled)
        if filled + count == bins:
            kalman.finish(state)
        done = stop


@borrowing
def _take_in(state: State, far: Any, mic: Any, at: int) -> None:
    """Scale the samples and emphasise their high frequencies, which leak less between bins."""
    status, _, rows, _, _ = state
    inputs, emphasis = status.inputs, np.float32(status.emphasis)
    for channel in range(inputs + 1):
        if channel < inputs:
            signal, step, unit, row = far[channel:], inputs, status.far_unit, rows[FAR + channel]
        else:
            signal, step, unit, row = mic, 1, status.mic_unit, rows[MIC]
        last, scale, row = rows[PREVIOUS, channel], 1 / unit, row[at:]
        offset = rows[OFFSETS, (rows.shape[1] >> 1) + channel]  # zero for the microphone
        for n in range(len(mic)):
            sample = np.float32(signal[np.uint64(n * step)] * scale)
            row[n], last = sample - emphasis * last - offset, sample
        rows[PREVIOUS, channel] = last


@borrowing
def _within(signal: Any, unit: float) -> tuple[int, bool]:
    """Count the leading samples that do not outgrow `unit`; tell whether any is not zero."""
    peaks = splat(signal.dtype.type(0))
    for k in range(0, len(signal), lanes(signal)):
        peaks = maximum(abs(load_partial(signal, k, len(signal) - k)), peaks)
    if any_lane(peaks > unit) and unit < _LARGEST_UNIT:
        for count in range(len(signal)):
            if abs(signal[count]) > unit:
                return count, True
    return len(signal), any_lane(peaks > 0)


@borrowing
def _raise_units(state: State, far: Any, mic: Any) -> None:
    status = state.status
    far_unit, mic_unit = _unit(far, status.far_unit), _unit(mic, status.mic_unit)
    if far_unit != status.far_unit or mic_unit != status.mic_unit:
        _rescale(state, status.far_unit / far_unit, status.mic_unit / mic_unit)
        status.far_unit, status.mic_unit = far_unit, mic_unit


@borrowing
def _unit(samples: Any, unit: float) -> float:
    for sample in samples:
        while unit < abs(sample) and unit < _LARGEST_UNIT:
            unit *= 2
    return unit


@borrowing
def _rescale(state: State, far: float, mic: float) -> None:
    """Multiply what is held of the two signals by these factors."""
    status, _, rows, history, bank = state
    ratio = min(mic / max(far, _SMALLEST_UNIT), _GREATEST_WEIGHT)
    status.offset *= mic
    status.echo *= mic
    status.far_energy *= far * far
    status.far_peak *= far * far
    status.mic_energy *= mic * mic
    status.mic_peak *= mic * mic
    status.slow_error *= mic * mic
    status.fast_error *= mic * mic
    status.lead *= mic * mic
    status.gap *= mic * mic
    rows[PREVIOUS, status.inputs] *= mic
    _scale(rows[PREVIOUS][: status.inputs], far, math.inf)
    _scale(reals(history, 0), far, math.inf)
    for row in range(MIC, len(rows)):
        if row in (NOISE, DOUBT):
            _scale(rows[row], mic * mic, math.inf)
        elif row == MIC or ECHO <= row <= ESTIMATE:
            _scale(rows[row], mic, math.inf)
        elif OFFSETS <= row < FAR + status.inputs:
            _scale(rows[row], far, math.inf)
        elif row > FAR:
            _scale(rows[row], ratio, _GREATEST_WEIGHT)
    for j in range(len(bank)):
        for row in range(BANK_ROWS):
            power = 2 if row == VARIANCE else 1
            _scale(bank[j, row], ratio**power, _GREATEST_WEIGHT**power)


@borrowing
def _scale(values: Any, factor: float, limit: float) -> None:
    for k in range(0, len(values), lanes(values)):
        scaled = load_partial(values, k, len(values) - k) * factor
        store_partial(values, k, len(values) - k, maximum(minimum(scaled, limit), -limit))


@borrowing
def _subtract(state: State, mic: Any, out: Any, at: int) -> None:
    """Mix the two estimates, undo the emphasis, and take the result from the microphone."""
    status, _, rows, _, _ = state
    slow, fast = rows[ESTIMATE][at:], rows[ESTIMATE][(rows.shape[1] >> 1) + at :]
    slow_share, fast_share = np.float32(status.slow_share), np.float32(status.fast_share)
    echo, emphasis, unit = np.float32(status.echo), np.float32(status.emphasis), status.mic_unit
    for n in range(len(mic)):
        echo = emphasis * echo + (slow_share * slow[n] + fast_share * fast[n])
        out[n] = mic[n] - echo * unit
    status.echo = echo

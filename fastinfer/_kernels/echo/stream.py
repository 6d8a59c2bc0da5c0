"""The kernel: run the canceller over signals of any length, with no delay.

The filters work in single precision, whose noise is 130 dB down. The microphone keeps its own.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import align_frame, flush_subnormals, set_float_mode
from fastinfer._kernels.core.simd import fma, lanes, load_partial, splat, total
from fastinfer._kernels.echo import block, overlap_save, scaling
from fastinfer._kernels.echo.state import (
    ECHO_ESTIMATE,
    FAR,
    FAR_DC,
    LAST_SAMPLES,
    MIC,
    SCALARS,
    KernelState,
    Signal,
    block_size,
)


@functools.cache
def cancel_kernel(dtype: np.dtype[Any]) -> Callable[..., bool]:
    """Return the kernel for signals of `dtype`. It trusts its arguments' types.

    If a sample is not finite, the kernel returns False and changes nothing.
    """
    state_types = [jit.array(np.float32, ndim, writable=True) for ndim in (1, 2, 2, 3)]
    signal_types = jit.array(dtype), jit.array(dtype), jit.array(dtype, writable=True)

    @jit.kernel(jit.array(SCALARS, writable=True), *state_types, *signal_types, borrows=True)
    def cancel(
        scalars: NDArray[np.void],  # this and the next four are the fields of `KernelState`
        fft_plan: NDArray[np.float32],
        rows: NDArray[np.float32],
        far_spectra: NDArray[np.float32],
        filters: NDArray[np.float32],
        far: Signal,  # (N K,), with the loudspeakers interleaved
        mic: Signal,  # (N,)
        cleaned: Signal,  # (N,), the output
    ) -> bool:
        if not (_is_finite(far) and _is_finite(mic)):
            return False
        align_frame()
        mode = flush_subnormals()
        _cancel(KernelState(scalars[0], fft_plan, rows, far_spectra, filters), far, mic, cleaned)
        set_float_mode(mode)
        return True

    return jit.unchecked(cancel)


@borrowing
def _is_finite(signal: Signal) -> bool:
    """Test sum 0 x, which is NaN if any x is NaN or infinite."""
    zeros = splat(signal.dtype.type(0))
    for n in range(0, len(signal), lanes(signal)):
        zeros = fma(load_partial(signal, n, len(signal) - n), 0, zeros)
    return total(zeros) == 0


@borrowing
def _cancel(state: KernelState, far: Signal, mic: Signal, cleaned: Signal) -> None:
    """Work in segments that end with the call, with a block, or where a scale must rise."""
    scalars, size = state.scalars, block_size(state)
    inputs, start = scalars.inputs, 0
    while start < len(mic):
        filled = scalars.filled % size
        limit = min(start + size - filled, len(mic))
        far_left, mic_left = far[start * inputs : limit * inputs], mic[start:limit]
        scaling.raise_scales(state, far_left[:inputs], mic_left[:1])
        far_count, _ = scaling.count_within(far_left, scalars.far_scale)
        count, nonzero = scaling.count_within(mic_left[: far_count // inputs], scalars.mic_scale)
        scalars.filled = filled + count
        scalars.mic_active |= nonzero

        _pre_emphasise(state, far_left[: count * inputs], mic_left[:count], filled)
        overlap_save.estimate_echo(state, filled, filled + count)
        _subtract_echo(state, mic_left[:count], cleaned[start : start + count], filled)
        if filled + count == size:
            block.finish(state)
        start += count


@borrowing
def _pre_emphasise(state: KernelState, far: Signal, mic: Signal, position: int) -> None:
    """Scale the samples, filter them by 1 - a / z, and store them from `position` of the block.

    The filter flattens the spectrum of speech, so that its low bins leak less into the high ones.
    """
    scalars, rows, size = state.scalars, state.rows, block_size(state)
    inputs, pre_emphasis = scalars.inputs, np.float32(scalars.pre_emphasis)
    for channel in range(inputs + 1):
        if channel < inputs:
            signal, stride, scale, row = far[channel:], inputs, scalars.far_scale, FAR + channel
        else:
            signal, stride, scale, row = mic, 1, scalars.mic_scale, MIC
        target, factor = rows[row][size + position :], 1 / scale
        last = rows[LAST_SAMPLES, channel]
        dc = rows[FAR_DC, size + channel]  # zero for the microphone
        for n in range(len(mic)):
            sample = np.float32(signal[np.uint64(n * stride)] * factor)
            target[n] = sample - pre_emphasis * last - dc
            last = sample
        rows[LAST_SAMPLES, channel] = last


@borrowing
def _subtract_echo(state: KernelState, mic: Signal, cleaned: Signal, position: int) -> None:
    """Mix the two estimates from `position` of the block, de-emphasise them, and subtract."""
    scalars, estimates = state.scalars, state.rows[ECHO_ESTIMATE]
    slow, fast = estimates[position:], estimates[block_size(state) + position :]
    slow_share, fast_share = np.float32(scalars.slow_share), np.float32(scalars.fast_share)
    pre_emphasis, scale = np.float32(scalars.pre_emphasis), scalars.mic_scale
    echo = np.float32(scalars.last_echo)
    for n in range(len(mic)):
        echo = pre_emphasis * echo + (slow_share * slow[n] + fast_share * fast[n])
        cleaned[n] = mic[n] - echo * scale
    scalars.last_echo = echo

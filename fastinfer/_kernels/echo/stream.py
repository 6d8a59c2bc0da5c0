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
from fastinfer._kernels.echo import block, challenger, intake, output, overlap_save, search, tuning
from fastinfer._kernels.echo.splice import spliced
from fastinfer._kernels.echo.state import CHANNEL, PATH, STREAM, KernelState, Signal, path_of


@functools.cache
def cancel_kernel(dtype: np.dtype[Any]) -> Callable[..., bool]:
    """Return the kernel for signals of `dtype`. It trusts its arguments' types.

    If a sample is not finite, the kernel returns False and changes nothing.
    """
    records = [jit.array(record, writable=True) for record in (STREAM, CHANNEL, PATH)]
    arrays = [jit.array(np.float32, ndim, writable=True) for ndim in (1, 3, 4, 2, 2, 2, 1, 2)]
    signals = jit.array(dtype), jit.array(dtype), jit.array(dtype, writable=True)

    @jit.kernel(*records, *arrays, *signals, borrows=True)
    def cancel(
        scalars: NDArray[np.void],  # this and the next ten are the fields of `KernelState`
        channels: NDArray[np.void],
        path_scalars: NDArray[np.void],
        fft_plan: NDArray[np.float32],
        path_rows: NDArray[np.float32],
        path_filters: NDArray[np.float32],
        far_history: NDArray[np.float32],
        far_spectra: NDArray[np.float32],
        mic_history: NDArray[np.float32],
        search_plan: NDArray[np.float32],
        search_rows: NDArray[np.float32],
        far: Signal,  # (N K,), with the loudspeakers interleaved
        mic: Signal,  # (N,)
        cleaned: Signal,  # (N,), the output
    ) -> bool:
        if not (_is_finite(far) and _is_finite(mic)):
            return False
        align_frame()
        mode = flush_subnormals()
        state = KernelState(
            scalars[0], channels, path_scalars, fft_plan, path_rows, path_filters,
            far_history, far_spectra, mic_history, search_plan, search_rows,
        )  # fmt: skip
        start = 0
        while start < len(mic):
            start += _cancel_segment(state, far, mic, cleaned, start)
            if state.scalars.filled == mic_history.shape[1]:
                _finish_block(state)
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


@spliced
def _cancel_segment(
    state: KernelState, far: Signal, mic: Signal, cleaned: Signal, start: int
) -> int:
    """Go on to the end of the call or the block, or until a scale must rise. Return how far."""
    scalars, inputs = state.scalars, state.scalars.inputs
    stop = min(start + state.mic_history.shape[1] - scalars.filled, len(mic))
    count = intake.take(state, far[start * inputs : stop * inputs], mic[start:stop])
    path, stop = path_of(state, scalars.in_use), start + count
    overlap_save.estimate_echo(path, scalars.filled, scalars.filled + count)
    output.subtract_echo(state, path, mic[start:stop], cleaned[start:stop])
    scalars.filled += count
    return count


@spliced
def _finish_block(state: KernelState) -> None:
    """Let the path in use adapt to the block, a challenger to several, and the search go on."""
    scalars = state.scalars
    intake.finish_block(state)
    lag = search.advance(state, state.path_scalars[scalars.in_use])
    if lag >= 0:
        challenger.consider(state, lag)
    # One full constraint a turn bounds the time that any block takes.
    for turn in range(1 + scalars.challenging * tuning.FULL_CONSTRAINT_PERIOD):
        path = path_of(state, scalars.in_use ^ (turn > 0))
        if path.scalars.block == scalars.block:
            break
        if turn:
            overlap_save.estimate_echo(path, 0, state.mic_history.shape[1])
        block.finish(state, path)
    challenger.judge(state)
    scalars.echo_found |= state.path_scalars[scalars.in_use].trusted

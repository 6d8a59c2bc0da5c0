"""The kernel: run the canceller over signals of any length, with no delay.

The filters work in single precision, whose noise is 130 dB down. The microphone keeps its own.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import align_frame, flush_subnormals, set_float_mode
from fastinfer._kernels.core.simd import fma, lanes, load_partial, splat, total
from fastinfer._kernels.echo import (
    block,
    challenger,
    guard,
    intake,
    mixer,
    overlap_save,
    scaling,
    search,
    tuning,
)
from fastinfer._kernels.echo.splice import spliced
from fastinfer._kernels.echo.state import MIXED_ECHO, KernelState, Signal, initial, path_of


@functools.cache
def cancel_kernel(dtype: np.dtype[Any]) -> Callable[..., bool]:
    """Return the kernel for signals of `dtype`. It trusts its arguments' types.

    `far` is (N K,), with the loudspeakers interleaved, and `cleaned` is the output. If a sample is
    not finite, the kernel returns False and changes nothing.
    """
    state_type = jit.type_of(initial(8_000, 1, 0, 1))
    signals = jit.array(dtype), jit.array(dtype), jit.array(dtype, writable=True)

    @jit.kernel(state_type, *signals, borrows=True)
    def cancel(arrays: KernelState, far: Signal, mic: Signal, cleaned: Signal) -> bool:
        if not (_is_finite(far) and _is_finite(mic)):
            return False
        align_frame()
        mode = flush_subnormals()
        state = KernelState(arrays.scalars[0], *arrays[1:])
        start, size = 0, state.mic_history.shape[1]
        while start < len(mic):
            stop = min(start + size - state.scalars.filled, len(mic))
            played = far[start * state.scalars.inputs :]
            _cancel_segment(state, played, mic[start:stop], cleaned[start:stop])
            start = stop
            if state.scalars.filled == size:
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
def _cancel_segment(state: KernelState, far: Signal, mic: Signal, cleaned: Signal) -> None:
    """Take samples that do not pass the end of the block."""
    scalars, size = state.scalars, state.mic_history.shape[1]
    path, start, stop = path_of(state, scalars.in_use), scalars.filled, scalars.filled + len(mic)
    intake.take(state, far, mic)
    if path.scalars.trusted:
        intake.condition(state, start, stop)
        overlap_save.estimate_echo(path, start, stop)
    mixer.mix_estimates(path)
    echo = path.rows[MIXED_ECHO][start:]
    guard.subtract(scalars.guard, size, mic, echo, scalars.mic.scale, scalars.pre_emphasis, cleaned)
    scalars.filled = stop


@spliced
def _finish_block(state: KernelState) -> None:
    """Let the path in use adapt to the block, a challenger to several, and the search go on."""
    scalars, size = state.scalars, state.mic_history.shape[1]
    in_use = state.path_scalars[scalars.in_use]
    muted = intake.follow_ranges(state, in_use.trusted)
    scaling.cover(state)
    if not in_use.trusted:
        intake.condition(state, 0, size)
    intake.finish_block(state, muted)
    lag = search.advance(state, in_use)
    if lag >= 0:
        challenger.consider(state, lag)
    for turn in range(1 + scalars.challenging * tuning.REPLAY_SPEED):
        path = path_of(state, scalars.in_use ^ (turn > 0))
        if path.scalars.block == scalars.block:
            break
        if turn or not in_use.trusted:
            overlap_save.estimate_echo(path, 0, size)
        block.finish(state, path)
    challenger.judge(state)

"""The kernel that suppresses the echo which the filters leave, by a Wiener gain in each bin.

Frames of 4B samples, overlapped by half, give the spectra E of the canceller's output and Y of
what it subtracted. The residual's power is R = leakage * (the decaying peak of |Y|^2). The leakage
tracks the median of its ratio to |E|^2, by steps that fade where the near end is the louder. The
near end's power S is decision-directed (Ephraim and Malah, 1984), and the gain is S / (S + R).

Only the part that the gain removes is synthesised, so without an echo no bit changes.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit
from fastinfer._kernels.core.machine import flush_subnormals, set_float_mode
from fastinfer._kernels.core.simd import fma, lanes, load, maximum, minimum, store
from fastinfer._kernels.echo import fft, guard, tuning
from fastinfer._kernels.echo.splice import spliced
from fastinfer._kernels.echo.state import (
    GUARD,
    MIN_SCALE,
    TINY,
    Row,
    Signal,
    fft_plan_for,
    load_pair,
    sine_window,
    store_pair,
    zeros,
)

# The rows of `samples`, of two hops each, in the caller's units.
ERROR, MIC = 0, 1  # the last hop | this hop
OUTPUT = 2  # the hop that is being given out | what is to be taken from the next
WINDOW = 3
# The rows of `powers`, in the square of `unit`.
ECHO_PEAK, NEAR_POWER, LEAKAGE = range(3)

SCALARS = np.dtype([("filled", np.int64), ("unit", np.float64), ("guard", GUARD)])
_MEMORY = tuning.SUPPRESSOR_MEMORY


class SuppressorState(NamedTuple):
    scalars: NDArray[np.void]  # one record of `SCALARS`
    samples: NDArray[np.float64]  # (4, 4B)
    powers: NDArray[np.float32]  # (3, 2B)
    spectra: NDArray[np.float32]  # (2, 4B): scratch for E and Y
    fft_plan: NDArray[np.float32]


def initial(block_size: int) -> SuppressorState:
    hop = 2 * block_size
    samples, powers = np.zeros((4, 2 * hop)), zeros(3, hop)
    samples[WINDOW], powers[LEAKAGE] = sine_window(2 * hop), 1
    return SuppressorState(
        np.zeros(1, SCALARS), samples, powers, zeros(2, 2 * hop), fft_plan_for(hop)
    )


@functools.cache
def suppress_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return the kernel, which changes `cleaned` in place and delays it by a frame."""
    signals = jit.array(dtype), jit.array(dtype, writable=True)

    @jit.kernel(jit.type_of(initial(32)), *signals, borrows=True)
    def suppress(state: SuppressorState, mic: Signal, cleaned: Signal) -> None:
        scalars, samples, hop = state.scalars[0], state.samples, state.powers.shape[1]
        mode = flush_subnormals()
        for n in range(len(mic)):
            at = scalars.filled
            samples[ERROR, hop + at], samples[MIC, hop + at] = cleaned[n], mic[n]
            cleaned[n] = samples[OUTPUT, at]
            scalars.filled = at + 1
            if at + 1 == hop:
                scalars.filled = 0
                _finish_hop(state)
        set_float_mode(mode)

    return jit.unchecked(suppress)


@spliced
def _finish_hop(state: SuppressorState) -> None:
    """Turn the frame into the next hop of output. The unit follows the peak."""
    records, samples, powers, spectra, fft_plan = state
    scalars = records[0]
    hop, window, error, mic = powers.shape[1], samples[WINDOW], samples[ERROR], samples[MIC]
    unit = max(scalars.unit * math.sqrt(_MEMORY), MIN_SCALE)
    for n in range(2 * hop):
        unit = max(unit, max(abs(error[n]), abs(mic[n])))
    change, scalars.unit = scalars.unit / unit, unit
    residual, echo = spectra[0], spectra[1]
    for n in range(2 * hop):
        residual[n] = error[n] * (1 / unit) * window[n]
        echo[n] = (mic[n] - error[n]) * (1 / unit) * window[n]
    fft.forward(fft_plan, spectra, spectra)
    _keep_residual(powers, residual, echo, _MEMORY * change * change)
    fft.inverse(fft_plan, residual, residual)
    for n in range(hop):
        taken = mic[n] - error[n] + samples[OUTPUT, hop + n]
        echo[n] = taken * (1 / unit) + residual[n] * window[n] * (1 / hop)
        samples[OUTPUT, hop + n] = residual[hop + n] * window[hop + n] * (unit / hop)
    # A gain smears each sound over its frame, also into what was silence.
    guard.convert(scalars.guard, change)
    guard.subtract(scalars.guard, hop // 2, mic[:hop], echo, unit, 0.0, samples[OUTPUT])
    for n in range(hop):
        error[n], mic[n] = error[hop + n], mic[hop + n]


@jit.borrowing
def _keep_residual(powers: NDArray[np.float32], errors: Row, echoes: Row, decay: float) -> None:
    """Multiply E by 1 - gain. `decay` is the memory, times the change of unit."""
    for k in range(0, powers.shape[1], lanes(powers)):
        (er, ei), (yr, yi) = load_pair(errors, k), load_pair(echoes, k)
        error, echo = fma(er, er, ei * ei), fma(yr, yr, yi * yi)
        peak = maximum(echo, load(powers[ECHO_PEAK], k) * decay)
        leakage = load(powers[LEAKAGE], k)
        median = leakage * peak
        step = echo / (peak + error + TINY) * (error - median) / (error + median + TINY)
        leakage = leakage * fma(step, 2 * tuning.SYLLABLE_RATE, 1)  # a hop is two blocks
        residual = median * tuning.OVERESTIMATE
        near = load(powers[NEAR_POWER], k) * decay + maximum(error - residual, 0) * (1 - _MEMORY)
        share = residual / (near + residual + TINY)
        store(powers[ECHO_PEAK], k, peak)
        store(powers[LEAKAGE], k, minimum(maximum(leakage, tuning.MIN_LEAKAGE), 1))
        store(powers[NEAR_POWER], k, (1 - share) * (1 - share) * error)
        store_pair(errors, k, er * share, ei * share)

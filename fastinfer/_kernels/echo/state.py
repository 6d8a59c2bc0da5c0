"""Where the kernel keeps what. `logical_state` converts this layout to and from named arrays.

The arrays are made of float32 rows of 2B numbers, so that few arguments cross from Python on each
call. A row has two halves: two blocks of a signal, the real and imaginary parts of a spectrum (in
the order of `fft`), or a real quantity of the slow filter and of the fast one.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, load, store
from fastinfer._kernels.core.workspace import aligned_copy
from fastinfer._kernels.echo import fft, tuning

Row: TypeAlias = NDArray[np.float32]  # (2B,)
Signal: TypeAlias = NDArray[Any]  # 1-D, in the caller's dtype and units
Pair: TypeAlias = tuple[Lanes, Lanes]  # a vector from each half of a row

SLOW, FAST = 0, 1
MIN_SCALE, MAX_SCALE = 2.0**-1000, 2.0**1000

# The rows of `KernelState.rows`, grouped by unit for `scaling`. "a | b" gives the two halves.
# "Two rows" are at NAME + SLOW and NAME + FAST.
TABLES = 0  # each bin's frequency in radians a sample | the ramp n / B
LAST_SAMPLES = 1  # before pre-emphasis: one for each loudspeaker, then the microphone's
# Scratch, which no block leaves to the next:
ERROR = 2  # two rows: zeros | microphone minus estimate
ERROR_SPECTRUM = 4  # two rows: E
INNOVATION_PSD = 6  # S before its floor, slow | fast
WEIGHTED_ERROR = 7  # two rows: E / S
VARIANCE_STEP = 9  # tuning.VARIANCE_REDUCTION / S, slow | fast
TRANSITION = 10  # two rows: A
# In the microphone's unit:
MIC = 12  # unused | this block, pre-emphasised
ECHO_SPECTRUM = 13  # two rows: Y, which lacks partition 0 until the block is whole
TAIL_ECHO = 15  # two rows: unused | B times this block's echo through partitions 1 to P - 1
ECHO_ESTIMATE = 17  # this block's whole echo, slow | fast
# In the square of that unit:
NOISE_PSD = 18  # smoothed |E|^2, slow | fast
RESIDUAL_PSD = 19  # sum V |X|^2, slow | fast; it too lacks partition 0 until the block is whole
# In the far end's unit:
FAR_DC = 20  # each loudspeaker's mean after pre-emphasis | the part of it that is removed
FAR = 21  # K rows: the previous block | this block, pre-emphasised
# K more rows follow; see `head_taps`.

# The rows of each entry of `KernelState.filters`.
WEIGHTS = 0  # two rows: W
VARIANCE = 2  # V, slow | fast
FILTER_ROWS = 3

# Energies are sums of squares over a block, of signals that are scaled and pre-emphasised.
SCALARS = np.dtype(
    [
        ("inputs", np.int64),  # K
        ("ring_start", np.int64),  # see `ring_row`
        ("filled", np.int64),  # samples of this block so far; 0 and B both start a new one
        ("blocks_adapted", np.int64),
        ("mic_active", np.int64),  # whether this block of the microphone has a nonzero sample
        ("pre_emphasis", np.float64),  # a, in the filter 1 - a / z that both signals pass through
        ("far_scale", np.float64),  # powers of two by which the signals are divided
        ("mic_scale", np.float64),
        ("mic_dc", np.float64),
        ("last_echo", np.float64),  # the state of the de-emphasis filter
        ("far_energy", np.float64),  # averaged over about P blocks
        ("mic_energy", np.float64),
        ("far_peak_energy", np.float64),  # the slowly decaying peaks of those averages
        ("mic_peak_energy", np.float64),
        ("slow_error_energy", np.float64),  # smoothed
        ("fast_error_energy", np.float64),
        ("mix_numerator", np.float64),  # see `mixer`
        ("mix_denominator", np.float64),
        ("echo_evidence", np.float64),
        ("slow_share", np.float64),  # what the output takes of each filter's estimate
        ("fast_share", np.float64),
        ("drift", np.float64),  # of the clocks, in samples a sample
        ("drift_variance", np.float64),
    ]
)


class KernelState(NamedTuple):
    """All that the kernel reads and writes. Entry p K + k is partition p of loudspeaker k."""

    scalars: Any  # `SCALARS`: an array of one record in Python, the record itself in the kernel
    fft_plan: NDArray[np.float32]
    rows: NDArray[np.float32]  # (FAR + 2K, 2B)
    far_spectra: NDArray[np.float32]  # (P K, 2B), a ring
    filters: NDArray[np.float32]  # (P K, FILTER_ROWS, 2B)


def initial(size: int, partitions: int, inputs: int, pre_emphasis: float) -> KernelState:
    """Return the state of a canceller with blocks of `size` that has had no samples."""
    scalars = np.zeros(1, SCALARS)
    scalars["inputs"] = inputs
    scalars["pre_emphasis"] = pre_emphasis
    scalars["far_scale"] = scalars["mic_scale"] = MIN_SCALE
    scalars["drift_variance"] = tuning.DRIFT_PRIOR_VARIANCE
    rows = np.zeros((FAR + 2 * inputs, 2 * size), np.float32)
    rows[TABLES] = np.append(fft.frequencies(size), np.arange(size) / size)
    far_spectra = np.zeros((partitions * inputs, 2 * size), np.float32)
    filters = np.zeros((partitions * inputs, FILTER_ROWS, 2 * size), np.float32)
    fft_plan = fft.make_plan(size).astype(np.float32)
    return copied(KernelState(scalars, fft_plan, rows, far_spectra, filters))


def copied(state: KernelState) -> KernelState:
    """Return a copy whose arrays start on a cache line."""
    return KernelState(state.scalars.copy(), *map(aligned_copy, state[1:]))


@borrowing
def block_size(state: KernelState) -> int:
    """Return B, which is also the number of bins."""
    return int(state.rows.shape[1] >> 1)


@borrowing
def partition_count(state: KernelState) -> int:
    return int(len(state.filters) // state.scalars.inputs)


@borrowing
def ring_row(state: KernelState, entry: int) -> int:
    """Return the row of `far_spectra` that this entry of `filters` multiplies in this block."""
    row: int = state.scalars.ring_start + entry
    return row - len(state.far_spectra) if row >= len(state.far_spectra) else row


@borrowing
def head_taps(inputs: int, speaker: int) -> int:
    """Return the row of `rows` that holds a loudspeaker's first B taps, slow | fast."""
    return FAR + inputs + speaker


@borrowing
def load_pair(row: Row, k: int) -> Pair:
    return load(row, k), load(row, (len(row) >> 1) + k)


@borrowing
def store_pair(row: Row, k: int, first: Lanes, second: Lanes) -> None:
    store(row, k, first)
    store(row, (len(row) >> 1) + k, second)

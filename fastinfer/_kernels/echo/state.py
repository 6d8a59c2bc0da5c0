"""Where the kernel keeps what. `logical_state` converts this layout to and from named arrays.

The arrays are made of float32 rows of 2B numbers, so that few arguments cross from Python on each
call. A row has two halves: two blocks of a signal, the real and imaginary parts of a spectrum (in
the order of `fft`), or a real quantity of the slow filter and of the fast one.
"""

import functools
import math
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, load, store
from fastinfer._kernels.core.workspace import aligned_copy, aligned_zeros
from fastinfer._kernels.echo import fft, tuning
from fastinfer._kernels.echo.splice import spliced

Row: TypeAlias = NDArray[np.float32]  # (2B,)
Signal: TypeAlias = NDArray[Any]  # 1-D, in the caller's dtype and units
Pair: TypeAlias = tuple[Lanes, Lanes]  # a vector from each half of a row
Arrays = TypeVar("Arrays", bound=tuple[Any, ...])

SLOW, FAST = 0, 1
MIN_SCALE, MAX_SCALE = 2.0**-1000, 2.0**1020
TINY = 1e-28  # keeps 0 / 0 out of silence; float32 can still divide by it

# The rows of `Path.rows`, grouped by unit for `scaling`. "a | b" gives the two halves.
# "Two rows" are at NAME + SLOW and NAME + FAST.
TABLES = 0  # each bin's frequency in radians a sample | the ramp n / B
# Scratch, which no block leaves to the next:
ERROR = 1  # two rows: zeros | microphone minus estimate
MIXED_ECHO = ERROR  # until the block ends: what the output takes | unused
ERROR_SPECTRUM = 3  # two rows: E
INNOVATION_PSD = 5  # S before its floor, slow | fast
WEIGHTED_ERROR = 6  # two rows: E / S
VARIANCE_STEP = 8  # b / S, slow | fast
TRANSITION = 9  # two rows: A
# In the microphone's unit:
ECHO_SPECTRUM = 11  # two rows: Y, which lacks partition 0 until the block is whole
TAIL_ECHO = 13  # two rows: unused | B times this block's echo through partitions 1 to P - 1
ECHO_ESTIMATE = 15  # this block's whole echo, slow | fast
# In the square of that unit:
NOISE_PSD = 16  # smoothed |E|^2, slow | fast
RESIDUAL_PSD = 17  # sum V |X|^2, slow | fast; it too lacks partition 0 until the block is whole
# In the unit of the weights:
HEAD_TAPS = 18  # K rows: a loudspeaker's first B taps, slow | fast

# The rows of each entry of `Path.filters`.
WEIGHTS = 0  # two rows: W
VARIANCE = 2  # V, slow | fast
FILTER_ROWS = 3

HOP = tuning.SEARCH_BLOCK * tuning.SEARCH_HOP_BLOCKS  # of the search's frames, in its samples
# The rows of `KernelState.search_rows`, of 2 HOP numbers. L is the number of hops searched.
WINDOW, SCRATCH, MIC_SPECTRUM = range(3)
FRAMES = 3  # K + 1 rows: the last hop | this hop, of each loudspeaker and then the microphone
# L K rows of cross-spectra follow, and then a ring of L K whitened far-end spectra.


# The range of the far end or of the microphone, in the caller's units. See `intake`.
LEVEL = np.dtype(
    [
        ("scale", np.float64),  # the power of two by which the signal is divided
        ("peak", np.float64),  # the greatest distance from the offset so far, without outliers
        ("quiet_blocks", np.int64),  # for which the signal has stayed far below the peak
    ]
)
CHANNEL = np.dtype([("offset", np.float64), ("blocks_averaged", np.int64)])
# From here on, energies are sums of squares of scaled signals.
GUARD = np.dtype(
    [
        ("echo", np.float32),  # the last estimate
        ("balance", np.float32),  # savings if positive
        ("lowest", np.float32),  # the deepest debt, decaying
        ("mic_energy", np.float32),  # these three have ever longer memories
        ("output_energy", np.float32),
        ("level", np.float32),  # the microphone's again
    ]
)
STREAM = np.dtype(
    [
        ("inputs", np.int64),  # K
        ("max_delay", np.int64),  # in blocks
        ("block", np.int64),  # the number of whole blocks so far
        ("filled", np.int64),  # samples of this block so far
        ("pre_emphasis", np.float64),  # a, in the filter 1 - a / z that all signals pass through
        ("far", LEVEL),
        ("mic", LEVEL),
        ("guard", GUARD),
        # See `search`.
        ("searching", np.int64),  # whether this hop is added to the cross-spectra
        ("scanning", np.int64),  # and whether their correlations are looked at
        ("peak_lag", np.int64),  # the highest so far in this scan, in blocks
        ("peak_power", np.float64),
        ("power_sum", np.float64),
        ("lags_summed", np.int64),
        # See `challenger`.
        ("in_use", np.int64),  # which of the two paths
        ("challenging", np.int64),  # whether the other one is running
        ("tried_block", np.int64),
    ]
)
PATH = np.dtype(
    [
        ("inputs", np.int64),  # K
        ("ring_start", np.int64),  # see `ring_row`
        ("block", np.int64),  # the block of the microphone that it works on
        ("delay", np.int64),  # of partition 0, in blocks
        ("onset", np.int64),  # the partition in which the echo starts; -1 while unknown
        ("blocks_adapted", np.int64),
        ("far_energy", np.float64),  # averaged over about P blocks
        ("far_peak_energy", np.float64),  # the slowly decaying peak of that average
        ("error_level", np.float64),  # the better filter's error energy, averaged over seconds
        ("drift", np.float64),  # of the clocks, in samples a sample
        ("drift_variance", np.float64),
        # See `mixer`.
        ("fast_advantage", np.float64),
        ("mix_numerator", np.float64),
        ("mix_denominator", np.float64),
        ("mix", np.float64),
        ("score", np.float64),
        ("confirmed", np.int64),  # whether the search has seen an echo in the tail
        ("trusted", np.int64),
        ("muted", np.int64),  # whether the microphone was, in the last block
    ]
)


class KernelState(NamedTuple):
    """All that the kernel reads and writes. The history holds H blocks; see `slot`."""

    scalars: Any  # `STREAM`: an array of one record in Python, the record itself in the kernel
    channels: Any  # (K + 1,) of `CHANNEL`; the microphone's is last
    path_scalars: Any  # (2,) of `PATH`
    raw: NDArray[np.float64]  # (K + 1, 1 + B): the caller's last sample, then this block's
    fft_plan: NDArray[np.float32]
    path_rows: NDArray[np.float32]  # (2, HEAD_TAPS + K, 2B)
    path_filters: NDArray[np.float32]  # (2, P K, FILTER_ROWS, 2B)
    far_history: NDArray[np.float32]  # (H K, 2B): the block before | the block
    far_spectra: NDArray[np.float32]  # (H K, 2B): X of those rows
    mic_history: NDArray[np.float32]  # (H, B)
    search_plan: NDArray[np.float32]
    search_rows: NDArray[np.float32]


class Path(NamedTuple):
    """One estimate of the echo path. Entry p K + k is partition p of loudspeaker k."""

    scalars: Any  # a `PATH` record
    fft_plan: NDArray[np.float32]
    rows: NDArray[np.float32]
    filters: NDArray[np.float32]
    far_history: NDArray[np.float32]
    far_spectra: NDArray[np.float32]


def block_size_at(sample_rate: float) -> int:
    """Return B."""
    return 1 << round(math.log2(sample_rate * tuning.BLOCK_SECONDS))


def initial(sample_rate: float, tail_ms: float, max_delay_ms: float, inputs: int) -> KernelState:
    """Return the state of a canceller that has had no samples."""
    size = block_size_at(sample_rate)
    partitions, max_delay = (
        math.ceil(sample_rate * ms / 1000 / size) for ms in (tail_ms, max_delay_ms)
    )
    partitions = max(partitions, 1)
    history = tuning.REPLAY_BLOCKS + max_delay + partitions + 2
    hops = math.ceil(max(max_delay, partitions) / tuning.SEARCH_HOP_BLOCKS + 0.5)
    state = KernelState(
        np.zeros(1, STREAM),
        np.zeros(inputs + 1, CHANNEL),
        np.zeros(2, PATH),
        np.zeros((inputs + 1, 1 + size)),
        fft_plan_for(size),
        zeros(2, HEAD_TAPS + inputs, 2 * size),
        zeros(2, partitions * inputs, FILTER_ROWS, 2 * size),
        zeros(history * inputs, 2 * size),
        zeros(history * inputs, 2 * size),
        zeros(history, size),
        fft_plan_for(HOP),
        zeros(FRAMES + inputs + 1 + 2 * hops * inputs, 2 * HOP),
    )
    scalars, paths = state.scalars, state.path_scalars
    scalars["inputs"] = paths["inputs"] = inputs
    scalars["max_delay"] = max_delay
    scalars["pre_emphasis"] = math.exp(-tuning.PRE_EMPHASIS_DECAY / sample_rate)
    scalars["far"]["scale"] = scalars["mic"]["scale"] = MIN_SCALE
    scalars["tried_block"] = -history
    paths["ring_start"] = (history - 1) * inputs
    paths["onset"] = -1
    paths["drift_variance"] = tuning.DRIFT_PRIOR_VARIANCE
    state.path_rows[:, TABLES] = np.append(fft.frequencies(size), np.arange(size) / size)
    state.search_rows[WINDOW] = sine_window(2 * HOP) ** 2
    return state


def zeros(*shape: int) -> NDArray[np.float32]:
    """Return an array that starts on a cache line."""
    return aligned_zeros(math.prod(shape), np.float32).reshape(shape)


@functools.cache
def sine_window(length: int) -> NDArray[np.float64]:
    """Return the window whose square is Hann's, and sums to 1 when overlapped by half."""
    return np.sin(np.pi * (np.arange(length) + 0.5) / length)


def fft_plan_for(bins: int) -> NDArray[np.float32]:
    """Return a plan of one's own; it holds scratch."""
    return aligned_copy(fft.make_plan(bins))


def copied(state: Arrays) -> Arrays:
    """Return a copy of a named tuple of arrays, which start on a cache line."""
    return type(state)(*(x.copy() if x.dtype.names else aligned_copy(x) for x in state))


@spliced
def path_of(state: KernelState, index: int) -> Path:
    return Path(
        state.path_scalars[index],
        state.fft_plan,
        state.path_rows[index],
        state.path_filters[index],
        state.far_history,
        state.far_spectra,
    )


@borrowing
def slot(block: int, length: int) -> int:
    """Return a block's place in a ring of `length` blocks. Older blocks come after it."""
    return length - 1 - block % length


@borrowing
def seek(path: Path) -> None:
    """Point `ring_row` at the far end that goes with the path's block and delay."""
    scalars = path.scalars
    history = len(path.far_spectra) // scalars.inputs
    scalars.ring_start = slot(scalars.block - scalars.delay, history) * scalars.inputs


@borrowing
def ring_row(path: Path, entry: int) -> int:
    """Return the row of `far_spectra` that this entry of `filters` multiplies in this block."""
    row: int = path.scalars.ring_start + entry
    return row - len(path.far_spectra) if row >= len(path.far_spectra) else row


@borrowing
def block_size(path: Path) -> int:
    """Return B, which is also the number of bins."""
    return int(path.rows.shape[1] >> 1)


@borrowing
def partition_count(path: Path) -> int:
    return int(len(path.filters) // path.scalars.inputs)


@borrowing
def load_pair(row: Row, k: int) -> Pair:
    return load(row, k), load(row, (len(row) >> 1) + k)


@borrowing
def store_pair(row: Row, k: int, first: Lanes, second: Lanes) -> None:
    store(row, k, first)
    store(row, (len(row) >> 1) + k, second)

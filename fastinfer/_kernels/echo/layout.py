"""Where the canceller keeps what, shared by Python and the kernels.

Arrays are float32 rows of 2B numbers, where B is the block length: two blocks of a signal, a
spectrum (see `fourier`), or B numbers for the slow filter and then B for the fast one.
"""

from typing import Any, NamedTuple

import numpy as np

SLOW, FAST = 0, 1

# The rows of `rows`. Where a comment says "each", the two filters have a row each.
MIC = 0  # the emphasised block, in the second half
PREVIOUS = 1  # the last sample of each loudspeaker, then that of the microphone
BINS = 2  # their frequencies, then the ramp n / B
NOISE = 3  # the error's smoothed power
DOUBT = 4  # the power of the echo that the filter expects to miss
ECHO = 5  # each: the echo's spectrum; until the block is whole, without the first partition
TAIL = 7  # each: B times the echo of the later partitions, in the second half
ESTIMATE = 9  # the whole echo, by the slow filter and by the fast one
ERROR = 10  # each: the error's spectrum
TURN = 12  # each: what the update multiplies W by
SHRINK = 14  # learning / S
OFFSETS = 15  # the mean of each emphasised loudspeaker; in the second half, what is taken from it
FAR = 16  # for each loudspeaker: the last block and this one, emphasised
# Then, for each loudspeaker, the taps of the first partition of the two filters.

# The rows of ``bank[j]``, where j = partition * loudspeakers + loudspeaker.
WEIGHTS = 0  # each
VARIANCE = 2
BANK_ROWS = 3

STATUS = np.dtype(
    [
        ("inputs", np.int64),
        ("filled", np.int64),  # samples into the block
        ("blocks", np.int64),  # blocks learned from
        ("newest", np.int64),  # the row of `history` that holds this block of loudspeaker 0
        ("emphasis", np.float64),  # both signals pass through 1 - emphasis / z
        ("far_unit", np.float64),  # powers of two by which the signals are divided
        ("mic_unit", np.float64),
        ("heard", np.int64),  # whether the microphone has left zero in this block
        ("offset", np.float64),  # the microphone's own DC
        ("echo", np.float64),  # the last sample of the estimate
        ("far_energy", np.float64),  # a block's energy, averaged over the tail
        ("mic_energy", np.float64),
        ("far_peak", np.float64),  # their slowly decaying peaks
        ("mic_peak", np.float64),
        ("slow_error", np.float64),  # a block's error energy, smoothed
        ("fast_error", np.float64),
        ("lead", np.float64),  # the regression of the slow error on the gap between the filters
        ("gap", np.float64),
        ("trust", np.float64),
        ("slow_share", np.float64),  # what the output takes of each estimate
        ("fast_share", np.float64),
        ("drift", np.float64),  # in samples a sample
        ("drift_variance", np.float64),
    ]
)


class State(NamedTuple):
    """All that a canceller holds. The arrays start on a whole vector."""

    status: Any  # one `STATUS`
    plan: Any  # see `fourier`
    rows: Any
    history: Any  # a ring of far-end spectra: entry j of the bank meets row newest + j
    bank: Any

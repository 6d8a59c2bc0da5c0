"""The equaliser's state, shared by Python and the kernels.

A filter is a row of `FILTER` scalars, a record as in `adaptive.memory_layout`, and a line of its
past decisions, oldest first. It works on gain z, so that a change of level or phase needs no change
of its weights. An energy is |gain v|^2, of the forward window v.
"""

from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.adaptive.memory_layout import SLOTS
from fastinfer._kernels.core.simd import VECTOR_BITS

ALGORITHMS = "lms", "nlms", "rls", "cma"
LMS, NLMS, RLS, CMA = range(4)
UNKNOWN, UNSENT = -1, -2  # in place of a training symbol
BLOCK = 64  # decisions that are judged together
WARM_UP = 64  # symbols over which a blind start measures its input

# The filters; see `recovery`. The probe lasts only as long as a verdict, and has no name here.
ROLES = "front", "checkpoint", "trusted", "challenger"
FRONT, CHECKPOINT, TRUSTED, CHALLENGER, PROBE = range(5)
NO_CONTEST, ON_DECISIONS, ON_TRAINING, ON_STEP = range(4)

SETTINGS = [
    ("algorithm", np.int64),
    ("taps", np.int64),
    ("feedback", np.int64),
    ("feedback_offset", np.int64),  # of the feedback weights after the first weight, in reals
    ("hop", np.int64),  # samples a symbol
    ("spike", np.int64),  # where in the window a blind start puts its one weight
    ("step", np.float64),  # 0 for the default; for RLS, the forgetting factor
    ("balance", np.float64),  # with a constant step, the feedback taps' step over the others'
    ("recent_decay", np.float64),  # see `levels`
    ("max_inflation", np.float64),  # see `rls_matrix`
    ("bandwidth", np.float64),  # the carrier loop's natural frequency, in radians a symbol
    ("columns", np.int64),  # this and the rest are as in `signals.Signals`
    ("is_grid", np.int64),
    ("order", np.int64),
    ("energy", np.float64),
    ("crest", np.float64),
    ("modulus", np.float64),
    ("detector_gain", np.float64),
    ("lock_error", np.float64),
    ("lock_blocks", np.int64),
    ("idle_changes", np.int64),
]
MONITOR = [
    ("recovers", np.int64),  # whether `recovery` acts, or only tells of the lock
    ("count", np.int64),  # symbols in this block
    ("progress", np.int64),  # toward its end, at `BLOCK`
    ("training", np.int64),  # whether the last symbol was known
    ("untrained", np.int64),  # symbols since the last known one
    ("decisions", np.int16, (BLOCK,)),  # the last symbols, as the low bits of their indices
    ("fits", np.int64),  # blocks in a row that the front has fitted
    ("failures", np.int64),  # blocks that it has not, since it last did or the level jumped
    ("last_energy", np.float64),  # the mean in the last of those
    ("stranded", np.int64),  # symbols for which it has been out of its range
    ("usual_error", np.float64),  # its mean |e|^2 while all is well
    ("trusted_age", np.int64),  # symbols since the trusted filter was the front; 0 for none
    ("mean_frequency", np.float64),  # of the carrier loop, over trusted blocks
    ("frequency_count", np.int64),  # the symbols in that mean
    ("contest", np.int64),  # what the challenger was started on
    ("contest_energy", np.float64),  # its mean energy at first, or 0
    ("contest_blocks", np.int64),  # so far in a contest of steps
    ("contest_margin", np.float64),  # and a leaky sum of what the small step gains
    ("challenger_fits", np.int64),  # blocks in a row that it has fitted
    ("challenger_leads", np.int64),  # and that it has led the front
]
STATUS = np.dtype([*SETTINGS, *MONITOR])

FILTER = np.dtype(
    [
        ("gain", np.complex128),
        ("frequency", np.float64),  # the carrier loop's integrator, in radians a symbol
        ("advance", np.float64),  # the turn of the gain after the next symbol
        ("warm", np.int64),  # symbols of the warm-up so far; training skips it
        ("trained", np.int64),  # whether it has had training
        ("age", np.float64),  # updates so far
        ("block_age", np.float64),  # the age at the start of this block
        ("slow", np.int64),  # whether it trains with the small step
        ("level", np.float64),  # the mean energy; in the warm-up, the spike's mean input power
        ("energy_peak", np.float64),  # these three are the `levels.Peaks` of NLMS
        ("d_power_peak", np.float64),
        ("recent_d_power_peak", np.float64),
        ("low", np.float64),  # the range of energies in which it has done well, and their mean
        ("high", np.float64),
        ("mean", np.float64),
        # The tally of this block. f is the forward part of the output, and d the desired value.
        ("error", np.float64),  # the sum of |e|^2
        ("power", np.float64),  # of |d|^2
        ("forward_power", np.float64),  # of |f|^2
        ("correlation", np.complex128),  # of e conj(f)
        ("energy", np.float64),  # of the energy
        ("turned", np.float64),  # of the advance
        ("least", np.float64),  # the extremes of the energy
        ("greatest", np.float64),
        ("held", np.int64),  # symbols that were out of range
    ]
)


class Memory(NamedTuple):
    """The arrays of all filters, with a row for each."""

    filters: Any
    records: Any
    lines: Any
    window: Any  # scratch for RLS


def vector_lanes(dtype: np.dtype[Any]) -> int:
    """Return how many real numbers of a complex dtype fill a vector."""
    return VECTOR_BITS // (4 * dtype.itemsize)


def padded_size(items: int, dtype: np.dtype[Any]) -> int:
    """Return the real entries of the whole vectors that hold so many complex items."""
    return -(-2 * items // vector_lanes(dtype)) * vector_lanes(dtype)


def record_length(taps: int, feedback: int, dtype: np.dtype[Any], recursive: bool) -> int:
    """Return the real entries of a record: the slots, the weights and, for RLS, u and Q."""
    if recursive:
        size = (2 + taps + feedback) * padded_size(taps + feedback, dtype)
    else:
        size = padded_size(taps, dtype) + padded_size(feedback, dtype)
    return SLOTS * vector_lanes(dtype) + size

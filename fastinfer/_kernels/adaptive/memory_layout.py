"""Where a filter keeps what, shared by Python and the kernels, and the terms that they use.

item
    One real or complex number. Sizes and offsets count real entries, so a complex item is two.
group
    The filters that run together: either one, whose taps lie along a vector, or several side by
    side, one in each item of a vector.
cell
    What a group holds for one sample or one tap: an item, or a whole vector.
record
    The state of a group: `SLOTS` vectors of running scalars, the weights (oldest tap first), the
    delay line, and the extra state of block LMS or RLS. Each part starts on a whole vector.
chunk
    As many samples as stay in the cache while a group filters them.

Each array argument slows a call, so a filter owns one buffer: a header with its `Parameters` and
`Layout`, two copies of all records, and a work area. A call reads one copy and writes the other.

Numba carries a vector's width in its type. So the arguments `zero` and `cell` are zeros that give
the type of a vector and of a cell, and `like` gives either.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray

from fastinfer._kernels.adaptive.levels import Peaks
from fastinfer._kernels.core.complex_lanes import fetch, width
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import retyped
from fastinfer._kernels.core.simd import Lanes, store

Array: TypeAlias = NDArray[Any]
Reals: TypeAlias = NDArray[Any]  # a flat view of real entries, from `machine.reals`

HEADER = 64  # real entries

# The slots. A single filter holds its value in every lane.
ENERGY_PEAK, D_POWER_PEAK, RECENT_D_POWER_PEAK = 0, 1, 2  # `levels.Peaks`
X_MAX, D_MAX = 3, 4  # the greatest magnitudes of the whole stream
START_POWER = 5  # |w0|^2, the squared norm of the start weights
BLOCK_COUNT = 6  # block LMS: the adapting samples since the last update
CURSOR = 6  # RLS: the diagonal entry of Q that was checked last, from the oldest tap on
DIVISOR = 7  # RLS: r, where P = Q / r
INPUT_LEVEL = 8  # RLS: the input's power, summed under the forgetting factor
MAX_DIAGONAL = 9  # RLS: the greatest Q_ii since the cursor was last at 0
PENDING_SCALE = 10  # RLS: c of the update Q <- Q + c u u^H that is still to be applied
SLOTS = 11


class Layout(NamedTuple):
    """Sizes and offsets, all in real entries but for `inputs` and `max_samples`."""

    inputs: int
    row_size: int  # one sample of d, for the whole bank
    window_size: int  # the weights of a group, without padding
    delay_offset: int  # in a record
    extra_offset: int  # in a record
    record_size: int
    state_size: int  # one copy of all records
    max_samples: int  # of a chunk
    d_offset: int  # this and the rest are in the work area, which starts with `Chunk.x`
    y_offset: int
    e_offset: int
    active_offset: int
    scratch_offset: int


class Parameters(NamedTuple):
    """The numbers that a kernel takes at run time."""

    step: float = 0.0  # for block LMS, over the block's length
    leakage: float = 0.0
    regulariser: float = 0.0  # eps of NLMS; delta of RLS, where 0 asks for the default
    block: float = 1.0
    forgetting: float = 1.0
    max_inflation: float = 0.0  # see `rls_matrix`
    recent_decay: float = 0.0  # see `levels`
    divergence_scale: float = 0.0  # the filter has diverged once this times |e| passes max |d|
    max_magnitude: float = 0.0  # of x and d, so that no square overflows


PARAMETER_FIELDS = len(Parameters._fields)
LAYOUT_FIELDS = len(Layout._fields)


class Chunk(NamedTuple):
    """What a recursion works on: it fills `y` and moves `record` on."""

    record: Reals
    x: Reals  # a vector of zeros, the delay line, the new samples, then zeros
    d: Reals  # a cell for each sample, `stride` apart
    y: Reals  # the same
    e: Reals  # the same; `chunks` fills it
    source: Reals  # the new samples of x, a cell for each input, `stride` apart
    stride: int
    active: Reals  # a cell for each sample, with 1 where a filter adapts and 0 elsewhere
    masked: bool  # if not, `active` is one vector that serves all samples
    prefetch: bool  # whether the next chunk's signals are yet to come into the cache
    scratch: Reals
    samples: int


@borrowing
def read_header(buffer: Reals) -> tuple[Layout, Parameters]:
    parameters = to_fixed_tuple(retyped(buffer, 0, np.float64), PARAMETER_FIELDS)
    layout = to_fixed_tuple(retyped(buffer, PARAMETER_FIELDS, np.int64), LAYOUT_FIELDS)
    return Layout(*layout), Parameters(*parameters)


@borrowing
def slot(like: Lanes, record: Reals, index: int) -> Lanes:
    return fetch(like, record, index * width(like))


@borrowing
def set_slot(record: Reals, index: int, value: Lanes) -> None:
    store(record, index * width(value), value)


@borrowing
def load_peaks(like: Lanes, record: Reals) -> Peaks:
    return Peaks(
        slot(like, record, ENERGY_PEAK),
        slot(like, record, D_POWER_PEAK),
        slot(like, record, RECENT_D_POWER_PEAK),
    )


@borrowing
def save_peaks(record: Reals, peaks: Peaks) -> None:
    set_slot(record, ENERGY_PEAK, peaks.energy)
    set_slot(record, D_POWER_PEAK, peaks.d_power)
    set_slot(record, RECENT_D_POWER_PEAK, peaks.recent_d_power)

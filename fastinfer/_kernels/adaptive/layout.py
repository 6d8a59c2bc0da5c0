"""Where a filter keeps what, shared by Python and the kernels.

Each array argument slows a call, so a filter owns just one: a header with its `Tuning` and
`Layout`, two sides of state, and a work area. A side has a record for each group.

A group is one filter, whose taps lie along a vector, or several side by side, one to an item.
Its record holds slots of one vector each, the weights (oldest tap first), the delay line,
and whatever else the method needs. Offsets count real entries and fall on whole vectors.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from fastinfer._kernels.adaptive.rules import Peaks
from fastinfer._kernels.core.complex_lanes import fetch, width
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.machine import retyped
from fastinfer._kernels.core.simd import Lanes, store

HEADER = 64

# The slots. A single filter holds its value in every lane.
PEAKS = 0  # three of them
X_MAX, D_MAX = 3, 4  # over the whole stream
START_POWER = 5  # the squared norm of the start weights
COUNT = 6  # samples into the block; for RLS, the diagonal entry to look at next
NOISE, LEVEL, TOP, OWED = 7, 8, 9, 10  # see `rls`
SLOTS = 11


class Layout(NamedTuple):
    """Sizes and offsets, all in real entries but for `inputs` and `chunk`."""

    inputs: int
    row: int  # one sample of d, for the whole bank
    size: int  # the weights of a group, without padding
    delay: int  # offsets into a record
    extra: int
    record: int  # the length of a record
    state: int  # the length of a side
    chunk: int  # the most samples that are staged at once
    desired: int  # offsets into the work area, which starts with the staged input
    output: int
    error: int
    active: int
    spare: int


class Tuning(NamedTuple):
    """The numbers that a kernel takes at run time."""

    step: float = 0.0
    leakage: float = 0.0
    eps: float = 0.0  # for RLS, delta; 0 asks for one that suits the signal
    block: float = 1.0
    forgetting: float = 1.0
    inflation: float = 0.0  # see `rls`
    recent_decay: float = 0.0
    tolerance: float = 0.0  # the filter has diverged once tolerance |e| passes the peak of |d|
    loudest: float = 0.0  # the greatest magnitude that the arithmetic can bear


TUNING_FIELDS, LAYOUT_FIELDS = len(Tuning._fields), len(Layout._fields)


class Chunk(NamedTuple):
    """What a form of the recursion works on: it fills `y` and moves `record` on."""

    record: Any
    x: Any  # the delay line, then the new samples, then zeros; a vector of zeros comes first
    d: Any
    y: Any
    e: Any  # for the caller to fill
    source: Any  # where the new samples come from
    pitch: int  # from one sample of d, y or e to the next
    active: Any  # for each sample, a cell with 1 where a filter adapts and 0 elsewhere
    masked: bool  # if not, `active` is one vector that serves all samples
    distant: bool  # whether the next chunk's signals are yet to come into the cache
    spare: Any
    samples: int


@borrowing
def read_header(own: Any) -> tuple[Layout, Tuning]:
    return (
        Layout(*to_fixed_tuple(retyped(own, TUNING_FIELDS, np.int64), LAYOUT_FIELDS)),
        Tuning(*to_fixed_tuple(retyped(own, 0, np.float64), TUNING_FIELDS)),
    )


@borrowing
def slot(like: Lanes, record: Any, index: int) -> Lanes:
    return fetch(like, record, index * width(like))


@borrowing
def set_slot(record: Any, index: int, value: Lanes) -> None:
    store(record, index * width(value), value)


@borrowing
def load_peaks(like: Lanes, record: Any) -> Peaks:
    return slot(like, record, PEAKS), slot(like, record, PEAKS + 1), slot(like, record, PEAKS + 2)


@borrowing
def save_peaks(record: Any, peaks: Peaks) -> None:
    set_slot(record, PEAKS, peaks[0])
    set_slot(record, PEAKS + 1, peaks[1])
    set_slot(record, PEAKS + 2, peaks[2])

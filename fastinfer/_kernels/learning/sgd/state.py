"""What one step hands to the next: named scalars, a table of the columns, and the rule's memory.

The table has *planes*, each with an item for the intercept and for every column. The first plane
of a part is that of output 0, and the other outputs follow. It is stored plane by plane for dense
rows, and *interleaved* for sparse ones, so that an entry meets one cache line.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import intrinsic

from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.workspace import PADDING

INTERCEPT, FIRST_COLUMN = -1, PADDING  # column 0 starts a cache line, after the intercept's item
LANES = 8  # of a vector of float64

SETTINGS = (
    *("delay", "power"),  # the learning rate is step / (delay + t)^power
    *("epsilon", "softness", "max_slope"),  # of the loss; the last is 0 unless it is bounded
    *("l1", "l2"),
    "intercept",  # 1 if it is fitted, else 0
    "batch",  # rows in a step
    *("average_from", "average_power"),  # from then on, the average weighs step t as t^(power - 1)
)
PROGRESS = (
    *("step", "stretch", "floor"),  # the rate; a factor on the automatic one, and its least or 0
    "t",  # the number of the next step
    *("seen", "pending"),  # rows so far, and those of the unfinished batch
    "max_target",  # the largest |target| so far, which divergence is judged against
    "countdown",  # at 0 the loop pauses, to settle the weights or to review the axes
    *("scale", "due", "pull", "mass", "pulled_mass"),  # `textbook.Sums`
    *("deferred", "base"),  # the steps in the history of `textbook`, and its first pull
    "last_gain",  # of `look_ahead`
    "elapsed",  # of `ftrl`: the sum of the rows' stretches
    "next_review",  # of `whitening`: rows from the coming review to the next; 0 if there are none
    "rotated",  # 1 once `whitening` has axes
)
SCALARS = np.dtype([(name, np.float64) for name in SETTINGS + PROGRESS])
_ITEMS = ir.ArrayType(ir.DoubleType(), len(SETTINGS + PROGRESS)).as_pointer()


class State(NamedTuple):
    scalars: Any  # a record of `SCALARS`
    table: Any  # flat
    memory: Any  # flat
    # The rest is the `LAYOUT`.
    columns: int
    outputs: int
    stride: int  # items from a column to the next
    pitch: int  # items from a plane to the next: 1 if the table is interleaved
    gradient: int  # the plane of the unfinished batch; 0 if a batch is a row
    average: int  # the plane of the average, or 0
    has_l1: int
    looks_back: int  # see `textbook`


LAYOUT, UNKNOWN = State._fields[3:], -1


@intrinsic
def load_record(_: Any, values: Any) -> Any:
    """Copy an array to a record of `SCALARS` on the stack, which LLVM can keep in registers."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(values)(context, builder, arguments[0]).data
        copy = cgutils.alloca_once_value(builder, builder.load(builder.bitcast(data, _ITEMS)))
        return builder.bitcast(copy, context.get_value_type(jit.scalar(SCALARS)))

    return jit.scalar(SCALARS)(values), emit


@intrinsic
def store_record(_: Any, values: Any, record: Any) -> Any:
    """Undo `load_record`."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(values)(context, builder, arguments[0]).data
        builder.store(
            builder.load(builder.bitcast(arguments[1], _ITEMS)), builder.bitcast(data, _ITEMS)
        )

    return types.void(values, record), emit


def arrays_type(dtype: Any) -> Any:
    """Return the type of the tuple that a `State` is made from: scalars, table, memory, layout."""
    planes = np.empty((2, 2), dtype)
    return jit.type_of((np.empty(1), planes, planes, np.empty(1, np.int64)))


@jit.inline
def fields(arrays: Any, known: tuple[int, ...]) -> Any:
    """Return the fields of `State` after the record, which Numba cannot return.

    The items of the layout that are `known` when the kernel is compiled become constants.
    """
    _, table, memory, layout = arrays
    for k in range(len(LAYOUT)):
        known = tuple_setitem(known, k, layout[k] if known[k] == UNKNOWN else known[k])
    return (machine.reals(table, 0), machine.reals(memory, 0)) + known  # noqa: RUF005


@jit.borrowing
def place(state: State, plane: int, column: int) -> Any:
    """Return the index of an item in the flat table."""
    return np.uint64(plane * state.pitch + (column + FIRST_COLUMN) * state.stride)


@jit.borrowing
def gather(state: State, plane: int, column: int) -> Any:
    """Return the items of `LANES` columns from this one on, in float64, in either layout."""
    places = simd.iota(np.int64, LANES) * state.stride + np.int64(place(state, plane, column))
    return simd.convert(simd.gather(state.table, places), np.float64)


@jit.borrowing
def add_to(state: State, plane: int, column: int, change: Any) -> None:
    """Add a scalar to an item, or a vector to the items from it on."""
    at = place(state, plane, column)
    simd.store(state.table, at, simd.load_like(change, state.table, at) + change)


@jit.borrowing
def model_plane(state: State) -> int:
    """Return the plane of the average once there is one, and otherwise that of the weights: 0."""
    return state.average if state.scalars.t > state.scalars.average_from else 0


@jit.borrowing
def average_share(state: State) -> float:
    """Return the share of the coming step in the average."""
    steps, power = state.scalars.t - state.scalars.average_from, state.scalars.average_power
    return power / (steps + power) if steps >= 0 else 0.0


@jit.borrowing
def step_intercept(state: State, output: int, gain: Any) -> None:
    """Add `gain` to an intercept, or `gain` times the batch's gradient, and update its average."""
    table, at = state.table, place(state, output, INTERCEPT)
    if state.gradient:
        gradient = place(state, state.gradient + output, INTERCEPT)
        gain, table[gradient] = gain * table[gradient], 0
    if state.scalars.intercept:
        table[at] += gain
    if state.average:
        mean = place(state, state.average + output, INTERCEPT)
        table[mean] += average_share(state) * (table[at] - table[mean])

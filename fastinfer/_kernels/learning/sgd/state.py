"""What one step hands to the next: named scalars, a table of the columns, and the rule's memory.

The table has *planes*, each with an item for the intercept and for every column. The first plane
of a part is that of output 0, and the other outputs follow. It is stored plane by plane for dense
rows, and *interleaved* for sparse ones, so that an entry meets one cache line.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import intrinsic

from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.workspace import PADDING

INTERCEPT, FIRST_COLUMN = -1, PADDING  # column 0 starts a cache line, after the intercept's item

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
    "deferred",  # steps in the history of `textbook`
    "last_gain",  # of `look_ahead`
    "elapsed",  # of `ftrl`: the sum of the rows' stretches
    "next_review",  # of `whitening`: rows from the coming review to the next; 0 if there are none
    "rotated",  # 1 once `whitening` has axes
)
SCALARS = np.dtype([(name, np.float64) for name in SETTINGS + PROGRESS])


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
def as_record(_: Any, values: Any) -> Any:
    """View an array as one record of `SCALARS`. Unlike `view`, it lets LLVM use registers."""
    record = jit.scalar(SCALARS)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(values)(context, builder, arguments[0]).data
        return builder.bitcast(data, context.get_value_type(record))

    return record(values), emit


def state_types(dtype: np.dtype[Any]) -> tuple[Any, ...]:
    """Return the types of the arguments that make a `State`: scalars, table, memory and layout."""
    planes = jit.array(dtype, 2, writable=True)
    return jit.array(np.float64, writable=True), planes, planes, jit.array(np.int64)


@jit.inline
def fields(table: Any, memory: Any, layout: Any, known: tuple[int, ...]) -> tuple[Any, ...]:
    """Return the fields of `State` after the record, which Numba cannot return.

    The items of the layout that are `known` when the kernel is compiled become constants.
    """
    for k in range(len(LAYOUT)):
        known = tuple_setitem(known, k, layout[k] if known[k] == UNKNOWN else known[k])
    return (machine.reals(table, 0), machine.reals(memory, 0)) + known  # noqa: RUF005


@jit.borrowing
def place(state: State, plane: int, column: int) -> Any:
    """Return the index of an item in the flat table."""
    return np.uint64(plane * state.pitch + (column + FIRST_COLUMN) * state.stride)


@jit.borrowing
def add_to(state: State, plane: int, column: int, change: Any) -> None:
    """Add a scalar to an item, or a vector to the items from it on."""
    at = place(state, plane, column)
    simd.store(state.table, at, simd.load_like(change, state.table, at) + change)


@jit.borrowing
def is_averaged(state: State) -> bool:
    """Tell whether the model is the average."""
    return state.average > 0 and state.scalars.t > state.scalars.average_from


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

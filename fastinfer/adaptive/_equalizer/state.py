"""What an equaliser carries between calls: as the kernel holds it, and as it is pickled."""

from typing import Any, NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.adaptive.memory_layout import SLOTS
from fastinfer._kernels.equalizer.stream import RLS, rls_offset, vector_lanes
from fastinfer.adaptive._filters.memory import RLS_SLOTS

# The entries of `STATUS` that change as symbols pass. The others follow from the settings.
_CONTROL = (
    "calm",
    "trained",
    "loud",
    "calm_energy",
    "warm",
    "age",
    "level",
    "grouped",
    "misfit",
    "usual",
    "reviewing",
    "decided",
    "watched",
    "watched_miss",
    "outputs",
    "holding",
    "wary",
)


class StreamState(NamedTuple):
    """What carries over between calls. A call makes a new one, so a failure leaves no trace."""

    status: Array
    record: Array
    held: Array  # the samples that later windows need, divided by `unit`
    known: Array  # the symbols that the next outputs estimate, where training gave them
    unit: float  # a power of two; 0 until there has been a signal
    is_complex: bool


def logical_state(state: StreamState) -> dict[str, Any]:
    """Return the state as values that do not depend on the width of a vector.

    The filter works on z / input_scale, and its output is rotation (weights . v).

    ================  ==========================================================================
    weights           (taps,), newest tap first, in the complex dtype of the filter's precision
    delay_line        the scaled samples that later windows need, newest first
    pending_training  the symbol that each next output estimates; -1 if unknown, -2 if not sent
    input_scale       a power of two; 0 until there has been a signal
    rotation          the phase correction of CMA
    is_complex        whether the outputs are complex
    rls               None, or `Memory.logical_state` for one filter and one input, without
                      those axes: P = (Q + pending_scale u u^H) / r
    control           the counters and averages of the step schedule and the guards
    ================  ==========================================================================
    """
    status = state.status[0]
    slots, weights = _slots_and_weights(state)
    rls: dict[str, Any] | None = None
    if status["algorithm"] == RLS:
        u, panels = _rls_arrays(state)
        q = panels.reshape(-1, len(u))[: len(u)]
        rls = {name: float(slots[index, 0]) for name, index in RLS_SLOTS.items()}
        rls |= {"u": u[::-1].copy(), "Q": q[::-1, ::-1].copy()}
    return {
        "weights": weights[::-1].copy(),
        "delay_line": state.held[::-1].copy(),
        "pending_training": state.known.copy(),
        "input_scale": state.unit,
        "rotation": complex(status["turn"]),
        "is_complex": state.is_complex,
        "rls": rls,
        "control": {name: status[name].tolist() for name in _CONTROL},
    }


def load(fresh: StreamState, logical: dict[str, Any]) -> StreamState:
    """Return the state of an equaliser that has just started, filled from a `logical_state`."""
    slots, weights = _slots_and_weights(fresh)
    weights[:] = logical["weights"][::-1]
    fresh.status["turn"] = logical["rotation"]
    for name, value in logical["control"].items():
        fresh.status[name] = value
    if (rls := logical["rls"]) is not None:
        for name, index in RLS_SLOTS.items():
            slots[index] = rls[name]
        u, panels = _rls_arrays(fresh)
        u[:] = rls["u"][::-1]
        padding = panels.shape[0] * panels.shape[1] - len(u)
        panels[...] = np.pad(rls["Q"][::-1, ::-1], ((0, padding), (0, 0))).reshape(panels.shape)
    return fresh._replace(
        held=logical["delay_line"][::-1].astype(fresh.held.dtype, order="C"),
        known=logical["pending_training"].astype(np.int64),
        unit=logical["input_scale"],
        is_complex=logical["is_complex"],
    )


def _slots_and_weights(state: StreamState) -> tuple[Array, Array]:
    """View the slots as (slot, lane), and the weights, oldest tap first."""
    end = SLOTS * vector_lanes(state.held.dtype)
    weights = state.record[end:].view(state.held.dtype)[: state.status["taps"][0]]
    return state.record[:end].reshape(SLOTS, -1), weights


def _rls_arrays(state: StreamState) -> tuple[Array, Array]:
    """View u, and Q as (panel, row in panel, column), oldest tap first."""
    dtype, taps = state.held.dtype, int(state.status["taps"][0])
    items = state.record[rls_offset(taps, dtype) :].view(dtype)
    padded = len(items) // (2 + taps)  # u, the columns of Q, and one to spare
    u, q = items[:padded], items[padded:-padded]
    return u[:taps], q.reshape(-1, taps, vector_lanes(dtype) // 2).transpose(0, 2, 1)

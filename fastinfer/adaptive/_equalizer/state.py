"""What an equaliser carries between calls: as the kernel holds it, and as it is pickled."""

from typing import Any, NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.adaptive.memory_layout import SLOTS
from fastinfer._kernels.core.workspace import aligned_copy
from fastinfer._kernels.equalizer import layout
from fastinfer.adaptive._filters.memory import RLS_SLOTS


class StreamState(NamedTuple):
    """What carries over between calls. A call makes a new one, so a failure leaves no trace."""

    status: Array  # this and the next three are described in `layout`
    filters: Array
    records: Array
    lines: Array
    held: Array  # the samples of the last block and of later windows, divided by `unit`
    known: Array  # the symbols that the next outputs estimate, where training gave them
    unit: float  # a power of two; 0 until there has been a signal
    is_complex: bool

    def working_arrays(self) -> tuple[Array, Array, Array, Array]:
        """Return copies of the arrays that the kernel changes."""
        return (
            _copy(self.status),
            _copy(self.filters),
            aligned_copy(self.records),
            self.lines.copy(),
        )

    def weights(self, role: int) -> tuple[Array, Array]:
        """View a filter's forward and feedback weights, newest tap first."""
        status, dtype = self.status[0], self.held.dtype
        items = self.records[role, SLOTS * layout.vector_lanes(dtype) :].view(dtype)
        feedback = items[status["feedback_offset"] // 2 :][: status["feedback"]]
        return items[: status["taps"]][::-1], feedback[::-1]


def _copy(rows: Array) -> Array:
    """Copy a structured array as bytes, which is many times quicker than by its fields."""
    return np.frombuffer(bytearray(rows.data), rows.dtype)


def logical_state(state: StreamState) -> dict[str, Any]:
    """Return the state as values that do not depend on the width of a vector.

    ================  ==========================================================================
    delay_line        the last samples of z / input_scale, newest first, in the complex dtype of
                      the equaliser's precision
    pending_training  the symbol that each next output estimates; -1 if unknown, -2 if not sent
    input_scale       a power of two; 0 until there has been a signal
    is_complex        whether the outputs are complex
    monitor           the entries of `layout.MONITOR`; any that are left out are as at the start
    filters           a filter for each of `layout.ROLES`, or for some
    ================  ==========================================================================

    A filter's output is gain (weights . v) + feedback_weights . decisions, and it has:

    =========================  =================================================================
    weights, feedback_weights  newest tap first
    decisions                  the past signals, newest first
    scalars                    the entries of `layout.FILTER`, or some
    rls                        None, or `Memory.logical_state` for one filter and one input,
                               without those axes: P = (Q + pending_scale u u^H) / r. The
                               feedback taps come first.
    =========================  =================================================================
    """
    return {
        "delay_line": state.held[::-1].copy(),
        "pending_training": state.known.copy(),
        "input_scale": state.unit,
        "is_complex": state.is_complex,
        "monitor": {name: state.status[0][name].tolist() for name, *_ in layout.MONITOR},
        "filters": {name: _logical_filter(state, role) for role, name in enumerate(layout.ROLES)},
    }


def load(fresh: StreamState, logical: dict[str, Any]) -> StreamState:
    """Return the state of an equaliser that has just started, filled from a `logical_state`."""
    for name, value in logical["monitor"].items():
        fresh.status[name] = value
    for name, logical_filter in logical["filters"].items():
        _load_filter(fresh, layout.ROLES.index(name), logical_filter)
    return fresh._replace(
        held=logical["delay_line"][::-1].astype(fresh.held.dtype, order="C"),
        known=logical["pending_training"].astype(np.int64),
        unit=logical["input_scale"],
        is_complex=logical["is_complex"],
    )


def _logical_filter(state: StreamState, role: int) -> dict[str, Any]:
    weights, feedback_weights = state.weights(role)
    rls: dict[str, Any] | None = None
    if state.status[0]["algorithm"] == layout.RLS:
        slots, u, panels = _rls_arrays(state, role)
        q = panels.reshape(-1, len(u))[: len(u)]
        rls = {name: float(slots[index, 0]) for name, index in RLS_SLOTS.items()}
        rls |= {"u": u[::-1].copy(), "Q": q[::-1, ::-1].copy()}
    return {
        "weights": weights.copy(),
        "feedback_weights": feedback_weights.copy(),
        "decisions": _decisions(state, role).copy(),
        "scalars": dict(zip(layout.FILTER.names or (), state.filters[role].item(), strict=True)),
        "rls": rls,
    }


def _load_filter(state: StreamState, role: int, logical: dict[str, Any]) -> None:
    weights, feedback_weights = state.weights(role)
    weights[:], feedback_weights[:] = logical["weights"], logical["feedback_weights"]
    _decisions(state, role)[:] = logical["decisions"]
    for name, value in logical["scalars"].items():
        state.filters[name][role] = value
    if (rls := logical["rls"]) is not None:
        slots, u, panels = _rls_arrays(state, role)
        for name, index in RLS_SLOTS.items():
            slots[index] = rls[name]
        u[:] = rls["u"][::-1]
        padding = panels.shape[0] * panels.shape[1] - len(u)
        panels[...] = np.pad(rls["Q"][::-1, ::-1], ((0, padding), (0, 0))).reshape(panels.shape)


def _decisions(state: StreamState, role: int) -> Array:
    """View a filter's past decisions, newest first."""
    return np.asarray(state.lines[role]).view(state.held.dtype)[::-1]


def _rls_arrays(state: StreamState, role: int) -> tuple[Array, Array, Array]:
    """View the slots as (slot, lane), u, and Q as (panel, row in panel, column), oldest first."""
    dtype, record = state.held.dtype, state.records[role]
    size = int(state.status[0]["taps"] + state.status[0]["feedback"])
    lanes, padded = layout.vector_lanes(dtype), layout.padded_size(size, dtype)
    slots, _, u, q = np.split(record, SLOTS * lanes + padded * np.arange(3))
    panels = q.view(dtype).reshape(-1, size, lanes // 2).transpose(0, 2, 1)
    return slots.reshape(SLOTS, lanes), u.view(dtype)[:size], panels

"""A running equaliser: the kernel's arrays, and their form in a pickle."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastinfer import DivergenceError, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.adaptive.levels import recent_decay
from fastinfer._kernels.adaptive.memory_layout import SLOTS
from fastinfer._kernels.adaptive.rls_matrix import max_inflation
from fastinfer._kernels.core.simd import VECTOR_BITS
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.equalizer import layout
from fastinfer._kernels.equalizer.layout import BLANK, FRONT, ROLES, Memory
from fastinfer._kernels.equalizer.stream import equalizer
from fastinfer.adaptive._equalizer.signals import describe
from fastinfer.adaptive._filters.memory import RLS_SLOTS
from fastinfer.constellations import Constellation

_FORGETTING = 0.999
_SLICE_PRODUCTS = 1 << 24  # some 20 ms
_SLICE_SAMPLES = 1 << 14  # few enough to stay in the cache


class Settings(NamedTuple):
    """The arguments of `Equalizer`."""

    c: Constellation
    taps: int
    feedback: int
    carrier: float
    delay: int
    samples_per_symbol: int
    algorithm: str
    step: float | None


class Receiver:
    """What carries over between calls, once the dtype is known. `layout` describes the arrays."""

    def __init__(self, settings: Settings, dtype: np.dtype[Any]) -> None:
        c, taps, feedback, carrier, delay, hop, algorithm, step = settings
        real, recursive = np.finfo(dtype).dtype, algorithm == "rls"
        if real == np.float32 and not 1e-12 < c.energy < 1e12:
            raise ValueError(f"c has the energy {c.energy:g}, which needs z in float64")
        self.settings, self.dtype = settings, dtype
        self.held = np.zeros(max(taps - hop, 0), dtype)  # the samples of later windows, over `unit`
        self.known = np.full(delay, layout.UNSENT, np.int64)  # what the next outputs estimate
        self.unit = 0.0  # a power of two; 0 until there has been a signal

        self._vector = vector = VECTOR_BITS // (8 * dtype.itemsize)  # this and the rest in items
        self._feedback_at = taps if recursive else math.ceil(taps / vector) * vector
        self._padded = math.ceil((self._feedback_at + feedback) / vector) * vector
        length = SLOTS * vector + self._padded * (2 + taps + feedback if recursive else 1)
        self.records = aligned_zeros(ROLES * length, dtype).reshape(ROLES, -1)
        self.lines = np.zeros((ROLES, feedback), dtype)
        self.filters = np.zeros(ROLES, layout.FILTER)
        self.filters["gain"], self.filters["active"][[FRONT, BLANK]] = 1, True
        scratch = np.zeros(2 * (vector + self._padded) * recursive, dtype)

        signals, step = describe(c), step or 0.0
        facts = signals.facts
        values = facts | {
            "algorithm": layout.ALGORITHMS.index(algorithm),
            "taps": taps,
            "feedback": feedback,
            "feedback_at": self._feedback_at,
            "hop": hop,
            "span": taps // hop + 1,
            "spike": max(taps - (delay + 1) * hop, 0),
            "step": (max(step, 1 - step) if step else _FORGETTING) if recursive else step,
            "balance": step > 0,
            "recent_decay": recent_decay(taps + feedback),
            "max_inflation": max_inflation(dtype),
            "bandwidth": math.tau * carrier,
            "recovers": not step,
            "usual_error": c.energy,
        }
        row = tuple(values.get(name, 0) for name in layout.STATUS.names or ())
        self.status = np.array([row], layout.STATUS)
        self._changing = self.status, self.filters, self.records, self.lines
        reals = (array.view(real) for array in (self.records, self.lines, scratch))
        self._arguments = self.status, Memory(self.filters, *reals), signals.tables(dtype)
        self._kernel = equalizer(dtype, recursive)
        work = (taps + feedback) ** (1 + recursive) + (0 if facts["is_grid"] else len(c))
        self._slice = hop * max(1, min(_SLICE_PRODUCTS // work, _SLICE_SAMPLES // hop))

    def run(self, z: Array, known: Array, unit: float, adapt: bool) -> tuple[Array, Array]:
        """Return (soft, indices). A call that fails or is interrupted leaves no trace."""
        before = [array.tobytes() for array in self._changing]
        try:
            soft, indices, held = self._run_slices(z, known, unit, adapt)
            self.held, self.known, self.unit = held, known[len(soft) :], unit
        except BaseException:
            for array, saved in zip(self._changing, before, strict=True):
                array[...] = np.frombuffer(saved, array.dtype).reshape(array.shape)
            raise
        return soft, indices

    def _run_slices(self, z: Array, known: Array, unit: float, adapt: bool) -> tuple[Array, ...]:
        taps, hop, held = self.settings.taps, self.settings.samples_per_symbol, self.held
        history, skip = max(taps - hop, 0), max(hop - taps, 0)
        count, done = (len(held) - history + len(z)) // hop, 0
        soft, indices = np.empty(count, self.dtype), np.empty(count, np.int64)
        if unit not in (0, 1):
            self._rescale_step(unit)
        for span in _parallel.spans(len(z), self._slice):
            with np.errstate(over="ignore"):  # the kernel refuses what has become infinite
                new = z[span] if unit in (0, 1) else z[span] / np.float64(unit)
                x = np.concatenate([held, new, np.zeros(self._vector)], dtype=self.dtype)
            ready = (len(held) + len(new) - history) // hop
            now = slice(done, done + ready)
            results = soft[now], indices[now]
            good = self._kernel(*self._arguments, x[skip:], known[now], adapt, *results)
            if good < ready:
                raise self._failure(z, soft, done + good, x, unit)
            held, done = x[ready * hop : -self._vector].copy(), now.stop
        return soft, indices, held

    def _rescale_step(self, unit: float) -> None:
        """Make a constant step act on z / unit as it would on z."""
        if step := self.settings.step:
            self.status["balance"] = min(1 / unit / unit, np.finfo(self.dtype).max)
            if self.settings.algorithm in ("lms", "cma"):
                self.status["step"] = step * unit * unit

    def _failure(self, z: Array, soft: Array, good: int, x: Array, unit: float) -> Exception:
        """Say why the kernel stopped after `good` outputs; `x` is the slice that it was given."""
        c, taps, _, _, _, hop, algorithm, step = self.settings
        if not math.isfinite(self.filters["energy"][FRONT] + self.filters["loud_energy"][FRONT]):
            loudest = np.argmax(np.maximum(abs(z.real), abs(z.imag)))
            return ValueError(
                f"z near index {loudest} is so loud, after its start, that it overflows"
            )
        is_sane = abs(soft[good : good + layout.BLOCK]) < 100 * math.sqrt(c.energy)
        waiting = len(self.held) - max(taps - hop, 0)
        sample = (good + int(np.argmin(is_sane)) + 1) * hop - waiting - 1
        powers = np.cumsum(abs(x.astype(np.complex128)) ** 2)
        energy = np.max(powers - np.pad(powers, (taps, 0))[: len(x)]) * unit * unit
        stable = 1 / energy if algorithm == "lms" else 0.02 / energy / self.status["modulus"][0]
        return DivergenceError(
            f"the equaliser's {algorithm} step of {step} diverged at sample {sample} of this "
            f"block; a step of {stable:.2g} would be stable, as would the default"
        )

    def views(self) -> dict[str, Array]:
        """View the state, but for Q. Taps run newest first, and a filter's parts have a role axis.

        A filter's output is gain (weights . v) + feedback_weights . decisions. RLS has the names of
        `Memory.logical_state`, with the feedback taps first.
        """
        taps, feedback = self.settings.taps, self.settings.feedback
        arrays = self.records[:, SLOTS * self._vector :]
        views = {name: self.status[name] for name in np.dtype(layout.MONITOR).names or ()}
        views |= {f"filter_{name}": self.filters[name] for name in layout.FILTER.names or ()}
        views["weights"] = arrays[:, :taps][:, ::-1]
        views["feedback_weights"] = arrays[:, self._feedback_at :][:, :feedback][:, ::-1]
        views["decisions"] = self.lines[:, ::-1]
        if self.settings.algorithm == "rls":
            views["u"] = arrays[:, self._padded :][:, : taps + feedback][:, ::-1]
        return views

    def logical_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {name: view.copy() for name, view in self.views().items()}
        if self.settings.algorithm == "rls":
            slots, panels = self._rls_arrays()
            size = panels.shape[-1]
            state |= {name: slots[:, index, :1].copy() for name, index in RLS_SLOTS.items()}
            state["Q"] = panels.reshape(ROLES, -1, size)[:, :size][:, ::-1, ::-1].copy()
        pending = {"pending_training": self.known.copy(), "input_scale": self.unit}
        return state | pending | {"delay_line": self.held[::-1].copy()}

    def load(self, state: dict[str, Any]) -> "Receiver":
        """Take on a `logical_state`, which may be real where this is complex, or lack scalars."""
        for name, view in self.views().items():
            view[...] = state.get(name, view)
        if self.settings.algorithm == "rls":
            slots, panels = self._rls_arrays()
            for name, index in RLS_SLOTS.items():
                slots[:, index] = state[name]
            padding = (0, 0), (0, self._padded - panels.shape[-1]), (0, 0)
            panels[...] = np.pad(state["Q"][:, ::-1, ::-1], padding).reshape(panels.shape)
        self.held = state["delay_line"][::-1].astype(self.dtype, order="C")
        self.known, self.unit = state["pending_training"].astype(np.int64), state["input_scale"]
        return self

    def _rls_arrays(self) -> tuple[Array, Array]:
        """View the slots as (role, slot, lane), and Q as (role, panel, row in panel, column)."""
        slots = self.records[:, : SLOTS * self._vector].view(self.records.real.dtype)
        q = self.records[:, SLOTS * self._vector + 2 * self._padded :]
        panels = q.reshape(ROLES, self._padded // self._vector, -1, self._vector)
        return slots.reshape(ROLES, SLOTS, -1), panels.transpose(0, 1, 3, 2)

"""A filter's state and work area, once its precision is known. See `_kernels.adaptive.layout`."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.adaptive import layout as slots
from fastinfer._kernels.adaptive import lookahead, rls, stepwise
from fastinfer._kernels.adaptive.layout import Layout, Tuning
from fastinfer._kernels.adaptive.rules import Rule, recent_decay
from fastinfer._kernels.core.simd import VECTOR_BITS
from fastinfer._kernels.core.workspace import aligned_zeros

ACROSS_PRODUCTS = 256  # past this, filters side by side overflow the first-level cache


class Design(NamedTuple):
    """What fixes a filter's kernel and the shape of its memory."""

    taps: int
    inputs: int
    bank: int
    rule: Rule | None  # None is RLS
    guarded: bool
    balanced: bool = False  # whether RLS finds a scale for each input

    @property
    def channels(self) -> tuple[int, ...]:
        """The shape of one sample of x."""
        return tuple(count for count in (self.inputs, self.bank) if count > 1)

    @property
    def products(self) -> int:
        """The numbers that one filter updates for each sample."""
        count = self.taps * self.inputs
        return count if self.rule else count * count


class Memory:
    """Chooses the form of the recursion, and holds the one array that it works in.

    `abreast` is the number of lanes that filters side by side take up.
    """

    def __init__(
        self, design: Design, tuning: Tuning, dtype: np.dtype[Any], abreast: int | None = None
    ) -> None:
        self.design, self.dtype = design, np.dtype(dtype.char)  # NumPy's own, even if unpickled
        real = np.finfo(dtype).dtype
        self._parts, native = dtype.itemsize // real.itemsize, VECTOR_BITS // (8 * real.itemsize)
        abreast = abreast or 2 * native  # two vectors side by side hide each other's latency
        across = _side_by_side(design, abreast // self._parts)
        self._vector, self._cell = (abreast, abreast) if across else (native, self._parts)
        if design.rule is None:
            form = rls.form(design.balanced)
        elif across or design.inputs > 1 or design.rule.blockwise:
            form = stepwise.form(design.rule, across and design.inputs == 1)
        else:
            form = lookahead.form(design.rule)
        self.variant = form, self.dtype, self._vector, self._cell  # what a kernel is compiled for
        self.layout, self.work = self._lay_out()
        self._groups, self._side = self.layout.state // self.layout.record, 0
        self.own = aligned_zeros(slots.HEADER + 2 * self.layout.state + self.work, real)
        self.own.view(np.int64)[slots.TUNING_FIELDS :][: slots.LAYOUT_FIELDS] = self.layout
        self.tune(tuning)
        self._slots()[:, slots.NOISE] = min(tuning.eps, self.loudest**2)

    def _lay_out(self) -> tuple[Layout, int]:
        design, vector, cell = self.design, self._vector, self._cell
        count, hop = design.taps * design.inputs, design.inputs * cell
        padded = -(-count * cell // vector) * vector
        delay = slots.SLOTS * vector + padded + vector
        extra = delay + padded
        if design.rule is None:
            record = extra + (1 + count + 2 * design.balanced) * padded
        else:
            record = extra + padded * design.rule.blockwise
        chunk = 1024 if cell < vector else 128
        chunk = max(16, chunk // design.inputs // 16 * 16)
        signal = chunk * cell + vector
        desired = padded + -(-(chunk + 1) * hop // vector) * vector + 6 * vector
        areas = [desired + k * signal for k in range(5)]
        spare = max((1 + design.balanced) * padded, min(design.taps, chunk) * vector)
        row = design.bank * self._parts
        sizes = design.inputs, row, count * cell, delay, extra, record, -(-row // cell) * record
        return Layout(*sizes, chunk, *areas), areas[-1] + spare

    def tune(self, tuning: Tuning) -> None:
        """Set the run-time numbers, filling in those that depend on the precision."""
        limits = np.finfo(self.dtype)
        single = limits.bits == 32
        self.tuning, self.loudest = tuning, 1e15 if single else 1e145
        inflation = 1e5 if single or self.design.guarded else 1e11
        complete = tuning._replace(
            inflation=inflation, recent_decay=recent_decay(self.design.taps), loudest=self.loudest
        )
        self.own.view(np.float64)[: slots.TUNING_FIELDS] = complete

    @property
    def state(self) -> Array:
        start = slots.HEADER + self._side * self.layout.state
        return self.own[start : start + self.layout.state]

    def _slots(self) -> Array:
        records = self.state.reshape(self._groups, -1, self._vector)
        return records[:, : slots.SLOTS]

    def _field(self, offset: int, count: int, columns: int) -> Array:
        """View part of the records as (panel, row of the panel, column, group, filter)."""
        panels = -(-count * self._cell // self._vector)
        area = self.state.reshape(self._groups, -1)[:, offset:][
            :, : panels * columns * self._vector
        ]
        shape = self._groups, panels, columns, self._vector // self._cell, self._cell // self._parts
        return area.view(self.dtype).reshape(shape).transpose(1, 3, 2, 0, 4)

    def _read(self, offset: int, count: int, columns: int = 1) -> Array:
        field = self._field(offset, count, columns)
        rows = field.reshape(math.prod(field.shape[:2]), columns, math.prod(field.shape[3:]))
        return rows[:count, :, : self.design.bank]

    def _write(self, offset: int, values: Array) -> None:
        count, columns, bank = values.shape
        field = self._field(offset, count, columns)
        rows = np.zeros(
            (math.prod(field.shape[:2]), columns, math.prod(field.shape[3:])), self.dtype
        )
        rows[:count, :, :bank] = values
        field[...] = rows.reshape(field.shape)

    def _fields(self) -> list[tuple[int, int, int]]:
        """List (offset, rows, columns) for the weights, the delay line and the rest of a record."""
        layout, count = self.layout, self.design.taps * self.design.inputs
        padded = layout.extra - layout.delay
        fields = [(slots.SLOTS * self._vector, count, 1), (layout.delay, count, 1)]
        if self.design.rule is None:
            fields += [(layout.extra, count, 1), (layout.extra + padded, count, count)]
            balance = [(layout.record - k * padded, count, 1) for k in (2, 1)]
            return fields + balance * self.design.balanced
        return fields + [(layout.extra, count, 1)] * self.design.rule.blockwise

    def _read_slot(self, index: int) -> Array:
        """Return one slot's value for each filter."""
        return self._slots()[:, index, : self._cell : self._parts].ravel()[: self.design.bank]

    def _write_slot(self, index: int, values: Array) -> None:
        filters = np.pad(
            values, (0, self._groups * self._cell // self._parts - len(values)), "edge"
        )
        lanes = np.repeat(filters, self._parts * self._vector // self._cell)
        self._slots()[:, index] = lanes.reshape(self._groups, -1)

    def _window(self, field: int) -> Array:
        taps, inputs, bank = self.design[:3]
        return self._read(*self._fields()[field]).reshape(taps, inputs, bank)

    def weights(self) -> Array:
        """Return the weights as (taps, inputs, bank), newest tap first."""
        return self._window(0)[::-1].copy()

    def set_weights(self, weights: Array) -> None:
        if (largest := abs(weights).max()) > self.loudest:
            allowed = f"at most {self.loudest:g} in {self.dtype}"
            raise ValueError(f"weights must have magnitudes {allowed}, not {largest:g}")
        self._write(self._fields()[0][0], weights[::-1].reshape(-1, 1, self.design.bank))
        power = (abs(weights) ** 2).sum(axis=(0, 1))
        self._write_slot(slots.START_POWER, np.maximum(power, self._read_slot(slots.START_POWER)))

    def delay_line(self) -> Array:
        """Return the last taps - 1 inputs as (taps - 1, inputs, bank), oldest first."""
        return self._window(1)[:-1]

    def expected_peak(self, x_peak: Array | float) -> Array:
        """Return the greater of the peak of |d| so far and what the start weights can put out."""
        count = self.design.taps * self.design.inputs
        gain = np.sqrt(self._read_slot(slots.START_POWER) * float(count))
        x_peak = np.maximum(x_peak, self._read_slot(slots.X_MAX), dtype=np.float64)
        return np.asarray(np.maximum(self._read_slot(slots.D_MAX), gain * x_peak))

    def converted(self, dtype: np.dtype[Any]) -> Self:
        """Return a copy whose items are of `dtype`."""
        other = type(self)(self.design, self.tuning, dtype)
        for ours, theirs in zip(self._fields(), other._fields(), strict=True):
            other._write(theirs[0], self._read(*ours))
        for index in range(slots.SLOTS):
            other._write_slot(index, self._read_slot(index))
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.design, self.tuning, self.dtype), self.state

    def __setstate__(self, state: Array) -> None:
        self.state[:] = state


def _side_by_side(design: Design, group: int) -> bool:
    """Tell whether a bank runs faster with a filter in each lane, idle lanes counted."""
    lanes = -(-design.bank // group) * group
    latency = 5 * group  # what a filter on its own waits for each sample, in products
    cheaper = lanes * (design.products + 12) < design.bank * (design.products + latency)
    return design.bank > 1 and design.products <= ACROSS_PRODUCTS and cheaper

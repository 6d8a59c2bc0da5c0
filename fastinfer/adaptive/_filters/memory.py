"""A filter's buffer, once its precision is known. `memory_layout` defines the terms."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.adaptive import lms_lookahead, lms_stepwise, rls
from fastinfer._kernels.adaptive import memory_layout as slots
from fastinfer._kernels.adaptive.levels import recent_decay
from fastinfer._kernels.adaptive.memory_layout import Layout, Parameters
from fastinfer._kernels.adaptive.rls_matrix import max_inflation
from fastinfer._kernels.adaptive.update_rules import UpdateRule
from fastinfer._kernels.core import target
from fastinfer._kernels.core.simd import VECTOR_BITS
from fastinfer._kernels.core.workspace import aligned_zeros

MAX_SIDE_BY_SIDE_PRODUCTS = 256  # past this, filters side by side overflow the first-level cache
_SHORT_TAPS = 64

# The names that the slots have in a logical state.
_COMMON_SLOTS = {
    "energy_peak": slots.ENERGY_PEAK,
    "d_power_peak": slots.D_POWER_PEAK,
    "recent_d_power_peak": slots.RECENT_D_POWER_PEAK,
    "x_max": slots.X_MAX,
    "d_max": slots.D_MAX,
    "start_power": slots.START_POWER,
}
LMS_SLOTS = _COMMON_SLOTS | {"block_count": slots.BLOCK_COUNT}
RLS_SLOTS = _COMMON_SLOTS | {
    "cursor": slots.CURSOR,
    "r": slots.DIVISOR,
    "input_level": slots.INPUT_LEVEL,
    "max_diagonal": slots.MAX_DIAGONAL,
    "pending_scale": slots.PENDING_SCALE,
}


class Structure(NamedTuple):
    """What fixes a filter's kernel and the shape of its memory."""

    taps: int
    inputs: int
    bank: int
    rule: UpdateRule | None  # None is RLS
    auto_regularised: bool = False  # whether eps or delta is left to its default
    scales_inputs: bool = False  # whether RLS finds a gain for each input

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of one sample of x, as the user gives it."""
        return tuple(count for count in (self.inputs, self.bank) if count > 1)

    @property
    def d_sample_shape(self) -> tuple[int, ...]:
        return (self.bank,) if self.bank > 1 else ()

    @property
    def full_shape(self) -> tuple[int, int, int]:
        """The shape of the weights, with axes of length 1 kept."""
        return self.taps, self.inputs, self.bank

    @property
    def weight_count(self) -> int:
        """The weights of one filter."""
        return self.taps * self.inputs

    @property
    def products(self) -> int:
        """The numbers that one filter updates for each sample."""
        return self.weight_count if self.rule else self.weight_count**2


class Memory:
    """Chooses how to run the recursion, and holds the one buffer that it works in.

    `group_lanes` is the width of the vector in which filters lie side by side, if they do.
    """

    def __init__(
        self,
        structure: Structure,
        params: Parameters,
        dtype: np.dtype[Any],
        group_lanes: int | None = None,
    ) -> None:
        self.structure = structure
        self.dtype = np.dtype(dtype.char)  # NumPy's own object, so that `is` can compare it
        real = np.finfo(dtype).dtype
        self.max_magnitude = 1e15 if real == np.float32 else 1e145  # sums of squares stay finite
        self._parts = dtype.itemsize // real.itemsize
        native_lanes = VECTOR_BITS // (8 * real.itemsize)
        group_lanes = group_lanes or 2 * native_lanes  # two registers hide each other's latency
        side_by_side = _is_faster_side_by_side(structure, group_lanes // self._parts)
        self._vector_lanes = group_lanes if side_by_side else native_lanes
        if _looks_ahead(structure, side_by_side):
            self._vector_lanes = _lookahead_samples(structure.taps, dtype) * self._parts
        self._cell_lanes = group_lanes if side_by_side else self._parts
        recursion = _choose_recursion(structure, side_by_side)
        self.kernel_key = recursion, self.dtype, self._vector_lanes, self._cell_lanes

        self._filters_per_group = self._cell_lanes // self._parts
        self._groups = math.ceil(structure.bank / self._filters_per_group)
        self._padded_size = self._padded(structure.weight_count * self._cell_lanes)
        self._offsets, record_size = self._lay_out_record()
        self.layout, self.work_size = self._lay_out(record_size)
        self.buffer = aligned_zeros(
            slots.HEADER + 2 * self.layout.state_size + self.work_size, real
        )
        self._current = 0  # which of the two copies of the state holds
        self.buffer.view(np.int64)[slots.PARAMETER_FIELDS :][: slots.LAYOUT_FIELDS] = self.layout
        self.set_parameters(params)
        self._slots()[:, slots.DIVISOR] = min(params.regulariser, self.max_magnitude**2)

    def _padded(self, size: int) -> int:
        return math.ceil(size / self._vector_lanes) * self._vector_lanes

    def _lay_out_record(self) -> tuple[dict[str, int], int]:
        """Return the offset of each array in a record, and the record's size."""
        structure, padded = self.structure, self._padded_size
        sizes = {"weights": padded + self._vector_lanes, "delay_line": padded}
        if structure.rule is None:
            sizes |= {"u": padded, "Q": structure.weight_count * padded}
            if structure.scales_inputs:
                sizes |= {"input_gains": padded, "input_peaks": padded}
        elif structure.rule.blockwise:
            sizes["update_sum"] = padded
        offsets, end = {}, slots.SLOTS * self._vector_lanes
        for name, size in sizes.items():
            offsets[name] = end
            end += size
        return offsets, end

    def _lay_out(self, record_size: int) -> tuple[Layout, int]:
        """Return the layout, and the size of the work area."""
        structure, padded = self.structure, self._padded_size
        vector, cell = self._vector_lanes, self._cell_lanes
        cached_cells = 1024 if cell < vector else 128
        max_samples = max(16, cached_cells // structure.inputs // 16 * 16)
        # The delay line and the new samples, with room for the zeros on either side.
        x_size = padded + self._padded((max_samples + 1) * structure.inputs * cell) + 6 * vector
        signal_size = max_samples * cell + vector
        rls_scratch = 2 * padded if structure.scales_inputs else padded
        lookahead_scratch = min(structure.taps, max_samples) * vector
        layout = Layout(
            inputs=structure.inputs,
            row_size=structure.bank * self._parts,
            window_size=structure.weight_count * cell,
            delay_offset=self._offsets["delay_line"],
            extra_offset=self._offsets["delay_line"] + padded,
            record_size=record_size,
            state_size=self._groups * record_size,
            max_samples=max_samples,
            d_offset=x_size,
            y_offset=x_size + signal_size,
            e_offset=x_size + 2 * signal_size,
            active_offset=x_size + 3 * signal_size,
            scratch_offset=x_size + 4 * signal_size,
        )
        return layout, layout.scratch_offset + max(rls_scratch, lookahead_scratch)

    def set_parameters(self, params: Parameters) -> None:
        """Write `params` to the header, filling in those that the structure and precision fix."""
        complete = params._replace(
            max_inflation=max_inflation(self.dtype),
            recent_decay=recent_decay(self.structure.taps),
            max_magnitude=self.max_magnitude,
        )
        self.buffer.view(np.float64)[: slots.PARAMETER_FIELDS] = complete

    @property
    def records(self) -> Array:
        """A view of the current state, with a row for each group."""
        start = slots.HEADER + self._current * self.layout.state_size
        return self.buffer[start : start + self.layout.state_size].reshape(self._groups, -1)

    def weights(self) -> Array:
        """Return the weights as (taps, inputs, bank), newest tap first."""
        return self._read_window("weights")

    def set_weights(self, weights: Array) -> None:
        if (largest := abs(weights).max()) > self.max_magnitude:
            allowed = f"at most {self.max_magnitude:g} in {self.dtype}"
            raise ValueError(f"weights must have magnitudes {allowed}, not {largest:g}")
        self._write_window("weights", weights)
        power = (abs(weights) ** 2).sum(axis=(0, 1))
        self._write_slot(slots.START_POWER, np.maximum(power, self._read_slot(slots.START_POWER)))

    def delay_line(self) -> Array:
        """Return the last taps - 1 samples as (taps - 1, inputs, bank), newest first."""
        return self._read_window("delay_line")[1:]

    def expected_peak(self, x_peak: Array | float) -> Array:
        """Return the greater of the peak of |d| so far and what the start weights can put out."""
        start_gain = np.sqrt(
            self._read_slot(slots.START_POWER) * float(self.structure.weight_count)
        )
        x_peak = np.maximum(x_peak, self._read_slot(slots.X_MAX), dtype=np.float64)
        return np.asarray(np.maximum(self._read_slot(slots.D_MAX), start_gain * x_peak))

    def logical_state(self) -> dict[str, Array]:
        """Return the state as arrays that do not depend on the layout.

        The last axis is the bank, and taps run newest first.

        ========================  ========================  ===================================
        weights                   (taps, inputs)            its dtype is the filter's
        delay_line                (taps - 1, inputs)
        update_sum                (taps, inputs)            block LMS: not yet added to w
        u, Q                      (taps, inputs), squared   P = (Q + pending_scale u u^H) / r
        input_gains, input_peaks  (inputs,)                 see `rls_scaling`
        the slots' names          ()                        see `memory_layout`
        ========================  ========================  ===================================
        """
        taps, inputs, bank = self.structure.full_shape
        state = {name: self._read_slot(index) for name, index in self._slot_names().items()}
        state["delay_line"] = self.delay_line()
        for name in "weights", "update_sum", "u":
            if name in self._offsets:
                state[name] = self._read_window(name)
        if self.structure.rule is None:
            q = self._read("Q", taps * inputs).reshape(taps, inputs, taps, inputs, bank)
            state["Q"] = q[::-1, :, ::-1].copy()
        if self.structure.scales_inputs:
            for name in "input_gains", "input_peaks":
                state[name] = self._read_window(name)[-1].real.copy()
        return state

    def load(self, state: dict[str, Array]) -> None:
        """Take on a `logical_state`, which may be real where this memory is complex."""
        _, inputs, bank = shape = self.structure.full_shape
        for name, index in self._slot_names().items():
            self._write_slot(index, state[name])
        self._write_window("delay_line", np.pad(state["delay_line"], ((1, 0), (0, 0), (0, 0))))
        for name in "weights", "update_sum", "u":
            if name in self._offsets:
                self._write_window(name, state[name])
        if self.structure.rule is None:
            count = self.structure.weight_count
            q = state["Q"][::-1, :, ::-1].reshape(count, count, bank)
            # An idle lane with Q = 0 would count as indefinite, and have its whole group rescaled.
            idle = self._groups * self._filters_per_group - bank
            identities = np.eye(count, dtype=q.dtype)[:, :, None].repeat(idle, axis=2)
            self._write("Q", np.concatenate([q, identities], axis=2))
        if self.structure.scales_inputs:
            self._write_window("input_gains", np.broadcast_to(state["input_gains"], shape))
            self._write("input_peaks", state["input_peaks"].reshape(inputs, 1, bank))

    def _slot_names(self) -> dict[str, int]:
        return RLS_SLOTS if self.structure.rule is None else LMS_SLOTS

    def _slots(self) -> Array:
        """View the slots as (group, slot, lane)."""
        return self.records.reshape(self._groups, -1, self._vector_lanes)[:, : slots.SLOTS]

    def _read_slot(self, index: int) -> Array:
        """Return one slot's value for each filter."""
        values = self._slots()[:, index, : self._cell_lanes : self._parts]
        return values.flatten()[: self.structure.bank]

    def _write_slot(self, index: int, values: Array) -> None:
        padded = np.zeros((self._groups, self._filters_per_group))
        padded.flat[: len(values)] = values
        lanes_per_filter = self._vector_lanes // self._filters_per_group
        self._slots()[:, index] = padded.repeat(lanes_per_filter, axis=1)

    def _panels(self, name: str, columns: int) -> Array:
        """View an array of the records as (panel, row in panel, column, group, filter in group)."""
        start = self._offsets[name]
        entries = self.records[:, start : start + columns * self._padded_size]
        rows_per_panel = self._vector_lanes // self._cell_lanes
        shape = self._groups, -1, columns, rows_per_panel, self._filters_per_group
        return entries.view(self.dtype).reshape(shape).transpose(1, 3, 2, 0, 4)

    def _read(self, name: str, columns: int = 1) -> Array:
        """Return an array of the records as (row, column, filter), oldest tap first."""
        rows = self._panels(name, columns).reshape(
            -1, columns, self._groups * self._filters_per_group
        )
        return rows[: self.structure.weight_count, :, : self.structure.bank]

    def _write(self, name: str, values: Array) -> None:
        """Undo `_read`, with zeros for the rows and filters that `values` lacks."""
        rows, columns, filters = values.shape
        panels = self._panels(name, columns)
        padded = np.zeros(panels.shape, self.dtype)
        padded.reshape(-1, columns, self._groups * self._filters_per_group)[:rows, :, :filters] = (
            values
        )
        panels[...] = padded

    def _read_window(self, name: str) -> Array:
        return self._read(name).reshape(self.structure.full_shape)[::-1].copy()

    def _write_window(self, name: str, values: Array) -> None:
        self._write(name, values[::-1].reshape(-1, 1, self.structure.bank))


def _choose_recursion(structure: Structure, side_by_side: bool) -> Callable[..., None]:
    rule = structure.rule
    if rule is None:
        return rls.recursion(structure.scales_inputs)
    if _looks_ahead(structure, side_by_side):
        return lms_lookahead.recursion(rule)
    return lms_stepwise.recursion(rule, side_by_side and structure.inputs == 1)


def _looks_ahead(structure: Structure, side_by_side: bool) -> bool:
    rule = structure.rule
    return not (rule is None or rule.blockwise or side_by_side or structure.inputs > 1)


def _lookahead_samples(taps: int, dtype: np.dtype[Any]) -> int:
    """Return the samples in a block, each of which keeps a vector of sums in the registers.

    One register's worth is best, and two for a short filter, where up to 8 samples repay the
    block's set-up. The corrections need at least 4.
    """
    bits = 8 * dtype.itemsize
    samples = target.REGISTER_BITS // bits
    if taps < _SHORT_TAPS and samples < 8:
        samples *= 2
    return min(max(samples, 4), VECTOR_BITS // bits)


def _is_faster_side_by_side(structure: Structure, filters_per_group: int) -> bool:
    """Tell whether a bank runs faster with a filter in each lane, idle lanes counted."""
    bank, products = structure.bank, structure.products
    if bank == 1 or products > MAX_SIDE_BY_SIDE_PRODUCTS:
        return False
    # Costs for each sample, in products. A filter on its own waits for its sum across lanes.
    padded_bank = math.ceil(bank / filters_per_group) * filters_per_group
    side_by_side_cost = padded_bank * (products + 12)
    one_by_one_cost = bank * (products + 5 * filters_per_group)
    return side_by_side_cost < one_by_one_cost

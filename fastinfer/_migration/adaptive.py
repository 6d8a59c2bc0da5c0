"""`LMS`, `NLMS`, `RLS` and `Equalizer`, whose pickles held their kernels' raw memory.

This module is the frozen description of that memory. It was laid out for vectors of 512 bits on
every machine, with or without AVX-512. The results are documented in `Memory.logical_state` and
in the equaliser's `logical_state`. The echo canceller's migration is in `echo`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._migration import echo

Array = NDArray[Any]

_VECTOR_BYTES = 64
# A record began with 11 vectors of running scalars, here under their names in format 1.
_SLOT_COUNT = 11
_COMMON_SLOTS = (
    "energy_peak",
    "d_power_peak",
    "recent_d_power_peak",
    "x_max",
    "d_max",
    "start_power",
)
_LMS_SLOTS = (*_COMMON_SLOTS, "block_count")
_RLS_SLOTS = (*_COMMON_SLOTS, "cursor", "r", "input_level", "max_diagonal", "pending_scale")


class _Design(NamedTuple):
    taps: int
    inputs: int
    bank: int
    rule: Any  # None for RLS
    guarded: bool  # whether eps or delta was left to its default
    balanced: bool = False  # whether RLS had a gain for each input; 0.1.0 lacks it


class _Tuning(NamedTuple):
    step: float
    leakage: float
    eps: float  # for RLS, delta
    block: float
    forgetting: float
    inflation: float
    recent_decay: float
    tolerance: float
    loudest: float


class _Engine:
    def __init__(self, design: _Design, tuning: _Tuning, dtype: np.dtype[Any]) -> None:
        self.dtype = np.dtype(dtype.char)

    def __setstate__(self, records: Array) -> None:
        self.records = records


class _EqualizerState(NamedTuple):
    status: Array
    record: Array
    held: Array
    known: Array
    unit: float
    is_complex: bool


class _Unused(tuple[Any, ...]):
    """Stands in for a named tuple or a function that the settings imply."""

    def __new__(cls, *fields: Any) -> "_Unused":
        return super().__new__(cls)


def _filters_per_group(design: _Design, dtype: np.dtype[Any]) -> int:
    """Return how many filters of a bank lay side by side, in a vector of twice the width."""
    group = 2 * _VECTOR_BYTES // dtype.itemsize
    count = design.taps * design.inputs
    products = count * count if design.rule is None else count
    padded_bank = math.ceil(design.bank / group) * group
    cheaper = padded_bank * (products + 12) < design.bank * (products + 5 * group)
    return group if design.bank > 1 and products <= 256 and cheaper else 1


class _RecordReader:
    """Reads the parts of a bank's records in order. Each result's last axis is the bank."""

    def __init__(
        self, records: Array, dtype: np.dtype[Any], count: int, bank: int = 1, group: int = 1
    ) -> None:
        vector = group if group > 1 else _VECTOR_BYTES // dtype.itemsize  # in items
        self._rows_per_vector = vector // group
        groups = math.ceil(bank / group)
        native = records.astype(np.finfo(dtype).dtype)  # in this machine's byte order
        items = native.view(dtype).reshape(groups, -1, self._rows_per_vector, group)
        self._vectors = items.transpose(1, 2, 0, 3).reshape(
            -1, self._rows_per_vector, groups * group
        )[..., :bank]
        self._count, self._bank = count, bank

    def vectors(self, count: int) -> Array:
        taken, self._vectors = self._vectors[:count], self._vectors[count:]
        return taken

    def slots(self, names: tuple[str, ...]) -> dict[str, Array]:
        values = self.vectors(_SLOT_COUNT)[: len(names), 0].real
        return {name: value.copy() for name, value in zip(names, values, strict=True)}

    def matrix(self, columns: int) -> Array:
        """Read (count, columns, bank), held in panels of one vector of rows, oldest tap first."""
        panels = math.ceil(self._count / self._rows_per_vector)
        values = self.vectors(panels * columns).reshape(panels, columns, -1, self._bank)
        return values.transpose(0, 2, 1, 3).reshape(-1, columns, self._bank)[: self._count]

    def window(self, taps: int) -> Array:
        """Read (taps, inputs, bank), and put the newest tap first."""
        return self.matrix(1).reshape(taps, -1, self._bank)[::-1].copy()


def _decode_filter(engine: _Engine, design: _Design, tuning: _Tuning) -> dict[str, Array]:
    taps, inputs, bank = design[:3]
    group = _filters_per_group(design, engine.dtype)
    reader = _RecordReader(engine.records, engine.dtype, taps * inputs, bank, group)
    state = reader.slots(_RLS_SLOTS if design.rule is None else _LMS_SLOTS)
    state["weights"] = reader.window(taps)
    reader.vectors(1)  # padding
    state["delay_line"] = reader.window(taps)[1:]
    if tuning.block > 1:
        state["update_sum"] = reader.window(taps)
    if design.rule is None:
        state["u"] = reader.window(taps)
        q = reader.matrix(taps * inputs).reshape(taps, inputs, taps, inputs, bank)
        state["Q"] = q[::-1, :, ::-1].copy()
    if design.balanced:
        state["input_gains"] = reader.window(taps)[-1].real.copy()
        state["input_peaks"] = reader.window(taps)[-1].real.copy()
    return state


def _upgrade_filter(kind: str, old_state: tuple[Any, dict[str, Any]]) -> dict[str, Any]:
    subclass_attributes, slots = old_state
    old = {**(subclass_attributes or {}), **slots}
    design, tuning, engine = _Design(*old.pop("_design")), old.pop("_tuning"), old.pop("_engine")
    settings: dict[str, Any] = {"taps": design.taps, "inputs": design.inputs, "bank": design.bank}
    settings["weights"] = old.pop("_start")
    regulariser = None if design.guarded else tuning.eps
    if kind == "LMS":
        settings |= {"step": old.pop("_step"), "sign": old.pop("_sign")}
        settings |= {"leakage": tuning.leakage, "block": int(tuning.block)}
    elif kind == "NLMS":
        settings |= {"step": tuning.step, "leakage": tuning.leakage, "eps": regulariser}
    else:
        settings |= {"forgetting": tuning.forgetting, "delta": regulariser}
    next_weights = old.pop("_preset")
    return old | {
        "filter_settings": settings,
        "filter_next_weights": next_weights,
        "filter_state": None if engine is None else _decode_filter(engine, design, tuning),
    }


_ROLES, _FRONT, _TRUSTED = 6, 0, 4  # format 1 holds so many filters


def _decode_equalizer(old: _EqualizerState, taps: int, is_rls: bool) -> dict[str, Any]:
    """Make the one filter of 0.2.0 the front, and also the trusted filter if it was trained."""
    reader = _RecordReader(old.record, np.dtype(old.held.dtype.char), taps)
    slots, status = reader.slots(_RLS_SLOTS), old.status[0]
    arrays = {"weights": reader.window(taps).ravel()}
    if is_rls:
        reader.vectors(3)  # this and the next were scratch
        reader.window(taps)
        arrays |= slots | {"u": reader.window(taps).ravel()}
        arrays["Q"] = reader.matrix(taps)[::-1, ::-1, 0]
    if not old.is_complex:  # real signals ran as complex ones
        arrays = {name: values.real for name, values in arrays.items()}
    # The mean of |v|^2 without impulses, and its symbols. 0.1.0 had only a plain mean.
    level, age = ("calm_energy", "calm") if "calm" in status.dtype.names else ("level", "age")
    is_warm = status["warm"] >= 64
    scalars = {
        "warm": status["warm"],
        "spike_power": status["level"],
        "level": status[level] * is_warm,
        "last_energy": status[level],
        "age": (status["age"] or status[age]) * is_warm,
    }
    arrays |= {f"filter_{name}": value for name, value in scalars.items()}

    roles = np.arange(_ROLES)
    is_kept = (roles == _FRONT) | ((roles == _TRUSTED) & (0 < status["usual"] < math.inf))
    state = {name: np.multiply.outer(is_kept, values) for name, values in arrays.items()}
    if is_kept[_TRUSTED]:
        state["usual_error"] = status["usual"]
    return state | {
        "filter_active": is_kept | (roles == _ROLES - 1),
        "filter_gain": np.where(is_kept, status["turn"], 1),
        "delay_line": (old.held if old.is_complex else old.held.real)[::-1],
        "pending_training": old.known,
        "input_scale": old.unit,
    }


def _upgrade_equalizer(_: object, old_state: dict[str, Any]) -> dict[str, Any]:
    old = dict(old_state)
    settings = {name: old.pop(f"_{name}") for name in ("c", "taps", "delay", "algorithm", "step")}
    settings["samples_per_symbol"] = old.pop("_hop")
    running, is_rls = old.pop("_state"), old.pop("_recursive")
    del old["_signals"], old["_slice"]
    if running is not None:
        running = _decode_equalizer(running, settings["taps"], is_rls)
    return old | {"equalizer_settings": settings, "equalizer_state": running}


_RULE_NAMES = "Rule", "lms_gain", "nlms_gain", "sign_error_gain", "unchanged"

INTERNALS: dict[str, dict[str, Any]] = {
    "fastinfer._kernels.adaptive.items": {"sign": _Unused},
    "fastinfer._kernels.adaptive.layout": {"Tuning": _Tuning},
    "fastinfer._kernels.adaptive.rules": dict.fromkeys(_RULE_NAMES, _Unused),
    "fastinfer.adaptive._engine": {"Design": _Design, "Engine": _Engine},
    "fastinfer.adaptive._memory": {"Design": _Design},
    "fastinfer.adaptive._equalizer": {"_State": _EqualizerState},
    "fastinfer.adaptive._equalizer_signals": {"Signals": _Unused},
    **echo.INTERNALS,
}
UPGRADES = {
    "LMS": lambda _, state: _upgrade_filter("LMS", state),
    "NLMS": lambda _, state: _upgrade_filter("NLMS", state),
    "RLS": lambda _, state: _upgrade_filter("RLS", state),
    "Equalizer": _upgrade_equalizer,
    **echo.UPGRADES,
}

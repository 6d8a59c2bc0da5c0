"""The parameters of a sweep: their values, and how JSON holds them."""

import cmath
import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

Value: TypeAlias = bool | int | float | complex | str
Grid: TypeAlias = dict[str, tuple[Value, ...]]

MAX_POINTS = 100_000


def check_grid(grid: Mapping[str, Any]) -> Grid:
    """Return the values of each parameter, as Python's own numbers and text."""
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must be a dict of each parameter's values, not {grid!r}")
    checked: Grid = {}
    for name, values in grid.items():
        if not isinstance(name, str):
            raise TypeError(f"grid's keys must be the names of parameters, not {name!r}")
        checked[str(name)] = _axis(name, values)
        if math.prod(shape_of(checked)) > MAX_POINTS:
            raise ValueError(
                f"grid must have at most {MAX_POINTS} points; {name} takes it past that"
            )
    return checked


def shape_of(grid: Grid) -> tuple[int, ...]:
    return tuple(map(len, grid.values()))


def nodes(grid: Grid) -> list[dict[str, Value]]:
    """Return the parameters at each point. The last parameter varies fastest."""
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def describe(parameters: Mapping[str, Value]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in parameters.items()) or "the only point"


def position(parameters: Mapping[str, Value]) -> list[Any]:
    """Return a point's place in a checkpoint: the same in any order, and for 2.0 as for 2."""
    values = [parameters[name] for name in sorted(parameters)]
    return [int(v) if isinstance(v, float) and v.is_integer() else to_json(v) for v in values]


def to_json(value: Value) -> Any:
    """Spell out the numbers that JSON lacks: complex and infinite ones."""
    is_lacking = isinstance(value, complex) or (isinstance(value, float) and math.isinf(value))
    return {"number": repr(value)} if is_lacking else value


def from_json(stored: Any) -> Any:
    if isinstance(stored, dict):
        return (complex if "j" in stored["number"] else float)(stored["number"])
    return stored


def _axis(name: str, values: Any) -> tuple[Value, ...]:
    if isinstance(values, set | frozenset):
        raise TypeError(f"{name} must list its values in order, which a set does not")
    if isinstance(values, np.ndarray) and values.ndim == 0:
        values = values[()]
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        values = [values]
    listed = list(itertools.islice(values, MAX_POINTS + 1))  # it may be too long to hold
    if not listed:
        raise ValueError(f"{name} must have at least one value")
    return tuple(_value(name, index, value) for index, value in enumerate(listed))


def _value(name: str, index: int, value: Any) -> Value:
    plain = value.item() if isinstance(value, np.bool_ | np.number) else value
    if isinstance(plain, bool):
        return plain
    if isinstance(plain, str):
        return str.__str__(plain)
    if isinstance(plain, numbers.Integral):
        return int(plain)
    if isinstance(plain, numbers.Complex):
        if cmath.isnan(plain):
            raise ValueError(f"{name} has NaN at index {index}")
        return float(plain) if isinstance(plain, numbers.Real) else complex(plain)
    if value is np.ma.masked:
        raise ValueError(f"{name} is masked at index {index}; fill or drop such values")
    raise TypeError(
        f"{name} must hold numbers or text, not a {type(value).__name__} (at index {index}); "
        "give such values names, and look them up in the trial"
    )

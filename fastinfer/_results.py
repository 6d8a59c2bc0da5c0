"""The base class of every result."""

import dataclasses
from typing import dataclass_transform

import numpy as np

from fastinfer._stored import State, Stored


@dataclass_transform(frozen_default=True)
class Result(Stored):
    """Subclasses are frozen dataclasses that pickle, compare by value and print a field a line."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)

    def _fields(self) -> dict[str, object]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields}

    def _to_state(self) -> State:
        return self._fields()  # without the cached properties

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Result) or type(other) is not type(self):
            return NotImplemented
        pairs = zip(self._fields().values(), other._fields().values(), strict=True)
        return all(np.array_equal(np.asarray(a), np.asarray(b)) for a, b in pairs)

    def __repr__(self) -> str:
        lines = [
            f"    {name}={_show(value, len(name) + 5)},\n"
            for name, value in self._fields().items()
            if not name.startswith("_")
        ]
        return f"{type(self).__name__}(\n{''.join(lines)})"


def _show(value: object, indent: int) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(
            value,
            max_line_width=100,
            formatter={"float_kind": "{:.6g}".format, "complex_kind": "{:.6g}".format},
            separator=", ",
            threshold=64,
            prefix=" " * indent,
        )
    return f"{value:.6g}" if isinstance(value, float) else repr(value).replace("\n", "\n    ")

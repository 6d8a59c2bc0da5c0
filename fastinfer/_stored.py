"""How public objects pickle: a public class, a format version, and a logical state."""

import sys
from typing import Any, TypeAlias

from fastinfer import _migration

State: TypeAlias = dict[str, Any]

FORMAT = 1
_FORMAT_KEY = "fastinfer_format"


class Stored:
    """The base of every public class.

    A state holds only arrays, built-in values and public objects, laid out as the textbook would,
    so that modules and kernels' layouts are free to change. By default it is the attributes. A
    class with working data overrides both methods and passes the rest on, which keeps whatever a
    user's subclass adds.
    """

    __slots__ = ()

    def _to_state(self) -> State:
        return dict(getattr(self, "__dict__", {}))

    def _from_state(self, state: State) -> None:
        for name, value in state.items():
            object.__setattr__(self, name, value)  # also for a frozen dataclass

    def __getstate__(self) -> State:
        return {**self._to_state(), _FORMAT_KEY: FORMAT}

    def __setstate__(self, stored: Any) -> None:
        if not (isinstance(stored, dict) and _FORMAT_KEY in stored):
            self._from_state(_migration.upgraded(self, stored))
            return
        state = dict(stored)
        if (found := state.pop(_FORMAT_KEY)) > FORMAT:
            raise ValueError(
                f"this {type(self).__name__} was pickled in format {found}, and this fastinfer "
                f"reads up to format {FORMAT}; upgrade fastinfer"
            )
        self._from_state(state)


def publish(area: str) -> None:
    """Give each class that the package `area` exports that package as its module.

    Pickles and `help` then name the public path, and not the file that holds the class today.
    """
    package = sys.modules[area]
    for name in package.__all__:
        if isinstance(exported := getattr(package, name), type):
            exported.__module__ = area

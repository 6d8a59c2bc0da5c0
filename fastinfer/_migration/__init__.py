"""Load the pickles of 0.2.0 and earlier, which have no version and name private modules.

Each module here serves the area of its name, and may define two tables:

- ``INTERNALS`` gives, for each old module, stand-ins for the private classes and functions that
  pickles took from it. They only hold the data.
- ``UPGRADES`` gives, by the name of a public class, a function from the half-built object and its
  old state to its state in format 1 (see `fastinfer._stored`). Other classes kept their state.
"""

import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

# The private modules that defined public classes.
_HOMES = {
    "adaptive": "_curve _echo _equalizer _filters",
    "constellations": "_constellation",
    "detection": "_bayes",
    "estimation": "_expansion _gaussian _mmse _moments _wiener",
    "learning": "_discriminant _linear _pca _penalised _sgd",
    "montecarlo": "_channels _simulation",
    "roc": "_accumulator _band _delong _thresholds",
    "theory": "_rates",
}
_AREA_OF_HOME = {
    f"fastinfer.{area}.{home}": area for area, homes in _HOMES.items() for home in homes.split()
}


def upgraded(subject: object, old_state: Any) -> dict[str, Any]:
    """Return the state in format 1 of an object that was pickled without a version."""
    for kind in type(subject).__mro__:
        area = kind.__module__.removeprefix("fastinfer.")
        if area in _HOMES and (upgrade := _table(area, "UPGRADES").get(kind.__name__)):
            return dict(upgrade(subject, old_state))
    return dict(old_state)


def old_names(module: str) -> Callable[[str], Any]:
    """Return a module-level ``__getattr__`` that finds what pickles took from `module`.

    A module that has gone is served by `install`. One that is still there, but has lost such a
    name, assigns this to its own ``__getattr__``.
    """

    def find(name: str) -> Any:
        if name in (internals := _internals(module)):
            return internals[name]
        if module in _AREA_OF_HOME and name[0].isupper():
            return getattr(importlib.import_module(f"fastinfer.{_AREA_OF_HOME[module]}"), name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


def install() -> None:
    """Let `pickle` import the modules that have gone. The finder is asked last."""
    sys.meta_path.append(_OldModules())


class _OldModules:
    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        is_ours = name.startswith("fastinfer.") and not name.startswith(__name__)
        if is_ours and (name in _AREA_OF_HOME or _internals(name)):
            return importlib.machinery.ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        """Take the default."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = old_names(module.__name__)


def _internals(module: str) -> dict[str, Any]:
    tables = (_table(area, "INTERNALS") for area in _HOMES)
    return next((table[module] for table in tables if module in table), {})


def _table(area: str, name: str) -> dict[str, Any]:
    module = f"{__name__}.{area}"
    if importlib.util.find_spec(module) is None:
        return {}
    return getattr(importlib.import_module(module), name, {})

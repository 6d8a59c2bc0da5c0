"""Tell what belongs to Python, fastinfer or an installed package from the user's own work."""

import functools
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

import numpy as np


class Libraries:
    """All of those, `besides` the package of one function, which the user may have installed."""

    def __init__(self, besides: Any) -> None:
        while isinstance(besides, functools.partial):
            besides = besides.func
        package = str(getattr(besides, "__module__", "")).partition(".")[0]
        is_standard = package in sys.stdlib_module_names
        self._own_package = None if is_standard or package == "fastinfer" else package

    def made(self, function: types.FunctionType) -> bool:
        """Tell whether a function's code is a library's, whatever name it has been given."""
        return self._holds(function.__globals__.get("__name__"))

    def name_of(self, value: Any) -> str | None:
        """Return the name of a library's module, or of something that one defines."""
        if isinstance(value, types.ModuleType):
            return value.__name__ if self._holds(value.__name__) else None
        if isinstance(value, np.ufunc):  # those of SciPy do not know their module
            homes = ("numpy", "scipy.special")
            return next(filter(None, (_name_in(home, value) for home in homes)), None)
        for module in getattr(value, "__module__", None), type(value).__module__:
            if self._holds(module) and (name := _name_in(str(module), value)):
                return name
        if isinstance(value, type) and value.__module__ == "builtins":  # such as that of functions
            return value.__name__
        return None

    def _holds(self, module: Any) -> bool:
        if not isinstance(module, str) or module not in sys.modules:
            return False
        package = module.partition(".")[0]
        if package in ("__main__", "__mp_main__", self._own_package):
            return False
        if package == "fastinfer" or package in sys.builtin_module_names:
            return True
        found = vars(sys.modules[package])
        location = found.get("__file__") or next(iter(found.get("__path__", ())), None)
        if package in sys.stdlib_module_names and str(location).endswith((".so", ".pyd")):
            return True  # on Windows these lie outside the standard library's folder
        return location is not None and _is_installed(location)


def _name_in(module: str, value: Any) -> str | None:
    """Return a name for `value` that survives a move between private modules of its package."""
    namespace = vars(sys.modules[module]) if module in sys.modules else {}
    names = [name for name, member in list(namespace.items()) if member is value]
    if not names or (module == "builtins" and names == ["_"]):  # the prompt's last result
        return None
    package, *inner = module.split(".")
    name = getattr(value, "__name__", None)
    public = [] if package == "fastinfer" else [part for part in inner if part[0] != "_"]
    return ".".join([package, *public, name if name in names else min(names)])


@functools.cache
def _is_installed(location: str) -> bool:
    path = Path(location).resolve()
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())

"""Know a user's function by its code and by every value that it can reach.

The digest covers bytecode, constants, defaults, closures and the globals that the code names, and
so on through every function, class, module and object among those. It leaves out line numbers,
file names and docstrings. What belongs to Python or an installed package counts by its name alone.
"""

import builtins
import contextlib
import copyreg
import dis
import functools
import hashlib
import inspect
import platform
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastinfer.montecarlo._engine.libraries import Libraries

_PLAIN = frozenset({type(None), type(...), bool, float, complex, str})
_FINDS_BY_TEXT = frozenset({"eval", "exec", "globals", "__import__"})
_READS_ANY_ATTRIBUTE = frozenset({"getattr", "attrgetter", "vars", "__dict__"})
_CACHED_FUNCTION = type(functools.cache(print))


class Identity(NamedTuple):
    """A function's digest, or the obstacle to taking one."""

    digest: str
    variables: dict[str, str]  # a short digest of each, innermost first, to name what differs
    obstacle: str | None = None

    def to_record(self) -> dict[str, Any]:
        return {"digest": self.digest, "variables": self.variables, "python": _python()}

    def difference(self, record: Mapping[str, Any]) -> str | None:
        """Say how the function that gave `record` differs from this one, if it does."""
        if record["digest"] == self.digest:
            return None
        if record["python"] != _python():
            return f"its bytecode, which was that of {record['python']}"
        for name, digest in self.variables.items():
            if record["variables"].get(name, digest) != digest:
                return f"the value of {name!r}"
        return "its code, or in a value that it holds"


def identify(function: Callable[..., Any]) -> Identity:
    """Return the function's identity. Call this before the function, which may change its state."""
    walk = _Walk(Libraries(besides=function))
    try:
        digest = _hash(walk.digest(function), *walk.module_attributes())
    except _Opaque as error:
        subject = f"it reads {' -> '.join(map(repr, walk.path))}, which" if walk.path else "it"
        return Identity("", {}, f"{subject} {error}")
    except RecursionError:
        return Identity("", {}, "its values are nested too deeply")
    return Identity(digest, walk.variables)


class _Opaque(Exception):
    """A value cannot be known. The message completes a sentence about it."""


class _Walk:
    def __init__(self, libraries: Libraries) -> None:
        self.path: list[str] = []  # the variables that lead to the value in hand
        self.variables: dict[str, str] = {}
        self._libraries = libraries
        self._digests: dict[int, tuple[str, Any]] = {}  # holding the value keeps its id its own
        self._modules: list[types.ModuleType] = []  # the user's own
        self._names: set[str] = set()  # all that the code spells out

    def digest(self, value: Any) -> str:
        kind = type(value)
        if kind in _PLAIN:
            return repr(value)
        if kind is int:
            return hex(value)
        if id(value) not in self._digests:
            self._digests[id(value)] = f"cycle at depth {len(self.path)}", value
            self._digests[id(value)] = _hash(*self._parts(value)), value
        return self._digests[id(value)][0]

    def module_attributes(self) -> list[str]:
        """Digest each attribute of the user's modules that any of the code could be reading.

        A module may be passed from one function to another, so this waits until all are known.
        """
        digests: dict[tuple[int, str], str] = {}
        while unread := [
            (index, name)
            for index, module in enumerate(self._modules)
            for name in sorted(vars(module))
            if (index, name) not in digests and self._may_be_read(name)
        ]:
            for index, name in unread:
                digests[index, name] = self._variable(name, vars(self._modules[index])[name])
        return list(digests.values())

    def _may_be_read(self, name: str) -> bool:
        if _is_dunder(name):
            return name == "__getattr__"
        return name in self._names or not self._names.isdisjoint(_READS_ANY_ATTRIBUTE)

    def _variable(self, name: str, value: Any) -> str:
        self.path.append(name)
        digest = _hash(name, self.digest(value))
        self.path.pop()
        self.variables.setdefault(name, digest[:8])
        return digest

    def _each(self, variables: Mapping[str, Any]) -> list[str]:
        return [self._variable(name, value) for name, value in variables.items()]

    def _parts(self, value: Any) -> list[str]:
        kind = type(value)
        if kind in (tuple, list):
            return [kind.__name__, *map(self.digest, value)]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self.digest, value))]
        if kind in (dict, types.MappingProxyType):
            return ["dict", *(self._item(*item) for item in value.items())]
        if kind in (bytes, bytearray):
            return ["bytes", hashlib.sha256(value).hexdigest()]
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
            return ["array", str(value.dtype), str(value.shape), hashlib.sha256(data).hexdigest()]
        if name := self._libraries.name_of(value):
            return ["library", name]
        if isinstance(value, types.ModuleType):
            self._modules.append(value)
            return ["module", str(len(self._modules))]
        if kind is types.CodeType:
            return self._code(value)
        if kind is types.FunctionType:
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if (wrapped := _wrapped(value)) is not None:
            return [kind.__name__, self.digest(wrapped)]
        return ["object", self.digest(_reduced(value))]

    def _item(self, key: Any, value: Any) -> str:
        if type(key) is str and key.isidentifier():  # as a rule, an attribute or a keyword
            return self._variable(key, value)
        return _hash(self.digest(key), self.digest(value))

    def _code(self, code: types.CodeType) -> list[str]:
        self._names.update(code.co_names)
        signature = str(inspect.getargs(code)), str((code.co_argcount, code.co_posonlyargcount))
        steps = []
        for step in dis.get_instructions(code):
            is_constant = step.opcode in dis.hasconst  # `dis` does not look up every one
            argument = code.co_consts[step.arg or 0] if is_constant else step.argval
            steps.append(f"{step.opname} {self.digest(argument)}")
        return ["code", *signature, code.co_exceptiontable.hex(), *steps]

    def _function(self, function: types.FunctionType) -> list[str]:
        code = function.__code__
        variables = dict(function.__kwdefaults__ or {})
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                variables[name] = cell.cell_contents
        held = [self.digest(function.__defaults__), *self._each(variables | vars(function))]
        if self._libraries.made(function):  # such as a decorator's wrapper
            return ["library function", code.co_qualname, *held]
        return ["function", self.digest(code), *held, *self._each(_globals_read(function))]

    def _class(self, kind: type) -> list[str]:
        members = {
            name: member for name, member in sorted(vars(kind).items()) if _can_matter(name, member)
        }
        if type(kind).__module__.startswith("numba.experimental.jitclass"):
            members = dict(members["class_type"].struct)  # the user's own class is its base
        parents = self.digest((type(kind), *kind.__bases__))
        return ["class", kind.__name__, parents, *self._each(members)]


def _globals_read(function: types.FunctionType) -> dict[str, Any]:
    """Return the globals that a function names, and the modules that it imports."""
    namespace, found = function.__globals__, {}
    for code in _nested_code(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            is_global = step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
            if is_global and step.argval in namespace:
                found[step.argval] = namespace[step.argval]
            elif is_global and step.argval in _FINDS_BY_TEXT:
                raise _Opaque(f"calls {step.argval}, and so could read anything")
            elif step.opname == "IMPORT_NAME":
                level, names = steps[at - 2].argval, steps[at - 1].argval
                with contextlib.suppress(ImportError):
                    module = builtins.__import__(step.argval, namespace, None, names, level)
                    found[f"import {step.argval}"] = module
    return found


def _nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested_code(constant)


def _can_matter(name: str, member: Any) -> bool:
    """Tell a class's methods and constants from Python's own bookkeeping."""
    if _is_dunder(name):
        return callable(member) or isinstance(member, classmethod)
    return name != "_abc_impl" and not inspect.ismemberdescriptor(member)


def _wrapped(value: Any) -> Any:
    """Return what decides the behaviour of an object that pickles badly, or None."""
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return value.func
    if isinstance(value, staticmethod | classmethod | _CACHED_FUNCTION):
        return value.__wrapped__
    if isinstance(value, np.vectorize):
        return value.pyfunc, value.otypes, value.excluded, value.signature
    module = type(value).__module__
    if module.startswith("scipy.sparse.") and hasattr(value, "tocoo"):
        entries = value.tocoo(copy=True)  # merely using a matrix may sort it, and set flags on it
        entries.sum_duplicates()
        return entries.shape, entries.coords, entries.data
    if module.startswith("numba.core.types"):
        return str(value)
    if module.startswith("numba.") and hasattr(value, "__wrapped__"):
        # A function with declared signatures casts to them; the others gather theirs by use.
        declared = not getattr(value, "_can_compile", True) and value.nopython_signatures
        options = getattr(value, "targetoptions", {}).get("fastmath"), getattr(value, "locals", {})
        return value.__wrapped__, str(declared), options
    return None


def _reduced(value: Any) -> tuple[Any, ...]:
    """Return what `pickle` would rebuild an object from: its class and its state."""
    kind = type(value)
    try:
        reducer = copyreg.dispatch_table.get(kind)
        parts: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        raise _Opaque(f"holds a {kind.__name__}, whose state cannot be read") from None
    if isinstance(parts, str):
        raise _Opaque(f"holds {parts}, whose code is not Python")
    return kind, *(list(part) if isinstance(part, Iterator) else part for part in parts)


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _hash(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _python() -> str:
    return f"{platform.python_implementation()} {sys.version_info.major}.{sys.version_info.minor}"

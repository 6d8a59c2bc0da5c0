"""The only module that knows how kernels are compiled and cached.

Helpers are plain functions under `inline` or `reduction`. A kernel is a closure under `kernel`,
made by a `functools.cache` factory keyed by rule and dtype, so it compiles on first use.
"""

import contextlib
import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.extending import register_jitable
from numpy.typing import DTypeLike

from fastinfer._kernels.core import target

F = TypeVar("F", bound=Callable[..., Any])

_KERNELS = __name__.removesuffix(".core.jit")  # the package whose source `_build_id` covers

# No wrappers: only kernels call these, and wrappers take most of the time to compile them.
INLINE_OPTIONS = {"forceinline": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def inline(func: F) -> F:
    """Make a plain function callable from kernels, with strict arithmetic."""
    return cast(F, register_jitable(fastmath=False, **INLINE_OPTIONS)(func))


def borrowing(func: F) -> F:
    """Like `inline`, for a function that takes arrays but neither makes nor returns one.

    It counts no references to them, which Numba would otherwise do on each call in a hot loop.
    """
    return cast(F, register_jitable(fastmath=False, _nrt=False, **INLINE_OPTIONS)(func))


def reduction(func: F) -> F:
    """Like `inline`, but sums may be reordered. NaN and inf keep their meaning."""
    return cast(F, register_jitable(fastmath={"reassoc", "contract"}, **INLINE_OPTIONS)(func))


def scalar(dtype: DTypeLike) -> Any:
    """Type of a scalar argument."""
    return numba.from_dtype(np.dtype(dtype))


def array(dtype: DTypeLike, ndim: int = 1, *, writable: bool = False) -> Any:
    """Type of a C-contiguous argument. A read-only type accepts writable arrays too."""
    return numba.types.Array(scalar(dtype), ndim, "C", readonly=not writable)


def type_of(example: Any) -> Any:
    """Type of an argument like `example`, such as a named tuple."""
    return numba.typeof(example)


def kernel(*argtypes: Any, borrows: bool = False) -> Callable[[F], F]:
    """Compile a function for exactly one signature, under a name unique to that build.

    Numba derives the cache file name and the linker symbol from ``__qualname__``. A name that
    covers everything the machine code depends on cannot be stale and cannot be confused with
    another variant. A kernel that `borrows` makes no array, which saves an allocation for each
    array argument.
    """

    def compile_(func: F) -> F:
        func = specialised(func, _build_id(), argtypes)
        options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        options["_nrt"] = not borrows
        if not _captures_foreign_code(func):
            with contextlib.suppress(RuntimeError, OSError):  # no folder, or a full one
                return _through_cache(func, numba.njit([argtypes], cache=True, **options))
        return cast(F, numba.njit([argtypes], **options)(func))

    return compile_


def _through_cache(func: F, compile_: Callable[[F], F]) -> F:
    """Load or compile `func`, replacing a cache entry that is damaged."""
    try:
        return compile_(func)
    except (EOFError, pickle.UnpicklingError):
        FunctionCache(func).flush()
        return compile_(func)


def unchecked(compiled: F) -> F:
    """Return a `kernel`'s entry point. It starts 0.1 us sooner, and trusts the arguments' types."""
    dispatcher = cast(Any, compiled)
    return cast(F, dispatcher.get_overload(dispatcher.signatures[0]))


def specialised(func: F, *salt: Any) -> F:
    """Rename a closure after what it captures, so that no two variants share a symbol.

    Put it under `inline` on a helper that a factory makes.
    """
    variant = repr((salt, _describe(func)))
    func.__qualname__ = f"{func.__name__}_{hashlib.sha256(variant.encode()).hexdigest()[:16]}"
    if _captures_foreign_code(func):
        return func  # its name does not settle what it does
    # The cache's key holds a pickle of each captured helper. That is the same in every process
    # only for a function that can be found by name, so the first of a name serves for all.
    return cast(F, vars(sys.modules[func.__module__]).setdefault(func.__qualname__, func))


def _captured(func: Any) -> list[Any]:
    return [cell.cell_contents for cell in getattr(func, "__closure__", None) or ()]


def _captures_foreign_code(func: Any) -> bool:
    """Tell whether `func` captures a function whose source `_build_id` does not cover."""
    return any(
        not value.__module__.startswith(f"{_KERNELS}.") or _captures_foreign_code(value)
        for value in _captured(func)
        if inspect.isfunction(value)
    )


def _describe(value: Any) -> str:
    if inspect.isfunction(value):
        name = f"{value.__module__}.{value.__qualname__}:{value.__code__.co_firstlineno}"
        return f"{name}{[*map(_describe, _captured(value))]}"
    return repr((value.dtype, value.tolist()) if isinstance(value, np.ndarray) else value)


@functools.cache
def _build_id() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    settings = numba.config.BOUNDSCHECK, numba.config.OPT, target.CPU, target.FEATURES
    return repr((digest.hexdigest(), numba.__version__, np.__version__, settings))

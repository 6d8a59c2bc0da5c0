"""Time a public call on every form of input. Each module in `bench.calls` adds with `surveyed`."""

import functools
import pkgutil
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bench import registry
from bench.registry import Case, Match, Rival

AREA, GROWTH = "calls", 10
FORMS = {
    "array": lambda x: x,
    "list": np.ndarray.tolist,
    "pandas": lambda x: (pd.Series if x.ndim == 1 else pd.DataFrame)(x),
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "Fortran": np.asfortranarray,
}


@dataclass(frozen=True)
class Call:
    """A call and its alternatives. Each takes `arrays`, in whichever form is being timed."""

    ours: Callable[..., Any]
    arrays: Sequence[np.ndarray] = ()
    reference: Callable[..., Any] | None = None  # plain NumPy; timed with `np.asarray` of each
    # Makers, so that a peer is imported only when it is timed, and can be named as missing.
    peers: Mapping[str, Callable[[], Callable[..., Any]]] = field(default_factory=dict)
    agree: Callable[[Any, Any], None] = registry.all_close


def imported(name: str) -> Callable[[], Any]:
    """A maker for `Call.peers`, from a name such as "scipy.special:ndtr"."""
    return lambda: pkgutil.resolve_name(name)


def surveyed(title: str, *, tiny: int, large: int, unit: str = "row", grows: bool = True):
    """Register a function that builds a `Call` from a size, which counts `unit`s.

    The call is timed at both sizes in each form that changes its arrays, and alone at ten times
    the large size unless that would pass a limit (`grows=False`). Use one function for each title.
    """

    def register(build: Callable[[int], Call]) -> Callable[[int], Call]:
        call_of = functools.lru_cache(1)(build)

        @functools.wraps(build)
        def match(size: int, form: str) -> Match:
            return _match(call_of(size), form, size <= large, call_of.cache_clear)

        dimensions = {x.ndim for x in build(tiny).arrays}
        forms = [*FORMS][: 5 if 2 in dimensions else 4 if dimensions else 1]
        sizes = [{"size": size, "form": form} for size in (tiny, large) for form in forms]
        sizes += [{"size": GROWTH * large, "form": "array"}] * grows
        match.__name__ = f"{build.__module__.rpartition('.')[2]}_{build.__name__}"
        registry.add(Case(AREA, title, unit, sizes, match, ""))
        return build

    return register


def _match(call: Call, form: str, with_rivals: bool, forget: Callable[[], None]) -> Match:
    arrays = [FORMS[form](x) for x in call.arrays]
    ours = functools.partial(call.ours, *arrays)
    peak = functools.partial(_peak_bytes, ours) if form == "array" else None
    if not with_rivals:
        return Match(1, ours, peak_bytes=peak, close=forget)
    return Match(
        1,
        ours,
        call.reference and Rival(lambda: call.reference(*map(np.asarray, arrays))),
        {
            name: lambda make=make: Rival(functools.partial(make(), *arrays))
            for name, make in call.peers.items()
        },
        call.agree,
        peak_bytes=peak,
    )


def _peak_bytes(call: Callable[[], Any]) -> int:
    call()  # so that compiling is not counted
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

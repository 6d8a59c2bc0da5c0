"""The one table of benchmark cases. Each module in `bench.cases` adds to it with `case`."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Rival:
    """Something to time beside fastinfer."""

    call: Callable[[], Any]
    items: int | None = None  # the work that one call does, where a slow rival is given less


class Missing(Exception):
    """A case or a peer cannot run on this machine; the message says what it needs."""


def all_close(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)


@dataclass(frozen=True)
class Match:
    """One input, and everything that is timed on it. Only `threaded` may use several threads."""

    items: int  # the work in one call, in the case's unit
    ours: Callable[[], Any]  # the public call
    reference: Rival | None = None  # the twin in `fastinfer.reference`
    # Makers, so that a peer is imported only when it is timed, and can be named as missing.
    peers: Mapping[str, Callable[[], Rival]] = field(default_factory=dict)
    agree: Callable[[Any, Any], None] = all_close  # raises unless a rival's result matches ours
    limit: tuple[str, Rival] | None = None  # a physical limit, such as ("np.sort", ...)
    threaded: Callable[[int], Any] | None = None  # the public call on that many threads
    remark: Callable[[], str] | None = None  # measures a figure that no column holds
    peak_bytes: Callable[[], int] | None = None  # measures the memory that our call takes
    once: bool = False  # each call is so long that its first run is the one timed
    close: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Case:
    area: str
    title: str
    unit: str
    sizes: Sequence[Mapping[str, Any]]
    build: Callable[..., Match]
    note: str


_CASES: list[Case] = []
add = _CASES.append


def case(
    title: str, *, unit: str, sizes: Sequence[Mapping[str, Any]]
) -> Callable[[Callable[..., Match]], Callable[..., Match]]:
    """Register a function that builds a `Match` from one of `sizes`, given as keywords.

    The first size is the one that CI and the quick report run, so keep it small. The function's
    docstring is printed above its table in the report.
    """

    def register(build: Callable[..., Match]) -> Callable[..., Match]:
        area = build.__module__.rpartition(".")[2]
        add(Case(area, title, unit, sizes, build, " ".join((build.__doc__ or "").split())))
        return build

    return register


def cases() -> list[Case]:
    for package in "bench.cases", "bench.calls":
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
            importlib.import_module(f"{package}.{module.name}")
    return _CASES

"""The one registry of benchmark cases. Each module in `bench.cases` adds to it with `case`."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


class Missing(Exception):
    """A case or a rival cannot run on this machine; the message says what it needs."""


def close(rtol: float = 1e-6, atol: float = 1e-9) -> Callable[[Any, Any], None]:
    """Return a check for `Match.agree`."""
    return lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=atol)


@dataclass(frozen=True)
class Rival:
    """A rival that is not given the same input as fastinfer: less of it, or prepared for it."""

    call: Callable[..., Any]
    arrays: Sequence[np.ndarray] = ()
    items: int | None = None  # the work in one call, where that is less


def if_installed(make: Callable[..., Rival], *arguments: Any) -> Rival | Missing:
    """Make a rival that the `bench` extra does not install. The report names it if it is absent."""
    try:
        return make(*arguments)
    except (ImportError, Missing) as error:
        return Missing(error)


@dataclass(frozen=True)
class Match:
    """One input, and everything that is timed on it.

    `ours` and each of `rivals` are called with `arrays`, in whichever form is being timed. The
    first result of each rival must `agree` with our first, so a call may keep a state.
    """

    ours: Callable[..., Any]  # the public call, on one thread
    arrays: Sequence[np.ndarray] = ()
    # By name; None is left out. Put "NumPy" first: `--compare` goes by the first rival.
    rivals: Mapping[str, Callable[..., Any] | Rival | Missing | None] = field(default_factory=dict)
    agree: Callable[[Any, Any], None] = field(default_factory=close)  # raises unless they match
    items: int | None = None  # the work in one call, where that is not the case's first argument
    limit: tuple[str, Rival] | None = None  # a floor for such work, such as ("np.sort", ...)
    threaded: bool = False  # also time `ours(*arrays, workers=cores)`
    remark: Callable[[], str] | None = None  # measures a figure that no column holds
    close: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Case:
    """A public call, with the arguments at which `build` makes a `Match` for it; see `case`."""

    title: str
    unit: str
    build: Callable[..., Match]
    sizes: list[tuple]
    survey: list[tuple]
    grows: bool
    headline: tuple | None
    fixed: Mapping[str, Any]

    @property
    def area(self) -> str:
        return self.build.__module__.rpartition(".")[2]

    def name(self, size: tuple) -> str:
        """The name that `-k` matches and `--compare` looks up."""
        return "-".join(map(str, [self.area, self.build.__name__, *self.fixed.values(), *size]))

    def arguments(self, size: tuple) -> dict[str, Any]:
        return inspect.signature(self.build).bind_partial(*size).arguments

    def match(self, size: tuple) -> Match:
        return self.build(*size, **self.fixed)


_CASES: list[Case] = []


def case(
    title: str,
    unit: str,
    *,
    sizes: Sequence[Any] = (),
    survey: Sequence[Any] = (),
    grows: bool = True,
    headline: Any = None,
    **fixed: Any,
) -> Callable[[Callable[..., Match]], Callable[..., Match]]:
    """Register a function that builds a `Match`. Stack several to register its variants.

    A size is the function's first argument, which counts `unit`s, or a tuple of its leading
    arguments. Its docstring is printed above its full table.

    Parameters
    ----------
    title, unit
        Labels, such as "AUC" and "score".
    sizes
        The sizes that the page sums up. `--quick` and CI run the first, so keep it small. A case
        without any is timed at its `survey` sizes, and is on the page only if it loses.
    survey
        A small and a large size. `--survey` times both in each form of input, and ten times the
        large one if the case `grows`. A full run times the small one too.
    headline
        One of `sizes`, which is also timed at each vector width, and while it compiles.
    **fixed
        Keywords that tell the function which variant to build. They are part of the row's name.
    """

    def as_tuple(size: Any) -> tuple:
        return size if isinstance(size, tuple) else (size,)

    main, surveyed = [*map(as_tuple, sizes)], [*map(as_tuple, survey)]
    chosen = None if headline is None else as_tuple(headline)
    if chosen and chosen not in main:
        raise ValueError(f"the headline of {title!r} is not one of its sizes")

    def register(build: Callable[..., Match]) -> Callable[..., Match]:
        # Stacked decorators run from the bottom up; keep the order in which they are written.
        position = len(_CASES) - sum(other.build is build for other in _CASES)
        _CASES.insert(position, Case(title, unit, build, main, surveyed, grows, chosen, fixed))
        return build

    return register


def cases() -> list[Case]:
    for module in pkgutil.iter_modules(importlib.import_module("bench.cases").__path__):
        importlib.import_module(f"bench.cases.{module.name}")
    return _CASES

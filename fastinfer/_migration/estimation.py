"""`Gaussian`, `Moments` and `KLExpansion`. The other results kept their fields."""

from typing import Any, NamedTuple

State = dict[str, Any]


class Covariance:
    """The factored covariance of a `Gaussian`."""

    eps: float
    order: Any
    _lower: Any


class Scatter(NamedTuple):
    """The sums of a `Moments`. The first three fields have one row."""

    counts: Any
    centres: Any
    offsets: Any
    matrix: Any


def _gaussian(_: object, old: State) -> State:
    """A Gaussian held its factored covariance, or the `_eps` to factor it with, or both."""
    state = dict(old)
    state.pop("_scale", None)  # a cache
    state.update(eps=state.pop("_eps", None), parent_scale=state.pop("_inherited", 0))
    state["factorisation"] = None
    if (covariance := state.pop("_covariance", None)) is not None:
        state.update(eps=covariance.eps, factorisation=(covariance._lower, covariance.order))
    return state


def _moments(_: object, old: State) -> State:
    state = dict(old)
    state.update(workers=state.pop("_workers"), count=0)
    if (sums := state.pop("_state")) is not None:
        state.update(count=int(sums.counts[0]), scatter=sums.matrix)
        state.update(centre=sums.centres[0], offset=sums.offsets[0])
    return state


def _expansion(_: object, old: State) -> State:
    return {name: value for name, value in old.items() if name != "_whitener"}  # a cache


INTERNALS = {
    "fastinfer.estimation._covariance": {"Covariance": Covariance},
    "fastinfer.estimation._scatter": {"Scatter": Scatter},
}
UPGRADES = {"Gaussian": _gaussian, "KLExpansion": _expansion, "Moments": _moments}

"""0.2.0 pickled a `ROCAccumulator` with the lookup tables of its bin search."""

from typing import Any


class _Bins:
    """Of its attributes, only the thresholds are still needed."""

    edges: Any


def _accumulator(_: object, old_state: dict[str, Any]) -> dict[str, Any]:
    state = dict(old_state)
    histograms = state.pop("_counts")
    state["thresholds"] = state.pop("_bins").edges
    state["pos_label"] = state.pop("_pos_label")
    state["labels"] = list(histograms)
    state["counts"] = list(histograms.values())
    return state


INTERNALS = {"fastinfer.roc._bins": {"Bins": _Bins}}
UPGRADES = {"ROCAccumulator": _accumulator}

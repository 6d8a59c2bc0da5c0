"""0.2.0 pickled a `ROCAccumulator` with the lookup tables of its bin search.

Its operating points have no intervals, which is the default of those fields.
"""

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
    # Whole weights left no trace, and pass for repeated scores.
    state["weighted"] = any((counts % 1).any() for counts in state["counts"])
    return state


INTERNALS = {"fastinfer.roc._bins": {"Bins": _Bins}}
UPGRADES = {"ROCAccumulator": _accumulator}

"""The estimators of 0.2.0. SGD's held a `Stream` object in the kernels' padded layout."""

from collections import namedtuple
from typing import Any

import numpy as np

_SHARED_PLANES = "row", "l2_factor", "l1_factor", "centre", "inverse_deviation", "sum", "squares"
_OUTPUT_PLANES = "weights", "average", "gradient", "u_plus_q", "u_minus_q"

Penalty = namedtuple("Penalty", "l1 l2")
Recipe = namedtuple(
    "Recipe", "loss penalty fit_intercept learning_rate eta0 power_t batch_size average shuffle"
)


class Stream:
    """Holds the attributes of a stream, whitened or not."""


def _stream_state(old: dict[str, Any]) -> dict[str, Any]:
    d, outputs, plan, recipe = old["columns"], old["outputs"], old["plan"][0], old["recipe"]
    shared = len(_SHARED_PLANES)
    planes = old["state"].reshape(shared + outputs * len(_OUTPUT_PLANES), -1)[:, : d + 1]
    planes = np.roll(planes.astype(np.float64), 1, axis=1)  # the intercept now comes first
    by_output = planes[shared:].reshape(outputs, len(_OUTPUT_PLANES), d + 1).swapaxes(0, 1)
    parts = dict(zip(_SHARED_PLANES + _OUTPUT_PLANES, [*planes[:shared], *by_output], strict=True))
    scalars = {name: float(plan[name]) for name in ("step", "t", "pending", "seen")}
    scalars["max_target"], parts["scratch"] = float(plan["peak"]), 0
    if recipe.learning_rate != "auto":
        due = float(parts["u_plus_q"][0, 1] + parts["u_minus_q"][0, 1]) / 2
        parts["weights"] -= (parts["u_plus_q"] - parts["u_minus_q"]) / 2  # z = w - q
        parts["average"][:, 1:] *= max(scalars["t"] - recipe.average, 0)  # now a sum
        parts |= {"last_row": parts["row"][1:], "history": 0}
        scalars |= {"due": due, "pull": due, "base": due, "last_gain": parts["gradient"][0, 1]}
        scalars["countdown"] = 0  # so that it settles, and so starts a history
    if "_table" in old:
        moments, axes = old["_table"][:, :d], old["_axes"]
        parts |= {"moments": moments[: d + 1], "shift": moments[d + 1], "group": 0}
        parts["axes"] = np.eye(d) if axes is None else axes.T
        scalars |= {"countdown": old["_wait"], "next_review": old["_waited"]}
        scalars["rotated"] = axes is not None
    return {
        "settings": recipe._asdict() | {"penalty": tuple(recipe.penalty)},
        "layout": (outputs, d, False),
        "seed": old["seed"],
        "scalars": scalars,
        "parts": parts,
    }


def _sgd(_: object, old: dict[str, Any]) -> dict[str, Any]:
    state = {**old, "epsilon": 0.1}
    if "_stream" in state:
        model = tuple(np.asarray(old.get(name, ())).tobytes() for name in ("coef_", "intercept_"))
        are_arrays = all(hasattr(old.get(name), "tobytes") for name in ("coef_", "intercept_"))
        state["_is_edited"] = state.pop("_shown") != model or not are_arrays
        state["_is_single"] = np.asarray(old.get("coef_")).dtype == np.float32
        followed = state.pop("_followed")
        state["_stream_parameters"] = followed and (*followed, state["epsilon"])
        state["_stream"] = _stream_state(vars(old["_stream"]))
    return state


def _pca(_: object, old: dict[str, Any]) -> dict[str, Any]:
    return {"_inverse_axes" if name == "_back" else name: value for name, value in old.items()}


INTERNALS = {
    "fastinfer.learning._objective": {"Penalty": Penalty},
    "fastinfer.learning._stream": {"Recipe": Recipe, "Stream": Stream},
    "fastinfer.learning._whitened": {"Whitened": Stream},
}
UPGRADES = {"PCA": _pca, "SGDClassifier": _sgd, "SGDRegressor": _sgd}

"""The estimators of 0.2.0. SGD's held a `Stream` object in the kernels' padded layout."""

from collections import namedtuple
from typing import Any

import numpy as np

_SHARED_PLANES = "last_row", "l2_factor", "l1_factor", "centre", "scale", "sum", "squares"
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
    by_output = planes[shared:].reshape(outputs, len(_OUTPUT_PLANES), d + 1).swapaxes(0, 1)
    state = {
        "settings": recipe._asdict() | {"penalty": tuple(recipe.penalty)},
        "seed": old["seed"],
        "coef": old["model"][:-outputs].reshape(outputs, d),
        "intercept": old["model"][-outputs:],
        "stretch": 1.0,
        "floor": 0.0,
        "max_target": float(plan["peak"]),
        **{name: float(plan[name]) for name in ("step", "t", "pending", "seen")},
        **dict(zip(_SHARED_PLANES, planes[:shared], strict=True)),
        **dict(zip(_OUTPUT_PLANES, by_output, strict=True)),
    }
    if "_table" in old:
        state["whitening"] = {
            "shift": old["_table"][d + 1, :d],
            "moment_sums": np.tril(old["_table"][: d + 1, : d + 1]),
            "axes": old["_axes"],
            "rows_to_review": old["_wait"],
            "next_interval": old["_waited"],
        }
    return state


def _sgd(_: object, old: dict[str, Any]) -> dict[str, Any]:
    state = {**old, "epsilon": 0.1}
    if "_stream" in state:
        model = tuple(np.asarray(old.get(name, ())).tobytes() for name in ("coef_", "intercept_"))
        are_arrays = all(hasattr(old.get(name), "tobytes") for name in ("coef_", "intercept_"))
        state["_model_is_edited"] = state.pop("_shown") != model or not are_arrays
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

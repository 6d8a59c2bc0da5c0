"""Pictures of a fit."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer.plot._axes import axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MARKERS = 40
_LOG_RANGE = 30


def loss_curve(model: Any, *, label: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw a fitted SGD estimator's training objective by epoch, and any validation loss.

    The validation loss is dashed, with a ring at its lowest. `label` names the model, for several
    on one axes.
    """
    if not getattr(model, "loss_curve_", None):
        raise ValueError(f"model must be a fitted SGDRegressor or SGDClassifier, not {model!r}")
    ax = axes(ax)
    name = "" if label is None else f"{literal(label)}, "
    epochs = np.arange(1, len(model.loss_curve_) + 1)
    marker = "." if len(epochs) <= _MOST_MARKERS else None
    (line,) = ax.plot(epochs, model.loss_curve_, marker=marker, label=f"{name}training")
    if held_out := getattr(model, "validation_loss_curve_", None):
        style: dict[str, Any] = {"color": line.get_color()}
        ax.plot(epochs[: len(held_out)], held_out, "--", label=f"{name}validation", **style)
        ax.scatter(np.argmin(held_out) + 1, min(held_out), facecolors="none", **style)
    low, high = ax.dataLim.intervaly
    if 0 < _LOG_RANGE * low < high:
        ax.set_yscale("log")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="Epoch", ylabel="Loss")
    ax.legend()
    return ax

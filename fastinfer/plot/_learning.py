"""Pictures of a fit."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer.plot._axes import axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_MARKERS = 40
_LOG_RANGE = 30  # losses that span a greater ratio get a logarithmic axis


def loss_curve(model: Any, *, label: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw a fitted SGD estimator's training objective by epoch, and any validation loss.

    The validation loss is dashed, with a ring at its lowest.

    Parameters
    ----------
    model : SGDRegressor or SGDClassifier
        A fitted estimator.
    label : str, optional
        The model's name in the legend, for several on one axes.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from fastinfer import plot
    >>> from fastinfer.learning import SGDRegressor
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = SGDRegressor(random_state=0).fit(X, X @ [1, -2])
    >>> plot.loss_curve(model).get_xlabel()
    'Epoch'
    """
    if not getattr(model, "loss_curve_", None):
        raise ValueError(f"model must be a fitted SGDRegressor or SGDClassifier, not {model!r}")
    ax = axes(ax)
    name = "" if label is None else f"{literal(label)}, "
    epochs = np.arange(1, len(model.loss_curve_) + 1)
    marker = "." if len(epochs) <= _MAX_MARKERS else None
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

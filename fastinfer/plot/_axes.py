"""What all pictures share."""

from typing import TYPE_CHECKING

from fastinfer import _extras

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes(ax: "Axes | None") -> "Axes":
    """Return `ax`, or the axes of a new figure, with a light grid."""
    if ax is None:
        pyplot = _extras.require("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(figsize=(6.0, 4.5), layout="constrained")[1]
    ax.grid(True, color="0.88", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def literal(text: object) -> str:
    """Keep a user's label from being read as TeX, or hidden for its leading underscore."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped

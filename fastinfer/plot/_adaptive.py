"""The picture of a learning curve."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.adaptive import LearningCurve
from fastinfer.plot._axes import axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 4000
_BAND = 1.96


def learning_curve(
    curve: LearningCurve, *, label: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw the mean squared error in dB, with a 95% band, the prediction and the Wiener floor.

    A curve of over 4,000 samples is drawn as the mean powers of neighbouring samples. Call it again
    with the same `ax` to compare filters.
    """
    _checks.instance(curve, "curve", LearningCurve)
    length = len(curve.mse)
    starts = np.arange(0, length, -(-length // _MOST_POINTS))

    def thinned(values: ArrayLike) -> Array:
        sums = np.add.reduceat(np.broadcast_to(values, length), starts, dtype=np.float64)
        return np.asarray(sums / np.diff(starts, append=length))

    ax, mse, margin = axes(ax), thinned(curve.mse), _BAND * thinned(curve.stderr)
    name = literal(label) if label else "1 run" if curve.runs == 1 else f"{curve.runs} runs"
    if curve.diverged:
        name += f" ({curve.diverged} of {curve.runs} diverged)"
    (line,) = ax.plot(starts, _decibels(mse), linewidth=0.9, label=name)
    low, high = _decibels(np.maximum(mse - margin, mse / 10)), _decibels(mse + margin)
    ax.fill_between(starts, low, high, color=line.get_color(), alpha=0.25, linewidth=0)
    theory = {"Wiener floor": (curve.mmse, ":")}
    if curve.predicted is not None and not curve.diverged:
        theory["predicted"] = curve.predicted, "--"
    for meaning, (values, style) in theory.items():
        known = meaning in ax.get_legend_handles_labels()[1]
        shown = _decibels(thinned(values))
        ax.plot(starts, shown, style, color="0.1", linewidth=1, label=None if known else meaning)
    ax.set(xlabel="Sample", ylabel="Mean squared error (dB)")
    ax.margins(x=0)
    entries = zip(*ax.get_legend_handles_labels(), strict=True)
    curves_first = sorted(entries, key=lambda entry: entry[1] in ("Wiener floor", "predicted"))
    ax.legend(*zip(*curves_first, strict=True), loc="upper right")
    return ax


def _decibels(power: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(10 * np.log10(power))

"""The picture of a learning curve."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.adaptive import LearningCurve
from fastinfer.plot._axes import axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 4000
_Z_95 = 1.96  # standard errors on each side


def learning_curve(
    curve: LearningCurve, *, label: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw an adaptive filter's mean squared error in dB against time.

    The curve has a 95% band, the theoretical prediction and the Wiener floor. One of over 4,000
    samples is drawn as the mean powers of neighbouring samples. Call again with the same `ax` to
    compare filters.

    Parameters
    ----------
    curve : LearningCurve
        From `fastinfer.adaptive.learning_curve`.
    label : str, optional
        The curve's name in the legend; by default the number of runs.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> from fastinfer import plot
    >>> from fastinfer.adaptive import NLMS, learning_curve
    >>> curve = learning_curve(NLMS(2, 0.5), [1, 0.5], samples=200, runs=20, snr_db=30, rng=0)
    >>> plot.learning_curve(curve, label="NLMS").get_ylabel()
    'Mean squared error (dB)'
    """
    _checks.instance(curve, "curve", LearningCurve)
    length = len(curve.mse)
    starts = np.arange(0, length, math.ceil(length / _MAX_POINTS))

    def binned(values: ArrayLike) -> Array:
        sums = np.add.reduceat(np.broadcast_to(values, length), starts, dtype=np.float64)
        return np.asarray(sums / np.diff(starts, append=length))

    ax = axes(ax)
    mse, margin = binned(curve.mse), _Z_95 * binned(curve.stderr)
    runs = "1 run" if curve.runs == 1 else f"{curve.runs} runs"
    name = literal(label) if label else runs
    if curve.diverged:
        name += f" ({curve.diverged} of {curve.runs} diverged)"
    (line,) = ax.plot(starts, _decibels(mse), linewidth=0.9, label=name)
    low = _decibels(np.maximum(mse - margin, mse / 10))  # the band may reach below zero power
    high = _decibels(mse + margin)
    ax.fill_between(starts, low, high, color=line.get_color(), alpha=0.25, linewidth=0)
    theory = {"Wiener floor": (curve.mmse, ":")}
    if curve.predicted is not None and not curve.diverged:
        theory["predicted"] = curve.predicted, "--"
    for meaning, (values, style) in theory.items():
        in_legend = meaning in ax.get_legend_handles_labels()[1]
        shown = _decibels(binned(values))
        ax.plot(
            starts, shown, style, color="0.1", linewidth=1, label=None if in_legend else meaning
        )
    ax.set(xlabel="Sample", ylabel="Mean squared error (dB)")
    ax.margins(x=0)
    entries = zip(*ax.get_legend_handles_labels(), strict=True)
    curves_first = sorted(entries, key=lambda entry: entry[1] in ("Wiener floor", "predicted"))
    ax.legend(*zip(*curves_first, strict=True), loc="upper right")
    return ax


def _decibels(power: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(10 * np.log10(power))

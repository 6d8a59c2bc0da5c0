"""The picture of an equaliser's convergence."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer.constellations import Constellation
from fastinfer.detection import detect
from fastinfer.detection.samples import as_rows
from fastinfer.plot._axes import axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_WINDOWS = 500


def equalizer_error(
    c: Constellation,
    soft: ArrayLike,
    *,
    window: int = 50,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the squared distance from `soft` to the nearest signal, over Es, against time.

    This is the error vector magnitude, averaged over at least `window` symbols. While the eye is
    closed it is less than the true error, since the nearest signal is often not the one sent.
    """
    soft = _checks.array(soft, "soft", ndim=(1, 2), allow_complex=True)
    rows = as_rows(_checks.instance(c, "c", Constellation), soft)
    window = max(_checks.integer(window, "window", 1), len(rows) // _MOST_WINDOWS)
    if len(rows) < window:
        raise ValueError(f"soft must hold at least window={window} symbols, not {len(rows)}")
    nearest = as_rows(c, c.points[detect(c, soft, c.energy, rule="ml")])
    errors = (abs(rows - nearest) ** 2).sum(axis=1)[: len(rows) // window * window]
    means = np.maximum(errors.reshape(-1, window).mean(axis=1) / c.energy, 1e-30)
    ax = axes(ax)
    middles = (np.arange(len(means)) + 0.5) * window
    ax.plot(middles, 10 * np.log10(means), linewidth=1.2, label=label and literal(label))
    ax.set(xlabel="Symbol", ylabel="Error to the nearest signal (dB)")
    if label:
        ax.legend()
    return ax

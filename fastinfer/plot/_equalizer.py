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

_MAX_WINDOWS = 500


def equalizer_error(
    c: Constellation,
    soft: ArrayLike,
    *,
    window: int = 50,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw an equaliser's error vector magnitude against time.

    That is 10 log10(mean |soft - nearest signal|^2 / Es). While the eye is closed it is less than
    the true error, since the nearest signal is often not the one sent.

    Parameters
    ----------
    c : Constellation
        The signals that were sent.
    soft : array_like, shape (N,) or (N, D)
        The equaliser's output before decisions.
    window : int, default 50
        The least number of symbols in each mean. A long signal gets about 500 windows.
    label : str, optional
        The curve's name in the legend.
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
    >>> from fastinfer.constellations import psk
    >>> c = psk(4)
    >>> ax = plot.equalizer_error(c, 1.1 * np.tile(c.points, 25))
    >>> ax.lines[0].get_ydata().round(3)
    array([-20., -20.])
    """
    soft = _checks.array(soft, "soft", ndim=(1, 2), allow_complex=True)
    rows = as_rows(_checks.instance(c, "c", Constellation), soft)
    window = max(_checks.integer(window, "window", 1), len(rows) // _MAX_WINDOWS)
    if len(rows) < window:
        raise ValueError(f"soft must hold at least window={window} symbols, not {len(rows)}")
    nearest = as_rows(c, c.points[detect(c, soft, c.energy, rule="ml")])
    whole_windows = len(rows) // window
    errors = (abs(rows - nearest) ** 2).sum(axis=1)[: whole_windows * window]
    means = np.maximum(errors.reshape(-1, window).mean(axis=1) / c.energy, 1e-30)
    ax = axes(ax)
    middles = (np.arange(len(means)) + 0.5) * window
    ax.plot(middles, 10 * np.log10(means), linewidth=1.2, label=label and literal(label))
    ax.set(xlabel="Symbol", ylabel="Error to the nearest signal (dB)")
    if label:
        ax.legend()
    return ax

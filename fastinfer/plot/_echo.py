"""The picture of an echo canceller's work."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer.plot._axes import axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WINDOW_SECONDS = 0.03
_MAX_WINDOWS = 1000
_RANGE_DB = 90  # below the loudest window; silence is drawn there


def echo_reduction(
    mic: ArrayLike, cleaned: ArrayLike, sample_rate: float, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the microphone's level before and after echo cancelling.

    The level is 10 log10 of the mean square over windows of 30 ms or more, so 0 dB is an RMS of 1.

    Parameters
    ----------
    mic, cleaned : array_like, shape (N,)
        The input and the output of `EchoCanceller.process`.
    sample_rate : float
        In Hz.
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
    >>> mic = np.random.default_rng(0).normal(size=8000)
    >>> ax = plot.echo_reduction(mic, mic / 10, 8000)
    >>> [line.get_label() for line in ax.lines]
    ['Microphone', 'Cleaned']
    """
    mic = _checks.array(mic, "mic", ndim=1, dtype=np.float64)
    cleaned = _checks.array(cleaned, "cleaned", ndim=1, dtype=np.float64)
    _checks.same_length(mic=mic, cleaned=cleaned)
    rate = _checks.number(sample_rate, "sample_rate", above=0)
    if not len(mic):
        raise ValueError("mic must hold at least one sample")
    window = max(1, round(rate * _WINDOW_SECONDS), len(mic) // _MAX_WINDOWS)
    edges = np.append(np.arange(0, len(mic), window), len(mic))
    powers = np.array([np.add.reduceat(x * x, edges[:-1]) for x in (mic, cleaned)]) / np.diff(edges)
    floor = (powers.max() or 1) / 10 ** (_RANGE_DB / 10)
    before, after = 10 * np.log10(np.maximum(powers, floor))
    seconds = (edges[:-1] + edges[1:]) / (2 * rate)
    ax = axes(ax)
    ax.plot(seconds, before, color="0.55", linewidth=1, label="Microphone")
    (line,) = ax.plot(seconds, after, linewidth=1, label="Cleaned")
    ax.fill_between(seconds, after, before, color=line.get_color(), alpha=0.12, linewidth=0)
    ax.set(xlabel="Time (s)", ylabel="Level (dB)", xlim=(0, len(mic) / rate))
    ax.margins(y=0.12)
    ax.legend(loc="upper right", ncols=2, frameon=False)
    return ax

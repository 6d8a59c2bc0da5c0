"""Error-rate curves."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer import _checks
from fastinfer.plot._axes import axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastinfer.montecarlo import Simulation
    from fastinfer.theory import ErrorRates

_AXIS_NAMES = {
    "ebn0_db": "$E_b/N_0$ (dB)",
    "esn0_db": "$E_s/N_0$ (dB)",
    "fer": "Frame error rate",
    "ser": "Symbol error rate",
    "ber": "Bit error rate",
}
_HAS_RATE = {
    "fer": "a link with a code",
    "ser": "a link without a code",
    "ber": "a constellation whose size is a power of two",
}


def error_rates(
    result: "Simulation | ErrorRates",
    *,
    exact: "ErrorRates | None" = None,
    rate: str | None = None,
    snr: str = "ebn0_db",
    label: str | None = None,
    ax: "Axes | None" = None,
    **style: Any,
) -> "Axes":
    """Draw simulated or exact error rates against SNR, on a logarithmic axis.

    Simulated points have their intervals as bars. One with no errors is an arrow down from its
    upper limit.

    Parameters
    ----------
    result : Simulation or ErrorRates
        From `fastinfer.montecarlo.simulate` or `fastinfer.theory.error_rates`.
    exact : ErrorRates, optional
        Rates to draw as a line through the points.
    rate : {"ser", "ber", "fer"}, optional
        Symbol, bit or frame error rate. By default it is the SER, or with a code the FER.
    snr : {"ebn0_db", "esn0_db"}, default "ebn0_db"
        The horizontal axis.
    label : str, optional
        The curve's name in the legend.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.
    **style
        Properties of Matplotlib's `Line2D`, such as ``color``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> from fastinfer import plot
    >>> from fastinfer import theory
    >>> from fastinfer.constellations import qam
    >>> rates = theory.error_rates(qam(16), ebn0_db=range(13))
    >>> plot.error_rates(rates, rate="ber", label="16-QAM").get_ylabel()
    'Bit error rate'
    """
    if rate is None:
        rate = "ser" if getattr(result, "fer", None) is None else "fer"
    _checks.choice(rate, "rate", ("ser", "ber", "fer"))
    _checks.choice(snr, "snr", ("ebn0_db", "esn0_db"))
    _check_rates(result, "result", rate)
    if exact is not None:
        _check_rates(exact, "exact", rate)
    ax = axes(ax)
    ax.set(yscale="log", xlabel=_AXIS_NAMES[snr], ylabel=_AXIS_NAMES[rate])
    ax.locator_params(axis="x", steps=[1, 2, 5, 10])
    style = _expand_aliases(style)
    intervals = getattr(result, f"{rate}_interval", None)
    if intervals is not None:
        marks = {"marker": "o", "markersize": 4.5, "markerfacecolor": "white"}
        style = {**marks, "linestyle": "none" if exact else ":", **style}
    style = {"linewidth": 1.2, "label": label and literal(label), "zorder": 3, **style}
    (line,) = ax.plot(*_curve(result, snr, rate), **style)
    color = line.get_color()
    if exact is not None:
        ax.plot(*_curve(exact, snr, rate), color=color, linewidth=1.2)
    if intervals is not None:
        snrs, has_errors = getattr(result, snr), getattr(result, rate) > 0
        ax.vlines(snrs[has_errors], *intervals[has_errors].T, color=color, linewidth=1, zorder=2.5)
        # Only direct counting gives an upper limit where it saw no errors.
        upper_only = ~has_errors & (result.method == "direct")  # type: ignore[union-attr]
        ax.plot(
            snrs[upper_only],
            intervals[upper_only, 1],
            linestyle="none",
            marker=r"$\downarrow$",
            color=color,
        )
        smallest = np.append(intervals[has_errors, 0], intervals[upper_only, 1])
        _set_rate_limits(ax, smallest[smallest > 0])
    if label:
        legend = ax.get_legend()
        has_exact = exact or (legend and legend.get_title().get_text())
        title = "Marks: simulated\nSolid lines: exact" if has_exact else None
        ax.legend(
            loc="lower left", framealpha=1, title=title, title_fontsize="small", alignment="left"
        )
    return ax


def _check_rates(result: Any, name: str, rate: str) -> None:
    if not hasattr(result, "ser"):
        kind = type(result).__name__
        raise TypeError(f"{name} must come from simulate or error_rates, not be a {kind}")
    if getattr(result, rate, None) is None:
        raise ValueError(f'rate="{rate}" needs {name} for {_HAS_RATE[rate]}')


def _expand_aliases(style: dict[str, Any]) -> dict[str, Any]:
    """Turn `lw` into `linewidth` and so on, so that it replaces our default and does not clash."""
    from matplotlib import cbook, lines

    return cbook.normalize_kwargs(style, lines.Line2D)


def _curve(result: Any, snr: str, rate: str) -> tuple[Any, Any]:
    order = np.argsort(getattr(result, snr))
    values = getattr(result, rate)[order]
    return getattr(result, snr)[order], np.where(values > 0, values, np.nan)


def _set_rate_limits(ax: "Axes", values: Any) -> None:
    """Show the simulated points of every curve so far; an exact line may go far below them."""
    if len(values):
        margin = min(values.min() ** 0.04, 0.7)  # 4% of the axis, or a factor of 0.7 if more
        bottom = values.min() * margin
        ax.set_ylim(bottom if ax.get_autoscaley_on() else min(bottom, ax.get_ylim()[0]), 1)

"""The curves of a sweep."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastinfer import _checks
from fastinfer.montecarlo import Sweep
from fastinfer.plot._axes import axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AXIS_NAMES = {"ebn0_db": "$E_b/N_0$ (dB)", "esn0_db": "$E_s/N_0$ (dB)", "snr_db": "SNR (dB)"}
_MAX_CURVES = 1000


def sweep(
    result: Sweep,
    quantity: str | None = None,
    *,
    x: str | None = None,
    label: str | None = None,
    ax: "Axes | None" = None,
    **style: Any,
) -> "Axes":
    """Draw one quantity of a sweep, with a curve for each value of the other parameters.

    Each point has its interval as a bar. A rate is drawn on a logarithmic axis, and one with no
    events is an arrow down from its upper limit.

    Parameters
    ----------
    result : Sweep
        What `fastinfer.montecarlo.sweep` returned. It may make up to 1,000 curves.
    quantity : str, optional
        The quantity to draw. By default, the first.
    x : str, optional
        The parameter on the horizontal axis. By default, the first.
    label : str, optional
        Text for the legend, before the values of the other parameters.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    **style
        Passed to Matplotlib's `plot` for each curve.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from fastinfer import montecarlo, plot
    >>> def exceeds(rng, n, *, level, sigma):
    ...     return {"rate": sigma * rng.standard_normal(n) > level}
    >>> r = montecarlo.sweep(exceeds, {"level": [0, 1, 2], "sigma": [1, 2]}, rng=1)
    >>> [text.get_text() for text in plot.sweep(r).get_legend().get_texts()]
    ['sigma = 1', 'sigma = 2']
    """
    _checks.instance(result, "result", Sweep)
    if not result.grid:
        raise ValueError("result must have a parameter to draw against")
    quantity = _named_or_first(quantity, "quantity", list(result.quantities))
    x = _named_or_first(x, "x", list(result.grid))
    others = {name: values for name, values in result.grid.items() if name != x}
    estimates, axis = result[quantity], list(result.grid).index(x)
    bands = np.stack([estimates.value, estimates.low, estimates.high])
    bands = np.moveaxis(bands, [0, axis + 1], [-2, -1])
    if (count := result.trials.size // bands.shape[-1]) > _MAX_CURVES:
        raise ValueError(
            f"result makes {count} curves against {x}; at most {_MAX_CURVES} are drawn"
        )
    ax = axes(ax)
    is_rate = quantity in result.rates
    ax.set(xlabel=_AXIS_NAMES.get(x, literal(x)), ylabel=literal(quantity))
    ax.set_yscale("log" if is_rate else "linear")
    positions, style = _positions(result.grid[x]), _with_defaults(style)
    order = np.argsort(positions) if positions.dtype.kind == "f" else slice(None)
    for index in np.ndindex(bands.shape[:-2]):
        pairs = zip(others.items(), index, strict=True)
        words = [f"{name} = {_shown(values[k])}" for (name, values), k in pairs]
        text = literal(", ".join([label, *words] if label else words))
        _draw(ax, positions[order], bands[index][:, order], is_rate, {"label": text, **style})
    if label or others:
        ax.legend(framealpha=1)
    return ax


def _named_or_first(name: str | None, argument: str, options: list[str]) -> str:
    return options[0] if name is None else _checks.choice(name, argument, options)


def _shown(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float | complex) else str(value)


def _positions(values: tuple[Any, ...]) -> Any:
    """Return the values as numbers, or as categories if any has no place on a number line."""
    if all(type(value) in (int, float) and abs(value) < np.inf for value in values):
        return np.array(values, np.float64)
    return np.array([literal(_shown(value)) for value in values])


def _with_defaults(style: dict[str, Any]) -> dict[str, Any]:
    from matplotlib import cbook, lines

    defaults = {"marker": "o", "markersize": 4.5, "markerfacecolor": "white", "linewidth": 1.2}
    return {**defaults, "zorder": 3, **cbook.normalize_kwargs(style, lines.Line2D)}


def _draw(ax: "Axes", x: Any, band: Any, is_rate: bool, style: dict[str, Any]) -> None:
    value, low, high = band
    unseen = (value == 0) & is_rate
    (line,) = ax.plot(x, np.where(unseen, np.nan, value), **style)
    color = line.get_color()
    ax.vlines(x[~unseen], low[~unseen], high[~unseen], color=color, linewidth=1, zorder=2.5)
    if unseen.any():
        ax.plot(x[unseen], high[unseen], linestyle="none", marker=r"$\downarrow$", color=color)

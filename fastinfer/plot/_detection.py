"""Pictures of a constellation, received samples and decision regions."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.constellations import Constellation
from fastinfer.detection import detect, sufficient_statistics
from fastinfer.detection.samples import as_rows, coordinates
from fastinfer.plot._axes import axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LABELS = 64
_MAX_SAMPLES = 200_000
_PIXELS = 900  # along the longer side of the regions' image
_GOLDEN_ANGLE = 0.381966  # turns; steps of it keep successive hues far apart


def constellation(
    c: Constellation,
    z: ArrayLike | None = None,
    *,
    labels: bool | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the signals, each with an area that follows its prior, over any received samples.

    Parameters
    ----------
    c : Constellation
        Signals with more than two coordinates must lie in a plane.
    z : array_like, optional
        Received samples, in the form that `detect` takes. Over 200,000 are thinned.
    labels : bool, optional
        Whether to write each signal's bits, or its index where M is not a power of two. By
        default up to 64 signals are labelled.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> from fastinfer import plot
    >>> from fastinfer.constellations import qam
    >>> plot.constellation(qam(16), [0.3 + 0.3j, -1 + 0.2j]).get_xlabel()
    'In-phase'
    """
    points = _in_plane(c, _checks.instance(c, "c", Constellation).points)
    samples = None if z is None else _in_plane(c, z)
    _checks.choice(labels, "labels", (None, True, False))
    ax = axes(ax)
    if samples is not None:
        shown = samples[:: len(samples) // _MAX_SAMPLES + 1]
        alpha = float(np.clip(20 / np.sqrt(len(shown) + 1), 0.05, 0.7))
        ax.plot(*shown.T, ".", markersize=2.5, markeredgewidth=0, alpha=alpha, rasterized=True)
    area = min(36, 3000 / len(c)) * np.maximum(c.priors / c.priors.max(), 0.1)
    ax.scatter(points[:, 0], points[:, 1], s=area, color="0.1", linewidths=0, zorder=3)
    if labels or (labels is None and len(c) <= _MAX_LABELS):
        bits = c.bits_per_symbol
        size = 9 if len(c) <= 16 else 6
        for index, (x, y) in enumerate(points):
            text = f"{index:0{bits}b}" if bits else str(index)
            ax.annotate(text, (x, y), (0, 5), textcoords="offset points", ha="center", size=size)
    left, right, bottom, top = _axis_limits(c, points, samples)
    names = ("In-phase", "Quadrature") if c.points.ndim == 1 else ("Coordinate 1", "Coordinate 2")
    ax.set(xlim=(left, right), ylim=(bottom, top), xlabel=names[0], ylabel=names[1], aspect="equal")
    return ax


def decision_regions(
    c: Constellation,
    n0: float | None = None,
    *,
    rule: str = "map",
    costs: ArrayLike | None = None,
    z: ArrayLike | None = None,
    labels: bool | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw `constellation` over the regions in which `detect` chooses each signal.

    Parameters
    ----------
    c : Constellation
        Signals with more than two coordinates must lie in a plane.
    n0 : float, optional
        The noise density. It is needed where the regions depend on it: with `costs`, or under MAP
        with unequal priors.
    rule : {"map", "ml"}, default "map"
        As for `fastinfer.detection.detect`.
    costs : array_like, shape (M, M), optional
        As for `fastinfer.detection.detect`.
    z : array_like, optional
        Received samples, in the form that `detect` takes. Over 200,000 are thinned.
    labels : bool, optional
        Whether to write each signal's bits, or its index where M is not a power of two. By
        default up to 64 signals are labelled.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> from fastinfer import plot
    >>> from fastinfer.constellations import psk
    >>> len(plot.decision_regions(psk(8)).images)
    1
    """
    points = _in_plane(c, _checks.instance(c, "c", Constellation).points)
    if n0 is None and (costs is not None or (rule == "map" and not c.equiprobable)):
        raise ValueError("n0 is needed for the regions of unequal priors or of costs")
    samples = None if z is None else _in_plane(c, z)
    left, right, bottom, top = limits = _axis_limits(c, points, samples)
    pixel_size = max(right - left, top - bottom) / _PIXELS
    xs, ys = _pixel_centres(left, right, pixel_size), _pixel_centres(bottom, top, pixel_size)
    planar = Constellation(points.view(complex)[:, 0], priors=c.priors)
    noise = 1.0 if n0 is None else _checks.number(n0, "n0", above=0)
    chosen = detect(planar, (xs + 1j * ys[:, None]).ravel(), noise, rule=rule, costs=costs)
    chosen = chosen.reshape(len(ys), len(xs))
    ax = constellation(c, z, labels=labels, ax=ax)
    ax.imshow(_region_image(chosen), extent=limits, origin="lower", zorder=0)
    ax.grid(False)
    return ax


def _pixel_centres(low: float, high: float, pixel_size: float) -> Array:
    edges_and_centres = np.linspace(low, high, 2 * round((high - low) / pixel_size) + 1)
    return edges_and_centres[1::2]


def _region_image(decisions: Array) -> Array:
    """Return RGB pixels: a pale colour for each decision, and grey where two meet."""
    hues = np.arange(decisions.max() + 1)[:, None] * _GOLDEN_ANGLE + np.arange(3) / 3
    image: Array = (0.91 + 0.06 * np.cos(2 * np.pi * hues))[decisions]
    for view, regions in (image, decisions), (image.swapaxes(0, 1), decisions.T):
        border = regions[1:] != regions[:-1]
        view[1:][border] = view[:-1][border] = 0.4
    return image


def _in_plane(c: Constellation, z: ArrayLike) -> Array:
    """Return (N, 2) positions in the picture."""
    rows = as_rows(c, _checks.array(z, "z", allow_complex=True))
    if c.coordinates.shape[1] > 2:
        flat = sufficient_statistics(c, rows)
        if flat.shape[1] > 2:
            raise ValueError(f"c must lie in a plane to be drawn, not span {flat.shape[1]} axes")
    else:
        flat = coordinates(rows, rows.shape[1] == 1, np.float64)
    return np.pad(flat, ((0, 0), (0, 2 - flat.shape[1])))


def _axis_limits(
    c: Constellation, points: Array, samples: Array | None
) -> tuple[float, float, float, float]:
    """Return (left, right, bottom, top) around the signals and all but stray samples."""
    margin = max(0.75 * c.min_distance, 0.15 * np.ptp(points, axis=0).max())
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    if samples is not None and len(samples):
        low = np.minimum(low, np.quantile(samples, 0.002, axis=0))
        high = np.maximum(high, np.quantile(samples, 0.998, axis=0))
    return low[0], high[0], low[1], high[1]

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

_MOST_LABELS = 64
_MOST_SAMPLES = 200_000
_PIXELS = 900


def constellation(
    c: Constellation,
    z: ArrayLike | None = None,
    *,
    labels: bool | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the signals, each with an area that follows its prior, over any received samples `z`.

    `labels` writes each signal's bits, or its index where M is not a power of two; by default up
    to 64 signals are labelled. Signals with more than two coordinates must lie in a plane.
    """
    points = _in_plane(c, _checks.instance(c, "c", Constellation).points)
    cloud = None if z is None else _in_plane(c, z)
    _checks.choice(labels, "labels", (None, True, False))
    ax = axes(ax)
    if cloud is not None:
        shown = cloud[:: len(cloud) // _MOST_SAMPLES + 1]
        alpha = float(np.clip(20 / np.sqrt(len(shown) + 1), 0.05, 0.7))
        ax.plot(*shown.T, ".", markersize=2.5, markeredgewidth=0, alpha=alpha, rasterized=True)
    area = min(36, 3000 / len(c)) * np.maximum(c.priors / c.priors.max(), 0.1)
    ax.scatter(points[:, 0], points[:, 1], s=area, color="0.1", linewidths=0, zorder=3)
    if labels or (labels is None and len(c) <= _MOST_LABELS):
        bits, size = c.bits_per_symbol, 9 if len(c) <= 16 else 6
        for index, (x, y) in enumerate(points):
            text = f"{index:0{bits}b}" if bits else str(index)
            ax.annotate(text, (x, y), (0, 5), textcoords="offset points", ha="center", size=size)
    left, right, bottom, top = _window(c, points, cloud)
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

    `n0` is needed where the regions depend on it: with `costs`, or under MAP with unequal priors.
    """
    points = _in_plane(c, _checks.instance(c, "c", Constellation).points)
    if n0 is None and (costs is not None or (rule == "map" and not c.equiprobable)):
        raise ValueError("n0 is needed for the regions of unequal priors or of costs")
    left, right, bottom, top = window = _window(c, points, None if z is None else _in_plane(c, z))
    pitch = max(right - left, top - bottom) / _PIXELS
    xs, ys = (
        np.linspace(low, high, 2 * round((high - low) / pitch) + 1)[1::2]
        for low, high in (window[:2], window[2:])
    )
    flat = Constellation(points.view(complex)[:, 0], priors=c.priors)
    noise = 1.0 if n0 is None else _checks.number(n0, "n0", above=0)
    chosen = detect(flat, (xs + 1j * ys[:, None]).ravel(), noise, rule=rule, costs=costs)
    chosen = chosen.reshape(len(ys), len(xs))
    ax = constellation(c, z, labels=labels, ax=ax)

    hues = np.arange(chosen.max() + 1)[:, None] * 0.381966 + np.arange(3) / 3  # the golden angle
    image = (0.91 + 0.06 * np.cos(2 * np.pi * hues))[chosen]
    for view, regions in (image, chosen), (image.swapaxes(0, 1), chosen.T):
        border = regions[1:] != regions[:-1]
        view[1:][border] = view[:-1][border] = 0.4
    ax.imshow(image, extent=window, origin="lower", zorder=0)
    ax.grid(False)
    return ax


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


def _window(
    c: Constellation, points: Array, cloud: Array | None
) -> tuple[float, float, float, float]:
    """Return (left, right, bottom, top) around the signals and all but stray samples."""
    margin = max(0.75 * c.min_distance, 0.15 * np.ptp(points, axis=0).max())
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    if cloud is not None and len(cloud):
        low = np.minimum(low, np.quantile(cloud, 0.002, axis=0))
        high = np.maximum(high, np.quantile(cloud, 0.998, axis=0))
    return low[0], high[0], low[1], high[1]

"""Pictures of a covariance in the plane, and of descent on an error surface."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._numerics.covariance import Covariance, as_square_matrix
from fastinfer.estimation import Gaussian, kl_expansion
from fastinfer.plot._axes import axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 20_000
_MAX_MARKERS = 200
_STYLES = {"gaussian": ("C3", "-"), "chebyshev": ("C1", "--")}


def covariance_ellipse(
    source: Gaussian | ArrayLike,
    samples: ArrayLike | None = None,
    *,
    probability: ArrayLike = 0.9,
    bound: str = "gaussian",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw principal axes and concentration ellipses in the plane, over any samples.

    Each axis is two standard deviations long. An ellipse is (x - m)' C^-1 (x - m) = r^2, with
    r^2 = -2 ln(1 - p) for a Gaussian and r^2 = 2 / (1 - p) by Chebyshev's inequality.

    Parameters
    ----------
    source : Gaussian or array_like of shape (N, 2)
        A distribution of two real coordinates, or samples to fit one to and to draw.
    samples : array_like, shape (N, 2), optional
        Samples to draw. Over 20,000 are thinned.
    probability : float or array_like, default 0.9
        The probability p that each ellipse holds.
    bound : {"gaussian", "chebyshev", "both"}, default "gaussian"
        Whether an ellipse holds p of a Gaussian, or at least p of any distribution.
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
    >>> samples = np.random.default_rng(0).normal(size=(500, 2)) @ [[2, 1], [0, 1]]
    >>> ax = plot.covariance_ellipse(samples, probability=[0.5, 0.9])
    >>> ax.get_legend_handles_labels()[1]
    ['Gaussian 50%, 90%', 'Principal axes']
    """
    if not isinstance(source, Gaussian):
        fitted = _planar_points(source, "source")
        source = Gaussian.fit(fitted)
        samples = fitted if samples is None else samples
    if source.mean.shape != (2,) or source.mean.dtype.kind == "c":
        raise ValueError(
            f"source must have 2 real coordinates, not {len(source.mean)} of {source.mean.dtype}; "
            "choose two with marginal"
        )
    _checks.choice(bound, "bound", [*_STYLES, "both"])
    bounds = list(_STYLES) if bound == "both" else [bound]
    given = _checks.array(probability, "probability", ndim=(0, 1), dtype=float).reshape(-1)
    probabilities = [_checks.number(p, "probability", above=0, below=1) for p in given]
    points = None if samples is None else _planar_points(samples, "samples")
    expansion = kl_expansion(source.cov)
    semi_axes = (expansion.eigenvectors * np.sqrt(expansion.eigenvalues)).T

    ax = axes(ax)
    if points is not None:
        shown = points[:: len(points) // _MAX_POINTS + 1]
        alpha = min(20 / math.sqrt(len(shown)), 0.8)
        ax.plot(*shown.T, ".", markersize=3, markeredgewidth=0, alpha=alpha, rasterized=True)
    angles = np.linspace(0, 2 * np.pi, 241)
    outline = np.column_stack([np.cos(angles), np.sin(angles)]) @ semi_axes
    listed = ", ".join(f"{100 * p:g}%" for p in probabilities)
    for kind in bounds:
        colour, dashes = _STYLES[kind]
        for index, p in enumerate(probabilities):
            squared_radius = -2 * math.log1p(-p) if kind == "gaussian" else 2 / (1 - p)
            label = f"{kind.capitalize()} {listed}" if index == 0 else None
            curve = source.mean + math.sqrt(squared_radius) * outline
            ax.plot(*curve.T, dashes, color=colour, linewidth=1.3, label=label)
    for semi_axis, label in zip(semi_axes, ("Principal axes", None), strict=True):
        ax.plot(
            *np.column_stack([source.mean, source.mean + 2 * semi_axis]), color="0.1", label=label
        )
    # Equal scales show the axes as perpendicular, but would flatten a picture in unlike units.
    similar_scales = source.cov.diagonal().max() <= 100 * source.cov.diagonal().min()
    ax.set(xlabel="$x_0$", ylabel="$x_1$", aspect="equal" if similar_scales else "auto")
    ax.legend(loc="upper right", fontsize="small")
    return ax


def descent_path(
    corr_x: ArrayLike,
    corr_xy: ArrayLike,
    path: ArrayLike,
    *,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a path of two weights on the contours of the error w' R w - 2 r' w, and its minimum.

    Further calls on the same axes add their paths to the first one's surface.

    Parameters
    ----------
    corr_x : array_like, shape (2, 2)
        The input's correlation matrix R.
    corr_xy : array_like, shape (2,)
        The cross-correlation r of the input with the desired signal.
    path : array_like, shape (steps, 2)
        The weights at each step, as `steepest_descent` returns them.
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
    >>> from fastinfer import plot
    >>> from fastinfer.estimation import steepest_descent
    >>> R, r = [[2, 0.5], [0.5, 1]], [2, 1]
    >>> ax = plot.descent_path(R, r, steepest_descent(R, r, 0.25, iterations=20))
    >>> ax.get_legend_handles_labels()[1]
    ['Wiener', 'Path']
    """
    matrix, cross = (
        as_square_matrix(corr_x, "corr_x"),
        _checks.array(corr_xy, "corr_xy", dtype=float),
    )
    if matrix.shape != (2, 2) or matrix.dtype.kind == "c" or cross.shape != (2,):
        raise ValueError(
            "corr_x and corr_xy must be real and for 2 weights, not of shapes "
            f"{matrix.shape} and {cross.shape}"
        )
    surface, steps = Covariance(matrix, "corr_x"), _planar_points(path, "path")
    wiener = surface.solve(cross[:, None])[:, 0]

    ax = axes(ax)
    if not any(line.get_gid() == "minimum" for line in ax.lines):
        corners = np.vstack([steps, wiener])
        margin = 0.3 * (np.ptp(corners, axis=0).max() or 1)
        grid = np.meshgrid(*np.linspace(corners.min(0) - margin, corners.max(0) + margin, 200).T)
        # Contours at even steps of the error's square root are evenly spaced.
        heights = np.linalg.norm((np.stack(grid, axis=-1) - wiener) @ surface.root, axis=-1)
        ax.contour(*grid, heights, levels=14, colors="0.75", linewidths=0.7)
        ax.plot(*wiener, "*", color="0.1", markersize=11, label="Wiener", gid="minimum", zorder=4)
        ax.grid(False)
    marker = "o" if len(steps) <= _MAX_MARKERS else None
    name = "Path" if label is None else literal(label)
    ax.plot(*steps.T, marker=marker, markersize=3, linewidth=1, label=name)
    ax.set(xlabel="$w_0$", ylabel="$w_1$", aspect="equal")
    ax.legend(fontsize="small")
    return ax


def _planar_points(value: ArrayLike, name: str) -> Array:
    points = _checks.array(value, name, ndim=2, dtype=float)
    if points.shape[1] != 2 or not len(points):
        raise ValueError(f"{name} must have shape (N, 2) with N at least 1, not {points.shape}")
    return points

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

_MOST_POINTS = 20_000
_MOST_MARKERS = 200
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

    `source` is a `Gaussian`, or rows of samples to fit one to. Each axis is two standard
    deviations long. An ellipse holds `probability` (one or several) of a Gaussian, or with
    ``bound="chebyshev"`` at least that share of any distribution; "both" draws the two.
    """
    if not isinstance(source, Gaussian):
        cloud = _pairs(source, "source")
        source, samples = Gaussian.fit(cloud), cloud if samples is None else samples
    if source.mean.shape != (2,) or source.mean.dtype.kind == "c":
        raise ValueError(
            f"source must have 2 real coordinates, not {len(source.mean)} of {source.mean.dtype}; "
            "choose two with marginal"
        )
    bounds = (
        list(_STYLES) if _checks.choice(bound, "bound", [*_STYLES, "both"]) == "both" else [bound]
    )
    given = _checks.array(probability, "probability", ndim=(0, 1), dtype=float).reshape(-1)
    shares = [_checks.number(share, "probability", above=0, below=1) for share in given]
    points = None if samples is None else _pairs(samples, "samples")
    expansion = kl_expansion(source.cov)
    radii = (expansion.eigenvectors * np.sqrt(expansion.eigenvalues)).T

    ax = axes(ax)
    if points is not None:
        shown = points[:: len(points) // _MOST_POINTS + 1]
        alpha = min(20 / math.sqrt(len(shown)), 0.8)
        ax.plot(*shown.T, ".", markersize=3, markeredgewidth=0, alpha=alpha, rasterized=True)
    angles = np.linspace(0, 2 * np.pi, 241)
    outline = np.column_stack([np.cos(angles), np.sin(angles)]) @ radii
    for kind in bounds:
        colour, dashes = _STYLES[kind]
        for order, share in enumerate(shares):
            squared = -2 * math.log1p(-share) if kind == "gaussian" else 2 / (1 - share)
            listed = ", ".join(f"{100 * each:g}%" for each in shares)
            label = None if order else f"{kind.capitalize()} {listed}"
            curve = source.mean + math.sqrt(squared) * outline
            ax.plot(*curve.T, dashes, color=colour, linewidth=1.3, label=label)
    for radius, label in zip(radii, ("Principal axes", None), strict=True):
        ax.plot(*np.column_stack([source.mean, source.mean + 2 * radius]), color="0.1", label=label)
    # Equal scales show the axes as perpendicular, but would flatten a picture in unlike units.
    alike = source.cov.diagonal().max() <= 100 * source.cov.diagonal().min()
    ax.set(xlabel="$x_0$", ylabel="$x_1$", aspect="equal" if alike else "auto")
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

    `path` has a row for each step, as `steepest_descent` returns. Further calls on the same axes
    add their paths to the first one's surface.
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
    surface, steps = Covariance(matrix, "corr_x"), _pairs(path, "path")
    best = surface.solve(cross[:, None])[:, 0]

    ax = axes(ax)
    if not any(line.get_gid() == "minimum" for line in ax.lines):
        corners = np.vstack([steps, best])
        margin = 0.3 * (np.ptp(corners, axis=0).max() or 1)
        grid = np.meshgrid(*np.linspace(corners.min(0) - margin, corners.max(0) + margin, 200).T)
        # Contours at even steps of the error's square root are evenly spaced.
        heights = np.linalg.norm((np.stack(grid, axis=-1) - best) @ surface.root, axis=-1)
        ax.contour(*grid, heights, levels=14, colors="0.75", linewidths=0.7)
        ax.plot(*best, "*", color="0.1", markersize=11, label="Wiener", gid="minimum", zorder=4)
        ax.grid(False)
    marker = "o" if len(steps) <= _MOST_MARKERS else None
    name = "Path" if label is None else literal(label)
    ax.plot(*steps.T, marker=marker, markersize=3, linewidth=1, label=name)
    ax.set(xlabel="$w_0$", ylabel="$w_1$", aspect="equal")
    ax.legend(fontsize="small")
    return ax


def _pairs(value: ArrayLike, name: str) -> Array:
    points = _checks.array(value, name, ndim=2, dtype=float)
    if points.shape[1] != 2 or not len(points):
        raise ValueError(f"{name} must have shape (N, 2) with N at least 1, not {points.shape}")
    return points

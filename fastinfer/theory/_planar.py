"""Exact error rates in one or two dimensions, as sums over the edges of the decision regions.

Every term is the probability of a shadow: the part of the plane that an edge hides from the signal
sent. Shadows lie in the region of errors, so no term is much greater than the sum and the digits
survive at any SNR. Each function returns rows of (symbol errors, bit errors) per symbol.
"""

import functools

import numpy as np
from scipy import special

from fastinfer._checks import Array
from fastinfer._parallel import spans
from fastinfer.constellations.cells import Cells, cells
from fastinfer.constellations.geometry import Grid, Ring

_UNDERFLOW = 39  # sigmas: Q of this is zero in double precision
_FAR_ALONG = 3.5
_SHADOWS_A_BATCH = 1 << 14


def any_points(points: Array, priors: Array, labels: Array, sigmas: Array) -> Array:
    """Rates for any points in the plane under the MAP rule."""
    from fastinfer._kernels.theory import transition_probabilities as kernel

    size = len(points)
    penalties = np.log(priors.max()) - np.log(priors)
    # The kernel skips distant signals a vector at a time, so put neighbours side by side.
    strips = np.argsort(np.argsort(points[:, 0])) // int(3 * size**0.5)
    order = np.lexsort((points[:, 0], points[:, 1], strips))
    points, penalties = points[order], penalties[order]
    xs, ys, costs, chances, codes = (
        np.pad(column, (0, -size % kernel.LANES))
        for column in (*points.T, penalties, priors[order], labels[order].astype(np.int64))
    )
    fixed = None if penalties.any() else _edges(cells(points, penalties))
    left = np.empty((_SHADOWS_A_BATCH + kernel.LANES * size, 5))
    rates = np.zeros((len(sigmas), 2))
    for sums, sigma in zip(rates, sigmas, strict=True):
        margins, starts, edges = fixed or _edges(cells(points, sigma**2 * penalties))
        depths = np.pad(margins / sigma, (0, len(xs) - size), constant_values=np.nan)
        scaled = edges / [1, 1, sigma, sigma, sigma]
        plane = kernel.Plane(1 / sigma, xs, ys, costs, chances, codes, depths, starts, scaled)
        done = 0
        while done < size * len(xs) // kernel.LANES:
            done, count = kernel.compiled()(plane, done, sums, left)
            heights, lows, highs, weights, bits = left[:count].T
            errors = weights * _shadow(heights, lows, highs)
            sums += errors.sum(), errors @ bits
    return rates


def _edges(regions: Cells) -> tuple[Array, Array, Array]:
    """Return how deep each signal lies in its own cell, then the edges that have any length."""
    real = regions.lows < regions.highs
    starts = np.append(0, real.cumsum())[regions.starts]
    margins = np.minimum.reduceat(regions.heights, regions.starts[:-1]).clip(min=0)
    edges = np.column_stack([regions.normals, regions.heights, regions.lows, regions.highs])
    return margins, starts, np.ascontiguousarray(edges[real])


def on_grid(grid: Grid, priors: Array, sigmas: Array) -> Array | None:
    """Rates of a grid as two independent lines, or None if priors or labels tie them together."""
    labels = grid.labels ^ grid.labels[0, 0]
    joint = priors[grid.labels]
    lines = (joint.sum(axis=0), labels[0]), (joint.sum(axis=1), labels[:, 0])
    has_bits = labels.size.bit_count() == 1
    split = (labels == labels[0] + labels[:, :1]) & (labels[0] & labels[:, :1] == 0)
    if has_bits and not split.all():
        return None
    if not np.allclose(np.outer(lines[1][0], lines[0][0]), joint, rtol=1e-12, atol=0):
        return None
    across, up = (
        _on_line(float(np.hypot(*step)), *line, sigmas)
        for step, line in zip(grid.steps, lines, strict=True)
    )
    rates: Array = across + up
    rates[:, 0] -= across[:, 0] * up[:, 0]
    return rates


def _on_line(spacing: float, priors: Array, labels: Array, sigmas: Array) -> Array:
    size = len(priors)
    if np.ptp(priors) > 1e-14 * priors[0]:
        return any_points(np.outer(np.arange(size), [spacing, 0]), priors, labels, sigmas)
    # Passing the boundary k - 1/2 spacings away swaps the label k - 1 places on for that k on,
    # but for the signal whose label k - 1 places on is the last in that direction.
    ends = np.bitwise_count(labels ^ labels[0]) + np.bitwise_count(labels ^ labels[-1])[::-1]
    swaps = np.zeros((size - 1, 2))
    swaps[:1, 0] = 2 * (size - 1)
    swaps[:, 1] = 2 * np.diff(_bits_apart(labels)) + ends[:-1]
    boundaries = spacing * (np.arange(size - 1) + 0.5)
    parts = (special.ndtr(-boundaries / some) @ swaps / size for some in _batches(sigmas, size))
    return np.concatenate([*parts])


def _batches(sigmas: Array, terms: int) -> list[Array]:
    """Cut `sigmas` into columns, so that one with so many `terms` for each stays in the cache."""
    return [sigmas[rows, None] for rows in spans(len(sigmas), _SHADOWS_A_BATCH // terms + 1)]


def _bits_apart(labels: Array) -> Array:
    """Return, for each k, the bits in which labels k places apart differ, over all such pairs."""
    size, width = len(labels), int(labels.max()).bit_length()
    signs = 1 - 2 * (labels >> np.arange(width)[:, None] & 1)
    spectrum = np.square(np.abs(np.fft.rfft(signs, 2 * size))).sum(axis=0)
    alike: Array = np.rint(np.fft.irfft(spectrum)[:size])  # bits that agree less those that do not
    return np.asarray(width * (size - np.arange(size)) - alike) / 2


def on_ring(ring: Ring, sigmas: Array) -> Array:
    """Rates of equally likely points on a ring, from the chance that the phase passes each ray."""
    size = len(ring.labels)
    apart = np.append(_bits_apart(ring.labels), 0)
    around = (apart + apart[::-1])[: size // 2 + 1]
    gained = np.diff(around) / size  # in mean wrong bits, from one offset to the next
    rays = np.pi * np.arange(1, size, 2) / size
    parts = []
    for some in _batches(sigmas, size):
        radii = abs(ring.first) / some
        heights = radii * np.sin(rays)
        passed = 2 * _shadow(heights, -radii * np.cos(rays), np.full_like(heights, np.inf))
        parts.append(np.column_stack([passed[:, 0], passed @ gained]))
    return np.concatenate(parts)


def _shadow(heights: Array, lows: Array, highs: Array) -> Array:
    """The chance that standard noise lands behind a segment of a line at distance `heights`."""
    first, last = _shadow_beyond(np.array([heights, heights]), np.abs([lows, highs]))
    spans_foot = (lows < 0) & (highs > 0)
    whole: Array = special.ndtr(-heights)
    return np.asarray(np.where(spans_foot, whole - first - last, np.abs(first - last)))


def _shadow_beyond(heights: Array, starts: Array) -> Array:
    """The shadow of the line from `starts` on: Q(h) / 2 - T(h, t / h), with Owen's T."""
    result = np.zeros_like(heights)
    visible = np.hypot(heights, starts) < _UNDERFLOW
    close = visible & (starts < _FAR_ALONG)
    h, t = heights[close], starts[close]
    result[close] = special.ndtr(-h) / 2 - special.owens_t(h, t / np.maximum(h, 1e-300))
    # Further along that difference cancels, but the integrand is e^-v times a smooth factor.
    far = visible & ~close
    h, t = heights[far], starts[far]
    square = h * h + t * t
    v, weights = _laguerre()
    integral = weights @ (1 / ((square + 2 * v) * np.sqrt(t * t + 2 * v)))
    result[far] = h * np.exp(-square / 2) * integral / (2 * np.pi)
    return result


@functools.cache
def _laguerre() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.laguerre.laggauss(14)
    return nodes[:, None], weights

"""Exact error rates in one or two dimensions, as sums over the edges of the decision regions.

Every term is the probability of a shadow: the part of the plane that an edge hides from the signal
sent. Shadows lie in the region of errors, so no term is much greater than the sum and the digits
survive at any SNR. Each function returns rows of (symbol errors, bit errors) per symbol.
"""

import functools

import numpy as np
from scipy import special

from fastinfer._checks import Array
from fastinfer.constellations._cells import Cells, cells
from fastinfer.constellations._constellation import distances
from fastinfer.constellations._geometry import Grid, Ring

_NEGLIGIBLE = 40  # pairs this many nepers less likely than a signal's nearest rival are left out
_FAR_ALONG = 3.5


def any_points(points: Array, priors: Array, labels: Array, sigmas: Array) -> Array:
    """Rates for any points in the plane under the MAP rule."""
    penalties = np.log(priors.max()) - np.log(priors)
    fixed = None if penalties.any() else cells(points, penalties)
    rates = np.zeros((len(sigmas), 2))
    for row, sigma in enumerate(sigmas):
        regions = fixed or cells(points, sigma**2 * penalties)
        for sources, apart in distances(points):
            margins = thresholds(apart, penalties - penalties[sources, None], sigma)
            exponents = np.clip(margins, 0, 1e100) ** 2 / 2
            likely = exponents <= np.minimum(
                exponents.min(axis=1, keepdims=True) + _NEGLIGIBLE, 750
            )
            sent, decided = np.nonzero(likely)
            sent += sources.start
            chances = priors[sent] * _transitions(points, regions, sent, decided, sigma)
            rates[row] += chances.sum(), chances @ np.bitwise_count(labels[sent] ^ labels[decided])
    return rates


def thresholds(apart: Array, handicaps: Array | float, sigma: float) -> Array:
    """How many sigmas of noise toward a rival make it win; infinite for the signal itself."""
    with np.errstate(all="ignore"):
        return np.where(apart > 0, apart / (2 * sigma) + sigma * handicaps / apart, np.inf)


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
    # Passing the boundary k - 1/2 spacings away swaps the label k - 1 places on for that k on.
    swaps = np.zeros((max(size - 1, 1), 2))
    swaps[0, 0] = 2 * (size - 1)
    reach = int(min(size - 1, 39 * sigmas.max() / spacing + 1)) if size > 1 else 0
    for k in range(1, reach + 1):
        previous = np.bitwise_count(labels[k - 1 :] ^ labels[: size - k + 1]).astype(np.int64)
        gained = np.bitwise_count(labels[k:] ^ labels[:-k]).sum(dtype=np.int64)
        swaps[k - 1, 1] = 2 * gained - previous[1:].sum() - previous[:-1].sum()
    boundaries = spacing * (np.arange(len(swaps)) + 0.5)
    return np.array([special.ndtr(-boundaries / sigma) @ swaps / size for sigma in sigmas])


def on_ring(ring: Ring, sigmas: Array) -> Array:
    """Rates of equally likely points on a ring, from the chance that the phase passes each ray."""
    size = len(ring.labels)
    bits = ring.labels >> np.arange(size.bit_length())[:, None] & 1
    spectrum = np.square(np.abs(np.fft.rfft(bits))).sum(axis=0)
    alike = np.rint(np.fft.irfft(spectrum, size))[: size // 2 + 1]
    gained = -2 * np.diff(alike) / size  # in mean wrong bits, from one offset to the next
    rays = np.pi * np.arange(1, size, 2) / size
    rates = np.empty((len(sigmas), 2))
    for row, radius in enumerate(abs(ring.first) / sigmas):
        passed = 2 * _shadow(
            radius * np.sin(rays), -radius * np.cos(rays), np.full_like(rays, np.inf)
        )
        rates[row] = passed[0], passed @ gained
    return rates


def _transitions(points: Array, regions: Cells, sent: Array, decided: Array, sigma: float) -> Array:
    """Return P(decided | sent): the shadows of the cell's near edges less those of its far ones."""
    counts = np.diff(regions.starts)[decided]
    pair = np.repeat(np.arange(len(sent)), counts)
    edge = np.arange(len(pair)) + (regions.starts[decided] - counts.cumsum() + counts)[pair]
    real = regions.lows[edge] < regions.highs[edge]
    pair, edge = pair[real], edge[real]
    (x, y), (normal_x, normal_y) = (points[sent] - points[decided])[pair].T, regions.normals[edge].T
    heights = (regions.heights[edge] - normal_x * x - normal_y * y) / sigma
    along = normal_x * y - normal_y * x
    lows, highs = (regions.lows[edge] - along) / sigma, (regions.highs[edge] - along) / sigma
    near = heights < 0
    shadows = np.where(near, 1, -1) * _shadow(np.abs(heights), lows, highs)
    total = functools.partial(np.bincount, pair, minlength=len(sent))
    inside = (total(near) == 0) & (total() > 0)
    chances: Array = inside + total(shadows)
    return chances


def _shadow(heights: Array, lows: Array, highs: Array) -> Array:
    """The chance that standard noise lands behind a segment of a line at distance `heights`."""
    first, last = _shadow_beyond(heights, np.abs(lows)), _shadow_beyond(heights, np.abs(highs))
    spans_foot = (lows < 0) & (highs > 0)
    whole: Array = special.ndtr(-heights)
    return np.asarray(np.where(spans_foot, whole - first - last, np.abs(first - last)))


def _shadow_beyond(heights: Array, starts: Array) -> Array:
    """The shadow of the line from `starts` on: Q(h) / 2 - T(h, t / h), with Owen's T."""
    result = np.zeros_like(heights)
    visible = np.hypot(heights, starts) < 39
    close = visible & (starts < _FAR_ALONG)
    h, t = heights[close], starts[close]
    result[close] = special.ndtr(-h) / 2 - special.owens_t(h, t / np.maximum(h, 1e-300))
    # Further along that difference cancels, but the integrand is e^-v times a smooth factor.
    far = visible & ~close
    h, t = heights[far], starts[far]
    square = h * h + t * t
    integral = sum(w / ((square + 2 * v) * np.sqrt(t * t + 2 * v)) for v, w in _laguerre())
    result[far] = h * np.exp(-square / 2) * integral / (2 * np.pi)
    return result


@functools.cache
def _laguerre() -> list[tuple[float, float]]:
    return list(zip(*np.polynomial.laguerre.laggauss(14), strict=True))

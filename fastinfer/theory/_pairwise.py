"""Bounds on the symbol error rate from pairs of signals."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from fastinfer._checks import Array
from fastinfer.constellations.constellation import Constellation, distances
from fastinfer.constellations.geometry import EXACT_SHAPE, geometry

_NEGLIGIBLE = 10  # in sigmas, added in quadrature to the nearest rival's: 50 nepers less likely


def bounds(c: Constellation, sigmas: Array) -> tuple[Array, Array]:
    """Return the sums over each signal's likeliest rival, and over all. The second stops past 1."""
    return _equal_priors(c, sigmas) if c.equiprobable else _any_priors(c, sigmas)


def _equal_priors(c: Constellation, sigmas: Array) -> tuple[Array, Array]:
    lower, upper = np.zeros((2, len(sigmas)))
    for nearest, apart, repeats in _distance_counts(c):
        for row, sigma in enumerate(sigmas):
            lower[row] += special.ndtr(nearest / (-2 * sigma)).sum() / len(c)
            if upper[row] < 1:
                likely = apart.searchsorted(np.hypot(apart[0], 2 * sigma * _NEGLIGIBLE), "right")
                upper[row] += (
                    special.ndtr(apart[:likely] / (-2 * sigma)) @ repeats[:likely] / len(c)
                )
    return lower, upper


def _distance_counts(c: Constellation) -> Iterator[tuple[Array, Array, Array]]:
    """Yield, for groups of signals, each one's least distance, all in order, and their counts."""
    size, shape = len(c), geometry(c) if c.coordinates.shape[1] <= 2 else None
    if shape and shape.grid and shape.grid.error < EXACT_SHAPE:
        rows, columns = shape.grid.labels.shape
        up, across = np.mgrid[1 - rows : rows, 1 - columns : columns].reshape(2, -1)
        apart = np.hypot(*(np.column_stack([across, up]) @ shape.grid.steps).T)
        order = apart.argsort()[1:]
        repeats = (rows - abs(up)) * (columns - abs(across))
        yield np.full(size, apart[order[0]]), apart[order], repeats[order]
    elif shape and shape.ring and shape.ring.error < EXACT_SHAPE:
        turns = np.arange(2, size + 1) // 2 / size
        apart = 2 * abs(shape.ring.first) * np.sin(np.pi * turns)
        yield np.full(size, apart[0]), apart, np.full(size - 1, size)
    else:
        for _, block in distances(c.coordinates):
            nearest = block.min(axis=1, where=block > 0, initial=np.inf)
            distinct, repeats = np.unique(block, return_counts=True)
            yield nearest, distinct[1:], repeats[1:]


def _any_priors(c: Constellation, sigmas: Array) -> tuple[Array, Array]:
    lower, upper = np.zeros((2, len(sigmas)))
    logs = np.log(c.priors)
    for sources, apart in distances(c.coordinates):
        priors = c.priors[sources]
        apart[apart == 0] = np.inf
        halves, handicaps = apart / 2, (logs[sources, None] - logs) / apart
        for row, sigma in enumerate(sigmas):
            margins = halves / sigma + handicaps * sigma  # the noise, in sigmas, that a rival needs
            least = margins.min(axis=1)
            lower[row] += priors @ special.ndtr(-least)
            if upper[row] < 1:
                likely = margins <= np.hypot(least.clip(min=0), _NEGLIGIBLE)[:, None]
                upper[row] += priors.repeat(likely.sum(axis=1)) @ special.ndtr(-margins[likely])
    return lower, upper

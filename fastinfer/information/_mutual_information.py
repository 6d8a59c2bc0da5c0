"""The mutual information between a constellation's symbol and its noisy observation.

The helpers take points in units of the noise's standard deviation, and return nats.
"""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer.constellations.constellation import Constellation, distance_blocks
from fastinfer.constellations.geometry import geometry
from fastinfer.constellations.snr import resolve

MAX_SAMPLED_POINTS = 1024
_STEP = 3 / 16  # of the trapezoid rule, whose error falls exponentially as that shrinks
_REACH = 8.5  # the noise's density is below rounding from here on
_TILE_NODES = {1: 1024, 2: 128, 3: 96}
_DRAWS = 1 << 16


def mutual_information(
    c: Constellation, *, ebn0_db: ArrayLike | None = None, esn0_db: ArrayLike | None = None
) -> Array:
    """Return I(symbol; symbol + noise) over AWGN, in bits per symbol, for each SNR.

    It is good to 1e-9 bits for any signals and priors in up to three dimensions, and for the
    orthogonal, biorthogonal and simplex families. Others take quasi-Monte Carlo, good to 0.01.

    >>> from fastinfer.constellations import psk
    >>> mutual_information(psk(2), esn0_db=[0, 30]).round(6)
    array([0.721452, 1.      ])
    """
    sigmas = resolve(c, ebn0_db, esn0_db).sigma
    shape = geometry(c)
    points = shape.points[:, : shape.rank]
    points = points - c.priors @ points
    radius, method = np.linalg.norm(points, axis=1).max(), _method(c, points)

    def nats(sigma: float) -> float:
        if c.min_distance > 4 * _REACH * sigma:
            return math.inf
        if radius < 5e-3 * sigma:  # any faint input carries what a Gaussian of its covariance does
            snr = (points.T * (c.priors / sigma**2)) @ points
            return float(np.trace(snr) / 2 - np.square(snr).sum() / 4)
        return method(sigma)

    return np.array([min(max(nats(sigma) / math.log(2), 0), c.entropy) for sigma in sigmas], float)


def _method(c: Constellation, points: Array) -> Callable[[float], float]:
    """Return the quickest exact way from sigma to the information, or else sampling."""
    grid, size = geometry(c).grid, len(c)
    if grid is not None and grid.error < 1e-10:
        table = c.priors[grid.labels]
        by_column, by_row = table.sum(axis=0), table.sum(axis=1)
        if np.allclose(table, np.outer(by_row, by_column), rtol=1e-12, atol=0):
            axes = list(zip(np.hypot(*grid.steps.T), (by_column, by_row), strict=True))
            return lambda sigma: sum(
                _by_tiles(np.arange(len(priors))[:, None] * (step / sigma), priors)
                for step, priors in axes
                if len(priors) > 1
            )
    if c.equiprobable and 3 < size <= 2 * points.shape[1]:
        nearest = sum(
            int((np.abs(block / c.min_distance - 1) < 1e-10).sum())
            for _, block in distance_blocks(points)
        )
        height = c.min_distance / math.sqrt(2)
        if nearest == size * (size - 1):
            return lambda sigma: _orthogonal(height / sigma, size, signed=False)
        on_sphere = np.allclose(np.linalg.norm(points, axis=1), height, rtol=1e-10, atol=0)
        if nearest == size * (size - 2) and size == 2 * points.shape[1] and on_sphere:
            return lambda sigma: _orthogonal(height / sigma, size, signed=True)
    if points.shape[1] in _TILE_NODES:
        return lambda sigma: _by_tiles(points / sigma, c.priors)
    if size > MAX_SAMPLED_POINTS:
        raise ValueError(
            f"c may have at most {MAX_SAMPLED_POINTS} points in more than 3 dimensions, not {size}"
        )
    noise = _quasi_noise(points.shape[1])
    return lambda sigma: _by_sampling(points / sigma, c.priors, noise)


def _by_tiles(points: Array, priors: Array) -> float:
    """Integrate h(output) - h(noise) on the tiles of a grid that come near some point.

    The noise's density is a product over the axes, so the output's density on a tile is a matrix
    product, and the only work for each node is one logarithm.
    """
    dimensions = points.shape[1]
    nodes = np.arange(_TILE_NODES[dimensions]) * _STEP
    side = len(nodes) * _STEP
    points = points - (points.min(axis=0) - _REACH)
    integral = 0.0
    for tile, members in _tiles(points, side).items():
        local = points[members] - np.multiply(tile, side)
        ends = local.min(axis=0) - _REACH, local.max(axis=0) + _REACH
        used = [nodes[(low <= nodes) & (nodes <= high)] for low, high in zip(*ends, strict=True)]
        density = np.full((math.prod(map(len, used[:-1])), len(used[-1])), 1e-300)
        for part in _parallel.spans(len(members), 512):
            *first, last = (
                np.exp(np.maximum(-0.5 * np.square(axis[:, None] - column), -200))
                for axis, column in zip(used, local[part].T, strict=True)
            )
            weights = priors[members[part]][None]
            for factor in first:
                weights = (weights[:, None] * factor).reshape(-1, weights.shape[1])
            density += weights @ last.T
        integral -= float(np.vdot(density, np.log(density)))
    return float(integral * (_STEP / math.sqrt(2 * math.pi)) ** dimensions - dimensions / 2)


def _tiles(points: Array, side: float) -> dict[tuple[float, ...], list[int]]:
    """Return, for each tile within reach of a point, all such points."""
    tiles: dict[tuple[float, ...], list[int]] = {}
    low, high = (((points + reach) // side).tolist() for reach in (-_REACH, _REACH))
    for index, ends in enumerate(zip(low, high, strict=True)):
        for tile in itertools.product(*map(set, zip(*ends, strict=True))):
            tiles.setdefault(tile, []).append(index)
    return tiles


def _orthogonal(height: float, size: int, *, signed: bool) -> float:
    """Take signals of that length along the axes, and their negatives too if `signed`.

    The information is ln M + height^2 - E ln S, where the likelihood sum S has an independent
    term for each axis. By Frullani's integral ln S = int (exp(-t) - exp(-t S)) dt / t, and the
    mean of exp(-t S) is a product of one-dimensional integrals.
    """
    step = min(_STEP, 0.3 / height)
    noise = np.arange(-_REACH, _REACH, step)
    weights = np.exp(-0.5 * noise**2)
    weights /= weights.sum()
    log_t = np.arange(-_REACH * height - 40 - math.log(size), _REACH * height + 5, 0.3)

    def shortfall(mean: float) -> Array:  # 1 - E exp(-t term), with S divided by exp(height^2)
        exponents = height * (noise + mean)
        terms = np.logaddexp(exponents, -exponents) if signed else exponents
        return np.asarray(
            -np.expm1(-np.exp(np.minimum(log_t[:, None] + terms - height**2, 5))) @ weights
        )

    others = size // (2 if signed else 1) - 1
    transform = (1 - shortfall(height)) * (1 - shortfall(0)) ** others
    return math.log(size) - 0.3 * float((np.exp(-np.exp(np.minimum(log_t, 5))) - transform).sum())


@functools.lru_cache(maxsize=1)
def _quasi_noise(dimensions: int) -> Array:
    """Return normal vectors that cover space evenly, the same at every call."""
    from scipy import special
    from scipy.stats import qmc

    count = min(_DRAWS, 1 << ((1 << 23) // dimensions).bit_length() - 1)
    uniform = qmc.Sobol(dimensions, seed=np.random.default_rng(0)).random(count)
    return np.asarray(special.ndtri(uniform + 2.0**-31))


def _by_sampling(points: Array, priors: Array, noise: Array) -> float:
    """Average ln p(z | sent) / p(z) over the signals, each with its own share of `noise`."""
    share = min(len(noise), 1 << (4 * _DRAWS // len(points)).bit_length() - 1)
    total = 0.0
    for sent, point in enumerate(points):
        draws = noise[sent * share % len(noise) :][:share]
        gaps = points - point
        offsets = np.log(priors) - 0.5 * np.square(gaps).sum(axis=1)
        projected = gaps @ draws.T
        # Opposite draws cancel the term that is linear in the noise.
        for scores in offsets[:, None] + projected, offsets[:, None] - projected:
            peak = scores.max(axis=0)
            total -= priors[sent] * (np.log(np.exp(scores - peak).sum(axis=0)) + peak).mean() / 2
    return float(total)

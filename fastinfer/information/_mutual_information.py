"""The mutual information between a constellation's symbol and its noisy observation.

The integrators take points in units of the noise's standard deviation, and return nats.
"""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer.constellations.constellation import (
    Constellation,
    distance_blocks,
    first_equal_rows,
    has_coincident_points,
)
from fastinfer.constellations.geometry import geometry
from fastinfer.constellations.snr import resolve

MAX_SAMPLED_POINTS = 1024
_STEP = 3 / 16  # of the trapezoid rule, whose error falls exponentially as that shrinks
_NOISE_RADIUS = 8.5  # standard deviations, beyond which the noise's density is below rounding
# Nodes along a tile's side, by dimension. Larger tiles cost fewer calls, and more empty nodes.
_TILE_NODES = {1: 1024, 2: 128, 3: 96}
_POINTS_PER_PRODUCT = 512  # bounds the memory of a tile's matrix product
_LOG_T_STEP = 0.3  # of the trapezoid rule in `_orthogonal_integral`
_LOW_SNR_RADIUS = 5e-3  # standard deviations; within it the series' next term is below 1e-14
_SHAPE_TOLERANCE = 1e-10  # in recognising a grid or an orthogonal set
_MAX_DRAWS = 1 << 16  # noise vectors; more lowers the sampling error, in proportionate time
_MAX_NOISE_VALUES = 1 << 23  # bounds their memory in many dimensions


def mutual_information(
    c: Constellation, *, ebn0_db: ArrayLike | None = None, esn0_db: ArrayLike | None = None
) -> Array:
    """Return the mutual information between a symbol and its observation over AWGN.

    This is the highest rate that any code can carry with the signals and priors of `c`::

        I(S; Z) = E log2(p(Z | S) / p(Z)),   Z = S + noise

    Parameters
    ----------
    c : Constellation
        The signals and their priors. In more than three dimensions it may have 1,024 signals at
        most, unless it is an equally likely orthogonal, biorthogonal or simplex set.
    ebn0_db, esn0_db : array_like, optional
        Eb/N0 or Es/N0 in dB; give exactly one. Eb is Es over the entropy of the priors.

    Returns
    -------
    ndarray
        Bits per symbol, for each SNR. The error is below 1e-9 bits in up to three dimensions, and
        for equally likely orthogonal, biorthogonal and simplex sets. Others take quasi-Monte
        Carlo, which is good to 0.01.

    References
    ----------
    .. [1] G. Ungerboeck, "Channel coding with multilevel/phase signals", IEEE Transactions on
       Information Theory 28(1), 1982.

    Examples
    --------
    >>> from fastinfer.constellations import psk
    >>> from fastinfer.information import mutual_information
    >>> mutual_information(psk(2), esn0_db=[0, 30]).round(6)
    array([0.721452, 1.      ])
    """
    sigmas = resolve(c, ebn0_db, esn0_db).sigma
    if has_coincident_points(c):  # rows that share a point are one signal to the channel
        rows, groups = np.unique(first_equal_rows(c), return_inverse=True)
        c = Constellation(c.points[rows], priors=np.bincount(groups, c.priors))
    shape = geometry(c)
    points = shape.points[:, : shape.rank]
    points = points - c.priors @ points
    radius = np.linalg.norm(points, axis=1).max()
    integrate = _choose_integrator(c, points)

    def bits(sigma: float) -> float:
        if c.min_distance > 4 * _NOISE_RADIUS * sigma:  # no signal is ever taken for another
            return c.entropy
        if radius < _LOW_SNR_RADIUS * sigma:
            nats = _low_snr_series(points, c.priors, sigma)
        else:
            nats = integrate(sigma)
        return min(max(nats / math.log(2), 0), c.entropy)

    return np.array([bits(sigma) for sigma in sigmas], float)


def _low_snr_series(points: Array, priors: Array, sigma: float) -> float:
    """Return tr(C) / 2 - tr(C^2) / 4, with C the signals' covariance over sigma^2.

    To second order, any input carries what a Gaussian does: ln det(I + C) / 2.
    """
    covariance = (points.T * (priors / sigma**2)) @ points
    return float(np.trace(covariance) / 2 - np.square(covariance).sum() / 4)


def _choose_integrator(c: Constellation, points: Array) -> Callable[[float], float]:
    """Return the quickest exact function from sigma to nats, or else one that samples."""
    size, dimensions = points.shape
    if axes := _independent_axes(c):
        return lambda sigma: sum(
            _trapezoid_integral(np.arange(len(priors))[:, None] * (spacing / sigma), priors)
            for spacing, priors in axes
        )
    if c.equiprobable and 3 < size <= 2 * dimensions:
        nearest_pairs = sum(
            int((np.abs(block / c.min_distance - 1) < _SHAPE_TOLERANCE).sum())
            for _, block in distance_blocks(points)
        )
        amplitude = c.min_distance / math.sqrt(2)
        if nearest_pairs == size * (size - 1):  # a simplex, which is a shifted orthogonal set
            return lambda sigma: _orthogonal_integral(amplitude / sigma, size, biorthogonal=False)
        norms = np.linalg.norm(points, axis=1)
        on_sphere = np.allclose(norms, amplitude, rtol=_SHAPE_TOLERANCE, atol=0)
        if nearest_pairs == size * (size - 2) and size == 2 * dimensions and on_sphere:
            return lambda sigma: _orthogonal_integral(amplitude / sigma, size, biorthogonal=True)
    if dimensions in _TILE_NODES:
        return lambda sigma: _trapezoid_integral(points / sigma, c.priors)
    if size > MAX_SAMPLED_POINTS:
        raise ValueError(
            f"c may have at most {MAX_SAMPLED_POINTS} points in more than 3 dimensions, not {size}"
        )
    noise = _sobol_noise(dimensions)
    return lambda sigma: _quasi_monte_carlo(points / sigma, c.priors, noise)


def _independent_axes(c: Constellation) -> list[tuple[float, Array]]:
    """Return the spacing and priors of each axis if `c` is a product of PAMs, whose rates add."""
    grid = geometry(c).grid
    if grid is None or grid.error >= _SHAPE_TOLERANCE:
        return []
    joint = c.priors[grid.labels]
    by_column, by_row = joint.sum(axis=0), joint.sum(axis=1)
    if not np.allclose(joint, np.outer(by_row, by_column), rtol=1e-12, atol=0):
        return []
    axes = zip(np.hypot(*grid.steps.T), (by_column, by_row), strict=True)
    return [(spacing, priors) for spacing, priors in axes if len(priors) > 1]


def _trapezoid_integral(points: Array, priors: Array) -> float:
    """Integrate h(output) - h(noise) on the tiles of a grid that come near some point.

    The noise's density is a product over the axes, so the output's density on a tile is a matrix
    product, and the only work for each node is one logarithm.
    """
    dimensions = points.shape[1]
    nodes = np.arange(_TILE_NODES[dimensions]) * _STEP
    side = len(nodes) * _STEP
    points = points - (points.min(axis=0) - _NOISE_RADIUS)
    integral = 0.0
    for tile, members in _tiles(points, side).items():
        local = points[members] - np.multiply(tile, side)
        lows, highs = local.min(axis=0) - _NOISE_RADIUS, local.max(axis=0) + _NOISE_RADIUS
        axes = [
            nodes[(low <= nodes) & (nodes <= high)] for low, high in zip(lows, highs, strict=True)
        ]
        # The last axis runs along the columns. The floor keeps the logarithm finite.
        density = np.full((math.prod(map(len, axes[:-1])), len(axes[-1])), 1e-300)
        for part in _parallel.spans(len(members), _POINTS_PER_PRODUCT):
            *leading, last = map(_gaussian_factor, axes, local[part].T)
            weights = priors[members[part]][None]
            for factor in leading:
                weights = (weights[:, None] * factor).reshape(-1, weights.shape[1])
            density += weights @ last.T
        integral -= float(np.vdot(density, np.log(density)))
    return float(integral * (_STEP / math.sqrt(2 * math.pi)) ** dimensions - dimensions / 2)


def _gaussian_factor(nodes: Array, centres: Array) -> Array:
    """Return exp(-(node - centre)^2 / 2), floored so that products do not become subnormal."""
    return np.asarray(np.exp(np.maximum(-0.5 * np.square(nodes[:, None] - centres), -200)))


def _tiles(points: Array, side: float) -> dict[tuple[float, ...], list[int]]:
    """Return, for each tile within `_NOISE_RADIUS` of a point, the indices of all such points."""
    tiles: dict[tuple[float, ...], list[int]] = {}
    lows = ((points - _NOISE_RADIUS) // side).tolist()
    highs = ((points + _NOISE_RADIUS) // side).tolist()
    for index, (low, high) in enumerate(zip(lows, highs, strict=True)):
        along_axes = [set(ends) for ends in zip(low, high, strict=True)]  # one tile or two
        for tile in itertools.product(*along_axes):
            tiles.setdefault(tile, []).append(index)
    return tiles


def _orthogonal_integral(amplitude: float, size: int, *, biorthogonal: bool) -> float:
    """Take M = `size` signals of length `amplitude` along the axes, or both ways along them.

    The information is ln M - E ln S, where S is the sum of the likelihood ratios over
    exp(amplitude^2), with an independent term for each axis. By Frullani's integral
    ln S = int (exp(-t) - exp(-t S)) dt / t, and the Laplace transform E exp(-t S) is a product of
    one-dimensional integrals.
    """
    noise = np.arange(-_NOISE_RADIUS, _NOISE_RADIUS, min(_STEP, _LOG_T_STEP / amplitude))
    weights = np.exp(-0.5 * noise**2)
    weights /= weights.sum()
    # exp(-exp(x)) is 1 to rounding below x = -40, and 0 above x = 5.
    spread = _NOISE_RADIUS * amplitude
    log_t = np.arange(-spread - 40 - math.log(size), spread + 5, _LOG_T_STEP)

    def laplace_transform(mean: float) -> Array:
        """Return E exp(-t term) for an axis whose observation has this mean."""
        log_terms = amplitude * (noise + mean)
        if biorthogonal:
            log_terms = np.logaddexp(log_terms, -log_terms)
        exponents = np.exp(np.minimum(log_t[:, None] + log_terms - amplitude**2, 5))
        return np.asarray(1 + np.expm1(-exponents) @ weights)

    other_axes = (size // 2 if biorthogonal else size) - 1
    transform = laplace_transform(amplitude) * laplace_transform(0) ** other_axes
    integrand = np.exp(-np.exp(np.minimum(log_t, 5))) - transform
    return math.log(size) - _LOG_T_STEP * float(integrand.sum())


def _floor_power_of_two(count: int) -> int:
    """Round down to a length at which Sobol points are balanced."""
    return 1 << (count.bit_length() - 1)


@functools.lru_cache(maxsize=1)
def _sobol_noise(dimensions: int) -> Array:
    """Return normal vectors that cover space evenly, the same at every call."""
    from scipy import special
    from scipy.stats import qmc

    count = min(_MAX_DRAWS, _floor_power_of_two(_MAX_NOISE_VALUES // dimensions))
    uniform = qmc.Sobol(dimensions, seed=np.random.default_rng(0)).random(count)
    return np.asarray(special.ndtri(uniform + 2.0**-31))  # half a step of the points, so never 0


def _quasi_monte_carlo(points: Array, priors: Array, noise: Array) -> float:
    """Average ln p(z | sent) / p(z) over the signals, each with its own share of `noise`."""
    share = min(len(noise), _floor_power_of_two(4 * _MAX_DRAWS // len(points)))
    total = 0.0
    for sent, point in enumerate(points):
        draws = noise[sent * share % len(noise) :][:share]
        differences = points - point
        offsets = np.log(priors) - 0.5 * np.square(differences).sum(axis=1)
        projected = differences @ draws.T
        # Antithetic draws cancel the term that is linear in the noise.
        for scores in offsets[:, None] + projected, offsets[:, None] - projected:
            peak = scores.max(axis=0)
            log_ratios = np.log(np.exp(scores - peak).sum(axis=0)) + peak  # ln p(z) / p(z | sent)
            total -= priors[sent] * log_ratios.mean() / 2
    return float(total)

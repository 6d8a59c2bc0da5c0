"""Exact error rates of orthogonal, simplex and biorthogonal signals, however they are placed."""

import numpy as np
from scipy import special

from fastinfer._checks import Array
from fastinfer.constellations.constellation import Constellation, distances

_SINGLE_PRECISION = 1e-6  # how far a squared distance may be off, as a fraction


def rates(c: Constellation, sigmas: Array) -> Array | None:
    """Return rows of (symbol errors, bit errors) per symbol, or None if `c` is of another shape."""
    shape = _spacing_and_opposites(c)
    if shape is None:
        return None
    size, (spacing, opposites) = len(c), shape
    all_bits = np.log2(size) * size / 2  # from one label to all the others
    # The right correlator gives x ~ N(mean, 1); each of the others gives a standard normal.
    x, weights = _quadrature()
    if len(opposites):
        holds = np.log1p(-special.erfc(np.abs(x) / np.sqrt(2))) * (size // 2 - 1)
        opposite_bits = np.bitwise_count(opposites ^ np.arange(size)).mean()
        costs = np.outer(-np.expm1(holds), [1, (all_bits - opposite_bits) / (size - 2)])
        costs += np.outer(np.exp(holds) * (x < 0), [1, opposite_bits])
    else:
        costs = np.outer(-np.expm1(special.log_ndtr(x) * (size - 1)), [1, all_bits / (size - 1)])
    means = np.minimum(spacing / (np.sqrt(2) * sigmas), 1e3)
    return np.array([weights * np.exp(-np.square(x - mean) / 2) @ costs for mean in means])


def _spacing_and_opposites(c: Constellation) -> tuple[float, Array] | None:
    """Return the mean distance of neighbours, and each signal's opposite if they have any.

    All pairs of neighbours weigh alike in a rate, so with their mean an error in the points counts
    only by its square.
    """
    size, dimensions = c.coordinates.shape
    if not c.equiprobable or size > 2 * dimensions:
        return None
    unit = np.linalg.norm(c.coordinates[1:] - c.coordinates[0], axis=1).min()
    found, total = [], 0.0
    for _, apart in distances(c.coordinates):
        ratios = np.square(apart / unit)
        whole = np.rint(ratios)
        if (np.abs(ratios - whole) > _SINGLE_PRECISION).any() or (whole > 2).any():
            return None
        if np.count_nonzero(whole == 0) > len(whole):
            return None
        found.append(np.argwhere(whole == 2)[:, 1])
        total += apart.sum(where=whole == 1)
    opposites = np.concatenate(found)
    if len(opposites) and not np.array_equal(np.sort(opposites), np.arange(size)):
        return None
    return total / (size * (size - 1) - len(opposites)), opposites


def _quadrature() -> tuple[Array, Array]:
    """Nodes and weights, with the normal density's constant, over all that a float can hold."""
    width = 0.25
    nodes, weights = np.polynomial.legendre.leggauss(8)
    panels = np.arange(-10, 40, width)[:, None]
    weights = np.tile(weights, len(panels)) * width / 2 / np.sqrt(2 * np.pi)
    return (panels + (nodes + 1) * width / 2).reshape(-1), weights

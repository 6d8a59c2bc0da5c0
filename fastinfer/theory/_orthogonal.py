"""Exact error rates of orthogonal, simplex and biorthogonal signals (Proakis, chapter 4).

In units of sigma, the correlator of the signal sent gives x ~ N(d / (sqrt(2) sigma), 1), where d
is the distance between neighbours, and each other correlator gives a standard normal. A rate is
the mean over x of the errors given x. A simplex is an orthogonal set, shifted.
"""

import numpy as np
from scipy import special

from fastinfer._checks import Array
from fastinfer.constellations.constellation import (
    Constellation,
    distance_blocks,
    has_coincident_points,
)

_TOLERANCE = 1e-6  # relative, in a squared distance; admits points stored in single precision
_MAX_MEAN = 1e3  # of x; every rate is zero long before, and the cap keeps its square finite


def rates(c: Constellation, sigmas: Array) -> Array | None:
    """Return (symbol errors, bit errors) per symbol for each sigma, or None for other shapes."""
    recognised = _spacing_and_opposites(c)
    if recognised is None:
        return None
    spacing, opposites = recognised
    x, weights = _normal_quadrature()
    errors = _biorthogonal_errors(x, opposites) if len(opposites) else _orthogonal_errors(x, len(c))
    means = np.minimum(spacing / (np.sqrt(2) * sigmas), _MAX_MEAN)
    return np.array([weights * np.exp(-np.square(x - mean) / 2) @ errors for mean in means])


def _orthogonal_errors(x: Array, size: int) -> Array:
    """Return (symbol errors, bit errors) given x: a rival wins with 1 - Phi(x)^(M - 1)."""
    rival_wins = -np.expm1(special.log_ndtr(x) * (size - 1))
    return np.outer(rival_wins, [1, _total_hamming_distance(size) / (size - 1)])


def _biorthogonal_errors(x: Array, opposites: Array) -> Array:
    """Return (symbol errors, bit errors) given x.

    The right axis wins with (1 - 2 Q(|x|))^(M / 2 - 1), and then x < 0 gives the opposite signal.
    """
    size = len(opposites)
    log_right_axis = np.log1p(-special.erfc(np.abs(x) / np.sqrt(2))) * (size // 2 - 1)
    opposite_bits = np.bitwise_count(opposites ^ np.arange(size)).mean()
    neighbour_bits = (_total_hamming_distance(size) - opposite_bits) / (size - 2)
    wrong_axis = np.outer(-np.expm1(log_right_axis), [1, neighbour_bits])
    wrong_sign = np.outer(np.exp(log_right_axis) * (x < 0), [1, opposite_bits])
    return wrong_axis + wrong_sign


def _total_hamming_distance(size: int) -> float:
    """Return the sum of the Hamming distances from one label to all the others."""
    return float(np.log2(size) * size / 2)


def _spacing_and_opposites(c: Constellation) -> tuple[float, Array] | None:
    """Return the mean distance d of neighbours, and each signal's opposite if they have any.

    These families are known by their squared distances: d^2, or 2 d^2 to one opposite. All pairs of
    neighbours weigh alike in a rate, so with their mean an error in the points is of second order.
    """
    size, dimensions = c.coordinates.shape
    if not c.equiprobable or size > 2 * dimensions or has_coincident_points(c):
        return None
    spacing = np.linalg.norm(c.coordinates[1:] - c.coordinates[0], axis=1).min()
    opposites_by_block = []
    distance_sum = 0.0
    for _, block in distance_blocks(c.coordinates):
        squares = np.square(block / spacing)
        multiples = np.rint(squares)
        if (np.abs(squares - multiples) > _TOLERANCE).any() or (multiples > 2).any():
            return None
        if np.count_nonzero(multiples == 0) > len(block):  # more zeros than the diagonal's
            return None
        opposites_by_block.append(np.argwhere(multiples == 2)[:, 1])
        distance_sum += block.sum(where=multiples == 1)
    opposites = np.concatenate(opposites_by_block)
    if len(opposites) and not np.array_equal(np.sort(opposites), np.arange(size)):
        return None
    neighbour_pairs = size * (size - 1) - len(opposites)
    return distance_sum / neighbour_pairs, opposites


def _normal_quadrature() -> tuple[Array, Array]:
    """Return composite Gauss-Legendre nodes, and weights that include 1 / sqrt(2 pi).

    Below x = -10 the density is negligible, and above 40 the errors underflow.
    """
    width = 0.25
    nodes, weights = np.polynomial.legendre.leggauss(8)
    panels = np.arange(-10, 40, width)[:, None]
    weights = np.tile(weights, len(panels)) * width / 2 / np.sqrt(2 * np.pi)
    return (panels + (nodes + 1) * width / 2).reshape(-1), weights

"""Find the structure of a constellation in its points: its signal space, a grid, or a ring.

PAM and QAM are grids and PSK is a ring, at any scale, shift, rotation or labelling. Detection,
theory and simulation each have a faster method for those shapes.
"""

from typing import NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer.constellations.constellation import (
    Constellation,
    cached_per_constellation,
    first_equal_rows,
    has_coincident_points,
    spacing,
)

__all__ = ["EXACT_FIT_ERROR", "Geometry", "Grid", "Ring", "geometry", "gray_mask", "plane_table"]

# A grid or ring with a smaller `error` may stand in for the points in an exact rate. That error
# grows about 500 times in a rate of 1e-100.
EXACT_FIT_ERROR = 1e-10
_MAX_FIT_ERROR = 1e-5  # admits points that were stored in single precision
_MAX_SVD_DIMENSIONS = 512  # past this, an SVD of M >= D points is slow and seldom drops an axis


class Grid(NamedTuple):
    """The signal at (row, column) is ``origin + (column, row) @ steps``; the steps are orthogonal.

    Signals on a line are one row, whose second step is zero.
    """

    origin: Array  # (2,)
    steps: Array  # (2, 2)
    labels: Array  # (rows, columns): the constellation's index at each position
    error: float  # the greatest distance of a point from its position, over d_min


class Ring(NamedTuple):
    """The signal at position k is ``centre + first exp(2 pi j k / M)``."""

    centre: complex
    first: complex  # from the centre to position 0, so its modulus is the radius
    labels: Array  # (M,): the constellation's index at each position
    error: float  # as in `Grid`


class Geometry(NamedTuple):
    """A constellation in its signal space, the orthonormal frame ``(z - origin) @ basis``.

    What the frame drops is common to all signals and changes no decision. `points` has at least
    two columns; the second is zero for signals on a line. `grid` and `ring` lie in the frame.
    """

    origin: Array  # (D,)
    basis: Array | None  # (D, rank), or None where the axes are kept
    rank: int  # the number of dimensions that the signals' differences span
    points: Array  # (M, max(rank, 2))
    penalties: Array  # ln(max prior / prior): MAP minimises |z - s|^2 + n0 penalty
    grid: Grid | None
    ring: Ring | None


def plane_table(points: Array, penalties: Array) -> Array:
    """Return the (M, 4) rows (-2 x, -2 y, x^2 + y^2, penalty) that `nearest_in_plane` takes."""
    return np.column_stack([-2 * points, np.square(points).sum(axis=1), penalties])


def gray_mask(labels: Array) -> int | None:
    """Return the mask with which positions p and q differ in popcount(x ^ (x >> 1 & mask)) bits.

    Here x = p ^ q, and positions count along the flattened `labels`. Gray and natural labels, on
    each axis and with their bits in any order, have such a mask; others give None.
    """
    flat = labels.reshape(-1) ^ labels.flat[0]
    if len(flat).bit_count() != 1:
        return None
    bits = len(flat).bit_length() - 1
    # Position 2^(b + 1) has two bits set in a Gray code, and one in a natural code.
    mask = sum(1 << bit for bit in range(bits - 1) if int(flat[2 << bit]).bit_count() == 2)
    # The mask is right if each label is its position's code word with the bits permuted.
    positions = np.arange(len(flat))
    label_of_code = flat[np.argsort(positions ^ (positions >> 1 & mask))]
    label_of_bit = label_of_code[1 << np.arange(bits)]
    if (np.bitwise_count(label_of_bit) != 1).any():
        return None
    code_bits = positions[:, None] >> np.arange(bits) & 1
    return mask if (code_bits @ label_of_bit == label_of_code).all() else None


@cached_per_constellation
def geometry(c: Constellation) -> Geometry:
    """Reduce `c` to its signal space, and fit a grid and a ring to it there."""
    origin = (c.coordinates.min(axis=0) + c.coordinates.max(axis=0)) / 2
    basis = _spanning_basis(c)
    points = c.coordinates - origin if basis is None else (c.coordinates - origin) @ basis
    rank = points.shape[1]
    if rank == 1:
        points = np.column_stack([points, np.zeros(len(c))])
    penalties = np.zeros(len(c)) if c.equiprobable else np.log(c.priors.max()) - np.log(c.priors)
    if has_coincident_points(c):  # BLAS may have rounded equal rows apart
        return Geometry(origin, basis, rank, points[first_equal_rows(c)], penalties, None, None)
    grid = _fit_grid(points, c.min_distance) if rank <= 2 else None
    ring = _fit_ring(points, c.min_distance) if rank == 2 else None
    return Geometry(origin, basis, rank, points, penalties, grid, ring)


def _spanning_basis(c: Constellation) -> Array | None:
    """Return orthonormal columns that span the signals' differences, or None to keep the axes."""
    from fastinfer._numerics.linalg import svd  # here, so that the command line starts quickly

    size, dimensions = c.coordinates.shape
    if dimensions == 1 or _MAX_SVD_DIMENSIONS < dimensions <= size:
        return None
    differences = c.coordinates[1:] - c.coordinates[0]
    varying = differences.any(axis=0)
    _, singular_values, directions = svd(differences[:, varying])
    # A direction this thin changes no squared distance in its first 14 digits.
    rank = int(np.count_nonzero(singular_values > 1e-7 * spacing(c)))
    if rank == dimensions:
        return None
    basis = np.zeros((dimensions, rank))
    basis[varying] = np.eye(rank) if rank == varying.sum() else directions[:rank].T
    return basis


def _fit_grid(points: Array, min_distance: float) -> Grid | None:
    """Return the full rectangular grid that the (M, 2) points form, if they form one."""
    # In a grid, the nearest neighbour of any point lies along an axis.
    differences = points[1:] - points[0]
    dx, dy = differences[np.hypot(*differences.T).argmin()]
    if dx == dy == 0:  # so close, beside the others' extent, that centring has merged them
        return None
    # Quarter turns of that direction give the same grid: take the one closest to the x axis.
    x, y = max((dx, dy), (dy, -dx), (-dx, -dy), (-dy, dx))
    axes = np.array([[x, y], [-y, x]]) / np.hypot(x, y)
    aligned = points @ axes.T

    is_new_level = np.diff(np.sort(aligned, axis=0), axis=0) > min_distance / 2
    levels = 1 + np.count_nonzero(is_new_level, axis=0)  # (columns, rows)
    if levels.prod() != len(points):
        return None
    corner = aligned.min(axis=0)
    pitch = np.where(levels > 1, np.ptp(aligned, axis=0) / np.maximum(levels - 1, 1), 0)
    positions = np.rint((aligned - corner) / np.where(levels > 1, pitch, np.inf))
    error = float(np.abs(corner + positions * pitch - aligned).max() / min_distance)
    if error > _MAX_FIT_ERROR:
        return None
    columns, rows = levels
    labels = np.argsort(positions @ [1, columns]).reshape(rows, columns)
    return Grid(corner @ axes, pitch[:, None] * axes, labels, error)


def _fit_ring(points: Array, min_distance: float) -> Ring | None:
    """Return the regular polygon that the (M, 2) points form, if they form one."""
    z = points @ [1, 1j]
    centre = z.mean()
    first = z[0] - centre
    turns = np.angle((z - centre) * first.conjugate()) / (2 * np.pi)
    labels = np.argsort(np.rint(turns * len(z)) % len(z))
    ideal = centre + first * np.exp(2j * np.pi * np.arange(len(z)) / len(z))
    error = float(np.abs(z[labels] - ideal).max() / min_distance)
    return Ring(complex(centre), complex(first), labels, error) if error <= _MAX_FIT_ERROR else None

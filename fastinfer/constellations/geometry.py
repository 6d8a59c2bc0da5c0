"""The structure that fast paths use, found in the points themselves: span, grid and ring."""

import functools
from typing import NamedTuple

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer.constellations.constellation import Constellation, remembered

EXACT_SHAPE = 1e-10  # an error in the points grows about 500 times in a rate of 1e-100
_LOOSEST = 1e-5  # admits points that were stored in single precision
_LARGEST_FACTORISATION = 512


class Grid(NamedTuple):
    """The signal at (row, column) is ``origin + (column, row) @ steps``; the steps are orthogonal.

    Signals on a line are one row, whose second step is zero.
    """

    origin: Array  # (2,)
    steps: Array  # (2, 2)
    labels: Array  # (rows, columns): the constellation's index at each position
    error: float  # how far a point is from its position at most, over d_min


class Ring(NamedTuple):
    """The signal at position k is ``centre + first exp(2 pi j k / M)``."""

    centre: complex
    first: complex
    labels: Array  # (M,)
    error: float


class Geometry(NamedTuple):
    """A constellation in the frame ``(z - origin) @ basis``, which keeps distances and noise.

    What the frame drops is common to all signals and changes no decision. `points` has at least
    two columns; the second is zero for signals on a line. `grid` and `ring` lie in the frame.
    """

    origin: Array  # (D,)
    basis: Array | None  # (D, rank), or None where the axes are kept
    rank: int
    points: Array  # (M, max(rank, 2))
    penalties: Array  # ln(max prior / prior): MAP minimises |z - s|^2 + n0 penalty
    grid: Grid | None
    ring: Ring | None


def plane_table(points: Array, penalties: Array) -> Array:
    """Return the table that `nearest_in_plane` takes."""
    return np.column_stack([-2 * points, np.square(points).sum(axis=1), penalties])


def gray_mask(labels: Array) -> int | None:
    """Return the mask with which positions p and q differ in popcount(x ^ (x >> 1 & mask)) bits.

    Here x = p ^ q, and positions count along the flattened `labels`. Gray and natural labels, on
    each axis and with their bits in any order, have such a mask; others give None.
    """
    flat = labels.reshape(-1) ^ labels.flat[0]
    if len(flat).bit_count() != 1:
        return None
    width = len(flat).bit_length() - 1
    mask = sum(1 << bit for bit in range(width - 1) if int(flat[2 << bit]).bit_count() == 2)
    positions = np.arange(len(flat))
    by_code = flat[np.argsort(positions ^ (positions >> 1 & mask))]
    images = by_code[1 << np.arange(width)]
    permuted = (positions[:, None] >> np.arange(width) & 1) @ images
    return mask if (np.bitwise_count(images) == 1).all() and (permuted == by_code).all() else None


@remembered
def geometry(c: Constellation) -> Geometry:
    origin = (c.coordinates.min(axis=0) + c.coordinates.max(axis=0)) / 2
    basis = _spanning_basis(c)
    points = c.coordinates - origin if basis is None else (c.coordinates - origin) @ basis
    rank = points.shape[1]
    if rank == 1:
        points = np.column_stack([points, np.zeros(len(c))])
    penalties = np.zeros(len(c)) if c.equiprobable else np.log(c.priors.max()) - np.log(c.priors)
    grid = _find_grid(points, c.min_distance) if rank <= 2 else None
    ring = _find_ring(points, c.min_distance) if rank == 2 else None
    return Geometry(origin, basis, rank, points, penalties, grid, ring)


def _spanning_basis(c: Constellation) -> Array | None:
    size, dimensions = c.coordinates.shape
    if dimensions == 1 or _LARGEST_FACTORISATION < dimensions <= size:
        return None
    gaps = c.coordinates[1:] - c.coordinates[0]
    used = gaps.any(axis=0)
    svd = functools.partial(np.linalg.svd, gaps[:, used], full_matrices=False)
    _, spreads, directions = _parallel.interruptibly(svd, 10 * gaps.size * min(gaps.shape))
    # A direction this thin changes no squared distance in its first 14 digits.
    rank = int(np.count_nonzero(spreads > 1e-7 * c.min_distance))
    if rank == dimensions:
        return None
    basis = np.zeros((dimensions, rank))
    basis[used] = np.eye(rank) if rank == used.sum() else directions[:rank].T
    return basis


def _find_grid(points: Array, min_distance: float) -> Grid | None:
    gaps = points[1:] - points[0]
    nearest = gaps[np.hypot(*gaps.T).argmin()]
    if not nearest.any():  # so close, beside the others' extent, that centring has merged them
        return None
    # Quarter turns of that direction give the same grid: take the one closest to the x axis.
    x, y = max(
        (sign * d for sign in (1, -1) for d in (nearest, nearest[::-1] * [1, -1])), key=tuple
    )
    axes = np.array([[x, y], [-y, x]]) / np.hypot(x, y)
    aligned = points @ axes.T
    counts = 1 + np.count_nonzero(np.diff(np.sort(aligned, axis=0), axis=0) > min_distance / 2, 0)
    if counts.prod() != len(points):
        return None
    corner = aligned.min(axis=0)
    spacing = np.where(counts > 1, np.ptp(aligned, axis=0) / np.maximum(counts - 1, 1), 0)
    places = np.rint((aligned - corner) / np.where(counts > 1, spacing, np.inf))
    error = float(np.abs(corner + places * spacing - aligned).max() / min_distance)
    if error > _LOOSEST:
        return None
    labels = np.argsort(places @ [1, counts[0]]).reshape(counts[::-1])
    return Grid(corner @ axes, spacing[:, None] * axes, labels, error)


def _find_ring(points: Array, min_distance: float) -> Ring | None:
    z = points @ [1, 1j]
    centre = z.mean()
    first = z[0] - centre
    turns = np.angle((z - centre) * first.conjugate()) / (2 * np.pi)
    labels = np.argsort(np.rint(turns * len(z)) % len(z))
    ideal = centre + first * np.exp(2j * np.pi * np.arange(len(z)) / len(z))
    error = float(np.abs(z[labels] - ideal).max() / min_distance)
    return Ring(complex(centre), complex(first), labels, error) if error <= _LOOSEST else None

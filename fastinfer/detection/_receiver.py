"""The tables and shortcuts for one constellation, worked out once."""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.detection import hard
from fastinfer.constellations import Constellation
from fastinfer.constellations._geometry import geometry, plane_table

# Correlating loses (extent / d_min)^2 of the precision; past this, measure from a nearby signal.
_WIDEST = 1e5
_EXACT = 1e-12  # a grid this true is separable
_SMALLEST_RING = 9  # fewer points are as quick to search


class Factor(NamedTuple):
    """Signals that can be judged apart from the rest: all of them, or one axis of a grid."""

    table: Array
    points: Array  # (rows, D): what each row adds to the signal's coordinates
    columns: Array  # the LLR column of each bit of the row number, least significant first


class Shortcut(NamedTuple):
    """A kernel for minimum-distance decisions, with the frame and arguments that it takes."""

    affine: Array
    kernel: Callable[[], Any]
    arguments: tuple[Any, ...]


class Receiver:
    """A constellation in a frame where it is centred and about 1 across: `unit` is that 1.

    A planar receiver reaches its frame by `projection` (where samples have over two coordinates)
    and then `affine`.
    """

    def __init__(self, c: Constellation) -> None:
        self.coordinates = c.coordinates
        self.geometry = shape = geometry(c)
        self.equiprobable = c.equiprobable
        extent = float(np.abs(shape.points).max())
        self.anchored = extent > _WIDEST * c.min_distance
        self.planar = shape.rank <= 2 and not self.anchored
        self.unit = 1.0 if self.anchored else 2.0 ** math.frexp(extent)[1]
        self.points = shape.points / self.unit
        self.table = plane_table(self.points[:, :2], shape.penalties)
        dimensions = self.coordinates.shape[1]
        self.projection = shape.basis if dimensions > 2 else None
        if self.planar:
            basis = np.eye(dimensions) if shape.basis is None else shape.basis
            linear = basis.T if self.projection is None else np.eye(shape.rank)
            self.affine = np.zeros((2, 3))
            self.affine[: shape.rank, : linear.shape[1]] = linear / self.unit
            self.affine[: shape.rank, 2] = -shape.origin @ basis / self.unit

    @functools.cached_property
    def correlator(self) -> tuple[Array, Array]:
        """A and b such that A z + b is |z - s|^2 in the frame, less a term common to all s."""
        origin, basis = self.geometry.origin, self.geometry.basis
        matrix = (self.points if basis is None else self.points @ basis.T) * (-2 / self.unit)
        return matrix, (np.square(self.points).sum(axis=1) - matrix @ origin)[:, None]

    @functools.cached_property
    def unweighted_table(self) -> Array:
        return plane_table(self.points[:, :2], np.zeros(len(self.points)))

    @functools.cached_property
    def shortcut(self) -> Shortcut | None:
        grid, ring = self.geometry.grid, self.geometry.ring
        if self.planar and grid is not None:
            lengths = np.hypot(*grid.steps.T)
            lengths[lengths == 0] = lengths.max()
            affine = self._moved(grid.origin, grid.steps / lengths[:, None] ** 2)
            doubt = 4 * (grid.error + 1e-14) * lengths.max() / lengths.min()
            arguments = np.append(grid.labels, -1), grid.labels.shape[1], doubt
            return Shortcut(affine, hard.on_grid, arguments)
        if self.planar and ring is not None and len(ring.labels) >= _SMALLEST_RING:
            # Near the centre, a point's own error turns a boundary further than the doubt allows.
            least_radius = 8 * (ring.error + 1e-16) * len(ring.labels) / hard.ANGLE_DOUBT
            turn = 1 / ring.first
            rotation = np.array([[turn.real, -turn.imag], [turn.imag, turn.real]])
            affine = self._moved(np.array([ring.centre.real, ring.centre.imag]), rotation)
            if least_radius < 0.5:
                return Shortcut(affine, hard.on_ring, (np.append(ring.labels, -1), least_radius))
        return None

    @functools.cached_property
    def whole(self) -> Factor:
        bits = len(self.table).bit_length() - 1
        return Factor(self.table, self.coordinates, np.arange(bits)[::-1].copy())

    @functools.cached_property
    def factors(self) -> list[Factor]:
        """The two axes of a grid whose priors are a product; otherwise, the whole."""
        grid = self.geometry.grid
        if not self.planar or grid is None or grid.error > _EXACT or len(grid.labels) == 1:
            return [self.whole]
        penalties = self.geometry.penalties[grid.labels]
        if np.abs(penalties - penalties[:1] - penalties[:, :1] + penalties[0, 0]).max() > _EXACT:
            return [self.whole]
        lines = grid.labels[0], grid.labels[:, 0]
        corner = self.coordinates[grid.labels[0, 0]]
        return [
            self._axis(np.sort(line), step / np.hypot(*step), offset)
            for line, step, offset in zip(lines, grid.steps, (0, corner), strict=True)
        ]

    @functools.cached_property
    def bit_factors(self) -> list[Factor]:
        """`factors`, if each bit depends on one of them alone; otherwise, the whole."""
        grid, factors = self.geometry.grid, self.factors
        if grid is None or len(factors) == 1:
            return factors
        labels = grid.labels
        columns = sorted(column for factor in factors for column in factor.columns)
        additive = (labels == labels[:1] ^ labels[:, :1] ^ labels[0, 0]).all()
        return factors if additive and columns == sorted(self.whole.columns) else [self.whole]

    def _axis(self, labels: Array, direction: Array, offset: Array | float) -> Factor:
        levels = np.outer(self.points[labels] @ direction, direction)
        penalties = self.geometry.penalties[labels]
        varying = np.bitwise_or.reduce(labels ^ labels[0])
        columns = self.whole.columns
        return Factor(
            plane_table(levels, penalties - penalties.min()),
            self.coordinates[labels] - offset,
            columns[varying >> np.arange(len(columns)) & 1 == 1],
        )

    def _moved(self, origin: Array, matrix: Array) -> Array:
        """Follow `affine` with a shift and a matrix that are given in the geometry's frame."""
        return np.asarray(matrix @ (self.affine * self.unit - np.outer(origin, [0, 0, 1])))


_known: weakref.WeakKeyDictionary[Constellation, Receiver] = weakref.WeakKeyDictionary()


def receiver(c: Constellation) -> Receiver:
    if (found := _known.get(_checks.instance(c, "c", Constellation))) is None:
        found = _known[c] = Receiver(c)
    return found

"""The tables and shortcuts for one constellation, worked out once."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.detection import hard, soft
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import remembered
from fastinfer.constellations.geometry import Grid, geometry, plane_table

# Correlating loses (extent / d_min)^2 of the precision; past this, measure from a nearby signal.
_WIDEST = 1e5
_EXACT = 1e-12  # a grid this true is separable


class Factors(NamedTuple):
    """Sets of signals that can be judged apart: just one, or the two axes of a grid."""

    table: Array  # the rows of each factor in turn
    stops: Array  # where each factor's rows end
    ladders: Array  # each factor's rows by level; empty unless the levels are evenly spaced
    points: Array  # what each row adds to the signal's coordinates
    columns: Array  # the LLR column of each bit of each factor, the least significant first


class Shortcut(NamedTuple):
    """What the kernel for minimum-distance decisions on a grid or a ring takes."""

    ring: bool
    layout: Array


class Receiver:
    """A constellation in a frame where it is centred and about 1 across: `unit` is that 1.

    A planar receiver reaches its frame by `projection` (where samples have over two coordinates)
    and then `affine`. Others multiply samples by `correlator`, unless they are `anchored`.
    """

    def __init__(self, c: Constellation) -> None:
        self.coordinates = c.coordinates
        self.geometry = shape = geometry(c)
        self.equiprobable = c.equiprobable
        self.complex = c.points.dtype.kind == "c"
        self.width = c.points.size // len(c)  # the numbers in a sample, real or complex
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
        elif self.anchored:
            self.table[:, 2] = 0
        else:
            signals = self.points if shape.basis is None else self.points @ shape.basis.T
            self.correlator = np.ascontiguousarray(signals.T * (-2 / self.unit))
            self.table[:, 2] = np.square(self.points).sum(axis=1) - shape.origin @ self.correlator
        self.unweighted_table = self.table * [1, 1, 1, 0]

    @functools.cached_property
    def shortcut(self) -> Shortcut | None:
        grid, ring = self.geometry.grid, self.geometry.ring
        if self.planar and grid is not None:
            lengths = np.hypot(*grid.steps.T)
            lengths[lengths == 0] = lengths.max()
            affine = self._moved(grid.origin, grid.steps / lengths[:, None] ** 2)
            doubt = 4 * (grid.error + 1e-14) * lengths.max() / lengths.min()
            return Shortcut(False, hard.layout(affine, doubt, grid.labels))
        if self.planar and ring is not None:
            # Near the centre, a point's own error turns a boundary further than the doubt allows.
            least_radius = 8 * (ring.error + 1e-16) * len(ring.labels) / hard.ANGLE_DOUBT
            turn = 1 / ring.first
            rotation = np.array([[turn.real, -turn.imag], [turn.imag, turn.real]])
            affine = self._moved(np.array([ring.centre.real, ring.centre.imag]), rotation)
            if least_radius < 0.5:
                return Shortcut(True, hard.layout(affine, least_radius, ring.labels[None]))
        return None

    @functools.cached_property
    def whole(self) -> Factors:
        size = len(self.table)
        columns = np.arange(size.bit_length() - 1)[::-1].copy()
        grid = self._exact_grid()
        ladder = self._ladders([] if grid is None or len(grid.labels) > 1 else [grid.labels[0]])
        return Factors(self.table, np.array([size]), ladder, self.coordinates, columns)

    @functools.cached_property
    def factors(self) -> Factors:
        """The two axes of a grid whose priors are a product; otherwise, the whole."""
        grid = self._exact_grid()
        if grid is None or len(grid.labels) == 1:
            return self.whole
        penalties = self.geometry.penalties[grid.labels]
        if np.abs(penalties - penalties[:1] - penalties[:, :1] + penalties[0, 0]).max() > _EXACT:
            return self.whole
        lines = np.sort(grid.labels[0]), np.sort(grid.labels[:, 0])
        tables, columns = zip(*map(self._axis, lines, grid.steps), strict=True)
        corner = self.coordinates[grid.labels[0, 0]]
        points = np.vstack([self.coordinates[lines[0]], self.coordinates[lines[1]] - corner])
        stops = np.cumsum([len(line) for line in lines])
        ladders = self._ladders([grid.labels[0], grid.labels[:, 0]])
        return Factors(np.vstack(tables), stops, ladders, points, np.concatenate(columns))

    @functools.cached_property
    def bit_factors(self) -> Factors:
        """`factors`, if each bit depends on one of them alone; otherwise, the whole."""
        grid = self.geometry.grid
        if grid is None or sorted(self.factors.columns) != sorted(self.whole.columns):
            return self.whole
        labels = grid.labels
        additive = (labels == labels[:1] ^ labels[:, :1] ^ labels[0, 0]).all()
        return self.factors if additive else self.whole

    @functools.cached_property
    def bit_lines(self) -> Array | None:
        """What `linear.llrs` takes, if the signals lie in a plane and each bit is a factor."""
        table, stops, _, _, columns = self.bit_factors
        if not self.planar or len(stops) < len(columns):
            return None
        lines = (table[::2] - table[1::2])[columns.argsort()]
        lines[:, :3] = lines[:, :2] @ self.affine + np.outer(lines[:, 2], [0, 0, 1])
        return lines

    def _exact_grid(self) -> Grid | None:
        grid = self.geometry.grid
        return grid if self.planar and grid is not None and grid.error <= _EXACT else None

    def _ladders(self, lines: list[Array]) -> Array:
        odd = any(len(line) % 2 for line in lines)
        if odd or not lines or self.geometry.penalties.max() > soft.WIDEST_PRIORS:
            return np.empty(0, np.int64)
        return np.concatenate([line.argsort().argsort() for line in lines])

    def _axis(self, labels: Array, step: Array) -> tuple[Array, Array]:
        """Return the table of the levels along `step`, and the columns of the bits that vary."""
        direction = step / np.hypot(*step)
        levels = np.outer(self.points[labels] @ direction, direction)
        penalties, columns = self.geometry.penalties[labels], self.whole.columns
        varying = np.bitwise_or.reduce(labels ^ labels[0]) >> np.arange(len(columns)) & 1
        return plane_table(levels, penalties - penalties.min()), columns[varying == 1]

    def _moved(self, origin: Array, matrix: Array) -> Array:
        """Follow `affine` with a shift and a matrix that are given in the geometry's frame."""
        return np.asarray(matrix @ (self.affine * self.unit - np.outer(origin, [0, 0, 1])))


receiver_of = remembered(Receiver)

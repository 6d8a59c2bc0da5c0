"""The tables that the detection kernels need for one constellation, worked out once."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.detection import slicer
from fastinfer._kernels.detection.posteriors import MAX_PRIOR_SPAN
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import cached_per_constellation, spacing
from fastinfer.constellations.geometry import Grid, Ring, geometry, plane_table

# Correlating loses (extent / d_min)^2 of the precision, so ten of 16 digits at this ratio.
_MAX_SPREAD = 1e5
_SEPARABLE_TOLERANCE = 1e-12  # on a grid's fit and its log-priors, for its axes to be judged apart


class Factors(NamedTuple):
    """Independent sets of signals, whose posteriors multiply: just one, or the axes of a grid."""

    table: Array  # the rows of each factor in turn
    stops: Array  # where each factor's rows end
    level_order: Array  # each factor's rows by level; empty unless the levels are evenly spaced
    points: Array  # what each row adds to the signal's coordinates
    columns: Array  # the LLR column of each bit of each factor, the least significant first


class Slicer(NamedTuple):
    """A grid or a ring, as the kernel `slice_samples` takes it."""

    ring: bool
    parameters: tuple[Any, ...]


class Receiver:
    """A constellation in a frame where it is centred and about 1 across; `unit` is that length.

    Samples become the kernels' statistics in one of three ways:

    - If `planar`, by `projection` (where samples have over two coordinates) and then `affine`.
    - If `widely_spread`, as distances that are measured from the nearest signal.
    - Otherwise by a bank of matched filters, `correlator`.
    """

    def __init__(self, c: Constellation) -> None:
        space = geometry(c)
        self.geometry = space
        self.coordinates = c.coordinates
        self.equiprobable = c.equiprobable
        self.is_complex = c.points.dtype.kind == "c"
        self.width = c.points.size // len(c)  # the numbers in a sample, real or complex

        extent = float(np.abs(space.points).max())
        self.widely_spread = extent > _MAX_SPREAD * spacing(c)
        self.planar = space.rank <= 2 and not self.widely_spread
        # A power of two, so that scaling by it is exact.
        self.unit = 1.0 if self.widely_spread else 2.0 ** math.frexp(extent)[1]
        self.points = space.points / self.unit
        self.table = plane_table(self.points[:, :2], space.penalties)

        dimensions = self.coordinates.shape[1]
        self.projection = space.basis if dimensions > 2 else None
        if self.planar:
            basis = np.eye(dimensions) if space.basis is None else space.basis
            linear = basis.T if self.projection is None else np.eye(space.rank)
            self.affine = np.zeros((2, 3))
            self.affine[: space.rank, : linear.shape[1]] = linear / self.unit
            self.affine[: space.rank, 2] = -space.origin @ basis / self.unit
        elif self.widely_spread:
            self.table[:, 2] = 0  # the statistics are whole distances already
        else:
            signals = self.points if space.basis is None else self.points @ space.basis.T
            self.correlator = np.ascontiguousarray(signals.T * (-2 / self.unit))
            self.table[:, 2] = np.square(self.points).sum(axis=1) - space.origin @ self.correlator
        self.ml_table = self.table * [1, 1, 1, 0]  # without the priors' penalties

    @functools.cached_property
    def slicer(self) -> Slicer | None:
        """How to make minimum-distance decisions by rounding, if the shape allows."""
        if self.planar and self.geometry.grid is not None:
            return self._grid_slicer(self.geometry.grid)
        if self.planar and self.geometry.ring is not None:
            return self._ring_slicer(self.geometry.ring)
        return None

    @functools.cached_property
    def single_factor(self) -> Factors:
        """The whole constellation as one factor."""
        size = len(self.table)
        columns = np.arange(size.bit_length() - 1)[::-1].copy()
        grid = self._exact_grid()
        lines = [grid.labels[0]] if grid is not None and len(grid.labels) == 1 else []
        level_order = self._level_order(lines)
        return Factors(self.table, np.array([size]), level_order, self.coordinates, columns)

    @functools.cached_property
    def symbol_factors(self) -> Factors:
        """The two axes of a grid whose priors are a product; otherwise, `single_factor`."""
        grid = self._exact_grid()
        if grid is None or len(grid.labels) == 1:
            return self.single_factor
        penalties = self.geometry.penalties[grid.labels]
        interaction = penalties - penalties[:1] - penalties[:, :1] + penalties[0, 0]
        if np.abs(interaction).max() > _SEPARABLE_TOLERANCE:
            return self.single_factor
        x_labels, y_labels = np.sort(grid.labels[0]), np.sort(grid.labels[:, 0])
        x_table, x_columns = self._axis_factor(x_labels, grid.steps[0])
        y_table, y_columns = self._axis_factor(y_labels, grid.steps[1])
        corner = self.coordinates[grid.labels[0, 0]]  # on both axes, and to be counted once
        return Factors(
            table=np.vstack([x_table, y_table]),
            stops=np.cumsum([len(x_labels), len(y_labels)]),
            level_order=self._level_order([grid.labels[0], grid.labels[:, 0]]),
            points=np.vstack([self.coordinates[x_labels], self.coordinates[y_labels] - corner]),
            columns=np.concatenate([x_columns, y_columns]),
        )

    @functools.cached_property
    def bit_factors(self) -> Factors:
        """`symbol_factors` if each bit depends on one of them alone; otherwise, `single_factor`."""
        grid = self.geometry.grid
        each_bit_once = sorted(self.symbol_factors.columns) == sorted(self.single_factor.columns)
        if grid is None or not each_bit_once:
            return self.single_factor
        labels = grid.labels
        separable = (labels == labels[:1] ^ labels[:, :1] ^ labels[0, 0]).all()
        return self.symbol_factors if separable else self.single_factor

    @functools.cached_property
    def linear_llr_coefficients(self) -> Array | None:
        """What the kernel in `linear_llr` takes, if each bit is a factor of two planar signals."""
        factors = self.bit_factors
        if not self.planar or len(factors.stops) < len(factors.columns):
            return None
        zero_less_one = factors.table[::2] - factors.table[1::2]
        rows: Array = zero_less_one[factors.columns.argsort()]
        # Fold in `affine`, so that the coefficients apply to the samples as they come.
        rows[:, :3] = rows[:, :2] @ self.affine + np.outer(rows[:, 2], [0, 0, 1])
        return rows

    def _grid_slicer(self, grid: Grid) -> Slicer:
        spacings = np.hypot(*grid.steps.T)
        spacings[spacings == 0] = spacings.max()  # a line has no second step
        affine = self._composed(grid.origin, grid.steps / spacings[:, None] ** 2)
        tolerance = 4 * (grid.error + 1e-14) * spacings.max() / spacings.min()
        return Slicer(False, slicer.parameters(affine, tolerance, grid.labels))

    def _ring_slicer(self, ring: Ring) -> Slicer | None:
        # Near the centre, a point's own error turns a boundary by more than the angle's tolerance.
        min_radius = 8 * (ring.error + 1e-16) * len(ring.labels) / slicer.ANGLE_TOLERANCE
        if min_radius >= 0.5:  # too many samples would be left undecided
            return None
        inverse = 1 / ring.first
        rotation = np.array([[inverse.real, -inverse.imag], [inverse.imag, inverse.real]])
        affine = self._composed(np.array([ring.centre.real, ring.centre.imag]), rotation)
        return Slicer(True, slicer.parameters(affine, min_radius, ring.labels[None]))

    def _composed(self, origin: Array, matrix: Array) -> Array:
        """Return the affine map from a sample to ``matrix @ (u - origin)``, u in signal space."""
        return np.asarray(matrix @ (self.affine * self.unit - np.outer(origin, [0, 0, 1])))

    def _exact_grid(self) -> Grid | None:
        grid = self.geometry.grid
        if self.planar and grid is not None and grid.error <= _SEPARABLE_TOLERANCE:
            return grid
        return None

    def _level_order(self, lines: list[Array]) -> Array:
        """Rank the labels along each line, or return nothing if the recurrence cannot be used."""
        any_odd = any(len(line) % 2 for line in lines)
        if any_odd or not lines or self.geometry.penalties.max() > MAX_PRIOR_SPAN:
            return np.empty(0, np.int64)
        return np.concatenate([line.argsort().argsort() for line in lines])

    def _axis_factor(self, labels: Array, step: Array) -> tuple[Array, Array]:
        """Return the table of the levels along `step`, and the columns of the bits that vary."""
        direction = step / np.hypot(*step)
        levels = np.outer(self.points[labels] @ direction, direction)
        penalties = self.geometry.penalties[labels]
        columns = self.single_factor.columns
        varying_bits = np.bitwise_or.reduce(labels ^ labels[0])
        varies = varying_bits >> np.arange(len(columns)) & 1 == 1
        return plane_table(levels, penalties - penalties.min()), columns[varies]


receiver_of = cached_per_constellation(Receiver)

"""Describe a constellation to the direct kernels, in the fastest form that is accurate."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.montecarlo import slicers, sources
from fastinfer._kernels.montecarlo.parameters import LinkParameters
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import decided_rows, spacing
from fastinfer.constellations.geometry import geometry, gray_mask, plane_table

# Noise beyond these multiples of d_min gives the same counts, and float32 cannot hold its square.
_MIN_SIGMA, _MAX_SIGMA = 1e-13, 1e13
_MAX_FLOAT64_SIGMA = 1e25  # for the slicer in double precision, whose points may spread over 1e13
_BOUNDARY_ERROR = 1e-3  # in sigmas: how far float32 rounding may move a decision boundary
_MIN_ERRING_SIGMA = 0.05  # an error needs d_min / 2, which is past the reach of weaker noise
_ALIAS_BITS = 48


class Slicer(NamedTuple):
    """A function of `slicers`, with its parameters at one SNR."""

    function: Callable[..., Any]
    parameters: LinkParameters
    # A model of a symbol's cost on a CPU. It steers method="auto", and so seeded results.
    nanoseconds: float
    scratch_per_lane: int = 0  # in items


class SignalTables:
    """What all SNRs of one constellation share. Lengths are in units of its `spacing`."""

    def __init__(self, c: Constellation, rule: str) -> None:
        self._c = c
        self._shape = geometry(c)
        self._penalties = self._shape.penalties * (rule == "map")
        self.min_distance = c.min_distance
        self._unit = spacing(c)
        self._is_never_decided = decided_rows(c, rule == "map") != np.arange(len(c))
        self.max_penalty = float(self._penalties.max())
        self.label_bits = (len(c) - 1).bit_length()
        uniform = sources.by_bits if c.bits_per_symbol else sources.by_scaling
        self.source = uniform if c.equiprobable else sources.by_priors

    def planar_error_bound(self, sigma: float) -> float:
        """Bound the chance that noise in the plane reaches a boundary r away: exp(-r^2 / 2)."""
        if not self.min_distance:
            return 1.0
        sigma /= self._unit
        clearance = 1 / (2 * sigma) - sigma * self.max_penalty  # in sigmas
        # Leave a margin for the kernel's rounding. Its noise never reaches 10 sigma.
        radius = min(0.99 * clearance - 20 * _BOUNDARY_ERROR, 10)
        return math.exp(-(max(radius, 0) ** 2) / 2)

    @property
    def dimensions(self) -> int:
        """The number of coordinates to which a slicer adds noise."""
        return int(self._points.shape[1])

    def slicer_at(self, sigma: float, *, fading: bool = False, believed: float = 1.0) -> Slicer:
        """Choose the slicer for noise of `sigma`, in the constellation's own unit.

        The MAP rule takes the noise's variance to be `believed` times what it is.
        """
        penalties = believed * self._penalties
        unclipped = sigma / self._unit
        sigma = min(max(unclipped, _MIN_SIGMA), _MAX_SIGMA)
        if regular := self._regular_slicer:
            parameters = regular.parameters._replace(
                sigma=np.float32(sigma * float(regular.parameters.sigma)),
                row_sigma=np.float32(sigma * float(regular.parameters.row_sigma)),
            )
            return regular._replace(parameters=parameters)
        points = self._points
        size, dimensions = points.shape
        energies = np.square(points).sum(axis=1)
        float32_error = 2.0**-24 * energies.max()
        if float32_error > _BOUNDARY_ERROR * max(sigma, _MIN_ERRING_SIGMA):
            parameters = self.in_row_order._replace(
                sigma=np.float32(min(max(unclipped, sigma), _MAX_FLOAT64_SIGMA)),
                points=points.reshape(-1),
                penalties=np.where(self._is_never_decided, np.inf, penalties),
            )
            nanoseconds = 1 + (0.05 * size + 1) * dimensions
            return Slicer(slicers.in_float64, parameters, nanoseconds, 2 * dimensions)
        table = plane_table(points[:, :2], 2 * sigma**2 * penalties)
        # Under fading the priors' term, in column 3, changes with the gain and is added later.
        table[:, 2] = energies if fading else energies + table[:, 3]
        table[self._is_never_decided, 2] = np.inf
        parameters = self.in_row_order._replace(
            sigma=np.float32(sigma),
            metric_table=table.astype(np.float32),
            packed_points=self._packed_points,
        )
        if dimensions == 2:
            return Slicer(slicers.in_plane, parameters, 1 + 0.03 * size)
        parameters = parameters._replace(sparse_terms=self._sparse_terms)
        padded_dimensions = 2 * len(self._packed_points) // size
        return Slicer(slicers.in_space, parameters, _cost_in_space(points), padded_dimensions)

    @functools.cached_property
    def in_row_order(self) -> LinkParameters:
        """The source's parameters, where a position is a row of the constellation."""
        return self._in_order(np.arange(len(self._c)))

    def _in_order(self, rows: Array) -> LinkParameters:
        """Return the source's parameters, where position p stands for ``rows[p]``."""
        slots = 1 << self.label_bits
        parameters = LinkParameters(size=np.uint32(len(rows)), position_mask=np.uint32(slots - 1))
        if self._c.equiprobable:
            return parameters
        priors = np.pad(self._c.priors[rows], (0, slots - len(rows)))
        return parameters._replace(aliases=alias_table(priors))

    @functools.cached_property
    def _regular_slicer(self) -> Slicer | None:
        """The slicer of a grid or a ring at sigma = 1, if the points are one."""
        grid, ring, d_min = self._shape.grid, self._shape.ring, self._unit
        if self._penalties.any():
            return None
        if grid and self._c.bits_per_symbol:
            spacings = np.hypot(*grid.steps.T)
            spacings[spacings == 0] = np.inf  # PAM has one row, which no noise can leave
            column_sigma, row_sigma = (d_min / spacings).astype(np.float32)
            column_bits = grid.labels.shape[1].bit_length() - 1
            parameters = self.labelled(grid.labels)._replace(
                sigma=column_sigma, row_sigma=row_sigma, column_bits=np.uint32(column_bits)
            )
            return Slicer(slicers.on_grid, parameters, 0.7)
        if ring:
            sigma = np.float32(d_min / abs(ring.first))
            return Slicer(slicers.on_ring, self.labelled(ring.labels)._replace(sigma=sigma), 0.9)
        return None

    def labelled(self, labels: Array) -> LinkParameters:
        """Return the source's parameters and the bits, for the rows at each position."""
        parameters = self._in_order(labels.reshape(-1))
        mask = gray_mask(labels) if self._c.bits_per_symbol else 0
        if mask is None:
            return parameters._replace(labels=labels.reshape(-1).astype(np.uint32))
        return parameters._replace(gray_mask=np.uint32(mask))

    @functools.cached_property
    def _points(self) -> Array:
        points = self._shape.points
        if self._shape.rank > 2:
            # Rotating to fewer dimensions may fill in more zeros than it saves.
            unrotated = self._c.coordinates - np.median(self._c.coordinates, axis=0)
            points = min(points, unrotated, key=_cost_in_space)
        return points / self._unit

    @functools.cached_property
    def _packed_points(self) -> Array:
        dimensions = self._points.shape[1]
        padding = -dimensions % 4 if dimensions > 2 else 0
        padded = np.pad(self._points, ((0, 0), (0, padding)))
        return padded.astype(np.float32, order="C").view(np.uint64).reshape(-1)

    @functools.cached_property
    def _sparse_terms(self) -> Array:
        """The nonzero coordinates, laid out as `slicers.in_space` describes."""
        rows, axes = np.nonzero(self._points)
        weights = (-2 * self._points[rows, axes]).astype(np.float32).view(np.uint32)
        counts = np.bincount(rows, minlength=len(self._points))
        terms = np.column_stack([axes.astype(np.uint32), weights]).reshape(-1)
        return np.insert(terms, 2 * (counts.cumsum() - counts), counts)


def _cost_in_space(points: Array) -> float:
    """Model the nanoseconds of `slicers.in_space`: the noise, the comparisons and the terms."""
    return float(1 + 0.5 * points.shape[1] + 0.03 * len(points) + 0.015 * np.count_nonzero(points))


def alias_table(priors: Array) -> Array:
    """Build the table of the alias method (Walker, 1977), in whole numbers.

    An entry holds the chance of keeping its slot in its top 48 bits, and the alias in the low 16.
    """
    full = 1 << _ALIAS_BITS
    mass = [round(prior * len(priors) * full) for prior in priors.tolist()]
    mass[int(priors.argmax())] += len(priors) * full - sum(mass)  # absorbs the rounding
    entries = list(range(len(priors)))  # a slot that ends up full is its own alias
    underfull = [slot for slot in entries if mass[slot] < full]
    overfull = [slot for slot in entries if mass[slot] > full]
    while underfull:
        slot, donor = underfull.pop(), overfull.pop()
        entries[slot] = mass[slot] << 16 | donor
        mass[donor] -= full - mass[slot]
        if mass[donor] < full:
            underfull.append(donor)
        elif mass[donor] > full:
            overfull.append(donor)
    return np.array(entries, np.uint64)

"""Describe a constellation to the direct kernel, in the fastest form that is accurate."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.montecarlo import link as sources
from fastinfer._kernels.montecarlo import rules
from fastinfer._kernels.montecarlo.link import Link
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import cached_per_constellation
from fastinfer.constellations.geometry import geometry, gray_mask, plane_table
from fastinfer.montecarlo._channels import Rician

# Noise beyond these multiples of d_min gives the same counts, and float32 cannot hold its square.
_SIGMA_RANGE = 1e-13, 1e13
_WIDEST_SIGMA = 1e25  # for the rule in double precision, whose points may spread over 1e13
_BOUNDARY_ERROR = 1e-3  # in sigmas: how far float32 rounding may move a decision boundary
_ALIAS_BITS = 48


class Setup(NamedTuple):
    rule: Callable[..., Any]
    link: Link
    nanoseconds: float  # a model of what a symbol costs on a CPU
    lane_scratch: int = 0


class Links:
    """What all SNR points of one constellation share. Lengths are in units of d_min."""

    def __init__(self, c: Constellation, rule: str, fading: Rician | None) -> None:
        self.fading, self._c, self._shape = fading, c, geometry(c)
        self._penalties = self._shape.penalties * (rule == "map")
        self.bits = (len(c) - 1).bit_length()
        uniform = sources.by_bits if c.bits_per_symbol else sources.by_scaling
        self.source = uniform if c.equiprobable else sources.by_priors

    def risky_share(self, sigma: float) -> float:
        """Bound the chance that noise in the plane is long enough to reach a decision boundary."""
        sigma /= self._c.min_distance
        clearance = 1 / (2 * sigma) - sigma * self._penalties.max()  # in sigmas
        safe = min(0.99 * clearance - 20 * _BOUNDARY_ERROR, 10)  # whatever the rounding
        return math.exp(-(max(safe, 0) ** 2) / 2)

    def setup(self, sigma: float) -> Setup:
        unclipped = sigma / self._c.min_distance
        sigma = min(max(unclipped, _SIGMA_RANGE[0]), _SIGMA_RANGE[1])
        if self._regular:
            link = self._regular.link
            across, up = (np.float32(sigma * float(x)) for x in (link.sigma, link.row_sigma))
            return self._regular._replace(link=link._replace(sigma=across, row_sigma=up))
        points, link = self._points, self.by_row._replace(sigma=np.float32(sigma))
        size, dimensions = points.shape
        table = plane_table(points[:, :2], 2 * sigma**2 * self._penalties)
        table[:, 2] = energies = np.square(points).sum(axis=1)
        # Errors need a deviation of d_min / 2, so weaker noise than this makes none to misjudge.
        if 2.0**-24 * energies.max() > _BOUNDARY_ERROR * max(sigma, 0.05):
            wide = np.float32(min(max(unclipped, sigma), _WIDEST_SIGMA))
            link = link._replace(sigma=wide, points=points.reshape(-1), penalties=self._penalties)
            return Setup(rules.anywhere, link, 1 + (0.05 * size + 1) * dimensions, 2 * dimensions)
        if not self.fading:
            table[:, 2] += table[:, 3]
        link = link._replace(table=table.astype(np.float32), places=self._places)
        if dimensions == 2:
            return Setup(rules.in_plane, link, 1 + 0.03 * size)
        link = link._replace(terms=self._terms)
        return Setup(rules.in_space, link, _cost_in_space(points), 2 * len(link.places) // size)

    @functools.cached_property
    def by_row(self) -> Link:
        """The link whose positions are the rows of the constellation."""
        return self._in_order(np.arange(len(self._c)))

    def _in_order(self, rows: Array) -> Link:
        k = self.fading.k if self.fading else 0.0
        link = Link(
            size=np.uint32(len(rows)),
            position_mask=np.uint32((1 << self.bits) - 1),
            line_of_sight=np.float32(math.sqrt(k / (k + 1))),
            scatter=np.float32(math.sqrt(0.5 / (k + 1))),
        )
        if self._c.equiprobable:
            return link
        priors = np.pad(self._c.priors[rows], (0, (1 << self.bits) - len(rows)))
        return link._replace(aliases=alias_table(priors))

    @functools.cached_property
    def _regular(self) -> Setup | None:
        """A grid's or a ring's setup at sigma = 1."""
        grid, ring, unit = self._shape.grid, self._shape.ring, self._c.min_distance
        if self._penalties.any():
            return None
        if grid and self._c.bits_per_symbol:
            spacings = np.hypot(*grid.steps.T)
            across, up = (unit / np.where(spacings > 0, spacings, np.inf)).astype(np.float32)
            width = np.uint32(grid.labels.shape[1].bit_length() - 1)
            link = self._labelled(grid.labels)._replace(
                sigma=across, row_sigma=up, column_bits=width
            )
            return Setup(rules.on_grid, link, 0.7)
        if ring:
            link = self._labelled(ring.labels)._replace(sigma=np.float32(unit / abs(ring.first)))
            return Setup(rules.on_ring, link, 0.9)
        return None

    def _labelled(self, labels: Array) -> Link:
        link = self._in_order(labels.reshape(-1))
        mask = _gray_mask(self._c)
        if mask is None:
            return link._replace(labels=labels.reshape(-1).astype(np.uint32))
        return link._replace(gray_mask=np.uint32(mask))

    @functools.cached_property
    def _points(self) -> Array:
        points = self._shape.points
        if self._shape.rank > 2:
            # Fewer dimensions are not worth the zeros that a rotation fills in.
            unrotated = self._c.coordinates - np.median(self._c.coordinates, axis=0)
            points = min(points, unrotated, key=_cost_in_space)
        return points / self._c.min_distance

    @functools.cached_property
    def _places(self) -> Array:
        dimensions = self._points.shape[1]
        padded = np.pad(self._points, ((0, 0), (0, -dimensions % 4 * (dimensions > 2))))
        return padded.astype(np.float32, order="C").view(np.uint64).reshape(-1)

    @functools.cached_property
    def _terms(self) -> Array:
        rows, axes = np.nonzero(self._points)
        weights = (-2 * self._points[rows, axes]).astype(np.float32).view(np.uint32)
        counts = np.bincount(rows, minlength=len(self._points))
        terms = np.column_stack([axes.astype(np.uint32), weights]).reshape(-1)
        return np.insert(terms, 2 * (counts.cumsum() - counts), counts)


@cached_per_constellation
def _gray_mask(c: Constellation) -> int | None:
    shape = geometry(c)
    regular = shape.grid or shape.ring
    return gray_mask(regular.labels) if regular and c.bits_per_symbol else 0


def _cost_in_space(points: Array) -> float:
    return float(1 + 0.5 * points.shape[1] + 0.03 * len(points) + 0.015 * np.count_nonzero(points))


def alias_table(priors: Array) -> Array:
    """Build Walker's table, in whole numbers: each slot's chance of being kept, then its alias."""
    full = 1 << _ALIAS_BITS
    mass = [round(prior * len(priors) * full) for prior in priors.tolist()]
    mass[int(priors.argmax())] += len(priors) * full - sum(mass)
    entries = list(range(len(priors)))  # a slot that ends up full is its own alias
    short = [slot for slot in entries if mass[slot] < full]
    ample = [slot for slot in entries if mass[slot] > full]
    while short:
        slot, donor = short.pop(), ample.pop()
        entries[slot] = mass[slot] << 16 | donor
        mass[donor] -= full - mass[slot]
        if mass[donor] != full:
            (short if mass[donor] < full else ample).append(donor)
    return np.array(entries, np.uint64)

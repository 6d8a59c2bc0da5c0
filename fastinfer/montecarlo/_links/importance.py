"""Importance sampling over AWGN: the pairs of signals to draw from, and the draws' weights.

The method is ALOE (Owen, Maximov and Chertkov, arXiv:1710.06965); its kernel gives the formula.
"""

import math
import sys
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

import numpy as np
from scipy import special

from fastinfer._checks import Array
from fastinfer._kernels.montecarlo import importance
from fastinfer.constellations import Constellation
from fastinfer.constellations.cells import cells
from fastinfer.constellations.constellation import distance_blocks
from fastinfer.constellations.geometry import Geometry, geometry
from fastinfer.montecarlo._engine.intervals import Estimate
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.montecarlo._engine.tally import Sums, Tally

MAX_POINTS_IN_SPACE = 4096  # above two dimensions, every pair of signals is listed
_WEIGHT_ERROR = 1e-9  # relative; an interval must still cover it
_FULL_WEIGHT = 1 << 64  # the union bound, in the whole-number units of a tally


class Pairs(NamedTuple):
    """Signal i has the neighbours ``neighbours[starts[i] : starts[i + 1]]``, at `distances`."""

    starts: Array
    neighbours: Array
    distances: Array


class Neighbours:
    """The signals that each can be mistaken for, which all SNRs of a constellation share.

    In a plane these are the Voronoi neighbours alone: their half-spaces already make up the whole
    error event, and fewer overlaps mean less variance. In more dimensions they are all the others.
    """

    def __init__(self, c: Constellation, rule: str) -> None:
        self._shape = geometry(c)
        self.points = self._shape.points
        self.priors = c.priors
        self.penalties = self._shape.penalties * (rule == "map")
        self._pairs_at_any_snr: Pairs | None = None

    @property
    def can_be_listed(self) -> bool:
        return self._shape.rank <= 2 or len(self.points) <= MAX_POINTS_IN_SPACE

    def pairs(self, sigma: float) -> Pairs:
        is_planar = self._shape.rank <= 2
        if is_planar and self.penalties.any():  # MAP's cells move with the noise
            return self._planar_pairs(sigma)
        if self._pairs_at_any_snr is None:
            self._pairs_at_any_snr = self._planar_pairs(sigma) if is_planar else self._all_pairs()
        return self._pairs_at_any_snr

    def _all_pairs(self) -> Pairs:
        size = len(self.points)
        is_other = ~np.eye(size, dtype=bool)
        starts = np.arange(size + 1, dtype=np.int32) * (size - 1)
        neighbours = np.broadcast_to(np.arange(size, dtype=np.int32), is_other.shape)[is_other]
        blocks = [block[is_other[rows]] for rows, block in distance_blocks(self.points)]
        return Pairs(starts, neighbours, np.concatenate(blocks))

    def _planar_pairs(self, sigma: float) -> Pairs:
        regular = None if self.penalties.any() else _regular_neighbours(self._shape)
        starts, neighbours = regular or cells(self.points, sigma**2 * self.penalties)[:2]
        gaps = self.points[neighbours] - np.repeat(self.points, np.diff(starts), axis=0)
        return Pairs(starts.astype(np.int32), neighbours.astype(np.int32), np.hypot(*gaps.T))


class ImportanceSampler(Sampler):
    """Draws only errors. A draw that S neighbours beat has 1 / S of the union bound as weight."""

    method = "importance"
    check_interval = 1024
    max_task_trials = 1 << 24

    def __init__(self, signals: Neighbours, key: np.uint64, sigma: float) -> None:
        pairs, penalties = signals.pairs(sigma), signals.penalties
        degrees = np.diff(pairs.starts)
        # A pair's term of the union bound is p_i Q(d / (2 sigma) + sigma ln(p_i / p_j) / d).
        # There may be 16 million pairs, so each step works in place on one array.
        logs = pairs.distances / (-2 * sigma)
        if penalties.any():
            log_odds = penalties[pairs.neighbours] - np.repeat(penalties, degrees)
            logs -= sigma * log_odds / pairs.distances
        special.log_ndtr(logs, out=logs)
        logs += np.repeat(np.log(signals.priors), degrees)
        peak = logs.max()
        logs -= peak
        terms = np.exp(logs, out=logs)
        lower_bound = np.maximum.reduceat(terms, pairs.starts[:-1]).sum()  # each signal's largest
        cumulative = np.cumsum(terms, out=terms)
        self.union_bound = math.exp(peak + math.log(cumulative[-1]))
        self.lower_bound_ratio = float(lower_bound / cumulative[-1])  # over the union bound
        cumulative /= cumulative[-1]
        self._table = importance.PairTable(
            key,
            signals.points.ravel() / sigma,
            penalties,
            pairs.starts,
            pairs.neighbours,
            cumulative,
        )
        self._max_degree = int(degrees.max())
        size, dimensions = signals.points.shape
        self._is_planar = dimensions == 2
        self.full_scale = {"ser": _FULL_WEIGHT, "ber": _FULL_WEIGHT * (size - 1).bit_length()}
        # This model steers method="auto", and so seeded results.
        self.seconds_per_trial = 1e-9 * (60 + (10 + 0.3 * degrees.mean()) * dimensions)

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        counts = np.zeros((len(bounds) - 1, self._max_degree + 1, 3), np.int64)
        importance.compiled(self._is_planar)(self._table, np.array(bounds), counts)
        seen = np.flatnonzero(counts[:, :, 0].any(axis=0))
        weights = [_FULL_WEIGHT // beaten_by for beaten_by in seen.tolist()]
        squared = [weight**2 for weight in weights]

        def sums(values: list[int], squares: list[int]) -> Sums:
            return Sums(
                sum(values), sum(map(mul, values, weights)), sum(map(mul, squares, squared))
            )

        return [
            Tally(sum(draws), {"ser": sums(draws, draws), "ber": sums(bits, bit_squares)})
            for draws, bits, bit_squares in counts[:, seen].mT.tolist()
        ]

    def rescale(self, estimate: Estimate) -> Estimate:
        return times_weight(estimate, self.union_bound)


def times_weight(estimate: Estimate, weight: float) -> Estimate:
    """Return the rate of which `estimate` is the share of `weight`."""
    value, low, high = (share * weight for share in estimate)
    low *= 1 - _WEIGHT_ERROR
    # A rate too small for a float is still not known to be zero.
    high = max(high * (1 + _WEIGHT_ERROR), sys.float_info.min)
    return Estimate(min(value, 1), min(low, 1), min(high, 1))


def _regular_neighbours(shape: Geometry) -> tuple[Array, Array] | None:
    """Return the `starts` and `neighbours` of a grid or a ring, which need no Voronoi diagram."""
    if shape.grid:
        labels = shape.grid.labels
        one_end = np.concatenate([labels[:, 1:], labels[1:]], axis=None)
        other_end = np.concatenate([labels[:, :-1], labels[:-1]], axis=None)
    elif shape.ring:
        one_end, other_end = shape.ring.labels, np.roll(shape.ring.labels, 1)
    else:
        return None
    sent, neighbours = np.append(one_end, other_end), np.append(other_end, one_end)
    starts = np.append(0, np.bincount(sent).cumsum())
    return starts, neighbours[np.argsort(sent, kind="stable")]

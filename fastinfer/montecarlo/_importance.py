"""Importance sampling over AWGN: the pairs of rivals to draw from, and the weights of the draws."""

import math
import sys
from collections.abc import Sequence

import numpy as np
from scipy import special

from fastinfer._checks import Array
from fastinfer._kernels.montecarlo import importance
from fastinfer.constellations import Constellation
from fastinfer.constellations.cells import cells
from fastinfer.constellations.constellation import distance_blocks
from fastinfer.constellations.geometry import Geometry, geometry
from fastinfer.montecarlo._sampler import Sampler
from fastinfer.montecarlo._tally import Estimate, Tally

MAX_POINTS_IN_SPACE = 4096  # above two dimensions every pair of signals is tabled
_ROUNDING = 1e-9  # the union bound's own error, which an interval must still cover


class ImportanceSampler(Sampler):
    """Draws only errors. A draw that S rivals beat is worth 1 / S of the union bound."""

    method = "importance"
    unit = 1 << 64
    stride = 1024
    most_trials = 1 << 24

    def __init__(self, plan: "ImportancePlan", key: np.uint64, sigma: float) -> None:
        starts, rivals, apart = plan.pairs(sigma)
        degrees = np.diff(starts)
        # There may be 16 million pairs, so one array serves from their margins to their sums.
        logs = apart / (-2 * sigma)
        if plan.penalties.any():
            logs -= sigma * (plan.penalties[rivals] - np.repeat(plan.penalties, degrees)) / apart
        special.log_ndtr(logs, out=logs)
        logs += np.repeat(np.log(plan.priors), degrees)
        peak = logs.max()
        weights = np.exp(np.subtract(logs, peak, out=logs), out=logs)
        likeliest = np.maximum.reduceat(weights, starts[:-1]).sum()
        cumulative = np.cumsum(weights, out=weights)
        self.union_bound = math.exp(peak + math.log(cumulative[-1]))
        self.lower_share = float(likeliest / cumulative[-1])
        cumulative /= cumulative[-1]
        self._pairs = importance.Rivalry(
            key, plan.points / sigma, plan.penalties, starts, rivals, cumulative
        )
        self._most_rivals = int(degrees.max())
        self.bits = (len(plan.points) - 1).bit_length()
        self.seconds_a_trial = 1e-9 * (60 + (10 + 0.3 * degrees.mean()) * plan.points.shape[1])

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        counts = np.zeros((len(bounds) - 1, self._most_rivals + 1, 3), np.int64)
        importance.compiled(self._pairs.points.shape[1] == 2)(self._pairs, np.array(bounds), counts)
        tallies = [Tally()] * len(counts)
        for row, beaten_by in np.argwhere(counts[:, :, 0]).tolist():
            draws, bits, squares = counts[row, beaten_by].tolist()
            worth = self.unit // beaten_by
            values = draws * worth, draws * worth**2, bits * worth, squares * worth**2
            tallies[row] = tallies[row].merged(Tally(draws, draws, bits, *values))
        return tallies

    def to_rate(self, estimate: Estimate) -> Estimate:
        value, low, high = (share * self.union_bound for share in estimate)
        # A rate too small for a float is still not known to be zero.
        high = max(high * (1 + _ROUNDING), sys.float_info.min)
        return Estimate(min(value, 1), min(low * (1 - _ROUNDING), 1), min(high, 1))


class ImportancePlan:
    """What all SNR points of one constellation share.

    Only a cell's neighbours count as rivals, where they are known: their half-spaces already make
    up the whole error event, and fewer overlaps mean less variance.
    """

    def __init__(self, c: Constellation, rule: str) -> None:
        self._shape = geometry(c)
        self.points, self.priors = self._shape.points, c.priors
        self.penalties = self._shape.penalties * (rule == "map")
        self._fixed: tuple[Array, Array, Array] | None = None

    @property
    def possible(self) -> bool:
        return self._shape.rank <= 2 or len(self.points) <= MAX_POINTS_IN_SPACE

    def pairs(self, sigma: float) -> tuple[Array, Array, Array]:
        """Return where each signal's rivals start, the rivals, and their distances."""
        if self._fixed:
            return self._fixed
        size = len(self.points)
        if self._shape.rank > 2:
            others = ~np.eye(size, dtype=bool)
            starts = np.arange(size + 1) * (size - 1)
            rivals = np.broadcast_to(np.arange(size, dtype=np.int32), others.shape)[others]
            apart = np.concatenate(
                [block[others[rows]] for rows, block in distance_blocks(self.points)]
            )
        else:
            regular = None if self.penalties.any() else _regular_neighbours(self._shape)
            starts, rivals = regular or cells(self.points, sigma**2 * self.penalties)[:2]
            apart = np.hypot(*(self.points[rivals] - np.repeat(self.points, np.diff(starts), 0)).T)
        pairs = starts.astype(np.int32), rivals.astype(np.int32, copy=False), apart
        if self._shape.rank > 2 or not self.penalties.any():
            self._fixed = pairs
        return pairs


def _regular_neighbours(shape: Geometry) -> tuple[Array, Array] | None:
    if shape.grid:
        labels = shape.grid.labels
        sides = (labels[:, 1:], labels[:, :-1]), (labels[1:], labels[:-1])
        one, other = (np.concatenate(ends, axis=None) for ends in zip(*sides, strict=True))
    elif shape.ring:
        one, other = shape.ring.labels, np.roll(shape.ring.labels, 1)
    else:
        return None
    sent, rivals = np.append(one, other), np.append(other, one)
    return np.append(0, np.bincount(sent).cumsum()), rivals[np.argsort(sent, kind="stable")]

"""What `detect_mimo` and the simulator share: the rules, their limits, and the alphabet."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._fading import MAX_RECEIVE, MAX_TRANSMIT
from fastinfer._kernels.mimo.alphabet import Alphabet
from fastinfer._kernels.mimo.detectors import DETECTORS, SPHERE
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import cached_per_constellation
from fastinfer.constellations.geometry import EXACT_FIT_ERROR, geometry

__all__ = ["RULES", "MimoReceiver", "stoppably"]

R = TypeVar("R")

RULES = tuple(DETECTORS)
MAX_SEARCH_BITS = 64  # an exact search chooses among at most 2^64 vectors
MAX_SURPLUS_BITS = 24  # of which it must try all M^(T - R) that the receiver cannot separate


class _Plane(NamedTuple):
    """A constellation in a frame where its signals are ``mean + unit * points``."""

    mean: complex  # under the priors
    unit: complex  # turns any grid upright, and brings the points within 1 of the origin
    points: Array  # complex, in the constellation's order
    variance: float  # of `points`
    grid_labels: Array | None  # (rows, columns)


@cached_per_constellation
def _plane_of(c: Constellation) -> _Plane:
    dimensions = c.coordinates.shape[1]
    if dimensions > 2:
        raise ValueError(
            f"an antenna sends a real or complex number, but these points have {dimensions} "
            "coordinates"
        )
    signals = c.coordinates @ np.array([1, 1j])[:dimensions]
    mean = complex(c.priors @ signals)
    unit = complex(np.abs(signals - mean).max())
    grid = geometry(c).grid
    labels = grid.labels if grid is not None and grid.error <= EXACT_FIT_ERROR else None
    if labels is not None:
        row = signals[labels[0, -1]] - signals[labels[0, 0]]
        unit *= row / abs(row)
    points = (signals - mean) / unit
    return _Plane(mean, unit, points, float(c.priors @ np.abs(points) ** 2), labels)


class MimoReceiver:
    """One rule, for a constellation that is sent from `transmit` antennas to `receive`."""

    def __init__(self, c: Constellation, rule: str, transmit: int, receive: int) -> None:
        self.plane = _plane_of(c)
        self.detector = DETECTORS[_checks.choice(rule, "rule", RULES)]
        _check_size(len(c), rule, transmit, receive)
        self.uses_priors = rule == "map" and not c.equiprobable
        self._penalties = geometry(c).penalties * self.uses_priors
        self._grid_labels = None if self.uses_priors else self.plane.grid_labels
        # The constellation's index at each position of the alphabet.
        self.labels = np.arange(len(c)) if self._grid_labels is None else self._grid_labels.ravel()
        # The regulariser of MMSE for each unit of N0. Extreme priors may leave no variance.
        self.regulariser = 1 / max(self.plane.variance, 1e-50) if rule in ("mmse", "dfe") else 0.0
        self.searches = self.detector is SPHERE
        self.scanned_points = len(c) if self._grid_labels is None else 0  # for each decision
        # The most work for one vector, roughly. A search may have to try every vector.
        decisions = float(len(c)) ** transmit if self.searches else transmit
        self.operations = decisions * (10 * receive + self.scanned_points)

    def alphabet(self, dtype: DTypeLike) -> Alphabet:
        """Return the points as the kernels take them."""
        points = self.plane.points[self.labels]
        grid = []
        if self._grid_labels is not None:
            rows, columns = self._grid_labels.shape
            first, span = points[0], points[-1] - points[0]
            row_spacing = span.imag / (rows - 1) if rows > 1 else 1
            grid = [first.real, span.real / (columns - 1), columns, first.imag, row_spacing, rows]
        arrays = points.real, points.imag, self._penalties[self.labels], np.reshape(grid, (-1, 3))
        return Alphabet(*(np.array(values, dtype) for values in arrays))


def stoppably(work: Callable[[], R], operations: float, stop: Array) -> R:
    """Return ``work()``, whose kernels watch ``stop[0]``. If it may be long, Ctrl-C sets that."""
    try:
        return _parallel.interruptibly(work, operations)
    except BaseException:
        stop[0] = 1
        raise


def _check_size(size: int, rule: str, transmit: int, receive: int) -> None:
    if not (1 <= transmit <= MAX_TRANSMIT and 1 <= receive <= MAX_RECEIVE):
        raise ValueError(
            f"there must be 1 to {MAX_TRANSMIT} sending and 1 to {MAX_RECEIVE} receiving antennas, "
            f"not {transmit} and {receive}"
        )
    if rule == "zf" and receive < transmit:
        raise ValueError(
            f"zero forcing cannot separate {transmit} sending antennas with {receive} receiving; "
            'use the rule "mmse", "dfe" or "ml"'
        )
    if DETECTORS[rule] is not SPHERE:
        return
    if size**transmit > 2**MAX_SEARCH_BITS:
        raise ValueError(
            f"an exact search takes at most 2^{MAX_SEARCH_BITS} vectors, and {transmit} antennas "
            f'with {size} points give {size}^{transmit}; use the rule "dfe" or "mmse"'
        )
    if size ** (transmit - receive) > 2**MAX_SURPLUS_BITS:
        raise ValueError(
            f"with {transmit} sending and {receive} receiving antennas an exact search tries over "
            f"{size}^{transmit - receive} vectors, and its limit is 2^{MAX_SURPLUS_BITS}; "
            'use the rule "dfe" or "mmse"'
        )

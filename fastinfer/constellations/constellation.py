"""The `Constellation` type, its limits, and the distances between its points."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._stored import State, Stored

__all__ = [
    "MAX_COORDINATES",
    "MAX_POINTS",
    "Constellation",
    "cached_per_constellation",
    "check_size",
    "decided_rows",
    "distance_blocks",
    "first_equal_rows",
    "has_coincident_points",
    "require_distinguishable",
    "settle_ties",
    "spacing",
]

T = TypeVar("T")

MAX_POINTS = 1 << 16
MAX_COORDINATES = 1 << 24
_RESOLUTION = 1e-13  # points closer than this, over the set's extent, differ only by rounding
_MIN_PEAK, _MAX_PEAK = 1e-100, 1e100  # coordinates in this range can be squared at any SNR
_FEW_DIMENSIONS = 8  # up to here, methods that work axis by axis beat a matrix product
_MIN_TREE_POINTS = 513  # with fewer, trying all pairs is quicker than a k-d tree
_CACHED_ATTRIBUTES = "_analyses", "equiprobable", "energy", "entropy", "min_distance"


class Constellation(Stored):
    """A set of M signals, and the probabilities with which they are sent.

    A constellation is immutable, and ``len(c)`` is M.

    Parameters
    ----------
    points : array_like, shape (M,) or (M, D)
        Real or complex signals, at most 65,536. They are never rescaled or reordered. Row i
        carries the bits of i, most significant first. Rows may coincide; a decision then goes to
        the likeliest of them, and to the first in a tie.
    priors : array_like, shape (M,), optional
        Positive probabilities that sum to 1. The default is 1 / M for each signal.

    See Also
    --------
    pam, psk, qam, apsk, orthogonal, biorthogonal, simplex : The named families.

    References
    ----------
    .. [1] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 3.

    Examples
    --------
    >>> from fastinfer.constellations import Constellation
    >>> c = Constellation([-3, -1, 1, 3], priors=[0.1, 0.4, 0.4, 0.1])
    >>> round(c.energy, 9), c.min_distance, c.bits_per_symbol
    (2.6, 2.0, 2)
    """

    def __init__(self, points: ArrayLike, *, priors: ArrayLike | None = None) -> None:
        values = _checks.unmasked(points, "points")
        if values.ndim:
            check_size(len(values), math.prod(values.shape[1:]))
        values = _checks.array(values, "points", ndim=(1, 2), allow_complex=True, dtype=np.float64)
        self._points = values + 0.0  # a private copy, with no negative zeros to hide a duplicate
        self._points.flags.writeable = False
        peak = np.abs(self.coordinates).max()
        if peak and not _MIN_PEAK <= peak <= _MAX_PEAK:
            raise ValueError(f"points must peak between 1e-100 and 1e100, not at {peak:g}")
        if (self._points == self._points[0]).all():
            raise ValueError("points must not all be the same")
        self._priors = _checked_priors(priors, len(self))
        self._priors.flags.writeable = False
        self._analyses: dict[Callable[..., Any], Any] = {}  # see `cached_per_constellation`

    def __len__(self) -> int:
        return len(self._points)

    @property
    def points(self) -> Array:
        """The signals as given, in double precision; read-only."""
        return self._points

    @property
    def coordinates(self) -> Array:
        """The signals as (M, D) real numbers; a complex number is two of them."""
        return self._points.reshape(len(self), -1).view(np.float64)

    @property
    def priors(self) -> Array:
        """The probability of sending each signal; read-only."""
        return self._priors

    @functools.cached_property
    def equiprobable(self) -> bool:
        """Whether all priors are equal, so that MAP and ML decide alike."""
        return bool(np.ptp(self._priors) <= 1e-15 * self._priors[0])

    @functools.cached_property
    def energy(self) -> float:
        """The mean symbol energy, Es = sum_m p_m |s_m|^2."""
        return float(self._priors @ np.square(self.coordinates).sum(axis=1))

    @functools.cached_property
    def entropy(self) -> float:
        """The entropy of the priors in bits, -sum_m p_m log2 p_m, which is Es / Eb."""
        if self.equiprobable:
            return math.log2(len(self))
        log_priors = np.log(self._priors)
        # A prior near 1 has lost digits, so take its logarithm from the sum of the others.
        likeliest = self._priors.argmax()
        log_priors[likeliest] = math.log1p(-np.delete(self._priors, likeliest).sum())
        return float(-(self._priors @ log_priors) / math.log(2))

    @functools.cached_property
    def min_distance(self) -> float:
        """The smallest Euclidean distance between two signals, d_min; 0 if two coincide."""
        return 0.0 if has_coincident_points(self) else spacing(self)

    @property
    def bits_per_symbol(self) -> int | None:
        """log2 M, or None where M is not a power of two."""
        return len(self).bit_length() - 1 if len(self).bit_count() == 1 else None

    def _to_state(self) -> State:
        state = super()._to_state()
        for name in _CACHED_ATTRIBUTES:
            state.pop(name, None)
        state["points"] = state.pop("_points")
        state["priors"] = state.pop("_priors")
        return state

    def _from_state(self, state: State) -> None:
        # This bypasses `__init__`, since normalising the priors again could move their last digit.
        others = dict(state)
        self._points = np.array(others.pop("points"), order="C")
        self._priors = np.array(others.pop("priors"))
        self._points.flags.writeable = False
        self._priors.flags.writeable = False
        self._analyses = {}
        super()._from_state(others)

    def __repr__(self) -> str:
        size, dimensions = self.coordinates.shape
        priors = "equal" if self.equiprobable else "unequal"
        return f"<Constellation: {size} points in {dimensions}-D, {priors} priors>"


def cached_per_constellation(analyse: Callable[[Constellation], T]) -> Callable[[Constellation], T]:
    """Decorate a function of a constellation, so that it runs once for each constellation.

    The result is kept on the constellation. A weak dictionary would run Python code when that is
    freed, and a Ctrl-C that arrives there is lost.
    """

    @functools.wraps(analyse)
    def cached(c: Constellation) -> T:
        analyses = _checks.instance(c, "c", Constellation)._analyses
        if analyse not in analyses:
            analyses.setdefault(analyse, analyse(c))  # of racing threads, the first wins
        result: T = analyses[analyse]
        return result

    return cached


def check_size(size: int, dimensions: int) -> None:
    """Refuse a constellation of this shape, before it is built, if it is out of range."""
    if not 2 <= size <= MAX_POINTS:
        raise ValueError(f"points must hold from 2 to {MAX_POINTS} signals, not {size}")
    if not 0 < size * dimensions <= MAX_COORDINATES:
        raise ValueError(
            f"points must hold from 1 to {MAX_COORDINATES} numbers, not {size} x {dimensions}"
        )


def distance_blocks(points: Array) -> Iterator[tuple[slice, Array]]:
    """Yield (rows, block) for the M x M matrix of distances between the (M, D) `points`."""
    size, dimensions = points.shape
    if min(size, dimensions) <= _FEW_DIMENSIONS:
        # Keep the longer side contiguous, and a block's differences within the cache.
        axes = points.T.copy() if size > _FEW_DIMENSIONS else points.T
        for rows in _parallel.spans(size, max(1, (1 << 17) // points.size)):
            differences = axes[:, rows, None] - axes[:, None]
            yield rows, np.sqrt(np.einsum("kij,kij->ij", differences, differences))
        return
    # |a - b|^2 = |a|^2 + |b|^2 - 2 a . b, by BLAS. Pairs that lose three digits are redone.
    centred = points - points.mean(axis=0)
    energies = np.square(centred).sum(axis=1)
    for rows in _parallel.spans(size, max(1, (1 << 20) // size)):
        energy_sums = energies[rows, None] + energies
        squares = energy_sums - 2 * centred[rows] @ centred.T
        for i, cancelled in enumerate(squares < 1e-3 * energy_sums):
            squares[i, cancelled] = np.square(points[cancelled] - points[rows][i]).sum(axis=1)
        yield rows, np.sqrt(squares)


def _generic_projection(coordinates: Array) -> Array:
    """Project points onto a line that is aligned with no lattice.

    Close points stay close on any line, and on this one few others do, so sorting finds them.
    """
    direction = np.sin(np.arange(1.0, coordinates.shape[1] + 1) ** 2)
    direction /= math.sqrt(direction @ direction)
    return np.asarray((coordinates * direction).sum(axis=1))  # BLAS may round equal rows apart


@cached_per_constellation
def first_equal_rows(c: Constellation) -> Array:
    """Return for each row the first that has the same point, which as a rule is itself."""
    coordinates = c.coordinates
    if coordinates.shape[1] <= _FEW_DIMENSIONS:
        # Distinct projections prove distinct points, without the loop below.
        projections = np.sort(_generic_projection(coordinates))
        if (projections[1:] != projections[:-1]).all():
            return np.arange(len(c))
    seen: dict[bytes, int] = {}
    return np.array(
        [seen.setdefault(point.tobytes(), row) for row, point in enumerate(coordinates)]
    )


@cached_per_constellation
def has_coincident_points(c: Constellation) -> bool:
    return bool((first_equal_rows(c) != np.arange(len(c))).any())


def decided_rows(c: Constellation, use_priors: bool) -> Array:
    """Return for each row the one that a receiver decides at its point: the likeliest, or first."""
    firsts = first_equal_rows(c)
    if not (use_priors and has_coincident_points(c)):
        return firsts
    by_prior = np.argsort(-c.priors, kind="stable")
    points, places = np.unique(firsts[by_prior], return_index=True)
    return np.asarray(by_prior[places][points.searchsorted(firsts)])


def settle_ties(c: Constellation, decisions: Array, use_priors: bool) -> Array:
    """Replace each decision by its `decided_rows`, so that rounding does not settle such a tie."""
    return decided_rows(c, use_priors)[decisions] if has_coincident_points(c) else decisions


def _distinct_rows(c: Constellation) -> Array:
    return np.flatnonzero(first_equal_rows(c) == np.arange(len(c)))


@cached_per_constellation
def spacing(c: Constellation) -> float:
    """Return the smallest distance between two signals that do not coincide."""
    points = c.coordinates[_distinct_rows(c)]
    if len(points) < _MIN_TREE_POINTS or points.shape[1] > _FEW_DIMENSIONS:
        return min(float(block[block > 0].min()) for _, block in distance_blocks(points))
    from scipy.spatial import KDTree

    tree = KDTree(points)
    least = math.inf
    for rows in _parallel.spans(len(points), 4096):  # in blocks, to answer Ctrl-C
        two_nearest, _ = tree.query(points[rows], k=2)  # the first is the point itself
        least = min(least, float(two_nearest[:, 1].min()))
    return least


@cached_per_constellation
def require_distinguishable(c: Constellation) -> None:
    """Refuse points that differ, but by no more than rounding, such as exp(0j) and exp(2j pi).

    Error rates are worked out on centred points, in which such a pair has merged.
    """
    rows = _distinct_rows(c)
    coordinates = c.coordinates[rows]
    tolerance = _RESOLUTION * np.ptp(coordinates, axis=0).max()
    projections = _generic_projection(coordinates - coordinates[0])
    order = projections.argsort(kind="stable")
    projections = projections[order]
    for lag in range(1, len(order)):
        # The factor of 100 allows for rounding in the projections.
        close = np.flatnonzero(projections[lag:] - projections[:-lag] <= 100 * tolerance)
        if not len(close):
            return
        pairs = np.sort([order[close], order[close + lag]], axis=0)
        gaps = np.linalg.norm(coordinates[pairs[0]] - coordinates[pairs[1]], axis=1)
        if (same := gaps <= tolerance).any():
            first, second = rows[pairs[:, same.argmax()]]
            raise ValueError(
                f"c's points {first} and {second} are duplicates but for rounding: they are closer "
                f"than {_RESOLUTION:g} of the constellation's extent; make them equal"
            )


def _checked_priors(priors: ArrayLike | None, size: int) -> Array:
    if priors is None:
        return np.full(size, 1 / size)
    values = _checks.probabilities(priors, "priors")
    if len(values) != size:
        raise ValueError(f"priors must have one entry for each of {size} points, not {len(values)}")
    if not values.all():
        at = _checks.first_index(values == 0)
        raise ValueError(f"priors must be positive: index {at} is zero; leave that point out")
    return values

"""The `Constellation` type."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array

T = TypeVar("T")

MAX_POINTS = 1 << 16
MAX_COORDINATES = 1 << 24
_RESOLUTION = 1e-13  # of the points' extent
_MAGNITUDES = 1e-100, 1e100  # leaves room to square them at any SNR


class Constellation:
    """M signals and the probabilities with which they are sent.

    `points` is (M,) real, (M,) complex or (M, D), and is never rescaled or reordered. Row i
    carries the bits of i, most significant first. `priors` are positive and sum to 1; the default
    is uniform.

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
        if peak and not _MAGNITUDES[0] <= peak <= _MAGNITUDES[1]:
            raise ValueError(f"points must peak between 1e-100 and 1e100, not at {peak:g}")
        _require_distinct(self.coordinates)
        self._priors = _checked_priors(priors, len(self))
        self._priors.flags.writeable = False
        self._known: dict[Callable[..., Any], Any] = {}  # for `remembered`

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
        """Es, the mean squared norm under the priors."""
        return float(self._priors @ np.square(self.coordinates).sum(axis=1))

    @functools.cached_property
    def entropy(self) -> float:
        """The entropy of the priors in bits, which is Es / Eb."""
        if self.equiprobable:
            return math.log2(len(self))
        logs = np.log(self._priors)
        top = self._priors.argmax()  # near 1 it has lost the digits that the others still hold
        logs[top] = math.log1p(-np.delete(self._priors, top).sum())
        return float(-(self._priors @ logs) / math.log(2))

    @functools.cached_property
    def min_distance(self) -> float:
        """The smallest distance between two signals."""
        points = self.coordinates
        if len(self) > 512 and points.shape[1] <= 8:
            from scipy.spatial import KDTree

            tree, blocks = KDTree(points), _parallel.spans(len(self), 4096)
            return min(float(tree.query(points[rows], k=2)[0][:, 1].min()) for rows in blocks)
        return min(float(block[block > 0].min()) for _, block in distances(points))

    @property
    def bits_per_symbol(self) -> int | None:
        """log2 M, or None where M is not a power of two."""
        return len(self).bit_length() - 1 if len(self).bit_count() == 1 else None

    def __reduce__(self) -> tuple[Any, ...]:
        # The priors follow as state, since normalising them again could move their last digit.
        return type(self), (self._points,), self._priors

    def __setstate__(self, priors: Array) -> None:
        self._priors = priors
        self._priors.flags.writeable = False

    def __repr__(self) -> str:
        size, dimensions = self.coordinates.shape
        priors = "equal" if self.equiprobable else "unequal"
        return f"<Constellation: {size} points in {dimensions}-D, {priors} priors>"


def remembered(work: Callable[[Constellation], T]) -> Callable[[Constellation], T]:
    """Keep the result of `work` on its constellation.

    A weak dictionary would run Python code as that is freed, where a Ctrl-C is lost.
    """

    @functools.wraps(work)
    def recall(c: Constellation) -> T:
        known = _checks.instance(c, "c", Constellation)._known
        found: T = known[work] if work in known else known.setdefault(work, work(c))
        return found

    return recall


def check_size(size: int, dimensions: int) -> None:
    """Refuse a constellation of this shape, before it is built, if it is out of range."""
    if not 2 <= size <= MAX_POINTS:
        raise ValueError(f"points must hold from 2 to {MAX_POINTS} signals, not {size}")
    if not 0 < size * dimensions <= MAX_COORDINATES:
        raise ValueError(
            f"points must hold from 1 to {MAX_COORDINATES} numbers, not {size} x {dimensions}"
        )


def distances(points: Array) -> Iterator[tuple[slice, Array]]:
    """Yield the M x M matrix of distances between `points`, a few rows at a time."""
    size, dimensions = points.shape
    if dimensions <= 8 or size <= 8:
        axes = points.T.copy() if size > 8 else points.T  # the longer side runs fastest
        for rows in _parallel.spans(size, max(1, (1 << 17) // points.size)):
            gaps = axes[:, rows, None] - axes[:, None]
            yield rows, np.sqrt(np.einsum("kij,kij->ij", gaps, gaps))
        return
    centred = points - points.mean(axis=0)
    norms = np.square(centred).sum(axis=1)
    for rows in _parallel.spans(size, max(1, (1 << 20) // size)):
        sums = norms[rows, None] + norms
        squares = sums - 2 * centred[rows] @ centred.T
        for i, cancelled in enumerate(squares < 1e-3 * sums):
            squares[i, cancelled] = np.square(points[cancelled] - points[rows][i]).sum(axis=1)
        yield rows, np.sqrt(squares)


def _along_a_slant(coordinates: Array) -> Array:
    """Project onto a line: close points are close on any, and on a slanted one few others are."""
    slant = np.sin(np.arange(1.0, coordinates.shape[1] + 1) ** 2)
    slant /= math.sqrt(slant @ slant)
    if len(slant) > 2:
        return np.asarray((coordinates * slant).sum(axis=1))  # BLAS may round equal rows apart
    return np.asarray(sum(map(np.multiply, coordinates.T, slant)))


def _require_distinct(coordinates: Array) -> None:
    if len(coordinates) > 64 and coordinates.shape[1] <= 8:
        along = np.sort(_along_a_slant(coordinates))
        if (along[1:] != along[:-1]).all():
            return
    seen: dict[bytes, int] = {}
    for row, point in enumerate(coordinates):
        if (first := seen.setdefault(point.tobytes(), row)) != row:
            raise ValueError(f"points must be distinct: index {row} is a duplicate of {first}")


@remembered
def require_resolved(c: Constellation) -> None:
    """Refuse points that differ by no more than rounding, such as exp(0j) and exp(2j pi).

    Error rates are worked out on centred points, in which such a pair has merged.
    """
    coordinates = c.coordinates
    tolerance = _RESOLUTION * np.ptp(coordinates, axis=0).max()
    along = _along_a_slant(coordinates - coordinates[0])
    order = along.argsort(kind="stable")
    along = along[order]
    for lag in range(1, len(order)):
        close = np.flatnonzero(along[lag:] - along[:-lag] <= 100 * tolerance)
        if not len(close):
            return
        pairs = np.sort([order[close], order[close + lag]], axis=0)
        gaps = np.linalg.norm(coordinates[pairs[0]] - coordinates[pairs[1]], axis=1)
        if (same := gaps <= tolerance).any():
            first, second = pairs[:, same.argmax()]
            raise ValueError(
                f"c's points {first} and {second} are duplicates but for rounding: they are closer "
                f"than {_RESOLUTION:g} of the constellation's extent; leave one out"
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

"""The mean and covariance of a stream of rows."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._numerics.linalg import gram
from fastinfer._numerics.scatter import Scatter, samples, scatter


class Moments:
    """The mean m and covariance sum (x - m)(x - m)' / (N - 1) of all the rows seen so far.

    Rows may be real or complex. They are centred before they are multiplied, and summed in
    double precision whatever their own; the results are doubles.

    >>> moments = Moments().update([[1, 2], [3, 6]]).update([[5, 10]])
    >>> moments.count, moments.mean
    (3, array([3., 6.]))
    >>> moments.cov.round(12)
    array([[ 4.,  8.],
           [ 8., 16.]])
    """

    def __init__(self, *, workers: int | None = None) -> None:
        if workers is not None:
            _parallel.worker_count(workers)
        self._workers = workers
        self._state: Scatter | None = None

    def update(self, X: ArrayLike) -> Self:
        """Add the rows of X. A 1-D array is that many samples of a single variable."""
        X = samples(X, "X")
        self._require_width(X.shape[1], "X")
        if len(X):
            self._absorb(scatter(X, workers=self._workers))
        return self

    def merge(self, other: "Moments") -> Self:
        """Add all the rows that `other` has seen; `other` stays as it is."""
        if (state := _checks.instance(other, "other", Moments)._state) is not None:
            self._require_width(len(state.matrix), "other")
            self._absorb(state)
        return self

    @property
    def count(self) -> int:
        return 0 if self._state is None else int(self._state.counts[0])

    @property
    def mean(self) -> Array:
        if self._state is None:
            raise ValueError("mean needs at least 1 sample; call update first")
        return self._state.mean

    @property
    def cov(self) -> Array:
        count = self.count
        if self._state is None or count < 2:
            raise ValueError(f"cov needs at least 2 samples, not {count}")
        return self._state.matrix / (count - 1.0)

    def __repr__(self) -> str:
        variables = "" if self._state is None else f" of {len(self._state.matrix)} variables"
        return f"<Moments of {self.count} samples{variables}>"

    def _require_width(self, width: int, name: str) -> None:
        if self._state is not None and width != (known := len(self._state.matrix)):
            raise ValueError(
                f"{name} must have {known} columns, as the earlier samples did, not {width}"
            )

    def _absorb(self, new: Scatter) -> None:
        """Pool two scatters: their sum, plus the scatter of their two means."""
        if (old := self._state) is None:
            self._state = new
            return
        counts = old.counts + new.counts
        share = int(new.counts[0]) / int(counts[0])
        with np.errstate(all="ignore"):
            gap = (new.centres - old.centres) + (new.offsets - old.offsets)
            matrix = old.matrix + new.matrix + gram(gap.T) * (self.count * share)
        if not np.isfinite(matrix).all():
            raise ValueError("the variances overflow double precision; divide X by a constant")
        offsets = old.offsets + gap * share
        centres = old.centres + offsets
        self._state = Scatter(counts, centres, offsets - (centres - old.centres), matrix)

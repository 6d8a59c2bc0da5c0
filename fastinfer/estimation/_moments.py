"""The mean and covariance of a stream of rows."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._numerics.linalg import gram
from fastinfer._numerics.scatter import Scatter, as_samples, scatter
from fastinfer._stored import State, Stored


class Moments(Stored):
    """The mean m and covariance sum (x - m)(x - m)' / (N - 1) of all the rows seen so far.

    Rows may be real or complex. They are centred before they are multiplied, and summed in
    double precision whatever their own; the results are doubles.

    Parameters
    ----------
    workers : int, optional
        The number of threads, by default all cores. It never changes a result.

    References
    ----------
    Chan, Golub and LeVeque, "Algorithms for computing the sample variance: analysis and
    recommendations", The American Statistician 37(3), 1983.

    Examples
    --------
    >>> from fastinfer.estimation import Moments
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
        self._scatter: Scatter | None = None

    def update(self, X: ArrayLike) -> Self:
        """Add samples.

        Parameters
        ----------
        X : array_like, shape (N, n)
            A sample in each row. A 1-D array is N samples of one variable.

        Returns
        -------
        Moments
            This object.
        """
        X = as_samples(X, "X")
        self._require_width(X.shape[1], "X")
        if len(X):
            self._pool(scatter(X, workers=self._workers))
        return self

    def merge(self, other: "Moments") -> Self:
        """Add all the samples that another accumulator has seen.

        Parameters
        ----------
        other : Moments
            Of the same variables. It stays as it is.

        Returns
        -------
        Moments
            This object.
        """
        theirs = _checks.instance(other, "other", Moments)._scatter
        if theirs is not None:
            self._require_width(len(theirs.matrix), "other")
            self._pool(theirs)
        return self

    @property
    def count(self) -> int:
        """N, the number of samples seen."""
        return 0 if self._scatter is None else int(self._scatter.counts[0])

    @property
    def mean(self) -> Array:
        """The sample mean, of shape (n,)."""
        if self._scatter is None:
            raise ValueError("mean needs at least 1 sample; call update first")
        return self._scatter.mean

    @property
    def cov(self) -> Array:
        """The unbiased sample covariance, of shape (n, n)."""
        if self._scatter is None or self.count < 2:
            raise ValueError(f"cov needs at least 2 samples, not {self.count}")
        return self._scatter.matrix / (self.count - 1.0)

    def __repr__(self) -> str:
        variables = "" if self._scatter is None else f" of {len(self._scatter.matrix)} variables"
        return f"<Moments of {self.count} samples{variables}>"

    def _to_state(self) -> State:
        state = super()._to_state()
        state.update(workers=state.pop("_workers"), count=self.count)
        if (found := state.pop("_scatter")) is not None:
            # The mean is centre + offset, which keeps more digits than one double holds.
            state.update(centre=found.centres[0], offset=found.offsets[0], scatter=found.matrix)
        return state

    def _from_state(self, state: State) -> None:
        self._workers, self._scatter = state.pop("workers"), None
        if count := state.pop("count"):
            centres, offsets = state.pop("centre")[None], state.pop("offset")[None]
            self._scatter = Scatter(np.array([count]), centres, offsets, state.pop("scatter"))
        super()._from_state(state)

    def _require_width(self, width: int, name: str) -> None:
        if self._scatter is not None and width != (known := len(self._scatter.matrix)):
            raise ValueError(
                f"{name} must have {known} columns, as the earlier samples did, not {width}"
            )

    def _pool(self, new: Scatter) -> None:
        """Set S = S1 + S2 + d d' N1 N2 / N and m = m1 + d N2 / N, where d = m2 - m1."""
        old = self._scatter
        if old is None:
            self._scatter = new
            return
        counts = old.counts + new.counts
        share = int(new.counts[0]) / int(counts[0])
        with np.errstate(all="ignore"):
            difference = (new.centres - old.centres) + (new.offsets - old.offsets)
            matrix = old.matrix + new.matrix + gram(difference.T) * (self.count * share)
        if not np.isfinite(matrix).all():
            raise ValueError("the variances overflow double precision; divide X by a constant")
        # Move the centre to the new mean, and keep what that sum rounds away (Fast2Sum).
        offsets = old.offsets + difference * share
        centres = old.centres + offsets
        self._scatter = Scatter(counts, centres, offsets - (centres - old.centres), matrix)

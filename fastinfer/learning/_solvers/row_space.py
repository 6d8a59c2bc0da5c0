"""Wide data in the span of its rows, where an L2 penalty keeps the optimum."""

import numpy as np

from fastinfer._checks import Array
from fastinfer._numerics.linalg import householder_qr, pivoted_qr
from fastinfer.learning._samples import Samples
from fastinfer.learning._solvers.objective import Objective

_NOISE = 1e-12  # of the terms of a score: what cancels further may be rounding
_SMALL = 1e-5  # a pivot, beside the first, that would feel the rounding of the large columns


class RowSpace:
    """An orthonormal basis of the centred rows. In it the scores and |w| are what they were."""

    def __init__(self, objective: Objective) -> None:
        X, y, weights, rows = objective.samples
        weights = weights[rows] if len(weights) else weights
        Z = X[rows] - objective.centre
        # Off the true mean, the offset would be a direction of its own.
        self._offset = np.average(Z, 0, weights if len(weights) else None) * objective.fit_intercept
        Z -= self._offset
        squares = np.einsum("ij,ij->j", Z, Z)
        self._falling = np.argsort(-squares)  # QR keeps small columns' digits if they come last
        Q, R, order = self._factor(Z)
        if np.count_nonzero(np.abs(R.diagonal()) < _SMALL * abs(R[0, 0])) > objective.fit_intercept:
            Q, R, again = self._factor(Z[order])  # and the rows come in the order of their pivots
            order = order[again]
        # A tiny direction is real if it lies along tiny columns, and otherwise rounding.
        pivots = np.abs(R.diagonal())
        real = pivots > _NOISE * squares.sum() ** 0.5
        real[0] = True
        if not real.all():
            sizes = np.sqrt(squares[self._falling]) @ np.abs(self._reflect(Q[:, ~real], "N"))
            real[~real] = pivots[~real] > _NOISE * sizes
        real[-1] &= len(Z) == 1 or not objective.fit_intercept  # centring empties one direction
        self._Q, reduced = Q[:, real], np.ascontiguousarray(R[real].T[np.argsort(order)])
        self._samples = Samples.of(reduced, y.reshape(len(X), -1)[rows], weights)
        self._moments = np.zeros(reduced.shape[1]), self._samples.moments()[1]

    def _factor(self, Z: Array) -> tuple[Array, Array, Array]:
        """Reflect the rows into a triangle, and return its pivoted QR, which shows the rank."""
        (self._V, self._tau), top = householder_qr(Z.take(self._falling, axis=1).T)
        Q, R, order = pivoted_qr(top)
        return Q, R, order

    def objective(self, wide: Objective) -> Objective:
        """Return the same objective of the coordinates in this basis."""
        parts = wide.loss, wide.penalty, wide.fit_intercept
        return Objective.of(self._samples, *parts, self._moments).but(width=wide.width)

    def _reflect(self, columns: Array, trans: str) -> Array:
        from scipy.linalg import lapack

        full = np.zeros((len(self._V), columns.shape[1]), order="F")
        full[: len(columns)] = columns
        work = 64 * (full.shape[1] + 65)
        return np.asarray(lapack.dormqr("L", trans, self._V, self._tau, full, work)[0])

    def reduce(self, theta: Array) -> Array:
        """Return the coordinates of `theta`, dropping the part that no row sees."""
        inside = self._reflect(theta[:, self._falling].T, "T")[: len(self._Q)]
        return np.column_stack([inside.T @ self._Q, theta[:, -1] + theta[:, :-1] @ self._offset])

    def restore(self, theta: Array) -> Array:
        """Return the theta that has these coordinates."""
        result = np.empty((len(theta), len(self._V) + 1))
        result[:, self._falling] = self._reflect(self._Q @ theta[:, :-1].T, "N").T
        result[:, -1] = theta[:, -1] - result[:, :-1] @ self._offset
        return result

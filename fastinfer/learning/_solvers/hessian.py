"""The Hessian of the mean loss, sum_i C_i kron x_i x_i', in the forms that the solvers take."""

import functools
import itertools
from typing import Any

import numpy as np

from fastinfer._checks import Array
from fastinfer._numerics.linalg import product
from fastinfer._parallel import interruptibly
from fastinfer.learning._solvers.objective import Objective


class Hessian:
    """C_i is row i's weighted curvature in `masses`; for a softmax, diag(m) - m m' / sum m."""

    def __init__(self, objective: Objective, masses: Array) -> None:
        self.objective, self.design, self.masses = objective, objective.design, masses
        self.curvatures = masses  # the diagonal of each C_i
        if len(masses) > 1:
            own, self._totals = objective.targets, masses.sum(axis=0)
            others = np.where(own, (masses * (1 - own)).sum(axis=0), self._totals - masses)
            self.curvatures = masses * (others / self._totals)

    def times(self, step: Array, **options: Any) -> Array:
        """Return the product with `step`. With `out`, also give the change in each row's slope."""
        return self.design.sweep(self.objective.targets, self.masses, step, **options)[1]

    @functools.cached_property
    def moments(self) -> tuple[Array, Array, Array]:
        """Each output's total curvature, and under it each column's mean and scatter."""
        sums = self.design.sums(self.curvatures * self.design.fit_intercept)
        squares = self.design.sums(self.curvatures, squared=True)
        total = sums[:, -1:]  # 0 without an intercept, and then so are the means
        means = sums / np.where(total > 1e-300, total, np.inf)
        return total, means, np.maximum(squares - means * sums, 1e-14 * squares)

    def shifted(self, intercepts: Array) -> Array:
        """Return the change in each row's weighted slopes if the intercepts alone move."""
        shifts = intercepts[:, None]
        if len(shifts) > 1:  # taking the true class's shift from all first keeps the digits
            shifts = shifts - intercepts @ self.objective.targets
            shifts -= (self.masses * shifts).sum(axis=0) / self._totals
        return self.masses * shifts

    def of_intercepts(self) -> Array:
        """Return the matrix over the intercepts alone."""
        matrix = -(self.masses / self._totals) @ self.masses.T if len(self.masses) > 1 else [[0.0]]
        return np.where(np.eye(len(matrix)), self.curvatures.sum(axis=1), matrix)

    def matrix(self, columns: Array | None = None, basis: Array | None = None) -> Array:
        """Return (outputs, size, outputs, size), over the listed `columns` or in a `basis`."""
        design, outputs = self.design, len(self.masses)
        size = design.size if columns is None else len(columns) + 1
        size = size if basis is None else basis.shape[1]
        matrix = np.zeros((outputs, size, outputs, size))
        bent = np.flatnonzero(self.masses.any(axis=0))  # the other rows add nothing
        is_whole = design.is_sparse and basis is None
        for span in [slice(None)] if is_whole else design.spans(size, len(bent)):
            rows = bent[span]
            masses = self.masses.take(rows, axis=1)
            Z = design.block(
                rows, np.sqrt(masses[0]) if outputs == 1 else np.ones(len(rows)), columns
            )
            Z = Z if basis is None else Z @ basis
            for c, e in itertools.combinations_with_replacement(range(outputs), 2):
                if c == e:
                    matrix[c, :, c] += _gram(Z, self.curvatures[c, rows] if outputs > 1 else None)
                else:
                    matrix[c, :, e] -= _gram(Z, masses[c] * (masses[e] / self._totals[rows]))
                    matrix[e, :, c] = matrix[c, :, e]
        return matrix


def _gram(Z: Any, weights: Array | None) -> Any:
    Z = Z if weights is None else Z * np.sqrt(weights)[:, None]
    if isinstance(Z, np.ndarray):
        return product(Z.T, Z)
    return interruptibly(lambda: (Z.T @ Z).toarray(), 100 * Z.nnz**2 / (Z.shape[0] or 1))

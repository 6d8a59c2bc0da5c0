"""The Hessian of the mean loss, sum_i C_i kron x_i x_i', in the forms that the solvers take."""

import functools
import itertools
from typing import Any

import numpy as np

from fastinfer._checks import Array
from fastinfer._numerics.linalg import product
from fastinfer._parallel import interruptibly, spans
from fastinfer.learning._solvers.design import DenseDesign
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
            self.stiffest = self.curvatures.sum(axis=1).argmax()  # the class that a step holds

    def change_in_slopes(self, shifts: Array) -> Array:
        """Return the change in each row's weighted slopes when its scores move by `shifts`."""
        if len(shifts) > 1:  # taking the true class's shift from all first keeps the digits
            shifts = shifts - (shifts * self.objective.targets).sum(axis=0)
            shifts -= (self.masses * shifts).sum(axis=0) / self._totals
        return self.masses * shifts

    def times(self, step: Array, roughly: bool = False) -> Array:
        """Return the product with `step`. Dense data may give about six digits, for speed."""
        design = self.design
        if not (roughly and isinstance(design, DenseDesign)):
            return np.asarray(design.sums(self.change_in_slopes(design.scores(step))))
        Z, size = design.by_row, np.abs(step).max() or 1.0  # which keeps it in float32's range
        # With several outputs, BLAS is three times as fast on blocks that it need not pack.
        parts, step = spans(len(Z), 64 if len(step) > 1 else 4096), (step / size).astype(Z.dtype)
        scores = np.hstack([step @ Z[part].T for part in parts])
        changes = self.change_in_slopes(scores).astype(Z.dtype)
        return np.asarray(sum(changes[:, part] @ Z[part] for part in parts) * np.float64(size))

    @functools.cached_property
    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of each column, under each output's curvature."""
        shares = self.curvatures / (self.curvatures.sum(axis=1, keepdims=True) + 1e-300)
        squares = self.design.sums(shares, squared=True)
        means = self.design.sums(shares) if self.design.fit_intercept else np.zeros_like(squares)
        means[:, -1] = 0  # the intercept's column is not centred
        return means, np.maximum(squares - means**2, 1e-14 * squares)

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
            scales = np.sqrt(masses[0]) if outputs == 1 else np.ones(len(rows))
            Z = design.block(rows, scales, columns)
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

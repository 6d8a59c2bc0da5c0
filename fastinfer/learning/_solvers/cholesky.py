"""Cholesky factors of matrices that are scaled to a unit diagonal, so that units do not matter."""

import numpy as np
from scipy.linalg import lapack

from fastinfer._checks import Array
from fastinfer._numerics.linalg import cholesky, solve_triangular

DAMPING = 1e-14


def unit_diagonal(matrix: Array) -> tuple[Array, Array]:
    """Return the scaled matrix and its scale, which is 1 for an empty row."""
    scale = np.sqrt(np.where(matrix.diagonal() > 1e-300, matrix.diagonal(), 1))
    unit = matrix * (inverse := 1 / scale)
    unit *= inverse[:, None]
    unit.flat[:: len(unit) + 1] = 1
    return unit, scale


class Cholesky:
    """The factor R'R of a positive semidefinite matrix, which is damped as little as will do."""

    def __init__(self, matrix: Array, damping: float = DAMPING) -> None:
        self._unit, scale = unit_diagonal(matrix)
        for added in damping, *DAMPING * 30.0 ** np.arange(1, 11):
            self._unit.flat[:: len(matrix) + 1] = 1 + added
            if (R := cholesky(self._unit)) is not None:
                self._unit_R, self.R = R, R * scale
                return
        raise FloatingPointError("the curvature of the loss overflows float64")

    def condition(self) -> float:
        """Estimate the condition number of the scaled matrix."""
        norm = lapack.dlange("1", self._unit.T)
        return float(1 / max(lapack.dpocon(self._unit_R, norm)[0], 1e-300))

    def solve(self, right: Array) -> Array:
        """Solve for a vector, or for columns."""
        return np.asarray(lapack.dpotrs(self.R, right)[0]) if right.size else right


def solve_triangle(R: Array, right: Array, trans: str = "N") -> Array:
    """Solve R x = `right`, or R'x = `right` if `trans` is "T", for a vector or for columns."""
    columns = right[:, None] if right.ndim == 1 else right
    return solve_triangular(R, columns, lower=False, transposed=trans == "T").reshape(right.shape)

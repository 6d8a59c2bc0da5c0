"""Cholesky factors of matrices that are scaled to a unit diagonal, so that units do not matter."""

import numpy as np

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


def damped_cholesky(unit: Array) -> Array:
    """Factor a matrix with a unit diagonal, which is raised in place until that succeeds."""
    for damping in DAMPING * 30.0 ** np.arange(11):
        unit.flat[:: len(unit) + 1] = 1 + damping
        if (factor := cholesky(unit)) is not None:
            return factor
    raise FloatingPointError("the curvature of the loss overflows float64")


def _condition(R: Array, unit: Array) -> float:
    from scipy.linalg import lapack

    return float(1 / max(lapack.dpocon(R, lapack.dlange("1", unit.T))[0], 1e-300))


def conditioned_cholesky(matrix: Array, max_condition: float) -> tuple[Array, float] | None:
    """Return R with R'R = `matrix`, and the scaled condition number; None if too large."""
    unit, scale = unit_diagonal(matrix)
    R = cholesky(unit) if matrix.diagonal().min() > 1e-300 else None
    if R is None or not (condition := _condition(R, unit)) < max_condition:
        return None
    return np.multiply(R, scale, out=R), condition


class ScaledCholesky:
    """The solver of a positive semidefinite system, which is damped as little as will do."""

    def __init__(self, matrix: Array) -> None:
        self._unit, self._scale = unit_diagonal(matrix)
        self._R = damped_cholesky(self._unit)

    def condition(self) -> float:
        return _condition(self._R, self._unit)

    def solve(self, right: Array) -> Array:
        from scipy.linalg import lapack

        if not right.size:
            return right
        solution = lapack.dpotrs(self._R, right.ravel() / self._scale)[0] / self._scale
        return np.asarray(solution.reshape(right.shape))


def solve_triangle(R: Array, right: Array, trans: str = "N") -> Array:
    """Solve R x = `right`, or R'x = `right` if `trans` is "T", for a vector or for columns."""
    columns = right[:, None] if right.ndim == 1 else right
    return solve_triangular(R, columns, lower=False, transposed=trans == "T").reshape(right.shape)

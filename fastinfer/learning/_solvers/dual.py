"""Least squares on wide data in its dual form: w = X'a, with (X X' + alpha I) a = y."""

import numpy as np

from fastinfer._checks import Array
from fastinfer._numerics.linalg import product
from fastinfer.learning._solvers.cholesky import conditioned_cholesky, solve_triangle

# Condition numbers of the kernel matrix up to which refinement reaches full precision.
_MAX_CONDITION, _MAX_RIDGE_CONDITION, _MAX_FLOAT32_CONDITION = 1e5, 1e9, 8e4
_MIN_FLOAT32_ROWS = 200  # for each target: from here float32 saves more than refinement costs
_MAX_ROUNDS = 8


class DualLeastSquares:
    """The weighted rows of `X` and `Y`, roughly centred; `ones` is the intercept's column."""

    def __init__(self, X: Array, Y: Array, ones: Array) -> None:
        self._X, self._unit = X, ones / (np.linalg.norm(ones) or 1)
        self._Y = self.centred(Y)

    def centred(self, values: Array) -> Array:
        return np.asarray(values - np.outer(self._unit, self._unit @ values))

    def _kernel(self, X: Array) -> Array:
        """Return P X X' P, where P = I - u u' centres and u is the unit intercept column."""
        kernel = product(X, X.T).astype(np.float64, copy=False)
        row_means = kernel @ self._unit
        pair = np.array([self._unit, row_means - self._unit * (self._unit @ row_means / 2)])
        kernel -= pair.T @ pair[::-1]
        return np.asarray(kernel)

    def _solve(
        self, kernel: Array, alpha: float, max_condition: float, precision: float
    ) -> Array | None:
        """Refine a solution once or, if a `precision` is given, until it has that."""
        # Centring makes u a null vector. Adding a multiple of u u' changes no solution.
        regularised = np.outer(self._unit, self._unit * (kernel.trace() / len(kernel)))
        regularised += kernel
        regularised.flat[:: len(kernel) + 1] += alpha
        if not (found := conditioned_cholesky(regularised, max_condition)):
            return None
        R, residual = found[0], self._Y
        coef, dual, last = np.zeros((self._X.shape[1], residual.shape[1])), 0 * residual, 0.0
        for rounds in range(_MAX_ROUNDS):
            step = self.centred(solve_triangle(R, solve_triangle(R, residual, "T")))
            coef, dual = coef + self._X.T @ step, dual + step
            # Convergence is linear, so the next step would have a size of size^2 / last.
            size = np.abs(step).max() / (np.abs(dual).max() or 1)
            if rounds and (not precision or size**2 <= precision * last):
                return np.asarray(coef)
            residual, last = self._Y - self.centred(self._X @ coef) - alpha * dual, size
        return None

    def solve(self, alpha: float, precision: float) -> Array | None:
        """Return the coefficients, (features, targets), unless the rows are nearly dependent."""
        if alpha and len(self._X) >= _MIN_FLOAT32_ROWS * self._Y.shape[1]:
            single_kernel = self._kernel(self._X.astype(np.float32))
            if (
                coef := self._solve(single_kernel, alpha, _MAX_FLOAT32_CONDITION, precision)
            ) is not None:
                return coef
        self.kernel = self._kernel(self._X)
        max_condition = _MAX_RIDGE_CONDITION if alpha else _MAX_CONDITION
        return self._solve(self.kernel, alpha, max_condition, 0)

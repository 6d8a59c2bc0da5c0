"""Least squares on wide data, in the span of its rows, where the shortest solution lies."""

import numpy as np

from fastinfer._checks import Array
from fastinfer._parallel import interruptibly
from fastinfer.learning._quadratic import conditioned_cholesky, solve_triangle

_WORST_CONDITION = 1e5, 1e9  # without a penalty, and with one
_SINGLE_CONDITION, _SINGLE_ROWS = 8e4, 200  # the rows are for each target
_MAX_ROUNDS = 8


class Dual:
    """The weighted rows of `X` and `Y`, roughly centred; `ones` is the intercept's column."""

    def __init__(self, X: Array, Y: Array, ones: Array) -> None:
        self._X, self._unit = X, ones / (np.linalg.norm(ones) or 1)
        self._Y = self.centred(Y)

    def centred(self, values: Array) -> Array:
        return np.asarray(values - np.outer(self._unit, self._unit @ values))

    def _kernel(self, X: Array) -> Array:
        """Return the products of the centred rows."""
        kernel = interruptibly(lambda: X @ X.T, X.size * len(X)).astype(np.float64, copy=False)
        shared = kernel @ self._unit
        pair = np.array([self._unit, shared - self._unit * (self._unit @ shared / 2)])
        kernel -= pair.T @ pair[::-1]
        return np.asarray(kernel)

    def _solve(self, kernel: Array, alpha: float, worst: float, precision: float) -> Array | None:
        """Refine a solution once or, if a `precision` is given, until it has that."""
        # Centring leaves one direction empty; filling it changes no solution.
        filled = np.outer(self._unit, self._unit * (kernel.trace() / len(kernel)))
        filled += kernel
        filled.flat[:: len(kernel) + 1] += alpha
        if not (found := conditioned_cholesky(filled, worst)):
            return None
        R, missed = found[0], self._Y
        coef, dual, last = np.zeros((self._X.shape[1], missed.shape[1])), 0 * missed, 0.0
        for rounds in range(_MAX_ROUNDS):
            step = self.centred(solve_triangle(R, solve_triangle(R, missed, "T")))
            coef, dual = coef + self._X.T @ step, dual + step
            # Each round shrinks the step alike, which tells how long the next one would be.
            size = np.abs(step).max() / (np.abs(dual).max() or 1)
            if rounds and (not precision or size**2 <= precision * last):
                return np.asarray(coef)
            missed, last = self._Y - self.centred(self._X @ coef) - alpha * dual, size
        return None

    def solve(self, alpha: float, precision: float) -> Array | None:
        """Return the coefficients, (features, targets), unless the rows are nearly dependent."""
        if alpha and len(self._X) >= _SINGLE_ROWS * self._Y.shape[1]:
            rough = self._kernel(self._X.astype(np.float32))
            if (coef := self._solve(rough, alpha, _SINGLE_CONDITION, precision)) is not None:
                return coef
        self.kernel = self._kernel(self._X)
        return self._solve(self.kernel, alpha, _WORST_CONDITION[alpha > 0], 0)

"""What the estimators share that run an iterative solver to its end."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.learning import _inputs
from fastinfer.learning._linear_model import (
    LinearModel,
    LinearRegressor,
    rounded_model,
    warn_unless_converged,
)
from fastinfer.learning._losses import Penalty
from fastinfer.learning._samples import Samples
from fastinfer.learning._solvers.iterative import Problem, descend
from fastinfer.learning._solvers.least_squares import LeastSquares

_SMALL = 1 << 16  # entries of X, up to which further digits cost next to nothing
_MAX_GRAM_COLUMNS = 300  # past which a working set beats the whole Gram matrix


class IterativeModel(LinearModel):
    """The class attributes stand in for the parameters that an estimator lacks."""

    positive: bool = False
    warm_start: bool = False
    random_state: Any = None
    progress: bool | None = None

    def _check_parameters(self) -> None:
        self._check_ignored_parameters()
        for name in "fit_intercept", "warm_start", "positive":
            _inputs.flag(getattr(self, name), name)
        _checks.number(self.tol, "tol", at_least=0)
        _inputs.seed(self.random_state or 0)

    def _minimise(self, problem: Problem, outputs: int, depth: int) -> tuple[Array, Array, int]:
        """Return the coefficients and intercepts in the precision of X, and the number of steps.

        `depth` counts the calls from `fit` to here, so that a warning names the user's line.
        """
        (X, y, _, _), max_iter = problem.samples, vars(self).get("max_iter") or 1000
        rows, d = X.shape
        _inputs.require_model_size(outputs, d)
        coef, intercept = np.zeros((outputs, d)), np.zeros(outputs)
        if self.warm_start and np.shape(np.atleast_2d(getattr(self, "coef_", ()))) == coef.shape:
            coef = np.maximum(np.atleast_2d(self.coef_), 0 if problem.positive else -np.inf)
            intercept += self.intercept_ * self.fit_intercept
        # The gap falls as the square of the coefficients' error, but under L1 alone as the error.
        goal = self.tol if problem.penalty.l1 and not problem.penalty.l2 else self.tol**2
        goal = min(goal, 1e-4) * (1e-6 if X.size <= _SMALL and rows * d <= 256 * _SMALL else 1)
        rng = np.random.default_rng(_inputs.seed(self.random_state or 0))
        estimates = descend(problem, coef, intercept, self.tol, goal, rng)
        with self._progress() as progress:
            for steps, estimate in enumerate(itertools.islice(estimates, max_iter), 1):
                progress.update(steps, max_iter)
                if estimate.converged:
                    break
        warn_unless_converged(estimate.converged, estimate.warning, max_iter, depth)
        coef, intercept = estimate.coef, estimate.intercept
        if problem.loss == "softmax":  # which ignores a constant added to every score
            intercept = intercept - intercept.mean()
        if X.dtype != np.float64:
            Y = y.reshape(rows, -1) if problem.loss == "squared_error" else None
            centre = X[:: max(rows // 128, 1)].mean(axis=0, dtype=np.float64) * self.fit_intercept
            coef, intercept = rounded_model(X, Y, coef, intercept, np.ravel(centre))
        return coef, intercept, steps


class SquaredLossModel(IterativeModel, LinearRegressor):
    """Least squares, ridge and the lasso: solved directly where that can be done."""

    def _checked(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None) -> Any:
        """Return X, Y, the weights, and the index that shapes results as `y` asks."""
        self._check_parameters()
        data = _inputs.features(X, scan=False, any_order=True, sparse=self._accepts_sparse)
        rows = data.shape[0]
        targets, weights = _inputs.targets(y, rows), _inputs.sample_weights(sample_weight, rows)
        return data, targets.reshape(rows, -1), weights, 0 if targets.ndim == 1 else slice(None)

    def _solve(self, X: Any, Y: Array, weights: Array, l1: float = 0.0, l2: float = 0.0) -> Any:
        """Minimise sum_i s_i (y_i - w'x_i - b)^2 / 2 + l1 |w|_1 + l2 |w|^2 / 2.

        Return the coefficients, the intercepts, the steps, and the `LeastSquares` if it served.
        """
        has_corners, total = l1 or self.positive, float(weights.sum() or len(Y))
        is_narrow = X.shape[1] <= min(len(Y) / 2, _MAX_GRAM_COLUMNS)
        if isinstance(X, np.ndarray) and (is_narrow or not has_corners):
            direct = LeastSquares(X, Y, weights, self.fit_intercept)
            options = l1, l2, self.positive, self.tol**2
            if found := direct.with_corners(*options) if has_corners else direct.solve(l2):
                return *rounded_model(X, Y, *found, direct.centre), 1, direct
        data = _inputs.without_repeats(_inputs.features(X, scan=False, sparse=True))
        samples = Samples.of(data, Y, weights)
        terms = "squared_error", Penalty(l1 / total, l2 / total)
        problem = Problem(samples, *terms, self.fit_intercept, positive=self.positive)
        return *self._minimise(problem, Y.shape[1], depth=2), None

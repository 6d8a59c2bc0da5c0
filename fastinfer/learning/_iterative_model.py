"""What the estimators share that run an iterative solver to its end."""

import itertools

import numpy as np

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.learning import _inputs
from fastinfer.learning._linear_model import LinearModel, rounded_model, warn_unless_converged
from fastinfer.learning._solvers.iterative import Problem, descend

_SMALL = 1 << 16  # entries of X, up to which further digits cost next to nothing


class IterativeModel(LinearModel):
    """The class attributes stand in for the parameters that an estimator lacks."""

    fit_intercept: bool
    tol: float
    warm_start: bool = False
    progress: bool | None = None

    def _check_parameters(self) -> None:
        self._check_ignored_parameters()
        _inputs.flag(self.fit_intercept, "fit_intercept")
        _inputs.flag(self.warm_start, "warm_start")
        _checks.choice(self.progress, "progress", (None, True, False))
        _checks.number(self.tol, "tol", at_least=0)
        _inputs.seed(vars(self).get("random_state") or 0)

    def _minimise(self, problem: Problem, outputs: int) -> tuple[Array, Array, int]:
        """Return the coefficients and intercepts in the precision of X, and the number of steps."""
        (X, y, _, _), max_iter = problem.samples, vars(self).get("max_iter") or 1000
        rows, d = X.shape
        _inputs.require_model_size(outputs, d)
        coef, intercept = np.zeros((outputs, d)), np.zeros(outputs)
        if self.warm_start and np.shape(np.atleast_2d(getattr(self, "coef_", ()))) == coef.shape:
            coef = np.maximum(np.atleast_2d(self.coef_), 0 if problem.positive else -np.inf)
            intercept += self.intercept_ * self.fit_intercept
        # The gap falls as the square of the coefficients' error, but under L1 alone as the error.
        goal = self.tol / 10 if problem.penalty.l1 and not problem.penalty.l2 else self.tol**2
        goal = min(goal, 1e-4) * (1e-6 if X.size <= _SMALL and rows * d <= 256 * _SMALL else 1)
        rng = np.random.default_rng(_inputs.seed(vars(self).get("random_state") or 0))
        estimates = descend(problem, coef, intercept, self.tol, goal, rng)
        with self._progress() as progress:
            for steps, estimate in enumerate(itertools.islice(estimates, max_iter), 1):
                progress.update(steps, max_iter)
                if estimate.converged:
                    break
        warn_unless_converged(estimate.converged, estimate.warning, max_iter)
        coef, intercept = estimate.coef, estimate.intercept
        if problem.loss == "softmax":  # which ignores a constant added to every score
            intercept = intercept - intercept.mean()
        if X.dtype != np.float64:
            Y = y.reshape(rows, -1) if problem.loss == "squared_error" else None
            centre = X[:: max(rows // 128, 1)].mean(axis=0, dtype=np.float64) * self.fit_intercept
            coef, intercept = rounded_model(X, Y, coef, intercept, np.ravel(centre))
        return coef, intercept, steps

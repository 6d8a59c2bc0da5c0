"""The estimators that full-batch descent solves to the optimum."""

import math
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import ConvergenceWarning, _checks
from fastinfer._checks import Array
from fastinfer._progress import Progress
from fastinfer.learning import _inputs
from fastinfer.learning._base import LinearRegressor, SoftmaxClassifier, in_precision
from fastinfer.learning._descent import Descent
from fastinfer.learning._least_squares import LeastSquares
from fastinfer.learning._objective import Objective, Penalty, Samples


def _minimise(
    model: "Lasso | LogisticRegression", objective: Objective, theta: Array
) -> tuple[Array, int, bool]:
    """Return the best theta, the steps taken, and whether the columns may be dependent."""
    tol = _checks.number(model.tol, "tol", at_least=0)
    max_iter = _checks.integer(model.max_iter, "max_iter", 1)
    seed = 0 if model.random_state is None else _inputs.seed(model.random_state)
    descent = Descent(objective, theta, np.random.default_rng(seed))
    with Progress(model.progress, type(model).__name__) as progress:
        for steps in range(max_iter + 1):
            # The gap is the square of the error in the coefficients.
            if descent.is_within(min(tol**2, 1e-4)):
                return descent.final(), max(steps, 1), descent.singular
            if steps < max_iter:
                descent.step()
                progress.update(steps + 1, max_iter)
    message = (
        f"{type(model).__name__} stopped short of the optimum at max_iter={max_iter}; raise it"
    )
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return descent.point.theta, max_iter, descent.singular


def _start(model: Any, objective: Objective, outputs: int) -> Array:
    """Return zeros, or under `warm_start` the last fit if it has the right shape."""
    shape = outputs, len(objective.centre)
    warm = _inputs.flag(model.warm_start, "warm_start") and hasattr(model, "coef_")
    if warm and np.atleast_2d(model.coef_).shape == shape:
        return objective.theta(model.coef_.reshape(shape), model.intercept_ * model.fit_intercept)
    return np.zeros((outputs, shape[1] + 1))


class Lasso(LinearRegressor):
    """Minimise the weighted mean of (y_i - w'x_i - b)^2 / 2, plus alpha |w|_1.

    It is the MAP estimate under a Laplace prior, and its zeros are exact. The fit ends when the
    objective is within a share tol^2 of its optimum, which puts the coefficients within about
    `tol`. `random_state` picks the rows that estimate the curvature; None always picks the same.

    >>> Lasso(alpha=0.5).fit([[-1, 0], [1, 0], [0, -1], [0, 1]], [-3, 3, -0.5, 0.5]).coef_.round(9)
    array([2., 0.])
    """

    n_iter_: int

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-7,
        warm_start: bool = False,
        random_state: Any = None,
        progress: bool | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        alpha = _checks.number(self.alpha, "alpha", at_least=0)
        fit_intercept = _inputs.flag(self.fit_intercept, "fit_intercept")
        data = _inputs.features(X, scan=False)
        goals = _inputs.targets(y, len(data))
        weights = _inputs.sample_weights(sample_weight, len(data))
        Y = goals.reshape(len(data), -1)
        _inputs.model_size(Y.shape[1], data.shape[1])
        if alpha:
            level = np.average(Y, 0, weights if len(weights) else None) * fit_intercept
            samples = Samples.of(data, Y - level, weights)
            penalty, moments = Penalty(l1=alpha), samples.moments()
            objective = Objective.of(samples, "squared_error", penalty, fit_intercept, moments)
            theta = _start(self, objective, Y.shape[1])
            theta[:, -1] = 0
            theta, steps, _ = _minimise(self, objective, theta)
            coef, intercept = objective.model(theta)
            coef, intercept = in_precision(data.dtype, coef, intercept + level, objective.centre)
        else:
            problem, steps = LeastSquares(data, Y, weights, fit_intercept), 1
            coef, intercept = in_precision(data.dtype, *problem.solve(0), problem.centre)
        if goals.ndim == 1:
            coef, intercept = coef[0], intercept[0]
        return self._fitted(X, data.shape[1], coef_=coef, intercept_=intercept, n_iter_=steps)


class LogisticRegression(SoftmaxClassifier):
    """Minimise C sum_i s_i (-ln P(y_i | x_i)) + l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.

    P(1 | x) = sigmoid(w'x + b) for two classes, and a softmax for more. ``C=np.inf`` means no
    penalty. The data needs no scaling. `tol` and `random_state` are as in `Lasso`.

    >>> model = LogisticRegression(C=np.inf).fit([[0]] * 2 + [[1]] * 4, [0, 1, 0, 1, 1, 1])
    >>> model.predict_proba([[0], [1]]).round(6)
    array([[0.5 , 0.5 ],
           [0.25, 0.75]])
    """

    n_iter_: Array

    def __init__(
        self,
        *,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        max_iter: int = 1000,
        tol: float = 1e-6,
        warm_start: bool = False,
        random_state: Any = None,
        progress: bool | None = None,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        free = isinstance(self.C, float | np.floating) and math.isinf(self.C) and self.C > 0
        strength = 0.0 if free else 1 / _checks.number(self.C, "C", above=0)
        l1_ratio = _checks.number(self.l1_ratio, "l1_ratio", at_least=0, at_most=1)
        fit_intercept = _inputs.flag(self.fit_intercept, "fit_intercept")
        data = _inputs.features(X, scan=False)
        classes, codes = _inputs.encode(_inputs.labels(y, len(data)))
        weights = _inputs.class_weights(self.class_weight, classes, codes, sample_weight)
        loss, outputs = ("log_loss", 1) if len(classes) == 2 else ("softmax", len(classes))
        _inputs.model_size(outputs, data.shape[1])
        penalty = Penalty.elastic(strength / float(weights.sum() or len(data)), l1_ratio)
        samples = Samples.of(data, codes, weights)
        objective = Objective.of(samples, loss, penalty, fit_intercept, samples.moments())
        theta, steps, singular = _minimise(self, objective, _start(self, objective, outputs))
        coef, intercept = objective.model(theta)
        if free and singular:  # the shortest coefficients that give the same scores
            scores = data @ coef.T + intercept
            coef, intercept = LeastSquares(data, scores, weights, fit_intercept).solve(0)
        if outputs > 1:  # a softmax is blind to what all classes share
            intercept = intercept - intercept.mean()
        coef, intercept = in_precision(data.dtype, coef, intercept, objective.centre)
        model = {"coef_": coef, "intercept_": intercept, "classes_": classes}
        return self._fitted(X, data.shape[1], **model, n_iter_=np.array([steps]))

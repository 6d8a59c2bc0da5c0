"""The estimators that full-batch descent solves to the optimum."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.learning import _inputs
from fastinfer.learning._base import (
    LinearModel,
    LinearRegressor,
    SoftmaxClassifier,
    in_precision,
    warn_if_short,
)
from fastinfer.learning._coarse import Coarse
from fastinfer.learning._descent import Descent
from fastinfer.learning._least_squares import LeastSquares
from fastinfer.learning._objective import Objective, Penalty, Samples

_SMALL = 1 << 15  # items of X, up to which further digits cost next to nothing
_LARGE = 1 << 21  # from which a first fit to a share of the rows pays
_PILOT_SHARE, _PILOT_ROWS, _PILOT_STEPS = 16, 40, 12  # the rows are for each coefficient
_MAX_GRAM_COLUMNS = 300  # past which a working set beats the whole Gram matrix
_MAX_CHECKED_RANK = 1000


class _Solver(LinearModel):
    """The parameters and the iteration that both estimators share."""

    fit_intercept: bool
    max_iter: int
    tol: float
    warm_start: bool
    random_state: Any

    def _settings(self) -> tuple[float, int, int]:
        _inputs.flag(self.fit_intercept, "fit_intercept")
        _inputs.flag(self.warm_start, "warm_start")
        self._check_hints()
        _checks.choice(self.progress, "progress", (None, True, False))
        seed = 0 if self.random_state is None else _inputs.seed(self.random_state)
        tol = _checks.number(self.tol, "tol", at_least=0)
        return tol, _checks.integer(self.max_iter, "max_iter", 1), seed

    def _minimise(
        self, samples: Samples, loss: str, penalty: Penalty, outputs: int, level: Any = 0
    ) -> tuple[Array, Array, Objective, int]:
        """Return coefficients, intercepts, the objective and the steps taken.

        `level` is what has been taken from the targets.
        """
        tol, max_iter, seed = self._settings()
        (rows, d), rng = samples.X.shape, np.random.default_rng(seed)
        _inputs.model_size(outputs, d)
        pilot, moments = None, None
        if rows > _PILOT_SHARE * _PILOT_ROWS * (d + 1) and samples.X.size > _LARGE:
            pilot = samples.some(rows // _PILOT_SHARE, rng)
            moments = pilot.moments()
        if moments is None or not moments[1].all():  # the pilot may have missed a rare feature
            moments = samples.moments()
        objective = Objective.of(samples, loss, penalty, self.fit_intercept, moments)
        theta = np.zeros((outputs, d + 1))
        if self.warm_start and np.shape(np.atleast_2d(getattr(self, "coef_", ()))) == (outputs, d):
            intercept = (self.intercept_ - level) * self.fit_intercept
            theta = objective.theta(self.coef_.reshape(outputs, d), intercept)
        elif pilot is not None:
            theta = _rough_fit(objective.but(samples=pilot), theta, rng)
        # Draw as many rows for the Hessian as one pass over all of them pays for.
        drawn = rows * (d + 16) // (d * d // 12 + 400)
        coarse = Coarse(objective, outputs) if Coarse.suits(objective, outputs) else None
        descent = Descent(objective, theta, rng, max_iter, drawn, coarse)
        # The gap is the square of the error in the coefficients.
        tolerance = min(tol**2, 1e-4) * (1 if samples.X.size > _SMALL else 1e-6)
        with self._progress() as progress:
            steps = 0
            while not (done := descent.is_within(tolerance)) and steps < max_iter:
                descent.step()
                steps += 1
                progress.update(steps, max_iter)
        warn_if_short(done, done and descent.is_blind(), max_iter)
        coef, intercept = objective.model(descent.final() if done else descent.theta)
        return coef, intercept + level, objective, max(steps, 1)


def _rough_fit(objective: Objective, theta: Array, rng: np.random.Generator) -> Array:
    """Fit a share of the rows to within their own noise; if that is slow, they mislead."""
    descent = Descent(objective, theta, rng, 4 * _PILOT_STEPS)
    for _ in range(_PILOT_STEPS):
        if descent.is_near(theta.size / len(objective.samples.rows) / 4):
            return descent.final()
        descent.step()
    return theta


class Lasso(_Solver, LinearRegressor):
    """Minimise the weighted mean of (y_i - w'x_i - b)^2 / 2, plus alpha |w|_1.

    It is the MAP estimate under a Laplace prior, and its zeros are exact. The fit ends when the
    objective is within a share tol^2 of its optimum, which puts the coefficients within about
    `tol`. `random_state` picks the rows that estimate the curvature; None always picks the same.
    `positive` keeps every coefficient at zero or above.

    >>> Lasso(alpha=0.5).fit([[-1, 0], [1, 0], [0, -1], [0, 1]], [-3, 3, -0.5, 0.5]).coef_.round(9)
    array([2., 0.])
    """

    alpha: float
    positive: bool
    n_iter_: int

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        random_state: Any = None,
        progress: bool | None = None,
        positive: bool = False,
        copy_X: bool = True,
        precompute: bool | str = False,
        selection: str = "cyclic",
    ) -> None:
        self._store(locals())

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        positive = _inputs.flag(self.positive, "positive")
        alpha = _checks.number(self.alpha, "alpha", at_least=0)
        self._settings()
        data = _inputs.features(X, scan=False, any_order=True)
        goals = _inputs.targets(y, len(data))
        weights = _inputs.sample_weights(sample_weight, len(data))
        Y, found, steps = goals.reshape(len(data), -1), None, 1
        if positive or not alpha or data.shape[1] <= min(len(data) / 2, _MAX_GRAM_COLUMNS):
            problem = LeastSquares(data, Y, weights, self.fit_intercept)
            strength = alpha * (weights.sum() or len(Y))
            if positive:
                found = problem.positive(0, strength)
            else:
                found = problem.lasso(strength) if alpha else problem.solve(0)
            centre = problem.centre
        if found is None:
            level = np.average(Y, 0, weights if len(weights) else None) * self.fit_intercept
            samples = Samples.of(_inputs.features(data, scan=False), Y - level, weights)
            result = self._minimise(samples, "squared_error", Penalty(alpha), Y.shape[1], level)
            found, centre, steps = result[:2], result[2].centre, result[3]
        coef, intercept = in_precision(data, Y, *found, centre)
        if goals.ndim == 1:
            coef, intercept = coef[0], intercept[0]
        return self._fitted(X, data.shape[1], coef_=coef, intercept_=intercept, n_iter_=steps)


class LogisticRegression(_Solver, SoftmaxClassifier):
    """Minimise C sum_i s_i (-ln P(y_i | x_i)) + l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.

    P(1 | x) = sigmoid(w'x + b) for two classes, and a softmax for more. ``C=np.inf`` means no
    penalty. The data needs no scaling. `tol` and `random_state` are as in `Lasso`.

    >>> model = LogisticRegression(C=np.inf).fit([[0]] * 2 + [[1]] * 4, [0, 1, 0, 1, 1, 1])
    >>> model.predict_proba([[0], [1]]).round(6)
    array([[0.5 , 0.5 ],
           [0.25, 0.75]])
    """

    C: float
    l1_ratio: float
    class_weight: Any
    n_iter_: Array

    def __init__(
        self,
        *,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        random_state: Any = None,
        progress: bool | None = None,
        verbose: int = 0,
        solver: str = "lbfgs",
        dual: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        free = isinstance(self.C, float | np.floating) and math.isinf(self.C) and self.C > 0
        strength = 0.0 if free else 1 / _checks.number(self.C, "C", above=0)
        l1_ratio = _checks.number(self.l1_ratio, "l1_ratio", at_least=0, at_most=1)
        data = _inputs.features(X, scan=False)
        classes, codes = _inputs.encode(_inputs.labels(y, len(data)))
        weights = _inputs.class_weights(self.class_weight, classes, codes, sample_weight)
        loss, outputs = ("log_loss", 1) if len(classes) == 2 else ("softmax", len(classes))
        penalty = Penalty.elastic(strength / float(weights.sum() or len(data)), l1_ratio)
        samples = Samples.of(data, codes, weights)
        coef, intercept, objective, steps = self._minimise(samples, loss, penalty, outputs)
        if not penalty.l1 and _may_be_dependent(objective):
            coef, intercept = _shortest(data, weights, coef, intercept, self.fit_intercept)
        if outputs > 1:  # a softmax is blind to what all classes share
            intercept = intercept - intercept.mean()
        coef, intercept = in_precision(data, None, coef, intercept, objective.centre)
        model = {"coef_": coef, "intercept_": intercept, "classes_": classes}
        return self._fitted(X, data.shape[1], **model, n_iter_=np.array([steps]))


def _may_be_dependent(objective: Objective) -> bool:
    """Tell whether some rows show dependent columns, with too small a penalty to settle them."""
    X, _, weights, _ = objective.samples
    if min(X.shape) > _MAX_CHECKED_RANK or objective.penalty.l2 > 1e-9 * objective.squares.max():
        return False
    some = X[:: max(len(X) // (4 * X.shape[1] + 100), 1)]
    problem = LeastSquares(some, np.zeros((len(some), 1)), _inputs.NO_WEIGHTS, True)
    problem.solve(0)
    return problem.rank < X.shape[1] or not weights.all()


def _shortest(
    X: Array, weights: Array, coef: Array, intercept: Array, fit_intercept: bool
) -> tuple[Array, Array]:
    """Return the shortest coefficients that give the same scores, if rounding lets them."""
    X = X.astype(np.float64, copy=False)
    scores = X @ coef.T + intercept
    short, offset = LeastSquares(X, scores, weights, fit_intercept).solve(0)
    moved = (X @ short.T + offset - scores)[weights > 0 if len(weights) else slice(None)]
    return (short, offset) if np.abs(moved).max() < 1e-6 else (coef, intercept)

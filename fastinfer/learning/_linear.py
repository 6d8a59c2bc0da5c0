"""The estimators that least squares solves in closed form."""

import functools
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._parallel import interruptibly
from fastinfer.learning import _inputs
from fastinfer.learning._base import LinearClassifier, LinearRegressor, in_precision
from fastinfer.learning._least_squares import LeastSquares
from fastinfer.learning._quadratic import qr


class _Regression(LinearRegressor):
    fit_intercept: bool
    positive: bool

    def _problem(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[LeastSquares, Any]:
        """Return the problem, and the index that gives results the shape that `y` asks for."""
        self._check_hints()
        data = _inputs.features(X, scan=False, any_order=True)
        goals = _inputs.targets(y, len(data))
        weights = _inputs.sample_weights(sample_weight, len(data))
        intercept = _inputs.flag(self.fit_intercept, "fit_intercept")
        problem = LeastSquares(data, goals.reshape(len(data), -1), weights, intercept)
        return problem, 0 if goals.ndim == 1 else slice(None)

    def _solve(self, problem: LeastSquares, alpha: float) -> tuple[Array, Array]:
        positive = _inputs.flag(self.positive, "positive")
        return problem.positive(alpha) if positive else problem.solve(alpha)


def _rounded(problem: LeastSquares, coef: Array, intercept: Array) -> Any:
    return in_precision(problem.X, problem.Y, coef, intercept, problem.centre)


class LinearRegression(_Regression):
    """Least squares: minimise sum_i s_i (y_i - w'x_i - b)^2, for scalar or vector targets.

    The units of the columns do not matter. If the columns are dependent, `coef_` is the shortest
    solution and `rank_` counts the independent ones. `positive` keeps every coefficient at zero
    or above.

    >>> model = LinearRegression().fit([[0, 0], [1e7, 0], [0, 1], [1e7, 1]], [0, 1, 2, 3])
    >>> model.coef_
    array([1.e-07, 2.e+00])
    """

    rank_: int
    _factor: Array

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        positive: bool = False,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        problem, shape = self._problem(X, y, sample_weight)
        coef, intercept = _rounded(problem, *self._solve(problem, 0.0))
        factor: Any = problem.factor
        if len(factor) < factor.shape[1]:  # keep nothing as large as wide data
            factor = qr(factor.T, "raw", False)[1]
        model = {"coef_": coef[shape], "intercept_": intercept[shape]}
        return self._fitted(X, coef.shape[1], **model, rank_=problem.rank, _factor=factor)

    @property
    def singular_(self) -> Array:
        """The singular values of the centred, weighted data, falling."""
        self._require_fit()
        values = functools.partial(np.linalg.svd, self._factor, compute_uv=False)
        return np.asarray(interruptibly(values, 8 * len(self._factor) ** 3))


class Ridge(_Regression):
    """Minimise sum_i s_i (y_i - w'x_i - b)^2 + alpha |w|^2; `alpha` may differ by target.

    It is the MAP estimate under a Gaussian prior, with alpha = noise variance / prior variance.

    >>> Ridge(alpha=2).fit([[-1], [1]], [-1, 1]).coef_
    array([0.5])
    """

    alpha: ArrayLike

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        positive: bool = False,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        alphas = _checks.array(self.alpha, "alpha", ndim=(0, 1), dtype=np.float64).reshape(-1)
        problem, shape = self._problem(X, y, sample_weight)
        outputs = problem.Y.shape[1]
        if len(alphas) not in (1, outputs) or alphas.min() < 0:
            raise ValueError(
                f"alpha must be one number or {outputs}, one for each target, and at least 0, "
                f"not {self.alpha!r}"
            )
        coef, intercept = self._solve(problem, float(alphas[0]))
        for alpha in set(alphas.tolist()) - {alphas[0]}:
            mine = alphas == alpha
            share = LeastSquares(problem.X, problem.Y[:, mine], problem.weights, self.fit_intercept)
            coef[mine], intercept[mine] = self._solve(share, alpha)
        coef, intercept = _rounded(problem, coef, intercept)
        model = {"coef_": coef[shape], "intercept_": intercept[shape]}
        return self._fitted(X, coef.shape[1], **model, n_iter_=1)


class LeastSquaresClassifier(LinearClassifier):
    """Least squares on targets of -1 and +1, then the sign; a score of zero counts as +1.

    More than two classes get a score each, against the rest. `alpha` adds ridge's penalty.

    >>> LeastSquaresClassifier(fit_intercept=False).fit([[-1], [2]], [-1, 1]).predict([[-3], [0]])
    array([-1,  1])
    """

    _zero_is_positive = True

    def __init__(
        self, alpha: float = 0.0, *, fit_intercept: bool = True, class_weight: Any = None
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        alpha = _checks.number(self.alpha, "alpha", at_least=0)
        data = _inputs.features(X, scan=False, any_order=True)
        classes, codes = _inputs.encode(_inputs.labels(y, len(data)))
        weights = _inputs.class_weights(self.class_weight, classes, codes, sample_weight)
        signs = np.where(codes[:, None] == np.arange(len(classes) == 2, len(classes)), 1.0, -1.0)
        fit_intercept = _inputs.flag(self.fit_intercept, "fit_intercept")
        problem = LeastSquares(data, signs, weights, fit_intercept)
        coef, intercept = _rounded(problem, *problem.solve(alpha))
        return self._fitted(X, data.shape[1], coef_=coef, intercept_=intercept, classes_=classes)

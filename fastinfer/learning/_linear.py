"""The estimators that least squares solves in closed form."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._numerics.linalg import householder_qr, singular_values
from fastinfer.learning import _inputs
from fastinfer.learning._linear_model import LinearClassifier, LinearRegressor, rounded_model
from fastinfer.learning._solvers.least_squares import LeastSquares


class _Regression(LinearRegressor):
    fit_intercept: bool
    positive: bool

    def _problem(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[LeastSquares, Any]:
        """Return the problem, and the index that gives results the shape that `y` asks for."""
        self._check_ignored_parameters()
        data = _inputs.features(X, scan=False, any_order=True)
        targets = _inputs.targets(y, len(data))
        weights = _inputs.sample_weights(sample_weight, len(data))
        intercept = _inputs.flag(self.fit_intercept, "fit_intercept")
        problem = LeastSquares(data, targets.reshape(len(data), -1), weights, intercept)
        return problem, 0 if targets.ndim == 1 else slice(None)

    def _solve(self, problem: LeastSquares, alpha: float) -> tuple[Array, Array]:
        positive = _inputs.flag(self.positive, "positive")
        return problem.positive(alpha) if positive else problem.solve(alpha)


def _rounded(problem: LeastSquares, coef: Array, intercept: Array) -> Any:
    return rounded_model(problem.X, problem.Y, coef, intercept, problem.centre)


class LinearRegression(_Regression):
    """Least squares: minimise sum_i s_i (y_i - w'x_i - b)^2, for scalar or vector targets.

    The units of the columns do not matter. If the columns are dependent, `coef_` is the
    minimum-norm solution. The method is Cholesky or QR, refined in extra precision.

    Parameters
    ----------
    fit_intercept : bool, default True
        Whether to fit b, which is never penalised. Otherwise b is 0.
    positive : bool, default False
        Keep every coefficient at zero or above, for up to 2,000 features.
    copy_X, tol, n_jobs
        Accepted for compatibility with scikit-learn. They are without effect.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept b.
    rank_ : int
        The number of independent columns.
    singular_ : ndarray
        The falling singular values of the centred, weighted data.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if X was a data frame with strings for names.

    References
    ----------
    .. [1] A. Bjorck, Numerical Methods for Least Squares Problems, SIAM, 1996.

    Examples
    --------
    >>> from fastinfer.learning import LinearRegression
    >>> model = LinearRegression().fit([[0, 0], [1e7, 0], [0, 1], [1e7, 1]], [0, 1, 2, 3])
    >>> model.coef_
    array([1.e-07, 2.e+00])
    """

    _keeps_column_axis = True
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
        """Fit the model.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A row for each sample.
        y : array_like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array_like of shape (n_samples,), optional
            The weight s_i of each row, at least 0. By default all are 1.

        Returns
        -------
        self
            The fitted estimator.
        """
        problem, shape = self._problem(X, y, sample_weight)
        coef, intercept = _rounded(problem, *self._solve(problem, 0.0))
        factor: Any = problem.factor
        if len(factor) < factor.shape[1]:  # keep nothing as large as wide data
            factor = householder_qr(factor.T)[1]
        model = {"coef_": coef[shape], "intercept_": intercept[shape]}
        return self._fitted(X, coef.shape[1], **model, rank_=problem.rank, _factor=factor)

    @property
    def singular_(self) -> Array:
        """The singular values of the centred, weighted data, falling."""
        self._require_fit()
        return singular_values(self._factor)


class Ridge(_Regression):
    """Ridge regression: minimise sum_i s_i (y_i - w'x_i - b)^2 + alpha |w|^2.

    It is the MAP estimate under a Gaussian prior, with alpha = noise variance / prior variance.

    Parameters
    ----------
    alpha : float or array_like of shape (n_targets,), default 1.0
        The strength of the penalty, at least 0.
    fit_intercept : bool, default True
        Whether to fit b, which is never penalised. Otherwise b is 0.
    positive : bool, default False
        Keep every coefficient at zero or above, for up to 2,000 features.
    copy_X, max_iter, tol, solver, random_state
        Accepted for compatibility with scikit-learn. They are without effect.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept b.
    n_iter_ : int
        Always 1, as the solution is direct.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if X was a data frame with strings for names.

    References
    ----------
    .. [1] A. E. Hoerl and R. W. Kennard, "Ridge regression: biased estimation for nonorthogonal
       problems", Technometrics 12, 1970.

    Examples
    --------
    >>> from fastinfer.learning import Ridge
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
        """Fit the model.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A row for each sample.
        y : array_like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array_like of shape (n_samples,), optional
            The weight s_i of each row, at least 0. By default all are 1.

        Returns
        -------
        self
            The fitted estimator.
        """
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
            selected = alphas == alpha
            subproblem = LeastSquares(
                problem.X, problem.Y[:, selected], problem.weights, self.fit_intercept
            )
            coef[selected], intercept[selected] = self._solve(subproblem, alpha)
        coef, intercept = _rounded(problem, coef, intercept)
        model = {"coef_": coef[shape], "intercept_": intercept[shape]}
        return self._fitted(X, coef.shape[1], **model, n_iter_=1)


class LeastSquaresClassifier(LinearClassifier):
    """Minimise sum_i s_i (t_i - w'x_i - b)^2 + alpha |w|^2, for targets t of -1 and +1.

    The class is the sign of the score, and a score of zero counts as +1. More than two classes get
    a score each, against the rest.

    Parameters
    ----------
    alpha : float, default 0.0
        The strength of the penalty, at least 0.
    fit_intercept : bool, default True
        Whether to fit b, which is never penalised. Otherwise b is 0.
    class_weight : dict or "balanced", optional
        A factor on the weights of each class. "balanced" gives all classes the same total.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The coefficients w. Two classes have one row, in favour of ``classes_[1]``.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercept b.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if X was a data frame with strings for names.

    References
    ----------
    .. [1] T. Hastie, R. Tibshirani and J. Friedman, The Elements of Statistical Learning, 2nd ed.,
       Springer, 2009, chapter 4.

    Examples
    --------
    >>> from fastinfer.learning import LeastSquaresClassifier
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
        """Fit the model.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A row for each sample.
        y : array_like of shape (n_samples,)
            The class labels: whole numbers or strings.
        sample_weight : array_like of shape (n_samples,), optional
            The weight s_i of each row, at least 0. By default all are 1.

        Returns
        -------
        self
            The fitted estimator.
        """
        alpha = _checks.number(self.alpha, "alpha", at_least=0)
        data = _inputs.features(X, scan=False, any_order=True)
        classes, codes = _inputs.encode(_inputs.labels(y, len(data)))
        weights = _inputs.class_weights(self.class_weight, classes, codes, sample_weight)
        scored_classes = [1] if len(classes) == 2 else np.arange(len(classes))
        signs = np.where(codes[:, None] == scored_classes, 1.0, -1.0)
        fit_intercept = _inputs.flag(self.fit_intercept, "fit_intercept")
        problem = LeastSquares(data, signs, weights, fit_intercept)
        coef, intercept = _rounded(problem, *problem.solve(alpha))
        return self._fitted(X, data.shape[1], coef_=coef, intercept_=intercept, classes_=classes)

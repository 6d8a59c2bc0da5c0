"""The estimators that least squares solves in closed form."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._numerics.linalg import householder_qr, singular_values
from fastinfer.learning import _inputs
from fastinfer.learning._iterative_model import SquaredLossModel
from fastinfer.learning._linear_model import LinearClassifier, rounded_model
from fastinfer.learning._losses import class_signs
from fastinfer.learning._solvers.least_squares import LeastSquares


@dataclass(eq=False, repr=False, kw_only=True)
class LinearRegression(SquaredLossModel):
    """Least squares: minimise sum_i s_i (y_i - w'x_i - b)^2, for scalar or vector targets.

    The units of the columns do not matter. If the columns are dependent, `coef_` is the
    minimum-norm solution. The method is Cholesky or QR, refined in extra precision.

    Parameters
    ----------
    fit_intercept : bool, default True
        Whether to fit b, which is never penalised. Otherwise b is 0.
    positive : bool, default False
        Keep every coefficient at zero or above.
    tol : float, default 1e-6
        As in `Lasso`, for `positive` coefficients. Other problems are solved directly.
    copy_X, n_jobs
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

    fit_intercept: bool = True
    positive: bool = False
    copy_X: bool = True
    tol: float = 1e-6
    n_jobs: int | None = None

    _keeps_column_axis = True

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
        data, Y, weights, shape = self._checked(X, y, sample_weight)
        coef, intercept, _, problem = self._solve(data, Y, weights)
        if problem is None:  # the rank still needs a factor
            problem = LeastSquares(data, Y, weights, self.fit_intercept)
            problem.solve(0)
        factor = problem.factor
        if len(factor) < factor.shape[1]:  # keep nothing as large as wide data
            factor = householder_qr(factor.T)[1]
        model = {"coef_": coef[shape], "intercept_": intercept[shape]}
        return self._fitted(X, coef.shape[1], **model, rank_=problem.rank, _factor=factor)

    @property
    def singular_(self) -> Array:
        """The singular values of the centred, weighted data, falling."""
        self._require_fit()
        return singular_values(self._factor)


@dataclass(eq=False, repr=False)
class Ridge(SquaredLossModel):
    """Ridge regression: minimise sum_i s_i (y_i - w'x_i - b)^2 + alpha |w|^2.

    It is the MAP estimate under a Gaussian prior, with alpha = noise variance / prior variance.

    Parameters
    ----------
    alpha : float or array_like of shape (n_targets,), default 1.0
        The strength of the penalty, at least 0.
    fit_intercept : bool, default True
        Whether to fit b, which is never penalised. Otherwise b is 0.
    positive : bool, default False
        Keep every coefficient at zero or above.
    max_iter : int, optional
        The most steps, by default 1,000, on sparse data or with `positive` coefficients. Other
        problems are solved directly.
    tol : float, default 1e-4
        Those steps end as `Lasso`'s do, proved within a share `tol` of the optimum.
    copy_X, solver, random_state
        Accepted for compatibility with scikit-learn. They are without effect.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept b.
    n_iter_ : int
        The number of steps; 1 for a direct solution.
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

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    positive: bool = False
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    solver: str = "auto"
    random_state: Any = None

    _accepts_sparse = True

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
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
        data, Y, weights, shape = self._checked(X, y, sample_weight)
        outputs = Y.shape[1]
        if len(alphas) not in (1, outputs) or alphas.min() < 0:
            raise ValueError(
                f"alpha must be one number or {outputs}, one for each target, and at least 0, "
                f"not {self.alpha!r}"
            )
        fits = []
        for k, targets in enumerate([Y] if np.ptp(alphas) == 0 else np.hsplit(Y, outputs)):
            fits.append(self._solve(data, targets, weights, l2=alphas[k]))
        coefs, intercepts, steps, _ = zip(*fits, strict=True)
        model = {"coef_": np.vstack(coefs)[shape], "intercept_": np.hstack(intercepts)[shape]}
        return self._fitted(X, data.shape[1], **model, n_iter_=max(steps))


@dataclass(eq=False, repr=False)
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

    alpha: float = 0.0
    _: KW_ONLY
    fit_intercept: bool = True
    class_weight: Any = None

    _zero_is_positive = True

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
        signs = class_signs(codes, classes)
        fit_intercept = _inputs.flag(self.fit_intercept, "fit_intercept")
        problem = LeastSquares(data, signs, weights, fit_intercept)
        coef, intercept = rounded_model(data, signs, *problem.solve(alpha), problem.centre)
        return self._fitted(X, data.shape[1], coef_=coef, intercept_=intercept, classes_=classes)

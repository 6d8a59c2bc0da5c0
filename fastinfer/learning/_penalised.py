"""The estimators that the iterative solvers take to the optimum."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer.learning import _inputs
from fastinfer.learning._iterative_model import IterativeModel, SquaredLossModel
from fastinfer.learning._linear_model import SoftmaxClassifier
from fastinfer.learning._losses import Penalty, loss_for_outputs, output_count
from fastinfer.learning._samples import Samples
from fastinfer.learning._solvers.iterative import Problem


@dataclass(eq=False, repr=False)
class Lasso(SquaredLossModel):
    """The lasso: minimise the weighted mean of (y_i - w'x_i - b)^2 / 2, plus alpha |w|_1.

    It is the MAP estimate under a Laplace prior, and its zeros are exact.

    Parameters
    ----------
    alpha : float, default 1.0
        The strength of the penalty, at least 0.
    fit_intercept : bool, default True
        Whether to fit b, which is never penalised. Otherwise b is 0.
    max_iter : int, default 1000
        The most steps. A fit that stops short warns with `fastinfer.ConvergenceWarning`.
    tol : float, default 1e-4
        The fit ends when a duality gap proves that the objective is within a share `tol` of its
        optimum, or it warns. It aims higher, to put the coefficients within about `tol` too.
    warm_start : bool, default False
        Start from the last fit's model.
    random_state : int, Generator or RandomState, optional
        Picks the rows that estimate the Hessian. None always picks the same.
    progress : bool, optional
        Whether to show a progress bar. By default, only a long interactive fit does.
    positive : bool, default False
        Keep every coefficient at zero or above.
    copy_X, precompute, selection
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
    .. [1] R. Tibshirani, "Regression shrinkage and selection via the lasso", Journal of the Royal
       Statistical Society B 58, 1996.

    Examples
    --------
    >>> from fastinfer.learning import Lasso
    >>> Lasso(alpha=0.5).fit([[-1, 0], [1, 0], [0, -1], [0, 1]], [-3, 3, -0.5, 0.5]).coef_.round(9)
    array([2., 0.])
    """

    alpha: float = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float = 1e-4
    warm_start: bool = False
    random_state: Any = None
    progress: bool | None = None
    positive: bool = False
    copy_X: bool = True
    precompute: bool | str = False
    selection: str = "cyclic"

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
        alpha = _checks.number(self.alpha, "alpha", at_least=0)
        data, Y, weights, shape = self._checked(X, y, sample_weight)
        l1 = alpha * float(weights.sum() or len(Y))
        coef, intercept, steps, _ = self._solve(data, Y, weights, l1=l1)
        model = {"coef_": coef[shape], "intercept_": intercept[shape]}
        return self._fitted(X, data.shape[1], **model, n_iter_=steps)


@dataclass(eq=False, repr=False, kw_only=True)
class LogisticRegression(IterativeModel, SoftmaxClassifier):
    """Minimise C sum_i s_i (-ln P(y_i | x_i)) + l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2.

    P(1 | x) = sigmoid(w'x + b) for two classes, and a softmax for more. The data needs no scaling.
    Without a penalty, separated classes have no optimum, and the fit warns.

    Parameters
    ----------
    C : float, default 1.0
        The inverse strength of the penalty, above 0. ``np.inf`` means no penalty.
    l1_ratio : float, default 0.0
        The share of the penalty that is L1, from 0 to 1.
    fit_intercept : bool, default True
        Whether to fit b, which is never penalised. Otherwise b is 0.
    class_weight : dict or "balanced", optional
        A factor on the weights of each class. "balanced" gives all classes the same total.
    max_iter : int, default 1000
        The most steps. A fit that stops short warns with `fastinfer.ConvergenceWarning`.
    tol : float, default 1e-4
        The fit ends when a duality gap proves that the objective is within a share `tol` of its
        optimum, or it warns. It aims higher, to put the coefficients within about `tol` too.
    warm_start : bool, default False
        Start from the last fit's model.
    random_state : int, Generator or RandomState, optional
        Picks the rows that estimate the Hessian. None always picks the same.
    progress : bool, optional
        Whether to show a progress bar. By default, only a long interactive fit does.
    verbose : int, default 0
        Above 0, shows the bar unless `progress` is False.
    solver, dual, n_jobs
        Accepted for compatibility with scikit-learn. They are without effect.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The coefficients w. Two classes have one row, in favour of ``classes_[1]``.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercept b.
    n_iter_ : ndarray of shape (1,)
        The number of steps.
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
    >>> import numpy as np
    >>> from fastinfer.learning import LogisticRegression
    >>> model = LogisticRegression(C=np.inf).fit([[0]] * 2 + [[1]] * 4, [0, 1, 0, 1, 1, 1])
    >>> model.predict_proba([[0], [1]]).round(6)
    array([[0.5 , 0.5 ],
           [0.25, 0.75]])
    """

    C: float = 1.0
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    class_weight: Any = None
    max_iter: int = 1000
    tol: float = 1e-4
    warm_start: bool = False
    random_state: Any = None
    progress: bool | None = None
    verbose: int = 0
    solver: str = "lbfgs"
    dual: bool = False
    n_jobs: int | None = None

    _accepts_sparse = True

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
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
        unpenalised = isinstance(self.C, float | np.floating) and math.isinf(self.C) and self.C > 0
        strength = 0.0 if unpenalised else 1 / _checks.number(self.C, "C", above=0)
        l1_ratio = _checks.number(self.l1_ratio, "l1_ratio", at_least=0, at_most=1)
        self._check_parameters()
        data = _inputs.without_repeats(_inputs.features(X, scan=False, sparse=True))
        rows, d = data.shape
        classes, codes = _inputs.encode(_inputs.labels(y, rows))
        weights = _inputs.class_weights(self.class_weight, classes, codes, sample_weight)
        outputs = output_count(classes)
        loss = loss_for_outputs("log_loss", outputs)
        penalty = Penalty.elastic(strength / float(weights.sum() or rows), l1_ratio)
        problem = Problem(Samples.of(data, codes, weights), loss, penalty, self.fit_intercept)
        coef, intercept, steps = self._minimise(problem, outputs, depth=1)
        model = {"coef_": coef, "intercept_": intercept, "classes_": classes}
        return self._fitted(X, d, **model, n_iter_=np.array([steps]))

"""Linear models fitted by stochastic gradient descent."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer._checks import Array
from fastinfer.learning import _inputs
from fastinfer.learning._linear_model import LinearRegressor, SoftmaxClassifier
from fastinfer.learning._losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES, output_count
from fastinfer.learning._sgd.estimator import SGD, Task


class SGDRegressor(SGD, LinearRegressor):
    """Minimise the weighted mean of |y - W x - b|^2 / 2, plus alpha times a penalty, by SGD.

    The default rate needs no scaling of the data, and finishes with full-batch steps. The others
    run the textbook recursion on the data as given, with the weights s_i scaled to average 1::

        w <- (1 - eta alpha) w + eta mean over the batch of s_i (y_i - w'x_i - b) x_i

    Parameters
    ----------
    loss : {"squared_error"}, default "squared_error"
        The loss of a row.
    penalty : {"l2", "l1", "elasticnet", None}, default "l2"
        The penalty is |W|^2 / 2, |W|_1, a mix of the two, or nothing.
    alpha : float, default 1e-4
        The strength of the penalty.
    l1_ratio : float, default 0.15
        The share of L1 in "elasticnet".
    fit_intercept : bool, default True
        Whether to fit b, which is never penalised. Otherwise b is 0.
    max_iter : int, default 1000
        The most epochs.
    tol : float or None, default 1e-3
        Under "auto", the fit ends within this share of the optimum, by its own estimate. Under
        the other rates, an epoch that gains less is a stall. None runs all `max_iter` epochs.
    shuffle : bool, default True
        Whether each epoch visits the rows in a new order.
    random_state : int, Generator or RandomState, optional
        The source of the shuffles and of the validation split.
    learning_rate : {"auto", "constant", "invscaling", "optimal", "adaptive"}, default "auto"
        After "auto", these set eta to eta0, eta0 / t^power_t, 1 / (alpha (t0 + t)), and eta0
        divided by 5 whenever the fit would otherwise end.
    eta0 : float, default 0.01
        The first step.
    power_t : float, default 0.25
        The exponent of "invscaling".
    batch_size : int or None, default 1
        The rows in an update. None takes them all.
    average : bool or int, default False
        Report the average of the weights, from the first update or from the given one.
    early_stopping : bool, default False
        Stop when the validation loss stalls, and keep the best model.
    validation_fraction : float, default 0.1
        The share of the rows that early stopping holds out, unless `fit` gets `validation`.
    n_iter_no_change : int, default 5
        The number of stalls in a row that ends the fit.
    warm_start : bool, default False
        Start from the last fit's model.
    progress : bool, optional
        Whether to show a progress bar. By default, only a long interactive fit does.
    verbose : int, default 0
        Above 0, shows the bar unless `progress` is False.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients w.
    intercept_ : ndarray of shape (1,) or (n_targets,)
        The intercept b.
    loss_curve_ : list of float
        The objective of each epoch, or of each chunk of more than one row.
    validation_loss_curve_ : list of float or None
        The mean loss of each epoch on the validation rows, if there are any.
    n_iter_ : int
        The number of epochs.
    t_ : float
        The number of updates, plus one.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if X was a data frame with strings for names.

    References
    ----------
    .. [1] L. Bottou, "Stochastic gradient descent tricks", in Neural Networks: Tricks of the Trade,
       2nd ed., Springer, 2012.
    .. [2] Y. Tsuruoka, J. Tsujii and S. Ananiadou, "Stochastic gradient descent training for
       L1-regularized log-linear models with cumulative penalty", ACL, 2009.

    Examples
    --------
    >>> from fastinfer.learning import SGDRegressor
    >>> model = SGDRegressor(random_state=0).fit([[100], [200], [300]], [1, 2, 3])
    >>> model.predict([[400]]).round(3)
    array([4.])
    """

    _losses = REGRESSION_LOSSES

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        random_state: Any = None,
        learning_rate: str = "auto",
        eta0: float = 0.01,
        power_t: float = 0.25,
        batch_size: int | None = 1,
        average: bool | int = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        progress: bool | None = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        validation: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> Self:
        """Fit the model afresh.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A row for each sample.
        y : array_like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        coef_init, intercept_init : array_like, optional
            The model to start from, shaped like `coef_` and `intercept_`.
        sample_weight : array_like of shape (n_samples,), optional
            The weight s_i of each row, at least 0. By default all are 1.
        validation : (X, y) pair, optional
            Rows to score after each epoch.

        Returns
        -------
        self
            The fitted estimator.
        """
        data = _inputs.features(X, scan=False)
        return self._fit(
            X, data, _regression(y, data, sample_weight), validation, coef_init, intercept_init
        )

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Make one pass over a chunk. Unshuffled, the model does not depend on the chunks.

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
        if not hasattr(self, "coef_"):
            data = _inputs.features(X, scan=False)
            return self._first_chunk(X, data, _regression(y, data, sample_weight, all_zero=True))
        data = self._features(X, scan=False)
        targets = self._encode_targets(y, len(data), self._stream.outputs, None)
        return self._next_chunk(
            data, targets, _inputs.sample_weights(sample_weight, len(data), all_zero=True)
        )

    def _encode_targets(self, y: ArrayLike, rows: int, outputs: int, classes: Any) -> Array:
        targets = _inputs.targets(y, rows)
        if targets.size != rows * outputs:
            raise ValueError(
                f"y must have {outputs} target(s) in each row, not shape {targets.shape}"
            )
        return targets if targets.ndim == 1 else targets.ravel()


def _regression(y: ArrayLike, data: Array, sample_weight: Any, all_zero: bool = False) -> Task:
    targets = _inputs.without_column_axis(_inputs.targets(y, len(data)))
    weights = _inputs.sample_weights(sample_weight, len(data), all_zero=all_zero)
    return Task(targets.ravel(), weights, targets.size // len(data), targets.ndim == 1)


class SGDClassifier(SGD, SoftmaxClassifier):
    """Minimise a weighted mean loss, plus alpha times a penalty, by SGD.

    Parameters
    ----------
    loss : {"log_loss", "hinge", "perceptron"}, default "log_loss"
        With the margin m = (w'x + b) times the label's sign, these are ln(1 + e^-m), max(0, 1 -
        m) and max(0, -m). For more than two classes "log_loss" is the cross-entropy of a
        softmax, and the others set each class against the rest. Zero weights minimise the
        perceptron's loss, so under the automatic rate it gets the hinge's margin.
    penalty, alpha, l1_ratio, fit_intercept
        The objective, as in `SGDRegressor`.
    learning_rate, eta0, power_t, batch_size, average, shuffle, random_state
        The steps, as in `SGDRegressor`, except that `power_t` defaults to 0.5.
    max_iter, tol, early_stopping, validation_fraction, n_iter_no_change
        When to stop, as in `SGDRegressor`. The same share of each class is held out.
    class_weight : dict or "balanced", optional
        A factor on the weights of each class. "balanced" gives all classes the same total.
    warm_start, progress, verbose
        As in `SGDRegressor`.
    n_jobs : int, optional
        Accepted for compatibility with scikit-learn, and without effect.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The coefficients w. Two classes have one row, in favour of ``classes_[1]``.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercept b.
    loss_curve_ : list of float
        The objective of each epoch, or of each chunk of more than one row.
    validation_loss_curve_ : list of float or None
        The mean loss of each epoch on the validation rows, if there are any.
    n_iter_ : int
        The number of epochs.
    t_ : float
        The number of updates, plus one.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if X was a data frame with strings for names.

    References
    ----------
    .. [1] L. Bottou, "Stochastic gradient descent tricks", in Neural Networks: Tricks of the Trade,
       2nd ed., Springer, 2012.

    Examples
    --------
    >>> from fastinfer.learning import SGDClassifier
    >>> model = SGDClassifier(random_state=0).fit([[1e3], [2e3], [8e3], [9e3]], list("aabb"))
    >>> model.predict([[0], [1e4]]).tolist()
    ['a', 'b']
    """

    _losses = CLASSIFICATION_LOSSES
    class_weight: Any

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        random_state: Any = None,
        learning_rate: str = "auto",
        eta0: float = 0.01,
        power_t: float = 0.5,
        batch_size: int | None = 1,
        average: bool | int = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        progress: bool | None = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        validation: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> Self:
        """Fit the model afresh.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A row for each sample.
        y : array_like of shape (n_samples,)
            The class labels: whole numbers or strings.
        coef_init, intercept_init : array_like, optional
            The model to start from, shaped like `coef_` and `intercept_`.
        sample_weight : array_like of shape (n_samples,), optional
            The weight s_i of each row, at least 0. By default all are 1.
        validation : (X, y) pair, optional
            Rows to score after each epoch.

        Returns
        -------
        self
            The fitted estimator.
        """
        data = _inputs.features(X, scan=False)
        classes, codes = _inputs.encode(_inputs.labels(y, len(data)))
        weights = _inputs.class_weights(self.class_weight, classes, codes, sample_weight)
        task = Task(codes.astype(np.float64), weights, output_count(classes), False, classes)
        return self._fit(X, data, task, validation, coef_init, intercept_init)

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Make one pass over a chunk. Unshuffled, the model does not depend on the chunks.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A row for each sample.
        y : array_like of shape (n_samples,)
            The class labels: whole numbers or strings.
        classes : array_like, optional
            All the labels that will occur. The first call needs them.
        sample_weight : array_like of shape (n_samples,), optional
            The weight s_i of each row, at least 0. By default all are 1.

        Returns
        -------
        self
            The fitted estimator.
        """
        first = not hasattr(self, "coef_")
        data = _inputs.features(X, scan=False) if first else self._features(X, scan=False)
        known = self._classes(classes, first)
        codes = self._encode_targets(y, len(data), 0, known)
        weights = _inputs.sample_weights(sample_weight, len(data), all_zero=True)
        if self.class_weight is not None:
            factors = _inputs.class_factors(self.class_weight, known, None)[codes.astype(np.intp)]
            weights = weights * factors if len(weights) else factors
        if first:
            return self._first_chunk(
                X, data, Task(codes, weights, output_count(known), False, known)
            )
        return self._next_chunk(data, codes, weights)

    def _classes(self, given: Any, first: bool) -> Array:
        if given is None and first:
            raise ValueError("classes must be passed on the first call to partial_fit")
        if not first:
            listed = given.tolist() if isinstance(given, np.ndarray) else given
            if given is None or (isinstance(listed, list) and listed == self.classes_.tolist()):
                return self.classes_
        classes = _inputs.encode(np.ravel(list(given)), "classes")[0]
        if not first and classes.tolist() != self.classes_.tolist():
            raise ValueError(f"classes must stay {self.classes_.tolist()}, not {classes.tolist()}")
        return classes

    def _encode_targets(self, y: ArrayLike, rows: int, outputs: int, classes: Any) -> Array:
        return _inputs.class_indices(_inputs.labels(y, rows), classes)

    def _with_probabilities(self, method: Any) -> Any:
        if self.loss != "log_loss":
            raise AttributeError(f"probabilities need loss='log_loss', not {self.loss!r}")
        return method

    @property
    def predict_proba(self) -> Any:
        """The method that gives each class's probability; only "log_loss" has one."""
        return self._with_probabilities(super().predict_proba)

    @property
    def predict_log_proba(self) -> Any:
        """The method that gives the logarithms of `predict_proba`."""
        return self._with_probabilities(super().predict_log_proba)

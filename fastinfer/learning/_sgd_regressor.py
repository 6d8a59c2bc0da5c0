"""A linear regression fitted by stochastic gradient descent."""

from typing import Any, Self

from numpy.typing import ArrayLike

from fastinfer._checks import Array
from fastinfer.learning import _inputs
from fastinfer.learning._linear_model import LinearRegressor
from fastinfer.learning._losses import REGRESSION_LOSSES
from fastinfer.learning._sgd.estimator import SGD, Task


class SGDRegressor(SGD, LinearRegressor):
    """Minimise the weighted mean loss of y - W x - b, plus alpha times a penalty, by SGD.

    The default rate needs no scaling of the data, and finishes with full-batch steps. The others
    run the textbook recursion on the data as given, with the weights s_i scaled to average 1. For
    the squared error::

        w <- (1 - eta alpha) w + eta mean over the batch of s_i (y_i - w'x_i - b) x_i

    Parameters
    ----------
    loss : str, default "squared_error"
        The loss of an error e: "squared_error", e^2 / 2; "huber", the same up to |e| = `epsilon`
        and straight beyond; "epsilon_insensitive", max(|e| - `epsilon`, 0); or its square,
        "squared_epsilon_insensitive".
    epsilon : float, default 0.1
        The width of the last three losses, in the unit of y.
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
        Under "auto", the fit ends within this share of the optimum, or warns. Under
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
    _flattens_one_output = True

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
        X : array_like or sparse matrix of shape (n_samples, n_features)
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
        data = _inputs.features(X, scan=False, sparse=True)
        task = _regression(y, data, sample_weight)
        return self._fit(X, data, task, validation, coef_init, intercept_init)

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Make one pass over a chunk. Unshuffled, the model does not depend on the chunks.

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
        if not hasattr(self, "_stream"):
            data = _inputs.features(X, scan=False, sparse=True)
            return self._first_chunk(X, data, _regression(y, data, sample_weight, all_zero=True))
        data = self._features(X, scan=False)
        targets = self._encode_targets(y, data.shape[0], self._stream.outputs, None)
        weights = _inputs.sample_weights(sample_weight, data.shape[0], all_zero=True)
        return self._next_chunk(data, targets, weights)

    def _encode_targets(self, y: ArrayLike, rows: int, outputs: int, classes: Any) -> Array:
        targets = _inputs.targets(y, rows)
        if targets.size != rows * outputs:
            raise ValueError(
                f"y must have {outputs} target(s) in each row, not shape {targets.shape}"
            )
        return targets if targets.ndim == 1 else targets.ravel()


def _regression(y: ArrayLike, data: Array, sample_weight: Any, all_zero: bool = False) -> Task:
    targets = _inputs.without_column_axis(_inputs.targets(y, data.shape[0]))
    weights = _inputs.sample_weights(sample_weight, data.shape[0], all_zero=all_zero)
    return Task(targets.ravel(), weights, targets.size // data.shape[0])

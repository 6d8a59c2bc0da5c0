"""A linear classifier fitted by stochastic gradient descent."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from fastinfer._checks import Array
from fastinfer.learning import _inputs
from fastinfer.learning._linear_model import SoftmaxClassifier
from fastinfer.learning._losses import CLASSIFICATION_LOSSES, output_count
from fastinfer.learning._sgd.estimator import SGD, Task


def _has_probabilities(model: "SGDClassifier") -> bool:
    return model.loss in ("log_loss", "modified_huber")


@dataclass(eq=False, repr=False)
class SGDClassifier(SGD, SoftmaxClassifier):
    """Minimise a weighted mean loss, plus alpha times a penalty, by SGD.

    Parameters
    ----------
    loss : str, default "log_loss"
        With the margin m = (w'x + b) times the label's sign: "log_loss", ln(1 + e^-m); "hinge",
        max(0, 1 - m); "squared_hinge"; "modified_huber", the same but -4 m below m = -1; and
        "perceptron", max(0, -m). The losses of `SGDRegressor` fit the signs. For more than two
        classes "log_loss" is the cross-entropy of a softmax, and the others set each class against
        the rest. Zero weights minimise the perceptron's loss, so under the automatic rate it gets
        the hinge's margin.
    penalty, alpha, l1_ratio, fit_intercept, epsilon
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

    loss: str = "log_loss"
    _: KW_ONLY
    power_t: float = 0.5
    class_weight: Any = None
    n_jobs: int | None = None

    _losses = CLASSIFICATION_LOSSES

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
        data = _inputs.features(X, scan=False, sparse=True)
        classes, codes = _inputs.encode(_inputs.labels(y, data.shape[0]))
        weights = _inputs.class_weights(self.class_weight, classes, codes, sample_weight)
        task = Task(codes.astype(np.float64), weights, output_count(classes), classes)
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
        X : array_like or sparse matrix of shape (n_samples, n_features)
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
        first = not hasattr(self, "_stream")
        data = (
            _inputs.features(X, scan=False, sparse=True) if first else self._features(X, scan=False)
        )
        known = self._classes(classes, first)
        codes = self._encode_targets(y, data.shape[0], 0, known)
        weights = _inputs.sample_weights(sample_weight, data.shape[0], all_zero=True)
        if self.class_weight is not None:
            factors = _inputs.class_factors(self.class_weight, known, None)[codes.astype(np.intp)]
            weights = weights * factors if len(weights) else factors
        if first:
            return self._first_chunk(X, data, Task(codes, weights, output_count(known), known))
        return self._next_chunk(data, codes, weights, known)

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

    @available_if(_has_probabilities)
    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the probability of each class. Only "log_loss" and "modified_huber" give one.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            A row for each sample.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The sigmoid or softmax of the scores; for "modified_huber", 1 + the score clipped to
            [-1, 1], over the sum of these for all classes.
        """
        if self.loss == "log_loss":
            return super().predict_proba(X)
        scores = self.decision_function(X)
        by_class = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        shares = 1 + by_class.clip(-1, 1)
        shares[~shares.any(axis=1)] = 1
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the natural logarithms of `predict_proba`.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            A row for each sample.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.
        """
        if self.loss == "log_loss":
            return super().predict_log_proba(X)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

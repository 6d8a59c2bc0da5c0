"""Linear models fitted by stochastic gradient descent."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer._checks import Array
from fastinfer.learning import _inputs
from fastinfer.learning._base import LinearRegressor, SoftmaxClassifier
from fastinfer.learning._sgd_base import SGD, Task


class SGDRegressor(SGD, LinearRegressor):
    """Minimise the weighted mean of |y - W x - b|^2 / 2, plus alpha times a penalty on W.

    The penalty is |W|^2 / 2 ("l2"), |W|_1 ("l1"), their mix by `l1_ratio` ("elasticnet") or None.

    ``learning_rate="auto"`` needs no scaling of the data, and ends once the objective is within a
    share `tol` of its optimum. The other rates run the textbook recursion on the data as given,

        w <- (1 - eta alpha) w + eta mean over the batch of s_i (y_i - w'x_i - b) x_i,

    where the weights s_i are scaled to average 1 and eta is `eta0` ("constant"), eta0 / t^power_t
    ("invscaling"), 1 / (alpha (t0 + t)) ("optimal"), or `eta0` divided by 5 at each stall
    ("adaptive"). They end when `n_iter_no_change` epochs fail to lower the objective by `tol`.
    `batch_size` runs from 1 to the whole data (None).

    `loss_curve_` holds the objective of each epoch, and `validation_loss_curve_` the mean loss on
    held-out rows. `early_stopping` watches the latter, and keeps the best model.

    >>> model = SGDRegressor(random_state=0).fit([[100], [200], [300]], [1, 2, 3])
    >>> model.predict([[400]]).round(3)
    array([4.])
    """

    _losses = ("squared_error",)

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
        """Fit afresh. `validation` is an (X, y) pair to score after each epoch."""
        data = _inputs.features(X, scan=False)
        return self._fit(
            X, data, _regression(y, data, sample_weight), validation, coef_init, intercept_init
        )

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Make one pass over a chunk. Unshuffled, the model does not depend on the chunks."""
        if not hasattr(self, "coef_"):
            data = _inputs.features(X, scan=False)
            return self._first_chunk(X, data, _regression(y, data, sample_weight, all_zero=True))
        data = self._features(X, scan=False)
        goals = self._goals(y, len(data), self._stream.outputs, None)
        return self._next_chunk(
            data, goals, _inputs.sample_weights(sample_weight, len(data), all_zero=True)
        )

    def _goals(self, y: ArrayLike, rows: int, outputs: int, classes: Any) -> Array:
        goals = _inputs.targets(y, rows)
        if goals.size != rows * outputs:
            raise ValueError(
                f"y must have {outputs} target(s) in each row, not shape {goals.shape}"
            )
        return goals if goals.ndim == 1 else goals.ravel()


def _regression(y: ArrayLike, data: Array, sample_weight: Any, all_zero: bool = False) -> Task:
    goals = _inputs.targets(y, len(data))
    weights = _inputs.sample_weights(sample_weight, len(data), all_zero=all_zero)
    return Task(goals.ravel(), weights, goals.size // len(data), goals.ndim == 1)


class SGDClassifier(SGD, SoftmaxClassifier):
    """Minimise a weighted mean loss plus a penalty, with the options of `SGDRegressor`.

    With the margin m = (w'x + b) times the label's sign, the loss is ln(1 + e^-m) ("log_loss"),
    max(0, 1 - m) ("hinge") or max(0, -m) ("perceptron"). For more than two classes "log_loss" is
    the cross-entropy of a softmax, and the others set each class against the rest. Zero weights
    minimise the perceptron's loss, so under ``learning_rate="auto"`` it gets the hinge's margin.

    >>> model = SGDClassifier(random_state=0).fit([[1e3], [2e3], [8e3], [9e3]], list("aabb"))
    >>> model.predict([[0], [1e4]]).tolist()
    ['a', 'b']
    """

    _losses = "log_loss", "hinge", "perceptron"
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
        """Fit afresh. `validation` is an (X, y) pair to score after each epoch."""
        data = _inputs.features(X, scan=False)
        classes, codes = _inputs.encode(_inputs.labels(y, len(data)))
        weights = _inputs.class_weights(self.class_weight, classes, codes, sample_weight)
        task = Task(codes.astype(np.float64), weights, _outputs(classes), False, classes)
        return self._fit(X, data, task, validation, coef_init, intercept_init)

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Make one pass over a chunk; the first call needs all the `classes`."""
        first = not hasattr(self, "coef_")
        data = _inputs.features(X, scan=False) if first else self._features(X, scan=False)
        known = self._classes(classes, first)
        codes = self._goals(y, len(data), 0, known)
        weights = _inputs.sample_weights(sample_weight, len(data), all_zero=True)
        if self.class_weight is not None:
            factors = _inputs.class_factors(self.class_weight, known, None)[codes.astype(np.intp)]
            weights = weights * factors if len(weights) else factors
        if first:
            return self._first_chunk(X, data, Task(codes, weights, _outputs(known), False, known))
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

    def _goals(self, y: ArrayLike, rows: int, outputs: int, classes: Any) -> Array:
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


def _outputs(classes: Array) -> int:
    return 1 if len(classes) == 2 else len(classes)

"""Prediction from a linear model, and what the fits of all such models share."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._numerics.linalg import product
from fastinfer._numerics.rows import greatest_columns
from fastinfer._progress import Progress
from fastinfer.learning import _inputs
from fastinfer.learning._base import ConvergenceWarning, Estimator

_FLOAT32_NOISE = 16 * float(np.finfo(np.float32).eps)  # of a sum in which nothing cancels
_MAX_ROUNDING_SHARE = 0.01  # of the residual, or of a classifier's unit of score
_CHECKED_ROWS = 128
# Options, most of them scikit-learn's, that cannot change the optimum.
_IGNORED_CHOICES: dict[str, tuple[Any, ...]] = {
    "copy_X": (True, False),
    "dual": (True, False),
    "precompute": (True, False, "auto"),
    "progress": (None, True, False),
    "selection": ("cyclic", "random"),
    "solver": (
        *("auto", "cholesky", "lbfgs", "liblinear", "lsqr", "newton-cg", "newton-cholesky"),
        *("sag", "saga", "sparse_cg", "svd"),
    ),
}


class LinearModel(Estimator):
    """An estimator whose scores are ``X @ coef_.T + intercept_``."""

    coef_: Array
    intercept_: Any

    def _check_ignored_parameters(self) -> None:
        """Check the parameters that come from scikit-learn and cannot change the optimum."""
        given = vars(self)
        for name in _IGNORED_CHOICES.keys() & given.keys():
            _checks.choice(given[name], name, _IGNORED_CHOICES[name])
        for name, least in ("n_jobs", -(2**31)), ("max_iter", 1), ("verbose", 0):
            if not isinstance(given.get(name), bool | None):
                _checks.integer(given[name], name, least)

    def _progress(self) -> Progress:
        verbose = self.progress is None and vars(self).get("verbose")
        return Progress(True if verbose else self.progress, type(self).__name__)

    def _scores(self, X: ArrayLike) -> Array:
        data = self._features(X, scan=False, any_order=True)
        coef = self.coef_.T
        is_dense = isinstance(data, np.ndarray)
        if not is_dense or data.size <= _inputs.CACHED_ITEMS:  # single rows, too, come this way
            if not _inputs.is_finite(data if is_dense else data.data):
                _inputs.require_finite(data)
            return data.dot(coef) + self.intercept_  # type: ignore[no-any-return]
        with np.errstate(invalid="ignore"):
            scores = product(data, coef.reshape(len(coef), -1))
        # NaN and infinity in X reach the scores, unless BLAS skips a coefficient of zero.
        if not _inputs.is_finite(scores if coef.all() else data):
            _checks.finite(data, "X")
        return np.asarray(scores.reshape(len(data), *coef.shape[1:]) + self.intercept_)


@np.errstate(all="ignore")
def rounded_model(X: Array, Y: Array | None, coef: Array, intercept: Array, centre: Array) -> Any:
    """Round a model to the dtype of `X`, unless its terms cancel so far that the fit would suffer.

    The intercept moves so that the scores at `centre` stay. A classifier has no targets `Y`.
    """
    if X.dtype == np.float64 or coef.dtype == X.dtype:
        return np.ascontiguousarray(coef, X.dtype), intercept.astype(X.dtype)
    checked = slice(None, None, max(X.shape[0] // _CHECKED_ROWS, 1))
    rounded = np.ascontiguousarray(coef, X.dtype)
    offset = (intercept + (coef - rounded) @ centre).astype(X.dtype)
    scores = X[checked] @ coef.T + intercept
    # The float32 sum is what users get, but by luck it may hide the rounding of the model.
    sums = (X[checked] @ rounded.T.astype(dtype) + offset for dtype in (X.dtype, np.float64))
    error = np.maximum(*(abs(found - scores) for found in sums))
    # A classifier's scores are judged one by one, so that those near the boundary count. A median
    # residual is not inflated by a few rows of little weight.
    residual = 1 if Y is None else np.median(abs(Y[checked] - scores), axis=0)
    size = abs(scores) if Y is None else _rms(scores)
    excess = _rms(error / (_MAX_ROUNDING_SHARE * residual + _FLOAT32_NOISE * size + 1e-300))
    return (rounded, offset) if (excess <= 1).all() else (np.ascontiguousarray(coef), intercept)


def _rms(values: Array) -> Array:
    return np.asarray(np.sqrt((values * values).mean(axis=0)))


def warn_unless_converged(converged: bool, warning: str, max_iter: int, depth: int = 1) -> None:
    """Give a solver's `warning`, or that of `max_iter`, from a method `depth` calls below `fit`."""
    if not (converged or warning):
        warning = (
            f"the fit stopped short of its tolerance at max_iter={max_iter}; raise that, or the "
            "penalty if the columns are nearly dependent"
        )
    if warning:
        warnings.warn(warning, ConvergenceWarning, stacklevel=3 + depth)


class LinearRegressor(MultiOutputMixin, RegressorMixin, LinearModel):
    """`coef_` has a row for each target, or is 1-D for one target."""

    _keeps_column_axis: ClassVar[bool] = False  # of a y of shape (n, 1), as scikit-learn's does

    def _fitted(self, given: Any, columns: int, **attributes: Any) -> Self:
        if np.shape(attributes.get("coef_", ())) == (1, columns) and not self._keeps_column_axis:
            attributes["coef_"] = attributes["coef_"][0]
        return super()._fitted(given, columns, **attributes)

    def predict(self, X: ArrayLike) -> Array:
        """Predict the targets.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            A row for each sample.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            ``X @ coef_.T + intercept_``.
        """
        return self._scores(X)


class LinearClassifier(ClassifierMixin, LinearModel):
    """`coef_` has one row for two classes, and otherwise a row for each class."""

    _zero_is_positive: ClassVar[bool] = False
    classes_: Array

    def decision_function(self, X: ArrayLike) -> Array:
        """Return the scores, ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            A row for each sample.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes there is one score, in favour of ``classes_[1]``.
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: ArrayLike) -> Array:
        """Return the class with the highest score.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            A row for each sample.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return self.classes_.take(scores >= 0.0 if self._zero_is_positive else scores > 0.0)
        return np.asarray(self.classes_.take(greatest_columns(scores)))


class SoftmaxClassifier(LinearClassifier):
    """A classifier whose scores are log-probabilities, up to a constant in each row."""

    @staticmethod
    def _log_odds(scores: Array) -> Array:
        """Return each class's score less the highest, as (classes, N): sums along N are quick."""
        if scores.ndim == 1:
            return np.minimum([-scores, scores], 0)
        scores = np.ascontiguousarray(scores.T)
        return np.asarray(scores - scores.max(axis=0))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the probability of each class: the sigmoid or softmax of the scores.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            A row for each sample.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.
        """
        odds = np.exp(self._log_odds(self.decision_function(X)))
        return np.ascontiguousarray((odds / odds.sum(axis=0)).T)

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the natural logarithms of `predict_proba`.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            A row for each sample.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            They stay finite where the probabilities underflow.
        """
        log_odds = self._log_odds(self.decision_function(X))
        return np.ascontiguousarray((log_odds - np.log(np.exp(log_odds).sum(axis=0))).T)

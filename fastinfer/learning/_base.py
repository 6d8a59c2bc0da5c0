"""scikit-learn's estimator protocol, and prediction from a linear model.

A `fit` checks its input with `_inputs`, works on local values, and ends in `_fitted`, so that a
failure leaves the estimator as it was. Methods that need a fit begin with `_features`.
"""

import inspect
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import ConvergenceWarning, _checks
from fastinfer._checks import Array
from fastinfer._numerics.rows import greatest_columns
from fastinfer._progress import Progress
from fastinfer.learning import _inputs

_SINGLE_NOISE = 16 * float(np.finfo(np.float32).eps)  # of a sum in which nothing cancels
_HARMLESS_SHARE = 0.01  # of the residual, or of a classifier's unit of score
_CHECKED_ROWS = 128
# scikit-learn's ways to reach an optimum. Here there is one way, and X is never changed.
_HINTS: dict[str, tuple[Any, ...]] = {
    "copy_X": (True, False),
    "dual": (True, False),
    "precompute": (True, False, "auto"),
    "selection": ("cyclic", "random"),
    "solver": (
        *("auto", "cholesky", "lbfgs", "liblinear", "lsqr", "newton-cg", "newton-cholesky"),
        *("sag", "saga", "sparse_cg", "svd"),
    ),
}


class Estimator:
    """Parameters are the arguments of `__init__`, stored as given and checked by `fit`."""

    _estimator_type: ClassVar[str | None] = None
    n_features_in_: int
    feature_names_in_: Array

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of an `__init__` that has many, given its ``locals()``."""
        vars(self).update(item for item in arguments.items() if item[0] != "self")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change parameters; they take effect at the next fit."""
        known = self.get_params()
        for name in params:
            _checks.choice(name, f"a parameter of {type(self).__name__}", known)
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = {name: repr(value) for name, value in self.get_params().items()}
        changed = [f"{k}={text}" for k, text in shown.items() if text != repr(defaults[k].default)]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        kind = self._estimator_type
        return utils.Tags(
            estimator_type=kind,
            target_tags=utils.TargetTags(kind is not None, multi_output=kind == "regressor"),
            classifier_tags=utils.ClassifierTags() if kind == "classifier" else None,
            regressor_tags=utils.RegressorTags() if kind == "regressor" else None,
            transformer_tags=utils.TransformerTags() if hasattr(self, "transform") else None,
        )

    def _fitted(self, given: Any, columns: int, **attributes: Any) -> Self:
        """Replace all that was learned before. `given` is the caller's X, for its column names."""
        names = _inputs.column_names(given)
        if names is not None:
            attributes["feature_names_in_"] = names
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        vars(self).update(attributes, n_features_in_=columns)
        return self

    def _require_fit(self) -> None:
        if not hasattr(self, "n_features_in_"):
            error = _inputs.shared_with_sklearn(_inputs.NotFittedError)
            raise error(f"this {type(self).__name__} is not fitted yet; call fit first")

    def _features(self, X: ArrayLike, *, scan: bool = True, any_order: bool = False) -> Array:
        """Like `_inputs.features`, for data that must have the columns that `fit` saw."""
        self._require_fit()
        result = _inputs.features(X, scan=scan, any_order=any_order)
        if result.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {result.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        if result is not X and hasattr(self, "feature_names_in_"):
            names = _inputs.column_names(X)
            if names is not None and (names != self.feature_names_in_).any():
                at = _checks.first_index(names != self.feature_names_in_)
                raise ValueError(
                    "The feature names should match those that were passed during fit: column "
                    f"{at} of X is {names[at]!r}, not {self.feature_names_in_[at]!r}"
                )
        return result


class LinearModel(Estimator):
    """An estimator whose scores are ``X @ coef_.T + intercept_``."""

    coef_: Array
    intercept_: Any
    progress: bool | None

    def _check_hints(self) -> None:
        """Check the parameters that come from scikit-learn and cannot change the optimum."""
        given = vars(self)
        for name in _HINTS.keys() & given.keys():
            _checks.choice(given[name], name, _HINTS[name])
        for name, least in ("n_jobs", -(2**31)), ("max_iter", 1), ("verbose", 0):
            if given.get(name) not in (None, True, False):
                _checks.integer(given[name], name, least)
        if given.get("tol") is not None:
            _checks.number(given["tol"], "tol", at_least=0)

    def _progress(self) -> Progress:
        shown = _checks.choice(self.progress, "progress", (None, True, False))
        verbose = shown is None and vars(self).get("verbose")
        return Progress(True if verbose else shown, type(self).__name__)

    def _scores(self, X: ArrayLike) -> Array:
        data = self._features(X, scan=False, any_order=True)
        coef = self.coef_.T
        if data.size <= _inputs.CACHED_ITEMS:
            if not _inputs.is_finite(data):
                _checks.finite(data, "X")
            return data.dot(coef) + self.intercept_  # type: ignore[no-any-return]
        # A value that is not finite spoils its scores, unless BLAS skips a coefficient of zero.
        telling = bool(coef.all())
        direct = telling and data.flags.forc and data.dtype == coef.dtype
        scores = np.empty((len(data), *coef.shape[1:]), np.result_type(data, coef, self.intercept_))
        with np.errstate(invalid="ignore"):
            for span in _inputs.row_spans(data, _inputs.CACHED_ITEMS << 4 * direct):
                block = data[span] if data.flags.forc else np.ascontiguousarray(data[span])
                np.matmul(block, coef, out=scores[span])
                if not _inputs.is_finite(scores[span] if telling else block):
                    _checks.finite(data, "X")
        scores += self.intercept_
        return scores


def in_precision(X: Array, Y: Array | None, coef: Array, intercept: Array, centre: Array) -> Any:
    """Round a model to the dtype of `X`, unless its terms cancel so far that the fit would suffer.

    The intercept moves so that the scores at `centre` stay. A classifier has no targets `Y`.
    """
    if X.dtype == np.float64 or coef.dtype == X.dtype:
        return np.ascontiguousarray(coef, X.dtype), intercept.astype(X.dtype)
    some = slice(None, None, max(len(X) // _CHECKED_ROWS, 1))
    with np.errstate(all="ignore"):
        rounded = np.ascontiguousarray(coef, X.dtype)
        offset = (intercept + (coef - rounded) @ centre).astype(X.dtype)
        scores = X[some] @ coef.T + intercept
        error = X[some] @ rounded.T + offset - scores
        # A classifier's huge scores are no excuse for errors in those near the boundary.
        residual, size = (1, abs(scores)) if Y is None else (_rms(Y[some] - scores), _rms(scores))
        allowed = _HARMLESS_SHARE * residual + _SINGLE_NOISE * size
        if (_rms(error / np.maximum(allowed, 1e-300)) <= 1).all():
            return rounded, offset
    return np.ascontiguousarray(coef), intercept


def _rms(values: Array) -> Array:
    return np.asarray(np.sqrt((values * values).mean(axis=0)))


def warn_if_short(converged: bool, blind: bool, max_iter: int) -> None:
    """Warn the caller of `fit`, from a method that `fit` calls."""
    if blind:
        message = (
            "the fit may have stopped short of its optimum, as the columns are too nearly "
            "dependent for float64; centre a variable before taking powers, or raise the penalty"
        )
    elif not converged:
        message = (
            f"the fit stopped short of its tolerance at max_iter={max_iter}; raise that, or the "
            "penalty if the columns are nearly dependent"
        )
    else:
        return
    warnings.warn(message, ConvergenceWarning, stacklevel=4)


class LinearRegressor(LinearModel):
    _estimator_type = "regressor"

    def predict(self, X: ArrayLike) -> Array:
        """Return ``X @ coef_.T + intercept_``."""
        return self._scores(X)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R^2, one less the residual's share of the variance, averaged over the targets."""
        predicted = self.predict(X)
        rows = len(predicted)
        predicted, actual = predicted.reshape(rows, -1), _inputs.targets(y, rows).reshape(rows, -1)
        if actual.shape != predicted.shape:
            raise ValueError(f"y must have {predicted.shape[1]} target(s), not {actual.shape[1]}")
        weights = None if sample_weight is None else _inputs.sample_weights(sample_weight, rows)
        missed = np.average((actual - predicted) ** 2, 0, weights)
        actual = actual - actual[0]  # so that a constant target has no variance at all
        spread = np.average((actual - np.average(actual, 0, weights)) ** 2, 0, weights)
        return float(np.mean(1 - np.divide(missed, spread, np.sign(missed), where=spread > 0)))


class LinearClassifier(LinearModel):
    """`coef_` has one row for two classes, and otherwise a row for each class."""

    _estimator_type = "classifier"
    _zero_is_positive: ClassVar[bool] = False
    classes_: Array

    def decision_function(self, X: ArrayLike) -> Array:
        """Return scores: (N,) in favour of ``classes_[1]`` for two classes, else (N, classes)."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: ArrayLike) -> Array:
        """Return the class with the highest score."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return self.classes_.take(scores >= 0.0 if self._zero_is_positive else scores > 0.0)
        return np.asarray(self.classes_.take(greatest_columns(scores)))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of rows that are classified correctly."""
        predicted = self.predict(X)
        rows = len(predicted)
        weights = None if sample_weight is None else _inputs.sample_weights(sample_weight, rows)
        return float(np.average(predicted == _inputs.labels(y, rows), weights=weights))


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
        """Return the probability of each class, in the order of `classes_`."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            odds = np.empty((len(scores), 2), scores.dtype)  # against each class
            odds[:, 0], odds[:, 1] = scores, -scores
            with np.errstate(over="ignore"):
                np.exp(odds, out=odds)
            odds += 1
            return np.asarray(np.reciprocal(odds, out=odds))
        odds = np.exp(self._log_odds(scores))
        return np.ascontiguousarray((odds / odds.sum(axis=0)).T)

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the logarithms of `predict_proba`, which stay finite where that underflows."""
        log_odds = self._log_odds(self.decision_function(X))
        return np.ascontiguousarray((log_odds - np.log(np.exp(log_odds).sum(axis=0))).T)

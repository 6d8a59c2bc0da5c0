"""What the estimators add to scikit-learn's base class: quick checks, and fits that fail cleanly.

A `fit` checks its input with `_inputs`, works on local values, and ends in `_fitted`, so that a
failure leaves the estimator as it was. Methods that need a fit begin with `_features`.
"""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

import fastinfer
from fastinfer._checks import Array
from fastinfer._stored import Stored
from fastinfer.learning import _inputs


class ConvergenceWarning(fastinfer.ConvergenceWarning, exceptions.ConvergenceWarning):
    """A fit stopped short. A filter on our warning or on scikit-learn's catches it."""


class Estimator(Stored, BaseEstimator):
    """Parameters are the arguments of `__init__`, stored as given and checked by `fit`."""

    _accepts_sparse: ClassVar[bool] = False
    n_features_in_: int
    feature_names_in_: Array

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._accepts_sparse
        return tags

    def _fitted(self, given: Any, columns: int, **attributes: Any) -> Self:
        """Replace all that was learned before. `given` is the caller's X, for its column names."""
        if type(given) is not np.ndarray or hasattr(self, "feature_names_in_"):  # see `_features`
            validate_data(self, given, skip_check_array=True)
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            if name != "feature_names_in_":
                delattr(self, name)
        self.__dict__.update(attributes, n_features_in_=columns)
        return self

    def _require_fit(self) -> None:
        if not hasattr(self, "n_features_in_"):
            check_is_fitted(self, "n_features_in_")

    def _features(self, X: Any, *, scan: bool = True, any_order: bool = False) -> Any:
        """Like `_inputs.features`, for data that must have the columns that `fit` saw."""
        self._require_fit()
        result = _inputs.features(X, scan=scan, any_order=any_order, sparse=self._accepts_sparse)
        # scikit-learn's check takes longer than a step on one row, so plain rows skip it.
        is_plain = type(X) is np.ndarray or not isinstance(result, np.ndarray)
        has_names = hasattr(self, "feature_names_in_")
        if has_names or not is_plain or result.shape[1] != self.n_features_in_:
            validate_data(self, X, reset=False, skip_check_array=True)
        return result

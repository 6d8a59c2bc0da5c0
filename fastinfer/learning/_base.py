"""scikit-learn's estimator protocol.

A `fit` checks its input with `_inputs`, works on local values, and ends in `_fitted`, so that a
failure leaves the estimator as it was. Methods that need a fit begin with `_features`.
"""

import inspect
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._stored import Stored
from fastinfer.learning import _inputs


class Estimator(Stored):
    """Parameters are the arguments of `__init__`, stored as given and checked by `fit`."""

    _estimator_type: ClassVar[str | None] = None
    n_features_in_: int
    feature_names_in_: Array

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of an `__init__` that has many, given its ``locals()``."""
        vars(self).update(item for item in arguments.items() if item[0] != "self")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name.

        Parameters
        ----------
        deep : bool, default True
            Without effect, as no parameter is an estimator.

        Returns
        -------
        dict
            The arguments of the constructor.
        """
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change parameters; they take effect at the next fit.

        Parameters
        ----------
        **params
            New values, by the constructor's names.

        Returns
        -------
        self
            This estimator.
        """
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

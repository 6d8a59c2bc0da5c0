"""What PCA and Fisher's discriminant share: centre the rows, then project them on some axes."""

import importlib
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._numerics.covariance import MAX_DIMENSION
from fastinfer._numerics.rows import NO_OFFSET, affine
from fastinfer.learning._base import Estimator

LEAST_DEVIATION = 1e-150  # the square of a smaller one is soon subnormal


def require_short_side(X: Array) -> None:
    if min(X.shape) > MAX_DIMENSION:
        raise ValueError(f"X must have at most {MAX_DIMENSION} rows or columns, not {X.shape}")


def underflow(what: str) -> ValueError:
    return ValueError(f"the variance of {what} underflows double precision; use smaller units")


class Projection(Estimator):
    """A transformer whose output is ``(X - _centre) @ _axes``."""

    _centre: Array
    _axes: Array

    def transform(self, X: ArrayLike) -> Any:
        """Centre the rows and project them on the fitted axes.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A row for each sample.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_components)
            The coordinates, in the precision of X. See `set_output`.
        """
        data = self._features(X, scan=False, any_order=True)
        coordinates = affine(data, "X", self._centre, self._axes, NO_OFFSET, data.dtype)
        if getattr(self, "_sklearn_output_config", {}).get("transform") != "pandas":
            return coordinates
        pd = importlib.import_module("pandas")
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(coordinates, index, self.get_feature_names_out(), copy=False)

    def fit(self, X: ArrayLike, y: Any) -> Self:
        raise NotImplementedError

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Any:
        """Fit to X, and return its coordinates.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A row for each sample.
        y : array_like of shape (n_samples,), optional
            The class labels, if `fit` takes them.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_components)
            The coordinates, in the precision of X. See `set_output`.
        """
        return self.fit(X, y).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return a name for each coordinate.

        Parameters
        ----------
        input_features : array_like, optional
            Ignored.

        Returns
        -------
        ndarray of str
            The class's name in lower case, followed by a number from 0.
        """
        self._require_fit()
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{k}" for k in range(self._axes.shape[1])], dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose what `transform` returns.

        Parameters
        ----------
        transform : {"default", "pandas"}, optional
            An array or a data frame. None changes nothing.

        Returns
        -------
        self
            This estimator.
        """
        if _checks.choice(transform, "transform", (None, "default", "pandas")):
            self._sklearn_output_config = {"transform": transform}  # the name that `clone` copies
        return self

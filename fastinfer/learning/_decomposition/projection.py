"""What PCA and Fisher's discriminant share: centre the rows, then project them on some axes."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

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


class Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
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
        return affine(data, "X", self._centre, self._axes, NO_OFFSET, data.dtype)

    @property
    def _n_features_out(self) -> int:
        return int(self._axes.shape[1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

"""What PCA and Fisher's discriminant share: centre the rows, then project them on some axes."""

import importlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.estimation._covariance import MAX_DIMENSION
from fastinfer.learning import _inputs
from fastinfer.learning._base import Estimator

LEAST_DEVIATION = 1e-150  # the square of a smaller one is soon subnormal


def require_short_side(X: Array) -> None:
    if min(X.shape) > MAX_DIMENSION:
        raise ValueError(f"X must have at most {MAX_DIMENSION} rows or columns, not {X.shape}")


def underflow(what: str) -> ValueError:
    return ValueError(f"the variance of {what} underflows double precision; use smaller units")


def centred_blocks(X: Array, centre: Array) -> Iterator[tuple[slice, Array]]:
    """Yield X - centre in the dtype of `centre`, through one buffer that stays in the cache."""
    spans = _inputs.row_spans(X, (1 << 17) // centre.itemsize, 256)
    by_columns = X.strides[0] < X.strides[1]
    work = np.empty((spans[0].stop, X.shape[1]), centre.dtype, "F" if by_columns else "C")
    # Broadcasting along short rows is slow, so the centre is repeated for a whole block.
    centres = centre[None] if by_columns or len(spans) == 1 else np.tile(centre, (len(work), 1))
    for span in spans:
        count = span.stop - span.start
        yield span, np.subtract(X[span], centres[:count], out=work[:count])


def project(X: Array, centre: Array, axes: Array, dtype: np.dtype[Any]) -> Array:
    """Return (X - centre) @ axes in `dtype`."""
    rounded = centre.astype(dtype)
    remainder = ((centre - rounded) @ axes).astype(dtype)
    axes, result = np.ascontiguousarray(axes, dtype), np.empty((len(X), axes.shape[1]), dtype)
    all_used = axes.any(axis=1).all()
    with np.errstate(invalid="ignore"):
        for span, block in centred_blocks(X, rounded):
            np.matmul(block, axes, out=result[span])
            # A NaN shows in the result, which is smaller, unless its column has no weight.
            if not _inputs.is_finite(result[span] if all_used else block):
                _checks.finite(X, "X")
    if remainder.any() and (abs(remainder) > np.finfo(dtype).eps * abs(result[:64]).max(0)).any():
        result -= remainder
    return result


class Projection(Estimator):
    """A transformer whose output is ``(X - _centre) @ _axes``."""

    _centre: Array
    _axes: Array

    def transform(self, X: ArrayLike) -> Any:
        """Return the coordinates of each row, in the precision of X."""
        data = self._features(X, scan=False, any_order=True)
        coordinates = project(data, self._centre, self._axes, data.dtype)
        if getattr(self, "_sklearn_output_config", {}).get("transform") != "pandas":
            return coordinates
        pd = importlib.import_module("pandas")
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(coordinates, index, self.get_feature_names_out(), copy=False)

    def fit(self, X: ArrayLike, y: Any) -> Self:
        raise NotImplementedError

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Any:
        """Fit to X, and return its coordinates."""
        return self.fit(X, y).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return a name for each coordinate: the class's, in lower case, and a number."""
        self._require_fit()
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{k}" for k in range(self._axes.shape[1])], dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Have `transform` return a data frame ("pandas") or an array ("default")."""
        if _checks.choice(transform, "transform", (None, "default", "pandas")):
            self._sklearn_output_config = {"transform": transform}  # the name that `clone` copies
        return self

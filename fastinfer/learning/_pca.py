"""Principal component analysis."""

import math
import numbers
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer.estimation import Gaussian
from fastinfer.estimation._covariance import EPS, MAX_DIMENSION, rounding
from fastinfer.estimation._expansion import oriented, principal_axes
from fastinfer.estimation._scatter import scatter
from fastinfer.learning import _inputs
from fastinfer.learning._projection import Projection, project

_DOUBLE = np.dtype(np.float64)
_SINGLE_FROM = 48  # columns; with fewer, memory sets the pace and double precision is free


class PCA(Projection):
    """The Karhunen-Loeve expansion of the sample covariance (divided by N - 1).

    `n_components` is a count, a share of the variance between 0 and 1, or None for all. `whiten`
    scales each coordinate to unit variance. Small variances keep their digits beside a large mean,
    large units or nearly dependent columns.

    >>> pca = PCA().fit([[2, 0], [-2, 0], [0, 1], [0, -1]])
    >>> pca.explained_variance_ratio_
    array([0.8, 0.2])
    """

    components_: Array
    explained_variance_: Array
    explained_variance_ratio_: Array
    singular_values_: Array
    mean_: Array
    noise_variance_: float
    n_components_: int
    n_samples_: int
    _back: Array

    def __init__(
        self, n_components: float | None = None, *, whiten: bool = False, workers: int | None = None
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.workers = workers

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        data = _inputs.features(X, scan=False, any_order=True)
        whiten, (rows, columns) = _inputs.flag(self.whiten, "whiten"), data.shape
        if rows < 2:
            raise ValueError("X must have at least 2 rows to have a variance, not 1 sample")
        require_short_side(data)
        most = min(rows, columns)
        kept, share = self._wanted(most)
        workers = _parallel.worker_count(self.workers)
        analyse = _tall if rows >= columns else _wide
        mean, variances, axes, total = analyse(data, min(kept + 1, most), workers)
        ratios = variances / (total or 1)
        if share:
            kept = min(int(np.searchsorted(ratios.cumsum(), share, side="right")) + 1, most)
        rest = variances[kept:].sum() if len(variances) == most else total - variances[:kept].sum()
        variances, axes = variances[:kept], axes[:, :kept]
        deviations = np.sqrt(variances) if whiten else np.ones(kept)
        arrays = {
            "components_": axes.T,
            "explained_variance_": variances,
            "explained_variance_ratio_": ratios[:kept],
            "singular_values_": np.sqrt(variances) * math.sqrt(rows - 1),
            "mean_": mean,
        }
        limits, used = np.finfo(data.dtype), variances[variances > 0]
        fits = ((used > limits.tiny) & (used < limits.max)).all()
        return self._fitted(
            X,
            columns,
            **{
                name: np.array(a, data.dtype if fits else float, order="C")
                for name, a in arrays.items()
            },
            noise_variance_=float(rest / (most - kept)) if kept < most else 0.0,
            n_components_=kept,
            n_samples_=rows,
            _centre=mean,
            _axes=axes / np.where(deviations > 0, deviations, np.inf),
            _back=(axes * deviations).T,
        )

    def _wanted(self, most: int) -> tuple[int, float | None]:
        """Return how many components are needed, and the share of the variance if that decides."""
        wanted = self.n_components
        if isinstance(wanted, numbers.Real) and 0 < wanted < 1:
            return most, float(wanted)
        return most if wanted is None else _checks.integer(wanted, "n_components", 1, most), None

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return the points that have the given coordinates."""
        self._require_fit()
        data = _inputs.features(X, any_order=True)
        if data.shape[1] != self.n_components_:
            raise ValueError(f"X must have {self.n_components_} columns, not {data.shape[1]}")
        points = data @ self._back.astype(data.dtype, copy=False)
        points += self._centre.astype(data.dtype)
        return np.asarray(points)

    def get_covariance(self) -> Array:
        """Return the model's covariance: the components, and `noise_variance_` in the rest."""
        self._require_fit()
        signal = (
            self.components_.T * (self.explained_variance_ - self.noise_variance_)
        ) @ self.components_
        return np.asarray(signal + self.noise_variance_ * np.eye(len(signal), dtype=signal.dtype))

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's log density under the Gaussian of `mean_` and `get_covariance()`."""
        data = self._features(X)
        return Gaussian(self._centre, self.get_covariance()).logpdf(data)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return the mean of `score_samples`."""
        return float(self.score_samples(X).mean(dtype=float))


def require_short_side(X: Array) -> None:
    if min(X.shape) > MAX_DIMENSION:
        raise ValueError(f"X must have at most {MAX_DIMENSION} rows or columns, not {X.shape}")


def _tall(
    X: Array, wanted: int, workers: int, *, exact: bool = False
) -> tuple[Array, Array, Array, float]:
    """Return the mean, at least `wanted` variances and axes, and the total variance."""
    single = X.dtype == np.float32 and X.shape[1] >= _SINGLE_FROM and not exact
    found = scatter(X, workers=workers, single=single)
    mean, cov = found.centres[0] + found.offsets[0], found.matrix / (len(X) - 1)
    eps, threshold = (rounding(X), 1e-3) if single else (EPS, 1e-7)
    variances, axes = principal_axes(cov, wanted, eps)
    # A variance far below those of the columns that its axis combines came of cancellation, which
    # multiplying first makes twice as bad. Such axes are expanded again, from the data along them.
    if (variances < threshold * cov.diagonal() @ np.square(axes))[:wanted].any():
        if single:
            return _tall(X, wanted, workers, exact=True)
        if len(variances) < len(cov):
            variances, axes = principal_axes(cov, len(cov), eps)
        doubtful = variances < threshold * cov.diagonal() @ np.square(axes)
        along = project(X, mean, axes[:, doubtful], _DOUBLE)
        thin = scatter(along, workers=workers).matrix / (len(X) - 1)
        variances[doubtful], turn = principal_axes(thin, len(thin))
        axes[:, doubtful] = oriented(axes[:, doubtful] @ turn)
        # What is left may be the data's own rounding, or a leak from the other axes.
        combined, largest = cov.diagonal() @ np.square(axes), variances.max()
        leak = (16 * EPS) ** 2 * largest * (largest / variances[~doubtful & (variances > 0)].min())
        noise = np.clip(leak, 1e-26 * combined, 1e-16 * combined) + np.square(EPS * mean) @ axes**2
        variances[doubtful & (variances < noise)] = 0
        falling = np.argsort(-variances, kind="stable")
        variances, axes = variances[falling], axes[:, falling]
    return mean, variances, axes, float(cov.trace())


def _wide(X: Array, wanted: int, workers: int) -> tuple[Array, Array, Array, float]:
    """Like `_tall`, after writing the rows in an orthonormal basis of their span."""
    from scipy.linalg import qr

    _checks.finite(X, "X")
    gaps = np.subtract(X, X[0], dtype=float)
    sizes = np.abs(gaps).max(axis=0)
    falling = np.argsort(-sizes, kind="stable")
    # With the large columns first, and pivoting, each keeps the precision of its own units.
    graded = bool(sizes.max() > 1e3 * sizes[sizes > 0].min(initial=np.inf))
    basis, upper, *_ = qr(
        np.roll(gaps, -1, axis=0)[:, falling].T, True, mode="economic", pivoting=graded
    )
    _, variances, turn, total = _tall(upper.T, wanted, workers)
    axes = np.empty((X.shape[1], turn.shape[1]))
    axes[falling] = basis @ turn
    return X[0] + gaps.mean(axis=0), variances, oriented(axes), total

"""Principal component analysis."""

import math
import numbers
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._numerics.linalg import product
from fastinfer._numerics.rows import NO_OFFSET, affine, centred_blocks
from fastinfer.estimation import Gaussian
from fastinfer.learning import _inputs
from fastinfer.learning._decomposition.projection import Projection, require_short_side
from fastinfer.learning._decomposition.spectrum import minka_rank, spectrum

_SOLVERS = "auto", "full", "covariance_eigh", "arpack", "randomized"


@dataclass(eq=False, repr=False)
class PCA(Projection):
    """Principal component analysis: K = E L E' for the sample covariance K (divided by N - 1).

    The coordinates of x are E'(x - mean). Small variances keep their digits beside a large mean,
    large units or nearly dependent columns. The result is always exact, and X is never changed.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        A count, a share of the variance between 0 and 1, or Minka's estimate. None keeps all.
    whiten : bool, default False
        Scale each coordinate to unit variance.
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted for compatibility with scikit-learn. They are without effect.
    workers : int, optional
        The number of threads, by default one for each core. It never changes the result.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The principal axes, as orthonormal rows.
    explained_variance_ : ndarray of shape (n_components,)
        The falling variances along them.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Their shares of the total variance.
    singular_values_ : ndarray of shape (n_components,)
        Those of the centred data.
    mean_ : ndarray of shape (n_features,)
        The mean of the rows.
    noise_variance_ : float
        The mean of the variances that are left out.
    n_components_, n_samples_ : int
        The numbers of axes kept and of rows fitted.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if X was a data frame with strings for names.

    References
    ----------
    .. [1] M. E. Tipping and C. M. Bishop, "Probabilistic principal component analysis", Journal of
       the Royal Statistical Society B 61, 1999.
    .. [2] T. P. Minka, "Automatic choice of dimensionality for PCA", NIPS, 2000.

    Examples
    --------
    >>> from fastinfer.learning import PCA
    >>> pca = PCA().fit([[2, 0], [-2, 0], [0, 1], [0, -1]])
    >>> pca.explained_variance_ratio_
    array([0.8, 0.2])
    """

    n_components: float | str | None = None
    _: KW_ONLY
    copy: bool = True
    whiten: bool = False
    svd_solver: str = "auto"
    tol: float = 0.0
    iterated_power: int | str = "auto"
    n_oversamples: int = 10
    power_iteration_normalizer: str = "auto"
    random_state: Any = None
    workers: int | None = None

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Find the principal axes.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A row for each sample.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        data = _inputs.features(X, scan=False, any_order=True)
        whiten, (rows, columns) = _inputs.flag(self.whiten, "whiten"), data.shape
        if rows < 2:
            raise ValueError("X must have at least 2 rows to have a variance, not 1 sample")
        require_short_side(data)
        _checks.choice(self.svd_solver, "svd_solver", _SOLVERS)
        _checks.number(self.tol, "tol", at_least=0)
        most = min(rows, columns)
        kept = self._component_bound(rows, columns)
        workers = _parallel.worker_count(self.workers)
        mean, variances, axes, total = spectrum(data, kept, workers)
        ratios = variances / (total or 1)
        if self.n_components == "mle":
            kept = minka_rank(variances, rows)
        elif _is_share(self.n_components):
            kept = min(int(ratios.cumsum().searchsorted(self.n_components, "right")) + 1, most)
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
        dtype = data.dtype if ((used > limits.tiny) & (used < limits.max)).all() else float
        return self._fitted(
            X,
            columns,
            **{name: np.array(array, dtype, order="C") for name, array in arrays.items()},
            noise_variance_=float(rest / (most - kept)) if kept < most else 0.0,
            n_components_=kept,
            n_samples_=rows,
            _centre=mean,
            _whitened=whiten,
            _axes=axes / np.where(deviations > 0, deviations, np.inf),
            _inverse_axes=(axes * deviations).T,
        )

    def _component_bound(self, rows: int, columns: int) -> int:
        """Return `n_components` if it is a count; otherwise, all that there are."""
        wanted, most = self.n_components, min(rows, columns)
        if isinstance(wanted, str):
            _checks.choice(wanted, "n_components, if not a number,", ["mle"])
            if rows < columns:
                raise ValueError(
                    f"n_components='mle' needs as many rows as the {columns} columns, not {rows}"
                )
        elif isinstance(wanted, float | np.floating) and wanted == 1:
            raise ValueError("n_components=1.0 is ambiguous: use 1 for one component, None for all")
        elif wanted is not None and not _is_share(wanted):
            return _checks.integer(wanted, "n_components", 1, most)
        return most

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return the points that have the given coordinates.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_components)
            Coordinates, as `transform` gives them.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The points.
        """
        self._require_fit()
        data = _inputs.features(X, scan=False, any_order=True)
        if data.shape[1] != self.n_components_:
            raise ValueError(f"X must have {self.n_components_} columns, not {data.shape[1]}")
        return affine(data, "X", NO_OFFSET, self._inverse_axes, self._centre, data.dtype)

    def get_covariance(self) -> Array:
        """Return the covariance of probabilistic PCA.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            It has `explained_variance_` along the components and `noise_variance_` elsewhere.
        """
        self._require_fit()
        return self._with_variances(self.explained_variance_, self.noise_variance_)

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance()`.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            The pseudo-inverse, if the covariance is singular.
        """
        self._require_fit()
        variances, noise = self.explained_variance_, self.noise_variance_
        inverses = 1 / np.where(variances > 0, variances, np.inf)
        return self._with_variances(inverses, 1 / noise if noise else 0.0)

    def _with_variances(self, along: Array, elsewhere: float) -> Array:
        matrix = product(self.components_.T * (along - elsewhere), self.components_)
        return np.asarray(matrix + elsewhere * np.eye(len(matrix), dtype=matrix.dtype))

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's log density under the Gaussian of `mean_` and `get_covariance()`.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A row for each sample.

        Returns
        -------
        ndarray of shape (n_samples,)
            Natural logarithms.
        """
        data = self._features(X)
        variances, noise = self.explained_variance_.astype(float), self.noise_variance_
        if not noise:  # the covariance may be singular
            return Gaussian(self._centre, self.get_covariance()).logpdf(data)
        weights = np.ones_like(variances) if self._whitened else 1 / variances
        squares = np.empty(len(data))
        for span, block in centred_blocks(data, self._centre):
            along = block @ self._axes
            block -= along @ self._inverse_axes
            squares[span] = np.square(along) @ weights + np.einsum("ij,ij->i", block, block) / noise
        constant = np.log(2 * np.pi * variances).sum()
        constant += (data.shape[1] - len(variances)) * math.log(2 * math.pi * noise)
        return np.asarray((squares + constant) / -2, data.dtype)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return the mean log density of the rows.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A row for each sample.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean of `score_samples`.
        """
        return float(self.score_samples(X).mean(dtype=float))


def _is_share(value: Any) -> TypeGuard[float]:
    return isinstance(value, numbers.Real) and 0 < float(value) < 1

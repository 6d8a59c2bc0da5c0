"""Fisher's linear discriminant."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._numerics.covariance import MAX_DIMENSION
from fastinfer._numerics.linalg import eigh, product, svd
from fastinfer._numerics.precision import machine_epsilon
from fastinfer._numerics.scatter import group_means, scatter
from fastinfer.learning import _inputs
from fastinfer.learning._decomposition.fisher import (
    column_scales,
    fisher_directions,
    ledoit_wolf,
    whitening_matrix,
)
from fastinfer.learning._decomposition.projection import Projection, require_short_side
from fastinfer.learning._linear_model import SoftmaxClassifier, rounded_model

MAX_CLASSES = 8192
_MAX_FLOAT32_SCORE = 1e4  # float32 rounds a larger term of a score by more than 1e-3
_MAX_RESOLUTION = 1e-2  # of a column's deviation: coarser steps are data, not rounding


@dataclass(eq=False, repr=False, kw_only=True)
class LinearDiscriminantAnalysis(SoftmaxClassifier, Projection):
    """The Bayes rule for Gaussian classes that share a covariance, and Fisher's projection.

    Class k scores x'K^-1 m_k - m_k'K^-1 m_k / 2 + ln P(k), up to a term that all classes share,
    where K is the scatter within the classes over N. `transform` gives the directions that best
    separate the class means, scaled to unit variance within a class. A direction that separates
    the classes and never varies within one decides alone.

    Parameters
    ----------
    solver : {"svd", "lsqr", "eigen"}, default "svd"
        Accepted for compatibility with scikit-learn. All give the same model.
    shrinkage : float or "auto", optional
        Move K toward a multiple of the identity by a share from 0 to 1, or toward its diagonal
        by Ledoit and Wolf's share.
    priors : array_like of shape (n_classes,), optional
        P(k). By default, each class's share of the rows.
    n_components : int, optional
        The columns of `transform`. The default and the most is min(n_classes - 1, n_features).
    store_covariance : bool, default False
        Keep K as `covariance_`.
    tol : float, default 0.0
        Directions whose deviation, in standard units, is under this are left out.
    workers : int, optional
        The number of threads, by default one for each core. It never changes the result.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The coefficients w. Two classes have one row, in favour of ``classes_[1]``.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercept b.
    means_ : ndarray of shape (n_classes, n_features)
        The class means m_k.
    priors_ : ndarray of shape (n_classes,)
        P(k).
    xbar_ : ndarray of shape (n_features,)
        The mean of `means_` under the priors.
    scalings_ : ndarray of shape (n_features, min(n_classes - 1, n_features))
        Fisher's directions, as columns.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Their shares of the variance between the classes.
    covariance_ : ndarray of shape (n_features, n_features)
        K, with `store_covariance` or `shrinkage`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if X was a data frame with strings for names.

    References
    ----------
    .. [1] R. A. Fisher, "The use of multiple measurements in taxonomic problems", Annals of
       Eugenics 7, 1936.
    .. [2] O. Ledoit and M. Wolf, "A well-conditioned estimator for large-dimensional covariance
       matrices", Journal of Multivariate Analysis 88, 2004.

    Examples
    --------
    >>> from fastinfer.learning import LinearDiscriminantAnalysis
    >>> X = [[3, 1], [3, 2], [3, 3], [8, 1], [8, 2], [8, 3]]
    >>> LinearDiscriminantAnalysis().fit(X, [0, 0, 0, 1, 1, 1]).predict(X)
    array([0, 0, 0, 1, 1, 1])
    """

    solver: str = "svd"
    shrinkage: float | str | None = None
    priors: ArrayLike | None = None
    n_components: int | None = None
    store_covariance: bool = False
    tol: float = 0.0
    workers: int | None = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Estimate the class means and their shared covariance.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A row for each sample.
        y : array_like of shape (n_samples,)
            The class labels: whole numbers or strings.

        Returns
        -------
        self
            The fitted estimator.
        """
        data = _inputs.features(X, scan=False, any_order=True)
        require_short_side(data)
        classes, codes = _inputs.encode(_inputs.labels(y, len(data)))
        _checks.integer(len(classes), "the number of classes in y", 2, MAX_CLASSES)
        codes, columns = np.ascontiguousarray(codes), data.shape[1]
        kept = most = min(len(classes) - 1, columns)
        if self.n_components is not None:
            kept = _checks.integer(self.n_components, "n_components", 1, most)
        store = _inputs.flag(self.store_covariance, "store_covariance")
        _checks.choice(self.solver, "solver", ("svd", "lsqr", "eigen"))
        tol = _checks.number(self.tol, "tol", at_least=0)
        workers, extras = _parallel.worker_count(self.workers), {}
        if columns > len(data) and self.shrinkage is None and not store:
            counts, centres, offsets = group_means(data, codes)
            within = (data - centres[codes] - offsets[codes]) / np.sqrt(len(data))
            deviations = np.linalg.norm(within, axis=0)
        else:
            _checks.integer(columns, "the number of features, for a covariance,", 1, MAX_DIMENSION)
            counts, centres, offsets, matrix = scatter(data, codes, workers=workers)
            within, cov = None, self._shrunk(matrix / len(data), data, codes)
            deviations = np.sqrt(cov.diagonal())
            extras = {"covariance_": cov} if store or self.shrinkage is not None else {}
        priors = self._priors(counts)
        # A class's mean is centres + offsets, kept apart so that a large mean costs no digits.
        from_first = (centres - centres[0]) + offsets
        centre = centres[0] + priors @ from_first
        mean_offsets = from_first - priors @ from_first
        scales = column_scales(deviations, mean_offsets)
        if within is None:
            variances, axes = eigh(cov / scales / scales[:, None])
        else:
            axes, singular_values, _ = svd((within / scales).T)
            variances = singular_values**2
        resolution = machine_epsilon(data) * (np.abs(centres).max(axis=0) + deviations) / scales
        resolution = np.minimum(resolution * np.sqrt(1 + columns / len(data)), _MAX_RESOLUTION)
        whitener = whitening_matrix(
            variances, axes, mean_offsets / scales, resolution * (deviations > 0), tol
        )
        whitener /= scales[:, None]
        # With m_k measured from the centre c, the score is (x - c - m_k / 2)' K^-1 m_k + ln P(k).
        white_means = product(mean_offsets, whitener)
        coef = product(white_means, whitener.T)
        with np.errstate(divide="ignore"):
            intercept = np.log(priors) - np.square(white_means).sum(axis=1) / 2 - coef @ centre
        if len(classes) == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        if (np.abs(coef) @ np.abs(centres).max(axis=0)).max() < _MAX_FLOAT32_SCORE:
            coef, intercept = rounded_model(data, None, coef, intercept, centre)
        scalings, ratios = fisher_directions(white_means * np.sqrt(priors)[:, None], whitener, most)
        return self._fitted(
            X,
            columns,
            **extras,
            classes_=classes,
            coef_=coef,
            intercept_=intercept,
            means_=centres + offsets,
            priors_=priors,
            xbar_=centre,
            scalings_=scalings,
            explained_variance_ratio_=ratios[:kept],
            _centre=centre,
            _axes=scalings[:, :kept],
        )

    def _priors(self, counts: Array) -> Array:
        if self.priors is None:
            return np.asarray(counts / counts.sum())
        priors = _checks.probabilities(self.priors, "priors")
        if len(priors) != len(counts):
            raise ValueError(f"priors must have {len(counts)} entries, not {len(priors)}")
        return priors

    def _shrunk(self, cov: Array, X: Array, codes: Array) -> Array:
        if self.shrinkage is None:
            return cov
        if isinstance(self.shrinkage, str):
            _checks.choice(self.shrinkage, "shrinkage, if not a number,", ["auto"])
            members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
            return np.asarray(sum(ledoit_wolf(X[rows]) * len(rows) for rows in members) / len(X))
        share = _checks.number(self.shrinkage, "shrinkage", at_least=0, at_most=1)
        return np.asarray((1 - share) * cov + share * cov.trace() / len(cov) * np.eye(len(cov)))

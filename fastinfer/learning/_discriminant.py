"""Fisher's linear discriminant."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._numerics.covariance import EPS, MAX_DIMENSION, rounding
from fastinfer._numerics.eigenpairs import oriented
from fastinfer._numerics.linalg import eigh, gram, product, svd
from fastinfer._numerics.scatter import group_means, scatter
from fastinfer.learning import _inputs
from fastinfer.learning._base import SoftmaxClassifier, in_precision
from fastinfer.learning._projection import (
    LEAST_DEVIATION,
    Projection,
    require_short_side,
    underflow,
)

MAX_CLASSES = 8192
_CERTAIN = 100  # standard deviations
_MOST_SINGLE_SCORE = 1e4
_COARSEST_GRAIN = 1e-2  # of a column's deviation; coarser steps may be all that it holds


class LinearDiscriminantAnalysis(SoftmaxClassifier, Projection):
    """The Bayes rule for Gaussian classes that share a covariance, and Fisher's projection.

    The shared covariance is the scatter within the classes over N. `transform` gives the
    directions that best part the class means, scaled to unit variance within a class. A direction
    that parts the classes and never varies within one is decisive. `shrinkage` moves the
    covariance toward a multiple of the identity by a share from 0 to 1, or toward its diagonal by
    Ledoit and Wolf's share ("auto"). Directions whose deviation, in standard units, is under `tol`
    are left out. Each of scikit-learn's names for `solver` gives this same model.

    >>> X = [[3, 1], [3, 2], [3, 3], [8, 1], [8, 2], [8, 3]]
    >>> LinearDiscriminantAnalysis().fit(X, [0, 0, 0, 1, 1, 1]).predict(X)
    array([0, 0, 0, 1, 1, 1])
    """

    means_: Array
    priors_: Array
    xbar_: Array
    scalings_: Array
    explained_variance_ratio_: Array
    covariance_: Array

    def __init__(
        self,
        *,
        solver: str = "svd",
        shrinkage: float | str | None = None,
        priors: ArrayLike | None = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 0.0,
        workers: int | None = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.n_components = n_components
        self.store_covariance = store_covariance
        self.tol = tol
        self.workers = workers

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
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
        gaps = (centres - centres[0]) + offsets
        centre, gaps = centres[0] + priors @ gaps, gaps - priors @ gaps
        units = _units(deviations, gaps)
        if within is None:
            variances, axes = eigh(cov / units / units[:, None])
        else:
            axes, spreads, _ = svd((within / units).T)
            variances = spreads**2
        grain = rounding(data) * (np.abs(centres).max(axis=0) + deviations) / units
        grain = np.minimum(grain * np.sqrt(1 + columns / len(data)), _COARSEST_GRAIN)
        whitener = _whitener(variances, axes, gaps / units, grain * (deviations > 0), tol)
        whitener /= units[:, None]
        white = product(gaps, whitener)
        coef = product(white, whitener.T)
        with np.errstate(divide="ignore"):
            intercept = np.log(priors) - np.square(white).sum(axis=1) / 2 - coef @ centre
        if len(classes) == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        if (np.abs(coef) @ np.abs(centres).max(axis=0)).max() < _MOST_SINGLE_SCORE:
            coef, intercept = in_precision(data, None, coef, intercept, centre)
        scalings, ratios = _fisher(white * np.sqrt(priors)[:, None], whitener, most)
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
            return np.asarray(sum(_ledoit_wolf(X[rows]) * len(rows) for rows in members) / len(X))
        share = _checks.number(self.shrinkage, "shrinkage", at_least=0, at_most=1)
        return np.asarray((1 - share) * cov + share * cov.trace() / len(cov) * np.eye(len(cov)))


def _ledoit_wolf(X: Array) -> Array:
    """Shrink one class's correlations by the share of their squares that is sampling error."""
    centred = np.subtract(X, X[0], dtype=float)
    centred -= centred.mean(axis=0)
    deviations = centred.std(axis=0)
    centred /= np.where(deviations > 0, deviations, 1)
    correlation = gram(centred.T) / len(X)
    target = np.diag(correlation.diagonal())
    spread = np.square(correlation - target).sum()
    norms = np.einsum("ij,ij->i", centred, centred)
    error = (norms @ norms / len(X) - np.square(correlation).sum()) / len(X)
    share = np.clip(error / spread, 0, 1) if spread else 0
    return np.asarray(
        (correlation + share * (target - correlation)) * np.outer(deviations, deviations)
    )


def _units(deviations: Array, gaps: Array) -> Array:
    """Return each column's deviation within a class or, without one, its spread between them."""
    units = np.where(deviations > 0, deviations, np.abs(gaps).max(axis=0))
    units[units == 0] = 1
    if units.min() < LEAST_DEVIATION:
        raise underflow(f"column {units.argmin()} of X")
    return units


def _whitener(variances: Array, axes: Array, gaps: Array, grain: Array, tol: float) -> Array:
    """Return columns that give uncorrelated coordinates of unit variance within a class.

    Directions without variance are dropped, unless the class means, `gaps`, differ along them.
    Those are scaled to put the nearest two classes far enough apart to outweigh all else.
    `grain` is each column's rounding error, which would otherwise pass for a further feature.
    """
    noise = 16 * EPS * variances.max()
    varying = variances > noise * np.sqrt(len(axes)) + np.square(grain) @ np.square(axes)
    variances, axes = variances[varying], axes[:, varying]
    whitener = (axes / np.sqrt(variances))[:, variances > tol**2]
    if len(variances) == len(axes):
        return np.asarray(whitener)
    along = product(gaps, axes)
    fixed = gaps - product(along, axes.T)
    blur = 1e-6 + noise * np.linalg.norm(along / variances)
    blur += np.linalg.norm(grain) * (1 + np.linalg.norm(along / np.sqrt(variances)))
    _, spreads, directions = svd(fixed)
    decisive = directions[spreads > blur].T
    if decisive.size:
        from scipy.spatial.distance import pdist

        places = product(fixed, decisive)
        distances = _parallel.interruptibly(lambda: pdist(places), 10 * places.size * len(places))
        decisive *= _CERTAIN / distances[distances > blur].min(initial=distances.max())
    return np.hstack([whitener, decisive])


def _fisher(white: Array, whitener: Array, count: int) -> tuple[Array, Array]:
    """Return the principal axes of the whitened class means, and their shares of its variance."""
    scalings, ratios = np.zeros((len(whitener), count)), np.zeros(count)
    if white.any():
        _, spreads, directions = svd(white)
        found = min(count, len(spreads))
        scalings[:, :found] = oriented(product(whitener, directions[:found].T))
        ratios[:found] = spreads[:found] ** 2 / (spreads @ spreads)
    return scalings, ratios

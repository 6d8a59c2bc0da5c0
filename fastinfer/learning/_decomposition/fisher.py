"""The steps of linear discriminant analysis: shrink, whiten, and find Fisher's directions."""

import numpy as np

from fastinfer._checks import Array
from fastinfer._numerics.covariance import EPS
from fastinfer._numerics.eigenpairs import oriented
from fastinfer._numerics.linalg import gram, pairwise_distances, product, svd
from fastinfer.learning._decomposition.projection import LEAST_DEVIATION, underflow

_DECISIVE_DISTANCE = 100  # standard deviations between classes that a constant direction parts


def ledoit_wolf(X: Array) -> Array:
    """Return a covariance shrunk toward its diagonal (Ledoit and Wolf, 2004, on correlations)."""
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
    correlation += share * (target - correlation)
    return np.asarray(correlation * np.outer(deviations, deviations))


def column_scales(deviations: Array, mean_offsets: Array) -> Array:
    """Return each column's deviation within a class or, without one, its spread between them."""
    scales = np.where(deviations > 0, deviations, np.abs(mean_offsets).max(axis=0))
    scales[scales == 0] = 1
    if scales.min() < LEAST_DEVIATION:
        raise underflow(f"column {scales.argmin()} of X")
    return scales


def whitening_matrix(
    variances: Array, axes: Array, mean_offsets: Array, resolution: Array, tol: float
) -> Array:
    """Return columns that give uncorrelated coordinates of unit variance within a class.

    Directions without variance are dropped, unless the class means differ along them.
    Those are scaled to put the nearest two classes far enough apart to outweigh all else.
    `resolution` is each column's rounding error, below which a variance counts as zero.
    """
    noise = 16 * EPS * variances.max()
    varying = variances > noise * np.sqrt(len(axes)) + np.square(resolution) @ np.square(axes)
    variances, axes = variances[varying], axes[:, varying]
    whitener = (axes / np.sqrt(variances))[:, variances > tol**2]
    if len(variances) == len(axes):
        return np.asarray(whitener)
    along = product(mean_offsets, axes)
    null_part = mean_offsets - product(along, axes.T)
    uncertainty = 1e-6 + noise * np.linalg.norm(along / variances)
    uncertainty += np.linalg.norm(resolution) * (1 + np.linalg.norm(along / np.sqrt(variances)))
    _, singular_values, directions = svd(null_part)
    decisive = directions[singular_values > uncertainty].T
    if decisive.size:
        distances = pairwise_distances(product(null_part, decisive))
        nearest = distances[distances > uncertainty].min(initial=distances.max())
        decisive *= _DECISIVE_DISTANCE / nearest
    return np.hstack([whitener, decisive])


def fisher_directions(white_means: Array, whitener: Array, count: int) -> tuple[Array, Array]:
    """Return the principal axes of the whitened class means, and their shares of its variance."""
    scalings, ratios = np.zeros((len(whitener), count)), np.zeros(count)
    if white_means.any():
        _, singular_values, directions = svd(white_means)
        found = min(count, len(singular_values))
        scalings[:, :found] = oriented(product(whitener, directions[:found].T))
        ratios[:found] = singular_values[:found] ** 2 / (singular_values @ singular_values)
    return scalings, ratios

"""The Karhunen-Loeve expansion."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._numerics.covariance import Covariance, like, square, vector
from fastinfer._numerics.eigenpairs import principal_axes
from fastinfer._numerics.rows import ZERO, affine, rows
from fastinfer._results import Result


class KLExpansion(Result):
    """K = E diag(L) E', with falling `eigenvalues` L and orthonormal `eigenvectors` E as columns.

    The methods take one vector, or one in each row.
    """

    eigenvalues: Array
    eigenvectors: Array
    mean: Array

    def transform(self, x: ArrayLike) -> Array:
        """Return the coordinates E'(x - mean): uncorrelated, with the eigenvalues as variances."""
        return self._project(x, self.eigenvectors)

    def whiten(self, x: ArrayLike) -> Array:
        """Return the coordinates scaled to unit variance; those without variance are zero."""
        return self._project(x, self._whitener)

    @functools.cached_property
    def _whitener(self) -> Array:
        deviations = np.sqrt(self.eigenvalues)
        return np.asarray(self.eigenvectors / np.where(deviations > 0, deviations, np.inf))

    def inverse_transform(self, coordinates: ArrayLike) -> Array:
        """Return mean + E coordinates. Coordinates left off the end count as zero."""
        given = _checks.unmasked(coordinates, "coordinates")
        width = min(given.shape[-1] if given.ndim else 1, len(self.mean)) or 1
        values, lone = rows(given, "coordinates", width)
        axes = self.eigenvectors[:, :width].T
        x = like(affine(values, "coordinates", ZERO, axes, self.mean), values.dtype)
        return x[0] if lone else x

    def _project(self, x: ArrayLike, axes: Array) -> Array:
        values, lone = rows(x, "x", len(self.mean))
        coordinates = like(affine(values, "x", self.mean, axes.conj(), ZERO), values.dtype)
        return coordinates[0] if lone else coordinates


def kl_expansion(cov: ArrayLike, *, mean: ArrayLike | None = None) -> KLExpansion:
    """Return the principal axes of a covariance matrix, and the variance along each.

    Small eigenvalues keep their digits however much the variables' units differ. The largest
    entry of each eigenvector is real and positive.

    >>> k = kl_expansion([[5, -3], [-3, 5]])
    >>> k.eigenvalues.round(12), (k.eigenvectors[:, 0] * 2**0.5).round(12)
    (array([8., 2.]), array([ 1., -1.]))
    """
    covariance = Covariance(square(cov, "cov"), "cov")
    centre = vector(mean, "mean", covariance.size)
    values, vectors = principal_axes(covariance.matrix, covariance.size, covariance.eps)
    values[covariance.rank :] = 0
    return KLExpansion(values, vectors, centre)

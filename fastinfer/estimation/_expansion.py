"""The Karhunen-Loeve expansion."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._numerics.covariance import Covariance, as_square_matrix, as_vector
from fastinfer._numerics.eigenpairs import principal_axes
from fastinfer._numerics.precision import in_precision_of
from fastinfer._numerics.rows import NO_OFFSET, affine, as_rows
from fastinfer._results import Result


class KLExpansion(Result):
    """The expansion K = E diag(L) E' of a covariance, as `kl_expansion` returns it.

    Attributes
    ----------
    eigenvalues : ndarray, shape (n,)
        L, the variance along each axis, in descending order.
    eigenvectors : ndarray, shape (n, n)
        E, with the orthonormal axes as columns.
    mean : ndarray, shape (n,)
        The origin m of the coordinates.

    Examples
    --------
    >>> from fastinfer.estimation import kl_expansion
    >>> kl_expansion([[1, 0], [0, 4]], mean=[1, 1]).whiten([2, 7])
    array([3., 1.])
    """

    eigenvalues: Array
    eigenvectors: Array
    mean: Array

    def transform(self, x: ArrayLike) -> Array:
        """Return the coordinates E'(x - m).

        Parameters
        ----------
        x : array_like, shape (n,) or (N, n)
            One vector, or one in each row.

        Returns
        -------
        ndarray, of the shape of `x`
            Uncorrelated coordinates, whose variances are the eigenvalues.
        """
        return self._project(x, self.eigenvectors)

    def whiten(self, x: ArrayLike) -> Array:
        """Return the coordinates diag(L)^(-1/2) E'(x - m).

        Parameters
        ----------
        x : array_like, shape (n,) or (N, n)
            One vector, or one in each row.

        Returns
        -------
        ndarray, of the shape of `x`
            Uncorrelated coordinates of unit variance; those without variance are zero.
        """
        return self._project(x, self._whitener)

    @functools.cached_property
    def _whitener(self) -> Array:
        deviations = np.sqrt(self.eigenvalues)
        return np.asarray(self.eigenvectors / np.where(deviations > 0, deviations, np.inf))

    def inverse_transform(self, coordinates: ArrayLike) -> Array:
        """Return the vector m + E c that has the coordinates c.

        Parameters
        ----------
        coordinates : array_like, shape (k,) or (N, k)
            The first k coordinates; the other n - k count as zero.

        Returns
        -------
        ndarray, shape (n,) or (N, n)
        """
        given = _checks.unmasked(coordinates, "coordinates")
        width = min(given.shape[-1] if given.ndim else 1, len(self.mean)) or 1
        values, is_single = as_rows(given, "coordinates", width)
        axes = self.eigenvectors[:, :width].T
        x = affine(values, "coordinates", NO_OFFSET, axes, self.mean)
        x = in_precision_of(x, values.dtype)
        return x[0] if is_single else x

    def _project(self, x: ArrayLike, axes: Array) -> Array:
        values, is_single = as_rows(x, "x", len(self.mean))
        coordinates = affine(values, "x", self.mean, axes.conj(), NO_OFFSET)
        coordinates = in_precision_of(coordinates, values.dtype)
        return coordinates[0] if is_single else coordinates


def kl_expansion(cov: ArrayLike, *, mean: ArrayLike | None = None) -> KLExpansion:
    """Return the Karhunen-Loeve expansion K = E diag(L) E' of a covariance matrix.

    Small eigenvalues keep their digits however much the variables' units differ.

    Parameters
    ----------
    cov : array_like, shape (n, n)
        K, real or complex. It may be singular.
    mean : array_like, shape (n,), optional
        The mean of the vectors to be transformed, zero by default.

    Returns
    -------
    KLExpansion
        The largest entry of each eigenvector is real and positive.

    References
    ----------
    Fukunaga, "Introduction to Statistical Pattern Recognition", 2nd ed., 1990, chapter 9.

    Examples
    --------
    >>> from fastinfer.estimation import kl_expansion
    >>> k = kl_expansion([[5, -3], [-3, 5]])
    >>> k.eigenvalues.round(12), (k.eigenvectors[:, 0] * 2**0.5).round(12)
    (array([8., 2.]), array([ 1., -1.]))
    """
    covariance = Covariance(as_square_matrix(cov, "cov"), "cov")
    centre = as_vector(mean, "mean", covariance.size)
    values, vectors = principal_axes(covariance.matrix, covariance.size, covariance.eps)
    values[covariance.rank :] = 0
    return KLExpansion(values, vectors, centre)

"""The Karhunen-Loeve expansion."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._results import Result
from fastinfer.estimation import _linalg
from fastinfer.estimation._covariance import EPS, Covariance, like, square, vector
from fastinfer.estimation._rows import ZERO, affine, rows

_LARGE = 128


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


def principal_axes(matrix: Array, wanted: int, eps: float = EPS) -> tuple[Array, Array]:
    """Return at least the `wanted` largest eigenvalues of a covariance, and their eigenvectors."""
    size = len(matrix)
    if 0 < np.count_nonzero(varying := matrix.diagonal() != 0) < size:
        # A constant variable is an axis by itself, exactly.
        core = matrix[np.ix_(varying, varying)]
        values, inner = principal_axes(core, min(wanted, len(core)), eps)
        constant = np.flatnonzero(~varying & (len(values) == len(core)))  # only to fill the end
        vectors = np.zeros((size, len(values) + len(constant)), matrix.dtype)
        vectors[varying, : len(values)] = inner
        vectors[constant, len(values) + np.arange(len(constant))] = 1
        return np.pad(values, (0, len(constant))), vectors
    values, vectors = leading_eigenpairs(matrix, wanted)
    # Each eigenvalue is now known to a rounding error of the largest, which is mostly enough.
    enough = 1e-9 if size > _LARGE else 1e-6  # doing better takes a large matrix twice as long
    if values[wanted - 1] <= enough * values[0]:
        if len(values) < size:
            return principal_axes(matrix, size, eps)
        covariance = Covariance(matrix, "cov", eps)
        rank, scales = covariance.rank, covariance.deviations[covariance.deviations > 0]
        # A dependent variable in small units needs its digits too, though it adds no eigenvalue.
        fall = min(values[rank - 1] / values[0], (scales.min() / scales.max()) ** 2) if rank else 1
        if fall < enough and scales.max() > 10 * scales.min():
            values[:rank], vectors = _graded_axes(covariance, steep=fall < 1e-12)
        values[rank:] = 0
    return values, oriented(vectors)


def leading_eigenpairs(matrix: Array, wanted: int) -> tuple[Array, Array]:
    """Like `principal_axes`, but as LAPACK finds them: small eigenvalues may be all rounding."""
    size = len(matrix)
    if size > _LARGE and wanted < size / 8:
        values, vectors = _linalg.last_eigenpairs(matrix, wanted)
    else:
        values, vectors = _linalg.eigh(matrix)
    return np.maximum(values[::-1], 0), vectors[:, ::-1]


def _graded_axes(covariance: Covariance, *, steep: bool) -> tuple[Array, Array]:
    """Take the SVD of a Cholesky factor whose rows and columns fall in size.

    QR iteration keeps the small singular values of such a matrix to nearly all their digits.
    Divide and conquer is faster, and enough unless the fall is `steep`.
    """
    core = covariance.matrix[np.ix_(covariance.free, covariance.free)]
    factor, order = _linalg.pivoted_cholesky(np.tril(core), 0.0)
    lower = np.zeros_like(core)
    lower[order, : factor.shape[1]] = factor
    root = np.vstack([lower, _linalg.product(covariance.links, lower)])
    falling = np.argsort(-np.abs(root).max(axis=1), kind="stable")
    root = root[falling]
    left, spreads = _linalg.svd_by_qr_iteration(root) if steep else _linalg.svd(root, full=True)[:2]
    vectors = np.empty_like(left)
    vectors[covariance.order[falling]] = left
    return spreads**2, vectors


def oriented(vectors: Array) -> Array:
    """Turn each column so that its largest entry (the first, in a tie) is real and positive."""
    sizes = np.abs(vectors)
    leaders = (sizes >= sizes.max(axis=0) * (1 - 1e-12)).argmax(axis=0), np.arange(sizes.shape[1])
    return np.asarray(vectors * (vectors[leaders].conj() / sizes[leaders]))

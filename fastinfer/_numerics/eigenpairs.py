"""Eigenpairs of a covariance matrix, with small eigenvalues accurate whatever the units."""

import numpy as np

from fastinfer._checks import Array
from fastinfer._numerics import linalg
from fastinfer._numerics.covariance import EPS, Covariance

_LARGE = 128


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
        values, vectors = linalg.last_eigenpairs(matrix, wanted)
    else:
        values, vectors = linalg.eigh(matrix)
    return np.maximum(values[::-1], 0), vectors[:, ::-1]


def _graded_axes(covariance: Covariance, *, steep: bool) -> tuple[Array, Array]:
    """Take the SVD of a Cholesky factor whose rows and columns fall in size.

    QR iteration keeps the small singular values of such a matrix to nearly all their digits.
    Divide and conquer is faster, and enough unless the fall is `steep`.
    """
    core = covariance.matrix[np.ix_(covariance.free, covariance.free)]
    factor, order = linalg.pivoted_cholesky(np.tril(core), 0.0)
    lower = np.zeros_like(core)
    lower[order, : factor.shape[1]] = factor
    root = np.vstack([lower, linalg.product(covariance.links, lower)])
    falling = np.argsort(-np.abs(root).max(axis=1), kind="stable")
    root = root[falling]
    left, spreads = linalg.svd_by_qr_iteration(root) if steep else linalg.svd(root, full=True)[:2]
    vectors = np.empty_like(left)
    vectors[covariance.order[falling]] = left
    return spreads**2, vectors


def oriented(vectors: Array) -> Array:
    """Turn each column so that its largest entry (the first, in a tie) is real and positive."""
    sizes = np.abs(vectors)
    leaders = (sizes >= sizes.max(axis=0) * (1 - 1e-12)).argmax(axis=0), np.arange(sizes.shape[1])
    return np.asarray(vectors * (vectors[leaders].conj() / sizes[leaders]))

"""Eigenpairs of a covariance matrix, with small eigenvalues accurate whatever the units."""

import numpy as np

from fastinfer._checks import Array
from fastinfer._numerics import linalg
from fastinfer._numerics.covariance import EPS, Covariance

_LARGE_SIZE = 128  # rows, above which the choice of method shows in the time
# A symmetric eigensolver errs by about EPS times the largest eigenvalue. Those below this share of
# it are found again by `_graded_eigenpairs`. That doubles the time, so a large matrix settles for
# 7 digits where a small one gets 10.
_REFINE_BELOW_SMALL, _REFINE_BELOW_LARGE = 1e-6, 1e-9
_QR_ITERATION_BELOW = 1e-12  # the share at which divide and conquer, the faster SVD, falls short


def principal_axes(matrix: Array, wanted: int, eps: float = EPS) -> tuple[Array, Array]:
    """Return at least the `wanted` largest eigenvalues of a covariance, and their eigenvectors.

    `eps` is the relative rounding error in `matrix`. Eigenvalues past its rank are exactly zero.
    """
    size = len(matrix)
    if 0 < np.count_nonzero(matrix.diagonal()) < size:
        return _with_constant_variables(matrix, wanted, eps)
    values, vectors = leading_eigenpairs(matrix, wanted)
    refine_below = _REFINE_BELOW_LARGE if size > _LARGE_SIZE else _REFINE_BELOW_SMALL
    if values[wanted - 1] > refine_below * values[0]:
        return values, oriented(vectors)
    if len(values) < size:
        return principal_axes(matrix, size, eps)
    covariance = Covariance(matrix, "cov", eps)
    if rank := covariance.rank:
        deviations = covariance.deviations[covariance.deviations > 0]
        smallest, largest = deviations.min(), deviations.max()
        # A dependent variable in small units needs its digits too, though it adds no eigenvalue.
        least_share = min(values[rank - 1] / values[0], (smallest / largest) ** 2)
        is_graded = largest > 10 * smallest  # otherwise the entries do not hold more digits
        if least_share < refine_below and is_graded:
            values[:rank], vectors = _graded_eigenpairs(covariance, least_share)
    values[rank:] = 0
    return values, oriented(vectors)


def _with_constant_variables(matrix: Array, wanted: int, eps: float) -> tuple[Array, Array]:
    """Deflate the variables without variance, each of which is exactly an axis by itself."""
    varies = matrix.diagonal() != 0
    block = matrix[np.ix_(varies, varies)]
    values, block_vectors = principal_axes(block, min(wanted, len(block)), eps)
    found = len(values)
    # Their eigenvalues, zero, come only after all the others.
    constant = np.flatnonzero(~varies) if found == len(block) else np.empty(0, np.intp)
    vectors = np.zeros((len(matrix), found + len(constant)), matrix.dtype)
    vectors[varies, :found] = block_vectors
    vectors[constant, found + np.arange(len(constant))] = 1
    return np.pad(values, (0, len(constant))), vectors


def leading_eigenpairs(matrix: Array, wanted: int) -> tuple[Array, Array]:
    """Like `principal_axes`, but as LAPACK finds them: small eigenvalues may be all rounding."""
    size = len(matrix)
    if size > _LARGE_SIZE and wanted < size / 8:  # for more, it is quicker to find them all
        values, vectors = linalg.last_eigenpairs(matrix, wanted)
    else:
        values, vectors = linalg.eigh(matrix)
    return np.maximum(values[::-1], 0), vectors[:, ::-1]


def _graded_eigenpairs(covariance: Covariance, least_share: float) -> tuple[Array, Array]:
    """Take the SVD of a Cholesky factor, sorted so that its rows and columns decrease in size.

    The SVD of such a graded matrix keeps nearly all the digits of its small singular values.
    """
    independent = covariance.independent
    block = covariance.matrix[np.ix_(independent, independent)]
    factor, order = linalg.pivoted_cholesky(np.tril(block), 0.0)
    block_root = np.zeros_like(block)
    block_root[order, : factor.shape[1]] = factor
    root = np.vstack([block_root, linalg.product(covariance.regression, block_root)])
    descending = np.argsort(-np.abs(root).max(axis=1), kind="stable")
    if least_share < _QR_ITERATION_BELOW:
        left, singular_values = linalg.svd_by_qr_iteration(root[descending])
    else:
        left, singular_values, _ = linalg.svd(root[descending], full=True)
    vectors = np.empty_like(left)
    vectors[covariance.order[descending]] = left
    return singular_values**2, vectors


def oriented(vectors: Array) -> Array:
    """Turn each column so that its largest entry (the first, in a tie) is real and positive."""
    magnitudes = np.abs(vectors)
    is_largest = magnitudes >= magnitudes.max(axis=0) * (1 - 1e-12)  # rounding breaks no tie
    largest = is_largest.argmax(axis=0), np.arange(vectors.shape[1])
    return np.asarray(vectors * (vectors[largest].conj() / magnitudes[largest]))

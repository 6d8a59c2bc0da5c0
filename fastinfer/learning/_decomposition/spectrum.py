"""The principal axes of rows of data, by the quickest way that keeps each variance's digits."""

import math
from typing import NamedTuple

import numpy as np

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._numerics.covariance import EPS
from fastinfer._numerics.eigenpairs import leading_eigenpairs, oriented, principal_axes
from fastinfer._numerics.linalg import gram, pivoted_qr, product, qr
from fastinfer._numerics.precision import machine_epsilon
from fastinfer._numerics.rows import NO_OFFSET, affine
from fastinfer._numerics.scatter import scatter
from fastinfer.learning._decomposition import truncated_svd
from fastinfer.learning._decomposition.projection import LEAST_DEVIATION, underflow

_MIN_FLOAT32_COLUMNS = 48  # with fewer, memory sets the pace and double precision is free


class Spectrum(NamedTuple):
    mean: Array
    variances: Array  # falling
    axes: Array  # a column for each variance
    total: float  # of all the variances, including any left out


def spectrum(X: Array, kept: int, workers: int) -> Spectrum:
    """Return at least the `kept` greatest variances of the rows, and their axes.

    Unless it returns them all, the rest add up to enough to be found by subtraction.
    """
    wanted = min(kept + 1, *X.shape)
    if (found := _by_truncated_svd(X, kept)) is not None:
        return found
    found = (_of_wide_data if len(X) < X.shape[1] else _by_covariance)(X, wanted, workers)
    if found.total < LEAST_DEVIATION**2 and np.ptp(X, axis=0).any():
        raise underflow("X")
    return found


def _by_truncated_svd(X: Array, kept: int) -> Spectrum | None:
    """Find a few axes without the covariance, unless that would be slower or lose digits."""
    if not (steps := truncated_svd.step_budget(X, kept)):
        return None
    centred = np.empty(X.shape, X.dtype)
    with np.errstate(all="ignore"):
        mean = _centre(X, centred)
        total = float(np.einsum("ij,ij->i", centred, centred).sum(dtype=float))
    if not np.finfo(X.dtype).tiny ** 0.5 < total < np.finfo(X.dtype).max ** 0.5:
        return None
    found = truncated_svd.leading_axes(centred, total, kept, steps)
    if not (found and truncated_svd.is_precise(X, found[0], total)):
        return None
    squares, axes = found
    return Spectrum(mean, squares / (len(X) - 1), oriented(axes), total / (len(X) - 1))


def _centre(X: Array, out: Array) -> Array:
    """Write X less its mean to `out`, and return the mean. A constant column becomes zero."""
    np.subtract(X, X[0], out=out, dtype=out.dtype)
    offset = out.mean(axis=0, dtype=float)
    out -= offset.astype(out.dtype)
    return np.asarray(X[0] + offset)


def _uncorrelated_variances(cov: Array, axes: Array) -> Array:
    """Return the variance that each axis would have if its columns were uncorrelated.

    The covariance matrix gives a variance only to epsilon times this, so one far below is inexact.
    """
    return np.asarray(cov.diagonal() @ np.square(axes))


def _noise_floor(uncorrelated: Array, leakage: Array | float, mean: Array, axes: Array) -> Array:
    """Return the variance that may be the data's own rounding, or a leak from the other axes."""
    return np.asarray(np.maximum(leakage, 1e-26 * uncorrelated) + np.square(EPS * mean) @ axes**2)


def _sorted_spectrum(mean: Array, variances: Array, axes: Array, total: float) -> Spectrum:
    order = np.argsort(-variances, kind="stable")
    return Spectrum(mean, variances[order], oriented(axes[:, order]), total)


def _by_covariance(X: Array, wanted: int, workers: int) -> Spectrum:
    """Diagonalise the covariance, and then that of the data's projection on any inexact axes."""
    tries_float32 = X.dtype == np.float32 and X.shape[1] >= _MIN_FLOAT32_COLUMNS
    for single in [True, False] if tries_float32 else [False]:
        moments = scatter(X, workers=workers, single=single)
        mean, cov = moments.mean, moments.matrix / (len(X) - 1)
        variances, axes = principal_axes(cov, wanted, machine_epsilon(X) if single else EPS)
        least = (1e-3 if single else 1e-7) * _uncorrelated_variances(cov, axes)
        if (variances >= least)[:wanted].all():
            return Spectrum(mean, variances, axes, float(cov.trace()))
    if len(variances) < len(cov):
        variances, axes = principal_axes(cov, len(cov))
    inexact = variances < 1e-7 * _uncorrelated_variances(cov, axes)
    minor = scatter(affine(X, "X", mean, axes[:, inexact], NO_OFFSET), workers=workers).matrix
    variances[inexact], rotation = principal_axes(minor / (len(X) - 1), len(minor))
    axes[:, inexact] = product(axes[:, inexact], rotation)
    uncorrelated, largest = _uncorrelated_variances(cov, axes), variances.max()
    leakage = (16 * EPS) ** 2 * largest * (largest / variances[~inexact & (variances > 0)].min())
    noise = _noise_floor(uncorrelated, np.minimum(leakage, 1e-16 * uncorrelated), mean, axes)
    variances[inexact & (variances < noise)] = 0
    return _sorted_spectrum(mean, variances, axes, float(cov.trace()))


def _of_wide_data(X: Array, wanted: int, workers: int) -> Spectrum:
    _checks.finite(X, "X")
    mean = _centre(X, centred := np.empty_like(X, float))
    if found := _by_inner_products(centred, wanted):
        return Spectrum(mean, found[0], oriented(found[1]), found[2])
    variances, axes, total = _by_basis(np.subtract(X, X[0], dtype=float), wanted, workers)
    # Dependent rows leave rounding errors in the basis, which would be taken for variance.
    uncorrelated = centred.var(axis=0) @ np.square(axes)
    variances[variances < _noise_floor(uncorrelated, 0.0, mean, axes)] = 0
    return _sorted_spectrum(mean, variances, axes, total)


def _by_inner_products(centred: Array, wanted: int) -> tuple[Array, Array, float] | None:
    """Diagonalise X X', which has the eigenvalues of X'X, unless some are small."""
    with np.errstate(over="ignore", invalid="ignore"):
        inner = gram(centred) / (len(centred) - 1)
    if not np.isfinite(inner).all():
        return None
    count = min(wanted, len(centred) - 1)  # centring took one dimension
    variances, left_vectors = (found[..., :count] for found in leading_eigenpairs(inner, count))
    if variances[-1] <= 1e-6 * variances[0]:
        return None
    axes = product(centred.T, left_vectors / np.sqrt(variances * (len(centred) - 1)))
    if count < wanted:  # any direction at right angles to the rest will do for the last
        column = np.einsum("ij,ij->i", axes, axes).argmin()
        last = -axes @ axes[column]
        last[column] += 1
        variances, axes = np.append(variances, 0), np.c_[axes, last / np.linalg.norm(last)]
    return variances, axes, float(inner.trace())


def _by_basis(differences: Array, wanted: int, workers: int) -> tuple[Array, Array, float]:
    """Write the rows in an orthonormal basis of their span, where they are no longer wide."""
    sizes = np.abs(differences).max(axis=0)
    falling = np.argsort(-sizes, kind="stable")
    # With the large columns first, and pivoting, each keeps the precision of its own units.
    graded = bool(sizes.max() > 1e3 * sizes[sizes > 0].min(initial=np.inf))
    columns = np.roll(differences, -1, axis=0)[:, falling].T
    basis, upper = pivoted_qr(columns)[:2] if graded else qr(columns)
    _, variances, rotation, total = _by_covariance(upper.T, wanted, workers)
    axes = np.empty((differences.shape[1], rotation.shape[1]))
    axes[falling] = product(basis, rotation)
    return variances, axes, total


def minka_rank(variances: Array, rows: int) -> int:
    """Return how many components stand above white noise, by Laplace's method (Minka, 2000)."""
    size = len(variances)
    if size == 1 or not variances[-1]:
        return max(int(np.count_nonzero(variances)), 1)
    variances = variances / variances[0]
    evidence, signal = np.empty(size - 1), 0.0
    with np.errstate(divide="ignore"):  # equal variances
        for k in range(1, size):
            kept, newest, rest = variances[:k], variances[k - 1], variances[k:]
            half, noise = (size - k + 1) / 2, min(rest.mean(), newest)
            # The newest axis adds its prior, its likelihood and its share of the curvature.
            signal += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
            signal -= rows / 2 * math.log(newest)
            signal -= (np.log(newest - rest).sum() + np.log(1 / newest - 1 / kept[:-1]).sum()) / 2
            floor = rows * math.log(noise) + np.log(1 / noise - 1 / kept).sum()
            parameters = size * k - k * (k - 1) / 2
            volume = parameters / 2 * math.log(2 * math.pi / rows)
            evidence[k - 1] = signal - len(rest) / 2 * floor + volume
    return int(evidence.argmax()) + 1

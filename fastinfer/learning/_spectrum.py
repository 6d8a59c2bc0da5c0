"""The principal axes of rows of data, by the quickest way that keeps each variance's digits."""

import math
from typing import NamedTuple

import numpy as np

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._numerics.covariance import EPS, rounding
from fastinfer._numerics.eigenpairs import leading_eigenpairs, oriented, principal_axes
from fastinfer._numerics.linalg import eigh, gram, product
from fastinfer._numerics.rows import ZERO, affine, centred_blocks
from fastinfer._numerics.scatter import scatter
from fastinfer.learning import _lanczos
from fastinfer.learning._projection import LEAST_DEVIATION, underflow

_SINGLE_FROM = 48  # columns; with fewer, memory sets the pace and double precision is free
_COLUMNS_PER_MENDED_AXIS = 12  # with more such axes, starting again in double precision is quicker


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
    if (found := _by_iteration(X, kept, workers)) is not None:
        return found
    if len(X) < X.shape[1]:
        found = _wide(X, wanted, workers)
    elif X.dtype == np.float32 and X.shape[1] >= _SINGLE_FROM:
        found = _in_single(X, wanted, workers) or _in_double(X, wanted, workers)
    else:
        found = _in_double(X, wanted, workers)
    if found.total < LEAST_DEVIATION**2 and np.ptp(X, axis=0).any():
        raise underflow("X")
    return found


def _by_iteration(X: Array, kept: int, workers: int) -> Spectrum | None:
    """Find a few axes without the covariance, unless that would be slower or lose digits."""
    if not (steps := _lanczos.budget(X, kept)):
        return None
    centred = np.zeros((len(X) + -len(X) % 8, X.shape[1]), X.dtype)
    with np.errstate(all="ignore"):
        mean = _centre(X, centred[: len(X)])
        total = float(np.einsum("ij,ij->i", centred, centred).sum(dtype=float))
    if not np.finfo(X.dtype).tiny ** 0.5 < total < np.finfo(X.dtype).max ** 0.5:
        return None
    if (found := _lanczos.leading_axes(centred, kept, steps, workers)) is None:
        return None
    squares, axes = found
    if not _lanczos.is_precise(X, squares, total):
        return None
    return Spectrum(mean, squares / (len(X) - 1), oriented(axes), total / (len(X) - 1))


def _centre(X: Array, out: Array) -> Array:
    """Write X less its mean to `out`, and return the mean. A constant column becomes zero."""
    first, offset = X[0].astype(out.dtype), np.zeros(X.shape[1])
    for span in _parallel.spans(len(X), 64):
        block = np.subtract(X[span], first, out=out[span])
        offset += np.ones(len(block), out.dtype) @ block / len(X)
    out -= offset.astype(out.dtype)
    return np.asarray(first + offset)


def _moments(X: Array, workers: int, *, single: bool = False) -> tuple[Array, Array]:
    found = scatter(X, workers=workers, single=single)
    return found.mean, found.matrix / (len(X) - 1)


def _combined(cov: Array, axes: Array) -> Array:
    """Return the variance that each axis would have if its columns were uncorrelated.

    A variance far below that came of cancellation, which multiplying first makes twice as bad.
    """
    return np.asarray(cov.diagonal() @ np.square(axes))


def _noise(combined: Array, leak: Array | float, mean: Array, axes: Array) -> Array:
    """Return the variance that may be the data's own rounding, or a leak from the other axes."""
    return np.asarray(np.maximum(leak, 1e-26 * combined) + np.square(EPS * mean) @ axes**2)


def _falling(mean: Array, variances: Array, axes: Array, total: float) -> Spectrum:
    order = np.argsort(-variances, kind="stable")
    return Spectrum(mean, variances[order], oriented(axes[:, order]), total)


def _in_double(X: Array, wanted: int, workers: int) -> Spectrum:
    """Expand the covariance; then expand the axes in doubt again, from the data along them."""
    mean, cov = _moments(X, workers)
    variances, axes = principal_axes(cov, wanted)
    if (variances >= 1e-7 * _combined(cov, axes))[:wanted].all():
        return Spectrum(mean, variances, axes, float(cov.trace()))
    if len(variances) < len(cov):
        variances, axes = principal_axes(cov, len(cov))
    doubtful = variances < 1e-7 * _combined(cov, axes)
    _, thin = _moments(affine(X, "X", mean, axes[:, doubtful], ZERO), workers)
    variances[doubtful], turn = principal_axes(thin, len(thin))
    axes[:, doubtful] = product(axes[:, doubtful], turn)
    combined, largest = _combined(cov, axes), variances.max()
    leak = (16 * EPS) ** 2 * largest * (largest / variances[~doubtful & (variances > 0)].min())
    noise = _noise(combined, np.minimum(leak, 1e-16 * combined), mean, axes)
    variances[doubtful & (variances < noise)] = 0
    return _falling(mean, variances, axes, float(cov.trace()))


def _in_single(X: Array, wanted: int, workers: int) -> Spectrum | None:
    """Multiply in float32, or return None where that cannot be made right.

    A few axes in doubt, far below the rest, are mended by a step of perturbation theory: what
    they took from the others is their regression on those, found in double precision.
    """
    mean, cov = _moments(X, workers, single=True)
    variances, axes = principal_axes(cov, wanted, rounding(X))
    combined = _combined(cov, axes)
    doubtful = variances < 1e-3 * combined
    if not doubtful[:wanted].any():
        return Spectrum(mean, variances, axes, float(cov.trace()))
    sound = ~doubtful & (variances > 0)
    if (
        len(variances) < len(cov)
        or doubtful.sum() * _COLUMNS_PER_MENDED_AXIS > len(cov)
        or (variances + rounding(X) * combined)[doubtful].max() > 1e-3 * variances[sound].min()
    ):
        return None
    thin, thick = axes[:, doubtful], axes[:, sound]
    image = _covariance_times(X, mean, thin)
    shared = product(thick.T, image)
    tilt = shared / variances[sound, None]
    left, turn = eigh(thin.T @ image - shared.T @ tilt)
    axes[:, doubtful] = (thin - product(thick, tilt)) @ turn
    axes[:, sound] = thick + product(thin, tilt.T)
    leak = 16 * rounding(X) * combined[sound] @ np.square(tilt @ turn) + 16 * EPS * left.max()
    noise = _noise(combined[doubtful], leak, mean, axes[:, doubtful])
    variances[doubtful] = np.where(left > noise, left, 0)
    return _falling(mean, variances, axes, float(cov.trace()))


def _covariance_times(X: Array, mean: Array, axes: Array) -> Array:
    """Return the sample covariance times `axes`, without the rounding of forming that matrix."""
    axes = np.ascontiguousarray(axes)
    images = (block.T @ (block @ axes) for _, block in centred_blocks(X, mean))
    return np.asarray(sum(images) / (len(X) - 1))


def _wide(X: Array, wanted: int, workers: int) -> Spectrum:
    _checks.finite(X, "X")
    mean = _centre(X, centred := np.empty_like(X, float))
    if (found := _by_inner_products(centred, wanted)) is not None:
        return Spectrum(mean, found[0], oriented(found[1]), found[2])
    variances, axes, total = _by_basis(np.subtract(X, X[0], dtype=float), wanted, workers)
    # Dependent rows leave rounding errors in the basis, which there pass for variables.
    combined = centred.var(axis=0) @ np.square(axes)
    variances[variances < _noise(combined, 0.0, mean, axes)] = 0
    return _falling(mean, variances, axes, total)


def _by_inner_products(centred: Array, wanted: int) -> tuple[Array, Array, float] | None:
    """Expand the rows' inner products, which have the same variances, unless some are small."""
    with np.errstate(over="ignore", invalid="ignore"):
        inner = gram(centred) / (len(centred) - 1)
    if not np.isfinite(inner).all():
        return None
    count = min(wanted, len(centred) - 1)  # centring took one dimension
    variances, mixes = (found[..., :count] for found in leading_eigenpairs(inner, count))
    if variances[-1] <= 1e-6 * variances[0]:
        return None
    axes = product(centred.T, mixes / np.sqrt(variances * (len(centred) - 1)))
    if count < wanted:  # any direction at right angles to the rest will do for the last
        column = np.einsum("ij,ij->i", axes, axes).argmin()
        last = -axes @ axes[column]
        last[column] += 1
        variances, axes = np.append(variances, 0), np.c_[axes, last / np.linalg.norm(last)]
    return variances, axes, float(inner.trace())


def _by_basis(gaps: Array, wanted: int, workers: int) -> tuple[Array, Array, float]:
    """Write the rows in an orthonormal basis of their span, where they are no longer wide."""
    from scipy.linalg import qr

    sizes = np.abs(gaps).max(axis=0)
    falling = np.argsort(-sizes, kind="stable")
    # With the large columns first, and pivoting, each keeps the precision of its own units.
    graded = bool(sizes.max() > 1e3 * sizes[sizes > 0].min(initial=np.inf))
    columns = np.roll(gaps, -1, axis=0)[:, falling].T
    basis, upper, *_ = _parallel.interruptibly(
        lambda: qr(columns, True, mode="economic", pivoting=graded), 10 * gaps.size * len(gaps)
    )
    _, variances, turn, total = _in_double(upper.T, wanted, workers)
    axes = np.empty((gaps.shape[1], turn.shape[1]))
    axes[falling] = product(basis, turn)
    return variances, axes, total


def likeliest_rank(variances: Array, rows: int) -> int:
    """Return how many components stand above white noise, by Minka's Laplace approximation."""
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

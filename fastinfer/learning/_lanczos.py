"""A few principal axes of a large table, by block Lanczos iteration on the table itself."""

import math

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import LINE, aligned_copy, aligned_zeros
from fastinfer._kernels.numerics import affine as kernels
from fastinfer._numerics.covariance import rounding
from fastinfer._numerics.linalg import eigenvalues, eigh, gram, product, qr

_SPARE = 4  # vectors in a block beyond those wanted, at least; they widen the gap that counts
_FEWEST_STEPS = 8  # with a smaller budget, too few spectra would converge to repay the rest
_LEAST_PRODUCTS = 1 << 26  # in the dense solution; with fewer, a step's overhead counts
_SPAN_PRODUCTS = 1 << 24


def budget(X: Array, wanted: int) -> int:
    """Return how many steps take as long as the dense solution does; 0 if not worth trying."""
    short, long, width = min(X.shape), max(X.shape), _width(X, wanted)
    steps = int((short / 2 + 1.4 * short**2 / long) / (3 * width))
    if steps < _FEWEST_STEPS or short * X.size < _LEAST_PRODUCTS:
        return 0
    values = _rough_spectrum(X, max(short // 8, 3 * width))
    # Chebyshev's bound gives the gap that so many steps need, and they do about a third better.
    # A sample of mere noise shows a gap too, the wider the smaller it is.
    gap = math.cosh(math.log(rounding(X)) / (3 * steps)) ** 2 * (1 + 2 * width / len(values))
    quick = values[wanted - 1] > gap * values[width]
    return steps if quick and is_precise(X, values[:wanted], values.sum()) else 0


def _rough_spectrum(X: Array, count: int) -> Array:
    """Guess the falling eigenvalues, up to a factor, from about `count` rows."""
    with np.errstate(all="ignore"):
        rows = X[:: len(X) // count].astype(float)
        rows -= rows.mean(axis=0)
        inner = gram(rows)
    if not np.isfinite(inner).all():
        return np.zeros(count)
    values = eigenvalues(inner)[:0:-1]  # centring took one dimension
    return np.asarray(values - values[-1] * (1 - count / len(X)))  # more rows lower the noise


def is_precise(X: Array, leading: Array, total: float) -> bool:
    """Tell whether these eigenvalues, and the sum of the rest, stand clear of the first's error."""
    least = (1e-3 if X.itemsize == 4 else 1e-6) * leading[0]
    return bool(min(leading[-1], total - leading.sum()) > least)


def _width(X: Array, wanted: int) -> int:
    lanes = LINE // X.itemsize
    return lanes * math.ceil((wanted + _SPARE) / lanes)


def leading_axes(A: Array, wanted: int, steps: int, workers: int) -> tuple[Array, Array] | None:
    """Return the `wanted` greatest eigenvalues of A'A and their vectors, to the precision of A.

    A is C-ordered, with a multiple of 8 rows. Return None as soon as what is left to do looks like
    taking about as many `steps` as the dense solution.
    """
    width, tolerance = _width(A, wanted), 4 * rounding(A)
    start = np.random.default_rng(0).standard_normal((width, len(A)), A.dtype)
    most = min(3 * steps // 2, min(A.shape) // width - 1)
    basis, projected = np.empty((most * width, A.shape[1])), np.zeros((most * width,) * 2)
    fresh, due, last = product(start, A).astype(float), 2, (0, math.inf)
    for step in range(1, most + 1):
        size = step * width
        known, block = basis[: size - width], slice(size - width, size)
        basis[block] = _orthonormal(fresh, known)
        image = _gram_times(A, basis[block], workers)
        projected[block, :size] = shares = product(image, basis[:size].T)
        fresh = image - product(shares, basis[:size])
        if step < due:
            continue
        # SciPy could find just these few, but its BLAS threads would fight with NumPy's.
        values, mixes = (part[..., : -wanted - 1 : -1] for part in eigh(projected[:size, :size]))
        if not values[-1] > 0:
            return None
        # Only the newest block's image leaves the basis, so that alone gives the residuals.
        residuals = np.linalg.norm(mixes[block].T @ fresh / values[0], axis=1)
        excess = (residuals / np.sqrt(values / values[0])).max() / tolerance
        if excess <= 1:
            axes = product(basis[:size].T, mixes)
            return (values, axes) if np.allclose(axes.T @ axes, np.eye(wanted), 0, 1e-12) else None
        rate, last = math.log(last[1] / excess) / (step - last[0]), (step, excess)
        needed = math.log(excess) / rate if rate > 0 else math.inf
        # Convergence quickens as it goes, so the forecast is too long.
        if step > 3 and needed / 2 > min(0.7 * steps, most - step):
            return None
        due = min(step + max(int(min(needed / 2, step)), 2 if step == 2 else 1), most)
    return None


def _orthonormal(rows: Array, known: Array) -> Array:
    """Return orthonormal rows at right angles to `known`, to which `rows` nearly are already."""
    rows = qr(rows.T)[0].T  # which magnifies what is left of `known` in nearly dependent rows
    return np.asarray(qr((rows - product(product(rows, known.T), known)).T)[0].T)


def _gram_times(A: Array, rows: Array, workers: int) -> Array:
    """Return rows A'A."""
    stack = rows.reshape(-1, LINE // A.itemsize, A.shape[1]).swapaxes(1, 2)
    V, kernel = aligned_copy(stack.astype(A.dtype)), kernels.gram_times(A.dtype)

    def work(span: slice) -> Array:
        part = aligned_zeros(V.size, A.dtype).reshape(V.shape)
        kernel(A[span], V, part)
        return part

    spans = _parallel.spans(len(A), max(_SPAN_PRODUCTS // V.size & -8, 256))
    image = np.zeros(V.shape)
    for part in _parallel.ordered_map(work, spans, workers if len(spans) > 3 else 1):
        image += part
    return image.swapaxes(1, 2).reshape(rows.shape)

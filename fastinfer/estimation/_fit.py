"""The scatter for `Gaussian.fit`, summed in an order that must never change.

The last bits of a covariance order its pivots, and so decide what a seed draws from the Gaussian.
`_scatter` is quicker, and free to round as it likes.
"""

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels import affine as kernels
from fastinfer._kernels.workspace import aligned_zeros
from fastinfer.estimation._linalg import gram
from fastinfer.estimation._rows import is_readable, readable
from fastinfer.estimation._scatter import Scatter, in_one_pass, paired, scatter, wide_dtype


def fixed_scatter(X: Array) -> Scatter:
    """Like ``scatter(X)``."""
    with np.errstate(all="ignore"):
        if X.size <= 8192:
            first = X[:1].astype(wide_dtype(X))
            gaps = np.subtract(X.T, first.T, order="C", dtype=first.dtype)
            offsets = gaps.sum(axis=1, keepdims=True) / len(X)
            found = Scatter(np.array([len(X)]), first, offsets.T, gram(gaps - offsets))
        elif X.shape[1] * wide_dtype(X).itemsize <= 640 * 8:
            found = in_one_pass(X, None, lambda centres: _sums_about(centres, X))
        else:  # BLAS does the sums, in an order that depends on the machine
            return scatter(X)
    return found if np.isfinite(found.matrix).all() else scatter(X)  # which names the cause


def _sums_about(centres: Array, X: Array) -> tuple[Array, Array]:
    centre, columns = centres[0].view(np.float64), X.shape[1]
    width = len(centre)
    if (fold := 8 // width) > 1 and len(X) > 8192 and X.flags.c_contiguous:
        rest = len(X) % fold + fold  # short rows lie side by side, to fill a vector
        sums, products = _sums_about(centres, X[:rest])
        wide_sums, wide = _sums_about(np.tile(centres, fold), X[rest:].reshape(-1, fold * columns))
        products = products + np.einsum("kikj", wide.reshape(fold, columns, fold, columns))
        return sums + wide_sums.reshape(fold, columns).sum(axis=0), products
    size = width + -width % 8
    size += 8 * (size % 128 == 0)
    height = max(2048 // size, 64 if size < 96 else 128)

    def work(span: slice) -> Array:
        part, start = (X, span.start) if is_readable(X) else (X[span], 0)
        (items, transposed), totals = readable(part), np.zeros((size + 1, size))
        block = aligned_zeros(height * size).reshape(height, size)
        kernel = kernels.products_in_order(items.dtype, transposed)
        kernel(items, start, start + span.stop - span.start, centre, block, totals)
        return totals

    spans = _parallel.spans(len(X), max((1 << 26) // (size * (size + 64)), 4096))
    results = _parallel.ordered_map(
        work, spans, _parallel.worker_count(None) if len(spans) > 3 else 1
    )
    totals = sum(results, next(results))
    lower = totals[:width, :width]
    return paired(X, totals[size:, :width], np.where(np.tri(width, dtype=bool), lower, lower.T))

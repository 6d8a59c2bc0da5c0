"""The means and the scatter matrix of rows, in one pass and in constant extra memory."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels import jit
from fastinfer._kernels import scatter as kernels
from fastinfer._kernels.scatter import TILE
from fastinfer._kernels.workspace import LINE, aligned_zeros
from fastinfer.estimation._covariance import MAX_DIMENSION, gram

_MOST_DIRECT_ITEMS = 8192  # so little takes less time than setting a kernel up
_MOST_KERNEL_COLUMNS = 640 if jit.has_avx512() else 200  # BLAS is as fast from here on
_CACHED_ITEMS = 2048
_SPAN_PRODUCTS = 1 << 26
_BLAS_ROWS = 8192
_BLAS_PRODUCTS = 1 << 34
_FOLD_FROM = 8192
_PILOT_ROWS = 32
_ONE_GROUP = np.empty(0, np.intp)


class Scatter(NamedTuple):
    """A row for each group. Its mean is `centres` + `offsets`, which one double cannot hold."""

    counts: Array
    centres: Array
    offsets: Array
    matrix: Array  # the sum over all rows of (x - mean)(x - mean)', each about its group's mean


def samples(value: ArrayLike, name: str) -> Array:
    """Return rows of samples with no copy or scan. A 1-D array is samples of one variable."""
    X = _checks.unmasked(value, name)
    if X.dtype.kind not in "biufc":
        X = _checks.array(X, name, allow_complex=True, scan=False)
    if X.ndim not in (1, 2) or X.shape[1:] == (0,):
        raise ValueError(f"{name} must have shape (samples, variables), not {X.shape}")
    if X.ndim == 2 and X.shape[1] > MAX_DIMENSION:
        raise ValueError(f"{name} may have at most {MAX_DIMENSION} columns, not {X.shape[1]}")
    return X[:, None] if X.ndim == 1 else X


def scatter(
    X: Array, groups: Array | None = None, *, workers: int | None = None, single: bool = False
) -> Scatter:
    """Return the scatter of the rows; `groups` numbers them from 0, leaving no number out.

    Rows are centred before they are multiplied. `single` allows float32 products.
    """
    with np.errstate(all="ignore"):
        if groups is None and X.size <= _MOST_DIRECT_ITEMS:
            found = _directly(X)
        else:
            found = _in_one_pass(X, groups, workers, single)
    if single:
        sizes = np.abs(found.centres) + np.abs(found.offsets)
        if not np.isfinite(found.matrix).all() or ((sizes > 0) & (sizes < 1e-12)).any():
            return scatter(X, groups, workers=workers)  # the squares left float32's range
    elif not np.isfinite(found.matrix).all():
        _checks.finite(X, "X")
        raise ValueError("the variances of X overflow double precision; divide X by a constant")
    return found


def _directly(X: Array) -> Scatter:
    first = X[:1].astype(_wide_dtype(X))
    gaps = np.subtract(X.T, first.T, order="C", dtype=first.dtype)
    offsets = gaps.sum(axis=1, keepdims=True) / len(X)
    return Scatter(np.array([len(X)]), first, offsets.T, gram(gaps - offsets))


def _in_one_pass(X: Array, groups: Array | None, workers: int | None, single: bool) -> Scatter:
    """Centre on a guess at the means. The sums show how good it was; a poor one is replaced."""
    counts, centres = _guess_means(X, groups)
    for _ in range(2):
        sums, products = _sums_about(centres, X, groups, workers, single)
        offsets = sums / counts[:, None]
        matrix = products - gram(offsets.T * np.sqrt(counts))
        if (16 * matrix.diagonal().real >= products.diagonal().real).all():
            break
        centres, previous = centres + offsets, centres
        offsets -= centres - previous
    return Scatter(counts, centres, offsets, matrix)


def _wide_dtype(X: Array) -> np.dtype[Any]:
    return np.dtype(np.complex128 if X.dtype.kind == "c" else np.float64)


def group_means(X: Array, groups: Array) -> tuple[Array, Array, Array]:
    """Return `scatter` without its matrix, for rows that are too long to have one."""
    _checks.finite(X, "X")
    counts, centres = _guess_means(X, groups)
    sums = np.zeros_like(centres)
    np.add.at(sums, groups, X - centres[groups])
    return counts, centres, sums / counts[:, None]


def _guess_means(X: Array, groups: Array | None) -> tuple[Array, Array]:
    """Average a few rows of each group, in such a way that a constant column stays exact."""
    if groups is None:
        pilot = X[:: len(X) // _PILOT_ROWS or 1].astype(_wide_dtype(X))
        return np.array([len(X)]), pilot[:1] + (pilot - pilot[0]).sum(axis=0) / len(pilot)
    counts = np.bincount(groups)
    member = np.empty(len(counts), np.intp)
    member[groups] = np.arange(len(X))
    centres = X[member].astype(_wide_dtype(X))
    few = slice(0, None, len(X) // (_PILOT_ROWS * len(counts)) or 1)
    sums = np.zeros_like(centres)
    np.add.at(sums, groups[few], X[few] - centres[groups[few]])
    return counts, centres + sums / (np.bincount(groups[few], minlength=len(counts)) + 1)[:, None]


def _sums_about(
    centres: Array, X: Array, groups: Array | None, workers: int | None, single: bool
) -> tuple[Array, Array]:
    """Return each group's sum of x - centre, and the sum of all their outer products."""
    parts = np.ascontiguousarray(centres).view(np.float64)
    width = parts.shape[1]
    fold = TILE // width
    if fold > 1 and groups is None and len(X) > _FOLD_FROM and X.flags.c_contiguous:
        # Short rows would leave most of a vector empty, so lay several side by side.
        rest, columns = len(X) % fold + fold, X.shape[1]
        sums, products = _sums_about(centres, X[:rest], None, workers, single)
        folded = X[rest:].reshape(-1, fold * columns)
        wide_sums, wide = _sums_about(np.tile(centres, fold), folded, None, workers, single)
        products = products + np.einsum("kikj", wide.reshape(fold, columns, fold, columns))
        return sums + wide_sums.reshape(fold, columns).sum(axis=0), products
    dtype = np.dtype(np.float32 if single else np.float64)
    lanes = LINE // dtype.itemsize
    lines = -(-width // lanes)
    lines += lines % 16 == 0  # rows of such a length would all fall in the same few cache sets
    padded = np.zeros((len(parts), lines * lanes))
    padded[:, :width] = parts
    groups = _ONE_GROUP if groups is None else groups
    if width <= _MOST_KERNEL_COLUMNS:
        sums, products = _by_kernel(X, groups, padded, dtype, workers)
    else:
        sums, products = _by_blas(X, groups, padded, dtype)
    sums, products = sums[:, :width], products[:width, :width]
    if X.dtype.kind == "c":
        cross = products[1::2, ::2]
        products = products[::2, ::2] + products[1::2, 1::2] + 1j * (cross - cross.T)
        sums = sums[:, ::2] + 1j * sums[:, 1::2]
    return sums, products


def _call(factory: Any, X: Array, groups: Array, span: slice, *tables: Array) -> None:
    """Run a kernel on a span of X, converting that span alone if the kernel cannot read it."""
    start, stop = span.start, span.stop
    if not (X.dtype.char in "fd" and X.dtype.isnative and X.flags.aligned and X.flags.forc):
        X = _checks.array(X[span], "X", allow_complex=True, scan=False)
        X, groups, start, stop = X.view(X.real.dtype), groups[span], 0, len(X)
    transposed = not X.flags.c_contiguous
    kernel = factory(X.dtype, transposed, tables[2].dtype)
    kernel(X.T if transposed else X, groups, start, stop, *tables)


def _by_kernel(
    X: Array, groups: Array, centres: Array, dtype: np.dtype[Any], workers: int | None
) -> tuple[Array, Array]:
    size = centres.shape[1]
    rows = min(max(_CACHED_ITEMS // size, 64 if size < 96 else 128), len(X))

    def work(span: slice) -> Array:
        totals = np.zeros((size + len(centres), size))
        block = aligned_zeros(rows * size, dtype).reshape(rows, size)
        _call(kernels.products, X, groups, span, centres, totals[size:], block, totals[:size])
        return totals

    spans = _parallel.spans(len(X), max(_SPAN_PRODUCTS // (size * (size + 64)), 4096))
    threads = _parallel.worker_count(workers) if len(spans) > 3 else 1
    results = _parallel.ordered_map(work, spans, threads)
    totals = sum(results, next(results))
    return totals[size:], np.where(_lower_triangle(size), totals[:size], totals[:size].T)


@functools.lru_cache(maxsize=8)
def _lower_triangle(size: int) -> Array:
    return np.tri(size, dtype=bool)


def _by_blas(X: Array, groups: Array, centres: Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    size = centres.shape[1]
    sums, products = np.zeros_like(centres), np.zeros((size, size))
    rows = min(_BLAS_ROWS, _BLAS_PRODUCTS // size**2, len(X))
    block = aligned_zeros(rows * size, dtype).reshape(rows, size)
    for span in _parallel.spans(len(X), len(block)):
        _call(kernels.centre, X, groups, span, centres, sums, block)
        products += gram(block[: span.stop - span.start].T)
    return sums, products

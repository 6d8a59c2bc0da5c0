"""The means and the scatter matrix of rows, in one pass and in constant extra memory."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.core import jit
from fastinfer._kernels.core.tables import LANES
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.numerics import scatter as kernels
from fastinfer._numerics.covariance import MAX_DIMENSION
from fastinfer._numerics.linalg import gram
from fastinfer._numerics.rows import centred_blocks, is_readable, numbers, readable

_MOST_ROWS_AT_ONCE = 16 * kernels.BLOCK  # cancellation then costs what `_in_one_pass` allows
_MOST_KERNEL_COLUMNS = 640 if jit.has_avx512() else 128  # BLAS is as fast from here on
_SPAN_PRODUCTS = 1 << 26
_BLAS_ROWS = 8192
_BLAS_PRODUCTS = 1 << 34
_PILOT_ROWS = 32
_ONE_GROUP = np.empty(0, np.intp)


class Scatter(NamedTuple):
    """A row for each group. Its mean is `centres` + `offsets`, which one double cannot hold."""

    counts: Array
    centres: Array
    offsets: Array
    matrix: Array  # the sum over all rows of (x - mean)(x - mean)', each about its group's mean

    @property
    def mean(self) -> Array:
        """The mean of the first group."""
        return np.asarray(self.centres[0] + self.offsets[0])


def samples(value: ArrayLike, name: str) -> Array:
    """Return rows of samples with no copy or scan. A 1-D array is samples of one variable."""
    X = _checks.unmasked(value, name)
    if X.dtype.kind not in "biufc":
        X = numbers(X, name)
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
    count, width = X.shape
    small = count <= _MOST_ROWS_AT_ONCE and width <= _MOST_KERNEL_COLUMNS
    if small and groups is None and not single and X.dtype.kind != "c":
        items, transposed = readable(X)
        table = np.empty((width + 2, width))
        if kernels.at_once(items.dtype, transposed)(items, table):
            return Scatter(np.array([count]), table[:1], table[1:2], table[2:])
    with np.errstate(all="ignore"):
        found = _in_one_pass(X, groups, workers, single)
    if single:
        sizes = np.abs(found.centres) + np.abs(found.offsets)
        if not np.isfinite(found.matrix).all() or ((sizes > 0) & (sizes < 1e-12)).any():
            return scatter(X, groups, workers=workers)  # the squares left float32's range
    elif not np.isfinite(found.matrix).all():
        _checks.finite(X, "X")
        raise ValueError("the variances of X overflow double precision; divide X by a constant")
    return found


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
    for row, group in zip(X, groups, strict=True):
        sums[group] += row - centres[group]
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
    if centres.size == 1 and X.dtype.kind != "c":  # which would leave most of a tile idle
        ones = np.ones(min(len(X), 1 << 14))
        blocks = (block[:, 0] for _, block in centred_blocks(X, centres[0]))
        totals = np.sum([(x @ ones[: len(x)], x @ x) for x in blocks], axis=0)
        return totals[:1, None], totals[1:, None]
    parts = np.ascontiguousarray(centres).view(np.float64)
    width = parts.shape[1]
    dtype = np.dtype(np.float32 if single else np.float64)
    table = np.zeros((len(parts), width + -width % LANES))
    table[:, :width] = parts
    groups = _ONE_GROUP if groups is None else groups
    if width <= _MOST_KERNEL_COLUMNS:
        sums, products = _by_kernel(X, groups, table, dtype, workers)
    else:
        sums, products = _by_blas(X, groups, table, dtype)
    sums, products = sums[:, :width], products[:width, :width]
    if X.dtype.kind == "c":
        cross = products[1::2, ::2]
        products = products[::2, ::2] + products[1::2, 1::2] + 1j * (cross - cross.T)
        sums = sums[:, ::2] + 1j * sums[:, 1::2]
    return sums, products


def _part(X: Array, groups: Array, span: slice) -> tuple[bool, tuple[Array, Array, int, int]]:
    """Return `transposed` and a kernel's first arguments for a span, converting that alone."""
    if not is_readable(X):
        X, groups, span = X[span], groups[span], slice(0, span.stop - span.start)
    items, transposed = readable(X)
    return transposed, (items, groups, span.start, span.stop)


def _by_kernel(
    X: Array, groups: Array, centres: Array, dtype: np.dtype[Any], workers: int | None
) -> tuple[Array, Array]:
    size = centres.shape[1]

    def work(span: slice) -> Array:
        totals = np.zeros((size + len(centres), size))
        transposed, part = _part(X, groups, span)
        kernels.products(part[0].dtype, transposed, dtype)(
            *part, centres, totals[size:], totals[:size]
        )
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
    space = aligned_zeros(size * kernels.pitch(rows), dtype)
    for span in _parallel.spans(len(X), rows):
        transposed, part = _part(X, groups, span)
        block = space.reshape(size, -1) if transposed else space.reshape(-1, size)
        kernels.centre(part[0].dtype, transposed, dtype)(*part, centres, sums, block)
        products += gram((block if transposed else block.T)[:, : span.stop - span.start])
    return sums, products

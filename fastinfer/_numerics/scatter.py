"""The means and the scatter matrix of rows, in one pass and in constant extra memory."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.core import target
from fastinfer._kernels.core.tables import LANES
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.numerics import scatter as kernels
from fastinfer._numerics.covariance import MAX_DIMENSION
from fastinfer._numerics.linalg import gram
from fastinfer._numerics.rows import as_float_array, has_kernel_layout, kernel_layout

# Centring on a point e away from the mean gives the scatter as a difference, which loses the factor
# 1 + e^2 / variance in precision. This is the most that is accepted: 4 bits.
_MAX_CANCELLATION = 16
_MAX_SHORT_ROWS = _MAX_CANCELLATION * kernels.BLOCK  # `short_scatter` cannot lose more on so few
_PILOT_ROWS = 32  # of each group, to guess its mean; a poor guess costs a second pass
_MAX_KERNEL_COLUMNS = 640 if target.HAS_AVX512 else 128  # BLAS is as fast from here on
_TASK_PRODUCTS = 1 << 26  # for a thread at a time: worth the hand-over, and short for Ctrl-C
_MIN_TASK_ROWS = 4096  # so that adding up the tasks' matrices costs little
_BLAS_ROWS = 8192  # enough to keep BLAS efficient
_BLAS_PRODUCTS = 1 << 34  # in one call, which bounds the buffer for a wide table
_MIN_FLOAT32_MEAN = 1e-12  # the square of a deviation from a smaller mean may underflow
_ONE_GROUP = np.empty(0, np.intp)


class Scatter(NamedTuple):
    """The means of some groups of rows, and the scatter matrix within the groups.

    A group's mean is its centre plus its offset, which keeps more digits than one double holds.
    """

    counts: Array  # (groups,)
    centres: Array  # (groups, variables)
    offsets: Array  # (groups, variables)
    matrix: Array  # the sum over all rows of (x - mean)(x - mean)', each about its group's mean

    @property
    def mean(self) -> Array:
        """The mean of the first group."""
        return np.asarray(self.centres[0] + self.offsets[0])


def as_samples(value: ArrayLike, name: str) -> Array:
    """Return rows of samples with no copy or scan. A 1-D array is samples of one variable."""
    X = _checks.unmasked(value, name)
    if X.dtype.kind not in "biufc":
        X = as_float_array(X, name)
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
    is_short = count <= _MAX_SHORT_ROWS and width <= _MAX_KERNEL_COLUMNS
    if is_short and groups is None and not single and X.dtype.kind != "c":
        # One kernel call for a block of a stream, where the steps below would take twice as long.
        table, transposed = kernel_layout(X)
        result = np.empty((width + 2, width))
        if kernels.short_scatter(table.dtype, transposed)(table, result):
            return Scatter(np.array([count]), result[:1], result[1:2], result[2:])
    with np.errstate(all="ignore"):
        found = _shifted_scatter(X, groups, workers, single)
    if single:
        magnitudes = np.abs(found.centres) + np.abs(found.offsets)
        may_underflow = ((magnitudes > 0) & (magnitudes < _MIN_FLOAT32_MEAN)).any()
        if may_underflow or not np.isfinite(found.matrix).all():
            return scatter(X, groups, workers=workers)  # the squares left float32's range
    elif not np.isfinite(found.matrix).all():
        _checks.finite(X, "X")
        raise ValueError("the variances of X overflow double precision; divide X by a constant")
    return found


def _shifted_scatter(X: Array, groups: Array | None, workers: int | None, single: bool) -> Scatter:
    """Use the shifted-data formula S = sum (x - c)(x - c)' - N (m - c)(m - c)'.

    See Chan, Golub and LeVeque (1983). The centre c is a guess at the mean m. If the subtraction
    cancels too much, a second pass centres on the mean that the first found.
    """
    counts, centres = _guess_means(X, groups)
    for _ in range(2):
        sums, products = _sums_about(centres, X, groups, workers, single)
        offsets = sums / counts[:, None]
        matrix = products - gram(offsets.T * np.sqrt(counts))
        if (_MAX_CANCELLATION * matrix.diagonal().real >= products.diagonal().real).all():
            break
        previous = centres
        centres = previous + offsets
        offsets -= centres - previous  # what the sum rounded away
    return Scatter(counts, centres, offsets, matrix)


def _double_dtype(X: Array) -> np.dtype[Any]:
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
    """Return the groups' sizes, and the mean of a few evenly spaced rows of each.

    They are averaged as differences from one row, so that a constant column stays exact.
    """
    if groups is None:
        pilot = X[:: len(X) // _PILOT_ROWS or 1].astype(_double_dtype(X))
        return np.array([len(X)]), pilot[:1] + (pilot - pilot[0]).sum(axis=0) / len(pilot)
    counts = np.bincount(groups)
    representative = np.empty(len(counts), np.intp)  # any one row of each group
    representative[groups] = np.arange(len(X))
    centres = X[representative].astype(_double_dtype(X))
    stride = len(X) // (_PILOT_ROWS * len(counts)) or 1
    pilot, pilot_groups = X[::stride], groups[::stride]
    sums = np.zeros_like(centres)
    np.add.at(sums, pilot_groups, pilot - centres[pilot_groups])
    pilot_counts = np.bincount(pilot_groups, minlength=len(counts)) + 1  # with the representative
    return counts, centres + sums / pilot_counts[:, None]


def _sums_about(
    centres: Array, X: Array, groups: Array | None, workers: int | None, single: bool
) -> tuple[Array, Array]:
    """Return each group's sum of x - centre, and the sum of all their outer products."""
    real_centres = np.ascontiguousarray(centres).view(np.float64)  # a complex column is two
    width = real_centres.shape[1]
    padded_centres = np.zeros((len(centres), width + -width % LANES))
    padded_centres[:, :width] = real_centres
    dtype = np.dtype(np.float32 if single else np.float64)
    groups = _ONE_GROUP if groups is None else groups
    if width <= _MAX_KERNEL_COLUMNS:
        sums, products = _sums_by_kernel(X, groups, padded_centres, dtype, workers)
    else:
        sums, products = _sums_by_blas(X, groups, padded_centres, dtype)
    sums, products = sums[:, :width], products[:width, :width]
    if X.dtype.kind == "c":
        # (a + ib)(a + ib)' = a a' + b b' + i (b a' - a b')
        cross = products[1::2, ::2]
        products = products[::2, ::2] + products[1::2, 1::2] + 1j * (cross - cross.T)
        sums = sums[:, ::2] + 1j * sums[:, 1::2]
    return sums, products


def _kernel_input(X: Array, groups: Array, span: slice) -> tuple[Array, bool, Array, slice]:
    """Return a table, whether it is transposed, its groups, and where in it the span lies.

    If X needs converting, only the span is converted, which keeps the extra memory constant.
    """
    if not has_kernel_layout(X):
        X, groups, span = X[span], groups[span], slice(0, span.stop - span.start)
    return *kernel_layout(X), groups, span


def _sums_by_kernel(
    X: Array, groups: Array, centres: Array, dtype: np.dtype[Any], workers: int | None
) -> tuple[Array, Array]:
    size = centres.shape[1]

    def sums_of(span: slice) -> tuple[Array, Array]:
        sums, lower = np.zeros_like(centres), np.zeros((size, size))
        table, transposed, labels, rows = _kernel_input(X, groups, span)
        kernel = kernels.centred_products(table.dtype, transposed, dtype)
        kernel(table, labels, rows.start, rows.stop, centres, sums, lower)
        return sums, lower

    row_cost = size * (size + 64)  # centring a number costs about 64 products
    spans = _parallel.spans(len(X), max(_TASK_PRODUCTS // row_cost, _MIN_TASK_ROWS))
    threads = _parallel.worker_count(workers) if len(spans) > 3 else 1
    sums, lower = np.zeros_like(centres), np.zeros((size, size))
    for span_sums, span_lower in _parallel.ordered_map(sums_of, spans, threads):
        sums += span_sums
        lower += span_lower
    return sums, np.where(np.tri(size, dtype=bool), lower, lower.T)


def _sums_by_blas(
    X: Array, groups: Array, centres: Array, dtype: np.dtype[Any]
) -> tuple[Array, Array]:
    size = centres.shape[1]
    sums, products = np.zeros_like(centres), np.zeros((size, size))
    height = min(_BLAS_ROWS, _BLAS_PRODUCTS // size**2, len(X))
    buffer = aligned_zeros(size * kernels.pitch(height), dtype)
    for span in _parallel.spans(len(X), height):
        table, transposed, labels, rows = _kernel_input(X, groups, span)
        block = buffer.reshape(size, -1) if transposed else buffer.reshape(-1, size)
        kernel = kernels.centre(table.dtype, transposed, dtype)
        kernel(table, labels, rows.start, rows.stop, centres, sums, block)
        by_variable = block if transposed else block.T
        products += gram(by_variable[:, : span.stop - span.start])
    return sums, products

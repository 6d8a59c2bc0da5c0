"""Take rows of samples in the memory order that they come in, and map them affinely."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.core import target
from fastinfer._kernels.numerics import affine as kernels
from fastinfer._numerics.linalg import product

NO_OFFSET = np.empty(0)  # a centre or a shift of zero, whatever its length
_FLOAT64 = np.dtype(np.float64)
_KERNEL_DTYPES = _FLOAT64, np.dtype(np.float32)
_MAX_KERNEL_ROW_BYTES = 256 if target.HAS_AVX512 else 128  # of output; beyond, BLAS is as fast
_MAX_KERNEL_ASPECT = 1024  # columns for each row; the kernel pads a few long rows to a whole strip
_BLOCK_BYTES = 1 << 17  # small enough to stay in the L2 cache
_MIN_BLOCK_ROWS = 256  # enough to keep BLAS efficient


def as_float_array(value: ArrayLike, name: str) -> Array:
    """Return a real or complex array, not scanned for NaN. A column-major table stays so."""
    given = _checks.unmasked(value, name)
    if given.ndim == 2 and abs(given.strides[0]) < abs(given.strides[1]):
        return _checks.array(given.T, name, allow_complex=True, scan=False).T
    return _checks.array(given, name, allow_complex=True, scan=False)


def as_rows(value: ArrayLike, name: str, width: int) -> tuple[Array, bool]:
    """Return vectors of `width` entries as rows, and whether a single vector was given.

    With a width of 1, a 1-D array is that many samples. A 2-D array is not scanned for NaN.
    """
    values = as_float_array(value, name)
    if values.shape[1:] == (width,):
        return values, False
    if values.ndim > 1 or (width > 1 and values.shape != (width,)):
        raise ValueError(f"{name} must have shape ({width},) or (N, {width}), not {values.shape}")
    _checks.finite(values, name)
    return values.reshape(-1, width), values.size == width


def has_kernel_layout(X: Array) -> bool:
    """Tell whether X is real, and `kernel_layout` needs no copy of it."""
    is_contiguous = X.flags.c_contiguous or X.flags.f_contiguous
    return X.dtype in _KERNEL_DTYPES and X.flags.aligned and is_contiguous


def kernel_layout(X: Array) -> tuple[Array, bool]:
    """Return X as a C-ordered real table, and whether that is its transpose.

    A complex column becomes two: its real and its imaginary part.
    """
    if X.dtype.kind == "c":
        X = _checks.array(X, "X", allow_complex=True, scan=False)
        return X.view(X.real.dtype), False
    if not has_kernel_layout(X):
        X = as_float_array(X, "X")
    return (X.T, True) if X.flags.f_contiguous else (X, False)


def centred_blocks(X: Array, centre: Array) -> Iterator[tuple[slice, Array]]:
    """Yield each span of rows, and X[span] - centre in the dtype of `centre`.

    The blocks share one buffer, which stays in the cache.
    """
    height = min(max(_BLOCK_BYTES // (centre.nbytes or 1), _MIN_BLOCK_ROWS), len(X))
    column_major = X.strides[0] < X.strides[1]
    buffer = np.empty((height, X.shape[1]), centre.dtype, "F" if column_major else "C")
    # Broadcasting along short rows is slow, so the centre is repeated for a whole block.
    centres = centre[None] if column_major or height == len(X) else np.tile(centre, (height, 1))
    for span in _parallel.spans(len(X), height or 1):
        count = span.stop - span.start
        yield span, np.subtract(X[span], centres[:count], out=buffer[:count])


def affine(
    X: Array, name: str, centre: Array, matrix: Array, shift: Array, real: np.dtype[Any] = _FLOAT64
) -> Array:
    """Return (X - centre) @ matrix + shift in the precision of the real dtype `real`.

    `centre` and `shift` may be `NO_OFFSET`. NaN or infinity in X is an error that calls it `name`.
    """
    if any(values.dtype.kind != "f" for values in (X, centre, matrix, shift)):
        return _affine_by_blas(X, name, centre, matrix, shift, np.promote_types(real, np.complex64))
    row_bytes = matrix.shape[1] * real.itemsize
    if row_bytes > _MAX_KERNEL_ROW_BYTES or X.shape[1] > _MAX_KERNEL_ASPECT * len(X):
        return _affine_by_blas(X, name, centre, matrix, shift, real)
    table, transposed = kernel_layout(X)
    result = np.empty((len(X), matrix.shape[1]), real)
    kernel = kernels.affine(table.dtype, transposed, real)
    arguments = table, centre, np.ascontiguousarray(matrix, real), np.asarray(shift, real), result
    is_finite = _parallel.interruptibly(lambda: kernel(*arguments), 8 * X.size)
    if not is_finite:
        _checks.finite(X, name)
    return result


def _affine_by_blas(
    X: Array, name: str, centre: Array, matrix: Array, shift: Array, dtype: np.dtype[Any]
) -> Array:
    offset = shift if len(shift) else 0
    rounded_centre = centre.astype(dtype) if len(centre) else np.zeros(X.shape[1], dtype)
    if len(centre) and centre.real.itemsize > rounded_centre.real.itemsize:
        offset = offset - (centre - rounded_centre) @ matrix  # the digits that rounding dropped
    matrix, offset = matrix.astype(dtype, copy=False), np.asarray(offset, dtype)
    has_offset = offset.any()
    result = np.empty((len(X), matrix.shape[1]), dtype)
    with np.errstate(invalid="ignore"):
        for span, block in centred_blocks(X, rounded_centre):
            entries = block.ravel("K")
            if not np.isfinite(np.vdot(entries, entries)):  # the quickest scan for NaN and infinity
                _checks.finite(X[: span.stop], name)
            product(block, matrix, out=result[span])
            if has_offset:
                result[span] += offset
    return result


def greatest_columns(X: Array) -> Array:
    """Return ``X.argmax(axis=1)`` for rows without NaN. NumPy is slow on many short ones."""
    many_short_rows = len(X) >= 4096 and X.shape[1] <= 32
    if not (many_short_rows and X.dtype in _KERNEL_DTYPES):
        return np.asarray(X.argmax(axis=1))
    columns = np.empty(len(X), np.intp)
    kernels.row_argmax(X.dtype)(np.ascontiguousarray(X), columns)
    return columns

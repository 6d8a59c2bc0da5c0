"""Take rows of samples in the order that they come in, and map each by an affine function."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.core import jit
from fastinfer._kernels.numerics import affine as kernels

ZERO = np.empty(0)  # as a centre or a shift
DOUBLE = np.dtype(np.float64)
_FLOATS = DOUBLE, np.dtype(np.float32)
_MOST_KERNEL_BYTES = 256 if jit.has_avx512() else 128  # of a row of output; then BLAS is as fast
_CACHED_BYTES = 1 << 17


def numbers(value: ArrayLike, name: str) -> Array:
    """Like `_checks.array` with no scan, but leave a table by columns if it comes so."""
    given = _checks.unmasked(value, name)
    if given.ndim == 2 and abs(given.strides[0]) < abs(given.strides[1]):
        return _checks.array(given.T, name, allow_complex=True, scan=False).T
    return _checks.array(given, name, allow_complex=True, scan=False)


def rows(value: ArrayLike, name: str, width: int) -> tuple[Array, bool]:
    """Return vectors of `width` entries as rows, and whether a lone vector was given.

    With a width of 1, a 1-D array is that many samples. The caller scans what comes as rows.
    """
    values = numbers(value, name)
    if values.shape[1:] == (width,):
        return values, False
    if values.ndim > 1 or (width > 1 and values.shape != (width,)):
        raise ValueError(f"{name} must have shape ({width},) or (N, {width}), not {values.shape}")
    _checks.finite(values, name)
    return values.reshape(-1, width), values.size == width


def is_readable(X: Array) -> bool:
    """Tell whether `readable` needs no copy."""
    flags = X.flags
    return X.dtype in _FLOATS and flags.aligned and flags.forc


def readable(X: Array) -> tuple[Array, bool]:
    """Return rows as kernels take them, and whether transposed. A complex column becomes two."""
    if X.dtype.kind == "c":
        X = _checks.array(X, "X", allow_complex=True, scan=False)
        return X.view(X.real.dtype), False
    if not is_readable(X):
        X = numbers(X, "X")
    return (X.T, True) if X.flags.f_contiguous else (X, False)


def centred_blocks(X: Array, centre: Array) -> Iterator[tuple[slice, Array]]:
    """Yield X - centre in the dtype of `centre`, through one buffer that stays in the cache."""
    height = min(max(_CACHED_BYTES // (centre.nbytes or 1), 256), len(X))
    by_columns = X.strides[0] < X.strides[1]
    work = np.empty((height, X.shape[1]), centre.dtype, "F" if by_columns else "C")
    # Broadcasting along short rows is slow, so the centre is repeated for a whole block.
    centres = centre[None] if by_columns or height == len(X) else np.tile(centre, (height, 1))
    for span in _parallel.spans(len(X), height or 1):
        count = span.stop - span.start
        yield span, np.subtract(X[span], centres[:count], out=work[:count])


def affine(
    X: Array, name: str, centre: Array, matrix: Array, shift: Array, real: np.dtype[Any] = DOUBLE
) -> Array:
    """Return (X - centre) @ matrix + shift in the precision `real`, refusing NaN and infinity."""
    is_real = X.dtype.kind == centre.dtype.kind == matrix.dtype.kind == shift.dtype.kind == "f"
    few_and_long = X.shape[1] > 1024 * len(X)  # the kernel would work on a whole strip of rows
    if not is_real or few_and_long or matrix.shape[1] * real.itemsize > _MOST_KERNEL_BYTES:
        dtype = real if is_real else np.promote_types(real, np.complex64)
        return _by_blas(X, name, centre, matrix, shift, dtype)
    (items, transposed), result = readable(X), np.empty((len(X), matrix.shape[1]), real)
    kernel = kernels.affine(items.dtype, transposed, real)
    arguments = items, centre, np.ascontiguousarray(matrix, real), np.asarray(shift, real), result
    if not _parallel.interruptibly(lambda: kernel(*arguments), 8 * X.size):
        _checks.finite(X, name)
    return result


def greatest_columns(X: Array) -> Array:
    """Return ``X.argmax(axis=1)`` for rows without NaN. NumPy is slow on many short ones."""
    if len(X) < 4096 or X.shape[1] > 32 or X.dtype not in _FLOATS:
        return np.asarray(X.argmax(axis=1))
    kernels.greatest(X.dtype)(np.ascontiguousarray(X), columns := np.empty(len(X), np.intp))
    return columns


def _by_blas(
    X: Array, name: str, centre: Array, matrix: Array, shift: Array, dtype: np.dtype[Any]
) -> Array:
    rounded, offset = centre.astype(dtype), shift if len(shift) else 0
    if centre.real.itemsize > rounded.real.itemsize and len(centre):
        offset = offset - (centre - rounded) @ matrix
    matrix, offset = matrix.astype(dtype, copy=False), np.asarray(offset, dtype)
    result, shifted = np.empty((len(X), matrix.shape[1]), dtype), offset.any()
    blocks = centred_blocks(X, rounded if len(centre) else np.zeros(X.shape[1], dtype))
    with np.errstate(invalid="ignore"):
        for span, block in blocks:
            if not np.isfinite(np.vdot(flat := block.ravel("K"), flat)):
                _checks.finite(X[: span.stop], name)
            multiply = functools.partial(np.matmul, block, matrix, out=result[span])
            _parallel.interruptibly(multiply, len(block) * matrix.size)
            if shifted:
                result[span] += offset
    return result

"""Check and convert the arguments of `AdaptiveFilter.process`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.adaptive._filters.memory import Memory

ALWAYS, NEVER = np.ones((1, 1), bool), np.zeros((1, 1), bool)  # masks for a whole block


def check_shape(
    values: Array, name: str, row_shape: tuple[int, ...], rows: int | None = None
) -> None:
    """Require the shape (rows, *row_shape); further axes of length 1 do no harm."""
    rows_fit = values.ndim > 0 and rows in (None, len(values))
    squeezed = tuple(length for length in values.shape[1:] if length != 1)
    if not rows_fit or squeezed != row_shape:
        lengths = ", ".join(map(str, (rows or "N", *row_shape)))
        wanted = f"({lengths})" if row_shape else f"({lengths},)"
        raise ValueError(f"{name} must have shape {wanted}, not {values.shape}")


def check_magnitudes(memory: Memory, **signals: Array) -> None:
    """Name the first sample that is not finite, or is too large for the filter's precision."""
    for name, values in signals.items():
        _checks.finite(values, name)
        magnitudes = np.maximum(abs(values.real), abs(values.imag))
        too_large = magnitudes > np.float64(memory.max_magnitude)
        if too_large.any():
            at = _checks.first_index(too_large)
            limit = f"{memory.dtype} filters take magnitudes up to {memory.max_magnitude:g}"
            raise ValueError(f"{name} is {values[at]:g} at index {at}; {limit}") from None


def in_filter_dtype(memory: Memory, x: Array, d: Array) -> tuple[Array, Array]:
    try:
        with np.errstate(over="raise", under="ignore"):
            return x.astype(memory.dtype, copy=False), d.astype(memory.dtype, copy=False)
    except FloatingPointError:
        check_magnitudes(memory, x=x, d=d)
        raise


def as_mask(adapt: ArrayLike, d: Array) -> Array:
    """Return booleans of shape (1 or N, 1 or bank)."""
    mask = _checks.unmasked(adapt, "adapt")
    if mask.dtype != bool and (mask.dtype.kind not in "iufO" or not np.isin(mask, (0, 1)).all()):
        raise TypeError(f"adapt must be a bool or a mask of bools, not {adapt!r:.60}")
    if mask.shape not in ((), d.shape[:1], d.shape):
        raise ValueError(f"adapt must be a bool or a mask of length {len(d)}, not {mask.shape}")
    rows, filters = math.prod(mask.shape[:1]), math.prod(mask.shape[1:])
    return np.ascontiguousarray(mask, bool).reshape(rows, filters)


def as_outputs(out: Any, d: Array) -> tuple[Array, Array]:
    """Return the arrays for y and e: new ones, or `out` if it can hold them."""
    if out is None:
        return np.empty_like(d), np.empty_like(d)
    try:
        y, e = out
    except (TypeError, ValueError):
        raise TypeError(f"out must be a pair of arrays, not {out!r:.60}") from None
    shape, dtype = d.shape, d.dtype
    for values in y, e:
        if not isinstance(values, np.ndarray):
            raise TypeError(f"out must be a pair of arrays, not of {type(values).__name__}")
        if values.shape != shape or values.dtype != dtype:
            found = f"{values.dtype} of shape {values.shape}"
            raise ValueError(f"out must hold arrays of {dtype} and shape {shape}, not {found}")
    if d.size and not (y.flags.writeable and e.flags.writeable):
        raise ValueError("out must be writable, not read-only")
    if np.may_share_memory(y, e) and np.shares_memory(y, e):
        raise ValueError("out must be two arrays that do not overlap")
    return y, e


def can_write_directly(out: Array, *inputs: Any) -> bool:
    """Tell whether the kernel may write straight into `out`: a failure must keep the input."""
    return out.flags.carray and not any(
        not isinstance(a, np.ndarray) or np.may_share_memory(out, a) for a in inputs
    )

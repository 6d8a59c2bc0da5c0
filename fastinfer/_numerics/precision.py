"""Models are held in double precision, and answer in the precision of the data."""

from typing import Any

import numpy as np

from fastinfer._checks import Array

_SINGLE_DTYPES = np.float32, np.complex64


def machine_epsilon(*arrays: Array) -> float:
    """Return the machine epsilon of the least precise array, counting integers as doubles."""
    any_single = any(values.dtype.type in _SINGLE_DTYPES for values in arrays)
    return 2.0**-23 if any_single else 2.0**-52


def as_double(values: Array) -> Array:
    """Return `values` as float64 or complex128, copying only if they are neither."""
    return values.astype(np.promote_types(values.dtype, np.float64), copy=False)


def in_precision_of(values: Array, dtype: np.dtype[Any]) -> Array:
    """Round `values` to single precision if `dtype` is single, keeping any imaginary part."""
    if dtype.type not in _SINGLE_DTYPES:
        return values
    return values.astype(np.complex64 if values.dtype.kind == "c" else np.float32)

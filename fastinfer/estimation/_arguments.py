"""Check the arguments of a `Gaussian`'s methods."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array


def as_indices(indices: ArrayLike, size: int) -> Array:
    """Return distinct indices from 0 to size - 1, given a mask or integers of either sign."""
    given = np.atleast_1d(_checks.unmasked(indices, "indices"))
    if given.dtype.kind == "b" and given.shape == (size,):
        return np.flatnonzero(given)
    if given.ndim > 1 or (given.size and given.dtype.kind not in "iu"):
        raise TypeError(f"indices must be integers or {size} booleans, not {indices!r}")
    if (out_of_range := (given < -size) | (given >= size)).any():
        raise ValueError(f"indices must be from 0 to {size - 1}, not {given[out_of_range][0]}")
    chosen = given.astype(np.intp) % size
    if len(np.unique(chosen)) < len(chosen):
        raise ValueError(f"indices must not repeat, as {given} do")
    return chosen


def require_same_field(values: Array, name: str, mean: Array) -> None:
    """Refuse complex `values` for a Gaussian whose `mean` is real."""
    if values.dtype.kind == "c" and mean.dtype.kind != "c":
        raise TypeError(f"{name} must be real, as this Gaussian is, not {values.dtype}")

"""Copies of state on which whole vectors load at full speed."""

from fastinfer._checks import Array
from fastinfer.adaptive._engine import aligned_zeros


def aligned_copy(values: Array) -> Array:
    """Return a copy that starts on a cache line."""
    copy = aligned_zeros(values.size, values.dtype).reshape(values.shape)
    copy[...] = values
    return copy

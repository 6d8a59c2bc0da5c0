"""Loads and sums that read the same for one filter as for several side by side."""

from fastinfer._kernels.adaptive.memory_layout import Reals
from fastinfer._kernels.core.complex_lanes import below, fetch, repeat, sum_items, width
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, select


@borrowing
def load_cell(zero: Lanes, cell: Lanes, array: Reals, index: int) -> Lanes:
    """Load the cell at `index`, spread over a whole vector."""
    if width(cell) == width(zero):
        return fetch(zero, array, index)
    return repeat(zero, array, index)


@borrowing
def load_window(zero: Lanes, cell: Lanes, x: Reals, start: int, k: int, size: int) -> Lanes:
    """Load a vector from entry `k` of the window x[start : start + size], padded with zeros."""
    values = fetch(zero, x, start + k)
    if width(cell) == width(zero):
        return values
    return select(below(zero, size - k), values, 0)


@borrowing
def sum_taps(cell: Lanes, partial_sums: Lanes) -> Lanes:
    """Finish a sum over the taps. Filters side by side need no sum across the vector."""
    if width(cell) == width(partial_sums):
        return partial_sums
    return sum_items(partial_sums)

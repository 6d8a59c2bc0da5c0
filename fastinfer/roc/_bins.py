"""A fast `searchsorted` for many scores among fixed edges."""

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.roc import order
from fastinfer.roc._sample import Sample

_CELL_BITS = 14


class Bins:
    """The intervals between sorted, distinct `edges`; a score on an edge belongs above it.

    A table over a logarithmic grid gives a first guess and a binary search ends the job. With
    `slack`, a score may land up to that many bins too low, though never below a lesser score.
    """

    def __init__(self, edges: Array, slack: int = 0) -> None:
        self.edges = edges
        self.slot_count = 2 * len(edges) + 2
        self._grid = _grid(edges, max(_CELL_BITS, min(len(edges).bit_length() + 3, 22)))
        cells = np.empty(len(edges), np.uint32)
        order.cells(edges.dtype)(edges, self._grid, cells)
        _, low, high, shift = self._grid.tolist()
        crowds = np.bincount(cells, minlength=((high - low) >> shift) + 1)
        self._table = (crowds.cumsum() - crowds).astype(np.uint32)
        strides = 1 << np.arange(int(crowds.max()).bit_length())[::-1]
        self._strides = strides[strides > slack].astype(np.uint32)

    def slots(self, sample: Sample, scores: Array, rows: slice) -> Array:
        """Return twice the bin of `scores`, which are `rows` of a sample; plus 1 if positive."""
        slots = np.empty(len(scores), np.uint32)
        if order.cells(scores.dtype)(scores, self._grid, slots):
            sample.refuse_nan()
        refine = order.refine(scores.dtype, self.edges.dtype)
        refine(scores, sample.labels.marks(rows), self.edges, self._table, self._strides, slots)
        return slots


def _grid(edges: Array, bits: int) -> Array:
    """Span the finite edges with at most 2**bits cells, wasting none on the gap around zero."""
    finite = edges[np.isfinite(edges) & (edges != 0)].astype(np.float64)
    if not len(finite):
        return np.zeros(4, np.int64)
    magnitudes = np.abs(finite).view(np.int64)
    tiny = int(magnitudes.min())
    low, high = ((int(magnitudes[k]) - tiny) * int(np.sign(finite[k])) for k in (0, -1))
    return np.array([tiny, low, high, max((high - low).bit_length() - bits, 0)])

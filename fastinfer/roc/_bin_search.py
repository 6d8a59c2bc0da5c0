"""A fast `searchsorted` for many scores among fixed edges."""

import functools

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import partition
from fastinfer.roc import _sizes
from fastinfer.roc._inputs import LabelledScores

# The table has about 8 cells an edge, within these limits. More cells shorten the binary search,
# and fewer keep the table in the cache.
_MIN_CELL_BITS, _MAX_CELL_BITS = 14, 22


class BinSearch:
    """The bins between rising, distinct `edges`; a score on an edge belongs above it.

    A table over a logarithmic grid gives a lower bound, and a binary search finishes. That skips
    its steps of `skipped_stride` or less, so a score may land a few bins too low, though never
    below a lesser score.
    """

    def __init__(self, edges: Array, skipped_stride: int = 0) -> None:
        self.edges = edges
        self.n_slots = 2 * (len(edges) + 1)
        bits = min(max(len(edges).bit_length() + 3, _MIN_CELL_BITS), _MAX_CELL_BITS)
        self._grid = _logarithmic_grid(edges, bits)
        cells = np.empty(len(edges), np.uint32)
        partition.grid_cells(edges.dtype)(edges, self._grid, cells)
        _, low, high, shift = self._grid.tolist()
        edges_in_cell = np.bincount(cells, minlength=((high - low) >> shift) + 1)
        self._edges_below = (edges_in_cell.cumsum() - edges_in_cell).astype(np.uint32)
        n_steps = int(edges_in_cell.max()).bit_length()
        strides = 1 << np.arange(n_steps)[::-1]
        self._strides = strides[strides > skipped_stride].astype(np.uint32)

    def slots(self, data: LabelledScores, scores: Array, rows: slice) -> Array:
        """Return twice the bin of `scores`, which are `rows` of `data`; plus 1 if positive."""
        slots = np.empty(len(scores), np.uint32)
        has_nan = partition.grid_cells(scores.dtype)(scores, self._grid, slots)
        if has_nan:
            data.refuse_nan()
        search = partition.cells_to_slots(scores.dtype, self.edges.dtype)
        is_positive = data.labels.is_positive(rows)
        search(scores, is_positive, self.edges, self._edges_below, self._strides, slots)
        return slots

    def histogram(self, data: LabelledScores, threads: int) -> Array:
        """Return the weight in each slot; it may overflow to infinity."""
        weights = data.weights
        add_up = partition.histogram(None if weights is None else weights.dtype)

        def count(chunks: list[slice]) -> Array:
            counts = np.zeros(self.n_slots)
            for rows in chunks:
                scores = data.scores(rows)
                if data.levels is not None:
                    scores = data.levels[scores].astype(np.float64)
                slots = self.slots(data, scores, rows)
                add_up(slots, None if weights is None else weights[rows], counts)
            return counts

        chunks = _parallel.spans(data.size, _sizes.CHUNK)
        # A task is long enough to repay its own histogram.
        chunks_per_task = max(_sizes.COUNTING_TASK, self.n_slots) // _sizes.CHUNK
        if len(chunks) < 2 * chunks_per_task:
            return count(chunks)
        tasks = [chunks[span] for span in _parallel.spans(len(chunks), chunks_per_task)]
        with np.errstate(over="ignore"):
            return functools.reduce(np.add, _parallel.ordered_map(count, tasks, threads))


def _logarithmic_grid(edges: Array, bits: int) -> Array:
    """Return the grid of `partition.grid_cells` that spans the edges in at most 2**bits cells.

    Its origin is the least magnitude of an edge, so no cell is wasted on the octaves around zero.
    """
    finite = edges[np.isfinite(edges) & (edges != 0)].astype(np.float64)
    if not len(finite):
        return np.zeros(4, np.int64)
    magnitudes = np.abs(finite).view(np.int64)
    origin = int(magnitudes.min())
    low = (int(magnitudes[0]) - origin) * int(np.sign(finite[0]))
    high = (int(magnitudes[-1]) - origin) * int(np.sign(finite[-1]))
    shift = max((high - low).bit_length() - bits, 0)
    return np.array([origin, low, high, shift])

"""The decision regions of signals in the plane: their Voronoi cells.

Unequal priors shift the boundaries, which gives a power diagram (Aurenhammer, 1987).
"""

from typing import NamedTuple

import numpy as np

from fastinfer._checks import Array

__all__ = ["Cells", "cells"]

_CELLS_PER_CALL = 64  # more would save calls of the kernel, and answer Ctrl-C later
_EDGES_PER_CELL = 16  # the mean is under 6; the kernel stops early if its buffer fills


class Cells(NamedTuple):
    """The E edges of M convex cells, each in coordinates centred on its cell's signal.

    An edge lies on the line ``normal . z = height``, from `low` to `high` along the normal turned
    anticlockwise by a right angle. A signal that is never decided has only empty edges, with
    low >= high; at every z, one of their rivals beats it.
    """

    starts: Array  # (M + 1,): signal j has the edges from starts[j] to starts[j + 1]
    rivals: Array  # (E,): the signal on the other side
    normals: Array  # (E, 2): outward unit vectors
    heights: Array  # (E,): negative if the signal is on the rival's side
    lows: Array  # (E,): may be -inf
    highs: Array  # (E,): may be inf


def cells(points: Array, offsets: Array) -> Cells:
    """Find where ``|z - s_j|^2 / 2 + offsets[j]`` is least, for each row s_j of (M, 2) `points`.

    Of coincident points, the first with the least offset has the cell.
    """
    by_offset = np.argsort(offsets, kind="stable")
    _, places, groups = np.unique(
        points[by_offset] @ [1, 1j], return_index=True, return_inverse=True
    )
    if len(places) == len(points):
        return _cells_of_distinct(points, offsets)
    owners = np.empty(len(points), np.int64)
    owners[by_offset] = by_offset[places[groups]]
    has_cell = owners == np.arange(len(points))
    found = _cells_of_distinct(points[has_cell], offsets[has_cell])
    # Each of the others gets one empty edge, which faces the owner of its point.
    counts = np.ones(len(points), np.int64)
    counts[has_cell] = np.diff(found.starts)
    at = found.starts[has_cell.cumsum()[~has_cell]]
    return Cells(
        starts=np.append(0, counts.cumsum()),
        rivals=np.insert(np.flatnonzero(has_cell)[found.rivals], at, owners[~has_cell]),
        normals=np.insert(found.normals, at, [1, 0], axis=0),
        heights=np.insert(found.heights, at, 0),
        lows=np.insert(found.lows, at, 0),
        highs=np.insert(found.highs, at, 0),
    )


def _cells_of_distinct(points: Array, offsets: Array) -> Cells:
    from fastinfer._kernels.constellations import cells as kernel  # Numba is slow to import

    size = len(points)
    by_x = np.argsort(points[:, 0], kind="stable")
    sorted_points = np.ascontiguousarray(points[by_x])
    sorted_offsets = offsets[by_x] - offsets.min()

    buffer = np.empty((size + _EDGES_PER_CELL * _CELLS_PER_CALL, kernel.EDGE_COLUMNS))
    stops = np.empty(_CELLS_PER_CALL, np.int64)
    edge_counts = np.empty(size, np.int64)
    batches = []
    done = 0
    while done < size:
        found = kernel.find_cells()(sorted_points, sorted_offsets, done, buffer, stops)
        batches.append(buffer[: stops[found - 1]].copy())
        edge_counts[by_x[done : done + found]] = np.diff(stops[:found], prepend=0)
        done += found

    owners = np.repeat(by_x, edge_counts[by_x])
    edges = np.concatenate(batches)[np.argsort(owners, kind="stable")]
    return Cells(
        starts=np.append(0, edge_counts.cumsum()),
        rivals=by_x[edges[:, kernel.RIVAL].astype(np.int64)],
        normals=edges[:, [kernel.NORMAL_X, kernel.NORMAL_Y]],
        heights=edges[:, kernel.HEIGHT],
        lows=edges[:, kernel.LOW],
        highs=edges[:, kernel.HIGH],
    )

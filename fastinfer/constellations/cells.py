"""The decision regions of points in the plane."""

from typing import NamedTuple

import numpy as np

from fastinfer._checks import Array

_CELLS_A_CALL = 64


class Cells(NamedTuple):
    """Signal j's edges are those from starts[j] to starts[j + 1], described as seen from s_j.

    An edge lies on the line ``normal . z = height``, from `low` to `high` along the normal turned
    left. A signal that is never decided has only edges with low >= high, from rivals of which one
    always beats it.
    """

    starts: Array
    rivals: Array
    normals: Array  # (E, 2), outward
    heights: Array
    lows: Array
    highs: Array


def cells(points: Array, offsets: Array) -> Cells:
    """Find where ``|z - s_j|^2 / 2 + offsets[j]`` is least, for each j."""
    from fastinfer._kernels.constellations import cells as kernel

    size = len(points)
    order = np.argsort(points[:, 0], kind="stable")
    ordered = np.ascontiguousarray(points[order]), offsets[order] - offsets.min()
    room, ends = np.empty((size + 16 * _CELLS_A_CALL, 6)), np.empty(_CELLS_A_CALL, np.int64)
    parts, counts = [], np.empty(size, np.int64)
    done = 0
    while done < size:
        found = kernel.compiled()(*ordered, done, room, ends)
        parts.append(room[: ends[found - 1]].copy())
        counts[order[done : done + found]] = np.diff(ends[:found], prepend=0)
        done += found
    edges = np.concatenate(parts)[np.argsort(np.repeat(order, counts[order]), kind="stable")]
    rivals = order[edges[:, kernel.RIVAL].astype(np.int64)]
    normals = edges[:, [kernel.NORMAL_X, kernel.NORMAL_Y]]
    spans = edges[:, [kernel.HEIGHT, kernel.LOW, kernel.HIGH]].T
    return Cells(np.append(0, counts.cumsum()), rivals, normals, *spans)

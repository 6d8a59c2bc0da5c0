"""Decision regions in the plane: for each signal, the edges of its convex cell.

Signal j's cell is where |z - s_j|^2 / 2 + offset_j is least. Seen from s_j, rival k bounds it by
the line n . z = h, with n the unit vector toward s_k. An edge is the part of that line from `low`
to `high`, measured along (-n_y, n_x); either may be infinite.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit
from fastinfer._kernels.core.jit import borrowing, inline

RIVAL, NORMAL_X, NORMAL_Y, HEIGHT, LOW, HIGH = range(6)  # the columns of an edge


@inline
def _clip(low: float, high: float, slope: float, room: float) -> tuple[float, float]:
    """Keep the t in (low, high) with slope t <= room."""
    return (low, min(high, room / slope)) if slope > 0 else (max(low, room / slope), high)


@borrowing
def _add_rival(edges: Any, first: int, end: int, line: tuple[float, float, float, float]) -> int:
    """Cut the cell in edges[first:end] by one more line, and return its new end.

    An empty cell keeps the lines that rule it out, as edges of no length.
    """
    rival, x, y, height = line
    low, high = -np.inf, np.inf
    for e in range(first, end):
        sine = y * edges[e, NORMAL_X] - x * edges[e, NORMAL_Y]
        cosine = x * edges[e, NORMAL_X] + y * edges[e, NORMAL_Y]
        other = edges[e, HEIGHT]
        if abs(sine) > 1e-14:
            cut = _clip(edges[e, LOW], edges[e, HIGH], sine, height - other * cosine)
            edges[e, LOW], edges[e, HIGH] = cut
            low, high = _clip(low, high, -sine, other - height * cosine)
        elif cosine > 0 and height >= other:
            high = -np.inf
        elif cosine > 0:
            edges[e, HIGH] = -np.inf
        elif height + other <= 0:
            edges[e, HIGH] = high = -np.inf
    for column, value in enumerate((rival, x, y, height, low, high)):
        edges[end, column] = value
    kept = first
    for e in range(first, end + 1):
        if edges[e, LOW] < edges[e, HIGH]:
            for column in range(6):
                edges[kept, column] = edges[e, column]
            kept += 1
    return kept if kept > first else -(end + 1)


@borrowing
def _reach(edges: Any, first: int, end: int) -> float:
    """Return the distance to the farthest corner."""
    square = 0.0
    for e in range(first, end):
        square = max(square, edges[e, HEIGHT] ** 2 + max(edges[e, LOW] ** 2, edges[e, HIGH] ** 2))
    return np.sqrt(square)


@borrowing
def _find_cell(points: Any, offsets: Any, owner: int, edges: Any, first: int) -> int:
    end, reach = first, np.inf
    for step in range(1, len(points)):
        near = False
        for rival in (owner - step, owner + step):
            if not 0 <= rival < len(points):
                continue
            x, y = points[rival, 0] - points[owner, 0], points[rival, 1] - points[owner, 1]
            # The points are sorted by x, so all further rivals on this side have h above this.
            near |= x == 0 or abs(x) / 2 - offsets[owner] / abs(x) <= reach
            distance = np.sqrt(x * x + y * y)
            height = distance / 2 + (offsets[rival] - offsets[owner]) / distance
            if height <= reach:
                line = np.float64(rival), x / distance, y / distance, height
                end = _add_rival(edges, first, end, line)
                if end < 0:
                    return -end
                reach = _reach(edges, first, end)
        if not near:
            break
    return end


@functools.cache
def compiled() -> Callable[..., int]:
    """Return the kernel that finds cells from `owner` on, while `edges` has room; it counts them.

    `points` is sorted by x, `offsets` are not negative, and `ends` gets each cell's end in `edges`.
    """
    outputs = jit.array(np.float64, 2, writable=True), jit.array(np.int64, writable=True)

    @jit.kernel(jit.array(np.float64, 2), jit.array(np.float64), jit.scalar(np.int64), *outputs)
    def find_cells(points: Any, offsets: Any, owner: int, edges: Any, ends: Any) -> int:
        found = end = 0
        while found < min(len(ends), len(points) - owner) and end + len(points) <= len(edges):
            end = ends[found] = _find_cell(points, offsets, owner + found, edges, end)
            found += 1
        return found

    return find_cells

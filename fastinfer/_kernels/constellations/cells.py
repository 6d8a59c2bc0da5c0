"""Decision regions in the plane: for each signal, the edges of its convex cell.

Signal j's cell is where |z - s_j|^2 / 2 + offset_j is least. Seen from s_j, rival k bounds it by
the line n . z = h, with n the unit vector toward s_k. An edge is the part of that line from `low`
to `high`, measured along (-n_y, n_x); either may be infinite.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit
from fastinfer._kernels.core.jit import borrowing, inline

EDGE_COLUMNS = 6
RIVAL, NORMAL_X, NORMAL_Y, HEIGHT, LOW, HIGH = range(EDGE_COLUMNS)
_PARALLEL = 1e-14  # lines are parallel if the sine of their angle is this small


@inline
def _clip(low: float, high: float, slope: float, limit: float) -> tuple[float, float]:
    """Keep the t in (low, high) with slope t <= limit."""
    if slope > 0:
        return low, min(high, limit / slope)
    return max(low, limit / slope), high


@borrowing
def _intersect_half_plane(
    edges: NDArray[np.float64], start: int, stop: int, line: tuple[float, float, float, float]
) -> int:
    """Cut the cell in edges[start:stop] by a rival's line, and return its new stop.

    If the cell is then empty, it keeps the lines that rule it out, as edges of no length, and the
    stop is returned negated.
    """
    rival, normal_x, normal_y, height = line
    low, high = -np.inf, np.inf
    for e in range(start, stop):
        sine = normal_y * edges[e, NORMAL_X] - normal_x * edges[e, NORMAL_Y]
        cosine = normal_x * edges[e, NORMAL_X] + normal_y * edges[e, NORMAL_Y]
        edge_height = edges[e, HEIGHT]
        if abs(sine) > _PARALLEL:  # each line cuts the other
            cut = _clip(edges[e, LOW], edges[e, HIGH], sine, height - edge_height * cosine)
            edges[e, LOW], edges[e, HIGH] = cut
            low, high = _clip(low, high, -sine, edge_height - height * cosine)
        elif cosine > 0 and height >= edge_height:  # the new line is behind the edge
            high = -np.inf
        elif cosine > 0:  # the edge is behind the new line
            edges[e, HIGH] = -np.inf
        elif height + edge_height <= 0:  # the half-planes are disjoint
            edges[e, HIGH] = high = -np.inf
    for column, value in enumerate((rival, normal_x, normal_y, height, low, high)):
        edges[stop, column] = value
    kept = start
    for e in range(start, stop + 1):
        if edges[e, LOW] < edges[e, HIGH]:
            for column in range(EDGE_COLUMNS):
                edges[kept, column] = edges[e, column]
            kept += 1
    return kept if kept > start else -(stop + 1)


@borrowing
def _radius(edges: NDArray[np.float64], start: int, stop: int) -> float:
    """Return the distance from the signal to its cell's farthest vertex."""
    square = 0.0
    for e in range(start, stop):
        square = max(square, edges[e, HEIGHT] ** 2 + max(edges[e, LOW] ** 2, edges[e, HIGH] ** 2))
    return np.sqrt(square)


@borrowing
def _find_cell(
    points: NDArray[np.float64],
    offsets: NDArray[np.float64],
    owner: int,
    edges: NDArray[np.float64],
    start: int,
) -> int:
    """Write the cell of signal `owner` to `edges` from row `start` on, and return its stop.

    Rivals are tried outward in x, until no further line can come within the cell's radius.
    """
    stop, radius = start, np.inf
    for step in range(1, len(points)):
        may_cut = False
        for rival in (owner - step, owner + step):
            if not 0 <= rival < len(points):
                continue
            x, y = points[rival, 0] - points[owner, 0], points[rival, 1] - points[owner, 1]
            # All further rivals on this side have a height above |x| / 2 - offset / |x|.
            may_cut |= x == 0 or abs(x) / 2 - offsets[owner] / abs(x) <= radius
            distance = np.sqrt(x * x + y * y)
            height = distance / 2 + (offsets[rival] - offsets[owner]) / distance
            if height <= radius:
                line = np.float64(rival), x / distance, y / distance, height
                stop = _intersect_half_plane(edges, start, stop, line)
                if stop < 0:
                    return -stop
                radius = _radius(edges, start, stop)
        if not may_cut:
            break
    return stop


@functools.cache
def find_cells() -> Callable[..., int]:
    """Return the kernel that finds cells until its outputs are full, and returns their number."""
    outputs = jit.array(np.float64, 2, writable=True), jit.array(np.int64, writable=True)

    @jit.kernel(jit.array(np.float64, 2), jit.array(np.float64), jit.scalar(np.int64), *outputs)
    def find_cells(
        points: NDArray[np.float64],  # (M, 2), sorted by x
        offsets: NDArray[np.float64],  # (M,), not negative, in squared units of the points
        first_owner: int,
        edges: NDArray[np.float64],  # out: (at least M, EDGE_COLUMNS)
        stops: NDArray[np.int64],  # out: where each cell's rows of `edges` stop
    ) -> int:
        wanted = min(len(stops), len(points) - first_owner)
        found = stop = 0
        while found < wanted and stop + len(points) <= len(edges):
            stop = _find_cell(points, offsets, first_owner + found, edges, stop)
            stops[found] = stop
            found += 1
        return found

    return find_cells

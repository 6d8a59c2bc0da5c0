"""Where the detectors keep their vectors and matrices, and the arithmetic on those.

An address counts real numbers of one lane. A complex number is a pair (real, imaginary), and is
stored as two neighbours.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.loops import keep_rolled
from fastinfer._kernels.core.simd import Lanes, fma

Complex: TypeAlias = tuple[Lanes, Lanes]

_MAX_TRANSMIT = 16
ONE, HALF = np.float32(1), np.float32(0.5)  # single precision never widens a scalar lane
INFINITY = np.float32(np.inf)

# Each vector holds a complex number, or two real ones, for each sending antenna. The odd length
# spreads the vectors over the sets of the cache.
_VECTOR = 2 * _MAX_TRANSMIT + 3
(
    SENT,  # the positions that the simulator drew
    DECIDED,  # the positions decided
    REGULARISER,  # one number
    INVERSES,  # 1 / |column|^2 for the columns of `BASIS`
    NORMS,  # |column|^2 for sorted columns
    ORDER,  # the antenna of each sorted column
    GAINS,  # what scales each estimate, or each distance in the search
    ERRORS,  # the estimates less the points decided, to feed back
    POINTS,  # the points on the search's current path
    CENTRES,  # for each level of the search: where its point would cost nothing
    COSTS,  # the cost of the levels above it
    CHOICES,  # its current choice
    LAST_COSTS,  # the cost of that choice
    TRIED_LOW,  # on a grid, the range of the choices that it has tried
    TRIED_HIGH,
    BEST,  # its choice on the best path so far
    _MATRICES,
) = range(0, 17 * _VECTOR, _VECTOR)
# Each matrix has T + 1 columns. In `CHANNEL` they are H, then the received vector. The next two
# hold the orthogonal and the triangular factor of H, and the last two those of the errors.
CHANNEL, BASIS, FACTOR, ERROR_BASIS, ERROR_FACTOR, _MATRIX_COUNT = range(6)


class Workspace(NamedTuple):
    """The memory of some lanes, and the shape of their channel."""

    memory: Any  # `size` numbers for each lane
    first: Any  # the index of the first lane's first number
    stride: Any  # between two numbers of a lane
    zero: Lanes  # in the dtype of `memory`
    transmit: int  # T, the columns of H
    rows: int  # of H
    triangular: bool  # H is zero below its diagonal, which saves work


def size(transmit: int, rows: int) -> int:
    """Return how many numbers a lane needs."""
    return _MATRICES + _MATRIX_COUNT * (transmit + 1) * _pitch(transmit, rows)


@inline
def _pitch(transmit: int, rows: int) -> int:
    return 2 * max(transmit, rows) + 3  # with a spare entry, since noise is drawn in pairs


@borrowing
def column(w: Workspace, matrix: int, j: int) -> int:
    return _MATRICES + (matrix * (w.transmit + 1) + j) * _pitch(w.transmit, w.rows)


@borrowing
def received(w: Workspace) -> int:
    return column(w, CHANNEL, w.transmit)


@borrowing
def height(w: Workspace, j: int) -> int:
    """Return how many leading entries of column j of H may differ from zero."""
    return min(j + 1, w.rows) if w.triangular else w.rows


@borrowing
def get_real(w: Workspace, vector: int, i: int) -> Lanes:
    return simd.load_like(w.zero, w.memory, w.first + (vector + i) * w.stride)


@borrowing
def put_real(w: Workspace, vector: int, i: int, x: Lanes) -> None:
    simd.store(w.memory, w.first + (vector + i) * w.stride, x)


@borrowing
def get(w: Workspace, vector: int, i: int) -> Complex:
    return get_real(w, vector, 2 * i), get_real(w, vector, 2 * i + 1)


@borrowing
def put(w: Workspace, vector: int, i: int, z: Complex) -> None:
    put_real(w, vector, 2 * i, z[0])
    put_real(w, vector, 2 * i + 1, z[1])


@inline
def scaled(z: Complex, factor: Lanes) -> Complex:
    return z[0] * factor, z[1] * factor


@inline
def less_product(c: Complex, a: Complex, b: Complex) -> Complex:
    """Return c - a b."""
    return fma(-a[0], b[0], fma(a[1], b[1], c[0])), fma(-a[0], b[1], fma(-a[1], b[0], c[1]))


@borrowing
def copy(w: Workspace, target: int, source: int, count: int) -> None:
    for i in range(count):
        keep_rolled(w.zero)
        put(w, target, i, get(w, source, i))


@borrowing
def subtract(w: Workspace, target: int, factor: Complex, source: int, count: int) -> Lanes:
    """Take `factor` times `count` entries of `source` from `target`; return its squared norm."""
    xx = yy = w.zero
    for i in range(count):
        keep_rolled(w.zero)
        x, y = less_product(get(w, target, i), factor, get(w, source, i))
        put(w, target, i, (x, y))
        xx, yy = fma(x, x, xx), fma(y, y, yy)
    return xx + yy


@borrowing
def inner(w: Workspace, left: int, right: int, count: int) -> Complex:
    """Return the sum of conj(left) right over the first `count` entries."""
    xx = yy = xy = yx = w.zero  # four sums, so that none waits for another
    for i in range(count):
        keep_rolled(w.zero)
        a, b = get(w, left, i), get(w, right, i)
        xx, yy = fma(a[0], b[0], xx), fma(a[1], b[1], yy)
        xy, yx = fma(a[0], b[1], xy), fma(a[1], b[0], yx)
    return xx + yy, xy - yx


@borrowing
def squared_norm(w: Workspace, vector: int, count: int) -> Lanes:
    xx = yy = w.zero
    for i in range(count):
        keep_rolled(w.zero)
        x, y = get(w, vector, i)
        xx, yy = fma(x, x, xx), fma(y, y, yy)
    return xx + yy


@borrowing
def reciprocal(w: Workspace, norm: Lanes) -> Lanes:
    """Return 1 / norm, or 0 for a squared norm that is on the verge of underflow."""
    least = w.memory.dtype.type(1e-30 if w.memory.itemsize == 4 else 1e-280)
    return simd.select(norm > least, ONE / simd.maximum(norm, least), w.zero)

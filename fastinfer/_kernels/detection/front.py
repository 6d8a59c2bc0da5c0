"""Bring samples, gains and noise levels into the form that the decisions read."""

import functools
from typing import Any

import numpy as np

from fastinfer._kernels.constellations.nearest import nearest_in_space
from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import array, borrowing, inline, kernel, scalar
from fastinfer._kernels.core.shuffle import load_transposed

LANES = 32
HUGE = 1e300  # where values saturate, so that no inf meets a zero or another inf
_FAINTEST = 1e-250  # a gain under this is zero

PLANES, TABLE, PRECISIONS = array(np.float64, 2), array(np.float64, 2), array(np.float64)
_OUT, _OUT_PLANES = array(np.float64, writable=True), array(np.float64, 2, writable=True)


@inline
def zeros() -> simd.Lanes:
    return simd.splat_like(simd.iota(np.int32, LANES), 0.0)


@borrowing
def load_row(planes: Any, row: Any, start: Any) -> simd.Lanes:
    return simd.load_like(zeros(), planes, row * planes.shape[1] + start)


@borrowing
def load_precision(precisions: Any, start: Any) -> simd.Lanes:
    return simd.load_like(zeros(), precisions, min(start, len(precisions) - LANES))


@functools.cache
def to_planes(dtype: Any, width: int) -> Any:
    """Apply a (2, 3) affine map to samples of `width` numbers; tell whether all were finite."""

    @kernel(array(dtype), array(np.float64, 2), _OUT_PLANES, borrows=True)
    def to_planes(z: Any, affine: Any, planes: Any) -> Any:
        (xx, xy, x0), (yx, yy, y0) = affine[0], affine[1]
        count, xs, ys = len(z) // width, planes[0], planes[1]
        finite: Any = True
        for i in range(count):
            a = np.float64(z[width * i])
            x, y = a * xx, a * yx
            finite &= abs(a) < np.inf
            if width == 2:
                b = np.float64(z[width * i + 1])
                x, y = x + b * xy, y + b * yy
                finite &= (abs(b) < np.inf) & (x == x) & (y == y)
            xs[i] = simd.minimum(simd.maximum(x + x0, -HUGE), HUGE)
            ys[i] = simd.minimum(simd.maximum(y + y0, -HUGE), HUGE)
        for i in range(count, len(xs)):
            xs[i], ys[i] = xs[0], ys[0]
        return finite

    return to_planes


@functools.cache
def transposed_planes() -> Any:
    """Transpose `products`, which has a row for each sample; tell whether all are finite.

    It comes flat, and padded with zeros to eight numbers more than `planes` holds.
    """

    @kernel(array(np.float64), _OUT_PLANES, borrows=True)
    def transposed_planes(products: Any, planes: Any) -> Any:
        size, count = planes.shape
        bad = simd.splat(0.0) != 0
        for first in range(0, size, 8):
            for start in range(0, count, 8):
                columns = load_transposed(products, start * size + first, size)
                for k in range(8):
                    if first + k < size:
                        bad |= ~(abs(columns[k]) < np.inf)
                        simd.store(planes, (first + k) * count + start, columns[k])
        return not simd.any_lane(bad)

    return transposed_planes


@functools.cache
def invert() -> Any:
    """Write 1 / gain and |unit gain|^2 / n0; tell whether all gains were finite.

    Complex numbers come as pairs. Scaling each gain to about 1 keeps its square in range.
    """

    @kernel(array(np.float64), array(np.float64), scalar(np.float64), _OUT, _OUT, borrows=True)
    def invert(gains: Any, n0: Any, unit: Any, inverses: Any, precisions: Any) -> Any:
        finite = True
        for i in range(len(n0)):
            a, b = gains[2 * i], gains[2 * i + 1]
            finite &= (abs(a) < np.inf) & (abs(b) < np.inf)
            size = simd.maximum(abs(a), abs(b))
            shrink = np.float64(size >= _FAINTEST) / simd.maximum(size, _FAINTEST)
            a, b, size = a * shrink, b * shrink, size * unit
            square = a * a + b * b
            shrink /= simd.maximum(square, 0.5)
            inverses[2 * i], inverses[2 * i + 1] = a * shrink, -b * shrink
            precisions[i] = simd.minimum(size * square / n0[i] * size, HUGE)
        return finite

    return invert


@functools.cache
def anchored_planes() -> Any:
    """Write |z - s|^2 - |z - a|^2, where a is the signal nearest to z, at any spread of signals."""

    @kernel(array(np.float64, 2), array(np.float64, 2), _OUT_PLANES)
    def anchored_planes(z: Any, points: Any, planes: Any) -> None:
        size, dimensions = points.shape
        flat, no_penalties, scratch = points.ravel(), np.zeros(size), np.empty(2 * dimensions)
        for i in range(len(z)):
            # From z itself the search is exact near the signals, and from its result, far off.
            nearest = 0
            for attempt in range(2):
                for axis in range(dimensions):
                    anchor = points[nearest, axis] if attempt else z[i, axis]
                    scratch[2 * axis], scratch[2 * axis + 1] = anchor, 2 * z[i, axis] - anchor
                nearest = nearest_in_space(flat, no_penalties, 0.0, scratch, 0, 1)
            for row in range(size):
                gap = 0.0
                for axis in range(dimensions):
                    point, anchor = points[row, axis], points[nearest, axis]
                    gap += (point - anchor) * ((point - z[i, axis]) + (anchor - z[i, axis]))
                planes[row, i] = gap

    return anchored_planes

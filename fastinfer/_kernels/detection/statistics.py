"""Turn samples, gains and noise levels into the statistics and precisions that decisions read."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer._kernels.constellations.nearest import nearest_in_space
from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import array, borrowing, inline, kernel, scalar

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.int64]

LANES = 32  # four AVX-512 vectors, so that independent operations hide each other's latency
HUGE = 1e300  # where values saturate, so that no inf meets a zero or another inf
_MIN_GAIN = 1e-250  # a smaller gain counts as zero

# The types of the kernels' arguments.
VECTOR, VECTOR_OUT = array(np.float64), array(np.float64, writable=True)
MATRIX, MATRIX_OUT = array(np.float64, 2), array(np.float64, 2, writable=True)
INDICES, INDICES_OUT = array(np.int64), array(np.int64, writable=True)


@inline
def zeros() -> simd.Lanes:
    """Return `LANES` float64 zeros."""
    return simd.splat_like(simd.iota(np.int32, LANES), 0.0)


@borrowing
def load_row(statistics: Floats, row: int, start: int) -> simd.Lanes:
    """Load one statistic of the samples from `start` on."""
    return simd.load_like(zeros(), statistics, row * statistics.shape[1] + start)


@borrowing
def load_precision(precisions: Floats, start: int) -> simd.Lanes:
    """Load the precisions of the samples from `start` on, or the constant one."""
    return simd.load_like(zeros(), precisions, min(start, len(precisions) - LANES))


@functools.cache
def to_plane(dtype: DTypeLike, width: int) -> Callable[..., bool]:
    """Return the kernel that maps samples into the plane, and tells whether all were finite."""

    @kernel(array(dtype), MATRIX, MATRIX_OUT, borrows=True)
    def to_plane(
        z: Floats,  # (N * width,), with a width of 1 or 2
        affine: Floats,  # (2, 3): takes (z_0, z_1, 1) to (x, y)
        statistics: Floats,  # out: (2, padded N)
    ) -> Any:
        x_from_0, x_from_1, x_offset = affine[0]
        y_from_0, y_from_1, y_offset = affine[1]
        xs, ys = statistics[0], statistics[1]
        count = len(z) // width
        finite: Any = True
        for i in range(count):
            z_0 = np.float64(z[width * i])
            x, y = z_0 * x_from_0, z_0 * y_from_0
            finite &= abs(z_0) < np.inf
            if width == 2:
                z_1 = np.float64(z[width * i + 1])
                x, y = x + z_1 * x_from_1, y + z_1 * y_from_1
                finite &= (abs(z_1) < np.inf) & (x == x) & (y == y)
            xs[i] = simd.minimum(simd.maximum(x + x_offset, -HUGE), HUGE)
            ys[i] = simd.minimum(simd.maximum(y + y_offset, -HUGE), HUGE)
        for i in range(count, len(xs)):  # pad with a real sample, which takes no slower branch
            xs[i], ys[i] = xs[0], ys[0]
        return finite

    return to_plane


@functools.cache
def invert_gains() -> Callable[..., bool]:
    """Return the kernel that prepares zero forcing, and tells whether all gains were finite."""

    @kernel(VECTOR, VECTOR, scalar(np.float64), VECTOR_OUT, VECTOR_OUT, borrows=True)
    def invert_gains(
        gains: Floats,  # (2 N,): real and imaginary parts in turn
        n0: Floats,  # (N,)
        unit: float,  # the receiver's unit of length
        inverses: Floats,  # out: (2 N,), 1 / gain; zero for a gain of zero
        precisions: Floats,  # out: (at least N,), |unit gain|^2 / n0
    ) -> bool:
        finite = True
        for i in range(len(n0)):
            real, imag = gains[2 * i], gains[2 * i + 1]
            finite &= (abs(real) < np.inf) & (abs(imag) < np.inf)
            # Scale the gain to about 1, so that its square stays in range.
            magnitude = simd.maximum(abs(real), abs(imag))
            scale = np.float64(magnitude >= _MIN_GAIN) / simd.maximum(magnitude, _MIN_GAIN)
            real, imag = real * scale, imag * scale
            square = real * real + imag * imag  # from 1 to 2, or zero
            scale /= simd.maximum(square, 0.5)
            inverses[2 * i] = real * scale
            inverses[2 * i + 1] = -imag * scale
            magnitude *= unit
            precisions[i] = simd.minimum(magnitude * square / n0[i] * magnitude, HUGE)
        return finite

    return invert_gains


@functools.cache
def excess_distances() -> Callable[..., None]:
    """Return the kernel for |z - s|^2 - |z - a|^2, where the anchor a is the signal nearest to z.

    Written as (s - a) . (s + a - 2 z), it keeps its digits however widely the signals are spread.
    """

    @kernel(MATRIX, MATRIX, MATRIX_OUT)
    def excess_distances(
        z: Floats,  # (N, D)
        points: NDArray[np.float64],  # (M, D)
        statistics: Floats,  # out: (M, padded N)
    ) -> None:
        size, dimensions = points.shape
        flat_points = points.ravel()
        no_penalties = np.zeros(size)
        scratch = np.empty(2 * dimensions)
        for i in range(len(z)):
            # Anchored at z, the search is exact near the signals. Anchored at that search's
            # result, it is exact far from them too.
            nearest = 0
            for attempt in range(2):
                for axis in range(dimensions):
                    anchor = points[nearest, axis] if attempt else z[i, axis]
                    scratch[2 * axis] = anchor
                    scratch[2 * axis + 1] = 2 * z[i, axis] - anchor
                nearest = nearest_in_space(flat_points, no_penalties, 0.0, scratch, 0, 1)
            for row in range(size):
                excess = 0.0
                for axis in range(dimensions):
                    point, anchor = points[row, axis], points[nearest, axis]
                    excess += (point - anchor) * ((point - z[i, axis]) + (anchor - z[i, axis]))
                statistics[row, i] = excess

    return excess_distances

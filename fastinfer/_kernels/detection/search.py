"""MAP and ML decisions by exhaustive search."""

import functools
from collections.abc import Callable

import numpy as np

from fastinfer._kernels.constellations.nearest import (
    nearest_in_plane,
)
from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import kernel
from fastinfer._kernels.core.machine import align_frame
from fastinfer._kernels.detection.statistics import (
    HUGE,
    INDICES_OUT,
    LANES,
    MATRIX,
    VECTOR,
    Floats,
    Integers,
    load_precision,
    load_row,
    zeros,
)


@functools.cache
def search(planar: bool, weighted: bool) -> Callable[..., None]:
    """Return the kernel that minimises |z - s|^2, plus n0 times the penalty if `weighted`."""

    @kernel(MATRIX, MATRIX, VECTOR, INDICES_OUT, borrows=True)
    def search(
        statistics: Floats,
        table: Floats,
        precisions: Floats,
        out: Integers,  # out: (N,) rows of the table; the first on a tie
    ) -> None:
        align_frame()
        for start in range(0, len(out), LANES):
            n0 = simd.minimum(1 / load_precision(precisions, start), HUGE) if weighted else zeros()
            if planar:
                x, y = load_row(statistics, 0, start), load_row(statistics, 1, start)
                nearest = nearest_in_plane(x, y, table, weighted, n0)
            else:
                least = zeros() + np.inf
                nearest = simd.splat_like(n0, np.uint32(0))
                for row in range(len(table)):
                    distance = load_row(statistics, row, start) + table[row, 2]
                    metric = simd.fma(n0, table[row, 3], distance)
                    nearest = simd.select(metric < least, row, nearest)
                    least = simd.minimum(metric, least)
            indices = simd.convert(nearest, np.int64)
            if start + LANES <= len(out):
                simd.store(out, start, indices)
            else:
                for lane in range(len(out) - start):
                    out[start + lane] = simd.lane(indices, lane)

    return search

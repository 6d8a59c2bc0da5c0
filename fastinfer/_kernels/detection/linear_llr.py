"""LLRs of bits that each choose between two levels, as in BPSK and QPSK.

The squares of the sample cancel in the difference of two distances, so such an LLR is
(c_0 z_0 + c_1 z_1 + c_2) precision + c_3, where c_3 is the log-ratio of the priors.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import array, inline, kernel
from fastinfer._kernels.detection.statistics import (
    HUGE,
    LANES,
    MATRIX,
    VECTOR,
    Floats,
)


@inline
def _llr(z_0: Any, z_1: Any, c: tuple[Any, ...], precision: Any, limit: float) -> Any:
    difference = simd.maximum(-HUGE, simd.minimum(HUGE, z_0 * c[0] + z_1 * c[1] + c[2]))
    return simd.maximum(-limit, simd.minimum(limit, difference * precision + c[3]))


@functools.cache
def llrs(sample_dtype: DTypeLike, width: int, bits: int, dtype: Any) -> Callable[..., bool]:
    """Return the kernel for one or two `bits`, which tells whether all samples were finite."""
    limit = min(float(np.finfo(dtype).max), HUGE)

    @kernel(array(sample_dtype), MATRIX, VECTOR, array(dtype, writable=True), borrows=True)
    def llrs(
        z: Floats,  # (N * width,), with a width of 1 or 2
        c: Floats,  # (bits, 4): the coefficients
        precisions: Floats,
        out: Floats,  # out: (N * bits,), in nats
    ) -> Any:
        first_bit = c[0, 0], c[0, 1], c[0, 2], c[0, 3]
        last_bit = c[-1, 0], c[-1, 1], c[-1, 2], c[-1, 3]
        count = len(z) // width
        per_sample = len(precisions) > LANES or count <= LANES
        common_precision = precisions[0]
        finite: Any = True
        for i in range(count):
            z_0 = np.float64(z[width * i])
            z_1 = np.float64(z[2 * i + 1]) if width == 2 else 0.0
            precision = precisions[i] if per_sample else common_precision
            llr = _llr(z_0, z_1, first_bit, precision, limit)
            out[bits * i] = llr
            finite &= (abs(z_0) < np.inf) & (abs(z_1) < np.inf) & (llr == llr)
            if bits == 2:
                llr = _llr(z_0, z_1, last_bit, precision, limit)
                out[2 * i + 1] = llr
                finite &= llr == llr
        return finite

    return llrs

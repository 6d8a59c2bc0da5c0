"""LLRs of bits that each choose between two levels, as in BPSK and QPSK."""

import functools
from typing import Any

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import array, inline, kernel
from fastinfer._kernels.detection.front import HUGE, LANES, PRECISIONS, TABLE


@inline
def _ratio(a: Any, b: Any, line: Any, precision: Any, largest: float) -> Any:
    gap = simd.maximum(-HUGE, simd.minimum(HUGE, a * line[0] + b * line[1] + line[2]))
    return simd.maximum(-largest, simd.minimum(largest, gap * precision + line[3]))


@functools.cache
def llrs(sample_dtype: Any, width: int, bits: int, dtype: Any) -> Any:
    """Write the LLRs of samples (a, b) of `width` numbers; tell whether all samples were finite.

    The squares in the two distances cancel, so with a bit's row of `lines` its LLR is
    (a line[0] + b line[1] + line[2]) precision + line[3].
    """
    largest = min(float(np.finfo(dtype).max), HUGE)

    @kernel(array(sample_dtype), TABLE, PRECISIONS, array(dtype, writable=True), borrows=True)
    def llrs(z: Any, lines: Any, precisions: Any, out: Any) -> Any:
        first = lines[0, 0], lines[0, 1], lines[0, 2], lines[0, 3]
        last = lines[-1, 0], lines[-1, 1], lines[-1, 2], lines[-1, 3]
        count, finite = len(z) // width, True
        varying, common = len(precisions) > LANES or count <= LANES, precisions[0]
        for i in range(count):
            a, b = np.float64(z[width * i]), np.float64(z[2 * i + 1]) if width == 2 else 0.0
            precision = precisions[i] if varying else common
            out[bits * i] = ratio = _ratio(a, b, first, precision, largest)
            finite &= (abs(a) < np.inf) & (abs(b) < np.inf) & (ratio == ratio)
            if bits == 2:
                out[2 * i + 1] = ratio = _ratio(a, b, last, precision, largest)
                finite &= ratio == ratio
        return finite

    return llrs

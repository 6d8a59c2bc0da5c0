"""The sum of -ln P(label), with every probability and label checked on the way.

Both kernels return NaN if a check fails; the caller then finds and names the cause.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels import jit, simd
from fastinfer._kernels.elementary import log
from fastinfer._kernels.simd import Lanes

_LIFT = 2.0**60
_LOG_LIFT = 60 * math.log(2)


@jit.inline
def _surprise(p: Lanes) -> Lanes:
    """Return -ln p for any p >= 0, subnormal or zero too."""
    tiny = p < 1e-300
    value = simd.select(tiny, _LOG_LIFT, 0.0) - log(simd.select(tiny, p * _LIFT, p))
    return simd.select(p == 0, math.inf, value)


@jit.borrowing
def _doubles(values: Any, at: int, count: int) -> Lanes:
    """Return up to a vector of doubles from `at`, then zeros."""
    steps = simd.iota(np.intp, 8)
    if at + 8 <= values.size:
        x = simd.load_like(steps, values, at)
    else:
        x = simd.gather(values, simd.minimum(steps + at, values.size - 1))
    return simd.select(steps < count, simd.convert(x, np.float64), 0.0)


@functools.cache
def binary(dtype: np.dtype[Any]) -> Callable[..., float]:
    """Return the kernel for labels of 0 or 1 and the probabilities of 1."""

    @jit.kernel(jit.array(np.intp), jit.array(dtype))
    def binary_loss(labels: Any, probabilities: Any) -> float:
        total = simd.splat(0.0)
        for n in range(0, len(labels), 8):
            y, p = _doubles(labels, n, len(labels) - n), _doubles(probabilities, n, len(labels) - n)
            rest = 1 - p
            # Adding what the rounding of 1 - p dropped keeps the digits of a tiny loss.
            loss = _surprise(simd.select(y == 0, rest, p)) + simd.select(y == 0, p - (1 - rest), 0)
            total += simd.select((p >= 0) & (p <= 1) & (y >= 0) & (y <= 1), loss, math.nan)
        return simd.total(total)

    return binary_loss


@functools.cache
def categorical(dtype: np.dtype[Any]) -> Callable[..., float]:
    """Return the kernel for labels that number the columns; `chosen` is a vector of workspace."""
    arrays = jit.array(np.intp), jit.array(dtype, 2), jit.array(np.float64, writable=True)

    @jit.kernel(*arrays, jit.scalar(np.float64))
    def categorical_loss(labels: Any, probabilities: Any, chosen: Any, tolerance: float) -> float:
        classes = probabilities.shape[1]
        total = lowest = simd.splat(0.0)
        for first in range(0, len(labels), len(chosen)):
            count = min(len(chosen), len(labels) - first)
            for n in range(first, first + count):
                row = simd.splat(0.0)
                for k in range(0, classes, 8):
                    p = _doubles(probabilities, n * classes + k, classes - k)
                    row, lowest = row + p, simd.minimum(p, lowest)
                if not (0 <= labels[n] < classes and abs(simd.total(row) - 1) <= tolerance):
                    return math.nan
                chosen[n - first] = probabilities[n, labels[n]]
            for n in range(0, count, 8):
                loss = _surprise(simd.minimum(simd.load(chosen, n), 1.0))
                total += simd.select(simd.iota(np.intp, 8) < count - n, loss, 0.0)
        return math.nan if simd.any_lane(lowest < 0) else simd.total(total)

    return categorical_loss

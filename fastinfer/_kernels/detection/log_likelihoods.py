"""Bayes decisions from a table of log-likelihoods, with N samples and M hypotheses.

The argmax kernels write, for each sample, the first m with the greatest log-likelihood + log-prior
to `out`, and that sum to `maxima`. They tell whether each maximum is finite and no entry is NaN.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.elementary import exp
from fastinfer._kernels.core.jit import array, borrowing, kernel, scalar
from fastinfer._kernels.detection.statistics import (
    INDICES_OUT,
    MATRIX_OUT,
    VECTOR,
    VECTOR_OUT,
    Floats,
    Integers,
)

_MIN_WIDE = 48  # from this M, loading along a row repays the reduction across lanes at its end
_TILE = 1024  # samples whose running maxima stay in the first-level cache


@borrowing
def _argmax_narrow(values: Floats, log_priors: Floats, out: Integers, maxima: Floats) -> Any:
    """Hold eight samples in the lanes, and gather one hypothesis at a time."""
    count, size = values.shape
    invalid = simd.splat(0.0) != 0
    for start in range(0, count, 8):
        row_starts = simd.minimum(simd.iota(np.int64, 8) + start, count - 1) * size
        maximum, argmax = simd.splat(-np.inf), row_starts * 0
        for k in range(size):
            value = simd.convert(simd.gather(values, row_starts + k), np.float64) + log_priors[k]
            invalid |= ~(value < np.inf)
            argmax = simd.select(value > maximum, k, argmax)
            maximum = simd.maximum(value, maximum)
        invalid |= maximum == -np.inf
        simd.store_partial(out, start, count - start, argmax)
        simd.store_partial(maxima, start, count - start, maximum)
    return not simd.any_lane(invalid)


@borrowing
def _argmax_wide(values: Floats, log_priors: Floats, out: Integers, maxima: Floats) -> Any:
    """Hold eight hypotheses in the lanes, and take one sample at a time."""
    count, size = values.shape
    invalid = simd.splat(0.0) != 0
    for row in range(count):
        maximum, argmax = simd.splat(-np.inf), simd.iota(np.int64, 8)
        for step in range(0, size, 8):
            k = min(step, size - 8)  # the last vector may overlap the one before
            value = simd.convert(simd.load_like(maximum, values, row * size + k), np.float64)
            value += simd.load(log_priors, k)
            invalid |= ~(value < np.inf)
            argmax = simd.select(value > maximum, simd.iota(np.int64, 8) + k, argmax)
            maximum = simd.maximum(value, maximum)
        greatest, first = -np.inf, size
        for lane in range(8):
            greatest = simd.maximum(simd.lane(maximum, lane), greatest)
        argmax = simd.select(maximum == greatest, argmax, size)
        for lane in range(8):
            first = min(first, simd.lane(argmax, lane))
        invalid |= greatest == -np.inf
        out[row], maxima[row] = first, greatest
    return not simd.any_lane(invalid)


@functools.cache
def argmax_rows(dtype: DTypeLike) -> Callable[..., bool]:
    """Return the kernel for (N, M) `values`, (M,) `log_priors`, and (N,) outputs."""

    @kernel(array(dtype, 2), VECTOR, INDICES_OUT, VECTOR_OUT, borrows=True)
    def argmax_rows(values: Floats, log_priors: Floats, out: Integers, maxima: Floats) -> Any:
        if values.shape[1] < _MIN_WIDE:
            return _argmax_narrow(values, log_priors, out, maxima)
        return _argmax_wide(values, log_priors, out, maxima)

    return argmax_rows


@functools.cache
def argmax_columns(dtype: DTypeLike) -> Callable[..., bool]:
    """Return the kernel for (M, N) `values`, which decides len(out) samples from `first` on."""

    @kernel(array(dtype, 2), scalar(np.int64), VECTOR, INDICES_OUT, VECTOR_OUT, borrows=True)
    def argmax_columns(
        values: Floats, first: int, log_priors: Floats, out: Integers, maxima: Floats
    ) -> Any:
        invalid: Any = False
        for start in range(0, len(out), _TILE):
            maximum, argmax = maxima[start : start + _TILE], out[start : start + _TILE]
            for i in range(len(maximum)):
                maximum[i], argmax[i] = -np.inf, 0
            for k in range(len(values)):
                row, log_prior = values[k, first + start :], log_priors[k]
                for i in range(len(maximum)):
                    value = row[i] + log_prior
                    invalid |= not value < np.inf
                    # argmax = k where the value is greater, in a form that LLVM vectorises.
                    argmax[i] += (k - argmax[i]) & -np.int64(value > maximum[i])
                    maximum[i] = simd.maximum(value, maximum[i])
            for i in range(len(maximum)):
                invalid |= maximum[i] == -np.inf
        return not invalid

    return argmax_columns


@functools.cache
def posterior_weights(dtype: DTypeLike) -> Callable[..., None]:
    """Return the kernel that writes exp(value + log-prior - the row's maximum), as (N, M)."""

    @kernel(array(dtype, 2), VECTOR, VECTOR, MATRIX_OUT, borrows=True)
    def posterior_weights(values: Floats, log_priors: Floats, maxima: Floats, out: Floats) -> None:
        for row in range(len(values)):
            for k in range(values.shape[1]):
                out[row, k] = values[row, k] + log_priors[k] - maxima[row]
        whole = out.size - out.size % 8
        for at in range(0, whole, 8):
            simd.store(out, at, exp(simd.load(out, at)))
        rest = out.size - whole
        simd.store_partial(out, whole, rest, exp(simd.load_partial(out, whole, rest)))

    return posterior_weights

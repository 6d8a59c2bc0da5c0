"""Sums over each class of a piece, whose `negatives` come first, and over histograms."""

import functools
from typing import Any

import numpy as np

from fastinfer._kernels.core.jit import array, borrowing, kernel, reduction, scalar

_COUNT, _OUT = scalar(np.int64), array(np.float64, writable=True)


@reduction
def scaled_sum(weights: Any, scale: Any) -> Any:
    total = 0.0
    for i in range(len(weights)):
        total += _product(weights[i], scale)
    return total


@borrowing
def _product(a: Any, b: Any) -> Any:
    return a * b  # strict, so that the scale is not moved outside a sum that would overflow


@functools.cache
def weights(dtype: Any) -> Any:
    """Sum each class's weights, times `scale`."""

    @kernel(array(dtype), _COUNT, scalar(np.float64), borrows=True)
    def weights(values: Any, negatives: Any, scale: Any) -> Any:
        return scaled_sum(values[:negatives], scale), scaled_sum(values[negatives:], scale)

    return weights


@reduction
def _moments(values: Any) -> Any:
    total, squares = 0, 0.0
    for i in range(len(values)):
        total += values[i]
    mean = total / max(len(values), 1)
    for i in range(len(values)):
        squares += (values[i] - mean) ** 2
    return len(values), total, squares


@functools.cache
def moments() -> Any:
    """Return for each class the number of values, their sum and their summed squared deviations."""

    @kernel(array(np.int64), _COUNT, borrows=True)
    def moments(values: Any, negatives: Any) -> Any:
        return _moments(values[:negatives]), _moments(values[negatives:])

    return moments


@borrowing
def _reaching(scores: Any, edge: Any) -> Any:
    above = tied = 0
    for i in range(len(scores)):
        above += scores[i] > edge
        tied += scores[i] == edge
    return above, tied


@functools.cache
def reaching(dtype: Any) -> Any:
    """Count each class's scores above the one at `index`, and those equal to it."""

    @kernel(array(dtype), _COUNT, _COUNT, borrows=True)
    def reaching(scores: Any, negatives: Any, index: Any) -> Any:
        edge = scores[index]
        return _reaching(scores[:negatives], edge), _reaching(scores[negatives:], edge)

    return reaching


@functools.cache
def add() -> Any:
    """Add `counts`, which may be empty, to `out`; tell whether its sum is finite."""

    @kernel(array(np.float64), _OUT, borrows=True)
    def add(counts: Any, out: Any) -> Any:
        for i in range(len(counts)):
            out[i] += counts[i]
        return scaled_sum(out, 1.0) < np.inf

    return add


@functools.cache
def rates() -> Any:
    """Write the share of `counts` in its last 0, 1, 2, ... bins; tell whether it holds any."""

    @kernel(array(np.float64), _OUT, borrows=True)
    def rates(counts: Any, out: Any) -> Any:
        total = out[0] = 0.0
        for i in range(len(counts)):
            total += counts[np.uint64(len(counts) - 1 - i)]
            out[i + 1] = total
        for i in range(len(out)):
            out[i] /= total
        return total > 0

    return rates

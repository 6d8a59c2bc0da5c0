"""Sums over the negatives and over the positives."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer._kernels.core.jit import array, borrowing, kernel, reduction, scalar

# The number of values, their sum, and the sum of their squared deviations from their mean.
Moments: TypeAlias = tuple[int, int, float]


@borrowing
def _strict_product(a: float, b: float) -> float:
    """Multiply where the compiler may not move a factor outside a sum, which could overflow."""
    return a * b


@reduction
def _scaled_sum(weights: NDArray[Any], scale: float) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += _strict_product(weights[i], scale)
    return total


@functools.cache
def total_weights(dtype: DTypeLike) -> Callable[..., tuple[float, float]]:
    """Return a kernel that sums ``scale * weights`` over each class, in float64."""

    @kernel(array(dtype), scalar(np.int64), scalar(np.float64), borrows=True)
    def total_weights(
        weights: NDArray[Any],  # (n,)
        n_negatives: int,
        scale: float,
    ) -> tuple[float, float]:
        return _scaled_sum(weights[:n_negatives], scale), _scaled_sum(weights[n_negatives:], scale)

    return total_weights


@reduction
def _moments(values: NDArray[np.int64]) -> Moments:
    total, squares = 0, 0.0
    for i in range(len(values)):
        total += values[i]
    mean = total / max(len(values), 1)
    for i in range(len(values)):
        squares += (values[i] - mean) ** 2
    return len(values), total, squares


@functools.cache
def moments() -> Callable[..., tuple[Moments, Moments]]:
    """Return a kernel that finds the `Moments` of each class, in two passes."""

    @kernel(array(np.int64), scalar(np.int64), borrows=True)
    def moments(
        values: NDArray[np.int64],  # (n,)
        n_negatives: int,
    ) -> tuple[Moments, Moments]:
        return _moments(values[:n_negatives]), _moments(values[n_negatives:])

    return moments

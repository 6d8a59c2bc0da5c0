"""Coordinate descent on a quadratic with corners, from its matrix or from the columns of X.

The penalty is `above` x for x > 0, and -`below` x for x < 0; an infinite `below` keeps x >= 0.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit

_DOUBLES, _OUT = jit.array(np.float64), jit.array(np.float64, writable=True)


@jit.inline
def _shrink(x: float, above: float, below: float) -> float:
    return x - min(max(x, -below), above)


@functools.cache
def matrix_sweeps() -> Callable[..., bool]:
    """Return the kernel that sweeps until nothing moves but by rounding, and tells if it did.

    `hessian` has a unit diagonal. `slope` is the gradient at `x`, and both are updated in place.
    """

    @jit.kernel(jit.array(np.float64, 2), _DOUBLES, _DOUBLES, _OUT, _OUT, jit.scalar(np.int64))
    def run(hessian: Any, above: Any, below: Any, x: Any, slope: Any, sweeps: int) -> bool:
        rounding = 1e-15 * np.abs(slope).max()
        for _ in range(sweeps):
            largest = 0.0
            for i in range(len(x)):
                best = _shrink(x[i] - slope[i], above[i], below[i])
                move, x[i] = best - x[i], best
                largest = max(largest, abs(move))
                for j in range(len(x) if move else 0):
                    slope[j] += move * hessian[i, j]
            if largest <= rounding:
                return True
        return False

    return run


@jit.reduction
def _dot(values: Any, rows: Any, start: int, count: int, other: Any, sparse: bool) -> Any:
    total = 0.0
    for k in range(count):
        at = np.uint64(start + k)
        total += values[at] * other[np.uint64(rows[at] if sparse else k)]
    return total


@functools.cache
def column_sweep(sparse: bool) -> Callable[..., float]:
    """Return the kernel that visits the `chosen` columns, and gives the worst violation it met.

    `matrix` is CSC (values, rows, starts); dense columns list no rows. `model` has each row's
    curvature, each column's mean and scatter under those, and the loss's gradient where the model
    was made. `numbers` are above, below, l2 and the total curvature (0 without an intercept). It
    updates `theta`, and the `changes` in each row's slope since the model was made. The intercept
    follows each move, which centres the columns implicitly.
    """
    indices = jit.array(np.int64)
    csc = jit.type_of((np.empty(0), np.empty(0, np.uint32), np.empty(0, np.int64)))

    @jit.kernel(csc, indices, jit.type_of((np.empty(0),) * 4), jit.type_of((0.0,) * 4), _OUT, _OUT)
    def run(matrix: Any, chosen: Any, model: Any, numbers: Any, theta: Any, changes: Any) -> float:
        (values, rows, starts), (curvatures, means, scatter, gradient) = matrix, model
        above, below, l2, total = numbers
        intercept_slope = gradient[-1] + changes.sum()
        worst, is_even = 0.0, curvatures.min() == curvatures.max()
        for j in chosen:
            start, count, diagonal = starts[j], starts[j + 1] - starts[j], scatter[j] + l2
            slope = gradient[j] + _dot(values, rows, start, count, changes, sparse)
            free = scatter[j] * theta[j] - (slope - means[j] * intercept_slope)
            best = _shrink(free, above, below) / diagonal if diagonal > 0 else 0.0
            move = best - theta[j]
            theta[j], worst = best, max(worst, abs(move) * diagonal)
            intercept_slope += move * means[j] * total
            factor = move * curvatures[0] if is_even else move
            for k in range(count if move else 0):
                at = np.uint64(start + k)
                i = np.uint64(rows[at] if sparse else k)
                changes[i] += factor * values[at] * (1.0 if is_even else curvatures[i])
        if total > 1e-300:
            theta[-1] -= intercept_slope / total
            changes -= intercept_slope / total * curvatures
        return worst

    return run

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
def _dot(values: Any, rows: Any, other: Any, sparse: bool, squared: bool) -> Any:
    total = 0.0
    for k in range(len(values)):
        x = np.float64(values[k])
        total += (x * x if squared else x) * other[rows[k] if sparse else k]
    return total


@functools.cache
def column_sweep(dtype: np.dtype[Any], sparse: bool) -> Callable[..., float]:
    """Return the kernel that visits the `chosen` columns, and gives the worst violation it met.

    `matrix` is CSC (values, rows, starts); dense columns list no rows. `model` has each row's
    curvature, each column's mean and scatter under those (found here where the scatter is
    negative), and the loss's gradient where the model was made. `numbers` are above, below, l2 and
    the total curvature (0 without an intercept). It updates `theta`, and the `changes` in each
    row's slope since the model was made. The intercept follows each move, which centres the columns
    implicitly.
    """
    csc = jit.type_of((np.empty(0, dtype), np.empty(0, np.uint32), np.empty(0, np.int64)))
    model, numbers = jit.type_of((np.empty(0),) * 4), jit.type_of((0.0,) * 4)

    @jit.kernel(csc, jit.array(np.int64), model, numbers, _OUT, _OUT)
    def run(matrix: Any, chosen: Any, model: Any, numbers: Any, theta: Any, changes: Any) -> float:
        (entries, places, starts), (curvatures, means, scatter, gradient) = matrix, model
        above, below, l2, total = numbers
        intercept_slope, worst = gradient[-1] + changes.sum(), 0.0
        is_even = curvatures.min() == curvatures.max()
        for j in chosen:
            values, rows = entries[starts[j] : starts[j + 1]], places[starts[j] : starts[j + 1]]
            if scatter[j] < 0:
                squares = _dot(values, rows, curvatures, sparse, True)
                if total > 1e-300:
                    means[j] = _dot(values, rows, curvatures, sparse, False) / total
                scatter[j] = max(squares - total * means[j] ** 2, 1e-14 * squares)
            slope = gradient[j] + _dot(values, rows, changes, sparse, False)
            diagonal = scatter[j] + l2
            free = scatter[j] * theta[j] - (slope - means[j] * intercept_slope)
            best = _shrink(free, above, below) / diagonal if diagonal > 0 else 0.0
            move = best - theta[j]
            theta[j], worst = best, max(worst, abs(move) * diagonal)
            intercept_slope += move * means[j] * total
            even_move = move * curvatures[0]
            for k in range(len(values) if move else 0):
                i = rows[k] if sparse else k
                changes[i] += values[k] * (even_move if is_even else move * curvatures[i])
        if total > 1e-300:
            theta[-1] -= intercept_slope / total
            changes -= intercept_slope / total * curvatures
        return worst

    return run

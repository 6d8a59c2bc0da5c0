"""A sweep of coordinate descent over the columns of a dense or sparse matrix."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit


@jit.reduction
def _dot(values: Any, rows: Any, start: int, stop: int, other: Any, sparse: bool) -> Any:
    total = 0.0
    for k in range(stop - start):
        at = np.uint64(start + k)
        total += values[at] * other[np.uint64(rows[at] if sparse else k)]
    return total


@functools.cache
def sweep(sparse: bool) -> Callable[..., float]:
    """Return the kernel that minimises a quadratic model plus a penalty along each chosen column.

    The intercept follows each move, which centres the columns implicitly. The kernel returns the
    largest violation of optimality that it met. `above` and `below` are as in `quadratic`.
    """
    doubles, number = jit.array(np.float64), jit.scalar(np.float64)
    indices, out = jit.array(np.int64), jit.array(np.float64, writable=True)
    matrix = doubles, jit.array(np.uint32), indices

    @jit.kernel(*matrix, indices, doubles, number, *[doubles] * 3, *[number] * 3, out, out)
    def run(
        values: Any,  # CSC; dense columns list no rows
        rows: Any,
        starts: Any,
        chosen: Any,
        curvatures: Any,  # (n,)
        total: float,  # their sum; 0 without an intercept
        means: Any,  # (d,), under the curvatures
        scatter: Any,  # (d,), about the means
        gradient: Any,  # (d + 1,): of the loss, where the model was made
        above: float,
        below: float,
        l2: float,
        theta: Any,  # (d + 1,)
        changes: Any,  # (n,): in each row's slope since then
    ) -> float:
        intercept_slope = gradient[-1] + changes.sum()
        worst = 0.0
        for j in chosen:
            start, stop, diagonal = starts[j], starts[j + 1], scatter[j] + l2
            slope = gradient[j] + _dot(values, rows, start, stop, changes, sparse)
            free = scatter[j] * theta[j] - (slope - means[j] * intercept_slope)
            best = (free - min(max(free, -below), above)) / diagonal if diagonal > 0 else 0.0
            move = best - theta[j]
            if move != 0:
                theta[j], worst = best, max(worst, abs(move) * diagonal)
                intercept_slope += move * means[j] * total
                for k in range(stop - start):
                    at = np.uint64(start + k)
                    i = np.uint64(rows[at] if sparse else k)
                    changes[i] += move * values[at] * curvatures[i]
        if total > 1e-300:
            theta[-1] -= intercept_slope / total
            for row, curvature in enumerate(curvatures):
                changes[row] -= intercept_slope / total * curvature
        return worst

    return run

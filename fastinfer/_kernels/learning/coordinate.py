"""Coordinate descent on a quadratic with an L1 penalty."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels import jit


@functools.cache
def descent() -> Callable[..., float]:
    """Return the kernel that sweeps until no coordinate of `x` moves by more than `enough`.

    The Hessian has a unit diagonal, and `slope` is the quadratic's gradient at `x`; both `x` and
    `slope` are updated. It returns the largest move of the last sweep.
    """
    out = jit.array(np.float64, writable=True)
    limits = jit.scalar(np.float64), jit.scalar(np.int64)

    @jit.kernel(jit.array(np.float64, 2), jit.array(np.float64), out, out, *limits)
    def sweep(hessian: Any, l1: Any, x: Any, slope: Any, enough: float, sweeps: int) -> float:
        largest = 0.0
        for _ in range(sweeps):
            largest = 0.0
            for i in range(len(x)):
                free = x[i] - slope[i]
                best = free - min(max(free, -l1[i]), l1[i])
                move = best - x[i]
                if move != 0:
                    x[i] = best
                    largest = max(largest, abs(move))
                    for j in range(len(x)):
                        slope[j] += move * hessian[i, j]
            if largest <= enough:
                break
        return largest

    return sweep

"""The mean-square recursion of LMS, for Gaussian windows taken as independent."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit
from fastinfer._kernels.core.simd import fma, lanes, load, splat, store, total

EIGENVALUE, MEAN, VARIANCE = range(3)  # the rows of `modes`


@functools.cache
def theory_kernel() -> Callable[..., None]:
    real, table = jit.array(np.float64, writable=True), jit.array(np.float64, 2, writable=True)

    @jit.kernel(table, table, real, jit.array(np.int64), real, real, borrows=True)
    def theory(modes: Any, optimum: Any, floor: Any, rows: Any, numbers: Any, mse: Any) -> None:
        """Make one update for each entry of `rows`, which picks an `optimum` and its `floor`.

        In the input's eigenvectors each weight's mean and variance couple only through the error
        power. A column of `modes` is one part of a weight; they fill whole vectors. `numbers` is
        step, 1 - leakage, block, and the parts in a weight.
        """
        step, keep, block, parts = numbers[0], numbers[1], numbers[2], numbers[3]
        spread, kurtosis, size = step * step / (block * parts), 2 - parts, modes.shape[1]
        values, means, variances = modes[EIGENVALUE], modes[MEAN], modes[VARIANCE]
        for n, row in enumerate(rows):
            excess = splat(0.0)
            for k in range(0, size, lanes(modes)):
                offset = load(optimum, row * size + k) - load(means, k)
                excess = fma(load(values, k), fma(offset, offset, load(variances, k)), excess)
            mse[n] = error = floor[row] + total(excess)
            for k in range(0, size, lanes(modes)):
                value, mean, variance = load(values, k), load(means, k), load(variances, k)
                offset, decay = load(optimum, row * size + k) - mean, keep - step * value
                own = kurtosis * value * fma(offset, offset, variance)
                store(variances, k, fma(spread * value, own + error, decay * decay * variance))
                store(means, k, fma(step * value, offset, keep * mean))

    return theory

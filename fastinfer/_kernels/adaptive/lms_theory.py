"""The mean-square recursion of LMS under independence theory, for Gaussian input.

In the eigenvectors of the input's correlation matrix, let weight i have the eigenvalue l, the
optimum o, the mean m and the variance s. With B the block's length, each update does

    mse = mmse + sum over i of l (|o - m|^2 + s),
    m <- retention m + step l (o - m),
    s <- (retention - step l)^2 s + step^2 l (mse + c l (|o - m|^2 + s)) / B,

where the Gaussian fourth moments give c = 1 for real input and c = 0 for circular complex input.
See Sayed, Adaptive Filters (2008), on the transient behaviour of LMS.
"""

import functools
from collections.abc import Callable

import numpy as np

from fastinfer._kernels.adaptive.memory_layout import Array
from fastinfer._kernels.core import jit
from fastinfer._kernels.core.simd import fma, lanes, load, splat, store, total

EIGENVALUE, MEAN, VARIANCE = range(3)  # the rows of `modes`


@functools.cache
def theory_kernel() -> Callable[..., None]:
    vector = jit.array(np.float64, writable=True)
    table = jit.array(np.float64, 2, writable=True)
    indices, number = jit.array(np.int64), jit.scalar(np.float64)

    @jit.kernel(table, table, vector, indices, number, number, number, number, vector, borrows=True)
    def predict(
        modes: Array,  # (3, size), moved on in place; a column is one real part of a weight
        optima: Array,  # (systems, size), where size fills whole vectors
        mmse: Array,  # (systems,)
        system_indices: Array,  # (updates,), the system that holds at each update
        step: float,
        retention: float,  # 1 - leakage
        block: float,
        parts: float,  # 1 for real weights and 2 for complex ones
        mse: Array,  # (updates,), filled
    ) -> None:
        size = modes.shape[1]
        noise_gain = step * step / (block * parts)
        fourth_moment = 2 - parts
        eigenvalues, means, variances = modes[EIGENVALUE], modes[MEAN], modes[VARIANCE]
        for n, system in enumerate(system_indices):
            excess = splat(0.0)
            for k in range(0, size, lanes(modes)):
                bias = load(optima, system * size + k) - load(means, k)
                excess = fma(load(eigenvalues, k), fma(bias, bias, load(variances, k)), excess)
            mse[n] = error_power = mmse[system] + total(excess)
            for k in range(0, size, lanes(modes)):
                eigenvalue = load(eigenvalues, k)
                mean, variance = load(means, k), load(variances, k)
                bias = load(optima, system * size + k) - mean
                decay = retention - step * eigenvalue
                noise = fourth_moment * eigenvalue * fma(bias, bias, variance) + error_power
                store(variances, k, fma(noise_gain * eigenvalue, noise, decay * decay * variance))
                store(means, k, fma(step * eigenvalue, bias, retention * mean))

    return predict

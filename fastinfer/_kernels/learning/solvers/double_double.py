"""The gradient of least squares in double-double arithmetic, for iterative refinement.

A number is a pair (high, low) whose sum has about 32 digits (Dot2; Ogita, Rump and Oishi, 2005).
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, simd
from fastinfer._kernels.core.shuffle import evens, odds
from fastinfer._kernels.core.simd import Lanes
from fastinfer._kernels.core.vector import call_llvm, elementwise
from fastinfer._kernels.learning.solvers.passes import load_masked


@simd.lanewise(elementwise(lambda b, _, *x: call_llvm(b, "llvm.fma.{}", x[0].type, *x)))
def _fused(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Return a b + c rounded once, on every machine; `simd.fma` may round twice."""
    raise NotImplementedError("for vectors only")


@jit.inline
def _two_sum(high: Lanes, low: Lanes, x: Lanes) -> tuple[Lanes, Lanes]:
    total = high + x
    taken = total - high
    return total, low + ((high - (total - taken)) + (x - taken))


@jit.inline
def _two_product_sum(high: Lanes, low: Lanes, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    product = a * b
    return _two_sum(high, low + _fused(a, b, -product), product)


@functools.cache
def correlations(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return the kernel that correlates the residual y - X w - b with the columns and with 1.

    `weights` is empty for all ones. `theta` is w and then b, padded, and `centre` is as long.
    `sums` has three parts of that length: running highs, running lows, and the result so far for
    columns taken less `centre`, rounded only at the end.
    """
    doubles, halvings = jit.array(np.float64), 3 if dtype == np.float64 else 4

    @jit.kernel(jit.array(dtype, 2), *[doubles] * 4, jit.array(np.float64, writable=True))
    def correlate(X: Any, y: Any, weights: Any, theta: Any, centre: Any, sums: Any) -> None:
        (n, d), size = X.shape, len(theta)
        zero = load_masked(X, 0, 0)
        ones = np.zeros(size)
        ones[d] = 1
        for i in range(n):
            high = low = zero
            for j in range(0, d, simd.lanes(X)):
                simd.prefetch(X, (i + 4) * d + j)
                x = load_masked(X, i * d + j, d - j)
                high, low = _two_product_sum(high, low, x, simd.load_like(x, theta, j))
            for _ in range(halvings):  # add neighbouring lanes
                low = evens(low, low) + odds(low, low)
                high, low = _two_sum(evens(high, high), low, odds(high, high))
            r, r_low = _two_sum(y[i], -simd.lane(low, 0), -theta[d])
            r, r_low = _two_sum(r, r_low, -simd.lane(high, 0))
            r, r_low = _two_sum(r, 0.0, r_low)
            weight = weights[i] if len(weights) else 1.0
            rv, rv_low = _two_product_sum(zero, zero + r_low * weight, zero + r, zero + weight)
            for j in range(0, d + 1, simd.lanes(X)):
                x = load_masked(X, i * d + j, d - j) + simd.load_like(zero, ones, j)
                low = simd.fma(x, rv_low, simd.load_like(x, sums, size + j))
                high, low = _two_product_sum(simd.load_like(x, sums, j), low, x, rv)
                simd.store(sums, j, high)
                simd.store(sums, size + j, low)
        for j in range(0, size, simd.lanes(X)):
            shift = -simd.load_like(zero, centre, j)
            low = simd.fma(shift, sums[size + d], simd.load_like(zero, sums, size + j))
            high, low = _two_product_sum(simd.load_like(zero, sums, j), low, shift, zero + sums[d])
            simd.store(sums, 2 * size + j, high + low)

    return correlate

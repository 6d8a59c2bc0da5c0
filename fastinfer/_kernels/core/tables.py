"""Read a table in either order as vectors of doubles.

X is C-ordered and holds a sample in each row or, if `transposed`, in each column.
"""

from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.simd import Lanes

LANES = 8  # doubles in a vector


@jit.borrowing
def shape(X: Any, transposed: bool) -> tuple[int, int]:
    """Return the number of samples and of variables."""
    return (X.shape[1], X.shape[0]) if transposed else (X.shape[0], X.shape[1])


@jit.borrowing
def doubles(X: Any, at: int) -> Lanes:
    """Return a vector of items from `at` on, all of which must exist."""
    return simd.convert(simd.load_like(simd.splat(0.0), X, at), np.float64)


@jit.borrowing
def run(X: Any, at: int) -> Lanes:
    """Like `doubles`, but repeat the last item of X to fill the vector."""
    if at + LANES <= X.size:
        return doubles(X, at)
    places = simd.minimum(simd.iota(np.intp, LANES) + at, X.size - 1)
    return simd.convert(simd.gather(X, places), np.float64)


@jit.borrowing
def variable(X: Any, transposed: bool, n: int, j: int) -> Lanes:
    """Return variable j of the samples from n on. Lanes past the last hold other items of X."""
    if transposed:
        return run(X, j * X.shape[1] + n)
    steps, rest = simd.iota(np.intp, LANES), machine.reals(X, n * X.shape[1] + j)
    if n + LANES <= len(X):  # these places are the same at each call, so are worked out once
        return simd.convert(simd.gather(rest, steps * X.shape[1]), np.float64)
    return simd.convert(
        simd.gather(X, simd.minimum(steps + n, len(X) - 1) * X.shape[1] + j), np.float64
    )


@jit.inline
def first(count: int) -> Lanes:
    """Return a mask of the first `count` lanes."""
    return simd.iota(np.intp, LANES) < count

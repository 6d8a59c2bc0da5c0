"""Arithmetic on rows of a data matrix, read in place and widened to the dtype of the weights.

Weights are padded with zeros to whole vectors, so only the data needs masked loads.
"""

from typing import Any

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import inline
from fastinfer._kernels.core.simd import Lanes


@inline
def load_masked(X: Any, at: int, count: int, like: Any) -> Lanes:
    """Load at most `count` items as the dtype of `like`; the other lanes are zero."""
    return simd.convert(simd.load_partial(X, at, count), like.dtype.type)


@inline
def load_vector(X: Any, at: int, like: Any) -> Lanes:
    return simd.convert(simd.load(X, at), like.dtype.type)


@inline
def vector_count(count: int, X: Any) -> Any:
    """Return how many vectors of `X` cover `count` items."""
    return np.int64(np.uint64(count + simd.lanes(X) - 1) // np.uint64(simd.lanes(X)))

"""Check a covariance matrix and scale it to unit variances."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit

_TILE = 16


@jit.inline
def _square(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag


@functools.cache
def standardise(dtype: np.dtype[Any]) -> Callable[..., bool]:
    """Return a kernel that writes the Hermitian part of `matrix`, and that of its correlations.

    Row 0 of `scales` holds the deviations, and row 1 gets them with 1 in place of 0. `unit` gets
    the lower triangle in Fortran order. If `slack` is not zero, the kernel takes the deviations
    from the diagonal, and tells whether each pair of entries is possible to within that.

    The roundings here settle ties between pivots, and so all that a seed draws from a Gaussian.
    They must stay NumPy's, which divides a complex number by way of a reciprocal.
    """
    table, by_reciprocal = jit.array(dtype, 2, writable=True), dtype.kind == "c"
    inputs = jit.array(dtype, 2), jit.scalar(np.float64)

    @jit.kernel(*inputs, jit.array(np.float64, 2, writable=True), table, table, borrows=True)
    def standardise(matrix: Any, slack: float, scales: Any, hermitian: Any, unit: Any) -> bool:
        size, possible = len(matrix), True
        for i in range(size):
            if slack:
                scales[0, i] = math.sqrt(matrix[i, i].real)
                for j in range(0 if scales[0, i] > 0 else size):
                    possible &= matrix[i, j] == 0
            scales[1, i] = scales[0, i] if scales[0, i] > 0 else 1.0
        for i in range(size):
            own = scales[1, i]
            for j in range(size):
                if by_reciprocal:
                    unit[i, j] = matrix[i, j] * (1 / scales[1, j]) * (1 / own)
                else:
                    unit[i, j] = matrix[i, j] / scales[1, j] / own
        for first in range(0, size, _TILE):
            for i in range(first, size):
                for j in range(first, min(first + _TILE, i + 1)):
                    a, b = unit[i, j], unit[j, i].conjugate()
                    possible &= _square(a - b) <= slack * slack
                    possible &= max(_square(a), _square(b)) <= (1 + slack) * (1 + slack)
                    unit[i, j] = 0
                    unit[j, i] = (a + b) * 0.5
                    mean = matrix[i, j] * 0.5 + matrix[j, i].conjugate() * 0.5
                    hermitian[j, i], hermitian[i, j] = mean.conjugate(), mean
        return possible

    return standardise

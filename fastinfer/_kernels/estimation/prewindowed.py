"""Levinson's recursion for the normal equations of a filter that starts at rest.

Their matrix, A[k, l] = sum_n conj(x[n-k]) x[n-l] over the N samples, is not Toeplitz. But a step
down a diagonal only drops the last term: A[k+1, l+1] = A[k, l] - t[k] conj(t[l]), where
t[k] = conj(x[N-1-k]). So the backward predictor of A needs one rank-one correction, along
c = A^-1 t, before it is shifted (Morf, Dickinson, Kailath and Vieira, "Efficient solution of
covariance equations for linear prediction", 1977). With t = 0 this is `toeplitz.levinson`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit

# The rows of the state.
ROWS = 5
WEIGHTS, _FORWARD, _BACKWARD, _GAIN, _SCALARS = range(ROWS)
SCALARS = 5


@jit.reduction
def _inner(a: np.ndarray, b: np.ndarray) -> Any:
    """Return a' b, over the length of `a`."""
    total = a.dtype.type(0)
    for j in range(len(a)):
        total += a[j].conjugate() * b[j]
    return total


@jit.reduction
def _add_multiple(target: np.ndarray, factor: Any, source: np.ndarray) -> None:
    for j in range(min(len(target), len(source))):
        target[j] += factor * source[j]


@jit.reduction
def _lattice(forward: np.ndarray, backward: np.ndarray, scale: float, up: Any, down: Any) -> None:
    for j in range(len(backward)):
        a, b = forward[j], backward[j] * scale
        forward[j], backward[j] = a + up * b, b + down * a


@functools.cache
def solver(dtype: np.dtype[Any]) -> Callable[..., float]:
    """Return the kernel ``solve(r, t, p, state, start, stop)``.

    It takes the solution of A w = p through the orders start <= m < stop, where `r` is the first
    column of A. `state` starts as zeros, of shape (ROWS, taps + SCALARS). The result is the trace
    of the inverse so far, or infinity if the matrix proves not to be positive definite.
    """
    given, index = jit.array(dtype), jit.scalar(np.intp)

    @jit.kernel(given, given, given, jit.array(dtype, 2, writable=True), index, index, borrows=True)
    def solve(
        r: np.ndarray, t: np.ndarray, p: np.ndarray, state: np.ndarray, start: int, stop: int
    ) -> float:
        weights, forward, gain, scalars = (
            state[WEIGHTS],
            state[_FORWARD],
            state[_GAIN],
            state[_SCALARS],
        )
        taps = len(r)
        if start == 0:
            forward[0] = state[_BACKWARD, taps - 1] = scalars[2] = 1
            scalars[0] = scalars[1] = r[0].real
        forward_error, backward_error = scalars[0].real, scalars[1].real
        conversion, trace, last_error = scalars[2].real, scalars[3].real, scalars[4]  # 1 - t' c
        for m in range(start, stop):
            backward = state[_BACKWARD, taps - 1 - m : taps]  # aligned right, so it never shifts
            if m:
                _add_multiple(backward[1:], last_error.conjugate() / conversion, gain)
                scale = 1 / backward[m].real
                backward_error *= scale
                mismatch = _inner(backward[1:], r[1:]) * scale
                up, down = -mismatch / backward_error, -mismatch.conjugate() / forward_error
                _lattice(forward, backward, scale, up, down)
                ratio = 1 - (up * down).real
                forward_error, backward_error = forward_error * ratio, backward_error * ratio
            last_error = _inner(backward, t)
            conversion -= (last_error * last_error.conjugate()).real / backward_error
            if not (backward_error > 0 and (conversion > 0 or m == taps - 1)):
                return np.inf
            trace += _inner(backward, backward).real / backward_error
            _add_multiple(gain, last_error / backward_error, backward)
            _add_multiple(weights, _inner(backward, p) / backward_error, backward)
        scalars[0], scalars[1], scalars[2] = forward_error, backward_error, conversion
        scalars[3], scalars[4] = trace, last_error
        return float(trace)

    return solve

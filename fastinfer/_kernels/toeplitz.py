"""Correlations at a few lags, and Levinson's recursion."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels import jit, simd

LAG_GROUP = 4 if jit.has_avx512() else 2  # as many as keep their sums in registers


@jit.borrowing
def _correlate_group(x: Any, d: Any, start: int, stop: int, lag: int, sums: Any) -> None:
    """Add a group of lags of both correlations. Each unaligned load serves two products."""
    a0 = a1 = a2 = a3 = c0 = c1 = c2 = c3 = simd.splat(0.0)
    for n in range(start, stop, simd.lanes(x)):
        now, wanted = simd.load(x, n), simd.load(d, n)
        past = simd.load(x, n - lag)
        a0, c0 = simd.fma(now, past, a0), simd.fma(wanted, past, c0)
        past = simd.load(x, n - lag - 1)
        a1, c1 = simd.fma(now, past, a1), simd.fma(wanted, past, c1)
        if LAG_GROUP > 2:
            past = simd.load(x, n - lag - 2)
            a2, c2 = simd.fma(now, past, a2), simd.fma(wanted, past, c2)
            past = simd.load(x, n - lag - 3)
            a3, c3 = simd.fma(now, past, a3), simd.fma(wanted, past, c3)
    for k, pair in enumerate(((a0, c0), (a1, c1), (a2, c2), (a3, c3))):
        if k < LAG_GROUP:
            sums[0, lag + k] += simd.total(pair[0])
            sums[1, lag + k] += simd.total(pair[1])


@functools.cache
def correlate(dtype: np.dtype[Any]) -> Callable[..., float]:
    """Return a kernel that adds x[n] x[n-k] to sums[0, k] and d[n] x[n-k] to sums[1, k].

    It sums over start <= n < stop in double precision and returns the sum of d[n]^2. The number
    of lags is a multiple of `LAG_GROUP`. The two rows of `work` are as long as the lags plus a
    block, in whole vectors: a block and its past are copied there, to stay in the nearest cache.
    """
    signal, index = jit.array(dtype), jit.scalar(np.intp)
    table = jit.array(np.float64, 2, writable=True)

    @jit.kernel(signal, signal, index, index, table, table)
    def correlate(x: Any, d: Any, start: int, stop: int, sums: Any, work: Any) -> float:
        inputs, targets = work[0], work[1]
        width, lags = simd.lanes(inputs), sums.shape[1]
        past = -(-lags // width) * width
        energy = simd.splat(0.0)
        for first in range(start, stop, len(inputs) - past):
            count = min(len(inputs) - past, stop - first)
            for k in range(past):
                inputs[past - 1 - k] = x[first - 1 - k] if k < first else 0.0
            _widen(x[first : first + count], inputs[past:])
            _widen(d[first : first + count], targets[past:])
            for n in range(past, past + count, width):
                wanted = simd.load(targets, n)
                energy = simd.fma(wanted, wanted, energy)
            for lag in range(0, lags, LAG_GROUP):
                _correlate_group(inputs, targets, past, past + count, lag, sums)
        return simd.total(energy)

    return correlate


@jit.borrowing
def _widen(source: Any, target: Any) -> None:
    for n in range(len(source)):
        target[n] = source[n]
    for n in range(len(source), len(target)):
        target[n] = 0.0


@jit.reduction
def _residuals(lags: Any, forward: Any, weights: Any) -> tuple[Any, Any, float]:
    predicted = filtered = lags.dtype.type(0)
    norm = 0.0
    for j in range(len(lags)):
        predicted += lags[j] * forward[j]
        filtered += lags[j] * weights[j]
        norm += forward[j].real * forward[j].real + forward[j].imag * forward[j].imag
    return predicted, filtered, norm


@jit.reduction
def _extend(forward: Any, backward: Any, weights: Any, reflection: Any, step: Any) -> None:
    for j in range(len(backward)):
        a, b = forward[j], backward[j]
        forward[j] = a + reflection * b
        backward[j] = b = b + reflection.conjugate() * a
        weights[j] += step * b


@functools.cache
def levinson(dtype: np.dtype[Any]) -> Callable[..., bool]:
    """Return a kernel that takes Levinson's recursion through orders start <= m < stop.

    The rows of `work` are the autocorrelation reversed, the cross-correlation, the forward
    predictor, the backward predictor (aligned to the right, so that it never has to shift) and
    the weights. `state` is the prediction error and the sum of |predictor|^2 / error over the
    orders, which is the trace of the matrix's inverse. The kernel returns False as soon as that
    passes `limit` or the matrix proves not to be positive definite.
    """
    index = jit.scalar(np.intp)

    @jit.kernel(
        jit.array(dtype, 2, writable=True),
        jit.array(np.float64, writable=True),
        index,
        index,
        jit.scalar(np.float64),
    )
    def levinson(work: Any, state: Any, start: int, stop: int, limit: float) -> bool:
        lags, cross, forward, backward, weights = work[0], work[1], work[2], work[3], work[4]
        last = len(lags) - 1
        for m in range(start, stop):
            predicted, filtered, norm = _residuals(lags[last - m : last], forward, weights)
            reflection = predicted * (-1 / state[0])
            shrink = 1 - (reflection * reflection.conjugate()).real
            state[0] *= shrink
            state[1] += norm / state[0]
            if not (shrink > 0 and state[1] < limit):
                return False
            step = (cross[m] - filtered) * (1 / state[0])
            _extend(forward, backward[last - m :], weights, reflection, step)
        return True

    return levinson

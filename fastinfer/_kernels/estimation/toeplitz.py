"""Correlations at a few lags, and Levinson's recursion."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.workspace import aligned_zeros, padded

LAG_GROUP = 4 if jit.has_avx512() else 2  # as many as keep their sums in registers
SPARE_LAGS = 3
_BLOCK = 1024


@jit.borrowing
def _correlate_group(x: Any, d: Any, start: int, stop: int, lag: int) -> Any:
    """Return a group of lags of both correlations. Each unaligned load serves two products."""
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
    return (a0, c0), (a1, c1), (a2, c2), (a3, c3)


@jit.borrowing
def _add_lag(products: Any, lag: int, interleaved: bool, sums: Any) -> None:
    """Add the products at a lag, which counts real numbers, to the real view of the sums.

    In interleaved complex signals lag 2k gives the real part of lag k. The imaginary part is the
    odd lanes at lag 2k + 1 less the even lanes at lag 2k - 1.
    """
    if interleaved and lag & 1:
        odd = (simd.iota(np.intp, 8) & 1) == 1
        sums[lag + 2] -= simd.total(simd.select(odd, 0.0, products))
        products = simd.select(odd, products, 0.0)
    if lag >= 0:
        sums[lag] += simd.total(products)


@functools.cache
def correlate(dtype: np.dtype[Any]) -> Callable[..., float]:
    """Return a kernel that adds x[n] and d[n], times conj(x[n-k]), to column k of `sums`.

    It sums over start <= n < stop in double precision and returns the sum of |d[n]|^2. The last
    `SPARE_LAGS` of the sums are rubbish. A block and its past are copied, to stay in the cache.
    """
    signal, index = jit.array(dtype), jit.scalar(np.intp)
    parts = 2 if dtype.kind == "c" else 1
    table = jit.array(np.promote_types(dtype, np.float64), 2, writable=True)

    @jit.kernel(signal, signal, index, index, table)
    def correlate(signal: Any, target: Any, start: int, stop: int, sums: Any) -> float:
        x, d, start, stop = (
            machine.reals(signal, 0),
            machine.reals(target, 0),
            parts * start,
            parts * stop,
        )
        totals = machine.reals(sums[0], 0), machine.reals(sums[1], 0)
        lags = parts * (sums.shape[1] - SPARE_LAGS)
        past, block = padded(lags + LAG_GROUP), min(_BLOCK, padded(stop - start))
        inputs = aligned_zeros(past + block + 1, totals[0].dtype)
        targets = aligned_zeros(past + block, totals[0].dtype)
        energy = simd.splat(0.0)
        for first in range(start, stop, block):
            count = min(block, stop - first)
            for k in range(past):
                inputs[past - 1 - k] = x[first - 1 - k] if k < first else 0.0
            _widen(x[first : first + count], inputs[past:])
            _widen(d[first : first + count], targets[past:])
            for n in range(past, past + count, simd.lanes(inputs)):
                wanted = simd.load(targets, n)
                energy = simd.fma(wanted, wanted, energy)
            for lag in range(1 - parts, lags, LAG_GROUP):
                for k, pair in enumerate(
                    _correlate_group(inputs, targets, past, past + count, lag)
                ):
                    if k < LAG_GROUP:
                        _add_lag(pair[0], lag + k, parts == 2, totals[0])
                        _add_lag(pair[1], lag + k, parts == 2, totals[1])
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

    It solves (R + loading r[0] I) w = p, for r[0] > 0, scaled to a unit diagonal. The rows of
    `work`, zero at first, are the weights, r reversed, the forward predictor, the backward one
    (aligned to the right, so that it never has to shift), and the prediction error beside the sum
    of |predictor|^2 / error over the orders, which is the trace of the matrix's inverse.

    The kernel returns False as soon as that passes `limit`, or the matrix proves not to be positive
    definite, or a weight is not finite.
    """
    given, index, real = jit.array(dtype), jit.scalar(np.intp), jit.scalar(np.float64)

    @jit.kernel(
        given, given, jit.array(dtype, 2, writable=True), index, index, real, real, borrows=True
    )
    def levinson(
        r: Any, p: Any, work: Any, start: int, stop: int, loading: float, limit: float
    ) -> bool:
        weights, lags, forward, backward, state = work[0], work[1], work[2], work[3], work[4]
        last, power = len(r) - 1, r[0].real * (1 + loading)
        if start == 0:
            for k in range(len(r)):
                lags[last - k] = r[k] / power
            weights[0] = p[0] / power
            forward[0] = backward[last] = state[0] = state[1] = 1
        error, trace = state[0].real, state[1].real
        for m in range(max(start, 1), stop):
            predicted, filtered, norm = _residuals(lags[last - m : last], forward, weights)
            reflection = predicted * (-1 / error)
            shrink = 1 - (reflection * reflection.conjugate()).real
            error *= shrink
            trace += norm / error
            if not (shrink > 0 and trace < limit):
                return False
            step = (p[m] / power - filtered) * (1 / error)
            _extend(forward, backward[last - m :], weights, reflection, step)
        state[0], state[1] = error, trace
        return bool(abs(weights[stop - 1]) < np.inf)

    return levinson

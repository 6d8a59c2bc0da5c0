"""Correlations at a few lags, and Levinson's recursion."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, machine, simd, target
from fastinfer._kernels.core.workspace import aligned_zeros, padded

LAG_GROUP = 4 if target.HAS_AVX512 else 2  # as many as keep their sums in registers
SPARE_LAGS = 3  # columns of scratch after the sums, for the lags that fill up the last group
_BLOCK = 1024  # numbers of each signal that are copied at a time, to stay in the L1 cache

# The rows of the state of Levinson's recursion.
LEVINSON_ROWS = 5
WEIGHTS, _REVERSED_R, _FORWARD, _BACKWARD, _SCALARS = range(LEVINSON_ROWS)


@jit.borrowing
def _correlate_group(x: np.ndarray, d: np.ndarray, start: int, stop: int, lag: int) -> Any:
    """Return, for `LAG_GROUP` lags from `lag` on, vectors that total the two correlations.

    Each unaligned load of x serves both the autocorrelation (a) and the cross-correlation (c).
    """
    a0 = a1 = a2 = a3 = c0 = c1 = c2 = c3 = simd.splat(0.0)
    for n in range(start, stop, simd.lanes(x)):
        sample, desired = simd.load(x, n), simd.load(d, n)
        past = simd.load(x, n - lag)
        a0, c0 = simd.fma(sample, past, a0), simd.fma(desired, past, c0)
        past = simd.load(x, n - lag - 1)
        a1, c1 = simd.fma(sample, past, a1), simd.fma(desired, past, c1)
        if LAG_GROUP > 2:
            past = simd.load(x, n - lag - 2)
            a2, c2 = simd.fma(sample, past, a2), simd.fma(desired, past, c2)
            past = simd.load(x, n - lag - 3)
            a3, c3 = simd.fma(sample, past, a3), simd.fma(desired, past, c3)
    return (a0, c0), (a1, c1), (a2, c2), (a3, c3)


@jit.borrowing
def _add_lag(products: Any, lag: int, interleaved: bool, sums: np.ndarray) -> None:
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
    """Return the kernel ``correlate(signal, target, start, stop, sums)``.

    `signal` x and `target` d have shape (samples,). Over start <= n < stop, it adds
    x[n] conj(x[n-k]) to ``sums[0, k]`` and d[n] conj(x[n-k]) to ``sums[1, k]``, and returns the
    sum of |d[n]|^2. `sums` has shape (2, lags + SPARE_LAGS), in double precision.
    """
    samples, index = jit.array(dtype), jit.scalar(np.intp)
    parts = 2 if dtype.kind == "c" else 1
    table = jit.array(np.promote_types(dtype, np.float64), 2, writable=True)

    @jit.kernel(samples, samples, index, index, table)
    def correlate(
        signal: np.ndarray, target: np.ndarray, start: int, stop: int, sums: np.ndarray
    ) -> float:
        # From here on, indices and lags count real numbers, of which a complex sample has two.
        x, d = machine.reals(signal, 0), machine.reals(target, 0)
        start, stop = parts * start, parts * stop
        totals = machine.reals(sums[0], 0), machine.reals(sums[1], 0)
        lags = parts * (sums.shape[1] - SPARE_LAGS)
        past = padded(lags + LAG_GROUP)  # the history that is copied before each block
        block = min(_BLOCK, padded(stop - start))
        inputs = aligned_zeros(past + block + 1, totals[0].dtype)
        targets = aligned_zeros(past + block, totals[0].dtype)
        energy = simd.splat(0.0)
        for first in range(start, stop, block):
            count = min(block, stop - first)
            for k in range(past):
                inputs[past - 1 - k] = x[first - 1 - k] if k < first else 0.0
            _copy_padded(x[first : first + count], inputs[past:])
            _copy_padded(d[first : first + count], targets[past:])
            for n in range(past, past + count, simd.lanes(inputs)):
                desired = simd.load(targets, n)
                energy = simd.fma(desired, desired, energy)
            for lag in range(1 - parts, lags, LAG_GROUP):
                group = _correlate_group(inputs, targets, past, past + count, lag)
                for k, (auto, cross) in enumerate(group):
                    if k < LAG_GROUP:
                        _add_lag(auto, lag + k, parts == 2, totals[0])
                        _add_lag(cross, lag + k, parts == 2, totals[1])
        return simd.total(energy)

    return correlate


@jit.borrowing
def _copy_padded(source: np.ndarray, target: np.ndarray) -> None:
    for n in range(len(source)):
        target[n] = source[n]
    for n in range(len(source), len(target)):
        target[n] = 0.0


@jit.reduction
def _inner_products(
    lags: np.ndarray, forward: np.ndarray, weights: np.ndarray
) -> tuple[Any, Any, float]:
    """Return lags . forward, lags . weights and |forward|^2, over the length of `lags`."""
    prediction_residual = filter_output = lags.dtype.type(0)
    norm = 0.0
    for j in range(len(lags)):
        prediction_residual += lags[j] * forward[j]
        filter_output += lags[j] * weights[j]
        norm += forward[j].real * forward[j].real + forward[j].imag * forward[j].imag
    return prediction_residual, filter_output, norm


@jit.reduction
def _raise_order(
    forward: np.ndarray,
    backward: np.ndarray,
    weights: np.ndarray,
    reflection: complex,
    step: complex,
) -> None:
    """Apply the lattice update to both predictors, and add the backward one to the weights."""
    for j in range(len(backward)):
        a, b = forward[j], backward[j]
        forward[j] = a + reflection * b
        backward[j] = b = b + reflection.conjugate() * a
        weights[j] += step * b


@functools.cache
def levinson(dtype: np.dtype[Any]) -> Callable[..., bool]:
    """Return the kernel ``levinson(r, p, state, start, stop, loading, max_inverse_trace)``.

    It takes Levinson's recursion (Golub and Van Loan, "Matrix Computations", section 4.7) for
    (R + loading r[0] I) w = p through the orders start <= m < stop. `r` and `p` have shape
    (taps,), with r[0] > 0; the system is scaled to a unit diagonal.

    `state`, of shape (LEVINSON_ROWS, taps + 1), starts as zeros. Its backward predictor is aligned
    to the right, so that it never has to shift. Its scalars are the prediction error, and the sum
    of |predictor|^2 / error over the orders, which is the trace of the matrix's inverse.

    The kernel returns False as soon as that trace reaches `max_inverse_trace`, or the matrix proves
    not to be positive definite, or a weight is not finite.
    """
    given, index, real = jit.array(dtype), jit.scalar(np.intp), jit.scalar(np.float64)

    @jit.kernel(
        given, given, jit.array(dtype, 2, writable=True), index, index, real, real, borrows=True
    )
    def levinson(
        r: np.ndarray,
        p: np.ndarray,
        state: np.ndarray,
        start: int,
        stop: int,
        loading: float,
        max_inverse_trace: float,
    ) -> bool:
        weights, lags, scalars = state[WEIGHTS], state[_REVERSED_R], state[_SCALARS]
        forward, backward = state[_FORWARD], state[_BACKWARD]
        last, power = len(r) - 1, r[0].real * (1 + loading)
        if start == 0:
            for k in range(len(r)):
                lags[last - k] = r[k] / power
            weights[0] = p[0] / power
            forward[0] = backward[last] = scalars[0] = scalars[1] = 1
        error, trace = scalars[0].real, scalars[1].real
        for m in range(max(start, 1), stop):
            prediction_residual, filter_output, norm = _inner_products(
                lags[last - m : last], forward, weights
            )
            reflection = prediction_residual * (-1 / error)
            error_ratio = 1 - (reflection * reflection.conjugate()).real
            error *= error_ratio
            trace += norm / error
            if not (error_ratio > 0 and trace < max_inverse_trace):
                return False
            step = (p[m] / power - filter_output) * (1 / error)
            _raise_order(forward, backward[last - m :], weights, reflection, step)
        scalars[0], scalars[1] = error, trace
        return bool(abs(weights[stop - 1]) < np.inf)

    return levinson

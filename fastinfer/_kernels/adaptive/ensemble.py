"""What surrounds the filters in an ensemble: their signals, the moments of their errors, theory.

Signals are (samples, runs), so a vector holds neighbouring runs.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels import jit
from fastinfer._kernels.adaptive.items import (
    fetch,
    multiply_add,
    parts,
    power,
    repeat,
    zeros,
)
from fastinfer._kernels.machine import reals
from fastinfer._kernels.random import draw_gaussians
from fastinfer._kernels.simd import convert, fma, iota, load_like, select, store, total

LANES = 32  # a row of the signals is a whole number of these
_INDEX, _REAL = jit.scalar(np.int64), jit.scalar(np.float64)


@functools.cache
def white_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Compile the source of white Gaussian input and noise, of the real `dtype`."""
    block, real = jit.array(dtype, 2, writable=True), dtype.type

    @jit.kernel(jit.scalar(np.uint64), _INDEX, _INDEX, _REAL, _REAL, block, block)
    def white(
        key: Any, column: int, time: int, x_rms: float, noise_rms: float, x: Any, noise: Any
    ) -> None:
        """Fill an even number of rows, from an even `time` on. A draw depends only on its place."""
        rows, row = x.shape
        for n in range(0, rows, 2):
            for k in range(0, row, LANES):
                counter = iota(np.uint64, LANES) + np.uint64(column + k)
                a, b, c, d = draw_gaussians(key, counter, (time + n) >> 1, 0)
                store(x, n * row + k, convert(a, real) * x_rms)
                store(x, (n + 1) * row + k, convert(b, real) * x_rms)
                store(noise, n * row + k, convert(c, real) * noise_rms)
                store(noise, (n + 1) * row + k, convert(d, real) * noise_rms)

    return white


@functools.cache
def color_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Compile an in-place `lfilter` along axis 0, in transposed form and double precision."""
    wide, real = jit.array(np.float64, 2, writable=True), dtype.type

    @jit.kernel(wide, wide, jit.array(dtype, 2, writable=True))
    def color(coefficients: Any, memory: Any, x: Any) -> None:
        """`coefficients` is (b, a) with a[0] = 1. `memory` has as many rows, the last one zero."""
        (rows, row), like = x.shape, zeros(x, LANES)
        for n in range(rows):
            for k in range(0, row, LANES):
                value = convert(load_like(like, x, n * row + k), np.float64)
                result = fma(value, coefficients[0, 0], load_like(like, memory, k))
                store(x, n * row + k, convert(result, real))
                for i in range(1, len(memory)):
                    carried = fma(value, coefficients[0, i], load_like(like, memory, i * row + k))
                    store(memory, (i - 1) * row + k, fma(result, -coefficients[1, i], carried))

    return color


@functools.cache
def respond_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Compile the unknown system."""

    @jit.kernel(
        jit.array(dtype, 2), _INDEX, _INDEX, jit.array(dtype, 2), jit.array(dtype, 2, writable=True)
    )
    def respond(system: Any, time: int, samples: int, x_in: Any, d_out: Any) -> None:
        """Add the system's output to d. Its rows share `samples`; x starts with its delay line."""
        zero, taps, x, d = zeros(system, LANES), system.shape[1], reals(x_in, 0), reals(d_out, 0)
        row = d_out.shape[1] * parts(zero)
        for n in range(len(d_out)):
            which = min(max(time + n, 0) * len(system) // samples, len(system) - 1)
            h = reals(system, which * taps * parts(zero))
            for k in range(0, row, LANES):
                a, b = fetch(zero, d, n * row + k), zero
                for lag in range(taps):
                    past = fetch(zero, x, (n + taps - 1 - lag) * row + k)
                    a, b = b, multiply_add(repeat(zero, h, lag * parts(zero)), past, a)
                store(d, n * row + k, a + b)

    return respond


@functools.cache
def moments_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Compile the sums over runs of |e|^2 and |e|^4."""
    wide = jit.array(np.float64, writable=True)

    @jit.kernel(jit.array(dtype, 2), wide, wide, jit.array(np.float64, 2, writable=True))
    def moments(e_in: Any, share: Any, worst: Any, sums: Any) -> None:
        """Add to `sums`, which is (samples, 2), and keep each run's greatest |e|^2 in `worst`.

        `share` scales |e|^2, or leaves a run out by 0. It and `worst` have an entry for each part.
        """
        like, e, row = zeros(e_in, LANES), reals(e_in, 0), len(share)
        for n in range(len(e_in)):
            squares, fourths = zeros(share, LANES), zeros(share, LANES)
            for k in range(0, row, LANES):
                square = convert(power(fetch(like, e, n * row + k)), np.float64)
                before, weight = load_like(like, worst, k), load_like(like, share, k)
                store(worst, k, select(square <= before, before, square))  # keeps a last NaN
                square = select(weight > 0, square * weight, 0)
                squares, fourths = squares + square, fma(square, square, fourths)
            sums[n, 0] += total(squares) / parts(like)
            sums[n, 1] += total(fourths) / parts(like)

    return moments


@functools.cache
def theory_kernel() -> Callable[..., None]:
    """Compile the mean-square recursion of LMS, for Gaussian windows taken as independent."""
    real, mean = jit.array(np.float64, writable=True), jit.array(np.complex128, writable=True)

    @jit.kernel(
        real, jit.array(np.complex128, 2), real, jit.array(np.int64), real, mean, real, real
    )
    def theory(
        eigenvalues: Any,
        optimum: Any,
        floor: Any,
        rows: Any,
        numbers: Any,
        mean: Any,
        variance: Any,
        mse: Any,
    ) -> None:
        """Make one update for each entry of `rows`, which picks an `optimum` and its `floor`.

        In the input's eigenvectors each weight's `mean` and `variance` couple only through the
        error power. `numbers` is step, 1 - leakage, block, and 1 for real or 0 for complex signals.
        """
        step, keep, block, kurtosis = numbers[0], numbers[1], numbers[2], numbers[3]
        for n, row in enumerate(rows):
            error = floor[row]
            for i, value in enumerate(eigenvalues):
                offset = optimum[row, i] - mean[i]
                error += value * (variance[i] + offset.real**2 + offset.imag**2)
            mse[n] = error
            for i, value in enumerate(eigenvalues):
                offset = optimum[row, i] - mean[i]
                own = value * (variance[i] + offset.real**2 + offset.imag**2)
                noise = step * step / block * value * (error + kurtosis * own)
                variance[i] = (keep - step * value) ** 2 * variance[i] + noise
                mean[i] = keep * mean[i] + step * value * offset

    return theory

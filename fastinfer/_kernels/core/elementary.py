"""exp and log without branches or library calls, on vectors or scalars of either precision.

Each is good to a few units in the last place and keeps the dtype of its argument.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba.extending import overload

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import INLINE_OPTIONS, inline, specialised
from fastinfer._kernels.core.simd import Lanes, fma
from fastinfer._kernels.core.vector import Vector

F = TypeVar("F", bound=Callable[..., Any])

_LN2 = math.log(2)
_LN2_HIGH = 0.693359375  # so few bits that its product with an exponent is exact
_LN2_LOW = -2.1219444005469057e-4
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(14))


def _compiled_by(make: Callable[[Any], Callable[[Lanes], Lanes]]) -> Callable[[F], F]:
    """Compile calls with the vector code that `make` returns for a dtype; a scalar is one lane."""

    def register(func: F) -> F:
        @overload(func, jit_options=INLINE_OPTIONS, strict=False)
        def _form(x: Any) -> Any:
            if isinstance(x, Vector):
                return specialised(make(getattr(np, x.dtype.name)))

            def one_lane(x: Any) -> Any:
                return simd.lane(func(simd.splat_like(simd.iota(np.int32, 1), x)), 0)

            one_lane.__qualname__ = f"{func.__name__}_of_scalar"
            return one_lane

        return func

    return register


def _layout(real: Any) -> tuple[Any, int, int]:
    """Return the integer type of the same width, the mantissa's bits and the exponent's bias."""
    info = np.finfo(real)
    return getattr(np, f"int{info.bits}"), info.nmant, info.maxexp - 1


@inline
def _cubic(first: int, r: Lanes, r2: Lanes) -> Lanes:
    c = _EXP_SERIES
    return fma(fma(r, c[first + 3], c[first + 2]), r2, fma(r, c[first + 1], c[first]))


def _make_exp(real: Any) -> Callable[[Lanes], Lanes]:
    whole, bits, bias = _layout(real)
    rounder = 1.5 * 2.0**bits + bias  # adding it leaves a biased, rounded exponent in the low bits
    double = real is np.float64
    lowest, highest = (-708.0, 709.0) if double else (-87.0, 88.0)

    def exp_(x: Lanes) -> Lanes:
        # exp(x) = 2^n exp(r) with |r| <= ln(2) / 2. Estrin's scheme keeps the latency short.
        held = simd.minimum(highest, simd.maximum(lowest, x))
        shifted = fma(held, 1 / _LN2, rounder)
        n = shifted - rounder
        r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, held))
        r2 = r * r
        r4 = r2 * r2
        series = fma(_cubic(4, r, r2), r4, _cubic(0, r, r2))
        if double:
            tail = fma(fma(r, _EXP_SERIES[13], _EXP_SERIES[12]), r4, _cubic(8, r, r2))
            series = fma(tail, r4 * r4, series)
        power = simd.reinterpret(simd.reinterpret(shifted, whole) << bits, real)
        return series * simd.select(x < lowest, 0, simd.select(x > highest, math.inf, power))

    return exp_


def _make_log(real: Any) -> Callable[[Lanes], Lanes]:
    whole, bits, _ = _layout(real)
    root_half = int(real(math.sqrt(0.5)).view(whole))
    terms = 10 if real is np.float64 else 5

    def log_(x: Lanes) -> Lanes:
        # x = 2^n m with m within a factor sqrt(2) of 1, and ln(m) = 2 atanh((m - 1) / (m + 1)).
        raw = simd.reinterpret(x, whole)
        n = (raw - root_half) >> bits
        m = simd.reinterpret(raw - (n << bits), real)
        s = (m - 1) / (m + 1)
        s2 = s * s
        series = simd.splat_like(x, real(2 / (2 * terms - 1)))
        for k in range(terms - 2, -1, -1):
            series = fma(series, s2, 2 / (2 * k + 1))
        return fma(simd.convert(simd.convert(n, np.int32), real), _LN2, s * series)

    return log_


@_compiled_by(_make_exp)
def exp(x: Lanes) -> Lanes:
    """Return e^x: 0 below -708 (-87 in float32), inf above 709 (88), and NaN for NaN."""
    return np.exp(x)


@_compiled_by(_make_log)
def log(x: Lanes) -> Lanes:
    """Return ln x, for a positive, finite x that is not subnormal. Others give garbage."""
    return np.log(x)


def _make_log1p(_: Any) -> Callable[[Lanes], Lanes]:
    def log1p_(x: Lanes) -> Lanes:
        rounded = x + 1
        return log(rounded) + (x - (rounded - 1)) / rounded

    return log1p_


@_compiled_by(_make_log1p)
def log1p(x: Lanes) -> Lanes:
    """Return ln(1 + x) for a finite x > -1, keeping the digits of a tiny x."""
    return np.log1p(x)

"""Minimise a quadratic plus a penalty of `above` x for x > 0 and of -`below` x for x < 0.

`hessian` is (n, n) with a unit diagonal, and the rest are (n,). `slope` is the quadratic's gradient
at `x`, and both are updated in place. `below` equals `above`, or is infinite to keep x >= 0.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, simd

_OUT = jit.array(np.float64, writable=True)
_DOUBLES = jit.array(np.float64)
_PROBLEM = jit.array(np.float64, 2), _DOUBLES, _DOUBLES, _OUT, _OUT
_LIMITS = jit.scalar(np.float64), jit.scalar(np.int64)
_LEAST_PIVOT = 1e-14


@jit.inline
def _dot(a: Any, first: int, b: Any, at: int, count: int) -> Any:
    sums = simd.splat(0.0)
    for j in range(0, count, simd.lanes(a)):
        x = simd.load_partial(a, first + j, count - j)
        sums = simd.fma(x, simd.load_partial(b, at + j, count - j), sums)
    return simd.total(sums)


@jit.inline
def _add_scaled(target: Any, first: int, source: Any, at: int, count: int, factor: float) -> None:
    for j in range(0, count, simd.lanes(target)):
        more = simd.load_partial(source, at + j, count - j)
        total = simd.fma(more, factor, simd.load_partial(target, first + j, count - j))
        simd.store_partial(target, first + j, count - j, total)


@jit.inline
def _move(hessian: Any, x: Any, slope: Any, i: int, value: float) -> None:
    _add_scaled(slope, 0, hessian, i * len(x), len(x), value - x[i])
    x[i] = value


@functools.cache
def coordinate_descent() -> Callable[..., bool]:
    """Return the kernel that sweeps until no coordinate moves by more than `enough`, if it can."""

    @jit.kernel(*_PROBLEM, *_LIMITS)
    def sweep(
        hessian: Any, above: Any, below: Any, x: Any, slope: Any, enough: float, sweeps: int
    ) -> bool:
        for _ in range(sweeps):
            largest = 0.0
            for i in range(len(x)):
                free = x[i] - slope[i]
                best = free - min(max(free, -below[i]), above[i])
                if best != x[i]:
                    largest = max(largest, abs(best - x[i]))
                    _move(hessian, x, slope, i, best)
            if largest <= enough:
                return True
        return False

    return sweep


@jit.inline
def _forward(R: Any, count: int, v: Any) -> None:
    """Solve R' u = v in place."""
    for i in range(count):
        v[i] /= R[i, i]
        _add_scaled(v, i + 1, R, i * len(R) + i + 1, count - i - 1, -v[i])


@jit.inline
def _backward(R: Any, count: int, v: Any) -> None:
    """Solve R u = v in place."""
    for i in range(count - 1, -1, -1):
        v[i] = (v[i] - _dot(R, i * len(R) + i + 1, v, i + 1, count - i - 1)) / R[i, i]


@jit.inline
def _drop_column(R: Any, count: int, k: int) -> None:
    """Close the gap, and rotate pairs of rows to make the factor triangular again."""
    n = len(R)
    for i in range(count):
        for j in range(max(k, i - 1), count - 1, simd.lanes(R)):
            rest = count - 1 - j
            simd.store_partial(R, i * n + j, rest, simd.load_partial(R, i * n + j + 1, rest))
    for i in range(k, count - 1):
        length = math.hypot(R[i, i], R[i + 1, i])
        cos, sin = R[i, i] / length, R[i + 1, i] / length
        for j in range(i, count - 1, simd.lanes(R)):
            at, rest = i * n + j, count - 1 - j
            a, b = simd.load_partial(R, at, rest), simd.load_partial(R, at + n, rest)
            simd.store_partial(R, at, rest, a * cos + b * sin)
            simd.store_partial(R, at + n, rest, b * cos - a * sin)


@functools.cache
def active_set() -> Callable[..., int]:
    """Return the kernel that makes up to `changes` changes to the set of free coordinates.

    The first `count` of `free` are free, `signs` holds their signs, and `R` is the Cholesky factor
    of their Hessian. They take a Newton step as far as the signs hold; one that reaches zero is
    dropped, and otherwise the worst KKT violator joins. It returns the count, or -1 once done.
    """
    state = jit.array(np.float64, 2, writable=True), jit.array(np.int64, writable=True), _OUT

    @jit.kernel(*_PROBLEM, *state, jit.scalar(np.int64), *_LIMITS)
    def pivot(
        hessian: Any,
        above: Any,
        below: Any,
        x: Any,
        slope: Any,
        R: Any,
        free: Any,
        signs: Any,
        count: int,
        enough: float,
        changes: int,
    ) -> int:
        step = np.empty(len(x))
        for _ in range(changes):
            for k in range(count):
                step[k] = -slope[free[k]] - above[free[k]] * signs[free[k]]
            _forward(R, count, step)
            _backward(R, count, step)
            reach, blocked = 1.0, -1
            for k in range(count):
                i = free[k]
                if below[i] > 0 and (x[i] + reach * step[k]) * signs[i] < 0:
                    reach, blocked = -x[i] / step[k], k
            if reach == 0 and blocked == count - 1:  # only rounding turns a newcomer back
                return -1
            for k in range(count):
                value = 0.0 if k == blocked else x[free[k]] + reach * step[k]
                _move(hessian, x, slope, free[k], value)
            if blocked >= 0:
                signs[free[blocked]] = 0
                _drop_column(R, count, blocked)
                count -= 1
                for k in range(blocked, count):
                    free[k] = free[k + 1]
                continue
            entering, excess = -1, enough
            for i in range(len(x)):
                violation = max(-slope[i] - above[i], slope[i] - below[i])
                if signs[i] == 0 and violation > excess:
                    entering, excess = i, violation
            if entering < 0:
                return -1
            for k in range(count):
                step[k] = hessian[entering, free[k]]
            _forward(R, count, step)
            rest = hessian[entering, entering]
            for k in range(count):
                R[k, count] = step[k]
                rest -= step[k] * step[k]
            R[count, count] = math.sqrt(max(rest, _LEAST_PIVOT))
            free[count], signs[entering] = entering, -math.copysign(1.0, slope[entering])
            count += 1
        return count

    return pivot

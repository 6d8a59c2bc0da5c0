"""Sums of -ln P, for log loss and entropy, with every probability and label checked on the way.

Each kernel returns NaN or False if a check fails; the caller then finds and names the cause.
A table is read with a row in each lane, unless its rows are `long` and contiguous.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, simd, tables
from fastinfer._kernels.core.elementary import log, log1p
from fastinfer._kernels.core.simd import Lanes, select
from fastinfer._kernels.core.tables import LANES

_LIFT = 2.0**60
_LOG_LIFT = 60 * math.log(2)
_TERMS = 4096  # added up at a time, so that rounding does not build up along a long row
_AHEAD = 64  # rows of a transposed table that are fetched early
_DOUBLE = jit.scalar(np.float64)


@jit.inline
def _surprise(p: Lanes) -> Lanes:
    """Return -ln p for any p >= 0, subnormal or zero too."""
    tiny = p < 1e-300
    if not simd.any_lane(tiny):
        return 0 - log(p)
    value = select(tiny, _LOG_LIFT, 0.0) - log(select(tiny, p * _LIFT, p))
    return select(p == 0, math.inf, value)


@jit.borrowing
def _weighted(losses: Lanes, weights: Any, largest: float, n: int, count: int, sums: Any) -> Any:
    """Add those of the losses from row n on that exist, and their weights, to the two sums."""
    given = tables.run(weights, n) if len(weights) else simd.splat(1.0)
    counted = tables.first(count - n) & (given > 0)
    shares = select(counted, given / largest if len(weights) else given, 0.0)
    terms = select(losses < math.inf, losses * shares, losses)  # even if a share underflows
    return sums[0] + select(counted, terms, 0.0), sums[1] + shares


@functools.cache
def binary(dtype: np.dtype[Any]) -> Callable[..., float]:
    """Return the kernel for the mean loss of labels 0 or 1, given the probabilities of 1.

    The weights may be empty; if not, they must be valid, and come with their largest.
    """

    @jit.kernel(jit.array(np.intp), jit.array(dtype), jit.array(np.float64), _DOUBLE, borrows=True)
    def binary_loss(labels: Any, probabilities: Any, weights: Any, largest: float) -> float:
        sums, valid = (simd.splat(0.0), simd.splat(0.0)), tables.first(LANES)
        for n in range(0, len(labels), LANES):
            y, p = tables.run(labels, n), tables.run(probabilities, n)
            valid &= (p >= 0) & (p <= 1) & (y >= 0) & (y <= 1)
            rest = 1 - p
            # Adding what the rounding of 1 - p dropped keeps the digits of a tiny loss.
            losses = _surprise(select(y == 0, rest, p)) + select(y == 0, p - (1 - rest), 0)
            sums = _weighted(losses, weights, largest, n, len(labels), sums)
        return math.nan if simd.any_lane(~valid) else simd.total(sums[0]) / simd.total(sums[1])

    return binary_loss


@jit.borrowing
def _column(p: Any, transposed: bool, n: int, k: int) -> Lanes:
    if transposed:
        simd.prefetch(p, k * p.shape[1] + n + _AHEAD)
    return tables.variable(p, transposed, n, k)


@functools.cache
def categorical(dtype: np.dtype[Any], transposed: bool, long: bool) -> Callable[..., float]:
    """Return a kernel like `binary` for labels that number the columns of a table."""
    arrays = jit.array(np.intp), jit.array(dtype, 2), jit.array(np.float64)

    @jit.kernel(*arrays, _DOUBLE, _DOUBLE, borrows=True)
    def categorical_loss(labels: Any, p: Any, weights: Any, largest: float, slack: float) -> float:
        count, classes = tables.shape(p, transposed)
        sums, lowest = (simd.splat(0.0), simd.splat(0.0)), simd.splat(0.0)
        for n in range(0, count, LANES):
            rows = simd.minimum(simd.iota(np.intp, LANES) + n, count - 1)
            y = simd.load(labels, n) if n + LANES <= count else simd.gather(labels, rows)
            mass = simd.splat(0.0)
            if long:
                for i in range(min(LANES, count - n)):
                    row = simd.splat(0.0)
                    for k in range(0, classes, LANES):
                        x = select(
                            tables.first(classes - k), tables.run(p, (n + i) * classes + k), 0
                        )
                        row, lowest = row + x, simd.minimum(x, lowest)
                    mass = select(tables.first(i), mass, simd.total(row))
            else:
                for k in range(classes):
                    x = _column(p, transposed, n, k)
                    mass, lowest = mass + x, simd.minimum(x, lowest)
            valid = (abs(mass - 1) <= slack) & (y >= 0) & (y < classes)
            if simd.any_lane(~valid & tables.first(count - n)):
                return math.nan
            chosen = simd.gather(p, y * count + rows if transposed else rows * classes + y)
            losses = _surprise(simd.minimum(simd.convert(chosen, np.float64), 1.0))
            sums = _weighted(losses, weights, largest, n, count, sums)
        return math.nan if simd.any_lane(lowest < 0) else simd.total(sums[0]) / simd.total(sums[1])

    return categorical_loss


@jit.inline
def _divergence(p: Lanes, q: Lanes) -> Lanes:
    """Return p ln(p / q) - (p - q). The gaps sum to zero, and no such term cancels another."""
    gap = p - q
    excess = simd.maximum(gap / abs(q), 2.0**-53 - 1)
    logs = log1p(excess)
    huge = excess > 1e300
    if simd.any_lane(huge):
        logs = select(huge, _surprise(q) - _surprise(p), logs)
    return simd.fma(p, logs, -gap)


@jit.borrowing
def _outcomes(p: Any, transposed: bool, long: bool, n: int, k: int) -> Lanes:
    """Return probabilities from outcome k of row n on. A table of one row stands for all."""
    count, width = tables.shape(p, transposed)
    if long:
        x = tables.run(p, min(n, count - 1) * width + k)
        return x if k + LANES <= width else select(tables.first(width - k), x, 0.0)
    return _column(p, transposed, n, k) if count > 1 else simd.splat(simd.lane(tables.run(p, k), 0))


@functools.cache
def entropies(kind: str, transposed: bool, long: bool) -> Callable[..., bool]:
    """Return the kernel for each row's "entropy", "cross" entropy or "divergence", over `unit`.

    Rows are taken as if divided by their sums, which must be within 1e-6 of 1.
    """
    table, paired, divergence = jit.array(np.float64, 2), kind != "entropy", kind == "divergence"

    @jit.kernel(table, table, _DOUBLE, jit.array(np.float64, writable=True), borrows=True)
    def entropies(P: Any, Q: Any, unit: float, out: Any) -> bool:
        width, zero = tables.shape(P, transposed)[1], simd.splat(0.0)
        lowest = zero
        for n in range(0, len(out), 1 if long else LANES):
            total = p_mass = q_mass = zero
            for first in range(0, width, _TERMS):
                terms = p_part = q_part = zero
                for k in range(first, min(first + _TERMS, width), LANES if long else 1):
                    p = _outcomes(P, transposed, long, n, k)
                    q = _outcomes(Q, transposed, long, n, k) if paired else p
                    if divergence:
                        terms += _divergence(p, q)
                    else:
                        terms = simd.fma(p, _surprise(select(p > 0, q, 1.0)), terms)
                    p_part, q_part = p_part + p, q_part + q
                    lowest = simd.minimum(simd.minimum(p, q), lowest)
                total, p_mass, q_mass = total + terms, p_mass + p_part, q_mass + q_part
            if long:
                total = simd.splat(simd.total(total))
                p_mass, q_mass = simd.splat(simd.total(p_mass)), simd.splat(simd.total(q_mass))
            count = 1 if long else len(out) - n
            valid = (abs(p_mass - 1) <= 1e-6) & (abs(q_mass - 1) <= 1e-6)
            if simd.any_lane(~valid & tables.first(count)):
                return False
            # Dividing by the sums adds ln(1 + x), less x for a divergence, and x is tiny.
            x = (q_mass - p_mass) / p_mass if divergence else q_mass - 1
            nats = total / p_mass + x * x * (x * (1 / 3) - 0.5) + (zero if divergence else x)
            simd.store_partial(out, n, count, simd.maximum(nats, 0.0) / unit)
        return not simd.any_lane(lowest < 0)

    return entropies

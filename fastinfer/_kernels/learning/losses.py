"""The losses, each written once for a scalar (a step of SGD) and a vector (a block of rows).

A loss reads a table from `at` on: a score for each output, each `lanes` wide, and the goals in the
same form from ``goals_at(outputs, lanes)`` further on. It replaces the scores with the slopes of
the loss, and returns the loss and its curvature, averaged over the outputs. A class's goal is 1
for its own rows and 0 for the others.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.elementary import exp, log1p
from fastinfer._kernels.core.jit import inline, specialised
from fastinfer._kernels.core.simd import Lanes
from fastinfer._kernels.core.workspace import padded

QUICK_RANGE = 120
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)  # these widen nothing


@inline
def _squared(score: Lanes, goal: Lanes, _: Any) -> tuple[Lanes, Lanes, Lanes]:
    error = score - goal
    return _HALF * error * error, error, error * _ZERO + _ONE


@inline
def _softplus(x: Lanes, sign: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return ln(1 + e^(sign x)), its slope and its curvature, without overflow."""
    z, small = sign * x, exp(-abs(x))
    slope = simd.select(z > _ZERO, sign, sign * small) / (_ONE + small)
    value = simd.maximum(_ZERO, z) + log1p(small)
    return value, slope, small / ((_ONE + small) * (_ONE + small))


@inline
def _logistic(score: Lanes, goal: Lanes, _: Any) -> tuple[Lanes, Lanes, Lanes]:
    return _softplus(score, _ONE - goal - goal)


def quick_sigmoid(real: Any) -> Callable[..., Any]:
    """Make the function top / (1 + 2^t) of scalars, for |t| < `QUICK_RANGE`, with a short latency.

    With t = n + r, 2^r is Pade's P(r) / P(-r), good to the last digit, so one division serves both.
    """
    info = np.finfo(real)
    bits, whole, m = info.nmant, getattr(np, f"int{info.bits}"), 6 if real is np.float64 else 3
    rounder = real(1.5 * 2.0**bits + info.maxexp - 1)  # as in `exp`
    c = tuple(real(math.comb(m, k) / math.perm(2 * m, k) * math.log(2) ** k) for k in range(7))

    def sigmoid(top: Any, t: Any) -> Any:
        x = simd.splat_like(simd.iota(np.int32, 1), t)
        shifted = x + rounder
        r = x - (shifted - rounder)
        r2 = r * r
        above = simd.fma(simd.fma(r, c[3], c[2]), r2, simd.fma(r, c[1], c[0]))
        below = simd.fma(simd.fma(r, -c[3], c[2]), r2, simd.fma(r, -c[1], c[0]))
        if m > 3:
            above = simd.fma(simd.fma(r2, c[6], simd.fma(r, c[5], c[4])), r2 * r2, above)
            below = simd.fma(simd.fma(r2, c[6], simd.fma(r, -c[5], c[4])), r2 * r2, below)
        power = simd.reinterpret(simd.reinterpret(shifted, whole) << bits, real)
        return simd.lane(below * top / simd.fma(power, above, below), 0)

    return inline(specialised(sigmoid))


@inline
def _smooth_hinge(score: Lanes, goal: Lanes, width: Any) -> tuple[Lanes, Lanes, Lanes]:
    """The hinge with its corner rounded over `width`, so that it has a curvature."""
    sign = _ONE - goal - goal
    value, slope, curvature = _softplus((sign + score) / width, sign)
    return value * width, slope, curvature / width


@inline
def _ramp(score: Lanes, goal: Lanes, margin: Any) -> tuple[Lanes, Lanes, Lanes]:
    sign = _ONE - goal - goal
    shortfall = margin + sign * score
    slope = simd.select(shortfall >= _ZERO, sign, _ZERO)
    return simd.maximum(_ZERO, shortfall), slope, slope * _ZERO


@inline
def _hinge(score: Lanes, goal: Lanes, _: Any) -> tuple[Lanes, Lanes, Lanes]:
    return _ramp(score, goal, _ONE)


@inline
def _perceptron(score: Lanes, goal: Lanes, _: Any) -> tuple[Lanes, Lanes, Lanes]:
    return _ramp(score, goal, _ZERO)


@inline
def goals_at(outputs: int, lanes: int) -> int:
    return padded(outputs * lanes)


def _summed(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Make the loss that applies `rule` to each output on its own."""

    def loss(zero: Lanes, lanes: int, table: Any, at: int, outputs: int, width: Any) -> Any:
        value = curvature = zero
        for c in range(outputs):
            place = np.uint64(at + c * lanes)
            goal = simd.load_like(zero, table, place + np.uint64(goals_at(outputs, lanes)))
            term, slope, bend = rule(simd.load_like(zero, table, place), goal, width)
            simd.store(table, place, slope)
            value, curvature = value + term, curvature + bend
        return value, curvature / np.float32(outputs)

    return inline(specialised(loss))


@inline
def _entry(zero: Lanes, table: Any, place: int, goals: int) -> tuple[Lanes, Lanes]:
    goal = simd.load_like(zero, table, np.uint64(place + goals))
    return simd.load_like(zero, table, np.uint64(place)), goal


@inline
def _softmax(zero: Lanes, lanes: int, table: Any, at: int, outputs: int, _: Any) -> Any:
    goals = goals_at(outputs, lanes)
    top, own = _entry(zero, table, at, goals)[0], zero
    for c in range(outputs):
        score, goal = _entry(zero, table, at + c * lanes, goals)
        top, own = simd.maximum(top, score), own + score * goal
    for j in range(0, outputs * lanes, simd.lanes(table)):  # across the classes, for a single row
        simd.store(table, at + j, exp(simd.load(table, at + j) - top))
    # The rivals are summed apart from the row's own class, so that a tiny loss keeps its digits.
    rivals = mine = pairs = zero
    for c in range(outputs):
        power, goal = _entry(zero, table, at + c * lanes, goals)
        pairs += power * (rivals + mine)
        rivals, mine = rivals + power * (_ONE - goal), mine + power * goal
    share = _ONE / (rivals + mine)
    for c in range(outputs):
        power, goal = _entry(zero, table, at + c * lanes, goals)
        slope = (power * (_ONE - goal) - rivals * goal) * share
        simd.store(table, np.uint64(at + c * lanes), slope)
    value = top - own + log1p(rivals + (mine - _ONE))
    return value, (pairs + pairs) * share * share / np.float32(outputs - 1)


RULES = {  # (score, goal, width) -> (loss, slope, curvature)
    "squared_error": _squared,
    "log_loss": _logistic,
    "hinge": _hinge,
    "smooth_hinge": _smooth_hinge,
    "perceptron": _perceptron,
}
LOSSES = {name: _summed(rule) for name, rule in RULES.items()} | {"softmax": _softmax}


@inline
def goal_of(y: Any, row: Any, output: int, outputs: int, labelled: bool) -> float:
    """Return the goal of an output, from targets or class indices. A lone output is class 1."""
    if labelled:
        return np.float64(y[np.uint64(row)] == output + (outputs == 1))
    return y[np.uint64(row * outputs + output)]

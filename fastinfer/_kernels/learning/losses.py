"""The losses, each written once for a scalar (a step of SGD) and a vector (a block of rows).

A loss reads a table that holds, for each output, `BLOCK` scores and then `BLOCK` goals. It
replaces the scores from column `at` on with the slopes of the loss, and returns the loss and its
curvature, averaged over the outputs. A class's goal is 1 for its own rows and 0 for the others.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels import simd
from fastinfer._kernels.elementary import exp, log1p
from fastinfer._kernels.jit import inline, specialised
from fastinfer._kernels.simd import Lanes

BLOCK = 16
STRIDE = 2 * BLOCK
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)  # these widen nothing


@inline
def _squared(score: Lanes, goal: Lanes, _: Any) -> tuple[Lanes, Lanes, Lanes]:
    error = score - goal
    return _HALF * error * error, error, error * _ZERO + _ONE


@inline
def _softplus(z: Lanes, sign: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return ln(1 + e^z), `sign` times its slope, and its curvature, without overflow."""
    small = exp(-abs(z))
    slope = simd.select(z > _ZERO, sign, sign * small) / (_ONE + small)
    value = simd.maximum(_ZERO, z) + log1p(small)
    return value, slope, small / ((_ONE + small) * (_ONE + small))


@inline
def _logistic(score: Lanes, goal: Lanes, _: Any) -> tuple[Lanes, Lanes, Lanes]:
    sign = _ONE - goal - goal
    return _softplus(sign * score, sign)


@inline
def _smooth_hinge(score: Lanes, goal: Lanes, width: Any) -> tuple[Lanes, Lanes, Lanes]:
    """The hinge with its corner rounded over `width`, so that it has a curvature."""
    sign = _ONE - goal - goal
    value, slope, curvature = _softplus((_ONE + sign * score) / width, sign)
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


def _summed(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Make the loss that applies `rule` to each output on its own."""

    def loss(zero: Lanes, table: Any, at: int, outputs: int, width: Any) -> tuple[Lanes, Lanes]:
        value = curvature = zero
        for c in range(outputs):
            place = at + c * STRIDE
            score = simd.load_like(zero, table, place)
            term, slope, bend = rule(score, simd.load_like(zero, table, place + BLOCK), width)
            simd.store(table, place, slope)
            value, curvature = value + term, curvature + bend
        return value, curvature / np.float32(outputs)

    return inline(specialised(loss))


@inline
def _softmax(zero: Lanes, table: Any, at: int, outputs: int, _: Any) -> tuple[Lanes, Lanes]:
    top, own = simd.load_like(zero, table, at), zero
    for c in range(outputs):
        score = simd.load_like(zero, table, at + c * STRIDE)
        top = simd.maximum(top, score)
        own = simd.fma(score, simd.load_like(zero, table, at + c * STRIDE + BLOCK), own)
    # The rivals are summed apart from the row's own class, so that a tiny loss keeps its digits.
    rivals = mine = pairs = zero
    for c in range(outputs):
        power = exp(simd.load_like(zero, table, at + c * STRIDE) - top)
        goal = simd.load_like(zero, table, at + c * STRIDE + BLOCK)
        simd.store(table, at + c * STRIDE, power)
        pairs = simd.fma(power, rivals + mine, pairs)
        rivals, mine = simd.fma(power, _ONE - goal, rivals), simd.fma(power, goal, mine)
    share = _ONE / (rivals + mine)
    for c in range(outputs):
        power = simd.load_like(zero, table, at + c * STRIDE)
        goal = simd.load_like(zero, table, at + c * STRIDE + BLOCK)
        simd.store(table, at + c * STRIDE, simd.select(goal > _ZERO, -rivals, power) * share)
    value = top - own + log1p(rivals + (mine - _ONE))
    return value, (pairs + pairs) * share * share / np.float32(outputs - 1)


LOSSES = {
    "squared_error": _summed(_squared),
    "log_loss": _summed(_logistic),
    "softmax": _softmax,
    "hinge": _summed(_hinge),
    "smooth_hinge": _summed(_smooth_hinge),
    "perceptron": _summed(_perceptron),
}


@inline
def goal_of(y: Any, row: Any, output: int, outputs: int, labelled: bool) -> float:
    """Return the goal of an output, from targets or class indices. A lone output is class 1."""
    if labelled:
        return np.float64(y[np.uint64(row)] == output + (outputs == 1))
    return y[np.uint64(row * outputs + output)]

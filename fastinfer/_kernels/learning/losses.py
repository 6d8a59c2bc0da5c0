"""The losses, each written once for a scalar (a step of SGD) and a vector (a block of rows).

To add one, write its value, slope and curvature at a score, and list it in `POINTWISE_LOSSES`.

An entry of `LOSSES` reads a table from `at` on: a score for each output, each `lanes` wide, and the
targets in the same form from ``targets_offset(outputs, lanes)`` further on. It replaces the scores
with the slopes, and returns the loss and its curvature, averaged over the outputs. A class's target
is 1 for its own rows and 0 for the others.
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

SIGMOID_RANGE = 120
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)  # float32 keeps either dtype


@inline
def _squared(score: Lanes, target: Lanes, _: Any) -> tuple[Lanes, Lanes, Lanes]:
    error = score - target
    return _HALF * error * error, error, error * _ZERO + _ONE


@inline
def _softplus(x: Lanes, sign: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return ln(1 + e^(sign x)), its slope and its curvature, without overflow."""
    z, small = sign * x, exp(-abs(x))
    slope = simd.select(z > _ZERO, sign, sign * small) / (_ONE + small)
    value = simd.maximum(_ZERO, z) + log1p(small)
    return value, slope, small / ((_ONE + small) * (_ONE + small))


@inline
def _logistic(score: Lanes, target: Lanes, _: Any) -> tuple[Lanes, Lanes, Lanes]:
    return _softplus(score, _ONE - target - target)


def low_latency_sigmoid(real: Any) -> Callable[..., Any]:
    """Make the function factor / (1 + 2^t) of scalars, for |t| < `SIGMOID_RANGE`.

    With t = n + r, 2^r is Pade's P(r) / P(-r), good to the last digit, so one division serves both.
    """
    info = np.finfo(real)
    bits, whole = info.nmant, getattr(np, f"int{info.bits}")
    m = 6 if real is np.float64 else 3  # the degree of P
    rounder = real(1.5 * 2.0**bits + info.maxexp - 1)  # as in `exp`
    c = tuple(real(math.comb(m, k) / math.perm(2 * m, k) * math.log(2) ** k) for k in range(7))

    def sigmoid(factor: Any, t: Any) -> Any:
        x = simd.splat_like(simd.iota(np.int32, 1), t)
        shifted = x + rounder
        r = x - (shifted - rounder)
        r2 = r * r
        numerator = simd.fma(simd.fma(r, c[3], c[2]), r2, simd.fma(r, c[1], c[0]))
        denominator = simd.fma(simd.fma(r, -c[3], c[2]), r2, simd.fma(r, -c[1], c[0]))
        if m > 3:
            numerator = simd.fma(simd.fma(r2, c[6], simd.fma(r, c[5], c[4])), r2 * r2, numerator)
            denominator = simd.fma(
                simd.fma(r2, c[6], simd.fma(r, -c[5], c[4])), r2 * r2, denominator
            )
        power = simd.reinterpret(simd.reinterpret(shifted, whole) << bits, real)
        return simd.lane(denominator * factor / simd.fma(power, numerator, denominator), 0)

    return inline(specialised(sigmoid))


@inline
def _smooth_hinge(score: Lanes, target: Lanes, width: Any) -> tuple[Lanes, Lanes, Lanes]:
    """The hinge with its corner rounded over `width`, so that it has a curvature."""
    sign = _ONE - target - target
    value, slope, curvature = _softplus((sign + score) / width, sign)
    return value * width, slope, curvature / width


@inline
def _ramp(score: Lanes, target: Lanes, margin: Any) -> tuple[Lanes, Lanes, Lanes]:
    """max(0, margin - s score), where s = 2 target - 1."""
    sign = _ONE - target - target
    shortfall = margin + sign * score
    slope = simd.select(shortfall >= _ZERO, sign, _ZERO)
    return simd.maximum(_ZERO, shortfall), slope, slope * _ZERO


@inline
def _hinge(score: Lanes, target: Lanes, _: Any) -> tuple[Lanes, Lanes, Lanes]:
    return _ramp(score, target, _ONE)


@inline
def _perceptron(score: Lanes, target: Lanes, _: Any) -> tuple[Lanes, Lanes, Lanes]:
    return _ramp(score, target, _ZERO)


@inline
def targets_offset(outputs: int, lanes: int) -> int:
    return padded(outputs * lanes)


def _summed(pointwise: Callable[..., Any]) -> Callable[..., Any]:
    """Make the loss that applies `pointwise` to each output on its own."""

    def loss(zero: Lanes, lanes: int, table: Any, at: int, outputs: int, width: Any) -> Any:
        value = curvature = zero
        for c in range(outputs):
            place = np.uint64(at + c * lanes)
            target = simd.load_like(zero, table, place + np.uint64(targets_offset(outputs, lanes)))
            term, slope, second_derivative = pointwise(
                simd.load_like(zero, table, place), target, width
            )
            simd.store(table, place, slope)
            value, curvature = value + term, curvature + second_derivative
        return value, curvature / np.float32(outputs)

    return inline(specialised(loss))


@inline
def _score_and_target(zero: Lanes, table: Any, place: int, offset: int) -> tuple[Lanes, Lanes]:
    target = simd.load_like(zero, table, np.uint64(place + offset))
    return simd.load_like(zero, table, np.uint64(place)), target


@inline
def _softmax(zero: Lanes, lanes: int, table: Any, at: int, outputs: int, _: Any) -> Any:
    """The cross-entropy -ln p[true], its slopes p - target, and sum p (1 - p) / (outputs - 1)."""
    offset = targets_offset(outputs, lanes)
    largest, true_score = _score_and_target(zero, table, at, offset)[0], zero
    for c in range(outputs):
        score, target = _score_and_target(zero, table, at + c * lanes, offset)
        largest, true_score = simd.maximum(largest, score), true_score + score * target
    for j in range(0, outputs * lanes, simd.lanes(table)):  # across the classes, for a single row
        simd.store(table, at + j, exp(simd.load(table, at + j) - largest))
    # Sum the other classes apart from the true one, so that a tiny loss keeps its digits.
    others = true_power = pairs = zero
    for c in range(outputs):
        power, target = _score_and_target(zero, table, at + c * lanes, offset)
        pairs += power * (others + true_power)
        others, true_power = others + power * (_ONE - target), true_power + power * target
    normaliser = _ONE / (others + true_power)
    for c in range(outputs):
        power, target = _score_and_target(zero, table, at + c * lanes, offset)
        slope = (power * (_ONE - target) - others * target) * normaliser
        simd.store(table, np.uint64(at + c * lanes), slope)
    value = largest - true_score + log1p(others + (true_power - _ONE))
    return value, (pairs + pairs) * normaliser * normaliser / np.float32(outputs - 1)


POINTWISE_LOSSES = {  # (score, target, width) -> (loss, slope, curvature)
    "squared_error": _squared,
    "log_loss": _logistic,
    "hinge": _hinge,
    "smooth_hinge": _smooth_hinge,
    "perceptron": _perceptron,
}
LOSSES = {name: _summed(pointwise) for name, pointwise in POINTWISE_LOSSES.items()} | {
    "softmax": _softmax
}


@inline
def target_of(y: Any, row: Any, output: int, outputs: int, classifies: bool) -> float:
    """Return the target of an output, from targets or class indices. A lone output is class 1."""
    if classifies:
        return np.float64(y[np.uint64(row)] == output + (outputs == 1))
    return y[np.uint64(row * outputs + output)]

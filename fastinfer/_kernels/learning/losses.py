"""The losses: a `Loss` record for each, in `LOSSES`.

Each formula is written once for a scalar (a step of SGD) and a vector (a block of rows). A class's
target is 1 for its own rows and 0 for the others. To add a loss that is made of straight and
quadratic pieces, list its `Ramp`; for another, write its terms and its conjugate as for `log_loss`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.elementary import exp, log1p
from fastinfer._kernels.core.jit import inline, specialised
from fastinfer._kernels.core.simd import Lanes
from fastinfer._kernels.core.workspace import padded

SIGMOID_RANGE = 120
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)  # float32 keeps either dtype
_EPSILON = -1.0  # in a `Ramp`, it stands for the user's epsilon


class Ramp(NamedTuple):
    """The loss max(u r - softness u^2 / 2) over 0 <= u <= cap: flat, then quadratic, then straight.

    r is margin - sign score for a class of sign -1 or +1, and |score - target| - margin otherwise.
    """

    margin: float
    softness: float
    cap: float

    def given(self, epsilon: float) -> "Ramp":
        return Ramp(*(epsilon if value == _EPSILON else value for value in self))


class Loss(NamedTuple):
    """All that SGD and the solvers know of a loss."""

    classifies: bool  # whether y holds class indices, or else a target for each output
    typical_curvature: float  # which sets SGD's automatic step
    # (score, target, epsilon) -> (value, slope, curvature); None if the outputs are coupled.
    terms: Any
    # (zero, lanes, table, at, outputs, epsilon) -> (value, mean curvature) over all the outputs.
    # From `at` on, the table has a score for each output, each `lanes` wide, which it replaces with
    # the slopes. The targets lie ``targets_offset(outputs, lanes)`` further on.
    over_outputs: Any
    # In NumPy, on (rows, outputs): (slopes, targets, epsilon) -> the nearest slopes that the loss
    # can have, and its conjugate there. A regression loss is a function of score - target.
    conjugate: Callable[[Any, Any, float], tuple[Any, Any]]
    ramp: Ramp | None = None  # of a loss whose curvature jumps


@inline
def _squared(score: Lanes, target: Lanes, _: Any) -> tuple[Lanes, Lanes, Lanes]:
    error = score - target
    return _HALF * error * error, error, error * _ZERO + _ONE


def _squared_conjugate(slopes: Any, *_: Any) -> tuple[Any, Any]:
    return slopes, slopes**2 / 2


@inline
def _logistic(score: Lanes, target: Lanes, _: Any) -> tuple[Lanes, Lanes, Lanes]:
    """ln(1 + e^z) for z = -score in the class and z = score outside it, without overflow."""
    sign = _ONE - target - target
    z, small = sign * score, exp(-abs(score))
    slope = simd.select(z > _ZERO, sign, sign * small) / (_ONE + small)
    value = simd.maximum(_ZERO, z) + log1p(small)
    return value, slope, small / ((_ONE + small) * (_ONE + small))


def _entropy_conjugate(slopes: Any, targets: Any, _: float) -> tuple[Any, Any]:
    """Sum p ln p over the probabilities p = targets + slopes, of two classes or of a softmax."""
    signs, most = 1 - 2 * targets, 1 - 2.0**-53
    coupled = slopes.shape[1] > 1
    wrong = np.maximum(slopes * (1 - targets if coupled else signs), 0)  # the other classes' p
    ones = np.ones((slopes.shape[1], 1))
    wrong /= np.maximum(wrong @ ones, 1)
    error = np.minimum(wrong @ ones, most)
    value = (wrong * np.log(wrong + 1e-300)) @ ones + (1 - error) * np.log1p(-error)
    return wrong - error * targets if coupled else wrong * signs, value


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
def targets_offset(outputs: int, lanes: int) -> int:
    return padded(outputs * lanes)


def _summed(pointwise: Callable[..., Any]) -> Callable[..., Any]:
    """Make the loss that applies `pointwise` to each output on its own."""

    def loss(zero: Lanes, lanes: int, table: Any, at: int, outputs: int, epsilon: Any) -> Any:
        value = curvature = zero
        for c in range(outputs):
            place = np.uint64(at + c * lanes)
            target = simd.load_like(zero, table, place + np.uint64(targets_offset(outputs, lanes)))
            term, slope, second_derivative = pointwise(
                simd.load_like(zero, table, place), target, epsilon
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


def _piecewise(classifies: bool, ramp: Ramp) -> Loss:
    """Make the record of a `Ramp`."""
    fixed_margin, softness, fixed_cap = map(np.float32, ramp)
    bend = np.float32(1 / softness if softness else 0)

    def terms(score: Lanes, target: Lanes, epsilon: Any) -> tuple[Lanes, Lanes, Lanes]:
        margin = epsilon if fixed_margin == _EPSILON else fixed_margin
        cap = epsilon if fixed_cap == _EPSILON else fixed_cap
        if classifies:
            sign = _ONE - target - target
            r = margin + sign * score
            active = r >= _ZERO  # so that a perceptron leaves zero
        else:
            sign = simd.select(score > target, _ONE, -_ONE + _ZERO * score)
            r = abs(score - target) - margin
            active = r > _ZERO
        u = simd.select(active, simd.minimum(r * bend, cap) if softness else cap, _ZERO * sign)
        curvature = simd.select(active & (u < cap), bend, _ZERO * sign)
        return u * (r - _HALF * softness * u), sign * u, curvature

    def conjugate(slopes: Any, targets: Any, epsilon: float) -> tuple[Any, Any]:
        margin, _, cap = ramp.given(epsilon)
        signs = 1 - 2 * targets if classifies else np.sign(slopes)
        u = np.clip(signs * slopes, 0, cap)
        return signs * u, u * (ramp.softness * u / 2 + (-margin if classifies else margin))

    compiled = inline(specialised(terms))
    typical = float(bend) or (0.25 if classifies else 1.0)
    return Loss(classifies, typical, compiled, _summed(compiled), conjugate, ramp)


LOSSES = {
    "squared_error": Loss(False, 1.0, _squared, _summed(_squared), _squared_conjugate),
    "huber": _piecewise(False, Ramp(0, 1, _EPSILON)),
    "epsilon_insensitive": _piecewise(False, Ramp(_EPSILON, 0, 1)),
    "squared_epsilon_insensitive": _piecewise(False, Ramp(_EPSILON, 0.5, math.inf)),
    "log_loss": Loss(True, 0.25, _logistic, _summed(_logistic), _entropy_conjugate),
    "hinge": _piecewise(True, Ramp(1, 0, 1)),
    "squared_hinge": _piecewise(True, Ramp(1, 0.5, math.inf)),
    "modified_huber": _piecewise(True, Ramp(1, 0.5, 4)),
    "perceptron": _piecewise(True, Ramp(0, 0, 1)),
    "softmax": Loss(True, 0.25, None, _softmax, _entropy_conjugate),
}


@inline
def target_of(y: Any, row: Any, output: int, outputs: int, classifies: bool) -> float:
    """Return the target of an output, from targets or class indices. A lone output is class 1."""
    if classifies:
        return np.float64(y[np.uint64(row)] == output + (outputs == 1))
    return y[np.uint64(row * outputs + output)]

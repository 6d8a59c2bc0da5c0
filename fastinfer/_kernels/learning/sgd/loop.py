"""The kernels: the loop of stochastic gradient descent, and two passes over all its weights."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, local, simd
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.learning import losses
from fastinfer._kernels.learning.losses import target_of, targets_offset
from fastinfer._kernels.learning.sgd import ftrl, look_ahead, rows, standardised, textbook
from fastinfer._kernels.learning.sgd import state as states
from fastinfer._kernels.learning.sgd.state import State, arrays_type, fields, load_record

_LOSS_BATCH = 64  # rows; 24 vectors hold their scores, targets and weights
_LOG2_E = 1 / math.log(2)
_DIVERGENCE_FACTOR = 1e6  # times the largest target so far
_STRETCH_RATE = 1.1  # a row; so the stretch follows a factor of a million in 150 rows
_FLOOR_SHARE = 1 / 8


@jit.inline
def _step_size(scalars: Any) -> float:
    """Return step / (delay + t)^power; roots are far quicker than a general power."""
    power, t = scalars.power, scalars.delay + scalars.t
    if power == 0:
        return scalars.step
    if power == 0.5:
        return scalars.step / math.sqrt(t)
    if power == 0.25:
        return scalars.step / math.sqrt(math.sqrt(t))
    return scalars.step / (t if power == 1 else t**power)


@jit.borrowing
def _row_stretch(state: State, terms: Any) -> float:
    """Return the factor on the automatic step of a row whose scores and targets are in `terms`.

    A loss of bounded slope pulls as the squared error does, divided by |error| / max_slope (as in
    reweighted least squares). So steps are stretched by a running median of that ratio, and follow
    the unit of y. The floor keeps them from dying out where most rows are fitted exactly.
    """
    scalars, error = state.scalars, np.inf  # the least, so that no output gets too long a step
    for c in range(state.outputs):
        error = min(error, abs(terms[c] - terms[targets_offset(state.outputs, 1) + c]))
    ratio = error / scalars.max_slope
    if not scalars.floor:  # the first error that is not zero gives the unit
        scalars.stretch, scalars.floor = min(ratio, 1.0), min(ratio * _FLOOR_SHARE, 1.0)
    stretch = max(scalars.stretch, scalars.floor, scalars.softness)
    scalars.stretch = stretch * (_STRETCH_RATE if ratio > stretch else 1 / _STRETCH_RATE)
    return float(stretch)


@jit.inline
def _limit(scalars: Any, score: float, target: float) -> float:
    """Return the size at which a regression's score counts as diverged."""
    scalars.max_target = simd.maximum(abs(target), scalars.max_target)
    if not scalars.seen:  # a warm start may begin far off
        scalars.max_target = simd.maximum(abs(np.float64(score)), scalars.max_target)
    return _DIVERGENCE_FACTOR * scalars.max_target + 1e-300


@functools.cache
def epoch_loop(
    index: Any, value: Any, dtype: Any, loss_name: str, rule: Any, known: tuple[int, ...]
) -> Callable[..., tuple[int, bool, float]]:
    """Return the kernel that steps through places `start` to `stop` of an `order` of the rows.

    `index` is the dtype of a sparse matrix's indices, or None; `value` is that of the entries, and
    `dtype` that of the table. `y` has each row's targets or class index, and `weights` may be
    empty. The place after the last row reads none, and only steps a short batch.

    The kernel stops early at the end of the countdown. It returns the place that it has reached,
    whether a score there has diverged or is NaN, and the sum of the losses.
    """
    record, real = losses.LOSSES[loss_name], dtype.type
    score, add_row, step = rule.score, rule.add_row, rule.step
    classifies, curvature = record.classifies, record.typical_curvature
    loss, pointwise, sigmoid = record.over_outputs, record.terms, losses.low_latency_sigmoid(real)
    auto, logistic = rule in (standardised, ftrl), loss_name == "log_loss"
    one_output, defers_intercept = known[states.LAYOUT.index("outputs")] == 1, rule is look_ahead
    matrix = jit.array(value, 2)
    if index is not None:
        matrix = jit.type_of(tuple(np.frombuffer(b"", kind) for kind in (index, index, value)))
    doubles, place = jit.array(np.float64), jit.scalar(np.int64)
    inputs = matrix, doubles, doubles, jit.array(np.uint32), place, place

    @jit.kernel(*inputs, arrays_type(dtype), borrows=one_output)
    def run(X: Any, y: Any, weights: Any, order: Any, start: int, stop: int, arrays: Any) -> Any:
        scalars = load_record(arrays[0])
        state = State(scalars, *fields(arrays, known))
        outputs, targets = state.outputs, targets_offset(state.outputs, 1)
        # The terms are the scores, which become the gains, and then the targets.
        if one_output:  # on the stack, they can stay in registers
            terms = local.vectors(simd.splat(real(0)), 4)
        else:
            terms = aligned_zeros(2 * targets, real)
        waiting, count, total = local.vectors(simd.splat(real(0)), 24), 0, 0.0
        waiting[:], terms[0] = 0, scalars.last_gain
        epsilon, row, i, stretch = real(scalars.epsilon), rows.Row(0, 0, 0), start, scalars.stretch
        ahead, y_width = rows.prefetch_distance(X), 1 if classifies else outputs

        while i < stop and scalars.countdown > 0:
            eta = _step_size(scalars)
            if i < len(order):
                number, weight = rows.number_and_weight(y, weights, order, i, y_width)
                rows.prefetch(X, order, i, ahead, state)
                row = rows.row_at(X, order, i, ahead)
                leverage = score(state, X, row, weight, curvature, terms)
                for c in range(outputs):
                    target = terms[targets + c] = target_of(y, number, c, outputs, classifies)
                    limit = np.inf if auto or classifies else _limit(scalars, terms[c], target)
                    if not abs(terms[c]) < limit:
                        return i, True, total
                factor = weight / (1 + eta * leverage) if auto else weight
                if auto and not classifies and scalars.max_slope:
                    stretch = _row_stretch(state, terms)
                if not state.gradient:
                    factor *= -eta * stretch if auto else -eta

                if one_output:
                    # The loss itself is only reported, so it can wait for a vector of its kind.
                    for k, item in enumerate((terms[0], terms[targets], real(weight))):
                        waiting[np.uint64(k * _LOSS_BATCH + count)] = item
                    count, sign = count + 1, terms[targets] + terms[targets] - real(1)
                    margin = terms[0] * (sign * real(_LOG2_E))  # in bits
                    if logistic and abs(margin) < losses.SIGMOID_RANGE:  # the loop's critical path
                        terms[0] = sigmoid(-sign * real(factor), margin)
                    else:
                        terms[0] = pointwise(terms[0], terms[targets], epsilon)[1] * real(factor)
                else:
                    total += weight * loss(real(0), 1, terms, 0, outputs, epsilon)[0]
                    for c in range(outputs):
                        terms[c] *= real(factor)
                scalars.seen, scalars.pending = scalars.seen + 1, scalars.pending + 1
                for c in range(outputs if state.gradient else 0):
                    add_row(state, X, row, state.gradient + c, terms[c])
                    states.add_to(state, state.gradient + c, states.INTERCEPT, terms[c])

            if scalars.pending >= (scalars.batch if state.gradient and i < len(order) else 1):
                eta = eta * stretch if auto else eta
                for c in range(outputs if state.gradient else 0):
                    terms[c] = -eta / scalars.pending
                step(state, X, order, min(i, len(order) - 1), row, terms, eta)
                for c in range(0 if defers_intercept else outputs):
                    states.step_intercept(state, c, terms[c])
                scalars.t, scalars.pending = scalars.t + 1, 0
            i += 1
            if one_output and (count == _LOSS_BATCH or i == stop or scalars.countdown <= 0):
                for k in range(0, count, simd.lanes(waiting)):
                    scores, goals = simd.load(waiting, k), simd.load(waiting, _LOSS_BATCH + k)
                    shares = simd.load_partial(waiting, 2 * _LOSS_BATCH + k, count - k)
                    total += simd.total(pointwise(scores, goals, epsilon)[0] * shares)
                count = 0

        states.store_record(arrays[0], scalars)
        return i, False, total

    return jit.unchecked(run)


@functools.cache
def model_reader(dtype: Any, result: Any, rule: Any, known: tuple[int, ...]) -> Callable[..., Any]:
    """Return the kernel that gives the penalty of the first `d` columns, NaN or inf on overflow.

    It writes the intercepts, and the coefficients unless their rows are empty, as `result`.
    """
    coefficients, intercept, real = rule.coefficients, rule.intercept, result.type
    model = jit.array(result, 2, writable=True), jit.array(result, writable=True)

    @jit.kernel(arrays_type(dtype), jit.scalar(np.int64), *model, borrows=True)
    def run(arrays: Any, d: int, coef: Any, bias: Any) -> Any:
        state = State(load_record(arrays[0]), *fields(arrays, known))
        sizes = squares = simd.splat(0.0)
        for c in range(state.outputs):
            bias[c] = intercept(state, c)
            sizes += 0 * bias[c]  # NaN unless it is finite
            for j in range(0, d, states.LANES):
                w = coefficients(state, c, j)
                sizes, squares = sizes + abs(w), simd.fma(w, w, squares)
                if j + states.LANES <= coef.shape[1]:
                    simd.store(coef, c * d + j, simd.convert(w, real))
                else:
                    for k in range(coef.shape[1] - j):
                        coef[c, j + k] = simd.lane(w, k)
        l1, l2 = state.scalars.l1, state.scalars.l2
        return l1 * simd.total(sizes) + (l2 / 2 * simd.total(squares) if l2 else 0)

    return jit.unchecked(run)


@functools.cache
def settler() -> Callable[..., None]:
    """Return the kernel of `textbook.settle`."""
    known = (states.UNKNOWN,) * len(states.LAYOUT)

    @jit.kernel(arrays_type(np.float64), jit.scalar(np.float64))
    def run(arrays: Any, base: float) -> None:
        textbook.settle(State(load_record(arrays[0]), *fields(arrays, known)), base)

    return run

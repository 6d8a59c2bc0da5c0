"""The loop of stochastic gradient descent, and a faster form of its commonest case.

Both kernels step through the rows in `order` and write out the `model`. They return `DONE`, or the
place in `order` at which a score blew up or was NaN; then `plan` and `state` are as they were.
With `flush`, a last short batch makes a step too.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.workspace import aligned_zeros, padded
from fastinfer._kernels.learning import steps
from fastinfer._kernels.learning.losses import (
    LOSSES,
    QUICK_RANGE,
    RULES,
    goal_of,
    goals_at,
    quick_sigmoid,
)
from fastinfer._kernels.learning.rows import part, vectors, whole
from fastinfer._kernels.learning.steps import AVERAGE, FRAME, GRADIENT, PLANES

DONE = -1
_NOTED = 64
_LOG2_E = 1 / math.log(2)
_BLOWN_UP = 1e6  # times the largest target so far
_AHEAD_BYTES, _MAX_AHEAD = 8192, 48


def typical_curvature(loss: str) -> float:
    return 1.0 if loss == "squared_error" else 0.25


def _signature(data: np.dtype[Any], dtype: np.dtype[Any]) -> tuple[Any, ...]:
    doubles, out = jit.array(np.float64), jit.array(dtype, writable=True)
    inputs = jit.array(data, 2), doubles, doubles, jit.array(np.uint32), jit.scalar(np.bool_)
    return *inputs, jit.array(steps.PLAN, writable=True), out, out


@jit.inline
def _lead(X: Any) -> int:
    """Return how many steps ahead a row is fetched."""
    return int(max(min(_AHEAD_BYTES // (X.shape[1] * X.itemsize + 1), _MAX_AHEAD), 1))


@jit.inline
def _visit(y: Any, weights: Any, order: Any, i: int, ahead: int, targets: int) -> Any:
    """Return row i of the order, a later row to start fetching, and the weight of the first."""
    row = np.int64(order[np.uint64(i)])
    later = np.int64(order[np.uint64(min(i + ahead, len(order) - 1))])
    simd.prefetch(y, later * targets)
    if not len(weights):
        return row, later, 1.0
    simd.prefetch(weights, later)
    return row, later, weights[np.uint64(row)]


@jit.inline
def _watch(score: Any, goal: float, weight: float, peak: float, first: bool, bounded: bool) -> Any:
    """Tell whether a score is sound, and return the largest target so far."""
    if not (bounded and weight > 0):
        return abs(score) < np.inf, peak
    peak = simd.maximum(abs(goal), peak)
    if first:  # a warm start may begin far off
        peak = simd.maximum(abs(np.float64(score)), peak)
    return abs(score) < _BLOWN_UP * peak + 1e-300, peak


@functools.cache
def sweep(
    data: np.dtype[Any], dtype: np.dtype[Any], name: str, single: bool, auto: bool
) -> Callable[..., int]:
    """Return the kernel for any batch, penalty and number of outputs.

    With `auto`, rows are standardised by their running moments, and the step is the implicit one,
    which cannot overshoot: step / (1 + step curvature |row|^2).
    """
    loss, labelled, real = LOSSES[name], name != "squared_error", dtype.type
    curvature, lanes = typical_curvature(name), 64 // data.itemsize

    @jit.kernel(*_signature(data, dtype))
    def run(
        X: Any, y: Any, weights: Any, order: Any, flush: bool, plans: Any, state: Any, model: Any
    ) -> int:
        machine.align_frame()
        d, count, plan = X.shape[1], len(order), plans[0]
        size, span = padded(d + 1), vectors(d + 1, state) * simd.lanes(state)
        outputs = 1 if single else len(model) // (d + 1)
        work = aligned_zeros(len(state) + 2 * goals_at(outputs, 1), state.dtype)
        table = work[len(state) :]
        for j in range(0, len(state), simd.lanes(state)):
            simd.store(work, j, simd.load(state, j))
        step, delay, power, l1, l2 = plan.step, plan.delay, plan.power, plan.l1, plan.l2
        batch, average_from, recency = int(plan.batch), plan.average_from, plan.recency
        t, pending, seen, peak = plan.t, int(plan.pending), int(plan.seen), plan.peak
        is_intercept = simd.iota(np.int32, lanes) == d % lanes
        one = simd.select(is_intercept, real(plan.intercept), part(X, 0, 0, work))
        total, weight, ahead, targets = 0.0, 0.0, _lead(X), 1 if labelled else outputs

        for i in range(count + (flush and batch > 1)):
            eta = steps.step_size(step, delay, power, t)
            if i < count:
                row, later, weight = _visit(y, weights, order, i, ahead, targets)
                steps.read_row(X, row, later, work, one)
                first = seen == 0
                seen += weight > 0
                if auto:
                    if weight > 0:
                        steps.observe(work, size, span)
                        if steps.rows_since_refresh(seen):
                            steps.refresh(work, d, size, outputs, seen, l2, plan.intercept > 0)
                    norm = steps.standardise(work, size, span)
                for c in range(outputs):
                    at = (FRAME + c * PLANES) * size
                    goal = goal_of(y, row, c, outputs, labelled)
                    if auto and not labelled and first and weight > 0:
                        work[at + d] = goal * plan.intercept  # spare the weights a large offset
                    score = steps.dot(work, at, span)
                    sound, peak = _watch(score, goal, weight, peak, first, not (auto or labelled))
                    if not sound:
                        return i
                    table[np.uint64(c)] = score
                    table[np.uint64(goals_at(outputs, 1) + c)] = goal
                total += weight * loss(real(0), 1, table, 0, outputs, real(1))[0]
                if auto:
                    weight /= 1 + eta * curvature * weight * norm
                if batch > 1:
                    for c in range(outputs):
                        at = (FRAME + c * PLANES + GRADIENT) * size
                        steps.add_row(work, at, span, table[np.uint64(c)] * real(weight))
                    pending += 1
                    if pending < batch:
                        continue
            elif not pending:
                break

            decay = real(eta * l2 if auto else min(eta * l2, 1.0))
            for c in range(outputs):
                at = (FRAME + c * PLANES) * size
                if batch > 1:
                    source = at + GRADIENT * size
                    steps.descend(work, at, size, span, source, real(-eta / pending), decay)
                    for j in range(0, span, simd.lanes(work)):
                        simd.store(work, source + j, simd.splat(real(0)))
                else:
                    gain = table[np.uint64(c)] * real(-eta * weight)
                    steps.descend(work, at, size, span, 0, gain, decay)
                if l1:
                    steps.truncate(work, at, size, span, real(eta * l1))
                if t >= average_from:
                    steps.blend(work, at, size, span, real(recency / (t - average_from + recency)))
            t, pending = t + 1, 0

        for c in range(outputs):
            at = (FRAME + c * PLANES + AVERAGE * (t > average_from)) * size
            if not steps.publish(work, at, d, size, model, c):
                return max(count - 1, 0)
        for j in range(0, len(state), simd.lanes(state)):
            simd.store(state, j, simd.load(work, j))
        plan.t, plan.pending, plan.seen, plan.peak, plan.loss = t, pending, seen, peak, total
        return DONE

    return run


@jit.inline
def _exchange(work: Any, j: int, size: int, x: Any, gain: Any, decay: Any, sums: Any) -> Any:
    """Take the step owed for the last row, put `x` in its place, and add to both products."""
    last, w = simd.load_like(x, work, j), simd.load_like(x, work, size + j)
    simd.store(work, j, x)
    simd.store(work, size + j, w + simd.fma(last, gain, w * -decay))
    return simd.fma(w, x, sums[0]), simd.fma(last, x, sums[1])


@functools.cache
def look_ahead(data: np.dtype[Any], dtype: np.dtype[Any], name: str) -> Callable[..., int]:
    """Return the kernel for one output, one row a step, and neither L1 nor averaging.

    The textbook loop waits at each step for the weights, then their product with the row, then the
    loss. Here the last step, gain times the last row, is still owed to the weights v, and
    w'x = v'x + gain (last row)'x. So the products need not wait for the loss, and one sweep over
    the row forms them and pays the debt. The debt stays in `state`, so chunks change nothing.
    """
    rule, labelled, real = RULES[name], name != "squared_error", dtype.type
    logistic, sigmoid = name == "log_loss", quick_sigmoid(real)

    @jit.kernel(*_signature(data, dtype))
    def run(
        X: Any, y: Any, weights: Any, order: Any, _: bool, plans: Any, state: Any, model: Any
    ) -> int:
        machine.align_frame()
        d, lanes, plan, ahead = X.shape[1], simd.lanes(X), plans[0], _lead(X)
        size, tail = padded(d + 1), (vectors(d, X) - 1) * lanes
        own, owed = FRAME * size, (FRAME + GRADIENT) * size
        work = aligned_zeros(2 * size + 3 * _NOTED, real)  # the last row, the weights, the notes
        for j in range(0, d, simd.lanes(state)):
            simd.store(work, j, simd.load_partial(state, j, d - j))
            simd.store(work, size + j, simd.load_partial(state, own + j, d - j))
        step, delay, power, l2 = plan.step, plan.delay, plan.power, plan.l2
        one = real(plan.intercept)
        t, seen, peak, total = plan.t, int(plan.seen), plan.peak, 0.0
        gain, intercept, zero = state[owed], state[own + d], part(X, 0, 0, work)

        for i in range(len(order)):
            row, later, weight = _visit(y, weights, order, i, ahead, 1)
            eta = steps.step_size(step, delay, power, t)
            decay = real(simd.minimum(eta * l2, 1.0))
            paid = gain * (real(1) - decay)  # this step's decay acts on the debt too
            simd.prefetch(X, later * d + tail)
            simd.prefetch(X, later * d + tail + lanes - 1)  # a masked load waits for it too
            x = part(X, row * d + tail, d - tail, work)
            sums, j = _exchange(work, tail, size, x, paid, decay, (zero, zero)), 0
            while j < tail:
                simd.prefetch(X, later * d + j)
                sums = _exchange(work, j, size, whole(X, row * d + j, work), paid, decay, sums)
                j += lanes
            overlap, early = simd.total(sums[1]) + one, simd.total(sums[0]) + intercept
            score = simd.fma(gain, overlap, early)
            intercept = simd.fma(gain, one, intercept)
            goal = goal_of(y, row, 0, 1, labelled)
            sound, peak = _watch(score, goal, weight, peak, seen == 0, not labelled)
            if not sound:
                return i
            sign = real(goal + goal - 1)
            factor = sign * real(_LOG2_E)
            margin = simd.fma(gain, overlap * factor, early * factor)  # in bits
            if logistic and abs(margin) < QUICK_RANGE:  # each step waits for this alone
                gain = sigmoid(sign * real(eta * weight), margin)
            else:
                gain = rule(score, real(goal), real(1))[1] * real(-eta * weight)
            t, seen = t + 1, seen + (weight > 0)
            # The loss itself is only reported, so it can wait until there is a vector of them.
            note = i & (_NOTED - 1)
            for k, value in enumerate((score, real(goal), real(weight))):
                work[np.uint64(2 * size + k * _NOTED + note)] = value
            if note == _NOTED - 1 or i == len(order) - 1:
                for k in range(0, note + 1, simd.lanes(work)):
                    at = 2 * size + k
                    losses = rule(simd.load(work, at), simd.load(work, at + _NOTED), real(1))[0]
                    shares = simd.load_partial(work, at + 2 * _NOTED, note + 1 - k)
                    total += simd.total(losses * shares)

        model[d], check = simd.fma(gain, one, intercept), simd.splat(real(0))
        for j in range(0, d, simd.lanes(state)):
            w = simd.fma(simd.load(work, j), gain, simd.load(work, size + j))
            simd.store_partial(model, j, d - j, w)
            check += w * 0
        if not math.isfinite(model[d] + simd.total(check)):
            return len(order) - 1
        for j in range(0, d, simd.lanes(state)):
            simd.store(state, j, simd.load(work, j))
            simd.store(state, own + j, simd.load(work, size + j))
        state[owed], state[own + d] = gain, intercept
        plan.t, plan.seen, plan.peak, plan.loss = t, seen, peak, total
        return DONE

    return run

"""The loop of stochastic gradient descent, and its shuffle."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels import jit, simd
from fastinfer._kernels.learning import steps
from fastinfer._kernels.learning.losses import BLOCK, LOSSES, STRIDE, goal_of
from fastinfer._kernels.learning.rows import aligned_zeros, padded, part, vectors
from fastinfer._kernels.learning.steps import AVERAGE, FRAME, GRADIENT, PLANES

DONE = -1
_BLOWN_UP = 1e6  # times the largest target so far
_AHEAD_BYTES, _MAX_AHEAD = 8192, 32


@functools.cache
def shuffle() -> Callable[..., None]:
    """Return the kernel that settles places `start` to `stop` of a Fisher-Yates shuffle."""
    whole = jit.scalar(np.int64)

    @jit.kernel(jit.array(np.uint32, writable=True), whole, whole, jit.scalar(np.uint64))
    def settle(order: Any, start: int, stop: int, key: Any) -> None:
        for i in range(start, stop):
            bits = key + np.uint64(i + 1) * np.uint64(0x9E3779B97F4A7C15)  # SplitMix64
            bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            here = np.uint64(i)
            there = here + ((bits >> np.uint64(32)) * np.uint64(len(order) - i) >> np.uint64(32))
            order[here], order[there] = order[there], order[here]

    return settle


def typical_curvature(loss: str) -> float:
    return 1.0 if loss == "squared_error" else 0.25


@functools.cache
def sweep(
    data: np.dtype[Any], dtype: np.dtype[Any], name: str, single: bool, auto: bool
) -> Callable[..., int]:
    """Return the kernel that steps through the rows in `order` and writes out the `model`.

    It returns `DONE`, or the place in `order` at which a score blew up or was NaN; then `plan` and
    `state` are as they were. With `flush`, a last short batch makes a step too. With `auto`, rows
    are standardised by their running moments, and the step is the implicit one, which cannot
    overshoot: step / (1 + step curvature |row|^2).
    """
    loss, labelled, real = LOSSES[name], name != "squared_error", dtype.type
    curvature, lanes = typical_curvature(name), 64 // data.itemsize
    doubles, out = jit.array(np.float64), jit.array(dtype, writable=True)
    inputs = jit.array(data, 2), doubles, doubles, jit.array(np.uint32), jit.scalar(np.bool_)

    @jit.kernel(*inputs, jit.array(steps.PLAN, writable=True), out, out)
    def run(
        X: Any, y: Any, weights: Any, order: Any, flush: bool, plans: Any, state: Any, model: Any
    ) -> int:
        d, count, plan = X.shape[1], len(order), plans[0]
        size, span = padded(d + 1), vectors(d + 1, state) * simd.lanes(state)
        outputs = 1 if single else len(model) // (d + 1)
        work = aligned_zeros(len(state) + outputs * STRIDE, state)
        table = work[len(state) :]
        for j in range(0, len(state), simd.lanes(state)):
            simd.store(work, j, simd.load(state, j))
        step, delay, power, l1, l2 = plan.step, plan.delay, plan.power, plan.l1, plan.l2
        batch, average_from, recency = int(plan.batch), plan.average_from, plan.recency
        t, pending, seen, peak = plan.t, int(plan.pending), int(plan.seen), plan.peak
        is_intercept = simd.iota(np.int32, lanes) == d % lanes
        one = simd.select(is_intercept, real(plan.intercept), part(X, 0, 0, work))
        ahead = min(_AHEAD_BYTES // (d * X.itemsize) + 1, _MAX_AHEAD)
        total, weight = 0.0, 0.0

        for i in range(count + (flush and batch > 1)):
            eta = steps.step_size(step, delay, power, t)
            if i < count:
                row = np.int64(order[np.uint64(i)])
                later = np.int64(order[np.uint64(min(i + ahead, count - 1))])
                simd.prefetch(y, later * (1 if labelled else outputs))
                steps.read_row(X, row, later, work, one)
                weight = 1.0
                if len(weights):
                    simd.prefetch(weights, later)
                    weight = weights[np.uint64(row)]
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
                    if not (auto or labelled) and weight > 0:
                        peak = max(peak, abs(goal), abs(np.float64(score)) * first)
                        if abs(score) > _BLOWN_UP * peak:
                            return i
                    if not abs(score) < np.inf:
                        return i
                    table[np.uint64(c * STRIDE)] = score
                    table[np.uint64(c * STRIDE + BLOCK)] = goal
                total += weight * loss(real(0), table, 0, outputs, real(1))[0]
                if auto:
                    weight /= 1 + eta * curvature * weight * norm
                if batch > 1:
                    for c in range(outputs):
                        at = (FRAME + c * PLANES + GRADIENT) * size
                        steps.add_row(work, at, span, table[np.uint64(c * STRIDE)] * real(weight))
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
                    gain = table[np.uint64(c * STRIDE)] * real(-eta * weight)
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

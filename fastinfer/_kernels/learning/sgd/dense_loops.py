"""The loop of stochastic gradient descent on dense rows, and a faster form of its commonest case.

Both kernels step through the rows in `order` and write out the `model`. After a failure,
the weights and counts are unchanged. With `flush`, a last short batch makes a step too.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.workspace import aligned_zeros, padded
from fastinfer._kernels.learning.losses import (
    LOSSES,
    SIGMOID_RANGE,
    low_latency_sigmoid,
    target_of,
    targets_offset,
)
from fastinfer._kernels.learning.rows import load_masked, load_vector, vector_count
from fastinfer._kernels.learning.sgd import steps
from fastinfer._kernels.learning.sgd.recursion import (
    DONE,
    SCALARS,
    check_score,
    next_row,
    row_stretch,
    step_size,
)
from fastinfer._kernels.learning.sgd.steps import AVERAGE, GRADIENT, OUTPUT_PLANES, SHARED_PLANES

_LOSS_BATCH = 64
_LOG2_E = 1 / math.log(2)
_AHEAD_BYTES, _MAX_AHEAD = 8192, 48


def _signature(data_dtype: np.dtype[Any], dtype: np.dtype[Any]) -> tuple[Any, ...]:
    doubles, out = jit.array(np.float64), jit.array(dtype, writable=True)
    inputs = jit.array(data_dtype, 2), doubles, doubles, jit.array(np.uint32), jit.scalar(np.bool_)
    return *inputs, jit.array(SCALARS, writable=True), out, out


@jit.inline
def _prefetch_distance(X: Any) -> int:
    """Return how many steps ahead a row is fetched."""
    return int(max(min(_AHEAD_BYTES // (X.shape[1] * X.itemsize + 1), _MAX_AHEAD), 1))


@functools.cache
def general_loop(
    data_dtype: np.dtype[Any], dtype: np.dtype[Any], loss_name: str, one_output: bool, auto: bool
) -> Callable[..., int]:
    """Return the kernel for any batch, penalty and number of outputs.

    With `auto`, rows are standardised by their running moments, and the step is the implicit one,
    which cannot overshoot: stretch step / (1 + step curvature |row|^2).
    """
    record, real = LOSSES[loss_name], dtype.type
    loss, classifies = record.over_outputs, record.classifies
    curvature, lanes = record.typical_curvature, 64 // data_dtype.itemsize

    @jit.kernel(*_signature(data_dtype, dtype))
    def run(
        X: Any,  # (n, d)
        y: Any,  # (n outputs,) targets, or (n,) class indices
        weights: Any,  # (n,), or empty for all ones
        order: Any,  # indices into X
        flush: bool,
        scalar_records: Any,  # (1,) of `SCALARS`
        state: Any,  # the planes of `steps`
        model: Any,  # (outputs (d + 1),): receives the coefficients, then the intercepts
    ) -> int:
        machine.align_frame()
        d, count, scalars = X.shape[1], len(order), scalar_records[0]
        size, span = padded(d + 1), vector_count(d + 1, state) * simd.lanes(state)
        outputs = 1 if one_output else len(model) // (d + 1)
        work = aligned_zeros(len(state) + 2 * targets_offset(outputs, 1), state.dtype)
        table = work[len(state) :]
        for j in range(0, len(state), simd.lanes(state)):
            simd.store(work, j, simd.load(state, j))
        step, delay, power = scalars.step, scalars.delay, scalars.power
        l1, l2, stretch = scalars.l1, scalars.l2, scalars.stretch
        average_from, average_power = scalars.average_from, scalars.average_power
        batch, pending, centred = int(scalars.batch), int(scalars.pending), scalars.intercept > 0
        t, seen, max_target = scalars.t, int(scalars.seen), scalars.max_target
        is_intercept = simd.iota(np.int32, lanes) == d % lanes
        one = simd.select(is_intercept, real(scalars.intercept), load_masked(X, 0, 0, work))
        total, weight, ahead = 0.0, 0.0, _prefetch_distance(X)
        targets = 1 if classifies else outputs  # items of y for each row

        # A flush takes one more turn, which reads no row and only steps.
        for i in range(count + (flush and batch > 1)):
            eta = step_size(step, delay, power, t)
            if i < count:
                row, later, weight = next_row(y, weights, order, i, ahead, targets)
                steps.read_row(X, row, later, work, one)
                first = seen == 0
                seen += 1
                if auto:
                    steps.update_moments(work, size, span)
                    if steps.rows_to_absorb(seen):
                        steps.update_scaling(work, d, size, outputs, seen, l2, centred)
                    norm = steps.standardise(work, size, span)
                for c in range(outputs):
                    at = (SHARED_PLANES + c * OUTPUT_PLANES) * size
                    target = target_of(y, row, c, outputs, classifies)
                    if auto and not classifies and first:
                        work[at + d] = target * scalars.intercept  # start the intercept here
                    score = steps.dot(work, at, span)
                    in_range, max_target = check_score(
                        score, target, max_target, first, not (auto or classifies)
                    )
                    if not in_range:
                        return i
                    table[np.uint64(c)] = score
                    table[np.uint64(targets_offset(outputs, 1) + c)] = target
                if auto and not classifies:
                    stretch = row_stretch(scalars, table, outputs)
                total += weight * loss(real(0), 1, table, 0, outputs, real(scalars.epsilon))[0]
                if auto:
                    weight /= 1 + eta * curvature * weight * norm
                if batch > 1:
                    for c in range(outputs):
                        at = (SHARED_PLANES + c * OUTPUT_PLANES + GRADIENT) * size
                        steps.add_row(work, at, span, table[np.uint64(c)] * real(weight))
                    pending += 1
                    if pending < batch:
                        continue
            elif not pending:
                break

            if auto and not classifies:
                eta *= stretch
            decay = real(eta * l2)
            for c in range(outputs):
                at = (SHARED_PLANES + c * OUTPUT_PLANES) * size
                if batch > 1:
                    source = at + GRADIENT * size
                    steps.gradient_step(work, at, size, span, source, real(-eta / pending), decay)
                    for j in range(0, span, simd.lanes(work)):
                        simd.store(work, source + j, simd.splat(real(0)))
                else:
                    gain = table[np.uint64(c)] * real(-eta * weight)
                    steps.gradient_step(work, at, size, span, 0, gain, decay)
                if l1:
                    steps.truncate(work, at, size, span, real(eta * l1))
                if t >= average_from:
                    share = average_power / (t - average_from + average_power)
                    steps.update_average(work, at, size, span, real(share))
            t, pending = t + 1, 0

        for c in range(outputs):
            at = (SHARED_PLANES + c * OUTPUT_PLANES + AVERAGE * (t > average_from)) * size
            if not steps.write_model(work, at, d, size, model, c):
                return max(count - 1, 0)
        for j in range(0, len(state), simd.lanes(state)):
            simd.store(state, j, simd.load(work, j))
        scalars.t, scalars.pending, scalars.seen = t, pending, seen
        scalars.max_target, scalars.loss = max_target, total
        return DONE

    return run


@jit.inline
def _step_and_dot(work: Any, j: int, size: int, x: Any, gain: Any, decay: Any, sums: Any) -> Any:
    """Add the last row's deferred step, put `x` in its place, and add to both products."""
    last, w = simd.load_like(x, work, j), simd.load_like(x, work, size + j)
    simd.store(work, j, x)
    simd.store(work, size + j, w + simd.fma(last, gain, w * -decay))
    return simd.fma(w, x, sums[0]), simd.fma(last, x, sums[1])


@functools.cache
def look_ahead_loop(
    data_dtype: np.dtype[Any], dtype: np.dtype[Any], loss_name: str
) -> Callable[..., int]:
    """Return the kernel for one output, one row a step, and neither L1 nor averaging.

    The textbook loop waits at each step for the weights, then their product with the row, then the
    loss. Here the last step, gain times the last row, is not yet added to the weights v, and
    w'x = v'x + gain (last row)'x. So the products need not wait for the loss, and one sweep over
    the row forms them and adds that step. It stays deferred in `state`, so chunks change nothing.
    """
    rule, classifies, real = LOSSES[loss_name].terms, LOSSES[loss_name].classifies, dtype.type
    logistic, sigmoid = loss_name == "log_loss", low_latency_sigmoid(real)

    @jit.kernel(*_signature(data_dtype, dtype))
    def run(
        X: Any,  # (n, d)
        y: Any,  # (n outputs,) targets, or (n,) class indices
        weights: Any,  # (n,), or empty for all ones
        order: Any,  # indices into X
        _: bool,
        scalar_records: Any,  # (1,) of `SCALARS`
        state: Any,  # the planes of `steps`
        model: Any,  # (outputs (d + 1),): receives the coefficients, then the intercepts
    ) -> int:
        machine.align_frame()
        d, lanes, ahead = X.shape[1], simd.lanes(X), _prefetch_distance(X)
        scalars = scalar_records[0]
        size, tail = padded(d + 1), (vector_count(d, X) - 1) * lanes
        weights_at, last_gain_at = SHARED_PLANES * size, (SHARED_PLANES + GRADIENT) * size
        work = aligned_zeros(2 * size + 3 * _LOSS_BATCH, real)  # last row, weights, loss inputs
        for j in range(0, d, simd.lanes(state)):
            simd.store(work, j, simd.load_partial(state, j, d - j))
            simd.store(work, size + j, simd.load_partial(state, weights_at + j, d - j))
        step, delay, power, l2 = scalars.step, scalars.delay, scalars.power, scalars.l2
        one, epsilon = real(scalars.intercept), real(scalars.epsilon)
        t, seen, max_target, total = scalars.t, int(scalars.seen), scalars.max_target, 0.0
        gain, intercept = state[last_gain_at], state[weights_at + d]
        zero = load_masked(X, 0, 0, work)

        for i in range(len(order)):
            row, later, weight = next_row(y, weights, order, i, ahead, 1)
            eta = step_size(step, delay, power, t)
            decay = real(simd.minimum(eta * l2, 1.0))
            decayed_gain = gain * (real(1) - decay)  # the decay acts on the deferred step too
            simd.prefetch(X, later * d + tail)
            simd.prefetch(X, later * d + tail + lanes - 1)  # a masked load waits for it too
            x = load_masked(X, row * d + tail, d - tail, work)
            sums, j = _step_and_dot(work, tail, size, x, decayed_gain, decay, (zero, zero)), 0
            while j < tail:
                simd.prefetch(X, later * d + j)
                sums = _step_and_dot(
                    work, j, size, load_vector(X, row * d + j, work), decayed_gain, decay, sums
                )
                j += lanes
            overlap, partial_score = simd.total(sums[1]) + one, simd.total(sums[0]) + intercept
            score = simd.fma(gain, overlap, partial_score)
            intercept = simd.fma(gain, one, intercept)
            target = target_of(y, row, 0, 1, classifies)
            in_range, max_target = check_score(score, target, max_target, seen == 0, not classifies)
            if not in_range:
                return i
            sign = real(target + target - 1)
            factor = sign * real(_LOG2_E)
            margin = simd.fma(gain, overlap * factor, partial_score * factor)  # in bits
            if logistic and abs(margin) < SIGMOID_RANGE:  # the loop's critical path
                gain = sigmoid(sign * real(eta * weight), margin)
            else:
                gain = rule(score, real(target), epsilon)[1] * real(-eta * weight)
            t, seen = t + 1, seen + 1
            # The loss itself is only reported, so it can wait until there is a vector of them.
            slot = i & (_LOSS_BATCH - 1)
            for k, value in enumerate((score, real(target), real(weight))):
                work[np.uint64(2 * size + k * _LOSS_BATCH + slot)] = value
            if slot == _LOSS_BATCH - 1 or i == len(order) - 1:
                for k in range(0, slot + 1, simd.lanes(work)):
                    at = 2 * size + k
                    scores, goals = simd.load(work, at), simd.load(work, at + _LOSS_BATCH)
                    losses = rule(scores, goals, epsilon)[0]
                    shares = simd.load_partial(work, at + 2 * _LOSS_BATCH, slot + 1 - k)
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
            simd.store(state, weights_at + j, simd.load(work, size + j))
        state[last_gain_at], state[weights_at + d] = gain, intercept
        scalars.t, scalars.seen, scalars.max_target, scalars.loss = t, seen, max_target, total
        return DONE

    return run

"""The dense recursion's penalties and average, applied to a weight only when a gradient meets it.

Step k multiplies every weight by 1 - eta l2, pulls it toward zero by eta l1 and adds it to the
average. Let s_k be the product of those factors so far, and P_k the sum of eta l1 / s. Between two
gradients a weight is then::

    w_k = s_k sign(R) max(|R| - P_k, 0)

for a constant R, its *reach*, which is what the table holds. Prefix sums over the steps likewise
give its average, and the L1 penalty q that it has paid (see `steps.truncate`).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import borrowing, inline


class Layout(NamedTuple):
    """A column's row of the table: a reach for each output, and then these. 0 means absent."""

    outputs: int
    width: int
    gradient: int  # the offset of the unfinished batch's gradients
    average: int  # it lacks the terms that `_bring_forward` adds
    paid: int  # q, of a weight at zero; any other has paid all that is due


class Sums(NamedTuple):
    """The prefix sums after a step. `history` has a row of them for each deferred step."""

    scale: float  # s
    due: float  # u, the sum of eta l1
    pull: float  # P
    mass: float  # the sum of a s, where a is a step's weight in the average
    pulled_mass: float  # the sum of a s P


@borrowing
def sums_at(history: Any, step: int) -> Sums:
    k = np.uint64(step)
    return Sums(history[k, 0], history[k, 1], history[k, 2], history[k, 3], history[k, 4])


@inline
def advanced(sums: Sums, factor: float, due: float, averaging_weight: float) -> Sums:
    """Return the sums after one more step."""
    scale = sums.scale * factor
    pull, mass = sums.pull + due / scale, averaging_weight * scale
    return Sums(scale, sums.due + due, pull, sums.mass + mass, sums.pulled_mass + mass * pull)


@inline
def shrunk(reach: float, pull: float) -> float:
    """Return w / s."""
    return reach - simd.maximum(-pull, simd.minimum(pull, reach))


@borrowing
def add_gradient(
    table: Any, at: int, change: float, layout: Layout, step: tuple[Any, int, Sums, Sums]
) -> None:
    """Add `change` to w / s. `step` is the history, its last row, and the sums before and after."""
    history, deferred, before, after = step
    if not layout.paid:
        table[np.uint64(at)] += change
        if layout.average:
            table[np.uint64(at + layout.average)] -= change * before.mass
        return
    value, paid = _bring_forward(table, at, layout, history, deferred, before)
    w = (value + change) * after.scale
    sign = math.copysign(1.0, w)
    left = abs(w) - (after.due + sign * paid)  # once all that it owes is paid
    reach = sign * (left * (1 / after.scale) + after.pull) * (left > 0) + 0.0  # with no branch
    table[np.uint64(at)], table[np.uint64(at + layout.paid)] = reach, paid - w
    if layout.average:
        table[np.uint64(at + layout.average)] -= _summed(reach, before)


@inline
def _summed(reach: float, sums: Sums) -> float:
    """Return the sum of a w over all deferred steps, had the weight always had this reach."""
    return reach * sums.mass - math.copysign(1.0 * (reach != 0), reach) * sums.pulled_mass


@borrowing
def _bring_forward(
    table: Any, at: int, layout: Layout, history: Any, deferred: int, now: Sums
) -> tuple[float, float]:
    """Complete a weight's average up to `now`, and return its w / s and q."""
    reach, last = table[np.uint64(at)], now
    # A weight that has come to zero stopped paying then. Without L2, u and P differ by a constant.
    due = now.due - simd.maximum(now.pull - abs(reach), 0.0)
    if deferred and simd.minimum(abs(reach), now.pull - abs(reach)) > 0:  # one branch, not two
        last, scale = _last_step_within(history, deferred, now, abs(reach))
        due = last.due + (abs(reach) - last.pull) * scale
    paid = simd.select(reach != 0, -math.copysign(due, reach), table[np.uint64(at + layout.paid)])
    if layout.average:
        table[np.uint64(at + layout.average)] += _summed(reach, last)
    return shrunk(reach, now.pull), paid


@borrowing
def _last_step_within(history: Any, deferred: int, now: Sums, reach: float) -> tuple[Sums, float]:
    """Return the sums of the last step whose pull is within `reach`, and the next step's scale.

    The pull is smooth, so Newton's method serves, kept within a bracket. At a constant rate 1 / s
    grows in proportion to P, and the step as ln(1 / s). The first guess is Pade's form of that.
    """
    low, high, s = 0, deferred - 1, now.scale
    guess = reach * (deferred * (1 + s)) / (2 * s * now.pull + (1 - s) * reach)
    while True:
        step = int(simd.maximum(simd.minimum(guess, float(high)), float(low)))
        before, after = sums_at(history, step), sums_at(history, step + 1)
        early, late = (after.pull < reach) & (step < high), (before.pull > reach) & (step > low)
        if not early | late:
            return before, after.scale
        low, high = (step + 1, high) if early else (low, step - 1)
        guess = step + (reach - before.pull) / (after.pull - before.pull + 1e-300)


@borrowing
def settle(table: Any, at: int, layout: Layout, history: Any, deferred: int, now: Sums) -> None:
    """Write a weight, its average and its q as they are `now`, from which the sums start anew."""
    value, paid = _bring_forward(table, at, layout, history, deferred, now)
    table[np.uint64(at)] = value * now.scale
    if layout.paid:
        table[np.uint64(at + layout.paid)] = paid

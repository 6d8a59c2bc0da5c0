"""The explicit rates, at the cost of a row's entries.

Step k takes eta l2 w and the gradient from a weight's *total* z, and then w = soft(z, u), with
soft(z, u) = sign(z) max(|z| - u, 0) and u the sum of eta l1 so far. That is the cumulative penalty
of Tsuruoka, Tsujii and Ananiadou (2009), with z = w - q. Let s_k be the product of 1 - eta l2, and
P_k the sum of eta l1 / s. Between two gradients a weight is::

    w_k = s_k soft(R, P_k)

for a constant R, its *reach*, which is what the table holds. Prefix sums over the steps likewise
give the sum of its values, for the average (Xu, 2011).

Under L1 with L2 or an average, it matters at which step a weight came to zero. So the rule
*looks back*, into a history of the sums in its memory. P then starts from a base above any u that
the history can reach, and an item below the base is no reach, but the z of a weight at zero.
"""

from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.elementary import log1p
from fastinfer._kernels.learning.sgd import rows
from fastinfer._kernels.learning.sgd import state as states
from fastinfer._kernels.learning.sgd.rows import Row, entries, entry, row_at, zero_entry
from fastinfer._kernels.learning.sgd.state import INTERCEPT, LANES, State, add_to, gather, place

add_row = rows.add_row
_MIN_SCALE = 1e-6  # below it, differences of the prefix sums would lose their digits
_LEAST_FACTOR = 1e-18  # stands in for a decay that leaves nothing


class Sums(NamedTuple):
    """The prefix sums after a step."""

    scale: float  # s
    due: float  # u
    pull: float  # P
    mass: float  # the sum of s over the averaged steps
    pulled_mass: float  # that of s P


@jit.borrowing
def _latest(state: State) -> Sums:
    scalars = state.scalars
    return Sums(scalars.scale, scalars.due, scalars.pull, scalars.mass, scalars.pulled_mass)


@jit.borrowing
def _recorded(state: State, step: int) -> Sums:
    row, real = machine.reals(state.memory, 5 * step), np.float64
    return Sums(real(row[0]), real(row[1]), real(row[2]), real(row[3]), real(row[4]))


@jit.inline
def soft(value: Any, threshold: Any) -> Any:
    return value - simd.maximum(-threshold, simd.minimum(threshold, value))


@jit.inline
def _signed(size: Any, like: Any) -> Any:
    return simd.select(like < 0, -size, size)


@jit.inline
def _total(reach: Any, base: float, sums: Sums) -> Any:
    """Return z, for a weight that did not come to zero before the step of `sums`."""
    total = _signed((abs(reach) - sums.pull) * sums.scale + sums.due, reach)
    return simd.select(abs(reach) < base, reach, total)


@jit.inline
def _reach(total: Any, sums: Sums) -> Any:
    """Invert `_total`."""
    reach = _signed((abs(total) - sums.due) * (1 / sums.scale) + sums.pull, total)
    return simd.select(abs(total) > sums.due, reach, total)


@jit.inline
def _summed(reach: Any, base: float, sums: Sums) -> Any:
    """Return the sum of w up to the step of `sums`, had the weight always had this reach."""
    summed = _signed(abs(reach) * sums.mass - sums.pulled_mass, reach)
    return simd.select(abs(reach) < base, 0.0, summed)


@jit.borrowing
def _last_step_within(state: State, reach: float) -> int:
    """Return the last step whose pull is within `reach`.

    The pull is smooth, so Newton's method serves, kept within a bracket. At a constant rate 1 / s
    grows in proportion to P, and the step as ln(1 / s), which gives the first guess.
    """
    steps, base = state.scalars.deferred, state.scalars.base
    growth = 1 / state.scalars.scale - 1 + 1e-100
    share = (reach - base) / (state.scalars.pull - base)
    low, high, guess = 0, int(steps) - 1, steps * log1p(growth * share) / log1p(growth)
    while True:
        step = int(simd.maximum(simd.minimum(guess, float(high)), float(low)))
        before, after = _recorded(state, step).pull, _recorded(state, step + 1).pull
        early, late = (after < reach) & (step < high), (before > reach) & (step > low)
        if not early | late:
            return step
        low, high = (step + 1, high) if early else (low, step - 1)
        guess = step + (reach - before) / (after - before + 1e-300)


@jit.borrowing
def _looked_back(state: State, reach: float) -> tuple[float, float]:
    """Return z and the sum of w, for a weight that may have come to zero at any step."""
    base = state.scalars.base
    last = following = _latest(state)
    if state.looks_back and base <= abs(reach) < last.pull:
        step = _last_step_within(state, abs(reach))
        last, following = _recorded(state, step), _recorded(state, step + 1)
    return _total(reach, base, following), _summed(reach, base, last)


@jit.borrowing
def _catch_up(state: State, output: int, column: int, pull: float) -> None:
    """If a weight came to zero before the step that has this pull, replace its reach with z."""
    at = place(state, output, column)
    reach = state.table[at]
    if simd.minimum(abs(reach) - state.scalars.base, pull - abs(reach)) >= 0:  # one branch
        state.table[at], summed = _looked_back(state, reach)
        if state.average:
            state.table[place(state, state.average + output, column)] += summed


@jit.borrowing
def _add_gradient(state: State, output: int, column: int, x: Any, gain: Any, before: Sums) -> None:
    """Add `gain` x to z. `before` is the sums without the present step."""
    table, at, real = state.table, place(state, output, column), state.table.dtype.type
    old, now = simd.load_like(x, table, at), _latest(state)
    if not state.looks_back:
        moved = x * (gain * real(1 / now.scale))
        simd.store(table, at, old + moved)
        if state.average:
            add_to(state, state.average + output, column, moved * real(-before.mass))
        return
    base = state.scalars.base
    new = _reach(_total(old, base, now) + x * gain, now)
    simd.store(table, at, simd.convert(new, real))
    if state.average:
        difference = _summed(old, base, before) - _summed(new, base, before)
        add_to(state, state.average + output, column, simd.convert(difference, real))


@jit.borrowing
def _add_batch(state: State, X: Any, output: int, column: int, gain: Any, before: Sums) -> None:
    zero, at = zero_entry(X, state), place(state, state.gradient + output, column)
    if state.pitch == 1 and state.looks_back:
        _catch_up(state, output, column, before.pull)
    _add_gradient(state, output, column, simd.load_like(zero, state.table, at), gain, before)
    simd.store(state.table, at, zero)


@jit.borrowing
def decay(state: State, eta: float) -> None:
    """Apply a step's L2 penalty to every weight."""
    factor = max(1 - eta * state.scalars.l2, _LEAST_FACTOR)
    state.scalars.scale *= factor
    if state.scalars.scale * factor < _MIN_SCALE:
        state.scalars.countdown = 0


@jit.borrowing
def _advance(state: State, eta: float) -> None:
    """Apply a step's penalties to every weight, and add it to the average."""
    scalars = state.scalars
    decay(state, eta)
    if state.has_l1:
        scalars.due += eta * scalars.l1
        scalars.pull += eta * scalars.l1 / scalars.scale
    if state.average and scalars.t >= scalars.average_from:
        scalars.mass += scalars.scale
        scalars.pulled_mass += scalars.scale * scalars.pull
    if state.looks_back:
        scalars.deferred, scalars.countdown = scalars.deferred + 1, scalars.countdown - 1
        for k, item in enumerate(_latest(state)):
            state.memory[np.uint64(5 * int(scalars.deferred) + k)] = item


@jit.borrowing
def score(state: State, X: Any, row: Row, weight: float, curvature: float, terms: Any) -> float:
    table, real = state.table, state.table.dtype.type
    for c in range(state.outputs):
        even = odd = zero_entry(X, state)  # two sums in turn halve the wait for each addition
        for k in entries(X, row.length, state):
            column, x = entry(X, row, k, state)
            reach = simd.load_like(x, table, place(state, c, column))
            reach = soft(reach, real(state.scalars.pull)) if state.has_l1 else reach
            even, odd = odd, even + x * reach
        product = real(state.scalars.scale) * simd.total(even + odd)
        terms[c] = product + table[place(state, c, INTERCEPT)]
    return 0.0


@jit.borrowing
def step(state: State, X: Any, order: Any, i: int, row: Row, gains: Any, eta: float) -> None:
    before, first = _latest(state), i + 1 - int(state.scalars.pending)
    _advance(state, eta)
    for c in range(state.outputs):
        gain = gains[c]
        if state.gradient and (first < 0 or state.pitch > 1):
            for column in entries(X, state.columns, state):
                _add_batch(state, X, c, column, gain, before)
        elif state.gradient:
            for earlier in range(first, i + 1):
                member = row_at(X, order, earlier, 0)
                for k in entries(X, member.length, state):
                    _add_batch(state, X, c, entry(X, member, k, state)[0], gain, before)
        elif gain or state.pitch > 1:  # dense rows meet every weight, so none falls behind
            for k in entries(X, row.length, state):
                column, x = entry(X, row, k, state)
                if state.pitch == 1 and state.looks_back:
                    _catch_up(state, c, column, before.pull)
                _add_gradient(state, c, column, x, gain, before)


@jit.borrowing
def coefficients(state: State, output: int, column: int) -> Any:
    reach, scalars = gather(state, output, column), state.scalars
    if not states.model_plane(state):
        return soft(reach, scalars.pull) * scalars.scale
    summed = reach * scalars.mass
    if state.has_l1:
        for k in range(LANES):
            own = _looked_back(state, simd.lane(reach, k))[1]
            summed = simd.select(simd.iota(np.int64, LANES) == k, own, summed)
    summed += gather(state, state.average + output, column)
    return summed * (1 / (scalars.t - scalars.average_from))


@jit.borrowing
def intercept(state: State, output: int) -> float:
    return state.table[place(state, states.model_plane(state) + output, INTERCEPT)]


@jit.borrowing
def settle(state: State, base: float) -> None:
    """Rewrite every weight for sums that start anew, at s = 1 and P = `base`."""
    fresh = Sums(1.0, state.scalars.due, base, 0.0, 0.0)
    for column in range(state.columns):
        for c in range(state.outputs):
            total, summed = _looked_back(state, state.table[place(state, c, column)])
            state.table[place(state, c, column)] = _reach(total, fresh)
            if state.average:
                add_to(state, state.average + c, column, summed)

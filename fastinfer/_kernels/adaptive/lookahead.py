"""Any gradient rule for one filter on one input, a vector of samples at a time.

Unrolled from the weights w at the start of a block, w <- w + g_i conj(v_i) gives

    y_j = w . v_j + sum over i < j of g_i (conj(v_i) . v_j).

So the whole block is filtered with w, each gain corrects the outputs after it, and the weights
take all the block's updates at once. It is the same recursion, but no sample waits for a sum over
the taps, and each stretch of input that is loaded serves both an update and a filtering.

conj(v_i) . v_j is a sliding sum of lagged products. It is kept as the sum of a suffix of the old
products and a prefix of the new ones, so nothing is subtracted and a loud sample leaves no trace.
The next suffixes are summed between the corrections, where the machine would otherwise wait.
"""

import functools
from collections.abc import Callable
from typing import Any

from fastinfer._kernels.adaptive import layout as slots
from fastinfer._kernels.adaptive.layout import Chunk, Layout, Tuning
from fastinfer._kernels.adaptive.rules import FLOOR_SHARE, Rule, follow, is_runaway, usual_energy
from fastinfer._kernels.core.complex_lanes import (
    below,
    conj,
    fetch,
    filled,
    first,
    for_each_lane,
    multiply_add,
    parts,
    power,
    real,
    rotate,
    row_sums,
    second,
    swap,
    third,
    width,
)
from fastinfer._kernels.core.jit import borrowing, specialised
from fastinfer._kernels.core.machine import reals, registers
from fastinfer._kernels.core.simd import Lanes, any_lane, fma, select, store


@borrowing
def _clear(j: int, zero: Lanes, sums: Any) -> Lanes:
    store(sums, j * width(zero), zero)
    return zero


@functools.cache
def _sweep(direction: Callable[..., Lanes], leaky: bool) -> Callable[..., Lanes]:
    @borrowing
    @specialised
    def share(j: int, halves: tuple[Lanes, Lanes], given: tuple[Any, ...]) -> tuple[Lanes, Lanes]:
        """Do lane j's share for one vector of taps: a sample's, or half a complex sample's."""
        x, gains, factors, sums = given
        factor, at = factors[0] if j % 2 == 0 else factors[1], j * width(halves[0])
        v = fetch(factor, x, j - j % parts(factor))
        store(sums, at, fma(factor, v, fetch(factor, sums, at)))
        return halves[1], fma(filled(factor, gains[j]), direction(v), halves[0])

    @borrowing
    @specialised
    def advance(w: Lanes, keep: Lanes, done: Lanes, x: Any, gains: Any, sums: Any) -> Lanes:
        """Return `w` updated, and add the products with `done`, the vector before it, to `sums`.

        Complex products are real ones, lane by lane: g conj(v) is conj(Re g v) + swap(Im g v), and
        the parts of w . v are the lane sums of conj(w) v and of swap(w) v.
        """
        halves = conj(w * keep if leaky else w), filled(w, -0.0)  # adding -0 compiles to nothing
        halves = for_each_lane(w, share, halves, (x, gains, (conj(done), swap(done)), sums))
        return conj(halves[0]) + swap(halves[1])

    @borrowing
    @specialised
    def sweep(zero: Lanes, weights: Any, size: int, x: Any, gains: Any, keep: Lanes) -> Lanes:
        """Apply the gains of the block whose windows start at x[0], and filter the next block.

        The next block lies one vector further on, so its filtering trails by one vector of taps.
        """
        lanes, sums = width(zero), registers(zero)
        last = (size - 1) // lanes * lanes
        for_each_lane(zero, _clear, zero, sums)
        done = advance(fetch(zero, weights, 0), keep, zero, x, gains, sums)
        for_each_lane(zero, _clear, -zero, sums)
        for k in range(0, last, lanes):
            store(weights, k, done)
            w = fetch(zero, weights, k + lanes)
            done = advance(w, keep, done, reals(x, k + lanes), gains, sums)
        done = select(below(zero, size - last), done, 0)
        store(weights, last, done)
        advance(zero, keep, done, reals(x, last + lanes), gains, sums)
        return row_sums(zero, sums)

    return sweep


@functools.cache
def _lagged_products(direction: Callable[..., Lanes]) -> tuple[Callable[..., Any], ...]:
    @borrowing
    @specialised
    def add_product(x: Any, at: int, total: Lanes) -> Lanes:
        """Add conj(x[m]) x[m + lag] for a vector of lags, where x[m] lies at entry `at`."""
        later, here = fetch(total, x, at), reals(x, at)  # which spares a test for a negative index
        total = fma(direction(filled(total, here[0])), later, total)
        if parts(total) == 2:
            total = fma(conj(direction(filled(total, here[1]))), swap(later), total)
        return total

    @borrowing
    @specialised
    def sum_suffixes(zero: Lanes, x: Any, old: int, count: int, suffixes: Any) -> None:
        """For each j under `count`, store the sum of the products from j to `old` - 1."""
        step, lanes = parts(zero), width(zero)
        a, b, c, d = zero, zero, zero, zero
        for m in range(count - 1, old):
            a, b, c, d = b, c, d, add_product(x, m * step, a)
        total = (a + b) + (c + d)
        store(suffixes, (count - 1) * lanes, total)
        for m in range(count - 2, -1, -1):
            total += add_product(x, m * step, -zero)
            store(suffixes, m * lanes, total)

    return add_product, sum_suffixes


@functools.cache
def form(rule: Rule) -> Callable[..., None]:
    """Return the recursion for `rule`."""
    gain_of, direction, leaky, guarded, _ = rule
    sweep = _sweep(direction, leaky)
    add_product, sum_suffixes = _lagged_products(direction)

    @borrowing
    @specialised
    def lookahead(zero: Lanes, cell: Lanes, chunk: Chunk, layout: Layout, tuning: Tuning) -> None:
        lanes, step, size, samples = width(zero), parts(zero), layout.size, chunk.samples
        block, taps = lanes // step, size // step
        weights, x = reals(chunk.record, slots.SLOTS * lanes), reals(chunk.x, lanes)
        # Local arrays alias nothing, so the sweep can hold the gains in registers.
        gains, keeps, suffixes = registers(zero), registers(zero), chunk.spare
        wide = slots.load_peaks(zero, chunk.record)
        peaks = first(cell, wide[0]), first(cell, wide[1]), first(cell, wide[2])
        start_power = first(cell, slots.slot(zero, chunk.record, slots.START_POWER))
        one = filled(cell, 1)
        kept, prefix, suffix, age = one, zero, zero, 0
        place, way = 0, lanes  # new suffixes replace those just read, so `place` goes to and fro
        sum_suffixes(zero, x, taps - 1, min(taps, samples), suffixes)
        store(gains, 0, zero)
        for start in range(0, samples + block, block):  # the last round only applies the gains
            previous = reals(chunk.x, start * step)
            ahead = sweep(zero, weights, size, previous, gains, first(zero, kept))
            y, next_y = first(cell, ahead), second(cell, ahead)
            count = min(block, samples - start)
            if count < block:
                store(gains, 0, zero)
            for j in range(count):
                n = start + j
                if age == taps:  # the window holds none of the old products any more
                    prefix, suffix, age, place, way = zero, zero, 0, place - way, -way
                prefix = add_product(x, n * step + size - step, prefix)
                products = prefix + fetch(zero, suffixes, place)
                if n - age + taps < samples:  # the suffixes for the next `taps` samples, last first
                    store(suffixes, place, suffix)
                    suffix = add_product(x, (n + 2 * (taps - 1 - age)) * step, suffix)
                age, place = age + 1, place + way
                d = fetch(cell, chunk.d, n * chunk.pitch)
                active = fetch(cell, chunk.active, n * step * chunk.masked)
                energy, floor = real(first(cell, products)), filled(cell, tuning.eps)
                if guarded:
                    peaks = follow(peaks, energy, power(d), tuning.recent_decay)
                    floor = FLOOR_SHARE * usual_energy(peaks)
                    runaway = is_runaway(power(y), peaks, start_power * energy)
                    if any_lane(runaway) and any_lane(active > 0):
                        y, next_y, ahead = cell, cell, zero
                        store(gains, 0, zero)
                        for k in range(0, size, lanes):
                            store(weights, k, zero)
                gain = gain_of(d - y, active * tuning.step, energy + floor)
                store(chunk.y, n * chunk.pitch, y)
                store(gains, j * step, gain)
                if leaky:
                    keep = one - active * tuning.leakage
                    store(keeps, j * step, keep)
                    next_y, ahead = next_y * keep, ahead * first(zero, keep)
                # The next output is corrected on its own, to keep shuffles off the critical path.
                y = multiply_add(second(cell, products), gain, next_y)
                ahead = multiply_add(products, first(zero, gain), ahead)
                next_y, ahead = third(cell, ahead), rotate(ahead)
            if leaky:  # an update leaks from the sample after it on
                kept = one
                for j in range(count - 1, -1, -1):
                    store(gains, j * step, fetch(cell, gains, j * step) * kept)
                    kept *= fetch(cell, keeps, j * step)
        wide = first(zero, peaks[0]), first(zero, peaks[1]), first(zero, peaks[2])
        slots.save_peaks(chunk.record, wide)

    return lookahead

"""The LMS family for one filter on one input, a vector of samples at a time.

Unrolled from the weights w at the start of a block, w <- w + g_i conj(v_i) gives

    y_j = w . v_j + sum over i < j of g_i (conj(v_i) . v_j).

So the whole block is filtered with w, each gain corrects the outputs after it, and the weights
take all the block's updates at once. It is the same recursion, but no sample waits for a sum over
the taps, and each stretch of input that is loaded serves both an update and a filtering. Benesty
and Duhamel (1992), "A fast exact least mean square adaptive algorithm", use the same identity.

The correlation conj(v_i) . v_j is a sliding sum of lagged products. It is kept as a suffix sum of
the old products plus a prefix sum of the new ones, so nothing is subtracted and a loud sample
leaves no rounding error behind. Every `taps` samples the new products become the old ones. The
next suffix sums are formed between the corrections, where the processor would otherwise wait.
"""

import functools
from collections.abc import Callable
from typing import Any

from fastinfer._kernels.adaptive.levels import Peaks, is_runaway, update_peaks, usual_energy
from fastinfer._kernels.adaptive.memory_layout import (
    SLOTS,
    START_POWER,
    Chunk,
    Layout,
    Parameters,
    Reals,
    load_peaks,
    save_peaks,
    slot,
)
from fastinfer._kernels.adaptive.update_rules import EPS_SHARE, UpdateRule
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


@functools.cache
def recursion(rule: UpdateRule) -> Callable[..., None]:
    """Return the recursion for `rule`."""
    gain_of, direction, leaky, auto_regularised, _ = rule
    update_and_filter = _block_sweep(direction, leaky)
    add_products, sum_suffixes = _lagged_products(direction)

    @borrowing
    @specialised
    def lookahead(
        zero: Lanes, cell: Lanes, chunk: Chunk, layout: Layout, params: Parameters
    ) -> None:
        lanes, item = width(zero), parts(zero)  # the real entries of a vector and of a sample
        size, samples = layout.window_size, chunk.samples
        block, taps = lanes // item, size // item
        weights = reals(chunk.record, SLOTS * lanes)
        x = reals(chunk.x, lanes)
        peaks = _resized_peaks(cell, load_peaks(zero, chunk.record))
        start_power = first(cell, slot(zero, chunk.record, START_POWER))
        one = filled(cell, 1)

        # Local arrays alias nothing, so the sweep can hold the gains in registers.
        gains, retentions = registers(zero), registers(zero)
        block_retention = one
        suffixes = chunk.scratch
        prefix, next_suffix, prefix_length = zero, zero, 0
        # Each new suffix sum replaces the one just read, so the table is walked to and fro.
        suffix_at, suffix_step = 0, lanes
        sum_suffixes(zero, x, taps - 1, min(taps, samples), suffixes)
        store(gains, 0, zero)

        for start in range(0, samples + block, block):  # the last round only applies the gains
            previous_x = reals(chunk.x, start * item)
            outputs = update_and_filter(
                zero, weights, size, previous_x, gains, first(zero, block_retention)
            )
            y, next_y = first(cell, outputs), second(cell, outputs)
            count = min(block, samples - start)
            if count < block:
                store(gains, 0, zero)
            for j in range(count):
                n = start + j
                if prefix_length == taps:  # the window holds none of the old products any more
                    prefix, next_suffix, prefix_length = zero, zero, 0
                    suffix_step = -suffix_step
                    suffix_at += suffix_step
                prefix = add_products(x, n * item + size - item, prefix)
                correlations = prefix + fetch(zero, suffixes, suffix_at)  # conj(v[n]) . v[n + lag]
                if n - prefix_length + taps < samples:  # for the next `taps` samples, last first
                    store(suffixes, suffix_at, next_suffix)
                    mirrored = n + 2 * (taps - 1 - prefix_length)
                    next_suffix = add_products(x, mirrored * item, next_suffix)
                prefix_length += 1
                suffix_at += suffix_step

                d = fetch(cell, chunk.d, n * chunk.stride)
                active = fetch(cell, chunk.active, n * item * chunk.masked)
                energy = real(first(cell, correlations))
                eps = filled(cell, params.regulariser)
                if auto_regularised:
                    peaks = update_peaks(peaks, energy, power(d), params.recent_decay)
                    eps = EPS_SHARE * usual_energy(peaks)
                    runaway = is_runaway(power(y), peaks, start_power * energy)
                    if any_lane(runaway) and any_lane(active > 0):  # start again from w = 0
                        y, next_y, outputs = cell, cell, zero
                        store(gains, 0, zero)
                        for k in range(0, size, lanes):
                            store(weights, k, zero)
                gain = gain_of(d - y, active * params.step, energy + eps)
                store(chunk.y, n * chunk.stride, y)
                store(gains, j * item, gain)

                if leaky:
                    retention = one - active * params.leakage
                    store(retentions, j * item, retention)
                    next_y = next_y * retention
                    outputs = outputs * first(zero, retention)
                # The next output is corrected on its own, to keep shuffles off the critical path.
                y = multiply_add(second(cell, correlations), gain, next_y)
                outputs = multiply_add(correlations, first(zero, gain), outputs)
                next_y = third(cell, outputs)
                outputs = rotate(outputs)
            if leaky:  # an update leaks from the sample after it on
                block_retention = one
                for j in range(count - 1, -1, -1):
                    store(gains, j * item, fetch(cell, gains, j * item) * block_retention)
                    block_retention *= fetch(cell, retentions, j * item)
        save_peaks(chunk.record, _resized_peaks(zero, peaks))

    return lookahead


@borrowing
def _resized_peaks(like: Lanes, peaks: Peaks) -> Peaks:
    return Peaks(
        first(like, peaks.energy), first(like, peaks.d_power), first(like, peaks.recent_d_power)
    )


@borrowing
def _clear_sum(j: int, zero: Lanes, sums: Reals) -> Lanes:
    store(sums, j * width(zero), zero)
    return zero


@functools.cache
def _block_sweep(direction: Callable[..., Lanes], leaky: bool) -> Callable[..., Lanes]:
    """Return the pass over the weights that applies one block's gains and filters the next block.

    Complex products are done as real ones, lane by lane: g conj(v) is conj(Re g v) + swap(Im g v),
    and the two parts of w . v are the lane sums of conj(w) v and of swap(w) v. So even lanes j
    deal with real parts and odd ones with imaginary parts. For real items they merely alternate.
    """

    @borrowing
    @specialised
    def add_lane(
        j: int, updates: tuple[Lanes, Lanes], given: tuple[Any, ...]
    ) -> tuple[Lanes, Lanes]:
        """Add lane j's terms to the output's sum and to `updates`, whose two halves take turns."""
        x, gains, weight_forms, sums = given
        w = weight_forms[0] if j % 2 == 0 else weight_forms[1]
        v = fetch(w, x, j - j % parts(w))
        at = j * width(w)
        store(sums, at, fma(w, v, fetch(w, sums, at)))
        return updates[1], fma(filled(w, gains[j]), direction(v), updates[0])

    @borrowing
    @specialised
    def update_vector(
        w: Lanes, retention: Lanes, updated: Lanes, x: Reals, gains: Reals, sums: Reals
    ) -> Lanes:
        """Return `w` updated, and filter into `sums` with `updated`, the vector before it."""
        if leaky:
            w = w * retention
        updates = conj(w), filled(w, -0.0)  # adding -0 compiles to nothing
        weight_forms = conj(updated), swap(updated)
        updates = for_each_lane(w, add_lane, updates, (x, gains, weight_forms, sums))
        return conj(updates[0]) + swap(updates[1])

    @borrowing
    @specialised
    def update_and_filter(
        zero: Lanes, weights: Reals, size: int, x: Reals, gains: Reals, retention: Lanes
    ) -> Lanes:
        """Apply the gains of the block whose windows start at x[0]; return the next one's w . v_j.

        The next block lies one vector further on, so its filtering trails by one vector of taps.
        """
        lanes = width(zero)
        last = (size - 1) // lanes * lanes
        sums = registers(zero)  # a vector of partial sums for each lane of the result
        for_each_lane(zero, _clear_sum, zero, sums)
        updated = update_vector(fetch(zero, weights, 0), retention, zero, x, gains, sums)
        for_each_lane(zero, _clear_sum, -zero, sums)  # nothing was there to filter with yet
        for k in range(0, last, lanes):
            store(weights, k, updated)
            w = fetch(zero, weights, k + lanes)
            updated = update_vector(w, retention, updated, reals(x, k + lanes), gains, sums)
        updated = select(below(zero, size - last), updated, 0)
        store(weights, last, updated)
        update_vector(zero, retention, updated, reals(x, last + lanes), gains, sums)
        return row_sums(zero, sums)

    return update_and_filter


@functools.cache
def _lagged_products(direction: Callable[..., Lanes]) -> tuple[Callable[..., Any], ...]:
    """Return the two functions that sum conj(direction(x[m])) x[m + lag], a lag in each item."""

    @borrowing
    @specialised
    def add_products(x: Reals, at: int, total: Lanes) -> Lanes:
        """Add the products of the sample x[m] that lies at entry `at`."""
        later = fetch(total, x, at)
        sample = reals(x, at)  # unlike x[at], this needs no test for a negative index
        total = fma(direction(filled(total, sample[0])), later, total)
        if parts(total) == 2:
            total = fma(conj(direction(filled(total, sample[1]))), swap(later), total)
        return total

    @borrowing
    @specialised
    def sum_suffixes(zero: Lanes, x: Reals, stop: int, count: int, suffixes: Reals) -> None:
        """For each j under `count`, store the sum of the products of samples j to `stop` - 1."""
        lanes, item = width(zero), parts(zero)
        a, b, c, d = zero, zero, zero, zero  # four accumulators in turn hide the latency
        for m in range(count - 1, stop):
            a, b, c, d = b, c, d, add_products(x, m * item, a)
        total = (a + b) + (c + d)
        store(suffixes, (count - 1) * lanes, total)
        for m in range(count - 2, -1, -1):
            total += add_products(x, m * item, -zero)
            store(suffixes, m * lanes, total)

    return add_products, sum_suffixes

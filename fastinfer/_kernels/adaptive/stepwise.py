"""Any gradient rule, a sample at a time: the form for banks, several inputs and block updates.

Each sample makes one sweep over the weights, which applies the previous sample's update and
filters with the result. Filters that lie side by side need no sum across a vector at all.
"""

import functools
from collections.abc import Callable
from typing import Any

from fastinfer._kernels.adaptive import layout as slots
from fastinfer._kernels.adaptive.layout import Chunk, Layout, Tuning, set_slot, slot
from fastinfer._kernels.adaptive.rules import FLOOR_SHARE, Rule, follow, is_runaway, usual_energy
from fastinfer._kernels.core.complex_lanes import (
    add_parts,
    below,
    fetch,
    filled,
    multiply_add,
    multiply_conj_add,
    power,
    repeat,
    resized,
    sum_items,
    width,
)
from fastinfer._kernels.core.jit import borrowing, specialised
from fastinfer._kernels.core.simd import Lanes, any_lane, fma, prefetch_far, select, store


@borrowing
def item(like: Lanes, cell: Lanes, array: Any, index: int) -> Lanes:
    """Load what a group holds for one sample or tap: a `cell`, spread over a whole vector."""
    if width(cell) == width(like):
        return fetch(like, array, index)
    return repeat(like, array, index)


@borrowing
def window(like: Lanes, cell: Lanes, x: Any, start: int, k: int, size: int) -> Lanes:
    """Load from entry `k` on of the `size` entries at `start`; what lies past them reads zero."""
    values = fetch(like, x, start + k)
    return values if width(cell) == width(like) else select(below(like, size - k), values, 0)


@borrowing
def collect(cell: Lanes, partial: Lanes) -> Lanes:
    """Finish a sum over the taps."""
    return partial if width(cell) == width(partial) else sum_items(partial)


@borrowing
def fetch_ahead(like: Lanes, chunk: Chunk, n: int) -> None:
    """Start loading sample n of the next chunk: the machine does not foresee strided rows."""
    at = (n + chunk.samples) * chunk.pitch
    for k in at, at + width(like) // 2:
        prefetch_far(chunk.source, k)
        prefetch_far(chunk.d, k)
        prefetch_far(chunk.y, k)
        prefetch_far(chunk.e, k)


@functools.cache
def form(rule: Rule, sliding: bool) -> Callable[..., None]:
    """Return the recursion for `rule`. `sliding`: the window moves by one vector a sample."""
    gain_of, direction, leaky, guarded, blockwise = rule

    @borrowing
    @specialised
    def stepwise(zero: Lanes, cell: Lanes, chunk: Chunk, layout: Layout, tuning: Tuning) -> None:
        record, x, size = chunk.record, chunk.x, layout.size
        lanes, hop = width(zero), layout.inputs * width(cell)
        weights, one = slots.SLOTS * lanes, filled(zero, 1)
        peaks, count = slots.load_peaks(zero, record), slot(zero, record, slots.COUNT)
        gain, keep, due, previous = zero, one, zero > zero, lanes
        for n in range(chunk.samples + 1):  # the last round only applies the last update
            start, applying = lanes + n * hop, any_lane(due)
            y, other_y, energy, other_energy = zero, zero, zero, zero  # two chains of additions
            new = fetch(zero, x, previous)
            for k in range(0, size, lanes):
                old = direction(new if sliding else window(zero, cell, x, previous, k, size))
                new = window(zero, cell, x, start, k, size)
                w = fetch(zero, record, weights + k)
                if blockwise:
                    gathered = multiply_conj_add(gain, old, fetch(zero, record, layout.extra + k))
                    if applying:
                        w = select(due, fma(keep, w, gathered), w)
                        gathered = select(due, 0, gathered)
                    store(record, layout.extra + k, gathered)
                else:
                    w = multiply_conj_add(gain, old, w * keep if leaky or guarded else w)
                store(record, weights + k, w)
                y, other_y = other_y, multiply_add(w, new, y)
                energy, other_energy = other_energy, fma(new, new, energy)
            if n == chunk.samples:
                break
            y, energy = collect(cell, y + other_y), add_parts(collect(cell, energy + other_energy))
            if sliding and chunk.distant:
                fetch_ahead(zero, chunk, n)
            at, previous = n * chunk.pitch, start
            d = item(zero, cell, chunk.d, at)
            active = item(zero, cell, chunk.active, n * width(cell) * chunk.masked)
            keep, floor = one - active * tuning.leakage, filled(zero, tuning.eps)
            if guarded:
                peaks = follow(peaks, energy, power(d), tuning.recent_decay)
                floor = FLOOR_SHARE * usual_energy(peaks)
                allowance = slot(zero, record, slots.START_POWER) * energy
                runaway = is_runaway(power(y) * active, peaks, allowance)
                if any_lane(runaway):
                    y, keep = select(runaway, 0, y), select(runaway, 0, keep)
            if blockwise:
                due = count + active >= tuning.block
                count = select(due, 0, count + active)
            gain = gain_of(d - y, active * tuning.step, energy + floor)
            store(chunk.y, at, resized(cell, y))
        slots.save_peaks(record, peaks)
        set_slot(record, slots.COUNT, count)

    return stepwise

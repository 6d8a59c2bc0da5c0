"""The LMS family, a sample at a time: for banks, several inputs and block updates.

Each sample makes one sweep over the weights, which applies the previous sample's update and
filters with the result:

    w <- retention w + gain conj(direction(v[n-1])),    y[n] = w . v[n].
"""

import functools
from collections.abc import Callable

from fastinfer._kernels.adaptive.levels import is_runaway, update_peaks, usual_energy
from fastinfer._kernels.adaptive.memory_layout import (
    BLOCK_COUNT,
    SLOTS,
    START_POWER,
    Chunk,
    Layout,
    Parameters,
    load_peaks,
    save_peaks,
    set_slot,
    slot,
)
from fastinfer._kernels.adaptive.update_rules import EPS_SHARE, UpdateRule
from fastinfer._kernels.adaptive.windows import load_cell, load_window, sum_taps
from fastinfer._kernels.core.complex_lanes import (
    add_parts,
    fetch,
    filled,
    multiply_add,
    multiply_conj_add,
    power,
    resized,
    width,
)
from fastinfer._kernels.core.jit import borrowing, specialised
from fastinfer._kernels.core.simd import Lanes, any_lane, fma, prefetch_far, select, store


@borrowing
def _prefetch_next_chunk(zero: Lanes, chunk: Chunk, n: int) -> None:
    """Start loading sample n of the next chunk: the processor does not foresee strided rows."""
    at = (n + chunk.samples) * chunk.stride
    for k in at, at + width(zero) // 2:  # a group spans two cache lines
        prefetch_far(chunk.source, k)
        prefetch_far(chunk.d, k)
        prefetch_far(chunk.y, k)
        prefetch_far(chunk.e, k)


@functools.cache
def recursion(rule: UpdateRule, sliding: bool) -> Callable[..., None]:
    """Return the recursion for `rule`.

    `sliding` says that the window moves by one vector a sample, so that each vector which is
    loaded for v[n] also serves as the next tap of v[n-1].
    """
    gain_of, direction, leaky, auto_regularised, blockwise = rule

    @borrowing
    @specialised
    def stepwise(
        zero: Lanes, cell: Lanes, chunk: Chunk, layout: Layout, params: Parameters
    ) -> None:
        record, x, size = chunk.record, chunk.x, layout.window_size
        lanes, one = width(zero), filled(zero, 1)
        hop = layout.inputs * width(cell)
        weights_at, update_sum_at = SLOTS * lanes, layout.extra_offset
        peaks = load_peaks(zero, record)
        block_count = slot(zero, record, BLOCK_COUNT)
        block_ends = zero > zero  # false in every lane
        gain, retention = zero, one
        previous = lanes  # where v[n-1] starts in x
        for n in range(chunk.samples + 1):  # the last round only applies the last update
            start = lanes + n * hop
            any_block_ends = any_lane(block_ends)
            # Each sum alternates between two accumulators, which halves its latency.
            y, other_y = zero, zero
            energy, other_energy = zero, zero
            v = fetch(zero, x, previous)
            for k in range(0, size, lanes):
                old_v = direction(v if sliding else load_window(zero, cell, x, previous, k, size))
                v = load_window(zero, cell, x, start, k, size)
                w = fetch(zero, record, weights_at + k)
                if blockwise:
                    update_sum = fetch(zero, record, update_sum_at + k)
                    update_sum = multiply_conj_add(gain, old_v, update_sum)
                    if any_block_ends:
                        w = select(block_ends, fma(retention, w, update_sum), w)
                        update_sum = select(block_ends, 0, update_sum)
                    store(record, update_sum_at + k, update_sum)
                else:
                    if leaky or auto_regularised:
                        w = w * retention
                    w = multiply_conj_add(gain, old_v, w)
                store(record, weights_at + k, w)
                y, other_y = other_y, multiply_add(w, v, y)
                energy, other_energy = other_energy, fma(v, v, energy)
            if n == chunk.samples:
                break
            y = sum_taps(cell, y + other_y)
            energy = add_parts(sum_taps(cell, energy + other_energy))
            previous = start
            if sliding and chunk.prefetch:
                _prefetch_next_chunk(zero, chunk, n)

            d = load_cell(zero, cell, chunk.d, n * chunk.stride)
            active = load_cell(zero, cell, chunk.active, n * width(cell) * chunk.masked)
            retention = one - active * params.leakage
            eps = filled(zero, params.regulariser)
            if auto_regularised:
                peaks = update_peaks(peaks, energy, power(d), params.recent_decay)
                eps = EPS_SHARE * usual_energy(peaks)
                allowance = slot(zero, record, START_POWER) * energy
                runaway = is_runaway(power(y) * active, peaks, allowance)
                if any_lane(runaway):
                    y = select(runaway, 0, y)
                    retention = select(runaway, 0, retention)  # the next sweep clears w
            if blockwise:
                block_ends = block_count + active >= params.block
                block_count = select(block_ends, 0, block_count + active)
            gain = gain_of(d - y, active * params.step, energy + eps)
            store(chunk.y, n * chunk.stride, resized(cell, y))
        save_peaks(record, peaks)
        set_slot(record, BLOCK_COUNT, block_count)

    return stepwise

"""Direct sampling over AWGN in a plane, deciding only the symbols that could be wrong.

Noise shorter than the distance to the nearest boundary causes no error, and its length is known
from one random word. So one loop draws every trial and queues those whose word is small enough, and
another finishes these as `direct` would. The draws and the counts are those of `direct`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, machine, random, simd
from fastinfer._kernels.core.compact import append
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, convert
from fastinfer._kernels.montecarlo.direct import LANES, Variant, wrong_bits
from fastinfer._kernels.montecarlo.link import NOISE, Link, by_priors
from fastinfer._kernels.montecarlo.rules import Symbol

_FULL = 1024
_ROOM = _FULL + 2 * LANES
QUEUE = 3 * _ROOM  # words: each trial's uniform, its other word, and its place
MOST_RISKY = 0.65  # the share of trials past which queueing is a loss
_ZERO = np.uint32(0)


@borrowing
def _enqueue(
    queue: Any, held: int, keep: Lanes, u: Lanes, word: Lanes, place: Lanes, placed: bool
) -> int:
    append(queue, _ROOM + held, keep, word)
    if placed:
        append(queue, 2 * _ROOM + held, keep, place)
    return append(queue, held, keep, convert(simd.to_bits(u), np.uint32))


@functools.cache
def compiled(variant: Variant) -> Callable[..., None]:
    """Return the twin of `direct.compiled`, for which only a uniform under `risky` can err."""
    rule, source, labelled, _, _ = variant
    placed = source is by_priors  # only that source asks which trial it serves

    @borrowing
    @jit.specialised
    def decide(link: Link, base: int, queue: Any, held: int, sums: Any) -> Any:
        lane = simd.iota(np.uint32, LANES)
        unfaded = simd.splat_like(lane, np.float32(1))
        for at in range(0, held, LANES):
            u = simd.from_bits(convert(simd.load_like(lane, queue, at), np.int32))
            word = simd.load_like(lane, queue, _ROOM + at)
            place = simd.load_like(lane, queue, 2 * _ROOM + at)
            counter = convert(place >> 1, np.uint64) + base
            (even, word), (odd, _) = source(link, counter, 0, word, word)
            sent = simd.select((place & 1) == 0, even, odd)
            x, y = random.gaussian_pair(u, word)
            decided = rule(link, Symbol(sent, x, y, unfaded, counter, 0), False, None)
            bits = simd.select(lane < held - at, wrong_bits(link, labelled, sent, decided), _ZERO)
            sums = sums[0] + simd.minimum(bits, 1), sums[1] + bits, sums[2] + bits * bits
        return sums

    outputs = jit.array(np.uint32, writable=True), jit.array(np.int64, 2, writable=True)

    @jit.kernel(jit.type_of(Link()), jit.array(np.int64), jit.scalar(np.float32), *outputs)
    def simulate(link: Link, bounds: Any, risky: Any, queue: Any, totals: Any) -> None:
        machine.align_frame()
        lane = simd.iota(np.uint32, LANES)
        for row in range(len(totals)):
            # Places count trials from the even one at or before the first.
            base, first = bounds[row] // 2, bounds[row] % 2
            stop = bounds[row + 1] - 2 * base
            sums, held = (lane & 0, lane & 0, lane & 0), 0
            for start in range(0, stop, 2 * LANES):
                counter = convert(lane, np.uint64) + (base + start // 2)
                u, a, v, b = random.draw_polar(link.key, counter, 0, NOISE)
                place = lane + lane + start
                keep_even, keep_odd = u < risky, v < risky
                is_last = start + 2 * LANES >= stop
                if start == 0 or is_last:
                    keep_even &= (place >= first) & (place < stop)
                    keep_odd &= place + 1 < stop
                if simd.any_lane(keep_even | keep_odd):
                    held = _enqueue(queue, held, keep_even, u, a, place, placed)
                    held = _enqueue(queue, held, keep_odd, v, b, place + 1, placed)
                if held >= _FULL or is_last:
                    sums, held = decide(link, base, queue, held, sums), 0
            totals[row, 0] = totals[row, 1] = simd.total(convert(sums[0], np.int64))
            totals[row, 2] = simd.total(convert(sums[1], np.int64))
            totals[row, 3] = simd.total(convert(sums[2], np.int64))

    return simulate

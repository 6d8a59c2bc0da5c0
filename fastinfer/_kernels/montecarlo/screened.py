"""Direct sampling over AWGN in a plane, deciding only the symbols that could be wrong.

Noise shorter than the distance to the nearest boundary causes no error, and its length is known
from one random word. So one loop draws every trial and queues those whose word is small enough, and
another finishes these as `direct` would. The draws and the counts are those of `direct`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit, machine, random, simd
from fastinfer._kernels.core.compact import append
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, convert
from fastinfer._kernels.montecarlo.direct import LANES, Variant, wrong_bits
from fastinfer._kernels.montecarlo.parameters import NOISE, LinkParameters
from fastinfer._kernels.montecarlo.slicers import Symbol
from fastinfer._kernels.montecarlo.sources import by_priors

_FLUSH_AT = 1024  # queued trials: more leave fewer lanes idle, and fewer stay in the L1 cache
_CAPACITY = _FLUSH_AT + 2 * LANES
QUEUE_WORDS = 3 * _CAPACITY  # three arrays: the trials' uniforms, other words and offsets
MAX_QUEUED_SHARE = 0.65  # the share of trials past which queueing is a loss
_ZERO = np.uint32(0)


@borrowing
def _enqueue(
    queue: NDArray[np.uint32],
    queued: int,
    keep: Lanes,
    u: Lanes,
    word: Lanes,
    offset: Lanes,
    needs_offset: bool,
) -> int:
    """Append the lanes to `keep` after the `queued` trials, and return the new number."""
    append(queue, _CAPACITY + queued, keep, word)
    if needs_offset:
        append(queue, 2 * _CAPACITY + queued, keep, offset)
    return append(queue, queued, keep, convert(simd.to_bits(u), np.uint32))


@functools.cache
def compiled(variant: Variant) -> Callable[..., None]:
    """Return the twin of `direct.compiled` for trials of one symbol.

    The noise of a uniform u has the radius sqrt(-2 ln u), so only a u under `error_bound` can err.
    `queue` has `QUEUE_WORDS` words.
    """
    slicer, source, labelled = variant[:3]
    needs_offset = source is by_priors  # only that source asks which trial it serves

    @borrowing
    @jit.specialised
    def decide(
        link: LinkParameters, first_counter: int, queue: NDArray[np.uint32], queued: int, sums: Any
    ) -> Any:
        """Add the queued trials' symbol errors, bit errors and squared bit errors to `sums`."""
        lane = simd.iota(np.uint32, LANES)
        unfaded = simd.splat_like(lane, np.float32(1))
        for at in range(0, queued, LANES):
            u = simd.from_bits(convert(simd.load_like(lane, queue, at), np.int32))
            word = simd.load_like(lane, queue, _CAPACITY + at)
            offset = simd.load_like(lane, queue, 2 * _CAPACITY + at)
            counter = convert(offset >> 1, np.uint64) + first_counter
            (even, word), (odd, _) = source(link, counter, 0, word, word)
            sent = simd.select((offset & 1) == 0, even, odd)
            x, y = random.gaussian_pair(u, word)
            decided = slicer(link, Symbol(sent, x, y, unfaded, counter, 0), False, None)
            bits = simd.select(lane < queued - at, wrong_bits(link, labelled, sent, decided), _ZERO)
            sums = sums[0] + simd.minimum(bits, 1), sums[1] + bits, sums[2] + bits * bits
        return sums

    outputs = jit.array(np.uint32, writable=True), jit.array(np.int64, 2, writable=True)

    @jit.kernel(
        jit.type_of(LinkParameters()), jit.array(np.int64), jit.scalar(np.float32), *outputs
    )
    def simulate(
        link: LinkParameters,
        bounds: NDArray[np.int64],
        error_bound: np.float32,
        queue: NDArray[np.uint32],
        totals: NDArray[np.int64],
    ) -> None:
        machine.align_frame()
        lane = simd.iota(np.uint32, LANES)
        for row in range(len(totals)):
            # Offsets count trials from the even one at or before the first.
            first_counter, first = bounds[row] // 2, bounds[row] % 2
            stop = bounds[row + 1] - 2 * first_counter
            zero = lane & 0
            sums = zero, zero, zero
            queued = 0
            for start in range(0, stop, 2 * LANES):
                counter = convert(lane, np.uint64) + (first_counter + start // 2)
                u, a, v, b = random.draw_polar(link.key, counter, 0, NOISE)
                offset = lane + lane + start
                keep_even, keep_odd = u < error_bound, v < error_bound
                is_last = start + 2 * LANES >= stop
                if start == 0 or is_last:
                    keep_even &= (offset >= first) & (offset < stop)
                    keep_odd &= offset + 1 < stop
                if simd.any_lane(keep_even | keep_odd):
                    queued = _enqueue(queue, queued, keep_even, u, a, offset, needs_offset)
                    queued = _enqueue(queue, queued, keep_odd, v, b, offset + 1, needs_offset)
                if queued >= _FLUSH_AT or is_last:
                    sums = decide(link, first_counter, queue, queued, sums)
                    queued = 0
            totals[row, 0] = totals[row, 1] = simd.total(convert(sums[0], np.int64))
            totals[row, 2] = simd.total(convert(sums[1], np.int64))
            totals[row, 3] = simd.total(convert(sums[2], np.int64))

    return simulate

"""Direct Monte Carlo: draw, fade, add noise, decide and count, in one loop for CPU and GPU.

A trial is one symbol, or one fading block of them. Counter c serves trials 2c and 2c + 1, so that
all 128 bits of a draw are used: a symbol takes its noise's radius from one word, and from the next
both the position sent and its noise's angle.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core import jit, machine, random, simd
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, convert, fma, gather, select
from fastinfer._kernels.montecarlo.link import FADING, NOISE, Link
from fastinfer._kernels.montecarlo.rules import Symbol, anywhere

# Four registers' worth, so that each one's chain of multiplies hides the latency of the others.
LANES = 64 if jit.has_avx512() else 32
_ONE, _ZERO = np.float32(1), np.uint32(0)


class Variant(NamedTuple):
    """What a kernel is compiled for."""

    rule: Callable[..., Any]
    source: Callable[..., Any]
    labelled: bool  # positions need the table of labels
    fading: bool
    blocks: bool  # a trial has several symbols

    @property
    def wide(self) -> type[np.generic]:
        """The dtype of a lane's sums. 32 bits hold the squared bit errors of 2^23 symbols."""
        return np.uint64 if self.blocks else np.uint32

    @property
    def scratch(self) -> type[np.generic]:
        return np.float64 if self.rule is anywhere else np.float32


@borrowing
def _fade(link: Link, u: Lanes, word: Lanes) -> Lanes:
    # -2 ln(1 - u) rather than -2 ln u: deep fades cause the errors, and need u's finest values.
    square = select(u < np.float32(2.0**-10), fma(u, u, u + u), random.minus_two_log(_ONE - u))
    x, y = random.on_circle(simd.sqrt(square) * link.scatter, word)
    x = x + link.line_of_sight
    return _ONE / simd.sqrt(fma(x, x, fma(y, y, np.float32(1e-22))))


@borrowing
def wrong_bits(link: Link, labelled: bool, sent: Lanes, decided: Lanes) -> Lanes:
    """Count the bits in which the labels of two positions differ."""
    apart = convert(sent ^ decided, np.uint32)
    differ = convert(apart ^ ((apart >> np.uint32(1)) & link.gray_mask), np.uint32)
    if labelled and simd.any_lane(apart != _ZERO):
        differ = convert(gather(link.labels, sent) ^ gather(link.labels, decided), np.uint32)
    return simd.popcount(differ)


@inline
def _add_symbol(counts: tuple[Lanes, Lanes], bits: Lanes) -> tuple[Lanes, Lanes]:
    wrong = simd.minimum(bits, np.uint32(1))
    return convert(counts[0] + wrong, np.uint32), convert(counts[1] + bits, np.uint32)


@inline
def _add_trial(sums: tuple[Lanes, ...], counts: Any, live: Lanes, wide: Any) -> tuple[Lanes, ...]:
    errors = convert(select(live, counts[0], _ZERO), wide)
    bits = convert(select(live, counts[1], _ZERO), wide)
    return (
        convert(sums[0] + errors, wide),
        convert(sums[1] + errors * errors, wide),
        convert(sums[2] + bits, wide),
        convert(sums[3] + bits * bits, wide),
    )


@borrowing
def count_errors(
    link: Link, variant: Any, wide: Any, trials: Any, lane: Lanes, scratch: Any
) -> tuple[Lanes, ...]:
    """Sum e, e^2, b and b^2, a trial's symbol and bit errors, over a lane's share of the trials.

    `trials` is (first, count, symbols in each), and `scratch` is (array, this lane's slot, number
    of lanes). `wide` is the dtype of the sums, and `variant` starts like a `Variant`.
    """
    rule, source, labelled, fading = variant
    first, count, length = trials
    skipped = first & 1
    nothing, unfaded = simd.splat_like(lane, _ZERO), simd.splat_like(lane, _ONE)
    zero = convert(nothing, wide)
    sums = zero, zero, zero, zero
    for start in range(0, (skipped + count + 1) // 2, scratch[2]):
        counter = convert(lane, np.uint64) + np.uint64(first // 2 + start)
        even_trial = counter + counter
        even_fade = odd_fade = unfaded
        if fading:
            u, a, v, b = random.draw_polar(link.key, counter, 0, FADING)
            even_fade, odd_fade = _fade(link, u, a), _fade(link, v, b)
        even_counts = odd_counts = nothing, nothing
        for step in range(length):
            u, a, v, b = random.draw_polar(link.key, counter, step, NOISE)
            (even, a), (odd, b) = source(link, counter, step, a, b)
            x, y = random.gaussian_pair(u, a)
            other_x, other_y = random.gaussian_pair(v, b)
            symbol = Symbol(even, x, y, even_fade, even_trial, step)
            bits = wrong_bits(link, labelled, even, rule(link, symbol, fading, scratch))
            even_counts = _add_symbol(even_counts, bits)
            symbol = Symbol(odd, other_x, other_y, odd_fade, even_trial + np.uint64(1), step)
            bits = wrong_bits(link, labelled, odd, rule(link, symbol, fading, scratch))
            odd_counts = _add_symbol(odd_counts, bits)
        # A trial before the first wraps round to a huge number, so one test serves both ends.
        place = convert(lane + lane + np.uint32((2 * start - skipped) & 0xFFFFFFFF), np.uint32)
        sums = _add_trial(sums, even_counts, place < np.uint32(count), wide)
        place = convert(place + np.uint32(1), np.uint32)
        sums = _add_trial(sums, odd_counts, place < np.uint32(count), wide)
    return sums


@functools.cache
def compiled(variant: Variant) -> Callable[..., None]:
    """Return the kernel that fills row k of `sums` for the trials from bounds[k] to bounds[k+1]."""
    rule, source, labelled, fading, blocks = variant
    wide = variant.wide
    int64 = jit.scalar(np.int64)
    outputs = jit.array(variant.scratch, writable=True), jit.array(np.int64, 2, writable=True)

    @jit.kernel(jit.type_of(Link()), jit.array(np.int64), int64, *outputs)
    def simulate(link: Link, bounds: Any, length: int, scratch: Any, sums: Any) -> None:
        machine.align_frame()
        lane = simd.iota(np.uint32, LANES)
        for row in range(len(sums)):
            trials = bounds[row], bounds[row + 1] - bounds[row], length if blocks else 1
            found = count_errors(
                link, (rule, source, labelled, fading), wide, trials, lane, (scratch, 0, LANES)
            )
            for column in range(4):
                sums[row, column] = simd.total(convert(found[column], np.int64))
            if not blocks:
                sums[row, 1] = sums[row, 0]

    return simulate

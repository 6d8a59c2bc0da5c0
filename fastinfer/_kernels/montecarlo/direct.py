"""Direct Monte Carlo: draw, fade, add noise, decide and count, in one loop for CPU and GPU.

A trial is one symbol, or one fading block of them. Counter c serves trials 2c and 2c + 1, so that
all 128 bits of a draw are used: a symbol takes its noise's radius from one word, and from the next
both the position sent and its noise's angle.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit, machine, random, simd, target
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, convert, gather, select
from fastinfer._kernels.montecarlo import gains
from fastinfer._kernels.montecarlo.parameters import NOISE, LinkParameters
from fastinfer._kernels.montecarlo.slicers import Symbol, in_float64, in_space

# Four registers' worth, so that each one's chain of multiplies hides the latency of the others.
LANES = 64 if target.HAS_AVX512 else 32
_ONE, _ZERO = np.float32(1), np.uint32(0)


class Variant(NamedTuple):
    """What a kernel is compiled for."""

    slicer: Callable[..., Any]  # from `slicers`
    source: Callable[..., Any]  # from `sources`
    labelled: bool  # positions need the table of labels
    fading: bool
    blocks: bool  # a trial has several symbols
    draw_gains: Callable[..., Any] = gains.rician
    tilted: bool = False  # importance sampling, which keeps only some errors

    @property
    def draws_own_noise(self) -> bool:
        """Whether the slicer takes its noise from `MORE_NOISE`, and not from the symbol."""
        return self.slicer in (in_space, in_float64)

    @property
    def sum_dtype(self) -> type[np.generic]:
        """The dtype of a lane's sums. 32 bits hold the squared bit errors of 2^23 symbols."""
        return np.uint64 if self.blocks else np.uint32

    @property
    def scratch_dtype(self) -> type[np.generic]:
        return np.float64 if self.slicer is in_float64 else np.float32


@borrowing
def wrong_bits(link: LinkParameters, labelled: bool, sent: Lanes, decided: Lanes) -> Lanes:
    """Count the bits in which the labels of two positions differ."""
    # A Gray code is linear over XOR, so the labels differ by the code of the difference.
    apart = convert(sent ^ decided, np.uint32)
    differ = convert(apart ^ ((apart >> np.uint32(1)) & link.gray_mask), np.uint32)
    if labelled and simd.any_lane(apart != _ZERO):
        differ = convert(gather(link.labels, sent) ^ gather(link.labels, decided), np.uint32)
    return simd.popcount(differ)


@inline
def _add_symbol(counts: tuple[Lanes, Lanes], bits: Lanes) -> tuple[Lanes, Lanes]:
    """Add a symbol with so many wrong `bits` to a trial's (symbol errors, bit errors)."""
    wrong = simd.minimum(bits, np.uint32(1))
    return convert(counts[0] + wrong, np.uint32), convert(counts[1] + bits, np.uint32)


@inline
def _add_trial(
    sums: tuple[Lanes, ...], counts: Any, in_range: Lanes, sum_dtype: Any
) -> tuple[Lanes, ...]:
    """Add a trial's counts and their squares to `sums`, in the lanes that are `in_range`."""
    errors = convert(select(in_range, counts[0], _ZERO), sum_dtype)
    bits = convert(select(in_range, counts[1], _ZERO), sum_dtype)
    return (
        convert(sums[0] + errors, sum_dtype),
        convert(sums[1] + errors * errors, sum_dtype),
        convert(sums[2] + bits, sum_dtype),
        convert(sums[3] + bits * bits, sum_dtype),
    )


@borrowing
def count_errors(
    link: LinkParameters,
    variant: Any,
    sum_dtype: Any,
    trials: tuple[int, int, int],
    lane: Lanes,
    scratch: Any,
) -> tuple[Lanes, ...]:
    """Sum e, e^2, b and b^2, a trial's symbol and bit errors, over a lane's share of the trials.

    `variant` holds the parts of a `Variant` named below, as constants. `trials` is (the first,
    their number, the symbols in each). `lane` is each lane's index, as uint32. `scratch` is (array,
    the index of this lane's first item, the number of lanes).
    """
    slicer, source, labelled, fading, draw_gains, tilted, own_noise = variant
    first, count, length = trials
    lanes = scratch[2]
    skipped = first & 1  # an odd first trial shares its counter with one before the range
    no_errors = simd.splat_like(lane, _ZERO)
    unfaded = simd.splat_like(lane, _ONE)
    zero = convert(no_errors, sum_dtype)
    sums = zero, zero, zero, zero
    for start in range(0, (skipped + count + 1) // 2, lanes):
        counter = convert(lane, np.uint64) + np.uint64(first // 2 + start)
        even_trial = counter + counter
        even_gain = odd_gain = unfaded
        if fading:
            even_power, odd_power = draw_gains(link, counter, 0)
            even_gain, odd_gain = _ONE / simd.sqrt(even_power), _ONE / simd.sqrt(odd_power)
        even_counts = odd_counts = no_errors, no_errors
        for step in range(length):
            u, a, v, b = random.draw_polar(link.key, counter, step, NOISE)
            (even, a), (odd, b) = source(link, counter, step, a, b)
            x, y = random.gaussian_pair(u, a)
            other_x, other_y = random.gaussian_pair(v, b)
            symbol = Symbol(even, x, y, even_gain, even_trial, step)
            bits = wrong_bits(link, labelled, even, slicer(link, symbol, fading, scratch))
            if tilted:
                bits = gains.kept_errors(link, symbol, bits, own_noise)
            even_counts = _add_symbol(even_counts, bits)
            symbol = Symbol(odd, other_x, other_y, odd_gain, even_trial + np.uint64(1), step)
            bits = wrong_bits(link, labelled, odd, slicer(link, symbol, fading, scratch))
            if tilted:
                bits = gains.kept_errors(link, symbol, bits, own_noise)
            odd_counts = _add_symbol(odd_counts, bits)
        # A trial before the first wraps round to a huge number, so one test serves both ends.
        offset = convert(lane + lane + np.uint32((2 * start - skipped) & 0xFFFFFFFF), np.uint32)
        sums = _add_trial(sums, even_counts, offset < np.uint32(count), sum_dtype)
        offset = convert(offset + np.uint32(1), np.uint32)
        sums = _add_trial(sums, odd_counts, offset < np.uint32(count), sum_dtype)
    return sums


@functools.cache
def compiled(variant: Variant) -> Callable[..., None]:
    """Return the kernel that fills row k of `sums` for the trials from bounds[k] to bounds[k+1].

    A row holds the four sums of `count_errors`, over trials of `length` symbols. `scratch` has
    `LANES` times the items that the slicer needs for one symbol.
    """
    slicer, source, labelled, fading, blocks, draw_gains, tilted = variant
    own_noise = variant.draws_own_noise
    sum_dtype = variant.sum_dtype
    int64 = jit.scalar(np.int64)
    outputs = jit.array(variant.scratch_dtype, writable=True), jit.array(np.int64, 2, writable=True)

    @jit.kernel(jit.type_of(LinkParameters()), jit.array(np.int64), int64, *outputs)
    def simulate(
        link: LinkParameters,
        bounds: NDArray[np.int64],
        length: int,
        scratch: NDArray[Any],
        sums: NDArray[np.int64],
    ) -> None:
        machine.align_frame()
        lane = simd.iota(np.uint32, LANES)
        for row in range(len(sums)):
            trials = bounds[row], bounds[row + 1] - bounds[row], length if blocks else 1
            found = count_errors(
                link,
                (slicer, source, labelled, fading, draw_gains, tilted, own_noise),
                sum_dtype,
                trials,
                lane,
                (scratch, 0, LANES),
            )
            for column in range(4):
                sums[row, column] = simd.total(convert(found[column], np.int64))
            if not blocks:
                sums[row, 1] = sums[row, 0]  # e^2 = e, which lets the loop drop that sum

    return simulate

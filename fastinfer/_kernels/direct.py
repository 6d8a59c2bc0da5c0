"""Direct Monte Carlo: draw, fade, add noise, decide and count, in one loop for CPU and GPU.

A trial is one symbol, or one fading block of them. Counter c serves trials 2c and 2c + 1, so that
all 128 bits of a draw are used: a symbol takes its noise's radius from one word, and from the next
its noise's angle (top bits) and the position sent (bottom bits).

The receiver knows the gain h. Dividing by it leaves noise that is 1 / |h| times as strong and
otherwise the same; that factor is called `fade`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels import decide, jit, random, simd
from fastinfer._kernels.decide import ROUNDER32
from fastinfer._kernels.jit import borrowing, inline
from fastinfer._kernels.simd import Lanes, convert, fma, gather, select

# Four registers' worth, so that each one's chain of multiplies hides the latency of the others.
LANES = 64 if jit.has_avx512() else 32
MAX_TRIALS_A_LANE = 1 << 23  # keeps a 32-bit sum of squared bit errors from overflowing

NOISE, FADING, SOURCE, MORE_NOISE = map(np.uint64, range(4))  # the streams
_ONE, _ZERO = np.float32(1), np.uint32(0)


class Link(NamedTuple):
    """One constellation at one SNR, as kernels read it. A rule ignores the others' fields."""

    key: np.uint64
    size: np.uint32
    position_mask: np.uint32  # the next power of two from `size`, less one
    sigma: np.float32  # in the unit of the points; on a grid, in column spacings
    row_sigma: np.float32
    column_bits: np.uint32
    gray_mask: np.uint32
    line_of_sight: np.float32
    scatter: np.float32
    labels: Any  # by position; empty where `gray_mask` serves instead
    aliases: Any  # see `_draw_from_priors`; empty where the bottom bits of a word serve
    places: Any  # (M,): the bits of each point's float32 x and y in one word, for one gather
    table: Any  # (M, 4), for `nearest_in_plane`
    points: Any  # (M D,), for `nearest_in_space`
    penalties: Any  # (M,), likewise


BLANK_LINK = Link(
    key=np.uint64(0),
    size=_ZERO,
    position_mask=_ZERO,
    sigma=_ONE,
    row_sigma=_ONE,
    column_bits=_ZERO,
    gray_mask=_ZERO,
    line_of_sight=_ONE,
    scatter=_ONE,
    labels=np.empty(0, np.uint32),
    aliases=np.empty(0, np.uint64),
    places=np.empty(0, np.uint64),
    table=np.empty((0, 4), np.float32),
    points=np.empty(0),
    penalties=np.empty(0),
)


class Symbol(NamedTuple):
    """What a rule is given."""

    sent: Lanes  # the position, uint32
    x: Lanes  # standard noise, float32
    y: Lanes
    fade: Lanes
    trial: Lanes
    step: Any


@borrowing
def on_grid(link: Link, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Return the position decided on a grid whose sides are powers of two."""
    top_row = np.uint32(link.position_mask >> link.column_bits)
    top_column = np.uint32(link.position_mask ^ (top_row << link.column_bits))
    column = _level(symbol.sent & top_column, symbol.x * symbol.fade, link.sigma, top_column)
    row = _level(symbol.sent >> link.column_bits, symbol.y * symbol.fade, link.row_sigma, top_row)
    return convert(column | (row << link.column_bits), np.uint32)


@inline
def _level(sent: Lanes, noise: Lanes, sigma: Any, top: Any) -> Lanes:
    start = simd.from_bits(convert(sent, np.int32) | simd.to_bits(ROUNDER32))
    level = decide.nearest_level(noise, sigma, start, ROUNDER32, ROUNDER32 + np.float32(top))
    return convert(simd.to_bits(level) & np.int32(0xFFFF), np.uint32)


@borrowing
def on_ring(link: Link, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Return the position decided on a unit ring, turned so that the signal sent is at +1."""
    sigma = link.sigma * symbol.fade
    step = decide.nearest_sector(
        fma(symbol.x, sigma, _ONE), symbol.y * sigma, np.float32(link.size)
    )
    # Where M is no power of two this wraps elsewhere, which only the (absent) bit errors see.
    return convert(
        (convert(symbol.sent, np.int32) + step) & np.int32(link.position_mask), np.uint32
    )


@borrowing
def in_plane(link: Link, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Return the row decided among any points in the plane."""
    place, sigma = gather(link.places, symbol.sent), link.sigma * symbol.fade
    x = fma(symbol.x, sigma, simd.from_bits(convert(place, np.int32)))
    y = fma(symbol.y, sigma, simd.from_bits(convert(place >> np.uint64(32), np.int32)))
    return decide.nearest_in_plane(x, y, link.table, fading, symbol.fade * symbol.fade)


@borrowing
def in_space(link: Link, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Return the row decided among any points: the general rule."""
    values, slot, stride = scratch
    sigma = convert(link.sigma * symbol.fade, np.float64)
    dimensions = len(link.points) // len(link.penalties)
    first_item = convert(symbol.sent, np.int64) * dimensions
    for group in range((dimensions + 3) // 4):
        noise = random.draw_gaussians(
            link.key, symbol.trial, symbol.step, MORE_NOISE + np.uint64(group)
        )
        for axis in range(4 * group, min(4 * group + 4, dimensions)):
            sent = gather(link.points, first_item + axis)
            mirror = fma(convert(noise[axis % 4], np.float64), sigma + sigma, sent)
            simd.store(values, slot + 2 * axis * stride, sent)
            simd.store(values, slot + (2 * axis + 1) * stride, mirror)
    n0 = 2.0 * sigma * sigma
    return decide.nearest_in_space(link.points, link.penalties, n0, values, slot, stride)


@borrowing
def _draw_from_priors(aliases: Any, high: Lanes, low: Lanes) -> Lanes:
    """Walker's method. An entry holds a 48-bit chance of keeping its slot, then the alias."""
    slot = convert(low & np.uint32(len(aliases) - 1), np.uint32)
    entry = gather(aliases, slot)
    chance = (convert(high, np.uint64) << np.uint64(32)) | convert(low, np.uint64)
    keep = (chance | np.uint64(0xFFFF)) < entry
    return select(keep, slot, convert(entry & np.uint64(0xFFFF), np.uint32))


@borrowing
def draw_symbols(link: Link, tabled: bool, counter: Lanes, step: Any) -> tuple[Any, Any]:
    """Return (position sent, noise x, noise y) for one symbol of each of a counter's trials."""
    u, first, v, second = random.draw_polar(link.key, counter, step, NOISE)
    even = convert(first & link.position_mask, np.uint32)
    odd = convert(second & link.position_mask, np.uint32)
    if tabled and len(link.aliases):
        a, b, c, d = random.draw(link.key, counter, step, SOURCE)
        even, odd = _draw_from_priors(link.aliases, a, b), _draw_from_priors(link.aliases, c, d)
    x, y = random.gaussian_pair(u, first)
    other_x, other_y = random.gaussian_pair(v, second)
    return (even, x, y), (odd, other_x, other_y)


@borrowing
def _fade(link: Link, u: Lanes, word: Lanes) -> Lanes:
    # -2 ln(1 - u) rather than -2 ln u: deep fades cause the errors, and need u's finest values.
    square = select(u < np.float32(2.0**-10), fma(u, u, u + u), random.minus_two_log(_ONE - u))
    x, y = random.on_circle(simd.sqrt(square) * link.scatter, word)
    x = x + link.line_of_sight
    return _ONE / simd.sqrt(fma(x, x, fma(y, y, np.float32(1e-22))))


@borrowing
def _wrong_bits(link: Link, tabled: bool, sent: Lanes, decided: Lanes) -> Lanes:
    """Count the bits in which the labels of two positions differ."""
    apart = convert(sent ^ decided, np.uint32)
    differ = convert(apart ^ ((apart >> np.uint32(1)) & link.gray_mask), np.uint32)
    if tabled and len(link.labels) and simd.any_lane(apart != _ZERO):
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
    link: Link, rule: Any, flags: Any, wide: Any, trials: Any, lane: Lanes, scratch: Any
) -> tuple[Lanes, ...]:
    """Sum e, e^2, b and b^2, a trial's symbol and bit errors, over a lane's share of the trials.

    `trials` is (first, count, symbols in each), and `scratch` is (array, this lane's slot, number
    of lanes). `wide` is the dtype of the sums, and `flags` the constants (fading, tabled).
    """
    fading, tabled = flags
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
            (even, x, y), (odd, other_x, other_y) = draw_symbols(link, tabled, counter, step)
            symbol = Symbol(even, x, y, even_fade, even_trial, step)
            bits = _wrong_bits(link, tabled, even, rule(link, symbol, fading, scratch))
            even_counts = _add_symbol(even_counts, bits)
            symbol = Symbol(odd, other_x, other_y, odd_fade, even_trial + np.uint64(1), step)
            bits = _wrong_bits(link, tabled, odd, rule(link, symbol, fading, scratch))
            odd_counts = _add_symbol(odd_counts, bits)
        # A trial before the first wraps round to a huge number, so one test serves both ends.
        place = convert(lane + lane + np.uint32((2 * start - skipped) & 0xFFFFFFFF), np.uint32)
        sums = _add_trial(sums, even_counts, place < np.uint32(count), wide)
        place = convert(place + np.uint32(1), np.uint32)
        sums = _add_trial(sums, odd_counts, place < np.uint32(count), wide)
    return sums


@functools.cache
def compiled(
    rule: Callable[..., Any], fading: bool, tabled: bool, blocks: bool
) -> Callable[..., None]:
    """Return the kernel that fills row k of `sums` for the trials from bounds[k] to bounds[k+1].

    `tabled` says that the link has labels or aliases, `blocks` that a trial has several symbols.
    """
    wide = np.uint64 if blocks else np.uint32
    int64 = jit.scalar(np.int64)
    outputs = jit.array(np.float64, writable=True), jit.array(np.int64, 2, writable=True)

    @jit.kernel(jit.type_of(BLANK_LINK), jit.array(np.int64), int64, *outputs)
    def simulate(link: Link, bounds: Any, length: int, scratch: Any, sums: Any) -> None:
        lane = simd.iota(np.uint32, LANES)
        for row in range(len(sums)):
            trials = bounds[row], bounds[row + 1] - bounds[row], length if blocks else 1
            found = count_errors(
                link, rule, (fading, tabled), wide, trials, lane, (scratch, 0, LANES)
            )
            for column in range(4):
                sums[row, column] = simd.total(convert(found[column], np.int64))
            if not blocks:
                sums[row, 1] = sums[row, 0]

    return simulate

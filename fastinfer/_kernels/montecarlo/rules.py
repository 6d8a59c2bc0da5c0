"""Rules add a symbol's noise and return the position decided, each for one kind of constellation.

The receiver knows the gain h. Dividing by it leaves noise that is 1 / |h| times as strong and
otherwise the same; that factor is called `fade`. `scratch` is (array, this lane's slot, lanes).
"""

from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.constellations import nearest
from fastinfer._kernels.constellations.nearest import ROUNDER32
from fastinfer._kernels.core import random, simd
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, convert, fma, gather
from fastinfer._kernels.montecarlo.link import MORE_NOISE, Link

_ONE = np.float32(1)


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
    level = nearest.nearest_level(noise, sigma, start, ROUNDER32, ROUNDER32 + np.float32(top))
    return convert(simd.to_bits(level) & np.int32(0xFFFF), np.uint32)


@borrowing
def on_ring(link: Link, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Return the position decided on a unit ring, turned so that the signal sent is at +1."""
    sigma = link.sigma * symbol.fade
    step = nearest.nearest_sector(
        fma(symbol.x, sigma, _ONE), symbol.y * sigma, np.float32(link.size)
    )
    # Where M is no power of two this wraps elsewhere, which only the (absent) bit errors see.
    return convert(
        (convert(symbol.sent, np.int32) + step) & np.int32(link.position_mask), np.uint32
    )


@borrowing
def in_plane(link: Link, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Return the row decided among any points in the plane."""
    x, y = _received(link, symbol, symbol.sent, symbol.x, symbol.y)
    return nearest.nearest_in_plane(x, y, link.table, fading, symbol.fade * symbol.fade)


@borrowing
def _received(link: Link, symbol: Symbol, index: Lanes, x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    place, sigma = gather(link.places, index), link.sigma * symbol.fade
    sent_x, sent_y = simd.low_word(place), simd.low_word(place >> np.uint64(32))
    x = fma(x, sigma, simd.from_bits(convert(sent_x, np.int32)))
    return x, fma(y, sigma, simd.from_bits(convert(sent_y, np.int32)))


@borrowing
def in_space(link: Link, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Like `in_plane` in any dimension, skipping the coordinates that are zero.

    Points are padded to a multiple of four coordinates. For each point, `terms` holds the number
    of its terms, then for each an axis and the bits of the float32 -2 s[axis].
    """
    values, slot, stride = scratch
    words = len(link.places) // len(link.table)
    first_word = convert(symbol.sent * np.uint32(words), np.uint32)
    for word in range(0, words, 2):
        a, b, c, d = random.draw_gaussians(
            link.key, symbol.trial, symbol.step, MORE_NOISE + np.uint64(word // 2)
        )
        a, b = _received(link, symbol, first_word + np.uint32(word), a, b)
        c, d = _received(link, symbol, first_word + np.uint32(word + 1), c, d)
        for axis, z in enumerate((a, b, c, d), 2 * word):
            simd.store(values, slot + axis * stride, z)
    least, nearest = simd.splat_like(symbol.fade, np.float32(np.inf)), symbol.sent
    at = 0
    for row in range(len(link.table)):
        metric = simd.splat_like(least, link.table[row, 2])
        if fading:
            metric = fma(symbol.fade * symbol.fade, link.table[row, 3], metric)
        for _ in range(link.terms[np.uint64(at)]):
            z = simd.load_like(least, values, slot + link.terms[np.uint64(at + 1)] * stride)
            metric = fma(z, simd.from_bits(np.int32(link.terms[np.uint64(at + 2)])), metric)
            at += 2
        at += 1
        nearest = simd.select(metric < least, np.uint32(row), nearest)
        least = simd.minimum(metric, least)
    return nearest


@borrowing
def anywhere(link: Link, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Return the row decided among any points, in double precision: the general rule."""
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
    return nearest.nearest_in_space(link.points, link.penalties, n0, values, slot, stride)

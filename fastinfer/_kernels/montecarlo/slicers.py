"""Slicers: each adds a symbol's noise and returns the position decided, for one kind of geometry.

The receiver knows the gain h. Dividing by it leaves noise that is 1 / |h| times as strong and
otherwise the same. `fading` is a constant that tells whether h can differ from 1. `scratch` is
(array, the index of this lane's first item, the stride between its items).
"""

from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.constellations import nearest
from fastinfer._kernels.constellations.nearest import ROUNDER32
from fastinfer._kernels.core import random, simd
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, convert, fma, gather
from fastinfer._kernels.montecarlo.parameters import MORE_NOISE, LinkParameters

_ONE = np.float32(1)


class Symbol(NamedTuple):
    """What a slicer is given."""

    sent: Lanes  # the position, uint32
    x: Lanes  # standard noise, float32
    y: Lanes
    noise_gain: Lanes  # 1 / |h|, float32
    trial: Lanes  # the number of the trial, uint64: the counter for any further noise
    step: int  # the index of the symbol within its trial


@borrowing
def on_grid(link: LinkParameters, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Return the position decided on a grid whose sides are powers of two."""
    last_row = np.uint32(link.position_mask >> link.column_bits)
    last_column = np.uint32(link.position_mask ^ (last_row << link.column_bits))
    column = _decide_level(
        symbol.sent & last_column, symbol.x * symbol.noise_gain, link.sigma, last_column
    )
    row = _decide_level(
        symbol.sent >> link.column_bits, symbol.y * symbol.noise_gain, link.row_sigma, last_row
    )
    return convert(column | (row << link.column_bits), np.uint32)


@inline
def _decide_level(sent: Lanes, noise: Lanes, sigma: np.float32, last_level: np.uint32) -> Lanes:
    """Return round(sent + sigma noise), clipped to the levels from 0 to `last_level`."""
    # In a float32 near `ROUNDER32` the spacing is 1, so the low bits hold the level.
    start = simd.from_bits(convert(sent, np.int32) | simd.to_bits(ROUNDER32))
    level = nearest.nearest_level(
        noise, sigma, start, ROUNDER32, ROUNDER32 + np.float32(last_level)
    )
    return convert(simd.to_bits(level) & np.int32(0xFFFF), np.uint32)


@borrowing
def on_ring(link: LinkParameters, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Return the position decided on a unit ring, turned so that the signal sent is at +1."""
    sigma = link.sigma * symbol.noise_gain
    sectors_off = nearest.nearest_sector(
        fma(symbol.x, sigma, _ONE), symbol.y * sigma, np.float32(link.size)
    )
    # Where M is no power of two, the mask is not modulo M. The result still equals `sent` only
    # for a right decision, and such a ring has no BER.
    return convert(
        (convert(symbol.sent, np.int32) + sectors_off) & np.int32(link.position_mask), np.uint32
    )


@borrowing
def in_plane(link: LinkParameters, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Return the row decided among any points in the plane."""
    x, y = _received(link, symbol, symbol.sent, symbol.x, symbol.y)
    return nearest.nearest_in_plane(
        x, y, link.metric_table, fading, symbol.noise_gain * symbol.noise_gain
    )


@borrowing
def _received(
    link: LinkParameters, symbol: Symbol, index: Lanes, x: Lanes, y: Lanes
) -> tuple[Lanes, Lanes]:
    """Return the two coordinates at `index` of the packed points, plus the noise (x, y)."""
    packed = gather(link.packed_points, index)
    sigma = link.sigma * symbol.noise_gain
    sent_x, sent_y = simd.low_word(packed), simd.low_word(packed >> np.uint64(32))
    x = fma(x, sigma, simd.from_bits(convert(sent_x, np.int32)))
    return x, fma(y, sigma, simd.from_bits(convert(sent_y, np.int32)))


@borrowing
def in_space(link: LinkParameters, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Like `in_plane` in any dimension, skipping the coordinates that are zero.

    The metric is |s|^2 - 2 z . s, plus the term of the prior. Points are padded to a multiple of
    four coordinates. For each point, `sparse_terms` holds the number of its terms,
    then for each an axis and the bits of the float32 -2 s[axis].
    """
    values, slot, stride = scratch
    words = len(link.packed_points) // len(link.metric_table)
    first_word = convert(symbol.sent * np.uint32(words), np.uint32)
    for word in range(0, words, 2):
        a, b, c, d = random.draw_gaussians(
            link.key, symbol.trial, symbol.step, MORE_NOISE + np.uint64(word // 2)
        )
        a, b = _received(link, symbol, first_word + np.uint32(word), a, b)
        c, d = _received(link, symbol, first_word + np.uint32(word + 1), c, d)
        for axis, z in enumerate((a, b, c, d), 2 * word):
            simd.store(values, slot + axis * stride, z)
    least = simd.splat_like(symbol.noise_gain, np.float32(np.inf))
    decided = symbol.sent
    at = 0  # in `sparse_terms`; an unsigned index spares the test for a negative one
    for row in range(len(link.metric_table)):
        metric = simd.splat_like(least, link.metric_table[row, 2])
        if fading:
            metric = fma(symbol.noise_gain * symbol.noise_gain, link.metric_table[row, 3], metric)
        for _ in range(link.sparse_terms[np.uint64(at)]):
            z = simd.load_like(least, values, slot + link.sparse_terms[np.uint64(at + 1)] * stride)
            metric = fma(z, simd.from_bits(np.int32(link.sparse_terms[np.uint64(at + 2)])), metric)
            at += 2
        at += 1
        decided = simd.select(metric < least, np.uint32(row), decided)
        least = simd.minimum(metric, least)
    return decided


@borrowing
def in_float64(link: LinkParameters, symbol: Symbol, fading: bool, scratch: Any) -> Lanes:
    """Return the row decided among any points, in double precision.

    It keeps s and its mirror image in z, 2 z - s, from which metrics follow without cancellation.
    """
    values, slot, stride = scratch
    sigma = convert(link.sigma * symbol.noise_gain, np.float64)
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

"""What the direct kernels know of one constellation at one SNR, and how they draw its symbols.

A source turns two random words into the positions of two symbols. It returns (position, word)
twice, where the top bits of the word are still unused.
"""

from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core import random
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, convert, gather, low_word, select

NOISE, FADING, PRIORS, MORE_NOISE = map(np.uint64, range(4))  # the streams
_HALF = np.uint64(32)


class Link(NamedTuple):
    """Each rule and source ignores the fields of the others."""

    key: np.uint64 = np.uint64(0)
    size: np.uint32 = np.uint32(0)
    position_mask: np.uint32 = np.uint32(0)  # the next power of two from `size`, less one
    sigma: np.float32 = np.float32(0)  # in the unit of the points; on a grid, in column spacings
    row_sigma: np.float32 = np.float32(0)
    column_bits: np.uint32 = np.uint32(0)
    gray_mask: np.uint32 = np.uint32(0)
    line_of_sight: np.float32 = np.float32(0)
    scatter: np.float32 = np.float32(0)
    labels: Any = np.empty(0, np.uint32)  # by position, where no `gray_mask` describes them
    aliases: Any = np.empty(0, np.uint64)  # a 48-bit chance of keeping each slot, then its alias
    places: Any = np.empty(0, np.uint64)  # each point's float32 coordinates, two to a word
    table: Any = np.empty((0, 4), np.float32)  # for `nearest_in_plane`; see also `in_space`
    terms: Any = np.empty(0, np.uint32)  # see `in_space`
    points: Any = np.empty(0)  # for `nearest_in_space`
    penalties: Any = np.empty(0)


@borrowing
def by_bits(link: Link, counter: Lanes, step: Any, first: Lanes, second: Lanes) -> Any:
    """Equally likely positions, where M is a power of two."""
    mask = link.position_mask
    return (convert(first & mask, np.uint32), first), (convert(second & mask, np.uint32), second)


@borrowing
def by_scaling(link: Link, counter: Lanes, step: Any, first: Lanes, second: Lanes) -> Any:
    """Equally likely positions, to within 2^-32 each."""
    return _whole_and_fraction(first, link.size), _whole_and_fraction(second, link.size)


@inline
def _whole_and_fraction(word: Lanes, size: Any) -> tuple[Lanes, Lanes]:
    product = convert(word, np.uint64) * np.uint64(size)
    return low_word(product >> _HALF), low_word(product)


@borrowing
def by_priors(link: Link, counter: Lanes, step: Any, first: Lanes, second: Lanes) -> Any:
    """Any priors, by Walker's alias method, from a draw of their own."""
    a, b, c, d = random.draw(link.key, counter, step, PRIORS)
    return (_slot_or_alias(link, a, b), first), (_slot_or_alias(link, c, d), second)


@borrowing
def _slot_or_alias(link: Link, high: Lanes, low: Lanes) -> Lanes:
    slot = convert(low & link.position_mask, np.uint32)
    entry = gather(link.aliases, slot)
    chance = (convert(high, np.uint64) << _HALF) | convert(low, np.uint64)
    keep = (chance | np.uint64(0xFFFF)) < entry
    return select(keep, slot, low_word(entry & np.uint64(0xFFFF)))

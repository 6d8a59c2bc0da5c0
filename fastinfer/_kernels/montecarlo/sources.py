"""Sources: each draws the positions of two symbols, for one kind of priors.

A source takes the generator's `counter` and `step`, and a random uint32 word for each symbol. It
returns (position, word) twice, where the top bits of the word are still unused.
"""

from typing import Any

import numpy as np

from fastinfer._kernels.core import random
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, convert, gather, low_word, select
from fastinfer._kernels.montecarlo.parameters import PRIORS, LinkParameters

_WORD_BITS = np.uint64(32)
_ALIAS_MASK = np.uint64(0xFFFF)


@borrowing
def by_bits(link: LinkParameters, counter: Lanes, step: int, first: Lanes, second: Lanes) -> Any:
    """Equally likely positions, where M is a power of two."""
    mask = link.position_mask
    return (convert(first & mask, np.uint32), first), (convert(second & mask, np.uint32), second)


@borrowing
def by_scaling(link: LinkParameters, counter: Lanes, step: int, first: Lanes, second: Lanes) -> Any:
    """Equally likely positions, to within 2^-32 each."""
    return _whole_and_fraction(first, link.size), _whole_and_fraction(second, link.size)


@inline
def _whole_and_fraction(word: Lanes, size: np.uint32) -> tuple[Lanes, Lanes]:
    """Split M word / 2^32 into its whole part and its 32-bit fraction."""
    product = convert(word, np.uint64) * np.uint64(size)
    return low_word(product >> _WORD_BITS), low_word(product)


@borrowing
def by_priors(link: LinkParameters, counter: Lanes, step: int, first: Lanes, second: Lanes) -> Any:
    """Any priors, by Walker's alias method, from a draw of their own."""
    a, b, c, d = random.draw(link.key, counter, step, PRIORS)
    return (_slot_or_alias(link, a, b), first), (_slot_or_alias(link, c, d), second)


@borrowing
def _slot_or_alias(link: LinkParameters, high: Lanes, low: Lanes) -> Lanes:
    """Pick a slot by the low bits of a 64-bit draw, and keep it or not by the top 48."""
    slot = convert(low & link.position_mask, np.uint32)
    entry = gather(link.aliases, slot)
    chance = (convert(high, np.uint64) << _WORD_BITS) | convert(low, np.uint64)
    keep = (chance | _ALIAS_MASK) < entry
    return select(keep, slot, low_word(entry & _ALIAS_MASK))

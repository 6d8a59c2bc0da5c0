"""Counter-based random numbers, lanewise: the same source runs on vectors and on GPU threads.

Every draw is a pure function of (key, counter, step, stream), so no split of the work changes it.
"""

from typing import Any

import numpy as np

from fastinfer._kernels.core.jit import inline
from fastinfer._kernels.core.simd import (
    Lanes,
    any_lane,
    convert,
    fma,
    from_bits,
    low_word,
    minimum,
    polynomial,
    select,
    splat_like,
    sqrt,
    to_bits,
)

_WORD_MASK, _WORD_BITS = np.uint64(0xFFFFFFFF), np.uint64(32)
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_INCREMENTS = np.uint64(0x9E3779B9), np.uint64(0xBB67AE85)

_REFINE_BELOW = np.uint32(1 << 16)  # a higher limit gives finer tails, and more second draws
_REFINEMENT = np.uint64(1 << 31)  # marks the twin of a stream that holds its next 32 bits
_WORD_SCALE = np.float32(2.0**-32)
_SQRT_HALF_BITS = np.int32(0x3F3504F3)  # sqrt(1 / 2) as float32


def _float32s(*values: float) -> tuple[np.float32, ...]:
    return tuple(map(np.float32, values))


# Minimax fits, lowest order first, each within 1.2e-6: -2 ln(1 + f) / f for 1 + f within a factor
# sqrt 2 of 1; sin(pi x / 2) / x and cos(pi x / 2) in x^2, for |x| <= 1.
_LOG = _float32s(
    -2.00000195, 1.00002226, -0.666290177, 0.498194894, -0.409926614, 0.373356997, -0.237921888
)
_SINE = _float32s(1.57079101, -0.64589285, 0.0794343446, -0.00433309528)
_COSINE = _float32s(0.999999953, -1.23369821, 0.253650745, -0.0208106275, 0.000858190618)


@inline
def draw(key: Any, counter: Lanes, step: Any, stream: Any) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return four uint32 words: Philox4x32-10 (Salmon et al., 2011).

    `key` is uint64. Philox's 128-bit counter is made of `counter` (uint64, as a rule the trial),
    `step` (under 2^32, the draw within the trial) and `stream` (under 2^31, what it is for).
    """
    # Words sit in 64-bit lanes, where a widening multiply is one instruction and needs no
    # shuffle. What gathers in their upper halves is never used.
    c, d = splat_like(counter, np.uint64(step)), splat_like(counter, np.uint64(stream))
    state = counter, counter >> _WORD_BITS, c, d, key & _WORD_MASK, key >> _WORD_BITS
    # Spelled out, since LLVM leaves a loop rolled and then cannot hoist the constant parts.
    state = _round(_round(_round(_round(_round(state)))))
    a, b, c, d, _, _ = _round(_round(_round(_round(_round(state)))))
    return low_word(a), low_word(b), low_word(c), low_word(d)


@inline
def _round(state: tuple[Lanes, ...]) -> tuple[Lanes, Lanes, Lanes, Lanes, Any, Any]:
    """Apply one round of Philox to four words, and advance its two key words."""
    a, b, c, d, key0, key1 = state
    p, q = (a & _WORD_MASK) * _MULTIPLIERS[0], (c & _WORD_MASK) * _MULTIPLIERS[1]
    a, c = (q >> _WORD_BITS) ^ b ^ key0, (p >> _WORD_BITS) ^ d ^ key1
    return a, q, c, p, key0 + _KEY_INCREMENTS[0], key1 + _KEY_INCREMENTS[1]


@inline
def uniform(word: Lanes) -> Lanes:
    """Return (word + 1 / 2) / 2^32 as float32, which lies in (0, 1]."""
    return fma(convert(word, np.float32), _WORD_SCALE, np.float32(2.0**-33))


@inline
def deep_uniform(word: Lanes, next_word: Lanes) -> Lanes:
    """Like `uniform`, but a word with few significant bits takes 32 more: down to 2^-65."""
    refined = (convert(word, np.float32) + uniform(next_word)) * _WORD_SCALE
    return select(word < _REFINE_BELOW, refined, uniform(word))


@inline
def draw_polar(key: Any, counter: Lanes, step: Any, stream: Any) -> tuple[Lanes, ...]:
    """Return (uniform, word) twice: the radius and the angle of two `gaussian_pair` calls.

    The uniforms have 64 bits, but the second 32 are drawn only once in 65,536 times, when they
    matter.
    """
    a, b, c, d = draw(key, counter, step, stream)
    u, v = uniform(a), uniform(c)
    if any_lane(minimum(a, c) < _REFINE_BELOW):
        more = draw(key, counter, step, np.uint64(stream) | _REFINEMENT)
        u, v = deep_uniform(a, more[0]), deep_uniform(c, more[2])
    return u, b, v, d


@inline
def minus_two_log(u: Lanes) -> Lanes:
    """Return -2 ln u for float32 u in (0, 1]: the squared radius of a Gaussian pair."""
    # Split u into 2^exponent (1 + f), with 1 + f from sqrt(1 / 2) to sqrt 2. The constant below
    # is -2 ln 2.
    shifted = convert(to_bits(u) - _SQRT_HALF_BITS, np.int32)
    exponent = convert(convert(shifted >> np.int32(23), np.int32), np.float32)
    f = from_bits((shifted & np.int32(0x7FFFFF)) + _SQRT_HALF_BITS) - np.float32(1)
    return fma(f, polynomial(f, _LOG), exponent * np.float32(-1.3862943611198906))


@inline
def on_circle(radius: Lanes, word: Lanes) -> tuple[Lanes, Lanes]:
    """Return the point at `radius` whose angle is set by a word, read as a binary fraction."""
    signed = convert(word, np.int32)
    # The top bit picks a half-turn, which keeps the polynomials short.
    radius = from_bits(to_bits(radius) ^ (signed & np.int32(-(2**31))))
    x = convert(convert(signed << np.int32(1), np.int32), np.float32) * np.float32(2.0**-31)
    square = x * x
    return radius * polynomial(square, _COSINE), radius * x * polynomial(square, _SINE)


@inline
def gaussian_pair(u: Lanes, word: Lanes) -> tuple[Lanes, Lanes]:
    """Return two independent standard normals as float32 (Box-Muller), out to 9.49 sigma."""
    return on_circle(sqrt(minus_two_log(u)), word)


@inline
def draw_gaussians(key: Any, counter: Lanes, step: Any, stream: Any) -> tuple[Lanes, ...]:
    """Return four independent standard normals as float32."""
    u, first, v, second = draw_polar(key, counter, step, stream)
    return gaussian_pair(u, first) + gaussian_pair(v, second)

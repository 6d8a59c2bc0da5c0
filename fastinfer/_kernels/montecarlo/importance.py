"""Importance sampling of errors (ALOE: Owen, Maximov and Chertkov, arXiv:1710.06965).

Signal i is mistaken when the noise falls in at least one rival's half-space. A draw picks a pair
(i, j) in proportion to p_i P_ij, draws noise inside j's half-space, and counts the half-spaces S
that hold it. With U the sum of p_i P_ij, the mean of U / S is the symbol error rate.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.core import jit, machine, random, simd
from fastinfer._kernels.core.jit import borrowing, inline, reduction
from fastinfer._kernels.core.simd import Lanes, convert

LANES = 32
_PAIR, _TAIL, _NOISE = map(np.uint64, range(3))  # the streams


class Rivalry(NamedTuple):
    """The pairs to draw from. The unit of length is the noise's standard deviation."""

    key: np.uint64
    points: Any  # (M, D)
    penalties: Any  # (M,): a decision minimises |z - s|^2 / 2 + penalty
    starts: Any  # (M + 1,): signal i's rivals are rivals[starts[i] : starts[i + 1]]
    rivals: Any
    cumulative: Any  # by pair, rising to 1


@inline
def _tail_draw(key: Any, counter: Lanes, attempt: int) -> tuple[Lanes, ...]:
    """Return two standard normals, their squared radius, and a uniform."""
    u, word, _, other = random.draw_polar(key, counter, attempt, _TAIL)
    x, y = random.gaussian_pair(u, word)
    return x, y, random.minus_two_log(u), random.uniform(other)


@inline
def _normal_beyond(threshold: float, key: Any, counter: Any, drawn: Any) -> float:
    """Draw a standard normal given that it exceeds `threshold`, by rejection, from `drawn` on."""
    x, y, square, share = drawn
    attempt = 0
    while True:
        if threshold >= 0.5:  # Marsaglia's tail method
            far = np.sqrt(threshold * threshold + square)
            if share * far <= threshold:
                return far
        elif max(x, y) > threshold:
            return np.float64(x if x > threshold else y)
        attempt += 1
        x, y, square, share = _tail_draw(key, counter, attempt)


@borrowing
def _count_up_to(rising: Any, values: Lanes) -> Lanes:
    """Count the entries that are at most each value; the last entry is greater than all."""
    low, span = simd.splat_like(values, np.int32(0)), len(rising)
    while span > 1:
        half = span // 2
        low = simd.select(simd.gather(rising, low + (half - 1)) <= values, low + half, low)
        span -= half
    return low


@borrowing
def _draw_ahead(pairs: Rivalry, first: int, chosen: Any, drawn: Any) -> None:
    """Make what every trial needs, for `LANES` trials at once and a column for each.

    `chosen` gets the signal and its rival; `drawn` a first try at the tail, and then the noise.
    """
    counter = simd.iota(np.uint64, LANES) + first
    high, low, _, _ = random.draw(pairs.key, counter, 0, _PAIR)
    share = (convert(high, np.float64) + convert(low >> 11, np.float64) * 2.0**-21) * 2.0**-32
    pair = _count_up_to(pairs.cumulative, share)
    simd.store(chosen, 0, _count_up_to(pairs.starts, pair) - 1)
    simd.store(chosen, LANES, simd.gather(pairs.rivals, pair))
    for row in range(0, len(drawn), 4):
        if row:
            four = random.draw_gaussians(pairs.key, counter, row - 4, _NOISE)
        else:
            four = _tail_draw(pairs.key, counter, 0)
        for k in range(4):
            simd.store(drawn, (row + k) * LANES, four[k])


@borrowing
def _push_past(pairs: Rivalry, sent: Any, rival: Any, trial: int, tail: Any, noise: Any) -> None:
    """Replace the part of `noise` that points at the rival by one that passes their boundary."""
    points = pairs.points
    square = along = 0.0
    for axis in range(len(noise)):
        gap = points[rival, axis] - points[sent, axis]
        square += gap * gap
        along += gap * noise[axis]
    distance = np.sqrt(square)
    threshold = distance / 2 + (pairs.penalties[rival] - pairs.penalties[sent]) / distance
    beyond = _normal_beyond(threshold, pairs.key, np.uint64(trial), tail)
    push = (beyond - along / distance) / distance
    for axis in range(len(noise)):
        noise[axis] += push * (points[rival, axis] - points[sent, axis])


@reduction
def _excess(points: Any, rival: Any, sent: Any, noise: Any) -> float:
    """Return (|z - rival|^2 - |z - sent|^2) / 2 at z = sent + noise, without cancellation."""
    total = 0.0
    for axis in range(len(noise)):
        gap = points[rival, axis] - points[sent, axis]
        total += gap * (0.5 * gap - noise[axis])
    return total


@borrowing
def _judge(pairs: Rivalry, sent: Any, chosen: Any, noise: Any) -> tuple[int, int]:
    """Return S and the decision, which is found by walking to ever better neighbours."""
    beaten_by, decided, least = 1, chosen, np.inf
    at = sent
    while True:
        for pair in range(np.uint32(pairs.starts[at]), np.uint32(pairs.starts[at + 1])):
            rival = np.uint32(pairs.rivals[pair])
            excess = _excess(pairs.points, rival, sent, noise)
            lead = pairs.penalties[sent] - pairs.penalties[rival]
            beaten_by += (at == sent) & (rival != chosen) & (excess < lead)
            # The likeliest signals have no penalty, so the faintest excess still parts them.
            metric = excess + pairs.penalties[rival]
            if (metric < least) & (rival != sent):
                decided, least = rival, metric
        if decided == at or pairs.starts[at + 1] - pairs.starts[at] == len(pairs.points) - 1:
            return beaten_by, decided
        at = decided


@functools.cache
def compiled(planar: bool) -> Callable[..., None]:
    """Return the kernel that adds (1, b, b^2) to counts[k, S] for each draw in segment k."""
    reals, indices = np.empty(0), np.empty(0, np.int32)
    example = Rivalry(np.uint64(0), np.empty((0, 0)), reals, indices, indices, reals)

    @jit.kernel(jit.type_of(example), jit.array(np.int64), jit.array(np.int64, 3, writable=True))
    def sample(pairs: Rivalry, bounds: Any, counts: Any) -> None:
        machine.align_frame()
        noise = np.empty(2 if planar else pairs.points.shape[1])  # a constant unrolls its loops
        chosen = np.empty((2, LANES), np.int32)
        drawn = np.empty((4 + (len(noise) + 3) // 4 * 4, LANES), np.float32)
        for row in range(len(counts)):
            for trial in range(bounds[row], bounds[row + 1]):
                lane = (trial - bounds[0]) % LANES
                if lane == 0:
                    _draw_ahead(pairs, trial, chosen, drawn)
                sent, rival = np.uint32(chosen[0, lane]), np.uint32(chosen[1, lane])
                for axis in range(len(noise)):
                    noise[axis] = drawn[4 + axis, lane]
                tail = drawn[0, lane], drawn[1, lane], drawn[2, lane], drawn[3, lane]
                _push_past(pairs, sent, rival, trial, tail, noise)
                beaten_by, decided = _judge(pairs, sent, rival, noise)
                bits = np.int64(simd.popcount(np.uint32(sent ^ decided)))
                counts[row, beaten_by, 0] += 1
                counts[row, beaten_by, 1] += bits
                counts[row, beaten_by, 2] += bits * bits

    return sample

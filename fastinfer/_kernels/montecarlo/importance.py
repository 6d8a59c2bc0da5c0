"""Importance sampling of errors (ALOE: Owen, Maximov and Chertkov, arXiv:1710.06965).

Signal i is mistaken when the noise falls in at least one rival's half-space. A draw picks a pair
(i, j) in proportion to p_i P_ij, draws noise inside j's half-space, and counts the half-spaces S
that hold it. With U the sum of p_i P_ij, the mean of U / S is the symbol error rate.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels import jit, random, simd
from fastinfer._kernels.jit import borrowing, inline, reduction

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
def _normal_beyond(threshold: float, key: Any, counter: Any) -> float:
    """Draw a standard normal given that it exceeds `threshold`, by rejection."""
    attempt = 0
    while True:
        u, word, _, other = random.draw_polar(key, counter, attempt, _TAIL)
        attempt += 1
        if threshold < 0.5:
            for x in random.gaussian_pair(u, word):
                if x > threshold:
                    return np.float64(x)
        else:  # Marsaglia's tail method
            x = np.sqrt(threshold * threshold + random.minus_two_log(u))
            if random.uniform(other) * x <= threshold:
                return x


@reduction
def _excess(points: Any, rival: int, sent: int, noise: Any) -> float:
    """Return (|z - rival|^2 - |z - sent|^2) / 2 at z = sent + noise, without cancellation."""
    total = 0.0
    for axis in range(len(noise)):
        gap = points[rival, axis] - points[sent, axis]
        total += gap * (0.5 * gap - noise[axis])
    return total


@borrowing
def _draw_noise(pairs: Rivalry, sent: int, rival: Any, counter: Any, noise: Any) -> None:
    points = pairs.points
    square = along = 0.0
    for group in range(0, len(noise), 4):
        normals = random.draw_gaussians(pairs.key, counter, group, _NOISE)
        for axis in range(group, min(group + 4, len(noise))):
            noise[axis] = normals[axis - group]
            gap = points[rival, axis] - points[sent, axis]
            square += gap * gap
            along += gap * noise[axis]
    distance = np.sqrt(square)
    threshold = distance / 2 + (pairs.penalties[rival] - pairs.penalties[sent]) / distance
    push = (_normal_beyond(threshold, pairs.key, counter) - along / distance) / distance
    for axis in range(len(noise)):
        noise[axis] += push * (points[rival, axis] - points[sent, axis])


@borrowing
def _judge(pairs: Rivalry, sent: int, chosen: Any, noise: Any) -> tuple[int, int]:
    """Return S and the decision, which is found by walking to ever better neighbours."""
    beaten_by, decided, least = 1, chosen, np.inf
    at = sent
    while True:
        for pair in range(pairs.starts[at], pairs.starts[at + 1]):
            rival = pairs.rivals[pair]
            excess = _excess(pairs.points, rival, sent, noise)
            lead = pairs.penalties[sent] - pairs.penalties[rival]
            beaten_by += at == sent and rival != chosen and excess < lead
            # The likeliest signals have no penalty, so the faintest excess still parts them.
            metric = excess + pairs.penalties[rival]
            if metric < least and rival != sent:
                decided, least = rival, metric
        if decided == at or pairs.starts[at + 1] - pairs.starts[at] == len(pairs.points) - 1:
            return beaten_by, decided
        at = decided


@functools.cache
def compiled() -> Callable[..., None]:
    """Return the kernel that adds (1, b, b^2) to counts[k, S] for each draw in segment k."""
    reals, indices = np.empty(0), np.empty(0, np.int32)
    example = Rivalry(np.uint64(0), np.empty((0, 0)), reals, indices, indices, reals)
    outputs = jit.array(np.float64, writable=True), jit.array(np.int64, 3, writable=True)

    @jit.kernel(jit.type_of(example), jit.array(np.int64), *outputs)
    def sample(pairs: Rivalry, bounds: Any, noise: Any, counts: Any) -> None:
        for row in range(len(counts)):
            for counter in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
                high, low, _, _ = random.draw(pairs.key, counter, 0, _PAIR)
                share = (high + (low >> np.uint32(11)) * 2.0**-21) * 2.0**-32
                pair = _count_up_to(pairs.cumulative, share)
                sent, rival = _count_up_to(pairs.starts, pair) - 1, np.int64(pairs.rivals[pair])
                _draw_noise(pairs, sent, rival, counter, noise)
                beaten_by, decided = _judge(pairs, sent, rival, noise)
                bits = np.int64(simd.popcount(np.uint32(sent ^ decided)))
                counts[row, beaten_by, 0] += 1
                counts[row, beaten_by, 1] += bits
                counts[row, beaten_by, 2] += bits * bits

    return sample


@borrowing
def _count_up_to(rising: Any, value: Any) -> int:
    """Count the entries that are at most `value`, by a search with no branch to mispredict."""
    low, span = 0, len(rising)
    while span > 1:
        half = span // 2
        low += half * (rising[low + half - 1] <= value)
        span -= half
    return low + (rising[low] <= value)

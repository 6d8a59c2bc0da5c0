"""Importance sampling of errors (ALOE: Owen, Maximov and Chertkov, arXiv:1710.06965).

Signal i is mistaken when the noise falls in at least one neighbour's half-space. A draw picks a
pair (i, j) in proportion to p_i P_ij, draws noise inside j's half-space, and counts the half-spaces
S that hold it. With U the sum of p_i P_ij, the mean of U / S is the symbol error rate.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit, machine, random, simd
from fastinfer._kernels.core.jit import borrowing, inline, reduction
from fastinfer._kernels.core.simd import Lanes, convert

LANES = 32
_PAIR, _TAIL, _NOISE = map(np.uint64, range(3))  # the streams


class PairTable(NamedTuple):
    """The pairs to draw from. The unit of length is the noise's standard deviation."""

    key: np.uint64
    points: Any  # (M, D)
    penalties: Any  # (M,): a decision minimises |z - s|^2 / 2 + penalty
    starts: Any  # (M + 1,): signal i's neighbours are neighbours[starts[i] : starts[i + 1]]
    neighbours: Any  # (pairs,)
    cumulative: Any  # (pairs,): the running sum of p_i P_ij / U, which ends on 1


@inline
def _tail_draw(key: np.uint64, counter: Lanes, attempt: int) -> tuple[Lanes, ...]:
    """Return two standard normals, their squared radius, and a uniform."""
    u, word, _, other = random.draw_polar(key, counter, attempt, _TAIL)
    x, y = random.gaussian_pair(u, word)
    return x, y, random.minus_two_log(u), random.uniform(other)


@inline
def _normal_beyond(threshold: float, key: np.uint64, counter: Any, drawn: Any) -> float:
    """Draw a standard normal given that it exceeds `threshold`, by rejection.

    `drawn` is the first attempt, from `_tail_draw`.
    """
    x, y, square, uniform = drawn
    attempt = 0
    while True:
        if threshold >= 0.5:  # the tail method (Marsaglia, 1964), which rejects much near 0
            candidate = np.sqrt(threshold * threshold + square)
            if uniform * candidate <= threshold:
                return candidate
        elif max(x, y) > threshold:
            return np.float64(x if x > threshold else y)
        attempt += 1
        x, y, square, uniform = _tail_draw(key, counter, attempt)


@borrowing
def _search_sorted(ascending: Any, values: Lanes) -> Lanes:
    """Count the entries that are at most each value; the last entry is greater than all."""
    low, span = simd.splat_like(values, np.int32(0)), len(ascending)
    while span > 1:
        half = span // 2
        low = simd.select(simd.gather(ascending, low + (half - 1)) <= values, low + half, low)
        span -= half
    return low


@borrowing
def _draw_batch(
    pairs: PairTable, first: int, chosen: NDArray[np.int32], drawn: NDArray[np.float32]
) -> None:
    """Make what every trial needs, for `LANES` trials at once and a column for each.

    `chosen`, (2, LANES), gets the signal and its neighbour. `drawn` gets a `_tail_draw` in its
    first four rows, and then a row of standard noise for each dimension.
    """
    counter = simd.iota(np.uint64, LANES) + first
    high, low, _, _ = random.draw(pairs.key, counter, 0, _PAIR)
    # 53 random bits, so that the rarest pairs are drawn too.
    uniform = (convert(high, np.float64) + convert(low >> 11, np.float64) * 2.0**-21) * 2.0**-32
    pair = _search_sorted(pairs.cumulative, uniform)
    simd.store(chosen, 0, _search_sorted(pairs.starts, pair) - 1)
    simd.store(chosen, LANES, simd.gather(pairs.neighbours, pair))
    for row in range(0, len(drawn), 4):
        if row:
            four = random.draw_gaussians(pairs.key, counter, row - 4, _NOISE)
        else:
            four = _tail_draw(pairs.key, counter, 0)
        for k in range(4):
            simd.store(drawn, (row + k) * LANES, four[k])


@borrowing
def _condition_on_error(
    pairs: PairTable,
    sent: np.uint32,
    neighbour: np.uint32,
    trial: int,
    tail: Any,
    noise: NDArray[np.float64],
) -> None:
    """Replace the part of `noise` that points at the neighbour by one past their boundary."""
    points = pairs.points
    square = along = 0.0
    for axis in range(len(noise)):
        gap = points[neighbour, axis] - points[sent, axis]
        square += gap * gap
        along += gap * noise[axis]
    distance = np.sqrt(square)
    threshold = distance / 2 + (pairs.penalties[neighbour] - pairs.penalties[sent]) / distance
    beyond = _normal_beyond(threshold, pairs.key, np.uint64(trial), tail)
    shift = (beyond - along / distance) / distance
    for axis in range(len(noise)):
        noise[axis] += shift * (points[neighbour, axis] - points[sent, axis])


@reduction
def _metric_difference(
    points: Any, neighbour: np.uint32, sent: np.uint32, noise: NDArray[np.float64]
) -> float:
    """Return (|z - neighbour|^2 - |z - sent|^2) / 2 at z = sent + noise, without cancellation."""
    total = 0.0
    for axis in range(len(noise)):
        gap = points[neighbour, axis] - points[sent, axis]
        total += gap * (0.5 * gap - noise[axis])
    return total


@borrowing
def _decide(
    pairs: PairTable, sent: np.uint32, chosen: np.uint32, noise: NDArray[np.float64]
) -> tuple[int, np.uint32]:
    """Return S and the decision, for noise that is known to favour `chosen` over `sent`.

    The decision is found by walking to ever better neighbours, which ends in the right cell.
    """
    beaten_by = 1
    decided = chosen
    least = np.inf
    current = sent
    while True:
        for pair in range(np.uint32(pairs.starts[current]), np.uint32(pairs.starts[current + 1])):
            neighbour = np.uint32(pairs.neighbours[pair])
            difference = _metric_difference(pairs.points, neighbour, sent, noise)
            handicap = pairs.penalties[sent] - pairs.penalties[neighbour]
            beaten_by += (current == sent) & (neighbour != chosen) & (difference < handicap)
            # The likeliest signals have a penalty of 0, so no tiny difference rounds away.
            metric = difference + pairs.penalties[neighbour]
            if (metric < least) & (neighbour != sent):
                decided, least = neighbour, metric
        saw_every_signal = (
            pairs.starts[current + 1] - pairs.starts[current] == len(pairs.points) - 1
        )
        if decided == current or saw_every_signal:
            return beaten_by, decided
        current = decided


@functools.cache
def compiled(planar: bool) -> Callable[..., None]:
    """Return the kernel that adds (1, b, b^2) to counts[k, S] for each draw with b wrong bits.

    Row k is for the draws from bounds[k] up to bounds[k + 1].
    """
    reals, indices = np.empty(0), np.empty(0, np.int32)
    example = PairTable(np.uint64(0), np.empty((0, 0)), reals, indices, indices, reals)

    @jit.kernel(jit.type_of(example), jit.array(np.int64), jit.array(np.int64, 3, writable=True))
    def sample(pairs: PairTable, bounds: NDArray[np.int64], counts: NDArray[np.int64]) -> None:
        machine.align_frame()
        noise = np.empty(2 if planar else pairs.points.shape[1])  # a constant unrolls its loops
        chosen = np.empty((2, LANES), np.int32)
        drawn = np.empty((4 + (len(noise) + 3) // 4 * 4, LANES), np.float32)
        for row in range(len(counts)):
            for trial in range(bounds[row], bounds[row + 1]):
                lane = (trial - bounds[0]) % LANES
                if lane == 0:
                    _draw_batch(pairs, trial, chosen, drawn)
                sent, neighbour = np.uint32(chosen[0, lane]), np.uint32(chosen[1, lane])
                for axis in range(len(noise)):
                    noise[axis] = drawn[4 + axis, lane]
                tail = drawn[0, lane], drawn[1, lane], drawn[2, lane], drawn[3, lane]
                _condition_on_error(pairs, sent, neighbour, trial, tail, noise)
                beaten_by, decided = _decide(pairs, sent, neighbour, noise)
                bits = np.int64(simd.popcount(np.uint32(sent ^ decided)))
                counts[row, beaten_by, 0] += 1
                counts[row, beaten_by, 1] += bits
                counts[row, beaten_by, 2] += bits * bits

    return sample

"""Importance sampling of errors (ALOE: Owen, Maximov and Chertkov, arXiv:1710.06965).

Signal i is mistaken when the noise falls in at least one neighbour's half-space. A draw picks a
pair (i, j) in proportion to p_i P_ij, draws noise inside j's half-space, and counts the half-spaces
S that hold it. With U the sum of p_i P_ij, the mean of U / S is the symbol error rate.

Each lane of a vector is one draw. The arrays `signal` and `noise` have a row for each dimension
and a column for each lane.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import jit, machine, random, simd
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, convert

LANES = 16
_PAIR, _TAIL, _NOISE = map(np.uint64, range(3))  # the streams

Rows: TypeAlias = NDArray[np.float64]


class PairTable(NamedTuple):
    """The pairs to draw from. The unit of length is the noise's standard deviation."""

    key: np.uint64
    points: Any  # (M D,): one signal after another
    penalties: Any  # (M,): a decision minimises |z - s|^2 / 2 + penalty
    starts: Any  # (M + 1,): signal i's neighbours are neighbours[starts[i] : starts[i + 1]]
    neighbours: Any  # (pairs,)
    cumulative: Any  # (pairs,): the running sum of p_i P_ij / U, which ends on 1


@inline
def _normal_beyond(threshold: Lanes, key: np.uint64, counter: Lanes) -> Lanes:
    """Draw a standard normal given that it exceeds `threshold`, by rejection."""
    is_far = threshold >= 0.5  # for the tail method (Marsaglia, 1964), which rejects much near 0
    result, is_wanted, attempt = threshold, counter == counter, 0
    while simd.any_lane(is_wanted):
        u, word, _, other = random.draw_polar(key, counter, attempt, _TAIL)
        far = simd.sqrt(threshold * threshold + convert(random.minus_two_log(u), np.float64))
        far_fails = convert(random.uniform(other), np.float64) * far > threshold
        first, second = random.gaussian_pair(u, word)
        x, y = convert(first, np.float64), convert(second, np.float64)
        near = simd.select(x > threshold, x, y)
        result = simd.select(is_wanted, simd.select(is_far, far, near), result)
        is_wanted = is_wanted & ((is_far & far_fails) | (~is_far & (near <= threshold)))
        attempt += 1
    return result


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
def _draw_pair(pairs: PairTable, counter: Lanes) -> tuple[Lanes, Lanes]:
    """Return a signal, and the neighbour that is to beat it."""
    high, low, _, _ = random.draw(pairs.key, counter, 0, _PAIR)
    # 53 random bits, so that the rarest pairs are drawn too.
    uniform = (convert(high, np.float64) + convert(low >> 11, np.float64) * 2.0**-21) * 2.0**-32
    pair = _search_sorted(pairs.cumulative, uniform)
    return _search_sorted(pairs.starts, pair) - 1, simd.gather(pairs.neighbours, pair)


@borrowing
def _draw_noise(key: np.uint64, counter: Lanes, noise: Rows) -> None:
    for first in range(0, len(noise), 4):
        four = random.draw_gaussians(key, counter, first, _NOISE)
        for k in range(min(len(noise) - first, 4)):
            simd.store(noise, (first + k) * LANES, convert(four[k], np.float64))


@borrowing
def _gap(pairs: PairTable, other: Lanes, signal: Rows, axis: int, like: Lanes) -> Lanes:
    """Return one coordinate of the way from `signal` to the signal numbered `other`."""
    coordinate = simd.gather(pairs.points, other * len(signal) + axis)
    return coordinate - simd.load_like(like, signal, axis * LANES)


@borrowing
def _condition_on_error(
    pairs: PairTable, counter: Lanes, sent: Lanes, chosen: Lanes, signal: Rows, noise: Rows
) -> None:
    """Replace the part of `noise` that points at `chosen` by one past the boundary."""
    square = along = simd.splat_like(sent, 0.0)
    for axis in range(len(noise)):
        gap = _gap(pairs, chosen, signal, axis, sent)
        square = square + gap * gap
        along = along + gap * simd.load_like(sent, noise, axis * LANES)
    distance = simd.sqrt(square)
    handicap = simd.gather(pairs.penalties, chosen) - simd.gather(pairs.penalties, sent)
    beyond = _normal_beyond(distance / 2 + handicap / distance, pairs.key, counter)
    shift = (beyond - along / distance) / distance
    for axis in range(len(noise)):
        step = shift * _gap(pairs, chosen, signal, axis, sent)
        simd.store(noise, axis * LANES, simd.load_like(sent, noise, axis * LANES) + step)


@borrowing
def _compare(
    pairs: PairTable, other: Lanes, sent_penalty: Lanes, signal: Rows, noise: Rows
) -> tuple[Lanes, Lanes]:
    """Tell whether `other` beats the sent signal, and return its metric less |noise|^2 / 2."""
    # (|z - other|^2 - |z - signal|^2) / 2 at z = signal + noise, without cancellation
    difference = simd.splat_like(sent_penalty, 0.0)
    for axis in range(len(noise)):
        gap = _gap(pairs, other, signal, axis, difference)
        difference = simd.fma(gap, gap * 0.5 - simd.load_like(gap, noise, axis * LANES), difference)
    # The likeliest signals have a penalty of 0, so no tiny difference rounds away.
    penalty = simd.gather(pairs.penalties, other)
    return difference < sent_penalty - penalty, difference + penalty


@borrowing
def _decide_by_walking(
    pairs: PairTable, sent: Lanes, chosen: Lanes, signal: Rows, noise: Rows
) -> tuple[Lanes, Lanes]:
    """Return S and the decision, for noise that is known to favour `chosen` over `sent`.

    The decision is found by walking to ever better neighbours, which ends in the right cell.
    """
    beaten_by, least = simd.splat_like(sent, np.int32(1)), simd.splat_like(sent, np.inf)
    current, decided, sent_penalty = sent, chosen, simd.gather(pairs.penalties, sent)
    while True:
        pair, stop = simd.gather(pairs.starts, current), simd.gather(pairs.starts, current + 1)
        while simd.any_lane(pair < stop):
            other = simd.gather(pairs.neighbours, simd.minimum(pair, len(pairs.neighbours) - 1))
            beats, metric = _compare(pairs, other, sent_penalty, signal, noise)
            is_rival = (pair < stop) & (other != sent)
            is_counted = is_rival & beats & (current == sent) & (other != chosen)
            beaten_by = simd.select(is_counted, beaten_by + 1, beaten_by)
            is_best = is_rival & (metric < least)
            decided = simd.select(is_best, other, decided)
            least = simd.select(is_best, metric, least)
            pair = pair + 1
        if not simd.any_lane(decided != current):
            return beaten_by, decided
        current = decided


@borrowing
def _decide_among_all(
    pairs: PairTable, sent: Lanes, chosen: Lanes, signal: Rows, noise: Rows
) -> tuple[Lanes, Lanes]:
    """Like `_decide_by_walking`, where every other signal is a neighbour."""
    beaten_by, least = simd.splat_like(sent, np.int32(1)), simd.splat_like(sent, np.inf)
    decided, sent_penalty = chosen, simd.gather(pairs.penalties, sent)
    for other in range(len(pairs.penalties)):
        beats, metric = _compare(pairs, other, sent_penalty, signal, noise)
        is_counted = beats & (sent != other) & (chosen != other)
        beaten_by = simd.select(is_counted, beaten_by + 1, beaten_by)
        is_best = (sent != other) & (metric < least)
        decided, least = simd.select(is_best, other, decided), simd.select(is_best, metric, least)
    return beaten_by, decided


@functools.cache
def compiled(planar: bool) -> Callable[..., None]:
    """Return the kernel that adds (1, b, b^2) to counts[k, S] for each draw with b wrong bits.

    Row k is for the draws from bounds[k] up to bounds[k + 1].
    """
    reals, indices = np.empty(0), np.empty(0, np.int32)
    example = PairTable(np.uint64(0), reals, reals, indices, indices, reals)
    decide = _decide_by_walking if planar else _decide_among_all

    @jit.kernel(jit.type_of(example), jit.array(np.int64), jit.array(np.int64, 3, writable=True))
    def sample(pairs: PairTable, bounds: NDArray[np.int64], counts: NDArray[np.int64]) -> None:
        machine.align_frame()
        dimensions = 2 if planar else len(pairs.points) // len(pairs.penalties)  # 2 unrolls loops
        signal, noise = np.empty((dimensions, LANES)), np.empty((dimensions, LANES))
        outcomes = np.empty((2, LANES), np.int32)
        for row in range(len(counts)):
            for first in range(bounds[row], bounds[row + 1], LANES):
                counter = simd.iota(np.uint64, LANES) + first
                sent, chosen = _draw_pair(pairs, counter)
                for axis in range(dimensions):
                    coordinate = simd.gather(pairs.points, sent * dimensions + axis)
                    simd.store(signal, axis * LANES, coordinate)
                _draw_noise(pairs.key, counter, noise)
                _condition_on_error(pairs, counter, sent, chosen, signal, noise)
                beaten_by, decided = decide(pairs, sent, chosen, signal, noise)
                simd.store(outcomes, 0, beaten_by)
                simd.store(outcomes, LANES, simd.popcount(sent ^ decided))
                for lane in range(min(bounds[row + 1] - first, LANES)):
                    beaters, bits = outcomes[0, lane], outcomes[1, lane]
                    counts[row, beaters, 0] += 1
                    counts[row, beaters, 1] += bits
                    counts[row, beaters, 2] += bits * bits

    return sample

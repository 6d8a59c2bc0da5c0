"""Number the groups of the samples, and find the AUC of each small one."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import array, borrowing, kernel, scalar

LANES = 8  # negatives in one comparison; the arrays of `areas` have so many items to spare
TOO_LARGE = -1.0
# Comparing all pairs beats a call from Python, which is linear, up to so many pairs a score.
_MAX_PAIRS_PER_SCORE = 100
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # times 2^64: Knuth's multiplicative hash
_HALF, _ONE = np.uint64(32), np.uint64(1)


@functools.cache
def hash_rows(dtype: DTypeLike) -> Callable[..., None]:
    """Return a kernel that hashes each row of unsigned words to 64 bits."""

    @kernel(array(dtype, 2), array(np.uint64, writable=True), borrows=True)
    def hash_rows(words: NDArray[Any], hashes: NDArray[np.uint64]) -> None:
        for i in range(len(words)):
            value = np.uint64(0)
            for k in range(words.shape[1]):
                value = (value ^ np.uint64(words[i, k])) * _GOLDEN_RATIO
                value ^= value >> _HALF
            hashes[i] = value * _GOLDEN_RATIO

    return hash_rows


@borrowing
def _same_rows(a: NDArray[Any], i: Any, b: NDArray[Any], j: Any) -> bool:
    same = True
    for k in range(a.shape[1]):
        same &= a[i, k] == b[j, k]
    return same


@functools.cache
def number_rows(dtype: DTypeLike) -> Callable[..., int]:
    """Return a kernel that numbers distinct rows as they appear, by linear probing.

    It returns how many it knows by the end. The table must have room for all.
    """
    codes_out = array(np.uint32, writable=True)

    @kernel(
        array(dtype, 2),
        array(np.uint64),
        codes_out,
        array(dtype, 2, writable=True),
        scalar(np.int64),
        codes_out,
        borrows=True,
    )
    def number_rows(
        words: NDArray[Any],  # (n, width)
        hashes: NDArray[np.uint64],  # (n,)
        table: NDArray[np.uint32],  # a power of two long: a row's number plus 1, or 0; updated
        known: NDArray[Any],  # (room, width) the distinct rows; updated
        n_known: int,
        codes: NDArray[np.uint32],  # (n,) out: each row's number
    ) -> int:
        mask = np.uint64(len(table) - 1)
        for i in range(len(words)):
            at = (hashes[i] >> _HALF) & mask
            while table[at] and not _same_rows(words, i, known, table[at] - _ONE):
                at = (at + _ONE) & mask
            if not table[at]:
                for k in range(words.shape[1]):
                    known[n_known, k] = words[i, k]
                n_known += 1
                table[at] = n_known
            codes[i] = table[at] - _ONE
        return n_known

    return number_rows


@borrowing
def _total(weights: NDArray[np.float64], start: Any, stop: Any) -> float:
    total = 0.0
    for i in range(start, stop):
        total += weights[i]
    return total


@functools.cache
def areas(dtype: DTypeLike, weighted: bool) -> Callable[..., None]:
    """Return a kernel that compares all pairs in each group.

    A group with one class gets NaN, and one with too many pairs gets `TOO_LARGE`.
    """
    out = array(np.float64, writable=True)

    @kernel(array(dtype), array(np.float64), array(np.uint64), out, borrows=True)
    def areas(
        scores: NDArray[Any],  # (n + LANES,) each group's negatives, and then its positives
        weights: NDArray[np.float64],  # the same shape, at most 1; or empty
        bounds: NDArray[np.uint64],  # (2 n_groups + 1,) where each class of each group starts
        aucs: NDArray[np.float64],  # (n_groups,) out
    ) -> None:
        lanes, zero = simd.iota(np.int64, LANES), simd.splat(0.0)
        for group in range(len(aucs)):
            start, middle, stop = bounds[2 * group], bounds[2 * group + 1], bounds[2 * group + 2]
            n0, n1 = float(middle - start), float(stop - middle)
            if n0 * n1 > _MAX_PAIRS_PER_SCORE * (n0 + n1):
                aucs[group] = TOO_LARGE
                continue
            if weighted:
                n0, n1 = _total(weights, start, middle), _total(weights, middle, stop)
            twice_u = zero
            for i in range(np.int64(start), np.int64(middle), LANES):
                negatives, above, at_least = simd.load_like(lanes, scores, i), zero, zero
                for j in range(middle, stop):
                    weight = weights[j] if weighted else 1.0
                    above = simd.select(negatives < scores[j], above + weight, above)
                    at_least = simd.select(negatives <= scores[j], at_least + weight, at_least)
                pairs = above + at_least
                if weighted:  # as shares, since a product of small weights could underflow
                    pairs *= simd.load(weights, i) / n0
                twice_u += simd.select(lanes < np.int64(middle) - i, pairs, zero)
            auc = simd.total(twice_u) / (2 * n1 if weighted else 2 * n0 * n1)
            aucs[group] = min(auc, 1.0) if n0 > 0 and n1 > 0 else np.nan

    return areas

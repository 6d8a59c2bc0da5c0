"""What can be counted among scores that lie together, negatives first."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.roc import buckets, order, sums, sweep

R = TypeVar("R")

NOTHING, _NO_MARKS = np.empty(0, np.int64), np.empty(0, np.uint8)
_MANY, _PROBES, _TIED_PROBES = 1 << 13, 128, 56
_OPERATIONS = 250  # for each score, at the most


class Piece:
    """A private copy of the scores in one interval, negatives first. Ties share a piece.

    `payload` holds a number that goes with each score, if any.
    """

    false_above = true_above = false_below = 0  # the negatives and positives in other pieces
    crowded = False  # whether counting without sorting is known to fail

    def __init__(self, scores: Array, negatives: int, payload: Array = NOTHING) -> None:
        self.scores, self.payload = scores, payload
        self.negatives, self.positives = negatives, len(scores) - negatives

    def sort(self) -> tuple[Array, Array]:
        """Sort each class in place, with its payload, and return the two."""
        classes = slice(self.negatives), slice(self.negatives, None)
        for rows in classes:
            scores = self.scores[rows]
            if len(self.payload) and len(scores):
                rising = argsort(scores)
                scores[:], self.payload[rows] = scores.take(rising), self.payload[rows].take(rising)
            else:
                scores.sort()
        return self.scores[classes[0]], self.scores[classes[1]]

    def twice_wins(self) -> int:
        """Count twice the pairs that the positives win, and once those that they tie."""
        if not (self.negatives and self.positives):
            return 0
        tied = self.scores[0] == self.scores[-1]  # probably throughout, and then quick to sort
        if tied or (wins := self._unsorted(NOTHING)) < 0:
            wins = sweep.placements(self.scores.dtype, False)(*self.sort(), NOTHING)
        return int(wins)

    def weighted_wins(self, scale: float, room: float = math.inf) -> float:
        """Like `twice_wins`, with the payload for weights, and only the top `room` of negatives."""
        scores, weights = self.scores, self.payload
        if room < math.inf or (wins := self._unsorted(weights, scale, weights.dtype)) < 0:
            kernel = sweep.weighted_wins(scores.dtype, weights.dtype)
            wins = kernel(scores, self.negatives, argsort(scores), weights, scale, room)
        return wins

    def credit(self, out: Array) -> None:
        """Write `twice_wins` for each score's own pairs. This may reorder the piece."""
        if self._unsorted(out, 1.0, None, True) < 0:
            false, true = self.sort()
            place = sweep.placements(self.scores.dtype, True)
            place(false, true, out[len(false) :])
            place(true, false, out)
            np.subtract(2 * len(true), out[: len(false)], out=out[: len(false)])

    def _unsorted(self, extra: Array, scale: float = 1.0, *variant: Any) -> float:
        """Try to count without sorting; -1 means no."""
        if self.crowded or self.scores.dtype.kind != "f":
            return -1
        kernel = buckets.twice_wins(self.scores.dtype, *variant)
        wins: float = kernel(self.scores, _NO_MARKS, self.negatives, extra, scale)[0]
        return wins

    def interruptibly(self, work: Callable[["Piece"], R]) -> R:
        """Return ``work(self)``, answering Ctrl-C however many scores are tied."""
        return _parallel.interruptibly(lambda: work(self), _OPERATIONS * len(self.scores))

    def cut(self, alarms: int) -> tuple[Any, tuple[int, int], tuple[int, int]]:
        """Move the greatest `alarms` negatives last, and the next greatest just before them.

        Return that score, how many negatives are above it and at it, and the same of positives.
        """
        index = self.negatives - 1 - alarms
        _select(self.scores[: self.negatives], index)
        false, true = sums.reaching(self.scores.dtype)(self.scores, self.negatives, index)
        return self.scores[index], false, true


def _select(scores: Array, index: int) -> None:
    """Partition in place. If about half are tied, NumPy sorts up to ten times faster than that."""
    if len(scores) > _MANY:
        probes = np.sort(scores[:: len(scores) // _PROBES | 1])
        if np.count_nonzero(probes[_TIED_PROBES:] == probes[:-_TIED_PROBES]):
            scores.sort()
            return
    scores.partition(index)


def argsort(scores: Array) -> Array:
    """Sort keys that hold the index, which is several times faster than `np.argsort`."""
    keys = np.empty(len(scores), np.int64)
    index_mask = (1 << len(scores).bit_length()) - 1
    if not order.pack(scores.dtype)(scores, index_mask, keys):
        keys.sort()
    return keys if order.unpack(scores.dtype)(scores, index_mask, keys) else scores.argsort()

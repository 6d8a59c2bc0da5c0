"""Sums over trials that merge exactly.

Python's integers neither round nor overflow, so any split of the trials gives the same tally.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Sums(NamedTuple):
    """One quantity over some trials, each of which gives it a whole-number value."""

    events: int = 0  # a plain count to report; it equals `total` unless trials are weighted
    total: int = 0  # the sum of the values
    squares: int = 0  # the sum of their squares
    largest: int = 0  # the largest value; 0 from a sampler whose intervals do not need it
    smallest: int = 0  # likewise

    @classmethod
    def of_counts(cls, counts: Sequence[int]) -> "Sums":
        """Sum trials whose values are their counts of events."""
        total = sum(counts)
        return cls(total, total, sum(count * count for count in counts), max(counts))

    def merged(self, other: "Sums") -> "Sums":
        return Sums(
            self.events + other.events,
            self.total + other.total,
            self.squares + other.squares,
            max(self.largest, other.largest),
            min(self.smallest, other.smallest),
        )


class Tally(NamedTuple):
    """What some trials gave. A trial is a fixed number of observations, such as symbols."""

    observations: int
    sums: dict[str, Sums]  # by the name of the quantity
    kinds: Any = None  # what the quantities are, from a sampler that learns it by running

    @classmethod
    def empty(cls, quantities: Iterable[str]) -> "Tally":
        return cls(0, dict.fromkeys(quantities, Sums()))

    def merged(self, other: "Tally") -> "Tally":
        if not self.sums:  # the quantities are not known before the first trial
            return other
        sums = {name: own.merged(other.sums[name]) for name, own in self.sums.items()}
        return Tally(self.observations + other.observations, sums, self.kinds)

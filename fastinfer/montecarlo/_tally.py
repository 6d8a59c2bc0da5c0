"""Counts that merge exactly, and the confidence intervals that follow from them."""

import math
import operator
from typing import NamedTuple

from scipy import special


class Tally(NamedTuple):
    """What some trials gave. A trial's SER and BER are whole numbers of its sampler's units.

    Python's integers neither round nor overflow, so any split of the trials gives the same tally.
    """

    symbols: int = 0
    symbol_errors: int = 0
    bit_errors: int = 0
    ser_sum: int = 0
    ser_squares: int = 0
    ber_sum: int = 0
    ber_squares: int = 0
    worst_ser: int = 0  # of any one trial; kept only for a user's channel
    worst_ber: int = 0

    def merged(self, other: "Tally") -> "Tally":
        sums = map(operator.add, self[:-2], other[:-2])
        return Tally(*sums, *map(max, self[-2:], other[-2:]))


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def relative_half_width(self) -> float:
        return (self.high - self.low) / (2 * self.value) if self.value else math.inf


class Sample(NamedTuple):
    """Independent trials of `length` symbols each, whose values lie from 0 to `unit`."""

    symbols: int
    length: int
    unit: int
    total: int
    squares: int

    def estimate(self, tail: float, extremes: tuple[int, int] | None = None) -> Estimate:
        """Return the mean over `unit`, and limits that it passes with probability `tail` each.

        Each limit is a quantile of the Bayesian bootstrap with one more trial at the extreme of
        the range (Gaffke's bound), which allows for values not yet seen. A beta law with the same
        mean and variance stands in for it. For values of 0 and 1 this is Clopper-Pearson exactly.
        """
        least, most = extremes or (0, self.unit)
        mean = self.total * self.length / (self.unit * self.symbols)
        low, high = self._quantile(least, tail, -1), self._quantile(most, tail, +1)
        return Estimate(mean, min(low, mean), max(high, mean))

    def rough_relative_error(self) -> float:
        """The standard error over the mean, at a fraction of the cost of `estimate`."""
        if not self.total:
            return math.inf
        return math.sqrt(max(self.squares / self.total**2 - self.length / self.symbols, 0))

    def _quantile(self, extra: int, tail: float, side: int) -> float:
        total, symbols = self.total + extra, self.symbols + self.length
        hits, misses = total * self.length, self.unit * symbols - total * self.length
        mean = hits / (hits + misses)
        spread = (self.squares + extra**2) * symbols - total * hits
        if spread <= 0:
            return mean
        weight = (symbols + self.length) * total * misses / (spread * self.length) - 1
        a, b = weight * mean, weight * (misses / (hits + misses))
        if min(a, b) > 1e7:  # normal to seven digits, and past where the beta inverse is quick
            return mean - side * float(special.ndtri(tail)) * math.sqrt(a * b / weight**3)
        return float((special.betainccinv if side > 0 else special.betaincinv)(a, b, tail))

"""Intervals that cover, from a beta law with the moments of DeLong's placements.

A small sample may hold none of the scores that a detector gets wrong, and its variance then says
that there are none. So each class gains half an imagined sample with an extreme placement, as in
the Jeffreys interval of a binomial rate, and a beta law takes the place of the normal one.
"""

from typing import NamedTuple

_IMAGINED = 0.5  # with 0.25, the AUC's interval covers 91% for ten positives


class Placements(NamedTuple):
    """Values in [0, 1], one for each sample, whose mean is the same in both classes."""

    mean: float
    complement: float  # 1 - mean, without its rounding
    sizes: tuple[int, int]
    squares: tuple[float, float]  # each class's sum of squared deviations

    @property
    def variance(self) -> float:
        """DeLong's variance of the mean."""
        return sum(s / (n * (n - 1)) for n, s in zip(self.sizes, self.squares, strict=True))

    def mirrored(self) -> "Placements":
        """Return 1 less each value."""
        return self._replace(mean=self.complement, complement=self.mean)


class BetaLaw:
    """The law of the mean, after each class gains half a sample at 0 and, if `both_ends`, at 1."""

    def __init__(self, values: Placements, both_ends: bool = False) -> None:
        zeros, ones = _IMAGINED, _IMAGINED if both_ends else 0.0
        mean, complement, variance = values.mean, values.complement, 0.0
        added = zeros + ones
        to_ends = zeros * mean**2 + ones * complement**2
        shift = ones * complement - zeros * mean
        for n, other, squares in zip(values.sizes, values.sizes[::-1], values.squares, strict=True):
            total = n + added
            spread = squares + to_ends - shift**2 / total
            # The other class's imagined samples compress the placements of this one.
            variance += spread / (total * (total - 1)) * (other / (other + added)) ** 2
            mean, complement = (n * mean + ones) / total, (n * complement + zeros) / total
        self.variance = variance
        size = mean * complement / variance - 1 if variance else 0.0
        self._shapes = mean * size, complement * size

    def quantile(self, probability: float) -> float:
        from scipy.special import betaincinv

        return float(betaincinv(*self._shapes, probability)) if self.variance else 0.0

    def cdf(self, x: float) -> float:
        from scipy.special import betainc

        return float(betainc(*self._shapes, x))


def interval(values: Placements, tail: float, both_ends: bool = False) -> tuple[float, float]:
    """Return limits on the mean. Each has the imagined samples on its own side."""
    low = BetaLaw(values, both_ends).quantile(tail)
    high = 1 - BetaLaw(values.mirrored(), both_ends).quantile(tail)
    return min(low, values.mean), max(high, values.mean)

"""Confidence intervals for the mean of independent trials whose values are bounded."""

import math
from typing import NamedTuple

from scipy import special

# With both shapes above this, a beta law is normal to seven digits, and its inverse is slow.
_NORMAL_SHAPE = 1e7


class Estimate(NamedTuple):
    """A value and the limits of its confidence interval."""

    value: float
    low: float
    high: float

    @property
    def relative_half_width(self) -> float:
        return (self.high - self.low) / (2 * abs(self.value)) if self.value else math.inf


class BoundedSample(NamedTuple):
    """The moments of observations / trial_length trials, with values from 0 to `full_scale`."""

    observations: int
    trial_length: int
    full_scale: int
    total: int
    squares: int

    def estimate(self, tail: float, extremes: tuple[int, int] | None = None) -> Estimate:
        """Return the mean over `full_scale`, with limits that each miss with probability `tail`.

        Each limit is a quantile of the Bayesian bootstrap with one more trial at that end of
        `extremes` (Gaffke's bound), which allows for values not yet seen. A beta law with the same
        mean and variance stands in for it. For values of 0 and 1 this is Clopper-Pearson exactly.
        """
        least, most = extremes or (0, self.full_scale)
        mean = self.total * self.trial_length / (self.full_scale * self.observations)
        low = self._limit(least, tail, upper=False)
        high = self._limit(most, tail, upper=True)
        return Estimate(mean, min(low, mean), max(high, mean))

    def relative_standard_error(self) -> float:
        """Return sqrt(sum x^2 / (sum x)^2 - 1 / n), the standard error over the mean."""
        if not self.total:
            return math.inf
        inverse_trials = self.trial_length / self.observations
        return math.sqrt(max(self.squares / self.total**2 - inverse_trials, 0))

    def _limit(self, extra_value: int, tail: float, *, upper: bool) -> float:
        # n values of mean m and variance v have a bootstrap mean of variance v / (n + 1), which
        # Beta(a, b) matches with a + b = (n + 1) m (1 - m) / v - 1. Whole numbers keep v exact.
        length = self.trial_length
        observations = self.observations + length
        total = self.total + extra_value
        successes = total * length
        failures = self.full_scale * observations - successes
        mean = successes / (successes + failures)
        scaled_variance = (self.squares + extra_value**2) * observations - total * successes
        if scaled_variance <= 0:
            return mean
        concentration = (observations + length) * total * failures / (scaled_variance * length) - 1
        a = concentration * mean
        b = concentration * (failures / (successes + failures))
        if min(a, b) > _NORMAL_SHAPE:
            margin = -float(special.ndtri(tail)) * math.sqrt(a * b / concentration**3)
            return mean + margin if upper else mean - margin
        quantile = special.betainccinv if upper else special.betaincinv
        return float(quantile(a, b, tail))

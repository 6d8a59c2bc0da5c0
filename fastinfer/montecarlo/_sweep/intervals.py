"""Intervals for counts of errors and for means, where no useful bound on a trial is known.

Like all our intervals (see `BoundedSample`), each limit adds one imagined trial. Its value is the
allowance for what has not been seen, and choosing it is all that is done here.
"""

import math
from fractions import Fraction

from fastinfer.montecarlo._engine.intervals import BoundedSample, Estimate
from fastinfer.montecarlo._engine.tally import Sums
from fastinfer.montecarlo._sweep.quantities import ONE

# More covers rarer bursts, and takes more trials to a given precision. With this, 100 failed
# trials give an upper limit near 1.55 times the value.
_BURST_STANDARD_ERRORS = 1.5
# The first few failures say little of how large one can be. The doubt falls by e over this many.
_FAILURES_TO_LEARN_FROM = 40
# The same for a mean, whose first nonzero value may be this many times too small.
_VALUES_TO_LEARN_FROM, _FIRST_VALUE_DOUBT = 5, 10


def estimate_errors(sums: Sums, trials: int, out_of: int, tail: float) -> Estimate:
    """Estimate a rate of errors, allowing for one burst larger than any seen.

    A wholly wrong trial would be the safe allowance, but it swamps a hundred small failures. So the
    burst grows with the evidence: as the standard error, total / sqrt(failures), until it is whole.
    """
    failures = sums.events
    burst = max(
        2 * sums.largest,
        _BURST_STANDARD_ERRORS * sums.total / math.sqrt(max(failures, 1)),
        out_of * math.exp(-failures / _FAILURES_TO_LEARN_FROM),
    )
    sample = BoundedSample(trials, 1, out_of, sums.total, sums.squares)
    return sample.estimate(tail, (0, min(math.ceil(burst), out_of)))


def estimate_mean(sums: Sums, trials: int, tail: float) -> Estimate:
    """Estimate a mean, allowing on each side for a value twice as far out as any seen."""
    mean, spread = sums.total // trials, sums.largest - sums.smallest
    if spread:
        doubt = _FIRST_VALUE_DOUBT * math.exp(-sums.events / _VALUES_TO_LEARN_FROM)
        least_reach = int(spread * Fraction(doubt))
    else:  # equal values give no scale but their own size, and zeros none at all
        least_reach = abs(mean) or ONE
    bottom = mean - max(2 * (mean - sums.smallest), least_reach)
    top = mean + max(2 * (sums.largest - mean), least_reach)
    total = sums.total - trials * bottom
    squares = sums.squares - 2 * bottom * sums.total + trials * bottom**2
    shares = BoundedSample(trials, 1, top - bottom, total, squares).estimate(tail)
    value, span = sums.total / (trials * ONE), _to_float(top - bottom)
    low, high = shares.low - shares.value, shares.high - shares.value
    return Estimate(value, value + low * span, value + high * span)


def _to_float(units: int) -> float:
    return math.inf if units >= ONE << 1023 else units / ONE

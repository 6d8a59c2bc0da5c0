"""One stream of trials under way: which to run next, and when to stop.

The stopping rule is checked only at fixed trial counts, and tallies are merged in order. So where a
point stops depends on its trials alone, and not on task sizes, workers or interruptions.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from scipy import special

from fastinfer.montecarlo._engine.intervals import Estimate
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.montecarlo._engine.tally import Tally

AUTO = "auto"  # the method of a point whose sampler is still to be chosen

# Plan at most this many times the trials done. More keeps workers busy, but wastes their work when
# the early estimate of what is needed was too high.
_MAX_GROWTH = 16
# A rate just over the floor gets many checks at which to seem under it, so they share one tail. A
# run with no events can pass the floor only once, and takes half; each other check takes little.
_FLOOR_SHARE_WITHOUT_EVENTS, _FLOOR_SHARE_WITH_EVENTS = 0.5, 0.05


class StoppingRule(NamedTuple):
    """Stop at `limit`, or when the half-width of `quantity` is `precision` times its value."""

    quantity: str | None  # None for the first that the trials give
    precision: float
    limit: int  # in observations
    fixed: bool  # run to the limit, whatever the precision
    confidence: float
    floor: float = -math.inf  # also stop when the upper limit is under this

    @property
    def tail(self) -> float:
        """The probability with which each limit of an interval may miss."""
        return (1 - self.confidence) / 2


class Outcome(NamedTuple):
    """The result of a finished point."""

    tally: Tally
    estimates: dict[str, Estimate]  # by quantity
    converged: bool
    method: str


class Point:
    """One point of a curve or a grid.

    `make_sampler` takes the point's method. `method` and `tally`, which covers the first so many
    whole trials, are all that a checkpoint keeps.
    """

    def __init__(
        self,
        make_sampler: Callable[[str], Sampler],
        stopping: StoppingRule,
        method: str,
        tally: Tally,
    ) -> None:
        self._make_sampler = make_sampler
        self.stopping = stopping
        self.method = method
        self.tally = tally
        self.outcome: Outcome | None = None

    def start(self) -> None:
        """Build the sampler, whose tables are too large to hold for every point at once."""
        self.sampler = self._make_sampler(self.method)
        self.method = self.sampler.method
        self.seconds_per_trial = self.sampler.seconds_per_trial
        if self.tally.observations:  # the sampler may refuse what a checkpoint held
            self.tally = self.sampler.merge(Tally.empty(()), self.tally)
        self.least_seconds_per_trial = math.inf
        limit, length = self.stopping.limit, self.sampler.trial_length
        self._whole_trials, self._short_length = divmod(limit, length)
        self._claimed = self._trials
        self._z = -float(special.ndtri(self.stopping.tail))
        if self._should_stop():
            self._finish(self.tally)
        else:
            self._plan()

    @property
    def unclaimed(self) -> int:
        """The number of planned trials that no task has yet."""
        return 0 if self.outcome else max(self._planned - self._claimed, 0)

    @property
    def progress(self) -> float:
        return 1.0 if self.outcome else min(self._trials / max(self._expected, 1), 1.0)

    def claim(self, trials: int) -> tuple[list[int], int]:
        """Return the arguments of `Sampler.run` for up to that many trials, cut at each check."""
        start = self._claimed
        if start == self._whole_trials:
            self._claimed += 1
            return [start, start + 1], self._short_length
        stop = min(start + trials, self._planned, self._whole_trials)
        self._claimed = stop
        bounds = [start]
        while not self.stopping.fixed and (check := self._next_check(bounds[-1])) < stop:
            bounds.append(check)
        return [*bounds, stop], self.sampler.trial_length

    def merge(self, tallies: list[Tally], length: int) -> None:
        """Take in the tallies of the oldest claim."""
        if length < self.sampler.trial_length:
            # This stays out of `self.tally`, so that a longer run can redo the trial in full.
            (short,) = tallies
            self._finish(self.tally.merged(_as_part_of_a_trial(short, self.sampler.trial_length)))
            return
        for tally in tallies:
            self.tally = self.sampler.merge(self.tally, tally)
            if self._should_stop():
                self._finish(self.tally)
                return
        self._plan()

    @property
    def _trials(self) -> int:
        return self.tally.observations // self.sampler.trial_length

    def _next_check(self, trials: int) -> int:
        """Checks fall on multiples of the sampler's interval, thinned to eight in each doubling."""
        interval = self.sampler.check_interval
        doublings = max((trials // interval).bit_length() - 4, 0)
        step = interval << doublings
        return (trials // step + 1) * step

    def _should_stop(self) -> bool:
        stopping, trials = self.stopping, self._trials
        if self.tally.observations >= stopping.limit:
            return True
        if stopping.fixed or trials == 0 or self._next_check(trials - 1) != trials:
            return False
        sample = self.sampler.sample(self.tally, self._watched(self.tally))
        if stopping.floor > -math.inf:
            share = _FLOOR_SHARE_WITH_EVENTS if sample.squares else _FLOOR_SHARE_WITHOUT_EVENTS
            if self._trusted_estimate(share * stopping.tail).high < stopping.floor:
                return True
        # The normal interval is much cheaper than the real one, so it is asked first.
        if self._z * sample.relative_standard_error() > stopping.precision:
            return False
        return self._trusted_estimate(stopping.tail).relative_half_width <= stopping.precision

    def _plan(self) -> None:
        """Set how many trials the point is expected to need, and how many to hand out for now."""
        most = self._whole_trials + (1 if self._short_length else 0)
        self._expected = self._planned = most
        if self.stopping.fixed:
            return
        trials = self._trials
        if trials:
            self._expected = int(min(trials * self._growth_needed(), most))
        goal = min(self._expected, _MAX_GROWTH * trials)
        if trials < self.sampler.min_trials:  # the interval narrows at a stroke there
            goal = min(goal, self.sampler.min_trials - 1)
        self._planned = min(self._next_check(max(goal, trials)), most)

    def _growth_needed(self) -> float:
        """Guess by what factor the trials must grow before the point stops."""
        stopping = self.stopping
        estimate = self._trusted_estimate(stopping.tail)
        # The half-width falls as 1 / sqrt(trials). The cap keeps the square finite.
        growth = min(estimate.relative_half_width / stopping.precision, 1e15) ** 2
        if estimate.value < stopping.floor:  # with few events, the upper limit falls as 1 / trials
            return min(growth, (estimate.high - estimate.value) / (stopping.floor - estimate.value))
        return growth

    def _watched(self, tally: Tally) -> str:
        quantity = self.stopping.quantity
        return next(iter(tally.sums)) if quantity is None else quantity

    def _trusted_estimate(self, tail: float) -> Estimate:
        sampler = self.sampler
        is_early = self._trials < sampler.min_trials
        estimate = sampler.distribution_free_estimate if is_early else sampler.estimate
        return estimate(self.tally, self._watched(self.tally), tail)

    def _finish(self, tally: Tally) -> None:
        sampler, stopping = self.sampler, self.stopping
        shares = {name: sampler.estimate(tally, name, stopping.tail) for name in tally.sums}
        if tally.observations < stopping.limit and self._trials < sampler.min_trials:
            for name in self._watched(tally), *sampler.linked_quantities:
                shares[name] = sampler.distribution_free_estimate(tally, name, stopping.tail)
        watched = shares[self._watched(tally)]
        is_precise = watched.relative_half_width <= stopping.precision
        converged = is_precise or watched.high < stopping.floor
        estimates = {name: sampler.rescale(share) for name, share in shares.items()}
        self.outcome = Outcome(tally, estimates, converged, self.method)
        del self.sampler


def _as_part_of_a_trial(short: Tally, trial_length: int) -> Tally:
    """Count a share f of a trial, of value x, as f trials of value x / f: its square is x^2 / f."""
    share = Fraction(short.observations, trial_length)
    sums = {
        name: own._replace(squares=math.ceil(own.squares / share))
        for name, own in short.sums.items()
    }
    return Tally(short.observations, sums)

"""One SNR point under way: which trials to run next, and when to stop.

The interval is looked at only at fixed trial counts, the rungs, and results are merged in order.
So the stopping point depends on the seed alone: not on task sizes, workers or interruptions.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from scipy import special

from fastinfer.montecarlo._experiment import Request
from fastinfer.montecarlo._sampler import Sampler
from fastinfer.montecarlo._tally import Estimate, Tally

_LOOK_AHEAD = 16  # never plan on more than this many times the trials done


class Outcome(NamedTuple):
    tally: Tally
    ser: Estimate
    ber: Estimate
    converged: bool


class Point:
    """`tally` covers the first whole trials, which is all that a checkpoint needs."""

    def __init__(
        self, make_sampler: Callable[[str], Sampler], request: Request, method: str, tally: Tally
    ) -> None:
        self._make_sampler, self._request = make_sampler, request
        self.method, self.tally = method, tally
        self.outcome: Outcome | None = None

    def start(self) -> None:
        """Build the sampler, whose tables are too large to hold for every point at once."""
        self.sampler = self._make_sampler(self.method)
        self.method = self.sampler.method
        self.seconds_a_trial = self.sampler.seconds_a_trial
        self._whole, self._left_over = divmod(self._request.limit, self.sampler.length)
        self._claimed = self._trials
        self._z = -float(special.ndtri(self._request.tail))
        if not self._stop_if_done():
            self._plan()

    @property
    def unclaimed(self) -> int:
        """The trials that seem needed and that no task has yet."""
        return 0 if self.outcome else max(self._wanted - self._claimed, 0)

    @property
    def progress(self) -> float:
        return 1.0 if self.outcome else min(self._trials / max(self._expected, 1), 1.0)

    def claim(self, trials: int) -> tuple[list[int], int]:
        """Return the bounds and the trial length of a task of about that many trials."""
        start = self._claimed
        if start == self._whole:
            self._claimed += 1
            return [start, start + 1], self._left_over
        stop = self._claimed = min(start + trials, self._wanted, self._whole)
        bounds = [start]
        while not self._request.fixed and (rung := self._next_rung(bounds[-1])) < stop:
            bounds.append(rung)
        return [*bounds, stop], self.sampler.length

    def merge(self, tallies: list[Tally], length: int) -> None:
        """Take in the next task's results."""
        if length < self.sampler.length:
            # A short last trial counts by its length, so its squares grow to match.
            (last,) = tallies
            ser, ber = (
                -(-x * self.sampler.length // length) for x in (last.ser_squares, last.ber_squares)
            )
            self._finish(self.tally.merged(last._replace(ser_squares=ser, ber_squares=ber)))
            return
        for tally in tallies:
            self.tally = self.tally.merged(tally)
            if self._stop_if_done():
                return
        self._plan()

    @property
    def _trials(self) -> int:
        return self.tally.symbols // self.sampler.length

    def _next_rung(self, trials: int) -> int:
        """Rungs are the multiples of the stride, thinned to about eight for each doubling."""
        step = self.sampler.stride << max((trials // self.sampler.stride).bit_length() - 4, 0)
        return (trials // step + 1) * step

    def _stop_if_done(self) -> bool:
        request, trials = self._request, self._trials
        at_rung = not request.fixed and trials > 0 and self._next_rung(trials - 1) == trials
        if self.tally.symbols >= request.limit or (
            at_rung
            and self._z * self.sampler.ser_sample(self.tally).rough_relative_error()
            <= request.precision
            and self._half_width(self.tally) <= request.precision
        ):
            self._finish(self.tally)
        return self.outcome is not None

    def _plan(self) -> None:
        self._expected = self._wanted = everything = self._whole + (self._left_over > 0)
        if self._request.fixed:
            return
        trials = self._trials
        shortfall = self._half_width(self.tally) / self._request.precision if trials else math.inf
        if trials:
            self._expected = int(min(trials * min(shortfall, 1e15) ** 2, everything))
        goal = max(min(self._expected, _LOOK_AHEAD * trials), trials)
        self._wanted = min(self._next_rung(goal), everything)

    def _half_width(self, tally: Tally) -> float:
        return self.sampler.ser(tally, self._request.tail).relative_half_width

    def _finish(self, tally: Tally) -> None:
        sampler, tail = self.sampler, self._request.tail
        ser, ber = sampler.ser(tally, tail), sampler.ber(tally, tail)
        converged = ser.relative_half_width <= self._request.precision
        self.outcome = Outcome(tally, sampler.to_rate(ser), sampler.to_rate(ber), converged)
        del self.sampler

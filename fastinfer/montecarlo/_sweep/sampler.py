"""Run a user's trial for the engine, to which one batch is one numbered trial."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastinfer.montecarlo._engine import generators
from fastinfer.montecarlo._engine.intervals import BoundedSample, Estimate
from fastinfer.montecarlo._engine.sampler import TRUSTED_TRIALS, Sampler
from fastinfer.montecarlo._engine.tally import Tally
from fastinfer.montecarlo._sweep import grid, intervals
from fastinfer.montecarlo._sweep.quantities import Kind, require_same_kinds, tally_batch

Trial: TypeAlias = Callable[..., Mapping[str, Any]]


class Experiment:
    """What the points of a sweep share."""

    def __init__(self, trial: Trial, batch: int, until: str | None) -> None:
        self.trial = trial
        self.batch = batch
        self._until = until
        self._kinds: dict[str, str] = {}

    def require_usual(self, kinds: Mapping[str, Kind]) -> None:
        """Require the quantities that the other points have, though `out_of` may differ."""
        names = {quantity: kind.name for quantity, kind in kinds.items()}
        self._kinds = self._kinds or names
        require_same_kinds(names, self._kinds)
        if self._until is not None and self._until not in kinds:
            raise ValueError(f"until={self._until!r} is none of its quantities, {list(kinds)}")


class TrialSampler(Sampler):
    """Calls the trial once for each batch. Its observations are the user's trials."""

    method = "direct"
    seconds_per_trial = 1.0  # unknown, so the first task is one batch
    min_threaded_seconds = 1e-4  # or threads spend longer handing over the GIL than they save

    def __init__(
        self, experiment: Experiment, key: int, parameters: Mapping[str, grid.Value]
    ) -> None:
        self._experiment = experiment
        self._key = key
        self._parameters = parameters
        self.trial_length = experiment.batch
        self.min_trials = math.ceil(TRUSTED_TRIALS / experiment.batch)

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        _keep_freed_memory()
        rng = generators.generator(self._key, 0)
        tallies: list[Tally] = []
        for start, stop in itertools.pairwise(bounds):
            tally = Tally.empty(())
            for batch in range(start, stop):
                generators.reseed(rng, self._key, batch)
                try:
                    tally = self._run_batch(rng, tally)
                except Exception as error:
                    done = [*tallies, tally] if tally.observations else tallies
                    error.tallies = done  # type: ignore[attr-defined]
                    raise
            tallies.append(tally)
        return tallies

    def merge(self, tally: Tally, later: Tally) -> Tally:
        try:
            self._experiment.require_usual(later.kinds)
            return _merged(tally, later)
        except ValueError as error:
            raise self._located(error) from None

    def estimate(self, tally: Tally, quantity: str, tail: float) -> Estimate:
        sums, out_of = tally.sums[quantity], tally.kinds[quantity].out_of
        if out_of is None:
            return intervals.estimate_mean(sums, tally.observations, tail)
        return intervals.estimate_errors(sums, tally.observations, out_of, tail)

    def distribution_free_estimate(self, tally: Tally, quantity: str, tail: float) -> Estimate:
        if tally.kinds[quantity].out_of is None:  # nothing bounds a mean
            return Estimate(self.estimate(tally, quantity, tail).value, -math.inf, math.inf)
        return super().distribution_free_estimate(tally, quantity, tail)

    def sample(self, tally: Tally, quantity: str) -> BoundedSample:
        sums, out_of = tally.sums[quantity], tally.kinds[quantity].out_of
        return BoundedSample(tally.observations, 1, out_of or 0, sums.total, sums.squares)

    def _run_batch(self, rng: np.random.Generator, tally: Tally) -> Tally:
        try:
            output = self._experiment.trial(rng, self.trial_length, **self._parameters)
        except Exception as error:
            where = grid.describe(self._parameters)
            message = f"the trial at {where} raised {type(error).__name__}: {error}"
            raise RuntimeError(message) from error
        try:
            return _merged(tally, tally_batch(output, self.trial_length))
        except (TypeError, ValueError) as error:
            raise self._located(error) from None

    def _located(self, error: Exception) -> Exception:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        return kind(f"the trial at {grid.describe(self._parameters)} is wrong: {error}")


@functools.cache
def _keep_freed_memory() -> None:
    """Stop glibc from returning a batch's temporary arrays to the system after every batch.

    Faulting them in again can take longer than the trial. glibc keeps up to twice the largest block
    under 32 MiB that has been freed (see mallopt(3)), so free one; it is never touched.
    """
    np.empty(30 << 20, np.uint8)


def _merged(tally: Tally, later: Tally) -> Tally:
    if tally.observations and later.kinds != tally.kinds:
        require_same_kinds(later.kinds, tally.kinds)
    return tally.merged(later)

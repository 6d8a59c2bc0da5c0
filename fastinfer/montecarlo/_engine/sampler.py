"""What the engine knows of an experiment: a stream of numbered, independent trials."""

import abc
from collections.abc import Sequence

from fastinfer.montecarlo._engine.intervals import BoundedSample, Estimate
from fastinfer.montecarlo._engine.tally import Tally

# The fewest trials whose own spread may end a run. An event that spoils one trial in a thousand
# has then shown itself 98 times in 100.
TRUSTED_TRIALS = 4096


class Sampler(abc.ABC):
    """Runs any range of one point's trials.

    Trial n must depend on n and the sampler alone, since ranges run in any order, on several
    threads at once, and in other processes, to which the sampler is pickled. Trials are independent
    of each other; the observations within one need not be.
    """

    # These shape the result, and so are part of the checkpoint's format.
    method: str  # the name of this way to sample; a resumed point keeps it
    full_scale: dict[str, int]  # for each quantity, the value of a trial in which its rate is 1
    trial_length = 1  # observations in a trial
    check_interval = 1  # the fewest trials before, and between, two stopping checks
    min_trials = 0  # with fewer, only `distribution_free_estimate` can stop a point
    linked_quantities: tuple[str, ...] = ()  # after such a stop, these report that estimate too

    # These only size and place the tasks.
    seconds_per_trial: float  # a guess, which sizes the first task; later ones are timed
    task_seconds = 0.02  # longer tasks cost less overhead; shorter ones answer Ctrl-C sooner
    min_task_trials = 1  # fewer take as long, as when they do not fill a vector
    max_task_trials = 1 << 28  # more could overflow the kernel's sums
    min_threaded_seconds = 0.0  # quicker trials stay on one thread, since they hold the GIL

    @abc.abstractmethod
    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        """Return a tally for each k, of the trials from ``bounds[k]`` up to ``bounds[k + 1]``.

        Each trial has `length` observations. That is `trial_length`, except for one short last
        trial where the point's limit is not a multiple of it.

        An error may carry, as its attribute `tallies`, those of the trials before the one that
        failed. They are kept, and the error is dropped if the point stops within them.
        """

    def merge(self, tally: Tally, later: Tally) -> Tally:
        """Add the next trials to a point's tally, or refuse them."""
        return tally.merged(later)

    def cancel(self) -> None:  # noqa: B027
        """Cut short any `run` under way, whose result is not wanted. Only long trials need this."""

    def estimate(self, tally: Tally, quantity: str, tail: float) -> Estimate:
        """Estimate a quantity as a share of its full scale. The stopping rule looks at this."""
        return self.distribution_free_estimate(tally, quantity, tail)

    def distribution_free_estimate(self, tally: Tally, quantity: str, tail: float) -> Estimate:
        """Like `estimate`, with limits that hold whatever the trials not yet seen may bring."""
        return self.sample(tally, quantity).estimate(tail)

    def rescale(self, estimate: Estimate) -> Estimate:
        """Turn an `estimate` into the figure to report, where trials carry a common weight."""
        return estimate

    def sample(self, tally: Tally, quantity: str) -> BoundedSample:
        sums, full_scale = tally.sums[quantity], self.full_scale[quantity]
        return BoundedSample(
            tally.observations, self.trial_length, full_scale, sums.total, sums.squares
        )

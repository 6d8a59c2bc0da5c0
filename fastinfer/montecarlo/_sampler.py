"""What the scheduler knows of a way to sample one SNR point."""

import abc
import hashlib
from collections.abc import Sequence

import numpy as np

from fastinfer.montecarlo._tally import Estimate, Sample, Tally


class Sampler(abc.ABC):
    """Runs any range of a point's numbered trials. It pickles, so a task can go anywhere."""

    method: str
    bits: int  # in a label
    seconds_a_trial: float  # a first guess, which only sizes the first task
    task_seconds = 0.02  # short enough for Ctrl-C and for threads to finish together
    least_shared_seconds = 0.0  # trials quicker than this run best on one thread
    length = 1  # symbols in a trial
    unit = 1  # a trial's value in a tally when its SER is 1
    stride = 1  # the fewest trials between two looks at the interval
    batch = 1  # fewer trials than this take as long
    most_trials = 1 << 28  # in one task

    @abc.abstractmethod
    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        """Tally the trials between each bound and the next, with `length` symbols in each."""

    def ser(self, tally: Tally, tail: float) -> Estimate:
        return self.ser_sample(tally).estimate(tail)

    def ber(self, tally: Tally, tail: float) -> Estimate:
        return self.ber_sample(tally).estimate(tail)

    def to_rate(self, estimate: Estimate) -> Estimate:
        """Turn what `ser` and `ber` return into a probability."""
        return estimate

    def ser_sample(self, tally: Tally) -> Sample:
        return Sample(tally.symbols, self.length, self.unit, tally.ser_sum, tally.ser_squares)

    def ber_sample(self, tally: Tally) -> Sample:
        unit = self.unit * self.bits
        return Sample(tally.symbols, self.length, unit, tally.ber_sum, tally.ber_squares)


def stream_key(seed: int, esn0_db: float, method: str) -> np.uint64:
    """Key a point by its SNR, not its place in the list, so that it is the same in any company."""
    text = f"{seed:x} {round(esn0_db * 1e6)} {method}"
    return np.uint64(int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little"))

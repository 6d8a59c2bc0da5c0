"""The link through a user's own channel function, of which the receiver knows nothing."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from fastinfer import _checks, detection
from fastinfer._checks import Array
from fastinfer._kernels.montecarlo import stages
from fastinfer.constellations import Constellation
from fastinfer.montecarlo._engine import documents, generators
from fastinfer.montecarlo._engine.intervals import BoundedSample, Estimate
from fastinfer.montecarlo._engine.sampler import TRUSTED_TRIALS, Sampler
from fastinfer.montecarlo._engine.tally import Sums, Tally
from fastinfer.montecarlo._links.link import Link, NoiseLevel, Settings, stream_key
from fastinfer.montecarlo._links.signal_tables import SignalTables

ChannelFunction: TypeAlias = Callable[[Array, np.random.Generator], ArrayLike]

_BLOCK_SYMBOLS = 16384  # longer blocks hide the cost of a call, and make fewer independent trials
_MAX_BLOCK_VALUES = 1 << 22  # bounds a block's memory in many dimensions


class FunctionLink(Link):
    """z = f(s) + w. The function may have any memory within a block, so a block is a trial."""

    title = "a channel function"
    python_forms = ("a function (symbols, rng) -> symbols",)

    @classmethod
    def serves(cls, settings: Settings) -> bool:
        return callable(settings.channel) and not isinstance(settings.channel, type)

    def describe(self) -> dict[str, Any]:
        """Return what the function does to one block. A checkpoint also knows it by its code."""
        c = self.c
        n = np.arange(_block_length(c))
        probe = c.points[n * n // 97 % len(c)]  # a chirp, so that runs of every length occur
        output = _apply(self.settings.channel, probe, generators.generator(0, 0))
        return {"function": documents.array_digest(output / np.abs(c.points).max())}

    def sampler(self, seed: int, noise: NoiseLevel, method: str) -> Sampler:
        key = stream_key(seed, noise, method)
        return FunctionSampler(self.c, self.settings, self._tables, key, noise.sigma)

    @functools.cached_property
    def _tables(self) -> SignalTables:
        return SignalTables(self.c, self.settings.rule)


class FunctionSampler(Sampler):
    """Calls the function once for each block."""

    method = "direct"
    check_interval = 128
    min_trials = TRUSTED_TRIALS
    linked_quantities = ("ser", "ber")
    max_task_trials = 4096
    seconds_per_trial = 1.0  # unknown, so the first task is one block
    min_threaded_seconds = 1e-4  # or threads spend longer handing over the GIL than they save

    def __init__(
        self,
        c: Constellation,
        settings: Settings,
        tables: SignalTables,
        key: np.uint64,
        sigma: float,
    ) -> None:
        self._c = c
        self._rule = settings.rule
        self._channel = settings.channel
        self._sigma = sigma
        self._source = tables.source
        self._parameters = tables.in_row_order._replace(key=key, points=c.coordinates.flatten())
        self.trial_length = _block_length(c)
        self.full_scale = {"ser": self.trial_length, "ber": self.trial_length * tables.label_bits}

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        c, key = self._c, self._parameters.key
        dimensions = c.coordinates.shape[1]
        transmit = stages.transmitter(self._source, dimensions if dimensions <= 2 else None)
        add_noise, count_errors = stages.noise_adder(), stages.error_counter()
        sent = np.empty(math.ceil(length / stages.GROUP) * stages.GROUP, np.int64)
        received = np.empty((length, *c.points.shape[1:]), c.points.dtype)
        tallies = []
        for start, stop in itertools.pairwise(bounds):
            counts = []
            for block in range(start, stop):
                signals = np.empty_like(received)  # the function may keep or change its input
                transmit(self._parameters, block, sent, _as_reals(signals))
                output = _apply(self._channel, signals, generators.generator(int(key), block))
                add_noise(key, block, self._sigma, _as_reals(output), _as_reals(received))
                counts.append(count_errors(sent, self._detect(received)))
            symbol_errors, bit_errors = zip(*counts, strict=True)
            sums = {"ser": Sums.of_counts(symbol_errors), "ber": Sums.of_counts(bit_errors)}
            tallies.append(Tally(len(counts) * length, sums))
        return tallies

    def estimate(self, tally: Tally, quantity: str, tail: float) -> Estimate:
        sample = self.sample(tally, quantity)
        return _estimate_from_blocks(sample, tally.sums[quantity].largest, tail)

    def _detect(self, received: Array) -> Array:
        n0 = 2 * self._sigma**2
        try:
            return detection.detect(self._c, received, n0, rule=self._rule, workers=1)
        except ValueError:
            _checks.finite(received, "channel's output")  # names the function as the cause
            raise


def _block_length(c: Constellation) -> int:
    return min(_BLOCK_SYMBOLS, max(1, _MAX_BLOCK_VALUES // c.coordinates.shape[1]))


def _as_reals(values: Array) -> Array:
    return values.reshape(-1).view(np.float64)


def _apply(channel: ChannelFunction, signals: Array, rng: np.random.Generator) -> Array:
    """Call the function, and return its output with the shape and dtype of `signals`."""
    shape, dtype = signals.shape, signals.dtype
    output = channel(signals, rng)
    if output is None:
        raise TypeError("channel must return the symbols, not None")
    output = _checks.array(output, "channel's output", allow_complex=True, scan=False)
    if output.shape != shape:
        raise ValueError(f"channel must return the shape {shape}, not {output.shape}")
    if output.dtype.kind == "c" and dtype.kind != "c":
        _checks.finite(output, "channel's output")
        output = output.real  # the imaginary part is equally far from every real signal
    return np.ascontiguousarray(output, dtype)


def _estimate_from_blocks(sample: BoundedSample, worst: int, tail: float) -> Estimate:
    """Estimate from whole blocks, allowing for one more that is worse than the `worst` seen.

    Allowing for a block that is wholly wrong, as under fading, would hide every rate below
    4 / blocks. So the allowance grows with the memory that the blocks show: by their dispersion,
    the ratio of their variance to that of independent errors.
    """
    blocks, full_scale = sample.observations / sample.trial_length, sample.full_scale
    if not worst or blocks < 2:
        return sample.estimate(tail)
    mean = sample.total / blocks
    variance = (sample.squares / blocks - mean**2) * blocks / (blocks - 1)
    binomial_variance = mean * max(1 - mean / full_scale, 1 / full_scale)
    dispersion = max(variance / binomial_variance, 1)
    allowance = dispersion * max(worst - mean, 0)
    extremes = max(math.floor(mean - allowance), 0), min(math.ceil(mean + allowance), full_scale)
    # The variance is itself estimated, so widen the limits from normal quantiles to Student's.
    student_tail = float(special.ndtr(special.stdtrit(blocks - 1, tail)))
    by_block = sample.estimate(max(student_tail, 1e-300), extremes)
    # Never claim more than independent errors would allow.
    decisions = sample.observations * full_scale // sample.trial_length
    binomial = BoundedSample(decisions, 1, 1, sample.total, sample.total).estimate(tail)
    low, high = min(by_block.low, binomial.low), max(by_block.high, binomial.high)
    return Estimate(by_block.value, low, high)

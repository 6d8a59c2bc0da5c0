"""Direct sampling through a user's own channel function."""

import functools
import hashlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence
from scipy import special

from fastinfer import _checks, detection
from fastinfer._checks import Array
from fastinfer._kernels.montecarlo import custom as kernels
from fastinfer.constellations import Constellation
from fastinfer.montecarlo import _documents
from fastinfer.montecarlo._channels import UserChannel
from fastinfer.montecarlo._links import Links
from fastinfer.montecarlo._sampler import Sampler
from fastinfer.montecarlo._tally import Estimate, Sample, Tally

BLOCK = 16384
_MOST_VALUES_A_BLOCK = 1 << 22


class CustomSampler(Sampler):
    """Calls the function once a block. It may have any memory, so the block is the trial."""

    method = "direct"
    stride = 128  # enough blocks to meet an event that spoils one in forty
    most_trials = 4096
    seconds_a_trial = 1.0  # unknown: start with one block
    least_shared_seconds = 1e-4  # or threads spend longer handing over the GIL than they save

    def __init__(
        self,
        c: Constellation,
        rule: str,
        channel: UserChannel,
        links: Links,
        key: np.uint64,
        sigma: float,
    ) -> None:
        self._c, self._rule, self._channel, self._sigma = c, rule, channel, sigma
        self._link = links.by_row._replace(key=key, points=c.coordinates.flatten())
        self._source, self.bits = links.source, links.bits
        self.length = self.unit = _block_length(c)

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        c, link, width = self._c, self._link, self._c.coordinates.shape[1]
        transmit = kernels.transmitter(self._source, width if width <= 2 else 0)
        sent = np.empty(-(-length // kernels.GROUP) * kernels.GROUP, np.int64)
        received = np.empty((length, *c.points.shape[1:]), c.points.dtype)
        tallies = []
        for start, stop in itertools.pairwise(bounds):
            tally = Tally()
            for block in range(start, stop):
                signals = np.empty_like(received)  # the function may keep or change its input
                transmit(link, block, sent, _reals(signals))
                output = _through(self._channel, signals, int(link.key) << 64 | block)
                kernels.noise()(link.key, block, self._sigma, _reals(output), _reals(received))
                errors, bits = kernels.counter()(sent, self._detect(received))
                sums = errors, errors**2, bits, bits**2
                tally = tally.merged(Tally(length, errors, bits, *sums, errors, bits))
            tallies.append(tally)
        return tallies

    def ser(self, tally: Tally, tail: float) -> Estimate:
        return _over_blocks(self.ser_sample(tally), tally.worst_ser, tail)

    def ber(self, tally: Tally, tail: float) -> Estimate:
        return _over_blocks(self.ber_sample(tally), tally.worst_ber, tail)

    def _detect(self, received: Array) -> Array:
        n0 = 2 * self._sigma**2
        try:
            return detection.detect(self._c, received, n0, rule=self._rule, workers=1)
        except ValueError:
            _checks.finite(received, "channel's output")
            raise


def fingerprint(c: Constellation, channel: UserChannel) -> str:
    """Identify a function by what it does to one block; its name would hide its settings."""
    counts = np.arange(_block_length(c))
    output = _through(channel, c.points[counts * counts // 97 % len(c)], 0)
    return _documents.array_digest(output / np.abs(c.points).max())


def _block_length(c: Constellation) -> int:
    return min(BLOCK, max(1, _MOST_VALUES_A_BLOCK // c.coordinates.shape[1]))


def _reals(values: Array) -> Array:
    return values.reshape(-1).view(np.float64)


class _BlockSeed(ISpawnableSeedSequence):
    """Seeds a generator by one hash, in a third of the time that NumPy's own sequence takes."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        digest = hashlib.shake_128(self._seed.to_bytes(16, "little"))
        return np.frombuffer(digest.digest(n_words * np.dtype(dtype).itemsize), dtype)

    def spawn(self, n_children: int) -> Any:
        return self._parent.spawn(n_children)

    @functools.cached_property
    def _parent(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self._seed)


def _through(channel: UserChannel, signals: Array, seed: int) -> Array:
    """Call the function, and return its output with the shape and dtype of `signals`."""
    shape, dtype, name = signals.shape, signals.dtype, "channel's output"
    bits = np.random.PCG64(_BlockSeed(seed))  # type: ignore[arg-type]
    output = channel(signals, np.random.Generator(bits))
    if output is None:
        raise TypeError("channel must return the symbols, not None")
    output = _checks.array(output, name, allow_complex=True, scan=False)
    if output.shape != shape:
        raise ValueError(f"channel must return the shape {shape}, not {output.shape}")
    if output.dtype.kind == "c" and dtype.kind != "c":
        _checks.finite(output, name)
        output = output.real  # the imaginary part is equally far from every real signal
    return np.ascontiguousarray(output, dtype)


def _over_blocks(sample: Sample, worst: int, tail: float) -> Estimate:
    """Estimate from whole blocks, allowing for one more that is worse than the worst seen.

    Allowing for a block that is wholly wrong, as under fading, would hide every rate below
    4 / blocks. So the allowance grows with the memory that the blocks show: by the factor that
    their variance exceeds that of independent errors.
    """
    blocks = sample.symbols / sample.length
    if not worst or blocks < 2:
        return sample.estimate(tail)
    mean = sample.total / blocks
    variance = (sample.squares / blocks - mean**2) * blocks / (blocks - 1)
    excess = max(variance / (mean * max(1 - mean / sample.unit, 1 / sample.unit)), 1)
    beyond = excess * max(worst - mean, 0)
    extremes = max(math.floor(mean - beyond), 0), min(math.ceil(mean + beyond), sample.unit)
    student_tail = float(special.ndtr(special.stdtrit(blocks - 1, tail)))
    by_block = sample.estimate(max(student_tail, 1e-300), extremes)
    trials = sample.symbols * sample.unit // sample.length
    independent = Sample(trials, 1, 1, sample.total, sample.total).estimate(tail)
    low, high = min(by_block.low, independent.low), max(by_block.high, independent.high)
    return Estimate(by_block.value, low, high)

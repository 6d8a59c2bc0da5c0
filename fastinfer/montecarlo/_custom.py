"""Direct sampling through a user's own channel function."""

import hashlib
import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from fastinfer import _checks, detection
from fastinfer._checks import Array
from fastinfer._kernels import link as kernels
from fastinfer._kernels.direct import Link
from fastinfer.constellations import Constellation
from fastinfer.montecarlo._channels import UserChannel
from fastinfer.montecarlo._sampler import Sampler
from fastinfer.montecarlo._tally import Estimate, Sample, Tally

BLOCK = 16384
_MOST_VALUES_A_BLOCK = 1 << 22


class CustomSampler(Sampler):
    """Calls the function once a block. It may have any memory, so the block is the trial."""

    method = "direct"
    stride = 16
    most_trials = 4096
    seconds_a_trial = 1.0  # unknown: start with one block

    def __init__(
        self, c: Constellation, rule: str, channel: UserChannel, source: Link, sigma: float
    ) -> None:
        self._c, self._rule, self._channel = c, rule, channel
        self._source, self._sigma = source, sigma
        self.bits = (len(c) - 1).bit_length()
        self.length = self.unit = min(BLOCK, max(1, _MOST_VALUES_A_BLOCK // c.coordinates.shape[1]))

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        points = self._c.points
        count = length * self._c.coordinates.shape[1]
        sent, values = np.empty(_padded(length), np.int64), np.zeros(_padded(count))
        received = values[:count].view(points.dtype).reshape(length, *points.shape[1:])
        tallies = []
        for start, stop in itertools.pairwise(bounds):
            tally = Tally()
            for block in range(start, stop):
                kernels.source()(self._source, block, sent)
                received[...] = self._transmit(block, sent[:length])
                kernels.noise()(self._source.key, block, self._sigma, values)
                errors, bits = kernels.counter()(sent, self._detect(received))
                sums = errors, errors**2, bits, bits**2
                tally = tally.merged(Tally(length, errors, bits, *sums, errors, bits))
            tallies.append(tally)
        return tallies

    def fingerprint(self) -> str:
        """Identify the function by what it does to one block; its name would hide its settings."""
        output = self._transmit(0, np.arange(self.length) * 40503 // 7 % len(self._c))
        # Single precision forgives the last digits, which differ between machines.
        with np.errstate(over="ignore"):
            return hashlib.sha256(output.astype(np.complex64).tobytes()).hexdigest()

    def ser(self, tally: Tally, tail: float) -> Estimate:
        return _over_blocks(self.ser_sample(tally), tally.worst_ser, tail)

    def ber(self, tally: Tally, tail: float) -> Estimate:
        return _over_blocks(self.ber_sample(tally), tally.worst_ber, tail)

    def _transmit(self, block: int, sent: Array) -> Array:
        symbols = self._c.points.take(sent, axis=0, mode="clip")
        rng = np.random.default_rng(int(self._source.key) << 64 | block)
        output = _checks.array(
            self._channel(symbols, rng), "channel's output", allow_complex=True, scan=False
        )
        if output.shape != symbols.shape:
            raise ValueError(f"channel must return the shape {symbols.shape}, not {output.shape}")
        if np.isrealobj(symbols) and np.iscomplexobj(output):
            _checks.finite(output, "channel's output")
            return output.real  # the imaginary part is equally far from every real signal
        return output

    def _detect(self, received: Array) -> Array:
        try:
            return detection.detect(self._c, received, 2 * self._sigma**2, rule=self._rule)
        except ValueError:
            _checks.finite(received, "channel's output")
            raise


def _padded(count: int) -> int:
    return -(-count // kernels.GROUP) * kernels.GROUP


def _over_blocks(sample: Sample, worst: int, tail: float) -> Estimate:
    """Estimate from whole blocks, allowing for one more that is as bad as the worst seen.

    Allowing for a block that is wholly wrong, as under fading, would hide every rate below
    4 / blocks; that is left for when no error has shown what a bad block looks like.
    """
    blocks = sample.symbols / sample.length
    if not worst or blocks < 2:
        return sample.estimate(tail)
    best = max(0, math.floor(2 * sample.total / blocks) - worst)
    student_tail = float(special.ndtr(special.stdtrit(blocks - 1, tail)))
    by_block = sample.estimate(max(student_tail, 1e-300), (best, worst))
    trials = sample.symbols * sample.unit // sample.length
    independent = Sample(trials, 1, 1, sample.total, sample.total).estimate(tail)
    low, high = min(by_block.low, independent.low), max(by_block.high, independent.high)
    return Estimate(by_block.value, low, high)

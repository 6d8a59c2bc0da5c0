"""Bit-interleaved coded modulation: encode, map, add noise, find the LLRs, decode and count."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._fading import gain_law
from fastinfer._kernels.montecarlo import coded
from fastinfer._kernels.montecarlo.parameters import LinkParameters
from fastinfer.codes.code import Code
from fastinfer.constellations import Constellation
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.montecarlo._engine.tally import Sums, Tally
from fastinfer.montecarlo._links.direct import Fading, gain_parameters
from fastinfer.montecarlo._links.fading import FadingLink
from fastinfer.montecarlo._links.link import Link, NoiseLevel, Settings, stream_key
from fastinfer.montecarlo._links.modems import Modem, modem_for

_LANES = 64  # frames that the widest decoder takes side by side
_BLOCK_BITS = 1 << 20  # code bits at a time: more hide Python's overhead, fewer stay in the cache
_MODEM_BITS = 1 << 18  # likewise, for the steps between the encoder and the decoder
_CHECK_BITS = 1 << 16  # code bits between two stopping checks
_SECONDS_PER_BIT = 2e-8  # a guess, which only sizes the first task
_N0_RANGE = 1e-24, 1e12  # beside points of size 1; past it no rate changes, but LLRs overflow


class CodedLink(Link):
    """A code over AWGN or flat fading. A trial is a frame, and starts a new fading block."""

    title = "a coded link"
    python_forms = ()
    rules = FadingLink.rules  # with equal priors on a flat channel, they all decide alike
    default_precision = 0.1
    rates: ClassVar[Mapping[str, str]] = {"fer": "frame_errors", "ber": "bit_errors"}

    def __init__(self, c: Constellation, settings: Settings) -> None:
        super().__init__(c, settings)
        if c.bits_per_symbol is None:
            raise ValueError(f"a code needs a power of two of points to carry bits, not {len(c)}")
        if not c.equiprobable:
            raise ValueError("a code sends all points equally often, so c must have equal priors")
        self.frame_symbols = -(-settings.code.n // c.bits_per_symbol)
        self._modem = modem_for(c)

    @classmethod
    def serves(cls, settings: Settings) -> bool:
        return settings.code is not None

    @classmethod
    def resolve(cls, settings: Settings) -> Settings:
        if not isinstance(settings.code, Code):
            raise TypeError(f"code must come from fastinfer.codes, not be {settings.code!r}")
        if settings.channel is not None and not FadingLink.serves(settings):
            raise ValueError(f"a code runs over AWGN or flat fading, not {settings.channel!r}")
        return super().resolve(settings)

    def describe(self) -> dict[str, Any]:
        awgn = self.settings.channel is None
        fading = None if awgn else FadingLink(self.c, self.settings).describe()
        return {"code": self.settings.code.fingerprint, "fading": fading}

    def sampler(self, seed: int, noise: NoiseLevel, method: str) -> Sampler:
        modem, channel = self._modem, self.settings.channel
        law = gain_law(channel)
        # Gains are drawn with a mean of 1, so several antennas' mean goes into the noise.
        n0 = 2 * (noise.sigma / modem.unit) ** 2 / (law.mean if law else 1)
        return CodedSampler(
            self.settings.code,
            modem,
            stream_key(seed, noise, method),
            float(np.clip(n0, *_N0_RANGE)),
            Fading(law, channel.block) if law else None,
        )


class CodedSampler(Sampler):
    """Sends whole frames of random bits. A receiver that knows h sees s + w / |h|."""

    method = "direct"
    min_task_trials = _LANES
    task_seconds = 0.05  # several blocks

    def __init__(
        self, code: Code, modem: Modem, key: np.uint64, n0: float, fading: Fading | None
    ) -> None:
        self._code = code
        self._modem = modem
        self._key = key
        self._n0 = np.full(1, n0, np.float32)
        self._fading = fading
        self.trial_length = -(-code.n // modem.label_bits)
        self.full_scale = {"fer": 1, "ber": code.k}
        self.check_interval = _LANES * max(_CHECK_BITS // (_LANES * code.n), 1)
        self.seconds_per_trial = code.n * _SECONDS_PER_BIT

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        frames = range(bounds[0], bounds[-1])
        block = _LANES * max(_BLOCK_BITS // (_LANES * self._code.n), 1)
        # One buffer serves all the blocks, since fresh pages would cost more than the decoder.
        llrs = np.empty((min(block, len(frames)), length * self._modem.label_bits), np.float32)
        parts = [frames[part] for part in _parallel.spans(len(frames), block)]
        errors = np.concatenate([self._bit_errors(part, llrs[: len(part)]) for part in parts])
        tallies = []
        for start, stop in itertools.pairwise(bounds):
            own = errors[start - frames.start : stop - frames.start]
            wrong, bits, squares = int(np.count_nonzero(own)), int(own.sum()), int(own @ own)
            sums = {"fer": Sums(wrong, wrong, wrong), "ber": Sums(bits, bits, squares)}
            tallies.append(Tally(len(own) * length, sums))
        return tallies

    def _bit_errors(self, frames: range, llrs: Array) -> Array:
        """Return the number of wrong information bits in each frame."""
        code = self._code
        messages = coded.bits(self._key, coded.MESSAGE, frames, code.k)
        sent = code.encode(messages)
        if spare := llrs.shape[1] - code.n:  # random bits fill the last label
            sent = np.hstack([sent, coded.bits(self._key, coded.PADDING, frames, spare)])
        for rows in _parallel.spans(len(frames), max(_MODEM_BITS // code.n, 1)):
            n0 = self._noise_levels(frames[rows])
            self._modem.send(self._key, frames[rows], sent[rows], n0, llrs[rows])
        decoded = code.decode(llrs[:, : code.n], workers=1)
        errors = np.empty(len(frames), np.int64)
        coded.error_counter()(messages, decoded, errors)
        return errors

    def _noise_levels(self, frames: range) -> Array:
        """Return N0 / |h|^2 for each symbol, or N0 alone without fading."""
        if self._fading is None:
            return self._n0
        symbols, block = self.trial_length, self._fading.block
        link = LinkParameters(self._key, **gain_parameters(self._fading.law))
        n0 = self._n0 / coded.power_gains(link, frames, -(-symbols // block))
        if block > 1:
            n0 = np.repeat(n0, min(block, symbols), axis=1)[:, :symbols]
        return n0.ravel()

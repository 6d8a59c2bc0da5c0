"""Bit-interleaved coded modulation: encode, map, add noise, find the LLRs, decode and count."""

import functools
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
from fastinfer.constellations.geometry import geometry
from fastinfer.detection import llr
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.montecarlo._engine.tally import Sums, Tally
from fastinfer.montecarlo._links.direct import Fading, gain_parameters
from fastinfer.montecarlo._links.fading import FadingLink
from fastinfer.montecarlo._links.link import Link, NoiseLevel, Settings, stream_key

_LANES = 64  # frames that the widest decoder takes side by side
_BLOCK_BITS = 1 << 20  # code bits at a time: more hide Python's overhead, fewer stay in the cache
_CHECK_BITS = 1 << 16  # code bits between two stopping checks
_SECONDS_PER_BIT = 2e-8  # a guess, which only sizes the first task
_N0_RANGE = 1e-24, 1e12  # beside points of size 1; past it no rate changes, but LLRs overflow
_MIN_FLOAT32_DISTANCE = 1e-3  # points that are closer, beside their size, are sent in float64


class CodedLink(Link):
    """A code over AWGN or flat fading. A trial is a frame, and starts a new fading block."""

    title = "a coded link"
    python_forms = ()
    default_precision = 0.1
    rates: ClassVar[Mapping[str, str]] = {"fer": "frame_errors", "ber": "bit_errors"}

    def __init__(self, c: Constellation, settings: Settings) -> None:
        super().__init__(c, settings)
        if c.bits_per_symbol is None:
            raise ValueError(f"a code needs a power of two of points to carry bits, not {len(c)}")
        if not c.equiprobable:
            raise ValueError("a code sends all points equally often, so c must have equal priors")
        self.frame_symbols = -(-settings.code.n // c.bits_per_symbol)
        self._fading_link = None if settings.channel is None else FadingLink(c, settings)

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
        fading = self._fading_link and self._fading_link.describe()
        return {"code": self.settings.code.fingerprint, "fading": fading}

    def sampler(self, seed: int, noise: NoiseLevel, method: str) -> Sampler:
        signals, unit = self._signal_space
        law = gain_law(self.settings.channel)
        fading = Fading(law, self.settings.channel.block) if law else None
        # Gains are drawn with a mean of 1, so several antennas' mean goes into the noise.
        n0 = float(np.clip(2 * (noise.sigma / unit) ** 2 / (law.mean if law else 1), *_N0_RANGE))
        key = stream_key(seed, noise, method)
        return CodedSampler(self.settings.code, signals, key, n0, fading)

    @functools.cached_property
    def _signal_space(self) -> tuple[Constellation, float]:
        """The points in as few real dimensions as they span, and the unit that makes them 1."""
        space = geometry(self.c)
        points = space.points[:, : space.rank]
        unit = float(np.abs(points).max())
        return Constellation(points / unit), unit


class CodedSampler(Sampler):
    """Sends whole frames of random bits. A receiver that knows h sees s + w / |h|."""

    method = "direct"
    min_task_trials = _LANES

    def __init__(
        self,
        code: Code,
        signals: Constellation,
        key: np.uint64,
        n0: float,
        fading: Fading | None,
    ) -> None:
        self._code = code
        self._signals = signals
        self._key = key
        self._n0 = n0
        self._fading = fading
        self._label_bits = len(signals).bit_length() - 1
        far_apart = signals.min_distance > _MIN_FLOAT32_DISTANCE
        self._dtype: Any = np.float32 if far_apart else np.float64
        self.trial_length = -(-code.n // self._label_bits)
        self.full_scale = {"fer": 1, "ber": code.k}
        self.check_interval = _LANES * max(_CHECK_BITS // (_LANES * code.n), 1)
        self.seconds_per_trial = code.n * _SECONDS_PER_BIT

    def run(self, bounds: Sequence[int], length: int) -> list[Tally]:
        frames = range(bounds[0], bounds[-1])
        block = _LANES * max(_BLOCK_BITS // (_LANES * self._code.n), 1)
        parts = _parallel.spans(len(frames), block)
        errors = np.concatenate([self._bit_errors(frames[part]) for part in parts])
        tallies = []
        for start, stop in itertools.pairwise(bounds):
            own = errors[start - frames.start : stop - frames.start]
            wrong, bits, squares = int(np.count_nonzero(own)), int(own.sum()), int(own @ own)
            sums = {"fer": Sums(wrong, wrong, wrong), "ber": Sums(bits, bits, squares)}
            tallies.append(Tally(len(own) * length, sums))
        return tallies

    def _bit_errors(self, frames: range) -> Array:
        """Return the number of wrong information bits in each frame."""
        code = self._code
        messages = coded.bits(self._key, coded.MESSAGE, frames, code.k)
        sent = code.encode(messages)
        if spare := -code.n % self._label_bits:  # random bits fill the last label
            sent = np.hstack([sent, coded.bits(self._key, coded.PADDING, frames, spare)])
        samples, n0 = self._received(frames, sent)
        llrs = llr(self._signals, samples, n0, workers=1).reshape(sent.shape)
        decoded = code.decode(llrs[:, : code.n], workers=1)
        errors = np.empty(len(frames), np.int64)
        coded.error_counter()(messages, decoded, errors)
        return errors

    def _received(self, frames: range, sent: Array) -> tuple[Array, Array]:
        """Return a row of coordinates for each symbol, and its N0 or the common one."""
        symbols, dtype = self.trial_length, self._dtype
        dimensions = self._signals.coordinates.shape[1]
        n0 = np.full(1, self._n0, dtype)
        if fading := self._fading:
            link = LinkParameters(self._key, **gain_parameters(fading.law))
            n0 = n0 / coded.power_gains(link, frames, -(-symbols // fading.block))
            if fading.block > 1:
                n0 = np.repeat(n0, min(fading.block, symbols), axis=1)[:, :symbols]
            n0 = n0.ravel()
        samples = coded.normals(self._key, frames, symbols * dimensions).astype(dtype, copy=False)
        points = self._signals.coordinates.astype(dtype).ravel()
        modulate = coded.modulator(self._label_bits, dimensions, dtype, fading is not None)
        modulate(sent.ravel(), points, n0, samples.ravel())
        return samples.reshape(-1, dimensions), n0

"""What `simulate` and the command know of a link."""

import abc
import hashlib
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer.constellations import Constellation
from fastinfer.montecarlo._engine.point import AUTO, StoppingRule
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.theory import ErrorRates

OWN_LINK_HINT = "fastinfer.montecarlo.sweep runs any other link that you write"


class Settings(NamedTuple):
    """The checked arguments of `simulate` that shape its result."""

    channel: Any
    rule: str
    method: str
    device: str
    precision: float
    symbols: int  # the most that a point may send
    fixed: bool  # send them all, whatever the precision
    confidence: float
    code: Any = None

    @property
    def code_rate(self) -> float:
        """The share of the labels' bits that carry information."""
        return 1.0 if self.code is None else float(self.code.rate)


class NoiseLevel(NamedTuple):
    """The noise at one point of a curve."""

    esn0_db: float
    sigma: float  # sqrt(N0 / 2), in the unit of the constellation's points


class Link(abc.ABC):
    """A source, a channel, a receiver and an error counter, for one constellation.

    To add a link, write one file in this package, with its kernel in `_kernels/montecarlo`:

    1. The channel's public class: a frozen dataclass that derives from `Stored` and checks its
       arguments. Export it from `fastinfer.montecarlo`.
    2. A `Sampler` for each method. Its trial is the least run of symbols that is independent of
       the others: a symbol, a fading block, a vector or a frame. Errors within a trial may depend
       on each other, and the intervals allow for that. For each rate it tallies a trial's errors
       and their square. `Sampler.full_scale` is the most that a trial can make, so the bits that
       count need not be those of the labels. Its random numbers come from `stream_key` and the
       trial's number alone.
    3. A subclass of this one, listed in `LINKS`. It says which calls it `serves` and what it
       supports, describes its channel, and makes the samplers. There is one instance for each
       curve, which may hold what the SNRs share.

    Stopping, intervals, threads, clusters, checkpoints and the command then follow. `fading` is a
    short example. Once released, a link's random streams and `describe` are a file format.
    """

    title: ClassVar[str]  # names the link in errors
    python_forms: ClassVar[tuple[str, ...]]  # the values of `channel=`, for errors
    command_forms: ClassVar[tuple[str, ...]] = ()  # the values of --channel: "name[:ARGUMENT]"
    rules: ClassVar[tuple[str, ...]] = ("map", "ml")
    methods: ClassVar[Mapping[str, tuple[str, ...]]] = {"cpu": ("direct",)}  # on each device
    # Each rate that the samplers tally, with the name of its count. Stopping watches the first.
    rates: ClassVar[Mapping[str, str]] = {"ser": "symbol_errors", "ber": "bit_errors"}
    default_precision: ClassVar[float] = 0.01
    # Symbols that cannot be sent apart. A limit on the symbols is rounded up to a multiple of it.
    frame_symbols = 1

    def __init__(self, c: Constellation, settings: Settings) -> None:
        self.c = c
        self.settings = settings

    @classmethod
    @abc.abstractmethod
    def serves(cls, settings: Settings) -> bool:
        """Tell whether this is the link that a call asks for, supported or not."""

    @classmethod
    def parse(cls, name: str, argument: str, block: int) -> Any:
        """Return the channel for one of `command_forms` and ``--block``, or raise ValueError."""
        raise NotImplementedError

    @abc.abstractmethod
    def describe(self) -> Any:
        """Return what tells this channel from any other in a checkpoint, as JSON reads it back."""

    @abc.abstractmethod
    def sampler(self, seed: int, noise: NoiseLevel, method: str) -> Sampler:
        """Return one point's sampler. `method` is "auto" only where there are several to choose."""

    def exact_rates(self, **snr: Array) -> ErrorRates | None:
        """Return the rates that theory gives at `ebn0_db` or `esn0_db`, if it does so quickly."""
        return None

    def reported_rates(self) -> list[str]:
        """Return the `rates` that have a meaning. Without 2^b points, the labels are not bits."""
        has_bits = self.c.bits_per_symbol is not None
        return [rate for rate in self.rates if rate != "ber" or has_bits]

    def stopping_rule(self) -> StoppingRule:
        settings = self.settings
        frames = -(-settings.symbols // self.frame_symbols)
        return StoppingRule(
            quantity=next(iter(self.rates)),
            precision=settings.precision,
            limit=frames * self.frame_symbols,
            fixed=settings.fixed,
            confidence=settings.confidence,
        )

    @classmethod
    def resolve(cls, settings: Settings) -> Settings:
        """Refuse what the link does not support, and settle the method where there is no choice."""
        _require("rule", settings.rule, cls.rules, cls.title)
        _require("device", settings.device, tuple(cls.methods), cls.title)
        methods = cls.methods[settings.device]
        _require("method", settings.method, (AUTO, *methods), f"{cls.title} on {settings.device}")
        if settings.method == AUTO and (settings.fixed or len(methods) == 1):
            return settings._replace(method=methods[0])
        return settings


def stream_key(seed: int, noise: NoiseLevel, method: str) -> np.uint64:
    """Return a point's Philox key. It follows the SNR, so other points never change the result."""
    text = f"{seed:x} {round(noise.esn0_db * 1e6)} {method}"
    return np.uint64(int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little"))


def _require(option: str, value: object, supported: tuple[str, ...], link: str) -> None:
    if not (isinstance(value, str) and value in supported):
        listed = ", ".join(map(repr, supported))
        raise ValueError(
            f"{option} must be one of {listed} for {link}, not {value!r}; {OWN_LINK_HINT}"
        )

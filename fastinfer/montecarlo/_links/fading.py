"""Flat fading, z = h s + w, with a complex gain h of unit mean power that the receiver knows."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from fastinfer import _checks
from fastinfer._stored import Stored
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.montecarlo._links.direct import BlockFading, DirectSampler
from fastinfer.montecarlo._links.link import Link, NoiseLevel, Settings, stream_key
from fastinfer.montecarlo._links.signal_tables import SignalTables

MAX_BLOCK = 10_000_000


@dataclass(frozen=True)
class Rician(Stored):
    """Flat fading with a line of sight, as a `channel` for `simulate`.

    The receiver sees ``z = h s + w`` and knows the gain, which has unit mean power::

        h = sqrt(k / (k + 1)) + sqrt(1 / (k + 1)) g,    g ~ CN(0, 1)

    Parameters
    ----------
    k : float
        The K factor: the power of the line of sight over the scattered power. It is linear, not in
        dB, and 0 gives `Rayleigh` fading.
    block : int, default 1
        The number of symbols that share a gain, up to 10,000,000. Blocks are independent.

    References
    ----------
    M. K. Simon and M.-S. Alouini, *Digital Communication over Fading Channels*, 2nd ed., Wiley,
    2005, chapter 2.

    Examples
    --------
    >>> from fastinfer.constellations import psk
    >>> from fastinfer.montecarlo import Rician, simulate
    >>> r = simulate(psk(2), ebn0_db=10, channel=Rician(4), rng=1)
    >>> print(f"{r.ber[0]:.3f}")
    0.005
    """

    k: float
    block: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", _checks.number(self.k, "k", at_least=0))
        object.__setattr__(self, "block", _checks.integer(self.block, "block", 1, MAX_BLOCK))


@dataclass(frozen=True)
class Rayleigh(Rician):
    """Flat fading with no line of sight, as a `channel` for `simulate`.

    The receiver sees ``z = h s + w`` and knows the gain ``h ~ CN(0, 1)``. At a mean Eb/N0 of g,
    BPSK then has a BER of ``(1 - sqrt(g / (1 + g))) / 2``.

    Parameters
    ----------
    block : int, default 1
        The number of symbols that share a gain, up to 10,000,000. Blocks are independent.

    References
    ----------
    M. K. Simon and M.-S. Alouini, *Digital Communication over Fading Channels*, 2nd ed., Wiley,
    2005, chapter 2.

    Examples
    --------
    >>> from fastinfer.constellations import psk
    >>> from fastinfer.montecarlo import Rayleigh, simulate
    >>> r = simulate(psk(2), ebn0_db=10, channel=Rayleigh(), rng=1)
    >>> print(f"{r.ber[0]:.3f}")
    0.023
    """

    k: float = field(default=0.0, init=False, repr=False)


class FadingLink(Link):
    """Symbols decided one at a time. A trial is a fading block."""

    title = "flat fading"
    python_forms = ("Rayleigh()", "Rician(k)")
    command_forms = ("rayleigh", "rician:K")
    methods: ClassVar[Mapping[str, tuple[str, ...]]] = {"cpu": ("direct",), "cuda": ("direct",)}

    @classmethod
    def serves(cls, settings: Settings) -> bool:
        return isinstance(settings.channel, Rician)

    @classmethod
    def parse(cls, name: str, argument: str, block: int) -> Rician:
        return Rayleigh(block=block) if name == "rayleigh" else Rician(float(argument), block=block)

    def describe(self) -> dict[str, Any]:
        channel = self.settings.channel
        return {"k": channel.k, "block": channel.block}

    def sampler(self, seed: int, noise: NoiseLevel, method: str) -> Sampler:
        channel = self.settings.channel
        fading = BlockFading(
            line_of_sight=math.sqrt(channel.k / (channel.k + 1)),
            scatter_sigma=math.sqrt(0.5 / (channel.k + 1)),
            block=channel.block,
        )
        key = stream_key(seed, noise, method)
        return DirectSampler(self._tables, key, noise.sigma, self.settings.device, fading)

    @functools.cached_property
    def _tables(self) -> SignalTables:
        return SignalTables(self.c, self.settings.rule)

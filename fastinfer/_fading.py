"""The fading models. `fastinfer.montecarlo` exports them, and `fastinfer.theory` takes them too."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastinfer import _checks
from fastinfer._stored import Stored

MAX_BLOCK = 10_000_000
MAX_NAKAGAMI_M = 10_000  # the gamma generator's test of acceptance keeps its digits in float32
MAX_TRANSMIT, MAX_RECEIVE = 16, 64


@dataclass(frozen=True)
class Rician(Stored):
    """Flat fading with a line of sight, for `simulate` and `theory.error_rates`.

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
        object.__setattr__(self, "block", _checked_block(self.block))


@dataclass(frozen=True)
class Rayleigh(Rician):
    """Flat fading with no line of sight, for `simulate` and `theory.error_rates`.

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


@dataclass(frozen=True)
class Nakagami(Stored):
    """Flat fading of any depth, for `simulate` and `theory.error_rates`.

    The receiver sees ``z = h s + w`` and knows the gain. Its power has the gamma law of unit mean::

        p(g) = m^m g^(m - 1) exp(-m g) / Gamma(m),    g = |h|^2

    Parameters
    ----------
    m : float
        The shape, from 0.5 to 10,000. 1 gives `Rayleigh` fading, and more gives shallower fades.
    block : int, default 1
        The number of symbols that share a gain, up to 10,000,000. Blocks are independent.

    References
    ----------
    M. K. Simon and M.-S. Alouini, *Digital Communication over Fading Channels*, 2nd ed., Wiley,
    2005, chapter 2.

    Examples
    --------
    >>> from fastinfer.constellations import psk
    >>> from fastinfer.montecarlo import Nakagami
    >>> from fastinfer.theory import error_rates
    >>> print(f"{error_rates(psk(2), ebn0_db=10, channel=Nakagami(2)).ber[0]:.8f}")
    0.00552825
    """

    m: float
    block: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        m = _checks.number(self.m, "m", at_least=0.5, at_most=MAX_NAKAGAMI_M)
        object.__setattr__(self, "m", m)
        object.__setattr__(self, "block", _checked_block(self.block))


@dataclass(frozen=True)
class MIMO(Stored):
    """Rayleigh fading between several antennas, as a `channel` for `simulate`.

    Each sending antenna carries its own symbols. The receiver sees ``z = H s + w`` and knows H,
    whose entries are independent and CN(0, 1). Es is the energy of one symbol from one antenna, N0
    is the noise at one receiving antenna, and rates are for one symbol. So ``MIMO(1, r)`` is
    maximal-ratio combining, which `theory.error_rates` takes too, and zero forcing on
    ``MIMO(t, r)`` has the rates of ``MIMO(1, r - t + 1)``.

    Parameters
    ----------
    transmit : int
        The number of sending antennas, up to 16.
    receive : int
        The number of receiving antennas, up to 64.
    block : int, default 1
        The number of vectors that share an H, up to 10,000,000. Blocks are independent.

    References
    ----------
    D. Tse and P. Viswanath, *Fundamentals of Wireless Communication*, Cambridge, 2005, chapters 3
    and 8.

    Examples
    --------
    >>> from fastinfer.constellations import psk
    >>> from fastinfer.montecarlo import MIMO, simulate
    >>> r = simulate(psk(2), ebn0_db=10, channel=MIMO(1, 2), rng=1)
    >>> print(f"{r.ber[0]:.4f}")
    0.0016
    """

    transmit: int
    receive: int
    block: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        for name, most in ("transmit", MAX_TRANSMIT), ("receive", MAX_RECEIVE):
            object.__setattr__(self, name, _checks.integer(getattr(self, name), name, 1, most))
        object.__setattr__(self, "block", _checked_block(self.block))


def _checked_block(block: int) -> int:
    return _checks.integer(block, "block", 1, MAX_BLOCK)


class GainLaw(NamedTuple):
    """The law of a flat channel's power gain g = |h|^2, which is noncentral gamma.

    g is the power of `shape` complex Gaussian branches, each of variance `scale`, around a mean of
    power `line_of_sight`. No model has both a line of sight and a shape other than 1.
    """

    shape: float
    scale: float
    line_of_sight: float

    @property
    def mean(self) -> float:
        return self.shape * self.scale + self.line_of_sight

    def log_laplace(self, a: Any) -> Any:
        """Return ln E[exp(-a g)], for a number or an array."""
        spread = a * self.scale
        return -self.shape * np.log1p(spread) - a * self.line_of_sight / (1 + spread)

    def tilted(self, a: float) -> "GainLaw":
        """Return the law with density p(g) exp(-a g) / E[exp(-a g)], which favours deep fades."""
        shrink = 1 / (1 + a * self.scale)
        return GainLaw(self.shape, self.scale * shrink, self.line_of_sight * shrink**2)


def gain_law(channel: object) -> GainLaw | None:
    """Return the law of a channel's power gain, or None if the channel is not flat fading."""
    if isinstance(channel, Rician):
        return GainLaw(1.0, 1 / (channel.k + 1), channel.k / (channel.k + 1))
    if isinstance(channel, Nakagami):
        return GainLaw(channel.m, 1 / channel.m, 0.0)
    if isinstance(channel, MIMO) and channel.transmit == 1:
        return GainLaw(float(channel.receive), 1.0, 0.0)  # combining adds the antennas' powers
    return None

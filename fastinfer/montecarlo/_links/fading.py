"""Flat fading, z = h s + w, with a complex gain h that the receiver knows.

Several receiving antennas for one sender are flat fading too, once their signals are combined.
"""

import dataclasses
import math
from typing import Any

import numpy as np
from scipy import special

from fastinfer._fading import GainLaw, Nakagami, Rayleigh, Rician, gain_law
from fastinfer.constellations import Constellation
from fastinfer.montecarlo._engine.intervals import Estimate
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.montecarlo._links.direct import DirectSampler, Fading
from fastinfer.montecarlo._links.importance import times_weight
from fastinfer.montecarlo._links.link import NoiseLevel, Settings, stream_key
from fastinfer.montecarlo._links.signal_tables import SignalTables
from fastinfer.montecarlo._links.symbolwise import SymbolwiseLink

_TILTS = 1 - 2.0 ** -np.arange(0, 12, 0.25)  # to choose from; the weight is flat near its least
_TILTED_DRAW_COST = 2  # in symbols sampled directly
_QUICK_SYMBOLS = 1 << 22  # direct sampling sends these in milliseconds, and counts real errors


class FadingLink(SymbolwiseLink):
    """Symbols decided one at a time. A direct trial is a fading block."""

    title = "flat fading"
    python_forms = ("Rayleigh()", "Rician(k)", "Nakagami(m)")
    command_forms = ("rayleigh", "rician:K", "nakagami:M")

    def __init__(self, c: Constellation, settings: Settings) -> None:
        super().__init__(c, settings)
        law = gain_law(settings.channel)
        assert law is not None
        self._law = law

    @classmethod
    def serves(cls, settings: Settings) -> bool:
        return gain_law(settings.channel) is not None

    @classmethod
    def parse(cls, name: str, argument: str, block: int) -> Rician | Nakagami:
        if name == "rayleigh":
            return Rayleigh(block=block)
        model = Rician if name == "rician" else Nakagami
        return model(float(argument), block=block)

    def describe(self) -> dict[str, Any]:
        return dataclasses.asdict(self.settings.channel)

    def sampler(self, seed: int, noise: NoiseLevel, method: str) -> Sampler:
        if method != "direct":
            key = stream_key(seed, noise, "importance")
            sampler = TiltedSampler(self.tables, key, noise.sigma, self._law)
            if method == "importance" or self._importance_is_cheaper(sampler.weight):
                return sampler
        key = stream_key(seed, noise, "direct")
        fading = Fading(self._law, self.settings.channel.block)
        return DirectSampler(self.tables, key, noise.sigma, self.settings.device, fading)

    def _importance_is_cheaper(self, weight: float) -> bool:
        """Compare the two methods by a fixed model of their cost, so that a seed repeats."""
        stopping, block = self.stopping_rule(), self.settings.channel.block
        errors = (float(special.ndtri(stopping.tail)) / stopping.precision) ** 2
        # A fade's errors come together, so direct sampling needs about that many bad blocks.
        # The weight is over the SER by a factor that is seldom under 4.
        direct_is_quick = 4 * errors * block < weight * min(_QUICK_SYMBOLS, stopping.limit / 8)
        return not direct_is_quick and _TILTED_DRAW_COST * weight < block


class TiltedSampler(DirectSampler):
    """Importance sampling of deep fades and strong noise, with one weight for every error.

    With n the noise in sigmas, an error needs |n|^2 / 2 >= a g - b, where a = d_min^2 / (8 sigma^2)
    and b = ln(p_max / p_min) / 2. Tilt the joint law by exp(t (|n|^2 / 2 - a g)): the gain follows
    ``law.tilted(t a)``, and the noise has the variance 1 / (1 - t). On an error, the ratio of the
    true density to that one is then at most Chernoff's bound on the SER::

        weight = E[exp(-t a g)] (1 - t)^(-D / 2) exp(t b)

    An error is kept with the probability ratio / weight, so the kept ones are a binomial count.
    Each symbol has its own gain, since the length of a fading block changes no mean rate.
    """

    method = "importance"

    def __init__(self, tables: SignalTables, key: np.uint64, sigma: float, law: GainLaw) -> None:
        a = (tables.min_distance / sigma) ** 2 / 8
        b = tables.max_penalty / 2
        log_weights = (
            law.log_laplace(_TILTS * a) - tables.dimensions / 2 * np.log1p(-_TILTS) + _TILTS * b
        )
        tilt = float(_TILTS[log_weights.argmin()])
        self.weight = math.exp(log_weights.min())
        tilted = law.tilted(tilt * a)
        fading = Fading(
            tilted, 1, tilt, fade_exponent=tilt * a * tilted.mean, prior_exponent=tilt * b
        )
        super().__init__(tables, key, sigma, "cpu", fading)

    def rescale(self, estimate: Estimate) -> Estimate:
        return times_weight(estimate, self.weight)

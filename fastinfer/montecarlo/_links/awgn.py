"""The link with white Gaussian noise alone, sampled directly or by importance."""

import numpy as np
from scipy import special

from fastinfer.constellations import Constellation
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.montecarlo._links.direct import DirectSampler
from fastinfer.montecarlo._links.importance import (
    MAX_POINTS_IN_SPACE,
    ImportanceSampler,
    Neighbours,
)
from fastinfer.montecarlo._links.link import NoiseLevel, Settings, stream_key
from fastinfer.montecarlo._links.symbolwise import SymbolwiseLink


class AwgnLink(SymbolwiseLink):
    """z = s + w, decided one symbol at a time."""

    title = "AWGN"
    python_forms = ("None",)
    command_forms = ("awgn",)

    def __init__(self, c: Constellation, settings: Settings) -> None:
        super().__init__(c, settings)
        self._neighbours = Neighbours(c, settings.rule)
        if settings.method == "importance" and not self._neighbours.can_be_listed:
            raise ValueError(
                f'method="importance" takes at most {MAX_POINTS_IN_SPACE} points in three or more '
                f"dimensions, not {len(c)}"
            )

    @classmethod
    def serves(cls, settings: Settings) -> bool:
        return settings.channel is None

    @classmethod
    def parse(cls, name: str, argument: str, block: int) -> None:
        if block != 1:
            raise ValueError("--block needs a fading channel")

    def describe(self) -> None:
        return None

    def sampler(self, seed: int, noise: NoiseLevel, method: str) -> Sampler:
        # Where two points coincide, errors are not rare at any SNR.
        if method != "direct" and self._neighbours.can_be_listed and self.c.min_distance:
            key = stream_key(seed, noise, "importance")
            sampler = ImportanceSampler(self._neighbours, key, noise.sigma)
            if method == "importance" or self._importance_is_cheaper(sampler, noise.sigma):
                return sampler
        key = stream_key(seed, noise, "direct")
        return DirectSampler(self.tables, key, noise.sigma, self.settings.device)

    def _importance_is_cheaper(self, sampler: ImportanceSampler, sigma: float) -> bool:
        """Compare the two methods by a fixed model of their cost, so that a seed repeats."""
        stopping, union_bound = self.stopping_rule(), sampler.union_bound
        # Take the SER midway between its lower bound and the lesser of the union bound and 1.
        ratio = sampler.lower_bound_ratio
        ser = min((1 + ratio) / 2 * union_bound, (1 + ratio * union_bound) / 2)
        # A method needs (z / precision)^2 trials for each unit of a trial's relative variance,
        # which is (1 - SER) / SER when sampling directly.
        trials_per_variance = (float(special.ndtri(stopping.tail)) / stopping.precision) ** 2
        direct_errors = trials_per_variance * (1 - ser)
        if direct_errors >= ser * stopping.limit / 2:  # direct sampling might not converge
            return True
        # A draw's weight lies from 0 to the union bound U, so its relative variance is at most
        # U / SER - 1; the model takes a third. With none, the interval still needs some draws.
        variance = (union_bound / ser - 1) / 3
        draws = trials_per_variance * variance - np.log(stopping.tail) / stopping.precision
        importance_seconds = max(draws, sampler.check_interval) * sampler.seconds_per_trial
        direct_seconds = direct_errors / ser * self.tables.slicer_at(sigma).nanoseconds * 1e-9
        return bool(importance_seconds < direct_seconds)

"""One constellation under one request: which sampler serves each SNR."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special

from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import require_distinguishable
from fastinfer.montecarlo._channels import Channel, Rician
from fastinfer.montecarlo._direct import DirectSampler
from fastinfer.montecarlo._importance import MAX_POINTS_IN_SPACE, ImportancePlan, ImportanceSampler
from fastinfer.montecarlo._links import Links
from fastinfer.montecarlo._sampler import Sampler, stream_key


class Request(NamedTuple):
    """The checked options that shape a result."""

    precision: float
    fixed: bool  # run exactly `limit` symbols, whatever the precision
    limit: int
    method: str
    rule: str
    channel: Channel
    confidence: float
    device: str

    @property
    def tail(self) -> float:
        return (1 - self.confidence) / 2


class Experiment:
    def __init__(self, c: Constellation, request: Request, seed: int) -> None:
        require_distinguishable(c)
        self._c, self._request, self._seed = c, request, seed
        self._importance = ImportancePlan(c, request.rule)
        if request.method == "importance" and not self._importance.possible:
            raise ValueError(
                f'method="importance" takes at most {MAX_POINTS_IN_SPACE} points in three or more '
                f"dimensions, not {len(c)}"
            )

    def sampler(self, esn0_db: float, sigma: float, method: str) -> Sampler:
        if method != "direct" and self._importance.possible:
            key = stream_key(self._seed, esn0_db, "importance")
            sampler = ImportanceSampler(self._importance, key, sigma)
            if method == "importance" or self._importance_pays(sampler, sigma):
                return sampler
        key, request = stream_key(self._seed, esn0_db, "direct"), self._request
        if not callable(request.channel):
            return DirectSampler(self._links, key, sigma, request.device)
        from fastinfer.montecarlo._custom import CustomSampler  # and with it, all of detection

        return CustomSampler(self._c, request.rule, request.channel, self._links, key, sigma)

    @functools.cached_property
    def _links(self) -> Links:
        channel = self._request.channel
        return Links(self._c, self._request.rule, channel if isinstance(channel, Rician) else None)

    def _importance_pays(self, sampler: ImportanceSampler, sigma: float) -> bool:
        """Compare the modelled work, with the SER taken midway between its two bounds."""
        request = self._request
        share = (1 + sampler.lower_share) / 2
        ser = min(share * sampler.union_bound, (1 + sampler.lower_share * sampler.union_bound) / 2)
        z = float(special.ndtri(request.tail))
        errors = (z / request.precision) ** 2
        if errors * (1 - ser) >= ser * request.limit / 2:
            return True
        # U / S lies between 0 and U, which bounds its relative variance by U / SER - 1.
        variance = (sampler.union_bound / ser - 1) / 3
        draws = max(errors * variance - np.log(request.tail) / request.precision, sampler.stride)
        direct_seconds = errors * (1 - ser) / ser * self._links.setup(sigma).nanoseconds * 1e-9
        return bool(draws * sampler.seconds_a_trial < direct_seconds)

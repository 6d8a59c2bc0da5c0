"""What AWGN and flat fading share: symbols decided one at a time, and rates that theory knows."""

import functools
from collections.abc import Mapping
from typing import ClassVar

from fastinfer._checks import Array
from fastinfer.constellations.geometry import EXACT_FIT_ERROR, geometry
from fastinfer.montecarlo._links.link import Link
from fastinfer.montecarlo._links.signal_tables import SignalTables
from fastinfer.theory import ErrorRates, error_rates

# Without a grid or a ring, the exact rates take M^2 work at each SNR, and fading needs many SNRs.
_MAX_IRREGULAR_POINTS = 2048
_MAX_IRREGULAR_POINTS_IN_FADING = 256


class SymbolwiseLink(Link):
    """A link with no interference between symbols, where every equaliser decides as ML does."""

    rules = ("map", "ml", "zf", "mmse", "dfe")
    methods: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "cpu": ("direct", "importance"),
        "cuda": ("direct",),
    }

    @functools.cached_property
    def tables(self) -> SignalTables:
        return SignalTables(self.c, self.settings.rule)

    def exact_rates(self, **snr: Array) -> ErrorRates | None:
        c, shape, channel = self.c, geometry(self.c), self.settings.channel
        if self.settings.rule != "map" and not c.equiprobable:  # theory is of the MAP rule
            return None
        pattern = shape.grid or shape.ring
        is_regular = pattern and pattern.error < EXACT_FIT_ERROR and c.equiprobable
        most = _MAX_IRREGULAR_POINTS if channel is None else _MAX_IRREGULAR_POINTS_IN_FADING
        if len(c) > most and shape.rank <= 2 and not is_regular:
            return None
        try:
            return error_rates(c, channel=channel, **snr)
        except ValueError:  # no formula covers these points
            return None

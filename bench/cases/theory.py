"""Exact error rates. No installable peer computes them for any points."""

import numpy as np

from bench.registry import Match, case
from fastinfer.constellations import apsk, orthogonal, psk, qam
from fastinfer.theory import error_rates

SIGNALS = {"16-QAM": (qam, 16), "4096-QAM": (qam, 4096), "8-PSK": (psk, 8), "32-APSK": (apsk, 32)}
SIGNALS |= {"512-QAM": (qam, 512), "64 orthogonal": (orthogonal, 64)}


@case("Exact SER and BER", unit="SNR", sizes=[{"signals": name} for name in SIGNALS])
def exact_rates(signals):
    """Eb/N0 from 0 to 20 dB. Points that form no grid or ring take time in proportion to M²."""
    family, size = SIGNALS[signals]
    c, levels = family(size), np.arange(21)
    return Match(len(levels), lambda: error_rates(c, ebn0_db=levels))

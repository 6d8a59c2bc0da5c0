"""Signal-to-noise ratios as users name them, and the noise that they imply."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.constellations.constellation import Constellation

__all__ = ["MAX_DECIBELS", "MAX_SNR_POINTS", "Snr", "resolve"]

MAX_SNR_POINTS = 100_000
MAX_DECIBELS = 500
_MAX_AMPLITUDE_RATIO = 1e40  # of signal to noise or noise to signal; no result changes past it


class Snr(NamedTuple):
    """One entry per SNR, in the order given."""

    ebn0_db: Array
    esn0_db: Array
    sigma: Array  # the noise's standard deviation in each real dimension: sqrt(n0 / 2)


def resolve(
    c: Constellation, ebn0_db: ArrayLike | None, esn0_db: ArrayLike | None, code_rate: float = 1.0
) -> Snr:
    """Check that exactly one SNR is given, and derive the other and the noise level.

    Es / N0 = R H Eb / N0, for a code rate R and priors of entropy H in bits; sigma^2 = N0 / 2.
    """
    _checks.instance(c, "c", Constellation)
    bits_db = 10 * math.log10(code_rate * c.entropy)
    if ebn0_db is not None and esn0_db is None:
        per_bit = _decibels(ebn0_db, "ebn0_db")
        per_symbol = per_bit + bits_db
    elif esn0_db is not None and ebn0_db is None:
        per_symbol = _decibels(esn0_db, "esn0_db")
        per_bit = per_symbol - bits_db
    else:
        raise ValueError("give exactly one of ebn0_db and esn0_db")
    sigma = math.sqrt(c.energy / 2) * 10 ** (-per_symbol / 20)
    # Very unequal priors can put the noise so far above the signals that its square would overflow.
    peak = np.abs(c.coordinates).max()
    sigma = sigma.clip(peak / _MAX_AMPLITUDE_RATIO, peak * _MAX_AMPLITUDE_RATIO)
    return Snr(per_bit, per_symbol, sigma)


def _decibels(value: ArrayLike, name: str) -> Array:
    if isinstance(value, range) or (isinstance(value, np.ndarray) and value.ndim == 1):
        value = value[: MAX_SNR_POINTS + 1]  # all of it may not fit in memory
    values = _checks.array(value, name, ndim=(0, 1), dtype=np.float64).reshape(-1)
    if not 1 <= len(values) <= MAX_SNR_POINTS:
        count = "more" if len(values) else "an empty list"
        raise ValueError(f"{name} must hold from 1 to {MAX_SNR_POINTS} values, not {count}")
    if (beyond := np.abs(values) > MAX_DECIBELS).any():
        raise ValueError(f"{name} must be within ±{MAX_DECIBELS} dB, not {values[beyond][0]:g}")
    return values + 0.0  # a copy, with no negative zeros

"""Signal-to-noise ratios as users name them, and the noise that they imply."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.constellations.constellation import Constellation

MAX_SNR_POINTS = 100_000
MAX_DECIBELS = 500
_WIDEST_RATIO = 1e40  # of signal and noise, either way: no result changes past it


class Snr(NamedTuple):
    """One entry per SNR, in the order given."""

    ebn0_db: Array
    esn0_db: Array
    sigma: Array  # the noise's standard deviation in each real dimension: sqrt(n0 / 2)


def resolve(c: Constellation, ebn0_db: ArrayLike | None, esn0_db: ArrayLike | None) -> Snr:
    """Check a call's constellation and its one SNR argument."""
    _checks.instance(c, "c", Constellation)
    offset = 10 * math.log10(c.entropy)
    if ebn0_db is not None and esn0_db is None:
        ebn0 = _decibels(ebn0_db, "ebn0_db")
        esn0 = ebn0 + offset
    elif esn0_db is not None and ebn0_db is None:
        esn0 = _decibels(esn0_db, "esn0_db")
        ebn0 = esn0 - offset
    else:
        raise ValueError("give exactly one of ebn0_db and esn0_db")
    sigma = math.sqrt(c.energy / 2) * 10 ** (-esn0 / 20)
    # Lopsided priors can put the noise so far beyond the signals that its square would overflow.
    peak = np.abs(c.coordinates).max()
    return Snr(ebn0, esn0, sigma.clip(peak / _WIDEST_RATIO, peak * _WIDEST_RATIO))


def _decibels(value: ArrayLike, name: str) -> Array:
    values = _checks.array(value, name, ndim=(0, 1), dtype=np.float64).reshape(-1)
    if not 1 <= len(values) <= MAX_SNR_POINTS:
        count = len(values) or "an empty list"
        raise ValueError(f"{name} must hold from 1 to {MAX_SNR_POINTS} values, not {count}")
    if (beyond := np.abs(values) > MAX_DECIBELS).any():
        raise ValueError(f"{name} must be within ±{MAX_DECIBELS} dB, not {values[beyond][0]:g}")
    return values + 0.0

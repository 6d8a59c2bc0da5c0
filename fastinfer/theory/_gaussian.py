"""The Gaussian tail, and the detector that follows from it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from fastinfer import _checks
from fastinfer._checks import Array

_NEPERS_A_DECIBEL = np.log(10) / 20


def q(x: ArrayLike) -> Any:
    """The probability that a standard normal exceeds `x`, accurate far into the tail.

    >>> print(f"{q(1):.6f} {q(20):.5e}")
    0.158655 2.75362e-89
    """
    values = _checks.array(x, "x", dtype=np.float64, scan=False)
    _checks.finite(values, "x", allow_inf=True)
    return special.ndtr(-values)


def q_inverse(p: ArrayLike) -> Any:
    """The x with ``q(x) = p``, for p from 0 to 1."""
    return 0.0 - special.ndtri(_probability(p, "p"))


def detection_probability(pfa: ArrayLike, *, snr_db: ArrayLike) -> Any:
    """Pd = Q(Q^-1(pfa) - S / sigma) for a known signal in Gaussian noise; snr = S^2 / sigma^2.

    The two arguments broadcast against each other.

    >>> print(f"{detection_probability(0.1, snr_db=10 * np.log10(4)):.6f}")
    0.763760
    """
    threshold = -special.ndtri(_probability(pfa, "pfa"))
    decibels = _checks.array(snr_db, "snr_db", dtype=np.float64)
    try:
        np.broadcast(threshold, decibels)
    except ValueError:
        shapes = f"{threshold.shape} and {decibels.shape}"
        raise ValueError(f"pfa and snr_db must broadcast, not have shapes {shapes}") from None
    return special.ndtr(np.exp(np.minimum(decibels, 1000) * _NEPERS_A_DECIBEL) - threshold)


def _probability(value: ArrayLike, name: str) -> Array:
    values = _checks.array(value, name, dtype=np.float64, scan=False)
    if np.count_nonzero(inside := (values >= 0) & (values <= 1)) < values.size:
        _checks.finite(values, name, allow_inf=True)
        raise ValueError(f"{name} must be from 0 to 1, not {values[~inside][0]}")
    return values

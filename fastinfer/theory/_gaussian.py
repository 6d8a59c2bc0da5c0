"""The Gaussian Q-function, and the Neyman-Pearson detector of a known signal."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from fastinfer import _checks
from fastinfer._checks import Array

_NEPERS_PER_DECIBEL = np.log(10) / 20
_MAX_SNR_DB = 1000  # Pd is 1 long before; the cap keeps the amplitude finite


def q(x: ArrayLike) -> Any:
    """Return the Gaussian tail probability Q(x), with its digits kept far into the tail.

    ``Q(x) = erfc(x / sqrt(2)) / 2`` is the probability that a standard normal exceeds x.

    Parameters
    ----------
    x : array_like
        Real numbers; infinities are allowed.

    Returns
    -------
    float or ndarray
        Q(x), shaped like `x`.

    References
    ----------
    .. [1] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 2.

    Examples
    --------
    >>> from fastinfer.theory import q
    >>> print(f"{q(1):.6f} {q(20):.5e}")
    0.158655 2.75362e-89
    """
    values = _checks.array(x, "x", dtype=np.float64, scan=False)
    _checks.finite(values, "x", allow_inf=True)
    return special.ndtr(-values)


def q_inverse(p: ArrayLike) -> Any:
    """Return the x at which the Gaussian tail probability Q(x) equals `p`.

    Parameters
    ----------
    p : array_like
        Probabilities from 0 to 1.

    Returns
    -------
    float or ndarray
        ``sqrt(2) erfcinv(2 p)``, shaped like `p`. It is inf at 0 and -inf at 1.

    References
    ----------
    .. [1] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 2.

    Examples
    --------
    >>> from fastinfer.theory import q_inverse
    >>> print(f"{q_inverse(1e-6):.4f}")
    4.7534
    """
    return 0.0 - special.ndtri(_probability(p, "p"))  # unlike a negation, never -0.0


def detection_probability(pfa: ArrayLike, *, snr_db: ArrayLike) -> Any:
    """Return the Neyman-Pearson detection probability of a known signal in Gaussian noise.

    ``Pd = Q(Q^-1(pfa) - S / sigma)``, for a signal of norm S in noise of deviation sigma.

    Parameters
    ----------
    pfa : array_like
        The probability of a false alarm, from 0 to 1.
    snr_db : array_like
        S^2 / sigma^2 in decibels. It broadcasts against `pfa`.

    Returns
    -------
    float or ndarray
        The probability of detection.

    References
    ----------
    .. [1] S. M. Kay, *Fundamentals of Statistical Signal Processing: Detection Theory*, 1998.

    Examples
    --------
    >>> import numpy as np
    >>> from fastinfer.theory import detection_probability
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
    amplitude = np.exp(np.minimum(decibels, _MAX_SNR_DB) * _NEPERS_PER_DECIBEL)
    return special.ndtr(amplitude - threshold)


def _probability(value: ArrayLike, name: str) -> Array:
    values = _checks.array(value, name, dtype=np.float64, scan=False)
    in_range = (values >= 0) & (values <= 1)
    if not in_range.all():
        _checks.finite(values, name, allow_inf=True)
        raise ValueError(f"{name} must be from 0 to 1, not {values[~in_range][0]}")
    return values

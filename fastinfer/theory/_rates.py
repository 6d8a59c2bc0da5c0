"""Exact error rates and bounds: the public calls."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from fastinfer._checks import Array
from fastinfer._fading import MIMO, Nakagami, Rician, gain_law
from fastinfer._results import Result
from fastinfer.constellations import Constellation
from fastinfer.constellations import snr as _snr
from fastinfer.constellations.constellation import require_distinguishable
from fastinfer.constellations.geometry import EXACT_FIT_ERROR, geometry
from fastinfer.theory import _fading_average, _orthogonal, _planar, _union_bound


class ErrorRates(Result):
    """The result of `error_rates`, with one entry for each SNR.

    Attributes
    ----------
    ebn0_db, esn0_db : ndarray
        The SNR per bit and per symbol, in decibels.
    ser : ndarray
        The symbol error rate.
    ber : ndarray or None
        The bit error rate, or None where M is not a power of two.

    Examples
    --------
    >>> from fastinfer.constellations import pam
    >>> from fastinfer.theory import error_rates
    >>> rates = error_rates(pam(3), esn0_db=[0, 10])
    >>> rates.ser.shape, rates.ber
    ((2,), None)
    """

    ebn0_db: Array
    esn0_db: Array
    ser: Array
    ber: Array | None


class ErrorBounds(Result):
    """The result of `error_bounds`, with one entry for each SNR.

    Attributes
    ----------
    ebn0_db, esn0_db : ndarray
        The SNR per bit and per symbol, in decibels.
    lower, upper : ndarray
        Bounds on the symbol error rate.

    Examples
    --------
    >>> from fastinfer.constellations import qam
    >>> from fastinfer.theory import error_bounds
    >>> bounds = error_bounds(qam(16), ebn0_db=[0, 10])
    >>> bounds.lower < bounds.upper
    array([ True,  True])
    """

    ebn0_db: Array
    esn0_db: Array
    lower: Array
    upper: Array


def error_rates(
    c: Constellation,
    *,
    ebn0_db: ArrayLike | None = None,
    esn0_db: ArrayLike | None = None,
    channel: Rician | Nakagami | MIMO | None = None,
) -> ErrorRates:
    """Return the exact symbol and bit error rates of the MAP rule, over AWGN or flat fading.

    With P(j | i) the Gaussian measure of signal j's decision region when i is sent, and d_H the
    Hamming distance::

        SER = sum_i p_i sum_(j != i) P(j | i)
        BER = sum_i p_i sum_j P(j | i) d_H(i, j) / log2 M

    In fading these are averaged over the gain, which the receiver knows. The rates keep six digits
    down to 1e-100; in fading with unequal priors, they keep five.

    Parameters
    ----------
    c : Constellation
        Any signals that lie in a plane (so any two or three), with any priors and labels; or
        equally likely orthogonal, simplex or biorthogonal signals.
    ebn0_db, esn0_db : float or array_like
        The SNR per bit or per symbol, in decibels. Give exactly one.
    channel : Rayleigh, Rician, Nakagami or MIMO(1, r), optional
        A fading model of `fastinfer.montecarlo`; by default, none. Its `block` changes no rate.

    Returns
    -------
    ErrorRates
        `ser` and `ber` at each SNR.

    Raises
    ------
    ValueError
        If `c` or `channel` is of another kind. `fastinfer.montecarlo.simulate` takes those.

    References
    ----------
    .. [1] J. W. Craig, "A new, simple and exact result for calculating the probability of error
       for two-dimensional signal constellations", IEEE MILCOM, 1991.
    .. [2] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 4.

    Examples
    --------
    >>> from fastinfer.constellations import psk
    >>> from fastinfer.theory import error_rates
    >>> rates = error_rates(psk(8), ebn0_db=6)
    >>> print(f"{rates.ser[0]:.7f} {rates.ber[0]:.7f}")
    0.0614397 0.0204820
    """
    snr = _snr.resolve(c, ebn0_db, esn0_db)
    require_distinguishable(c)
    if channel is None:
        rates = _errors_per_symbol(c, snr.sigma)
    elif law := gain_law(channel):
        over_awgn = functools.partial(_errors_per_symbol, c)
        rates = _fading_average.average(c, law, snr.sigma, over_awgn)
    else:
        raise ValueError(
            "channel must be None, Rayleigh(), Rician(k), Nakagami(m) or MIMO(1, r) to have an "
            f"exact error rate, not {channel!r}; use montecarlo.simulate or montecarlo.sweep"
        )
    symbol_errors, bit_errors = rates.T
    ber = np.clip(bit_errors / c.bits_per_symbol, 0, 1) if c.bits_per_symbol else None
    return ErrorRates(snr.ebn0_db, snr.esn0_db, np.clip(symbol_errors, 0, 1), ber)


def _errors_per_symbol(c: Constellation, sigmas: Array) -> Array:
    """Return (symbol errors, bit errors) for each sigma, by the quickest method that fits `c`."""
    space = geometry(c)
    if space.rank > 2:
        rates = _orthogonal.rates(c, sigmas)
        if rates is None:
            raise ValueError(
                f"c has no exact error rate: it spans {space.rank} dimensions and is not an "
                "equally likely orthogonal, simplex or biorthogonal set; use montecarlo.simulate"
            )
        return rates
    if space.grid and space.grid.error < EXACT_FIT_ERROR:
        rates = _planar.grid_rates(space.grid, c.priors, sigmas)
        if rates is not None:
            return rates
    if space.ring and space.ring.error < EXACT_FIT_ERROR and c.equiprobable:
        return _planar.ring_rates(space.ring, sigmas)
    return _planar.polygon_rates(space.points, c.priors, np.arange(len(c)), sigmas)


def error_bounds(
    c: Constellation, *, ebn0_db: ArrayLike | None = None, esn0_db: ArrayLike | None = None
) -> ErrorBounds:
    """Return bounds on the symbol error rate of the MAP rule over AWGN.

    With sigma^2 = N0 / 2, and d the distance between signals i and j::

        P_ij = Q(d / (2 sigma) + (sigma / d) ln(p_i / p_j))    (the pairwise error probability)
        lower = sum_i p_i max_j P_ij
        upper = min(1, sum_i p_i sum_j P_ij)                   (the union bound)

    Parameters
    ----------
    c : Constellation
        Any signals, with any priors.
    ebn0_db, esn0_db : float or array_like
        The SNR per bit or per symbol, in decibels. Give exactly one.

    Returns
    -------
    ErrorBounds
        `lower` and `upper` at each SNR.

    References
    ----------
    .. [1] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 4.

    Examples
    --------
    >>> from fastinfer.constellations import psk
    >>> from fastinfer.theory import error_bounds
    >>> bounds = error_bounds(psk(8), ebn0_db=6)
    >>> print(f"{bounds.lower[0]:.4f} {bounds.upper[0]:.4f}")
    0.0307 0.0620
    """
    snr = _snr.resolve(c, ebn0_db, esn0_db)
    lower, upper = _union_bound.bounds(c, snr.sigma)
    return ErrorBounds(snr.ebn0_db, snr.esn0_db, lower, np.minimum(upper, 1))

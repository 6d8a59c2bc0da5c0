"""Exact error rates and bounds: the public calls."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer._checks import Array
from fastinfer._results import Result
from fastinfer.constellations import Constellation
from fastinfer.constellations import snr as _snr
from fastinfer.constellations.constellation import require_resolved
from fastinfer.constellations.geometry import EXACT_SHAPE, geometry
from fastinfer.theory import _orthogonal, _pairwise, _planar


class ErrorRates(Result):
    """Exact rates, one entry per SNR. `ber` is None where M is not a power of two."""

    ebn0_db: Array
    esn0_db: Array
    ser: Array
    ber: Array | None


class ErrorBounds(Result):
    """Bounds on the symbol error rate, one entry per SNR."""

    ebn0_db: Array
    esn0_db: Array
    lower: Array
    upper: Array


def error_rates(
    c: Constellation, *, ebn0_db: ArrayLike | None = None, esn0_db: ArrayLike | None = None
) -> ErrorRates:
    """Exact symbol and bit error rates of the MAP rule over AWGN, to six digits down to 1e-100.

    `c` may be any constellation that lies in a plane (so any two or three signals), with any
    priors and labels, or equally likely orthogonal, simplex or biorthogonal signals. Others raise
    ValueError; `fastinfer.montecarlo.simulate` takes them.

    >>> from fastinfer.constellations import psk
    >>> rates = error_rates(psk(8), ebn0_db=6)
    >>> print(f"{rates.ser[0]:.7f} {rates.ber[0]:.7f}")
    0.0614397 0.0204820
    """
    snr = _snr.resolve(c, ebn0_db, esn0_db)
    require_resolved(c)
    rates = _errors_per_symbol(c, snr.sigma)
    if rates is None:
        raise ValueError(
            f"c has no exact error rate: it spans {geometry(c).rank} dimensions and is not an "
            "equally likely orthogonal, simplex or biorthogonal set; use montecarlo.simulate"
        )
    ber = np.clip(rates[:, 1] / c.bits_per_symbol, 0, 1) if c.bits_per_symbol else None
    return ErrorRates(snr.ebn0_db, snr.esn0_db, np.clip(rates[:, 0], 0, 1), ber)


def _errors_per_symbol(c: Constellation, sigmas: Array) -> Array | None:
    shape = geometry(c)
    if shape.rank > 2:
        return _orthogonal.rates(c, sigmas)
    if shape.grid and shape.grid.error < EXACT_SHAPE:
        rates = _planar.on_grid(shape.grid, c.priors, sigmas)
        if rates is not None:
            return rates
    if shape.ring and shape.ring.error < EXACT_SHAPE and c.equiprobable:
        return _planar.on_ring(shape.ring, sigmas)
    return _planar.any_points(shape.points, c.priors, np.arange(len(c)), sigmas)


def error_bounds(
    c: Constellation, *, ebn0_db: ArrayLike | None = None, esn0_db: ArrayLike | None = None
) -> ErrorBounds:
    """Bounds on the MAP rule's symbol error rate over AWGN, for any constellation.

    Rival j beats signal i with probability P_ij = Q(d / (2 sigma) + (sigma / d) ln(p_i / p_j)).
    `lower` is sum_i p_i max_j P_ij; `upper` is the union bound sum_i p_i sum_j P_ij, or 1 if less.

    >>> from fastinfer.constellations import psk
    >>> bounds = error_bounds(psk(8), ebn0_db=6)
    >>> print(f"{bounds.lower[0]:.4f} {bounds.upper[0]:.4f}")
    0.0307 0.0620
    """
    snr = _snr.resolve(c, ebn0_db, esn0_db)
    lower, upper = _pairwise.bounds(c, snr.sigma)
    return ErrorBounds(snr.ebn0_db, snr.esn0_db, lower, np.minimum(upper, 1))

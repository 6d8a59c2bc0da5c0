"""The FIR Wiener filter, from correlations or from signals."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.estimation import toeplitz
from fastinfer._numerics.covariance import EPS, Covariance, double, like, rounding
from fastinfer._results import Result
from fastinfer.estimation._correlation import correlation_sums

MAX_TAPS = 1 << 17
_MOST_DENSE_TAPS = 2048
_LEVINSON_WORK = 1 << 24  # multiply-adds between two looks at Ctrl-C
_SAFE_ENERGIES = 1e-250, 1e250


class WienerFilter(Result):
    """``scipy.signal.lfilter(weights, 1, x)`` estimates d with the mean squared error `mse`."""

    weights: Array
    mse: float | None


def wiener(
    autocorrelation: ArrayLike, crosscorrelation: ArrayLike, *, power: float | None = None
) -> WienerFilter:
    """Return the FIR filter y[n] = sum_l w[l] x[n-l] that minimises E|d - y|^2.

    With r[k] = E[x[n] conj(x[n-k])] and p[k] = E[d[n] conj(x[n-k])] for k from 0 to taps - 1,
    the weights solve R w = p, where R[k, l] = r[k - l]. If R is singular they are the least such
    weights. The error is `power` - p' w, with `power` = E|d|^2; without that it is None.

    >>> w = wiener([1, 0.5], [0.5, 0.25], power=1)
    >>> w.weights.round(12), w.mse
    (array([0.5, 0. ]), 0.75)
    """
    r = _checks.array(autocorrelation, "autocorrelation", ndim=1, allow_complex=True, scan=False)
    p = _checks.array(crosscorrelation, "crosscorrelation", ndim=1, allow_complex=True, scan=False)
    if not 0 < len(r) == len(p) <= MAX_TAPS:
        _checks.same_length(autocorrelation=r, crosscorrelation=p)
        _checks.integer(len(r), "the length of autocorrelation", 1, MAX_TAPS)
    if power is not None:
        power = _checks.number(power, "power", at_least=0)
    precision, eps = np.promote_types(r.dtype, p.dtype), rounding(r, p)
    if precision.char != "d" or r.dtype != p.dtype:
        r, p = double(r.astype(precision)), double(p.astype(precision))
    # The recursion succeeds only on finite numbers and a positive definite matrix.
    weights = _levinson(r, p, 0.0, _limit(eps))
    if weights is None or r.item(0).imag:
        _checks.finite(r, "autocorrelation")
        _checks.finite(p, "crosscorrelation")
        if np.abs(r).max() > r[0].real * (1 + math.sqrt(eps)):
            raise ValueError(
                "autocorrelation is not positive semidefinite: it must start at lag 0, with a "
                f"real value that no other exceeds in size, not {r[0]:g}"
            )
    if weights is None:
        weights = _solve_singular(r, p, eps, trusted=False)
    if power is None:
        return WienerFilter(like(weights, precision), None)
    explained = float(np.vdot(p, weights).real)
    if explained - power > math.sqrt(eps) * (power + np.abs(p) @ np.abs(weights)):
        raise ValueError(
            f"power must be at least {explained:.9g}, the part of d that x explains, not {power:g}"
        )
    return WienerFilter(like(weights, precision), max(power - explained, 0.0))


def wiener_from_data(x: ArrayLike, d: ArrayLike, taps: int) -> WienerFilter:
    """Return the `wiener` filter for the sample correlations of the input x and the target d.

    Each correlation is a sum over the N samples, with zeros outside them, divided by N. So the
    weights minimise the energy of d - convolve(w, x) with d padded by zeros, and `mse` is that
    energy over N. Means are not removed.

    >>> wiener_from_data([1, 2, 0], [1, 1, -2], 2).weights.round(12)
    array([ 1., -1.])
    """
    x = _checks.array(x, "x", ndim=1, allow_complex=True, scan=False)
    d = _checks.array(d, "d", ndim=1, allow_complex=True, scan=False)
    _checks.same_length(x=x, d=d)
    taps = _checks.integer(taps, "taps", 1, MAX_TAPS)
    if taps > len(x):
        raise ValueError(f"taps must be at most the length of x, {len(x)}, not {taps}")
    x_unit = d_unit = 1.0
    r, p, energy = correlation_sums(x, d, taps)
    low, high = _SAFE_ENERGIES
    if not (low < r[0].real < high and low < energy < high):
        _checks.finite(x, "x")
        _checks.finite(d, "d")
        x_unit, d_unit = (float(np.abs(signal).max()) or 1.0 for signal in (x, d))
        r, p, energy = correlation_sums(x / x_unit, d / d_unit, taps)
    weights = _levinson(r, p, 0.0, _limit(EPS))
    if weights is None:
        weights = _solve_singular(r, p, EPS, trusted=True)
    mse = max(float(energy - np.vdot(p, weights).real), 0.0) / len(x) * d_unit * d_unit
    return WienerFilter(like(weights * (d_unit / x_unit), np.promote_types(x.dtype, d.dtype)), mse)


def _limit(eps: float) -> float:
    """Return the trace of the inverse beyond which a matrix counts as singular."""
    return float(eps**-0.8)


def _solve_singular(r: Array, p: Array, eps: float, *, trusted: bool) -> Array:
    """Solve the Toeplitz system; unless it is `trusted`, check that it has a solution."""
    if r[0].real > 0:
        if len(r) > _MOST_DENSE_TAPS:
            return _solve_long_singular(r, p, eps ** (1 / 3))
        from scipy.linalg import toeplitz as toeplitz_matrix

        matrix = Covariance(toeplitz_matrix(r), "the Toeplitz matrix of autocorrelation", eps)
        if trusted or not matrix.outside(p[:, None], np.abs(p).max())[0]:
            return matrix.solve(p[:, None])[:, 0]
    elif not p.any():
        return np.zeros_like(p)
    raise ValueError("crosscorrelation has a part along which autocorrelation gives x no power")


def _solve_long_singular(r: Array, p: Array, loading: float) -> Array:
    """Make a matrix too large to factor regular by a trace of white noise; refine that away."""
    from scipy.linalg import matmul_toeplitz

    weights = np.zeros_like(p)
    for _ in range(3):
        step = _levinson(r, p - matmul_toeplitz(r, weights), loading, math.inf)
        if step is None:
            raise ValueError("autocorrelation is not positive semidefinite")
        weights = weights + step
    return weights


def _levinson(r: Array, p: Array, loading: float, limit: float) -> Array | None:
    """Solve (R + loading r[0] I) w = p, or return None if that matrix is nearly singular."""
    if not 0 < r.item(0).real < math.inf:
        return None
    taps, kernel = len(r), toeplitz.levinson(r.dtype)
    work, orders = np.zeros((5, taps + 1), r.dtype), _LEVINSON_WORK // taps
    for start in range(0, taps, orders):
        if not kernel(r, p, work, start, min(start + orders, taps), loading, limit):
            return None
    return work[0, :taps].copy()

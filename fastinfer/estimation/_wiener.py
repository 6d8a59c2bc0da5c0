"""The FIR Wiener filter, from correlations or from signals."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.estimation import toeplitz
from fastinfer._numerics.covariance import Covariance
from fastinfer._numerics.precision import as_double, in_precision_of, machine_epsilon
from fastinfer._results import Result
from fastinfer.estimation._correlation import correlation_sums
from fastinfer.estimation._least_squares_filter import least_squares_filter

MAX_TAPS = 1 << 17
_MAX_DENSE_TAPS = 2048  # a singular matrix up to this size is factored, in cubic time
_REFINEMENTS = 3  # for a larger one: each removes more of the bias, and lets in more rounding
_LEVINSON_WORK = 1 << 24  # multiply-adds between two checks for Ctrl-C
_MIN_ENERGY, _MAX_ENERGY = 1e-250, 1e250  # outside, products may underflow or overflow


class WienerFilter(Result):
    """An FIR Wiener filter, as `wiener` and `wiener_from_data` return it.

    Attributes
    ----------
    weights : ndarray, shape (taps,)
        ``scipy.signal.lfilter(weights, 1, x)`` is the estimate of the target d.
    mse : float or None
        The mean squared error of that estimate, or None if the power of d is not known.

    Examples
    --------
    >>> from fastinfer.estimation import wiener
    >>> w = wiener([2, 0], [1, 0.5], power=1)
    >>> w.weights, w.mse
    (array([0.5 , 0.25]), 0.375)
    """

    weights: Array
    mse: float | None


def wiener(
    autocorrelation: ArrayLike, crosscorrelation: ArrayLike, *, power: float | None = None
) -> WienerFilter:
    """Return the FIR filter y[n] = sum_l w[l] x[n-l] that minimises E|d - y|^2.

    The weights solve the Wiener-Hopf equations R w = p, where R[k, l] = r[k - l], by Levinson's
    recursion. If R is singular they are the solution of least norm.

    Parameters
    ----------
    autocorrelation : array_like, shape (taps,)
        r[k] = E[x[n] conj(x[n-k])], from lag 0.
    crosscorrelation : array_like, shape (taps,)
        p[k] = E[d[n] conj(x[n-k])], from lag 0.
    power : float, optional
        E|d|^2.

    Returns
    -------
    WienerFilter
        Its `mse` is `power` - p'w, or None without `power`.

    References
    ----------
    Haykin, "Adaptive Filter Theory", 4th ed., 2002, chapters 2 and 3.

    Examples
    --------
    >>> from fastinfer.estimation import wiener
    >>> w = wiener([1, 0.5], [0.5, 0.25], power=1)
    >>> w.weights.round(12), w.mse
    (array([0.5, 0. ]), 0.75)
    """
    r = _checks.array(autocorrelation, "autocorrelation", ndim=1, allow_complex=True)
    p = _checks.array(crosscorrelation, "crosscorrelation", ndim=1, allow_complex=True)
    _checks.same_length(autocorrelation=r, crosscorrelation=p)
    _checks.integer(len(r), "the length of autocorrelation", 1, MAX_TAPS)
    if power is not None:
        power = _checks.number(power, "power", at_least=0)
    dtype, eps = np.promote_types(r.dtype, p.dtype), machine_epsilon(r, p)
    r, p = as_double(r.astype(dtype)), as_double(p.astype(dtype))
    if np.abs(r).max() > r[0].real * (1 + math.sqrt(eps)):
        raise ValueError(
            "autocorrelation is not positive semidefinite: it must start at lag 0, with a "
            f"real value that no other exceeds in size, not {r[0]:g}"
        )
    weights = _solve_toeplitz(r, p, eps)
    if power is None:
        return WienerFilter(in_precision_of(weights, dtype), None)
    explained = float(np.vdot(p, weights).real)
    if explained - power > math.sqrt(eps) * (power + np.abs(p) @ np.abs(weights)):
        raise ValueError(
            f"power must be at least {explained:.9g}, the part of d that x explains, not {power:g}"
        )
    return WienerFilter(in_precision_of(weights, dtype), max(power - explained, 0.0))


def wiener_from_data(x: ArrayLike, d: ArrayLike, taps: int) -> WienerFilter:
    """Return the FIR filter that minimises the energy of d - lfilter(w, 1, x).

    This is exact least squares on the given samples, with x taken as zero before its start. Means
    are not removed. The time is that of two correlations, plus a multiple of `taps` squared.

    Parameters
    ----------
    x, d : array_like, shape (N,)
        The input and the target.
    taps : int
        The length of the filter, at most N.

    Returns
    -------
    WienerFilter
        `mse` is the least energy over N. A weight that no sample of x reaches is zero.

    References
    ----------
    Morf, Dickinson, Kailath and Vieira, "Efficient solution of covariance equations for linear
    prediction", IEEE Transactions on Acoustics, Speech, and Signal Processing 25(5), 1977.

    Examples
    --------
    >>> from fastinfer.estimation import wiener_from_data
    >>> wiener_from_data([1, 2, 0], [1, 1, -2], 2).weights.round(12)
    array([ 1., -1.])
    """
    x = _checks.array(x, "x", ndim=1, allow_complex=True, scan=False)
    d = _checks.array(d, "d", ndim=1, allow_complex=True, scan=False)
    _checks.same_length(x=x, d=d)
    taps = _checks.integer(taps, "taps", 1, MAX_TAPS)
    if taps > len(x):
        raise ValueError(f"taps must be at most the length of x, {len(x)}, not {taps}")
    dtype, x_scale, d_scale = np.promote_types(x.dtype, d.dtype), 1.0, 1.0
    r, p, energy = correlation_sums(x, d, taps)
    if not (_MIN_ENERGY < r[0].real < _MAX_ENERGY and _MIN_ENERGY < energy < _MAX_ENERGY):
        _checks.finite(x, "x")
        _checks.finite(d, "d")
        x_scale, d_scale = (float(np.abs(signal).max()) or 1.0 for signal in (x, d))
        x, d = as_double(x) / x_scale, as_double(d) / d_scale
        r, p, energy = correlation_sums(x, d, taps)
    weights, error_energy = least_squares_filter(x, d, r, p, energy)
    mse = error_energy / len(x) * d_scale * d_scale
    return WienerFilter(in_precision_of(weights * (d_scale / x_scale), dtype), mse)


def _solve_toeplitz(r: Array, p: Array, eps: float) -> Array:
    """Solve R w = p, where `eps` is the relative rounding error in r."""
    # tr(R^-1) bounds the norm of the inverse. Up to this, a fifth of the digits are sure to remain.
    weights = _levinson(r, p, loading=0.0, max_inverse_trace=eps**-0.8)
    if weights is not None:
        return weights
    if r[0].real > 0:
        if len(r) > _MAX_DENSE_TAPS:
            return _solve_long_singular(r, p, loading=eps ** (1 / 3))
        from scipy.linalg import toeplitz as toeplitz_matrix

        matrix = Covariance(toeplitz_matrix(r), "the Toeplitz matrix of autocorrelation", eps)
        if not matrix.outside_range(p[:, None], np.abs(p).max())[0]:
            return matrix.solve(p[:, None])[:, 0]
    elif not p.any():
        return np.zeros_like(p)
    raise ValueError("crosscorrelation has a part along which autocorrelation gives x no power")


def _solve_long_singular(r: Array, p: Array, loading: float) -> Array:
    """Solve by iterated Tikhonov regularisation: diagonal loading, then iterative refinement."""
    from scipy.linalg import matmul_toeplitz

    weights = np.zeros_like(p)
    for _ in range(_REFINEMENTS):
        step = _levinson(r, p - matmul_toeplitz(r, weights), loading, math.inf)
        if step is None:
            raise ValueError("autocorrelation is not positive semidefinite")
        weights = weights + step
    return weights


def _levinson(r: Array, p: Array, loading: float, max_inverse_trace: float) -> Array | None:
    """Solve (R + loading r[0] I) w = p, or return None if that matrix is nearly singular."""
    if not 0 < r[0].real < math.inf:
        return None
    taps, kernel = len(r), toeplitz.levinson(r.dtype)
    state = np.zeros((toeplitz.LEVINSON_ROWS, taps + 1), r.dtype)
    for orders in _parallel.spans(taps, _LEVINSON_WORK // taps):
        if not kernel(r, p, state, orders.start, orders.stop, loading, max_inverse_trace):
            return None
    return state[toeplitz.WEIGHTS, :taps].copy()

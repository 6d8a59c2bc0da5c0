"""The FIR filter that minimises |d - lfilter(w, 1, x)|^2."""

import math

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.estimation import prewindowed
from fastinfer._numerics.covariance import EPS
from fastinfer.estimation._correlation import correlation_sums

_WORK = 1 << 23  # taps times orders between two checks for Ctrl-C
_WELL_CONDITIONED = 1e8  # up to this r[0] tr(A^-1), the normal equations keep half of the digits
_SOLVABLE = 1e14  # and up to this they still make a good preconditioner
_MAX_REFINEMENTS = 30
_TOLERANCE = 1e-4  # a step that lowers the error by less than this share of it is the last
_MAX_DIRECT_TAPS = 128  # beyond, convolving by FFT is quicker
_FILTER_SPAN = 1 << 17  # samples between two checks for Ctrl-C


def least_squares_filter(
    x: Array, d: Array, r: Array, p: Array, energy: float
) -> tuple[Array, float]:
    """Return the weights and the energy of their error, given the `correlation_sums`."""
    if not r[0].real:
        return np.zeros_like(p), energy
    equations = _NormalEquations(x, r)
    weights, condition = equations.solve(p)
    if condition < _WELL_CONDITIONED:
        return weights, max(float(energy - np.vdot(p, weights).real), 0.0)
    while not condition < _SOLVABLE:
        equations.raise_loading()
        weights, condition = equations.solve(p)
    return _refine(x.astype(r.dtype, copy=False), d, weights, equations, energy)


class _NormalEquations:
    """A + loading r[0] I, where A = X' X and X w = lfilter(w, 1, x)."""

    def __init__(self, x: Array, r: Array) -> None:
        self._power, self._loading = r[0].real, 0.0
        self._column = r / self._power
        self._tail = x[::-1][: len(r)].astype(r.dtype).conj() / math.sqrt(self._power)

    def raise_loading(self) -> None:
        self._loading = 10 * self._loading or 2 * len(self._column) / _SOLVABLE
        self._column[0] = 1 + self._loading

    def solve(self, p: Array) -> tuple[Array, float]:
        """Return the solution and r[0] times the inverse's trace, which bounds its norm."""
        taps, kernel, p = len(p), prewindowed.solver(p.dtype), p / self._power
        state = np.zeros((prewindowed.ROWS, taps + prewindowed.SCALARS), p.dtype)
        for orders in _parallel.spans(taps, _WORK // taps):
            trace = kernel(self._column, self._tail, p, state, orders.start, orders.stop)
            if not trace < _SOLVABLE:
                break
        return state[prewindowed.WEIGHTS, :taps].copy(), trace


def _refine(
    x: Array, d: Array, weights: Array, equations: _NormalEquations, energy: float
) -> tuple[Array, float]:
    """Run preconditioned conjugate gradients on the signals themselves (CGLS).

    Forming A squares the condition number. Residuals taken from the data win those digits back
    (Bjorck, "Numerical Methods for Least Squares Problems", 1996, sections 2.9 and 7.4).
    """
    residual = d - _filtered(weights, x)
    error = np.vdot(residual, residual).real
    direction, last_gain = np.zeros_like(weights), math.inf
    for _ in range(_MAX_REFINEMENTS):
        gradient = correlation_sums(x, residual, len(weights))[1]
        step = equations.solve(gradient)[0]
        gain = float(np.vdot(gradient, step).real)
        if not gain > _TOLERANCE * error + EPS**2 * energy:
            return weights + step, max(float(error) - gain, 0.0)
        direction, last_gain = step + gain / last_gain * direction, gain
        change = _filtered(direction, x)
        length = np.vdot(change, residual).real / np.vdot(change, change).real
        weights = weights + length * direction
        residual -= length * change
        error = np.vdot(residual, residual).real
    return weights, float(error)


def _filtered(weights: Array, x: Array) -> Array:
    """Return lfilter(weights, 1, x)."""
    from scipy.signal import oaconvolve

    convolve = np.convolve if len(weights) <= _MAX_DIRECT_TAPS else oaconvolve
    y = np.empty_like(x)
    for span in _parallel.spans(len(x), max(_FILTER_SPAN, 4 * len(weights))):
        history = min(span.start, len(weights) - 1)
        full = convolve(x[span.start - history : span.stop], weights)
        y[span] = full[history : history + span.stop - span.start]
    return y

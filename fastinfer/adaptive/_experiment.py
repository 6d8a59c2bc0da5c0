"""A system-identification experiment, and what theory says of it."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.adaptive import theory
from fastinfer.adaptive._filters import LMS
from fastinfer.estimation import wiener

MAX_TAPS = 1 << 13  # of the filter and of the system
MAX_COLORING = 1 << 10
MAX_CHANGES = 1 << 24  # rows of the system x taps
MAX_CHANGING_TAPS = 1 << 9
MAX_SETTLING = 1 << 20
MAX_COLORED_PREDICTION = 1 << 10  # taps; past this the eigenvectors cost more than the ensemble
_SETTLED = 1e-9


class Experiment:
    """White or coloured Gaussian input through FIR taps, plus white Gaussian noise.

    `system` has a row for each equal share of the samples; `optimum` and `floor` hold the Wiener
    filter of `taps` taps for each row.
    """

    def __init__(
        self, system: ArrayLike, coloring: Any, snr_db: float, taps: int, samples: int
    ) -> None:
        given = _checks.array(system, "system", ndim=(1, 2), allow_complex=True)
        self.changing, self.system, self.samples = given.ndim == 2, np.atleast_2d(given), samples
        most = MAX_CHANGING_TAPS if self.changing else MAX_TAPS
        length = _checks.integer(self.system.shape[1], "the length of system", 1, most)
        _checks.integer(len(self.system), "the number of rows of system", 1, samples)
        _checks.integer(taps, "the filter's taps", 1, MAX_TAPS)
        size = len(self.system) * max(taps, length)
        _checks.integer(size, "the rows of system x taps", 1, MAX_CHANGES)
        snr_db = _checks.number(snr_db, "snr_db", at_least=-100, at_most=300)
        self.coloring = None if coloring is None else _as_coloring(coloring)
        impulse = np.ones(1) if self.coloring is None else _impulse_response(*self.coloring)
        self.settling = len(impulse) - 1
        self.correlation = _autocorrelation(impulse, max(taps, length))

        h = self.system.astype(np.promote_types(given.dtype, np.float64))
        # Row k is the correlation of x with the system's tap k alone: r[lag - k].
        two_sided = np.concatenate([self.correlation[:0:-1], self.correlation])
        windows = np.lib.stride_tricks.sliding_window_view(two_sided, len(self.correlation))
        by_tap = windows[::-1][:length]
        with np.errstate(over="ignore", invalid="ignore"):
            cross = h @ by_tap.copy() if self.changing else np.einsum("nk,kl->nl", h, by_tap)
            powers = (cross[:, :length] * h.conj()).sum(axis=1).real
        self.power = float(powers @ (self.durations() / samples))
        bound = 1e24 if np.finfo(given.dtype).bits == 32 else 1e200
        if not 1 / bound < self.power < bound:
            allowed = f"between {1 / bound:g} and {bound:g}"
            raise ValueError(f"the output power of system must be {allowed}, not {self.power:g}")
        self.noise = self.power * 10 ** (-snr_db / 10)
        r = self.correlation[:taps]
        if self.changing:  # the Wiener filter is linear in the system
            self.optimum = h @ np.array([wiener(r, p[:taps]).weights for p in by_tap])
            missed = np.maximum(powers - (cross[:, :taps].conj() * self.optimum).sum(1).real, 0)
        else:
            best = wiener(r, cross[0, :taps], power=powers[0])
            self.optimum, missed = best.weights[None], np.array([best.mse])
        self.floor = self.noise + missed

    def durations(self) -> Array:
        """Return the number of samples for which each row of the system holds."""
        rows = len(self.system)
        return np.diff(-(-np.arange(rows + 1) * self.samples // rows))

    def mmse(self) -> float | Array:
        return np.repeat(self.floor, self.durations()) if self.changing else float(self.floor[0])

    def predict(self, f: LMS, is_complex: bool) -> Array | None:
        """Return the learning curve that independence theory gives for `f`, where it gives one."""
        if f.sign is not None or (self.coloring is not None and f.taps > MAX_COLORED_PREDICTION):
            return None
        optimum, eigenvalues = self.optimum, np.ones(f.taps)
        mean = np.zeros(f.taps) if f._start is None else f._start.ravel()
        if self.coloring is not None:
            lags = np.arange(f.taps)
            eigenvalues, vectors = np.linalg.eigh(self.correlation[abs(lags - lags[:, None])])
            optimum, mean = optimum @ vectors, mean @ vectors
        kind, parts = (complex, 2) if is_complex else (float, 1)
        table = np.zeros((3 + len(optimum), -(-f.taps // 8) * 8 * parts))
        modes, optima = table[:3], table[3:]
        modes[theory.EIGENVALUE, : f.taps * parts] = np.maximum(eigenvalues, 0).repeat(parts)
        modes.view(kind)[theory.MEAN, : f.taps], optima.view(kind)[:, : f.taps] = mean, optimum
        rows = np.arange(0, self.samples, f.block) * len(self.system) // self.samples
        numbers, mse = np.array([f.step, 1 - f.leakage, f.block, parts]), np.empty(len(rows))
        for span in _parallel.spans(len(rows), 1 + (1 << 22) // f.taps):
            theory.theory_kernel()(modes, optima, self.floor, rows[span], numbers, mse[span])
        mse[np.isnan(mse)] = np.inf
        return mse if f.block == 1 else mse[np.arange(self.samples) // f.block]


def _as_coloring(coloring: Any) -> Array:
    """Return (b, a) as two rows of one length, with a[0] = 1."""
    if not hasattr(coloring, "__len__") or len(coloring) != 2:
        raise TypeError(f"coloring must be a pair (b, a), not {coloring!r:.60}")
    b, a = (
        np.atleast_1d(_checks.array(part, f"coloring's {name}", ndim=(0, 1), dtype=np.float64))
        for name, part in zip("ba", coloring, strict=True)
    )
    if not b.any() or not a[:1].any():
        raise ValueError(f"coloring must have b and a[0] that are not zero, not {coloring!r:.60}")
    length = _checks.integer(max(len(b), len(a)), "the length of coloring", 1, MAX_COLORING)
    return np.array([np.pad(part / a[0], (0, length - len(part))) for part in (b, a)])


def _impulse_response(b: Array, a: Array) -> Array:
    """Return the colouring's response up to where it has died away."""
    from scipy.signal import lfilter

    b, a = np.trim_zeros(b, "b"), np.trim_zeros(a, "b")
    length = 4 * max(len(b), len(a))
    while length <= 2 * MAX_SETTLING:
        response = np.asarray(lfilter(b, a, np.eye(1, length)[0]))
        peak = abs(response).max()
        if not 1e-12 < peak < 1e12:
            break
        if abs(response[length // 2 :]).max() < _SETTLED * peak:
            return response[: np.flatnonzero(abs(response) >= _SETTLED * peak)[-1] + 1]
        length *= 2
    raise ValueError(
        f"coloring must be a stable filter that settles within {MAX_SETTLING} samples, with a gain "
        f"between 1e-12 and 1e12, not b={b!r:.60}, a={a!r:.60}"
    )


def _autocorrelation(impulse: Array, lags: int) -> Array:
    if len(impulse) == 1:
        return np.asarray(np.eye(1, lags)[0] * impulse**2)
    size = 1 << math.ceil(math.log2(len(impulse) + lags))
    return np.fft.irfft(abs(np.fft.rfft(impulse, size)) ** 2, size)[:lags]

"""A system-identification experiment, and what theory says of it."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.adaptive import lms_theory
from fastinfer.adaptive._filters.lms import LMS
from fastinfer.estimation import wiener

MAX_TAPS = 1 << 13  # of the filter and of the system
MAX_COLORING = 1 << 10
MAX_CHANGES = 1 << 24  # rows of the system x taps
MAX_CHANGING_TAPS = 1 << 9
MAX_SETTLING = 1 << 20
MAX_COLORED_PREDICTION = 1 << 10  # taps; past this the eigenvectors cost more than the ensemble
_SETTLED = 1e-9  # of the peak of an impulse response
_SLICE_PRODUCTS = 1 << 22  # between looks at Ctrl-C


class Identification:
    """White or coloured Gaussian input through FIR taps, plus white Gaussian noise.

    `system` has a row for each equal share of the samples. For each row, `wiener_weights` and
    `wiener_mse` describe the Wiener filter of `taps` taps. `correlation` is that of x, from lag 0
    on, and `settling` is the number of samples that the colouring takes to die away.
    """

    def __init__(
        self, system: ArrayLike, coloring: Any, snr_db: float, taps: int, samples: int
    ) -> None:
        given = _checks.array(system, "system", ndim=(1, 2), allow_complex=True)
        self.changing = given.ndim == 2
        self.system = np.atleast_2d(given)
        self.samples = samples
        max_length = MAX_CHANGING_TAPS if self.changing else MAX_TAPS
        length = _checks.integer(self.system.shape[1], "the length of system", 1, max_length)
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
        # E[d[n] conj(x[n - lag])] is the sum over k of h[k] r[lag - k]; row k holds r[lag - k].
        two_sided = np.concatenate([self.correlation[:0:-1], self.correlation])
        windows = np.lib.stride_tricks.sliding_window_view(two_sided, len(self.correlation))
        shifted_correlations = windows[::-1][:length]
        with np.errstate(over="ignore", invalid="ignore"):
            cross = (
                h @ shifted_correlations.copy()
                if self.changing
                else np.einsum("nk,kl->nl", h, shifted_correlations)
            )
            powers = (cross[:, :length] * h.conj()).sum(axis=1).real
        self.output_power = float(powers @ (self.durations() / samples))
        bound = 1e24 if np.finfo(given.dtype).bits == 32 else 1e200
        if not 1 / bound < self.output_power < bound:
            allowed = f"between {1 / bound:g} and {bound:g}"
            raise ValueError(
                f"the output power of system must be {allowed}, not {self.output_power:g}"
            )
        self.noise_power = self.output_power * 10 ** (-snr_db / 10)
        r = self.correlation[:taps]
        if self.changing:  # the Wiener filter is linear in the system
            self.wiener_weights = h @ np.array(
                [wiener(r, p[:taps]).weights for p in shifted_correlations]
            )
            explained = (cross[:, :taps].conj() * self.wiener_weights).sum(axis=1).real
            unmodelled = np.maximum(powers - explained, 0)
        else:
            best = wiener(r, cross[0, :taps], power=powers[0])
            self.wiener_weights = best.weights[None]
            unmodelled = np.array([best.mse])
        self.wiener_mse = self.noise_power + unmodelled

    def durations(self) -> Array:
        """Return the number of samples for which each row of the system holds."""
        rows = len(self.system)
        first_samples = (np.arange(rows + 1) * self.samples + rows - 1) // rows
        return np.diff(first_samples)

    def mmse(self) -> float | Array:
        return (
            np.repeat(self.wiener_mse, self.durations())
            if self.changing
            else float(self.wiener_mse[0])
        )

    def predict(self, f: LMS, is_complex: bool) -> Array | None:
        """Return the learning curve that independence theory gives for `f`, where it gives one."""
        if f.sign is not None or (self.coloring is not None and f.taps > MAX_COLORED_PREDICTION):
            return None
        optima = self.wiener_weights
        start = np.zeros(f.taps) if f._start_weights is None else f._start_weights.ravel()
        eigenvalues = np.ones(f.taps)
        if self.coloring is not None:
            lags = np.arange(f.taps)
            eigenvalues, eigenvectors = np.linalg.eigh(self.correlation[abs(lags - lags[:, None])])
            optima, start = optima @ eigenvectors, start @ eigenvectors

        # The kernel takes real columns, padded to whole vectors of eight.
        dtype, parts = (complex, 2) if is_complex else (float, 1)
        columns = math.ceil(f.taps / 8) * 8 * parts
        modes, padded_optima = np.zeros((3, columns)), np.zeros((len(optima), columns))
        modes[lms_theory.EIGENVALUE, : f.taps * parts] = np.maximum(eigenvalues, 0).repeat(parts)
        modes.view(dtype)[lms_theory.MEAN, : f.taps] = start
        padded_optima.view(dtype)[:, : f.taps] = optima

        system_indices = np.arange(0, self.samples, f.block) * len(self.system) // self.samples
        mse = np.empty(len(system_indices))
        kernel = lms_theory.theory_kernel()
        settings = f.step, 1 - f.leakage, float(f.block), float(parts)
        for span in _parallel.spans(len(mse), 1 + _SLICE_PRODUCTS // f.taps):
            kernel(
                modes, padded_optima, self.wiener_mse, system_indices[span], *settings, mse[span]
            )
        mse[np.isnan(mse)] = np.inf
        return mse[np.arange(self.samples) // f.block]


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
    """Return the autocorrelation of unit white noise through `impulse`, from lag 0 on."""
    if len(impulse) == 1:  # white, with exact zeros
        return np.asarray(np.eye(1, lags)[0] * impulse**2)
    size = 1 << math.ceil(math.log2(len(impulse) + lags))
    return np.fft.irfft(abs(np.fft.rfft(impulse, size)) ** 2, size)[:lags]

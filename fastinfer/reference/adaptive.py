"""The adaptive filters as textbooks write them. Each returns (y, e, final weights).

`x` is (N,) or (N, inputs); the weights are (taps,) or (taps, inputs), newest tap first.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Run: TypeAlias = tuple[Array, Array, Array]


def lms(
    x: Array,
    d: Array,
    taps: int,
    step: float,
    *,
    leakage: float = 0.0,
    sign: str | None = None,
    block: int = 1,
    weights: Array | None = None,
    adapt: Array | None = None,
) -> Run:
    """LMS: w <- (1 - leakage) w + step e conj(v), with the mean gradient of each block."""
    x, w, y, flags = _start(x, d, taps, weights, adapt)
    windows = _windows(x, taps)
    directions = _windows((_sign(x) if sign in ("data", "both") else x).conj(), taps)
    signs_error, changes = sign in ("error", "both"), []
    for n, (v, direction, desired) in enumerate(zip(windows, directions, d.tolist(), strict=True)):
        y[n] = output = w.dot(v)
        if flags[n]:
            e = _sign(desired - output) if signs_error else desired - output
            changes.append(step / block * e * direction)
        if len(changes) == block:
            if leakage:
                w *= 1 - leakage
            while changes:
                w += changes.pop()
    return y, d - y, w.reshape(taps, *x.shape[1:])


def nlms(
    x: Array,
    d: Array,
    taps: int,
    step: float = 0.5,
    *,
    eps: float | None = None,
    leakage: float = 0.0,
    weights: Array | None = None,
    adapt: Array | None = None,
) -> Run:
    """Normalised LMS: w <- (1 - leakage) w + step e conj(v) / (eps + |v|^2).

    Without `eps`, that follows the signals' levels, and w is cleared if its output runs away.
    """
    x, w, y, flags = _start(x, d, taps, weights, adapt)
    windows, directions = _windows(x, taps), _windows(x.conj(), taps)
    energies = np.vecdot(windows, windows).real.astype(float)
    if eps is None:
        regularisers, d_peaks = _follow_levels(energies, abs(d).astype(float) ** 2, taps)
        ceilings = (16 * (d_peaks + np.vdot(w, w).real * energies)).tolist()
    norms = energies + (regularisers if eps is None else eps)
    gains = (step / np.where(norms, norms, np.inf)).tolist()
    for n, (v, direction, desired) in enumerate(zip(windows, directions, d.tolist(), strict=True)):
        y[n] = output = w.dot(v)
        if flags[n]:
            if eps is None and abs(output) ** 2 > ceilings[n]:
                w[:] = y[n] = output = 0
            if leakage:
                w *= 1 - leakage
            w += gains[n] * (desired - output) * direction
    return y, d - y, w.reshape(taps, *x.shape[1:])


def _follow_levels(energies: Array, powers: Array, taps: int) -> Array:
    """Return the eps of NLMS, from decaying peaks of |v|^2 and |d|^2, and the peaks of |d|^2."""
    energy_peak = d_peak = d_recent = 0.0
    share, levels = float(np.float32(0.01)), []
    for energy, power in zip(energies.tolist(), powers.tolist(), strict=True):
        slow = 1 - 2**-16 if energy else 1
        energy_peak = max(energy_peak * slow, energy)
        d_peak = max(d_peak * slow, power)
        d_recent = max(d_recent * (1 - 1 / (4 * taps + 256)), power)
        quiet = min(1000 * d_recent / d_peak, 1) if d_peak else 1
        levels.append((share * energy_peak * quiet, d_peak))
    return np.reshape(levels, (-1, 2)).T


def rls(
    x: Array,
    d: Array,
    taps: int,
    forgetting: float = 0.999,
    *,
    delta: float,
    weights: Array | None = None,
    adapt: Array | None = None,
) -> Run:
    """Exponentially weighted RLS from P = I / delta. It has no bound on P, so it winds up."""
    x, w, y, flags = _start(x, d, taps, weights, adapt)
    P = np.eye(len(w), dtype=w.dtype) / delta
    for n, (v, desired) in enumerate(zip(_windows(x, taps), d.tolist(), strict=True)):
        y[n] = output = w.dot(v)
        if flags[n]:
            u = P.dot(v.conj())
            gain = u / (forgetting + v.dot(u))
            w += (desired - output) * gain
            P -= gain[:, None].dot(v.dot(P)[None])  # faster than `np.outer`
            P *= 1 / forgetting
    return y, d - y, w.reshape(taps, *x.shape[1:])


def _start(
    x: Array, d: Array, taps: int, weights: Array | None, adapt: Array | None
) -> tuple[Array, Array, Array, list[bool]]:
    """Return x, flat weights and room for y, all of one dtype, and whether each sample adapts."""
    dtype = np.result_type(x, d, np.float32)
    w = np.zeros(taps * x[0].size, dtype) if weights is None else weights.astype(dtype).ravel()
    flags = [True] * len(d) if adapt is None else np.asarray(adapt).tolist()
    return x.astype(dtype), w, np.empty(len(d), dtype), flags


def _windows(x: Array, taps: int) -> Array:
    """Return a view whose row n is v = (x[n], x[n - 1], ...), contiguous so that BLAS takes it."""
    inputs = x[0].size
    backwards = np.concatenate([x[::-1].ravel(), np.zeros((taps - 1) * inputs, x.dtype)])
    return sliding_window_view(backwards, taps * inputs)[::-inputs]


def _sign(z: Any) -> Any:
    return np.sign(z.real) + 1j * np.sign(z.imag) if np.iscomplexobj(z) else np.sign(z)


def learning_curve(
    system: Array, step: float, *, samples: int, runs: int, snr_db: float, rng: np.random.Generator
) -> Array:
    """Return the mean squared error of LMS on white input, all runs at once."""
    taps, mse = len(system), np.empty(samples)
    x = rng.standard_normal((samples + taps - 1, runs))
    noise_rms = np.linalg.norm(system) * 10 ** (-snr_db / 20)
    w = np.zeros((taps, runs))
    for n in range(samples):
        v = x[n : n + taps][::-1]
        e = system @ v + noise_rms * rng.standard_normal(runs) - (w * v).sum(axis=0)
        w += step * e * v
        mse[n] = np.mean(e**2)
    return mse

"""The echo canceller in NumPy, a whole block at a time and in double precision.

Axis 0 of the state holds the slow filter and the fast one. The signals should peak near 1.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_TINY = 1e-24


def spectrum(x: Array) -> Array:
    """Return the DFT of rows of 2B samples at the frequencies (k + 1/2) pi / B, for k < B."""
    size = x.shape[-1]
    return np.fft.fft(x * np.exp(-1j * np.pi * np.arange(size) / size))[..., : size // 2]


def signal(spectra: Array) -> Array:
    """Undo `spectrum`."""
    size = 2 * spectra.shape[-1]
    twist = np.exp(1j * np.pi * np.arange(size) / size)
    return np.asarray(2 * np.fft.ifft(spectra, size) * twist).real


def _pair(slow: float, fast: float) -> Array:
    return np.array([[slow], [fast]])


class _Filters:
    """Two Kalman filters; `w` and its variance `v` are (2, partitions, loudspeakers, bins)."""

    def __init__(self, parts: int, inputs: int, bins: int) -> None:
        self.w = np.zeros((2, parts, inputs, bins), complex)
        self.v, self.noise = np.zeros(self.w.shape), np.zeros((2, bins))
        self.omega = np.pi * (np.arange(bins) + 0.5) / bins
        self.drift, self.drift_variance = 0.0, 2.5e-8

    def learn(
        self, x: Array, y: Array, e: Array, opening: Array, wander: Array, ceiling: float
    ) -> None:
        omega = self.omega * len(self.omega)  # in radians a block
        self.noise += _pair(0.4, 0.05) * (abs(e) ** 2 - self.noise)
        s = (self.v * abs(x) ** 2).sum(axis=(1, 2)) + _pair(6.5, 0.085) * self.noise
        s += 0.025 * s.mean(axis=1, keepdims=True) + _TINY
        match, power = y.conj() * e / s, abs(y) ** 2 / s
        volume = 1 + match.real.sum(axis=1) / (power.sum(axis=1) / 2 + [1 / 3e-5, 1 / 2.8e-3])
        half_turn = 0.5j * omega * self.drift**3 / (self.drift**2 + 3e-6**2)
        turn = volume[:, None] * (1 + half_turn) / (1 - half_turn)

        gain = self.v * x.conj() / s[:, None, None]
        self.w = self.w * turn[:, None, None] + gain * e[:, None, None]
        self.v *= 1 - _pair(0.18, 0.85)[:, None, None] * (gain * x).real
        self.v = np.minimum(self.v + opening[:, None, None], ceiling)
        self.v += wander[:, None, None] * abs(self.w) ** 2

        shares = np.array([1, 0.05])
        variance = 1 / (1 / self.drift_variance + 1.7 * shares @ power @ omega**2)
        self.drift = np.clip(self.drift + variance * shares @ match.imag @ omega, -1e-3, 1e-3)
        self.drift_variance = min(variance + 6e-14, 2.5e-8)

    def constrain(self, fold: bool) -> None:
        part = self.w if fold else self.w[:, :1]
        taps, spill = np.split(signal(part), 2, axis=-1)
        ramp = np.arange(taps.shape[-1]) / taps.shape[-1]
        taps[:, 1:] += spill[:, :-1] * (1 - ramp)
        taps[:, :-1] -= spill[:, 1:] * ramp
        part[:] = spectrum(np.concatenate([taps, 0 * taps], axis=-1))


class _Mixer:
    """Chooses what the output takes of each filter's estimate."""

    def __init__(self) -> None:
        self.shares, self.lead, self.gap, self.trust = np.zeros(2), 0.0, 0.0, 0.0

    def judge(self, d: Array, e: Array) -> None:
        apart = e[0] - e[1]
        self.lead += 0.02 * (e[0] @ apart - 0.24 * (e**2).sum(axis=1).min() - self.lead)
        self.gap += 0.02 * (apart @ apart - self.gap)
        mix = np.clip(self.lead / (self.gap + _TINY), 0, 1)
        evidence = np.log((d @ d + _TINY) / (np.sum((e[0] - mix * apart) ** 2) + _TINY))
        self.trust = np.clip(self.trust + evidence - 0.015 * (self.trust < 1.5), 0, 20)
        self.shares = np.clip(self.trust / 1.5 - 1, 0, 1) * np.array([1 - mix, mix])


def cancel(far: Array, mic: Array, sample_rate: float, *, tail_ms: float = 128) -> Array:
    """Return `mic` without the echo of `far`, which is (N,) or (N, loudspeakers)."""
    from scipy.signal import lfilter

    bins = 2 ** round(np.log2(sample_rate * 0.0035))
    parts = int(np.ceil(sample_rate * tail_ms / 1000 / bins))
    emphasis, padding = [1, -np.exp(-4000 / sample_rate)], -len(mic) % bins
    played = np.pad(lfilter(emphasis, 1, far.reshape(len(far), -1).T), ((0, 0), (bins, padding)))
    heard = np.pad(lfilter(emphasis, 1, mic), (0, padding))
    filters, mixer = _Filters(parts, len(played), bins), _Mixer()
    x, echo = np.zeros_like(filters.w[0]), np.zeros(len(heard))
    levels, peaks, errors = np.zeros((3, 2))  # of (far, mic), (far, mic) and (slow, fast)
    offset, blocks = 0.0, 0
    means, offsets = np.zeros((2, len(played), 1))
    later = filters.w[:, 1:].copy()
    for start in range(0, len(heard), bins):
        block = slice(start, start + bins)
        playing = played[:, bins:][:, block]
        playing -= offsets
        x = np.concatenate([spectrum(played[None, :, start : start + 2 * bins]), x[:-1]])
        y = (filters.w[:, 0] * x[0]).sum(axis=1) + (later * x[1:]).sum(axis=(1, 2))
        estimates = signal(y)[:, bins:]
        echo[block] = mixer.shares @ estimates
        if not mic[block].any():
            mixer.trust, mixer.shares, later = 0.0, np.zeros(2), filters.w[:, 1:].copy()
            continue
        runaway = (estimates**2).sum(axis=1) > 100 * max(np.sum(heard[block] ** 2), peaks[1])
        filters.w[runaway] = y[runaway] = estimates[runaway] = 0
        d = heard[block] - offset
        e = d - estimates
        mixer.judge(d, e)
        rate = max(1 / (blocks + 1), 5e-4)
        offset += rate * d.mean()
        far_energy = np.sum(playing**2)
        levels += (np.array([far_energy, d @ d]) - levels) / parts
        peaks = np.maximum(levels, peaks * [1 - 2.5e-4 * (far_energy > 0), 1 - 2.7e-3]).clip(1e-14)
        means += rate * (playing.mean(axis=1, keepdims=True) + offsets - means)
        offsets = means * np.maximum(1 - 1e-4 * peaks[0] / (bins * means**2 + _TINY), 0)
        errors += 0.065 * ((e**2).sum(axis=1) - errors)

        most = peaks[1] / peaks[0] / parts
        activity = _pair(min(1, 100 * levels[0] / peaks[0]), 1)
        missed = min(1, errors[1] / peaks[1])
        opening = _pair(1.7e-5 * errors.min() / peaks[1], 0.0034 * min(1, 48 / parts) * missed**2)
        growth = activity * opening * most, activity * _pair(8e-6, 4e-3)
        filters.learn(x, y, spectrum(np.hstack([0 * e, e])), *growth, 25 * most)
        w, v = filters.w, filters.v
        if errors[1] < 0.82 * errors[0]:
            w[0] += 0.008 * (w[1] - w[0])
            v[0] += 0.04 * np.maximum(v[1] - v[0], 0)
        elif errors[1] > 1.4 * errors[0]:
            w[1], errors[1] = w[0], errors[0]
        later, blocks = w[:, 1:].copy(), blocks + 1  # a fold reaches these a block late
        filters.constrain(fold=blocks % 12 == 0)
    return np.asarray(mic - lfilter([1], emphasis, echo)[: len(mic)])

"""The echo canceller in NumPy, a whole block at a time and in double precision.

It is a pair of partitioned-block frequency-domain Kalman filters (Enzner and Vary, 2006; Kuech,
Mabande and Enzner, 2014). `_KalmanFilters.update` is the recursion. A first axis of 2 is (slow
filter, fast filter); B is the block size, P the number of partitions and K that of loudspeakers.
The constants are those of `fastinfer._kernels.echo.tuning`, which says what each trades. The
signals should peak near 1.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_SLOW, _FAST = 0, 1
_TINY = 1e-24


def spectrum(x: Array) -> Array:
    """Return the DFT of rows of 2B samples at the frequencies (k + 1/2) pi / B, for k < B."""
    size = x.shape[-1]
    return np.fft.fft(x * np.exp(-1j * np.pi * np.arange(size) / size))[..., : size // 2]


def signal(spectra: Array) -> Array:
    """Undo `spectrum`."""
    size = 2 * spectra.shape[-1]
    half_bin_shift = np.exp(1j * np.pi * np.arange(size) / size)
    return np.asarray(2 * np.fft.ifft(spectra, size) * half_bin_shift).real


def _pair(slow: float, fast: float) -> Array:
    """Return a column, to go with a (2, B) array."""
    return np.array([[slow], [fast]])


def _each_partition(values: Array) -> Array:
    """Let a (2, B) array go with a (2, P, K, B) one."""
    return values[:, None, None]


class _Levels:
    """Running energies of a block, and the DC offsets."""

    def __init__(self, partitions: int, inputs: int) -> None:
        self.partitions, self.blocks = partitions, 0
        self.far = self.mic = self.far_peak = self.mic_peak = self.mic_dc = 0.0
        self.errors = np.zeros(2)
        self.far_mean, self.far_dc = np.zeros((2, inputs, 1))

    def update(self, far: Array, d: Array, e: Array) -> None:
        """Take a block of the far end (K, B), microphone (B,) and errors (2, B), without DC."""
        far_energy = np.sum(far**2)
        self.far += (far_energy - self.far) / self.partitions
        self.mic += (d @ d - self.mic) / self.partitions
        far_decay = 1 - 2.5e-4 if far_energy > 0 else 1
        self.far_peak = max(self.far, self.far_peak * far_decay, 1e-14)
        self.mic_peak = max(self.mic, self.mic_peak * (1 - 2.7e-3), 1e-14)
        self.errors += 0.065 * ((e**2).sum(axis=1) - self.errors)

        self.blocks += 1
        rate = max(1 / self.blocks, 5e-4)
        self.mic_dc += rate * d.mean()
        self.far_mean += rate * (far.mean(axis=1, keepdims=True) + self.far_dc - self.far_mean)
        dc_energy = len(d) * self.far_mean**2 + _TINY
        self.far_dc = self.far_mean * np.maximum(1 - 1e-4 * self.far_peak / dc_energy, 0)

    def process_noise(self) -> tuple[Array, Array, float]:
        """Return the terms of Q = absolute + relative |W|^2, and the cap on the variance."""
        partition_gain = self.mic_peak / self.far_peak / self.partitions
        activity = min(1, 100 * self.far / self.far_peak)
        unexplained = min(1, self.errors[_FAST] / self.mic_peak)
        slow = activity * 1.7e-5 * self.errors.min() / self.mic_peak
        fast = 0.0034 * min(1, 48 / self.partitions) * unexplained**2
        return _pair(slow, fast) * partition_gain, _pair(activity * 8e-6, 4e-3), 25 * partition_gain


class _KalmanFilters:
    """The weights W and their variances V, both (2, P, K, B), and the clock drift."""

    def __init__(self, partitions: int, inputs: int, size: int) -> None:
        self.W = np.zeros((2, partitions, inputs, size), complex)
        self.V = np.zeros(self.W.shape)
        self.noise_psd = np.zeros((2, size))
        self.omega = np.pi * (np.arange(size) + 0.5)  # radians a block
        self.drift, self.drift_variance = 0.0, 2.5e-8

    def update(self, X: Array, Y: Array, E: Array, levels: _Levels) -> None:
        """Take the spectra of the far end (P, K, B), the echo estimates and the errors (2, B)."""
        self.noise_psd += _pair(0.4, 0.05) * (abs(E) ** 2 - self.noise_psd)
        S = (self.V * abs(X) ** 2).sum(axis=(1, 2)) + _pair(6.5, 0.085) * self.noise_psd
        S += 0.025 * S.mean(axis=1, keepdims=True) + _TINY
        score, information = Y.conj() * E / S, abs(Y) ** 2 / S
        A = self._transition(score, information)
        absolute, relative, max_variance = levels.process_noise()

        kalman_gain = self.V * X.conj() / _each_partition(S)
        self.W = _each_partition(A) * self.W + kalman_gain * _each_partition(E)
        self.V *= 1 - _each_partition(_pair(0.18, 0.85)) * (kalman_gain * X).real
        self.V = np.minimum(self.V + _each_partition(absolute), max_variance)
        self.V += _each_partition(relative) * abs(self.W) ** 2
        self._track_drift(score, information)

    def _transition(self, score: Array, information: Array) -> Array:
        """Return the change of gain, times an all-pass approximation of exp(j omega drift)."""
        prior_precision = 1 / np.array([3e-5, 2.8e-3])
        gain = 1 + score.real.sum(axis=1) / (information.sum(axis=1) / 2 + prior_precision)
        drift = self.drift**3 / (self.drift**2 + 3e-6**2)  # a soft dead zone
        half_phase = 0.5j * self.omega * drift
        return np.asarray(gain[:, None] * (1 + half_phase) / (1 - half_phase))

    def _track_drift(self, score: Array, information: Array) -> None:
        """Take a scalar Kalman step on the regression of E on j omega Y."""
        weights = np.array([1, 0.05])
        posterior = 1 / (1 / self.drift_variance + 1.7 * weights @ information @ self.omega**2)
        step = posterior * weights @ score.imag @ self.omega
        self.drift = np.clip(self.drift + step, -1e-3, 1e-3)
        self.drift_variance = min(posterior + 6e-14, 2.5e-8)

    def transfer(self, errors: Array) -> None:
        """Move the slow filter toward a better fast one, or reset a worse one and its error."""
        W, V = self.W, self.V
        if errors[_FAST] < 0.82 * errors[_SLOW]:
            W[_SLOW] += 0.008 * (W[_FAST] - W[_SLOW])
            V[_SLOW] += 0.04 * np.maximum(V[_FAST] - V[_SLOW], 0)
        elif errors[_FAST] > 1.4 * errors[_SLOW]:
            W[_FAST] = W[_SLOW]
            errors[_FAST] = errors[_SLOW]

    def constrain(self, all_partitions: bool) -> None:
        """Cut partition 0, or all, to B taps. The aliased taps go to neighbouring partitions."""
        W = self.W if all_partitions else self.W[:, :1]
        taps, aliased = np.split(signal(W), 2, axis=-1)
        ramp = np.arange(taps.shape[-1]) / taps.shape[-1]
        taps[:, 1:] += aliased[:, :-1] * (1 - ramp)
        taps[:, :-1] -= aliased[:, 1:] * ramp
        W[:] = spectrum(np.concatenate([taps, np.zeros_like(taps)], axis=-1))


class _Mixer:
    """The least-squares convex combination of the filters, faded in by a CUSUM test for echo."""

    def __init__(self) -> None:
        self.shares = np.zeros(2)
        self.numerator = self.denominator = self.evidence = 0.0

    def update(self, d: Array, e: Array) -> None:
        """Take a block of the microphone (B,) and of the errors (2, B)."""
        difference = e[_SLOW] - e[_FAST]
        bias = 0.24 * (e**2).sum(axis=1).min()
        self.numerator += 0.02 * (e[_SLOW] @ difference - bias - self.numerator)
        self.denominator += 0.02 * (difference @ difference - self.denominator)
        mix = np.clip(self.numerator / (self.denominator + _TINY), 0, 1)
        error = e[_SLOW] - mix * difference
        log_ratio = np.log((d @ d + _TINY) / (error @ error + _TINY))
        leak = 0.015 if self.evidence < 1.5 else 0
        self.evidence = np.clip(self.evidence + log_ratio - leak, 0, 20)
        self.shares = np.clip(self.evidence / 1.5 - 1, 0, 1) * np.array([1 - mix, mix])


def cancel(far: Array, mic: Array, sample_rate: float, *, tail_ms: float = 128) -> Array:
    """Return `mic` without the echo of `far`, which is (N,) or (N, K)."""
    from scipy.signal import lfilter

    size = 2 ** round(np.log2(sample_rate * 0.0035))
    partitions = int(np.ceil(sample_rate * tail_ms / 1000 / size))
    pre_emphasis = [1, -np.exp(-4000 / sample_rate)]
    padding = -len(mic) % size
    played = lfilter(pre_emphasis, 1, far.reshape(len(far), -1).T)
    played = np.pad(played, ((0, 0), (size, padding)))  # with a block of silence in front
    recorded = np.pad(lfilter(pre_emphasis, 1, mic), (0, padding))

    filters = _KalmanFilters(partitions, len(played), size)
    levels, mixer = _Levels(partitions, len(played)), _Mixer()
    X = np.zeros_like(filters.W[_SLOW])
    tail_W = filters.W[:, 1:].copy()
    echo = np.zeros(len(recorded))
    for start in range(0, len(recorded), size):
        block = slice(start, start + size)
        two_blocks = played[:, start : start + 2 * size]
        two_blocks[:, size:] -= levels.far_dc
        X = np.concatenate([spectrum(two_blocks)[None], X[:-1]])
        Y = (filters.W[:, 0] * X[0]).sum(axis=1) + (tail_W * X[1:]).sum(axis=(1, 2))
        y = signal(Y)[:, size:]
        echo[block] = mixer.shares @ y
        if not mic[block].any():  # muted
            mixer.evidence, mixer.shares = 0.0, np.zeros(2)
            tail_W = filters.W[:, 1:].copy()
            continue

        diverged = (y**2).sum(axis=1) > 100 * max(np.sum(recorded[block] ** 2), levels.mic_peak)
        filters.W[diverged] = Y[diverged] = y[diverged] = 0
        d = recorded[block] - levels.mic_dc
        e = d - y
        mixer.update(d, e)
        levels.update(two_blocks[:, size:], d, e)
        filters.update(X, Y, spectrum(np.hstack([np.zeros_like(e), e])), levels)
        filters.transfer(levels.errors)
        tail_W = filters.W[:, 1:].copy()  # the kernel sums the next tail before it constrains
        filters.constrain(all_partitions=levels.blocks % 12 == 0)
    return np.asarray(mic - lfilter([1], pre_emphasis, echo)[: len(mic)])

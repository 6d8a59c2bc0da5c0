"""One estimate of the echo path: two partitioned-block frequency-domain Kalman filters.

They follow Enzner and Vary (2006), and Kuech, Mabande and Enzner (2014). `Path._adapt` is the
recursion. A first axis of 2 is (slow filter, fast filter).
"""

from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_SLOW, _FAST = 0, 1
TINY = 1e-28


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


class History:
    """The far end's spectra and energies and the microphone, a row for each block so far."""

    def __init__(
        self, blocks: int, partitions: int, max_delay: int, inputs: int, size: int
    ) -> None:
        self.partitions, self.max_delay, self.count = partitions, max_delay, 0
        blocks += partitions + max_delay  # negative indices find silence there
        self.X = np.zeros((blocks, inputs, size), complex)
        self.far_energy, self.mic = np.zeros(blocks), np.zeros((blocks, size))
        self.last_far = np.zeros((inputs, size))

    def append(self, block: Array) -> None:
        far, self.mic[self.count] = block[:-1], block[-1]
        self.X[self.count] = spectrum(np.hstack([self.last_far, far]))
        self.far_energy[self.count] = np.sum(far**2)
        self.last_far, self.count = far, self.count + 1


class Path:
    """The weights W and their variances V, both (2, P, K, B), at one delay."""

    def __init__(self, history: History) -> None:
        self.history, self.lead = history, min(4, history.partitions // 4)
        size = history.mic.shape[1]
        self.W = np.zeros((2, history.partitions, *history.X.shape[1:]), complex)
        self.V, self.tail_W = np.zeros(self.W.shape), self.W[:, 1:].copy()
        self.noise_psd = np.zeros((2, size))
        self.omega = np.pi * (np.arange(size) + 0.5)  # radians a block
        self.drift, self.drift_variance = 0.0, 200e-6**2
        self.block = self.blocks_adapted = self.delay = 0
        self.onset: int | None = None
        self.far_energy = self.far_peak = self.error_level = self.fast_advantage = self.score = 0.0
        self.mix = self.mix_numerator = self.mix_denominator = 0.0
        self.confirmed = self.trusted = self.muted = False

    @classmethod
    def starting_at(cls, history: History, lag: int) -> Self:
        """Return a challenger for an echo at `lag`, which starts 192 blocks ago."""
        path = cls(history)
        path.confirmed = True
        path.delay = min(max(lag - path.lead, 0), history.max_delay)
        path.onset = min(lag - path.delay, history.partitions - 1)
        path.block = max(history.count - 192, 0)
        replay = np.arange(path.block, history.count)
        far = history.far_energy[replay - path.delay].sum() + TINY
        path.far_peak = far / len(replay)
        path.V += path._envelope() * (np.sum(history.mic[replay] ** 2) + TINY) / far
        return path

    def step(self) -> Array:
        """Return the echo that the output takes in the next block, and adapt to that block."""
        history, size = self.history, len(self.omega)
        newest, d = self.block - self.delay, history.mic[self.block]
        X = history.X[newest - np.arange(history.partitions)]
        Y = (self.W[:, 0] * X[0]).sum(axis=1) + (self.tail_W * X[1:]).sum(axis=(1, 2))
        y = signal(Y)[:, size:]
        echo = (self.trusted and not self.muted) * (y[_SLOW] + self.mix * (y[_FAST] - y[_SLOW]))
        self.block, self.muted = self.block + 1, not d.any()
        full_constraint = False
        if not self.muted:
            self.blocks_adapted += 1
            full_constraint = self.blocks_adapted % 16 == 0
            e = d - y
            self._compare(d, e)
            self.far_energy += (history.far_energy[newest] - self.far_energy) / len(X)
            error_energy = (e**2).sum(axis=1).min()
            self.error_level += 4e-4 * (error_energy - self.error_level)
            echo_dominates = d @ d - error_energy > self.error_level
            self.far_peak = max(self.far_peak * (1 - 4e-4 * echo_dominates), self.far_energy)
            self._adapt(X, Y, e)
            self._transfer()
        if full_constraint and self.score > 0.15:
            self._follow_onset()
        self.tail_W = self.W[:, 1:].copy()  # the kernel sums the next tail before it constrains
        if not self.muted:
            self._constrain(full_constraint)
        return np.asarray(echo)

    def _adapt(self, X: Array, Y: Array, e: Array) -> None:
        """Take the spectra of the far end (P, K, B) and of the estimates, and the errors (2, B)."""
        E = spectrum(np.hstack([np.zeros_like(e), e]))
        self.noise_psd += 0.2 * (abs(E) ** 2 - self.noise_psd)
        S = (self.V * abs(X) ** 2).sum(axis=(1, 2)) + _pair(5, 0.1) * self.noise_psd
        S += 0.25 * S.mean(axis=1, keepdims=True) + TINY
        A = self._transition(Y.conj() * E / S, abs(Y) ** 2 / S)
        kalman_gain = self.V * X.conj() / _each_partition(S)
        self.W = _each_partition(A) * self.W + kalman_gain * _each_partition(E)
        self.V *= 1 - _each_partition(_pair(0.2, 1)) * (kalman_gain * X).real

        activity = self.far_energy / (self.far_peak + TINY)
        self.drift_variance += activity * 6e-14
        unexplained = (e**2).sum(axis=1).min() / (self.far_peak + TINY)
        rate = max(1 / self.blocks_adapted, 4e-3)
        self.V += activity * _each_partition(_pair(8e-6, 4e-3)) * abs(self.W) ** 2
        self.V[_FAST] += activity * rate * unexplained * self._envelope()

    def _transition(self, score: Array, information: Array) -> Array:
        """Return the gain's change times an all-pass exp(j omega drift), and update the drift."""
        gain = 1 + score[_FAST].real.sum() / (information[_FAST].sum() / 2 + 1 / 4e-3)
        half_phase = 0.5j * self.omega * self.drift**3 / (self.drift**2 + self.drift_variance)
        damping = 1 - abs(2 * half_phase) * (self.omega / np.pi / len(self.omega)) ** 64
        variance = 1 / (1 / self.drift_variance + information[_SLOW] @ self.omega**2)
        self.drift = min(max(self.drift + variance * score[_SLOW].imag @ self.omega, -1e-3), 1e-3)
        self.drift_variance = variance
        return np.asarray(_pair(1, gain) * damping * (1 + half_phase) / (1 - half_phase))

    def _compare(self, d: Array, e: Array) -> None:
        """Score the path against the microphone, and mix the filters by least squares."""
        gap, lag = e[_SLOW] - e[_FAST], len(d) // 32
        signals = np.vstack([d, e, e[_SLOW] - self.mix * gap])
        mic, slow, fast, mixed = ((signals[:, lag:] - signals[:, :-lag]) ** 2).sum(axis=1) + TINY
        self.score += 0.03 * (np.clip(np.log(mic / mixed), -2, 2) - self.score)
        if self.score > (0.15 if self.confirmed else 1):
            self.trusted = True
        elif self.score < -0.15:
            self.trusted = self.confirmed = False
        self.fast_advantage += 0.03 * ((slow - fast) / (slow + fast) - self.fast_advantage)
        slow, fast = (e**2).sum(axis=1) + TINY
        numerator = (e[_SLOW] @ gap - 0.1 * min(slow, fast)) / (slow + fast)
        self.mix_numerator += 0.03 * (numerator - self.mix_numerator)
        self.mix_denominator += 0.03 * (gap @ gap / (slow + fast) - self.mix_denominator)
        self.mix = min(max(self.mix_numerator / (self.mix_denominator + TINY), 0), 1)

    def _transfer(self) -> None:
        """Move the slow filter toward a better fast one, or reset a worse one."""
        W, V = self.W, self.V
        if self.fast_advantage > 0.1:
            V[_SLOW] += 0.2 * abs(W[_FAST] - W[_SLOW]) ** 2
            W[_SLOW] += 0.03 * (W[_FAST] - W[_SLOW])
        elif self.fast_advantage < -0.1:
            W[_FAST], V[_FAST], self.fast_advantage = W[_SLOW], V[_SLOW], 0.0

    def _envelope(self) -> Array:
        """Return each partition's expected share of the echo, (P, 1, 1)."""
        count = self.history.partitions
        distance = np.zeros(count) if self.onset is None else abs(np.arange(count) - self.onset)
        return np.asarray(np.exp(-4 * distance / count) / count)[:, None, None]

    def _follow_onset(self) -> None:
        """Slide the partitions, so that the echo starts `lead` or one more from the front."""
        energies = (abs(self.W[_SLOW]) ** 2).sum(axis=(1, 2))
        onset, count = int(np.argmax(energies >= 0.25 * energies.max())), len(energies)
        excess = onset - self.lead - (onset > self.lead)
        step = min(max(excess, -self.delay), self.history.max_delay - self.delay)
        self.delay, self.onset = self.delay + step, onset - step
        sources = np.arange(count) + step
        kept = (sources >= 0) & (sources < count)
        self.W[:, kept], self.V[:, kept] = self.W[:, sources[kept]], self.V[:, sources[kept]]
        self.W[:, ~kept] = 0

    def _constrain(self, all_partitions: bool) -> None:
        """Cut partition 0, or all, to B taps. The aliased taps go to neighbouring partitions."""
        W = self.W if all_partitions else self.W[:, :1]
        taps, aliased = np.split(signal(W), 2, axis=-1)
        ramp = np.arange(taps.shape[-1]) / taps.shape[-1]
        taps[:, 1:] += aliased[:, :-1] * (1 - ramp)
        taps[:, :-1] -= aliased[:, 1:] * ramp
        W[:] = spectrum(np.concatenate([taps, np.zeros_like(taps)], axis=-1))

"""From the estimated echo to the output: the guard on its level, and the suppressor."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastinfer.reference.echo.path import TINY, Array, signal, spectrum


def subtract(mic: Array, echo: Array, size: int) -> Array:
    """Subtract `echo`, as far as a budget of 1.25 times the microphone's energy allows."""
    from scipy.signal import lfilter

    def energy(squares: Array, blocks: float) -> Array:
        return np.asarray(lfilter([1], [1, 1 / (blocks * size) - 1], squares))

    error, memory = mic - echo, 1 - 0.03 / size
    level, output = energy(mic**2, 1 / 0.03), energy(np.minimum(error**2, mic**2), 3)
    near_share = np.minimum(250 * (output / 3) / (0.03 * level + TINY), 1)
    credits = 2 * np.minimum(energy(mic**2, 0.5), output * near_share)
    balance, lowest, history = 0.0, 0.0, []
    for earned, credit in zip((1.25 * mic**2 - error**2).tolist(), credits.tolist(), strict=True):
        balance = memory * balance + earned
        balance, lowest = min(balance, max(credit + lowest, 0)), min(memory * lowest, balance)
        history.append(balance)
    balances, held = np.array(history), error.clip(-abs(mic), abs(mic))
    return np.select([balances >= 0, balances < -0.25 * level], [error, mic], held)


def suppress(mic: Array, cleaned: Array, size: int) -> Array:
    """Apply a Wiener gain against the residual echo. The result is two hops late."""
    hop = 2 * size
    window = np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop))
    E, Y = (
        spectrum(sliding_window_view(np.pad(x, hop), 2 * hop)[::hop] * window)
        for x in (cleaned, mic - cleaned)
    )
    peak, near, leakage = np.zeros(hop), np.zeros(hop), np.ones(hop)
    gains = np.zeros(E.shape)
    for gain, error, echo in zip(gains, abs(E) ** 2, abs(Y) ** 2, strict=True):
        peak = np.maximum(echo, 0.8 * peak)
        median = leakage * peak
        step = echo / (peak + error + TINY) * (error - median) / (error + median + TINY)
        leakage = (leakage * (1 + 0.06 * step)).clip(3e-4, 1)
        residual = 4 * median
        near = 0.8 * near + 0.2 * np.maximum(error - residual, 0)
        gain[:] = 1 - residual / (near + residual + TINY)
        near = gain**2 * error
    frames = signal(gains * E) * window
    frames[1:, :hop] += frames[:-1, hop:]
    late_mic = np.pad(mic, (2 * hop, 0))[: len(mic)]
    suppressed = np.pad(frames[:, :hop].ravel(), (hop, 0))[: len(mic)]
    return subtract(late_mic, late_mic - suppressed, size)

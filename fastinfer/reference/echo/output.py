"""From the estimated echo to the output: the guard on its level, and the suppressor."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastinfer.reference.echo.path import TINY, Array, signal, spectrum


def subtract(mic: Array, echo: Array, pre_emphasis: float, size: int) -> Array:
    """De-emphasise `echo` and subtract it, except where that would make `mic` 0.8 dB louder."""
    from scipy.signal import lfilter

    echo, memory = lfilter([1], [1, -pre_emphasis], echo), 1 - 0.05 / size
    error = mic - echo
    mic_energy = lfilter([1], [1, 1 / size - 1], mic**2)
    output_energy = lfilter([1], [1, -memory], np.minimum(error**2, mic**2))
    credits = np.minimum(mic_energy, 0.2 * output_energy)
    levels = [0.0]
    for added, credit in zip((error**2 - 1.2 * mic**2).tolist(), credits.tolist(), strict=True):
        levels.append(max(memory * levels[-1] + added, -credit))
    excess = np.array(levels[1:])
    wrong = excess > np.maximum(mic_energy, 0.2 * output_energy)
    return np.select([wrong, excess > 0], [mic, error.clip(-abs(mic), abs(mic))], error)


def suppress(mic: Array, cleaned: Array, hop: int) -> Array:
    """Apply a Wiener gain against the residual echo. The result is two hops late."""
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
        leakage = (leakage * (1 + 0.1 * step)).clip(1e-3, 1)
        residual = 4 * median
        near = 0.8 * near + 0.2 * np.maximum(error - residual, 0)
        gain[:] = 1 - residual / (near + residual + TINY)
        near = gain**2 * error
    frames = signal(gains * E) * window
    frames[1:, :hop] += frames[:-1, hop:]
    return np.pad(frames[:, :hop].ravel(), (hop, 0))[: len(mic)]

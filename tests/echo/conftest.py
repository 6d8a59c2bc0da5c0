import functools

import numpy as np
import pytest
from scipy import signal


@functools.cache
def _voice(seed, seconds, rate=16_000):
    """Syllables of a gliding pitch or of breath, through two formants, with gaps between."""
    rng = np.random.default_rng(seed)
    syllables = []
    while sum(map(len, syllables)) < seconds * rate:
        size = int(rng.uniform(0.1, 0.3) * rate)
        phase = np.cumsum(np.linspace(*rng.uniform(100, 220, 2), size)) / rate
        sound = np.diff(np.floor(phase), prepend=0) * (rng.random() < 0.8)
        sound += 0.01 * rng.normal(size=size)
        for formant in rng.uniform(300, 900), rng.uniform(1200, 2800):
            pole = np.exp((-500 + 2j * np.pi * formant) / rate)
            sound = signal.lfilter([1, -1], np.poly([pole, pole.conjugate()]).real, sound)
        sound *= np.hanning(size) * rng.uniform(0.03, 0.15) / sound.std()
        syllables += [sound, np.zeros(int(rng.uniform(0, 0.1) * rate))]
    return np.concatenate(syllables)[: int(seconds * rate)]


def _echo(far, seed, rate=16_000, *, delay_ms=5, decay_ms=15):
    """Pass `far` through a random room that, with its delay, is 120 ms long."""
    delay = int(delay_ms * rate / 1000)
    time = np.arange(int(0.12 * rate) - delay) / rate
    room = np.random.default_rng(seed).normal(size=len(time)) * np.exp(-1000 * time / decay_ms)
    room = np.pad(0.5 * room / np.linalg.norm(room), (delay, 0))
    return signal.fftconvolve(far, room)[: len(far)]


def _removed(echo, left, start=0, stop=None, rate=16_000):
    """Return by how many decibels `left` is under `echo`, between two times in seconds."""
    span = slice(int(start * rate), stop and int(stop * rate))
    return 10 * np.log10(np.sum(echo[span] ** 2) / (np.sum(left[span] ** 2) + 1e-300))


@pytest.fixture(scope="session")
def voice():
    return lambda *arguments: _voice(*arguments).copy()


@pytest.fixture(scope="session")
def echo_of():
    return _echo


@pytest.fixture(scope="session")
def removed():
    return _removed


@pytest.fixture(scope="session")
def call():
    """Three seconds of (far, mic) at 16 kHz: the echo, some noise, and at the end a near voice."""
    far = _voice(0, 3)
    mic = _echo(far, 0) + 1e-4 * np.random.default_rng(0).normal(size=len(far))
    mic[-8000:] += _voice(1, 0.5) / 2
    far.flags.writeable = mic.flags.writeable = False
    return far, mic

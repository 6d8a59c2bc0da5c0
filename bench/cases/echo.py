"""Echo canceller.

Each call takes 10 ms of sound at 8 to 48 kHz. SpeexDSP is another algorithm, so agreement means
that both remove echo, and that fastinfer removes no less of what can be heard.
"""

import ctypes
import ctypes.util

import numpy as np
from scipy import signal

from bench.cases.adaptive import within
from bench.registry import Match, Missing, Rival, case, if_installed
from fastinfer.adaptive import EchoCanceller
from fastinfer.reference import echo as reference

SECONDS = 4
SET_SAMPLING_RATE = 24


def conversation(rate, tail_ms, delay_ms=0):
    """Bursts of coloured noise, and their echo in a random room with a little noise."""
    rng = np.random.default_rng(0)
    time = np.arange(SECONDS * rate) / rate
    far = signal.lfilter([0.05], [1, -0.8], rng.normal(size=len(time))) * np.sin(9 * time) ** 2
    lags = time[: rate * tail_ms // 1000]
    room = rng.normal(size=len(lags)) * np.exp(-6000 * lags / tail_ms)
    echo = signal.fftconvolve(far, room / (2 * np.linalg.norm(room)))[: len(far)]
    echo = np.pad(echo, (rate * delay_ms // 1000, 0))[: len(far)]
    return far, echo + 1e-4 * rng.normal(size=len(far))


def _speex(far, mic, rate, tail_ms):
    name = ctypes.util.find_library("speexdsp")
    if name is None:
        raise Missing("SpeexDSP is not installed")
    library, block = ctypes.CDLL(name), rate // 100
    library.speex_echo_state_init.restype = ctypes.c_void_p
    cancel = library.speex_echo_cancellation
    cancel.argtypes = [ctypes.c_void_p] * 4
    samples = np.rint(32768 * np.array([mic, far, mic])).astype(np.int16)
    # The addresses are worked out beforehand, so that nearly all the time is the library's.
    blocks = [[row[k:].ctypes.data for row in samples] for k in range(0, len(mic), block)]

    def run():
        state = ctypes.c_void_p(library.speex_echo_state_init(block, rate * tail_ms // 1000))
        library.speex_echo_ctl(state, SET_SAMPLING_RATE, ctypes.byref(ctypes.c_int(rate)))
        for heard, played, cleaned in blocks:
            cancel(state, heard, played, cleaned)
        library.speex_echo_state_destroy(state)
        return samples[2] / 32768

    return Rival(run)


@case(
    "EchoCanceller",
    "sample",
    sizes=[
        (16_000, 128, "float64"),
        (8_000, 64, "float32"),
        (16_000, 512, "float32"),
        (48_000, 128, "float32"),
    ],
    headline=(16_000, 128, "float64"),
)
def blocks(rate, tail_ms, dtype):
    """SpeexDSP (Debian's libspeexdsp1) is called through ctypes on 16-bit samples. It has no
    delay search; fastinfer's is on."""
    far, mic = conversation(rate, tail_ms)
    pairs = list(zip(*(x.astype(dtype).reshape(-1, rate // 100) for x in (far, mic)), strict=True))

    def ours():
        process = EchoCanceller(rate, tail_ms=tail_ms).process
        return np.concatenate([process(played, heard) for played, heard in pairs])

    def agree(cleaned, theirs):
        # From 20 Hz up, since SpeexDSP notches DC out of the microphone and fastinfer does not.
        high_pass = signal.butter(2, 20, "highpass", fs=rate, output="sos")
        audible = signal.sosfilt(high_pass, [mic, cleaned, theirs])
        before, left, their_left = np.linalg.norm(audible[:, -rate:], axis=1)
        assert left < their_left < before / 2
        assert np.linalg.norm(cleaned[-rate:]) < np.linalg.norm(mic[-rate:]) / 10

    rivals = {
        "NumPy": lambda: reference.cancel(far, mic, rate, tail_ms=tail_ms),
        "SpeexDSP": if_installed(_speex, far, mic, rate, tail_ms),
    }
    return Match(ours, rivals=rivals, agree=agree, items=len(mic))


@case("EchoCanceller, late echo, suppressed", "sample", sizes=[16_000])
def late_and_suppressed(rate):
    """The echo is 400 ms late, so the time includes finding it and replaying the past."""
    far, mic = conversation(rate, 128, delay_ms=400)
    twin = {"NumPy": lambda: reference.cancel(far, mic, rate, suppress=True)}
    return Match(
        lambda: EchoCanceller(rate, suppress=True).process(far, mic),
        rivals=twin,
        agree=within(1e-3),
        items=len(mic),
    )


@case("EchoCanceller, one block", "sample", survey=(161, 60_013))
def one_block(samples):
    arrays = [np.resize(x[4000:], samples) for x in conversation(16_000, 128)]
    few = [x[:3000] for x in arrays]
    twin = Rival(lambda far, mic: reference.cancel(far, mic, 16_000), few, len(few[0]))
    return Match(EchoCanceller(16_000).process, arrays, {"NumPy": twin}, within(1e-3))

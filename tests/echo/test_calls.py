"""Whole calls: late and jumping echoes, headsets, clicks, sweeps, and suppression."""

import itertools
import json

import numpy as np
import pytest
import soundfile
from scipy import ndimage, signal

from fastinfer.adaptive import EchoCanceller

RATE = 16_000


def late(mic, ms, rate=RATE):
    return np.pad(mic, (round(ms * rate / 1000), 0))[: len(mic)]


def hiss(length):
    return 1e-4 * np.random.default_rng(0).normal(size=length)


def lined_up(aec, far, mic):
    return aec.process(*(np.pad(x, (0, aec.latency)) for x in (far, mic)))[aec.latency :]


def energies(x, window):
    return np.lib.stride_tricks.sliding_window_view(x**2, window)[::160].sum(axis=1)


def real_calls(data, delay_ms, **options):
    """Return the mean reduction above 200 Hz, in the frames that hold nearly only echo."""
    high_pass, reductions = signal.butter(4, 200, "highpass", fs=RATE, output="sos"), []
    for name, frames in json.loads((data / "audio" / "aec_echo_frames.json").read_text()).items():
        far, mic = (soundfile.read(data / "audio" / f"{name}_{x}.wav")[0] for x in ("lpb", "mic"))
        delay, length = delay_ms * RATE // 1000, min(len(far), len(mic))
        signals = np.pad(far[:length], (0, delay)), np.pad(mic[:length], (delay, 0))
        cleaned = lined_up(EchoCanceller(RATE, **options), *signals)[delay:]
        samples = 800 * np.array(frames)[:, None] + np.arange(800)
        before, after = (
            np.sum(signal.sosfiltfilt(high_pass, x)[samples] ** 2) for x in (mic, cleaned)
        )
        reductions.append(10 * np.log10(before / after))
    return np.mean(reductions)


@pytest.mark.parametrize("delay_ms", [0, 100, 333, 850])
def test_real_calls_at_any_delay(data, delay_ms):
    assert real_calls(data, delay_ms) > 9
    assert real_calls(data, delay_ms, suppress=True) > 14


@pytest.mark.parametrize(
    ("rate", "delay_ms", "inputs"),
    [(8_000, 990, 1), (11_025, 130, 2), (16_000, 60, 1), (44_100, 500, 1), (96_000, 250, 2)],
)
def test_finds_the_delay(voice, echo_of, removed, rate, delay_ms, inputs):
    far = np.column_stack([voice(k, 6, rate) for k in range(inputs)])
    echo = sum(echo_of(x, k, rate, delay_ms=0) for k, x in enumerate(far.T))
    echo = late(echo, delay_ms, rate)
    aec = EchoCanceller(rate, inputs=inputs)
    assert (aec.delay_ms, aec.latency) == (None, 0)
    assert removed(echo, aec.process(far, echo + hiss(len(far))), 5, rate=rate) > 20
    assert aec.delay_ms == pytest.approx(delay_ms, abs=3)
    paths = aec.weights.reshape(-1, inputs)
    modelled = signal.fftconvolve(far, paths, axes=0)[: len(far)].sum(axis=1)
    assert removed(echo, echo - modelled, rate=rate) > 15


@pytest.mark.parametrize(("max_delay_ms", "delay_ms"), [(0, 300), (200, 600), (3000, 2500)])
def test_looks_only_as_far_as_it_is_told(voice, echo_of, max_delay_ms, delay_ms):
    far, aec = voice(0, 5), EchoCanceller(RATE, max_delay_ms=max_delay_ms)
    aec.process(far, late(echo_of(far, 0, delay_ms=0), delay_ms) + hiss(len(far)))
    assert aec.delay_ms == (pytest.approx(delay_ms, abs=3) if delay_ms < max_delay_ms else None)


@pytest.mark.parametrize(("first", "second"), [(0, 400), (700, 50), (200, 230), (200, 190)])
def test_follows_a_jump_and_is_not_louder(voice, echo_of, removed, first, second):
    far, aec = voice(1, 9), EchoCanceller(RATE)
    echo = echo_of(far, 0, delay_ms=0)
    mic = np.append(late(echo, first)[: 5 * RATE], late(echo, second)[5 * RATE :]) + hiss(len(far))
    cleaned = aec.process(far, mic)
    assert removed(mic, cleaned, 7) > 18
    assert aec.delay_ms == pytest.approx(second, abs=3)
    assert (energies(cleaned, 4000) < 10**0.1 * energies(mic, 4000)).all()


@pytest.mark.parametrize("seconds", np.arange(3, 3.5, 0.05).round(2))
def test_an_echo_that_stops_leaves_no_click(voice, echo_of, seconds):
    far = voice(1, 4)
    mic = echo_of(far, 0) * (np.arange(len(far)) < seconds * RATE) + 10 * hiss(len(far))
    cleaned = EchoCanceller(RATE).process(far, mic)
    assert (energies(cleaned, 4000) < 10**0.1 * energies(mic, 4000)).all()


@pytest.mark.parametrize("suppress", [False, True])
def test_no_jump_is_louder(voice, echo_of, suppress):
    rng = np.random.default_rng(0)
    for seed in range(30):
        far = voice(seed % 4, 4)
        echo, jump = echo_of(far, seed, delay_ms=0), rng.integers(2 * RATE, 3 * RATE)
        first, second = (late(echo, ms) for ms in rng.uniform(0, 850, 2))
        mic = np.append(first[:jump], second[jump:]) + rng.uniform(1, 10) * hiss(len(far))
        cleaned = lined_up(EchoCanceller(RATE, suppress=suppress), far, mic)
        assert (energies(cleaned, 4000) < 10**0.1 * energies(mic, 4000)).all()


@pytest.mark.parametrize("suppress", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_every_span_keeps_to_the_guards_bound(voice, echo_of, suppress, seed):
    rng, far = np.random.default_rng(seed), voice(seed % 4, 4)
    gains = 10 ** rng.uniform(-4, 0.5, (2, 40)) * rng.choice([-1, 0, 1], (2, 40))
    gains[:, :20] = [[1], [0]]  # then the echo and the near end each leap every 100 ms
    mic = (np.repeat(gains, 1600, axis=1) * [echo_of(far, seed), voice(5, 4)]).sum(axis=0)
    cleaned = lined_up(EchoCanceller(RATE, suppress=suppress), far, mic)
    assert cleaned[RATE : 2 * RATE].std() < mic[RATE : 2 * RATE].std() / 3
    excess = np.cumsum(cleaned**2 - 1.25 * mic**2)
    worst_from_here = np.maximum.accumulate(excess[::-1])[::-1] - excess
    just_before = 2 * signal.lfilter([1], [1, -31 / 32], mic**2)
    assert (worst_from_here <= 1.001 * just_before + 1e-12).all()


def test_real_calls_are_never_louder(data):
    for call in range(1, 6):
        far, mic = (
            soundfile.read(data / "audio" / f"aec_doubletalk{call}_{x}.wav", 10 * RATE)[0]
            for x in ("lpb", "mic")
        )
        cleaned = EchoCanceller(RATE).process(far, mic)
        assert (energies(cleaned, 4000) <= 10**0.1 * energies(mic, 4000)).all()


def test_the_tail_slides_with_a_delay_that_creeps_out_of_it(voice, echo_of, removed):
    far = np.tile(voice(2, 10), 12)
    places = 2 * np.arange(len(far)) * (1 + 200e-6)
    echo = echo_of(ndimage.map_coordinates(signal.resample_poly(far, 2, 1), [places]), 0)
    echo, aec = late(echo, 100), EchoCanceller(RATE)
    cleaned = aec.process(far, echo + hiss(len(far)))
    assert min(removed(echo, cleaned, second, second + 1) for second in range(10, 119)) > 20
    assert aec.delay_ms == pytest.approx(105 - 24, abs=3)
    gains = abs(np.fft.rfft(aec.weights))
    assert gains[-len(gains) // 20 :].max() < 2  # nothing grows at the edge of the band


def test_a_headset_is_left_alone(data):
    names = [f"aec_doubletalk{n}_lpb" for n in range(1, 6)] + ["aec_nearend_singletalk_mic"]
    voices = [soundfile.read(data / "audio" / f"{name}.wav")[0][: 5 * RATE] for name in names]
    for far in voices:
        for near in (x for x in voices if x is not far):
            aec = EchoCanceller(RATE, suppress=True)
            np.testing.assert_array_equal(lined_up(aec, far, near), near)
            assert aec.delay_ms is None


def test_voices_that_share_a_pitch_for_a_moment_are_no_echo(voice):
    for far, near in itertools.permutations([voice(seed, 4) for seed in range(6)], 2):
        np.testing.assert_array_equal(EchoCanceller(RATE).process(far, near), near)


@pytest.mark.parametrize("size", [300, 32_767, -1e30])
@pytest.mark.parametrize("played", [False, True])
def test_a_corrupt_sample_does_no_harm(voice, echo_of, removed, size, played):
    far = voice(3, 8)
    corrupt = far.copy()
    corrupt[5 * RATE] = size
    mic = echo_of(corrupt.clip(-1, 1) if played else far, 0) + hiss(len(far))
    cleaned = EchoCanceller(RATE).process(corrupt, mic)
    assert (energies(cleaned, 4000) < 10**0.1 * energies(mic, 4000)).all()
    assert removed(mic, cleaned, 6, 7) > 25


@pytest.mark.parametrize("size", [300, 32_767])
@pytest.mark.parametrize("at", [0, 500])
def test_a_corrupt_sample_before_any_echo_is_outlived(voice, echo_of, removed, size, at):
    far = voice(3, 4)
    mic = echo_of(far, 0) + hiss(len(far))
    far[at] = size
    assert removed(mic, EchoCanceller(RATE).process(far, mic), 2, 3) > 15


@pytest.mark.parametrize("channel", [0, 1])
@pytest.mark.parametrize(("size", "at", "count"), [(1e9, 0, 1), (-1e300, 500, 1), (3e4, 500, 200)])
def test_no_corruption_stops_the_learning(voice, echo_of, removed, channel, size, at, count):
    far = voice(3, 4)
    echo = echo_of(far, 0)
    signals = [far, echo + hiss(len(far))]
    signals[channel][at : at + count] = size * np.cos(np.arange(count))
    assert removed(echo, EchoCanceller(RATE).process(*signals), 3) > (25 if count == 1 else 15)


@pytest.mark.parametrize("channel", [0, 1])
def test_a_burst_of_garbage_in_a_call_is_outlived(voice, echo_of, removed, channel):
    far = voice(3, 8)
    echo = echo_of(far, 0)
    signals = [far, echo + hiss(len(far))]
    signals[channel][2 * RATE :][:3000] = 1e30 * np.cos(np.arange(3000))
    assert removed(echo, EchoCanceller(RATE).process(*signals), 6) > 20


@pytest.mark.parametrize("offsets", [(50, 0), (0, -50), (1e5, 1e5)])
@pytest.mark.parametrize(("start", "loss_db"), [(0, 2), (2 * RATE, 8)])
def test_no_offset_slows_the_learning(voice, echo_of, removed, offsets, start, loss_db):
    far = voice(3, 4)
    echo = echo_of(far, 0)
    mic, steps = echo + hiss(len(far)), np.outer(offsets, np.arange(len(far)) >= start)
    plain = EchoCanceller(RATE).process(far, mic)
    shifted = EchoCanceller(RATE).process(far + steps[0], mic + steps[1]) - steps[1]
    assert removed(plain, shifted, 3) > -loss_db


@pytest.mark.parametrize("floor", [0, 1e-4, 1e-3])
def test_five_minutes_of_the_near_end_alone(voice, echo_of, removed, floor):
    talk, near = voice(4, 10), voice(5, 10)
    pause = floor * np.random.default_rng(1).normal(size=len(talk))
    aec = EchoCanceller(RATE)
    aec.process(talk, echo_of(talk, 0) + hiss(len(talk)))
    aec.process(*np.zeros((2, 4000)))
    for turn in range(30):
        far = np.roll(pause, 999 * turn)
        aec.process(far, near + echo_of(far, 0) + hiss(len(far)))
    echo = echo_of(talk, 0)
    assert removed(echo, aec.process(talk, echo + hiss(len(talk))), 0, 2) > 38


def test_a_far_end_that_stays_faint_is_still_followed(voice, echo_of, removed):
    far = np.append(voice(4, 5), np.tile(voice(6, 10), 12) / 30)
    echo = np.append(echo_of(far, 0)[: -4 * RATE], echo_of(far, 1)[-4 * RATE :])
    assert removed(echo, EchoCanceller(RATE).process(far, echo + hiss(len(far)) / 30), 124) > 22


TIME = np.arange(5 * RATE) / RATE
OPENINGS = {
    "linear sweeps": signal.chirp(TIME % 1, 100, 1, 7000),
    "logarithmic sweeps": signal.chirp(TIME % 1, 100, 1, 7000, "logarithmic"),
    "a tone": np.sin(2000 * np.pi * TIME),
    "ring-back": (np.sin(880 * np.pi * TIME) + np.sin(960 * np.pi * TIME)) * (TIME % 3 < 2),
    "a key": (np.sin(1540 * np.pi * TIME) + np.sin(2672 * np.pi * TIME)) * (TIME % 0.2 < 0.1),
    "a scale": signal.sawtooth(440 * np.pi * 2 ** (4 * TIME // 1 / 12) * TIME),
}


@pytest.mark.parametrize("opening", OPENINGS)
@pytest.mark.parametrize("delay_ms", [0, 300])
def test_a_call_may_open_with_any_sound(voice, echo_of, removed, opening, delay_ms):
    def first_two_seconds(before):
        far = np.pad(np.append(before, voice(6, 2)), (0, delay_ms * RATE // 1000))
        echo = late(echo_of(far, 0), delay_ms)
        cleaned = EchoCanceller(RATE).process(far, echo + hiss(len(far)))
        return removed(echo[-2 * RATE :], cleaned[-2 * RATE :])

    reduction = first_two_seconds(0.1 * OPENINGS[opening])
    assert reduction > (13 if "sweeps" in opening else first_two_seconds([]))


@pytest.mark.parametrize("rate", [8_000, 16_000, 48_000])
def test_suppression_takes_distortion_and_spares_the_near_end(voice, echo_of, removed, rate):
    far = voice(7, 9, rate)
    echo = late(echo_of(np.tanh(2 * far) / 2, 0, rate), 200, rate)
    near = voice(8, 9, rate) / 2 * (np.arange(len(far)) > 6 * rate)
    linear, suppressed = (
        lined_up(EchoCanceller(rate, suppress=on), far, echo + near) for on in (False, True)
    )
    assert removed(linear, suppressed, 3, 6, rate) > 5
    assert removed(near, suppressed - near, 6, rate=rate) > 12

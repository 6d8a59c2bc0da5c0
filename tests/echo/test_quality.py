"""How much echo goes, and how much of the near end stays."""

import json

import numpy as np
import pytest
import soundfile
from scipy import ndimage, signal

from fastinfer.adaptive import EchoCanceller

RATE = 16_000


def cancel(far, mic, rate=RATE, **options):
    return EchoCanceller(rate, **options).process(far, mic)


def hiss(like, db, seed=0):
    return np.random.default_rng(seed).normal(size=len(like)) * like.std() * 10 ** (db / 20)


def during(start, stop, like, rate=RATE):
    time = np.arange(len(like)) / rate
    return (start <= time) & (time < stop)


def recording(data, name, rate=RATE):
    samples, native = soundfile.read(data / "audio" / f"{name}.wav")
    return signal.resample_poly(samples, rate, native)


def real_pair(data, end):
    far, mic = (recording(data, f"aec_{end}_singletalk_{part}") for part in ("lpb", "mic"))
    return far[: len(mic)], mic[: len(far)]


@pytest.mark.parametrize(("talker", "other"), [("male", "female"), ("female", "male")])
@pytest.mark.parametrize(("rate", "delay_ms"), [(16_000, 0), (8_000, 30), (44_100, 12)])
def test_measured_room_through_double_talk(data, removed, talker, other, rate, delay_ms):
    far = np.resize(recording(data, f"speech_{talker}", rate), 13 * rate)
    room = np.pad(recording(data, "rir_clap", rate), (delay_ms * rate // 1000, 0))[: rate // 8]
    echo = signal.fftconvolve(far, room)[: len(far)]
    near = np.resize(recording(data, f"speech_{other}", rate), len(far))
    near = near * echo.std() / near.std() * during(9, 12, far, rate) + hiss(echo, -50)
    left = cancel(far, echo + near, rate) - near
    assert removed(echo, left, 7, 9, rate) > 33
    assert removed(echo, left, 9, 12, rate) > 25
    assert removed(echo, left, 12, 13, rate) > 28


def test_real_far_end_recording(data, removed):
    far, mic = real_pair(data, "farend")
    assert removed(mic, cancel(far, mic)) > 16.445  # what NLMS, which cannot bear double talk, gets


def test_real_near_end_recording_passes(data, removed):
    far, mic = real_pair(data, "nearend")
    assert removed(mic, cancel(far, mic) - mic) > 50


def test_a_call_of_forty_minutes_stays_converged(data, removed):
    far, near = real_pair(data, "farend")[0], real_pair(data, "nearend")[1]
    echo = signal.fftconvolve(np.tile(far, 2), recording(data, "rir_clap")[:1900])
    echo = echo[len(far) : 2 * len(far)]
    near, noise = near[: len(far)] * 8 * echo.std(), hiss(echo, -46)
    aec = EchoCanceller(RATE)
    for turn in range(222):
        left = aec.process(far, echo + near * (turn % 3 == 0) + np.roll(noise, 999 * turn))
    assert removed(echo, left) > 40


def test_line_echo_paths_are_identified(data):
    far = np.random.default_rng(0).normal(size=24_000)
    for path in json.loads((data / "audio" / "g168_echo_paths.json").read_text()).values():
        taps = np.pad(np.multiply(path["taps"], path["gain"]), (0, 256 - len(path["taps"])))
        aec = EchoCanceller(8_000, tail_ms=32)
        aec.process(far, signal.lfilter(taps, 1, far))
        assert np.linalg.norm(aec.weights - taps) < 0.01 * np.linalg.norm(taps)


@pytest.mark.parametrize("seed", range(8))
def test_any_room_rate_and_level(voice, echo_of, removed, seed):
    rng = np.random.default_rng(seed)
    rate = [8_000, 11_025, 16_000, 22_050, 32_000, 44_100, 48_000, 96_000][seed]
    far = voice(seed, 12, rate)
    echo = echo_of(far, seed, rate, delay_ms=rng.uniform(0, 60), decay_ms=rng.uniform(5, 40))
    near = voice(seed + 100, 12, rate) * during(8, 11, far, rate) * rng.uniform(0.2, 1)
    near += hiss(echo, -50)
    far_gain, mic_gain = 10 ** rng.uniform(-8, 8, 2)
    left = cancel(far * far_gain, (echo + near) * mic_gain, rate) / mic_gain - near
    assert removed(echo, left, 6, 8, rate) > 25
    assert removed(echo, left, 8, 11, rate) > 20
    assert removed(echo, left, 11, 12, rate) > 20


@pytest.mark.parametrize("change", ["room", "sign", "louder", "quieter"])
def test_recovers_from_a_new_path(voice, echo_of, removed, change):
    far = voice(2, 10)
    echo = echo_of(far, 0)
    new = {"room": echo_of(far, 1), "sign": -echo, "louder": 10 * echo, "quieter": echo / 10}
    echo = np.where(during(0, 5, far), echo, new[change])
    assert removed(echo, cancel(far, echo + hiss(echo, -70)), 8) > 22


@pytest.mark.parametrize("floor", [0, 1e-7, 1e-4])
def test_holds_through_a_long_pause_in_which_the_near_end_talks(voice, echo_of, removed, floor):
    far = voice(3, 40)
    far = far * ~during(8, 38, far) + floor * np.random.default_rng(1).normal(size=len(far))
    echo = echo_of(far, 0)
    near = voice(4, 40) * during(8.5, 37.5, far) + hiss(echo, -50)
    left = cancel(far, echo + near) - near
    assert removed(near, left, 9, 37) > 50
    assert removed(echo, left, 38, 39) > 25


@pytest.mark.parametrize("floor", [0, 1e-30, 1e-4])
def test_starts_in_silence(voice, echo_of, removed, floor):
    far = voice(5, 10)
    far = far * during(4, 10, far) + floor * np.random.default_rng(1).normal(size=len(far))
    echo = echo_of(far, 0)
    near = voice(6, 10) * during(0, 3.5, far) + hiss(echo, -50)
    left = cancel(far, echo + near) - near
    assert removed(echo, left, 4, 4.5) > 0
    assert removed(echo, left, 8) > 25


@pytest.mark.parametrize("ppm", [-200, 60])
def test_tracks_a_drifting_clock(voice, echo_of, removed, ppm):
    far = voice(7, 10)
    places = 4 * np.arange(len(far)) * (1 + ppm / 1e6)
    echo = echo_of(ndimage.map_coordinates(signal.resample_poly(far, 4, 1), [places]), 0)
    aec = EchoCanceller(RATE)
    assert removed(echo, aec.process(far, echo + hiss(echo, -50)), 7, 9.9) > 25
    assert aec.drift_ppm == pytest.approx(ppm, abs=5)


def test_a_headset_gets_no_echo(voice, removed):
    near = voice(8, 10)
    near += hiss(near, -50)
    assert removed(near, cancel(voice(9, 10), near) - near) > 35


def test_a_muted_microphone_stays_silent_and_the_path_is_kept(voice, echo_of, removed):
    far = voice(10, 9)
    mic = echo_of(far, 0) * ~during(6, 8, far)
    cleaned = cancel(far, mic)
    assert abs(cleaned[during(6.02, 8, far)]).max() < 1e-12
    assert removed(mic, cleaned, 8.1) > 25


def test_an_offset_in_the_microphone_passes_and_does_no_harm(voice, echo_of, removed):
    far = voice(11, 8)
    echo = echo_of(far, 0)
    assert removed(echo, cancel(far, echo + 0.05) - 0.05, 6) > 25


def test_a_far_end_rich_in_low_notes_is_removed_deeply(echo_of, removed):
    far = signal.lfilter([1], [1, -0.95], np.random.default_rng(0).normal(size=12 * RATE))
    echo = echo_of(far, 0)
    assert removed(echo, cancel(far, echo), 10) > 50


def test_tones_and_clicks_leave_it_sound(voice, echo_of, removed):
    far = voice(12, 30)
    far = np.where(during(0, 22, far), 0.2 * np.sin(0.17 * np.arange(len(far))), far)
    far[RATE] = 1e3
    echo = echo_of(far, 0)
    mic = echo + 1e-4 * np.random.default_rng(0).normal(size=len(far))
    mic[3 * RATE] = 1e3
    cleaned = cancel(far, mic)
    assert removed(echo, cleaned, 15, 22) > 30
    assert removed(echo, cleaned, 28) > 20


@pytest.mark.parametrize("right", ["another voice", "the same", "inverted"])
def test_two_loudspeakers(voice, echo_of, removed, right):
    left = voice(13, 10)
    far = np.column_stack([left, {"the same": left, "inverted": -left}.get(right, voice(14, 10))])
    echo = echo_of(far[:, 0], 0) + echo_of(far[:, 1], 1)
    assert removed(echo, cancel(far, echo + hiss(echo, -50), inputs=2), 8) > 25


@pytest.mark.parametrize("offset", [0.02, 1, 5])
def test_an_offset_in_the_far_end_does_no_harm(voice, echo_of, removed, offset):
    far = voice(11, 8)
    echo = echo_of(far, 0)
    mic = echo + hiss(echo, -50)
    plain, shifted = (removed(echo, cancel(x, mic), 6) for x in (far, far + offset))
    assert shifted > plain - 4

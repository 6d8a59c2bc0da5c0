"""``fastinfer cancel`` on files as people save them."""

import os
import re
import tracemalloc

import numpy as np
import pytest
import soundfile

from fastinfer.adaptive import EchoCanceller
from fastinfer.cli import main


@pytest.fixture(autouse=True)
def _files(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("far.wav", call[0], 16_000)
    soundfile.write("mic.wav", call[1], 16_000)


def run(*arguments):
    return main(["cancel", *(arguments or ("far.wav", "mic.wav", "out.wav"))])


def folder():
    return {entry.name: entry.stat().st_mtime_ns for entry in os.scandir()}


def expected(far="far.wav", mic="mic.wav", **options):
    far, mic = (soundfile.read(name, always_2d=True)[0] for name in (far, mic))
    far = np.pad(far, ((0, len(mic)), (0, 0)))[: len(mic)]
    aec = (EchoCanceller(16_000, inputs=far.shape[1], **options) for _ in mic.T)
    return np.column_stack([a.process(far, x) for a, x in zip(aec, mic.T, strict=True)]).squeeze()


@pytest.mark.parametrize(
    ("name", "subtype", "out", "written", "step"),
    [
        ("mic.wav", "PCM_16", "out.wav", "PCM_16", 2**-15),
        ("mic.wav", "PCM_24", "OUT.WAV", "PCM_24", 2**-23),
        ("mic.wav", "FLOAT", "out.wav", "FLOAT", 1e-7),
        ("mic.wav", "FLOAT", "out.flac", "PCM_24", 2**-23),
        ("mic.wav", "ULAW", "out.wav", "PCM_16", 2**-15),
        ("Aufnahme für 1.flac", "PCM_16", "out.aiff", "PCM_16", 2**-15),
        ("mic.mp3", "MPEG_LAYER_III", "out.wav", "PCM_16", 2**-14),
        ("mic.ogg", "VORBIS", "out.wav", "PCM_16", 2**-15),
        ("mic.caf", "ALAC_24", "out.wav", "PCM_24", 2**-23),
    ],
)
def test_formats(call, name, subtype, out, written, step):
    soundfile.write(name, call[1], 16_000, subtype)
    assert run("far.wav", name, out) == 0
    assert soundfile.info(out).subtype == written
    np.testing.assert_allclose(soundfile.read(out)[0], expected(mic=name), atol=step, rtol=0)


@pytest.mark.parametrize(("speakers", "microphones"), [(1, 2), (2, 1), (2, 2)])
@pytest.mark.parametrize("far_length", [1000, 40_000, 96_000])
def test_stereo_and_unequal_lengths(call, speakers, microphones, far_length):
    soundfile.write("far.wav", np.outer(np.resize(call[0], far_length), [1, -1][:speakers]), 16_000)
    soundfile.write("mic.wav", np.outer(call[1], [1, 0.5][:microphones]), 16_000)
    assert run("far.wav", "mic.wav", "out.wav", "--tail-ms", "64") == 0
    np.testing.assert_allclose(soundfile.read("out.wav")[0], expected(tail_ms=64), atol=2**-15)


def test_flac_from_a_pipe_does_not_state_its_length(tmp_path):
    soundfile.write("mic.flac", soundfile.read("mic.wav")[0], 16_000)
    flac = bytearray((tmp_path / "mic.flac").read_bytes())
    flac[22:42] = bytes(20)  # the count of samples and their checksum
    (tmp_path / "mic.flac").write_bytes(flac)
    assert run("far.wav", "mic.flac", "out.wav") == 0
    assert soundfile.info("out.wav").format == "WAV"
    np.testing.assert_allclose(soundfile.read("out.wav")[0], expected(), atol=2**-15)


def test_report_and_plot(call, capsys, removed, tmp_path):
    assert run("far.wav", "mic.wav", "out.wav", "--plot", "levels.png") == 0
    report = capsys.readouterr().out
    reduction = float(re.search(r"echo reduction: (\S+) dB", report)[1])
    cleaned = soundfile.read("out.wav")[0]
    # The near voice lowers it far less than it does the ratio of the whole files.
    assert removed(call[1], cleaned) + 3 < reduction < removed(call[1], cleaned, 1.5, 2.5)
    assert re.search(r"delay: [56] ms", report)
    assert float(re.search(r"real-time factor: (\S+)", report)[1]) > 0
    assert (tmp_path / "levels.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("samples", [[0], [0] * 500, [32767, -32768, 1, -1] * 99])
def test_without_a_far_end_every_sample_is_kept(samples, capsys):
    soundfile.write("far.wav", np.zeros(10), 16_000)
    soundfile.write("mic.wav", np.array(samples, np.int16), 16_000)
    assert run("far.wav", "mic.wav", "out.wav", "--plot", "levels.svg") == 0
    assert soundfile.read("out.wav", dtype="int16")[0].tolist() == samples
    assert "no echo found" in capsys.readouterr().out


def test_swapped_files_are_suspected(capsys):
    assert run("mic.wav", "far.wav", "out.wav") == 0
    assert re.search("no echo found.*swapped", capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize("length", [100, 32_768, 48_000])
def test_suppression_adds_no_latency(call, length):
    soundfile.write("mic.wav", call[1][:length], 16_000)
    assert run("far.wav", "mic.wav", "out.wav", "--suppress") == 0
    aec = EchoCanceller(16_000, suppress=True)
    far, mic = (
        np.pad(soundfile.read(f)[0][:length], (0, aec.latency)) for f in ("far.wav", "mic.wav")
    )
    lined_up = aec.process(far, mic)[aec.latency :]
    np.testing.assert_allclose(soundfile.read("out.wav")[0], lined_up, atol=2**-15)


@pytest.mark.parametrize("damage", ["joined.ogg", "joined.mp3", "headless.mp3"])
@pytest.mark.parametrize("is_far", [False, True])
def test_a_file_that_decodes_only_in_part_is_refused(damage, is_far, capsys, tmp_path):
    sound = np.append(np.random.default_rng(0).normal(size=4000) / 5, np.zeros(36_000))
    soundfile.write(damage, sound, 16_000)
    whole = (tmp_path / damage).read_bytes()
    headless = damage == "headless.mp3"
    (tmp_path / damage).write_bytes(
        whole[whole.index(b"\xff\xf3", 40) :] if headless else whole * 2
    )
    assert run(*((damage, "mic.wav") if is_far else ("far.wav", damage)), "out.wav") == 2
    assert f"s of {damage} can be read" in capsys.readouterr().err
    assert "out.wav" not in folder()


def test_a_tag_may_follow_an_mp3(call, tmp_path):
    soundfile.write("mic.mp3", call[1], 16_000)
    with (tmp_path / "mic.mp3").open("ab") as file:
        file.write(b"TAG" + b" " * 125)
    assert run("far.wav", "mic.mp3", "out.wav") == 0


def test_overshoot_clips_and_does_not_wrap(call):
    far = 0.9 * np.sign(call[0][:32_000] + 1e-3 * np.random.default_rng(0).normal(size=32_000))
    soundfile.write("far.wav", far, 16_000)
    mic = 0.85 * far + np.random.default_rng(1).uniform(-0.2, 0.2, len(far))
    mic[30_000] = -far[30_000]  # a click against the echo, too short for the guard
    soundfile.write("mic.wav", mic, 16_000)
    assert run() == 0
    assert abs(expected()).max() > 1.5
    np.testing.assert_allclose(soundfile.read("out.wav")[0], expected().clip(-1, 1), atol=2**-14)


def test_memory_does_not_grow_with_the_file(call):
    assert run() == 0
    for name, samples in zip(("far.wav", "mic.wav"), call, strict=True):
        soundfile.write(name, np.tile(samples, 40), 16_000)
    tracemalloc.start()
    try:
        assert run() == 0
        assert tracemalloc.get_traced_memory()[1] < 4e6  # one signal would take 15e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("fast.wav mic.wav out.wav", "sample rates differ: fast.wav has 48000 Hz.*16000 Hz"),
        ("slow.wav slow.wav out.wav", "slow.wav: the sample rate must be 8000 to"),
        ("far.wav nan.wav out.wav", "nan.wav has NaN or infinity at sample 40000"),
        ("far.wav empty.wav out.wav", "empty.wav holds no samples"),
        ("many.wav mic.wav out.wav", "many.wav holds 9 channels"),
        ("absent.wav mic.wav out.wav", "absent.wav: No such file"),
        ("far.wav text.wav out.wav", "text.wav cannot be read as audio"),
        ("far.wav text.raw out.wav", "text.raw cannot be read as audio"),
        ("far.wav mic.wav ./mic.wav", "would overwrite"),
        ("far.wav mic.wav link.wav", "would overwrite"),
        ("far.wav mic.wav nowhere/out.wav", "nowhere does not exist"),
        ("far.wav mic.wav out.mp4", "OUT must end in .wav"),
        ("far.wav mic.wav out.wav --plot far.wav", "--plot must end in"),
        ("far.wav mic.wav out.wav --tail-ms -5", "--tail-ms must be"),
        ("far.wav mic.wav out.wav --max-delay-ms -5", "--max-delay-ms must be"),
    ],
)
def test_mistakes_are_named_and_touch_no_file(arguments, words, capsys, tmp_path):
    soundfile.write("fast.wav", np.zeros(9), 48_000)
    soundfile.write("slow.wav", np.zeros(9), 1_000)
    soundfile.write("nan.wav", np.append(np.zeros(40_000), np.nan), 16_000, "FLOAT")
    soundfile.write("empty.wav", np.zeros(0), 16_000)
    soundfile.write("many.wav", np.zeros((9, 9)), 16_000)
    for name in "text.wav", "text.raw", "out.wav":
        (tmp_path / name).write_text("not a sound")
    os.link("far.wav", "link.wav")
    before = folder()
    assert run(*arguments.split()) == 2
    assert re.search(words, capsys.readouterr().err)
    assert folder() == before


def test_ctrl_c_leaves_no_output(monkeypatch):
    def write_then_stop(sound, frames, write=soundfile.SoundFile.write):
        write(sound, frames)
        raise KeyboardInterrupt

    before = folder()
    monkeypatch.setattr(soundfile.SoundFile, "write", write_then_stop)
    assert run() == 130
    assert folder() == before


def test_a_full_disk_leaves_no_output(start_python):
    pytest.importorskip("resource")
    before = folder()
    script = (
        "import resource, sys; from fastinfer import adaptive, cli;"
        "adaptive.EchoCanceller(16000).compile();"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, 70_000));"
        "sys.exit(cli.main(['cancel', 'far.wav', 'mic.wav', 'out.wav']))"
    )
    process = start_python("-c", script)
    assert "out.wav could not be written" in process.communicate(timeout=600)[1]
    assert process.returncode == 2
    assert folder() == before


@pytest.mark.parametrize(
    ("gains", "cause"), [([1] * 9, "FLAC holds 8 at most"), ([32768], "times full scale")]
)
def test_what_flac_cannot_hold_is_refused(call, capsys, gains, cause):
    soundfile.write("mic.wav", np.outer(call[1], gains), 16_000, "FLOAT")
    before = folder()
    assert run("far.wav", "mic.wav", "out.flac") == 2
    assert cause in capsys.readouterr().err
    assert folder() == before

"""Saved results and checkpoints."""

import errno
import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from fastinfer.constellations import apsk, psk, qam
from fastinfer.montecarlo import Rayleigh, load, simulate

STORED = Path(__file__).parent / "version1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.json"


@pytest.mark.parametrize("c", [qam(16), psk(5)], ids=repr)
def test_results_come_back_whole(c, path):
    r = simulate(c, ebn0_db=[0, 20, 400], rng=2**70)
    r.save(path)
    assert load(path) == r


def test_version_1_results_open():
    r = load(STORED / "results.json")
    assert (r.seed, r.confidence, r.method.tolist()) == (1, 0.95, ["direct", "importance"])
    assert r.ser[0] == r.symbol_errors[0] / r.symbols[0] == pytest.approx(0.479, rel=0.01)
    assert r.ber[1] == pytest.approx(1.404e-19, rel=1e-3, abs=0)


@pytest.mark.parametrize(
    ("name", "c", "channel"), [("qam", qam(16), None), ("fading", apsk(16), Rayleigh(block=10))]
)
def test_version_1_checkpoints_continue_the_same_streams(name, c, channel, path):
    shutil.copy(STORED / f"checkpoint_{name}.json", path)
    options = {"ebn0_db": [0, 12], "precision": 0.01, "channel": channel}
    assert simulate(c, **options, checkpoint=path) == simulate(c, **options, rng=1)


@pytest.mark.parametrize(
    ("first", "then", "shared"),
    [
        ({"precision": 0.02}, {"precision": 0.004}, {"method": "direct"}),
        ({"precision": 0.02}, {"precision": 0.002}, {"method": "importance"}),
        ({"symbols": 100_050}, {"symbols": 300_070}, {"channel": Rayleigh(block=100)}),
        ({"symbols": 40_000}, {"symbols": 90_000}, {"channel": lambda x, rng: x * rng.random()}),
    ],
)
def test_asking_for_more_continues_the_run(first, then, shared, path):
    def run(**options):
        return simulate(qam(16), ebn0_db=[0, 4], **shared, **options)

    seed = run(**first, checkpoint=path).seed
    assert run(**first, checkpoint=path) == run(**first, rng=seed)
    assert run(**then, checkpoint=path) == run(**then, rng=seed)


def test_work_in_a_checkpoint_is_not_done_again(path):
    def first_draws(blocks, **options):
        draws = set()
        channel = lambda x, rng: draws.add(rng.random()) or x  # noqa: E731
        simulate(qam(16), ebn0_db=0, symbols=blocks * 16384, channel=channel, rng=1, **options)
        return draws

    done, needed = first_draws(20), first_draws(22)
    first_draws(20, checkpoint=path)
    assert first_draws(22, checkpoint=path) & needed == needed - done


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_a_killed_run_resumes_to_the_same_result(how, path, start_python):
    script = """
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
from fastinfer.constellations import qam
from fastinfer.montecarlo import simulate
simulate(qam(16), ebn0_db=[0, 6], symbols=10**15, rng=5, workers=1, checkpoint="run.json")
"""
    process = start_python("-c", script)
    while not path.exists() or not json.loads(path.read_text())["points"][0]["symbols"]:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    process.send_signal(getattr(signal, how))
    process.wait(timeout=20)
    done = json.loads(path.read_text())["points"][0]["symbols"]
    options = {"ebn0_db": [0, 6], "symbols": done + 10**7 + 1, "rng": 5}
    assert simulate(qam(16), **options, workers=3, checkpoint=path) == simulate(qam(16), **options)


@pytest.mark.parametrize(
    "change",
    [
        {"c": psk(16)},
        {"rng": 2},
        {"rule": "ml"},
        {"symbols": 10},
        {"channel": Rayleigh()},
        {"method": "importance"},
    ],
    ids=repr,
)
def test_another_jobs_file_is_refused_and_kept(change, path):
    job = {"c": qam(16), "ebn0_db": 0, "rng": 1, "symbols": 1000, "checkpoint": path}
    simulate(**job)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="different job"):
        simulate(**{**job, **change})
    assert path.read_bytes() == before


def test_a_function_with_other_settings_is_another_job(path):
    def run(gain):
        simulate(qam(16), ebn0_db=0, symbols=10, channel=lambda x, rng: gain * x, checkpoint=path)

    run(0.9)
    with pytest.raises(ValueError, match="differs in its channel"):
        run(0.8)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:-30],
        lambda text: "[1, 2]",
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace('"symbols": 1000', '"symbols": 900').replace("[1000]", "[]"),
    ],
)
def test_a_damaged_file_is_refused_and_kept(damage, path):
    job = {"ebn0_db": 0, "symbols": 1000, "checkpoint": path}
    r = simulate(qam(16), **job)
    path.write_text(damaged := damage(path.read_text()))
    with pytest.raises(ValueError, match=r"run\.json"):
        simulate(qam(16), **job)
    assert path.read_text() == damaged
    r.save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=r"run\.json"):
        load(path)


def test_a_full_disk_is_named_and_overwrites_nothing(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    simulate(qam(16), ebn0_db=0, symbols=1000, checkpoint=path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*run\.json"):
        simulate(qam(16), ebn0_db=0, symbols=2000, checkpoint=path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]

"""A checkpoint knows its job, takes further points and has one writer."""

import json
import os
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from fastinfer.constellations import psk
from fastinfer.montecarlo import Errors, simulate, sweep
from fastinfer.montecarlo._engine import checkpoint


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.json"


def trial(rng, n, *, x, law="a"):
    if os.environ.get("FAIL_AT") == str(x) and rng.spawn(1)[0].random() < 0.02:
        raise OSError("the instrument is off")
    counts = rng.binomial(8, 0.01, n)
    return {"mean": rng.normal(x, 9, n), "ber": Errors(counts, 8), "fer": counts > 0}


def impulses(p):
    return lambda s, rng: s + 5 * (rng.random(len(s)) < p)


def run_simulate(levels=(0,), **options):
    return simulate(psk(2), ebn0_db=levels, **{"symbols": 1000, "rng": 1, **options})


def run_sweep(levels=(0,), **options):
    return sweep(trial, {"x": levels}, **{"trials": 1000, "rng": 1, **options})


both = pytest.mark.parametrize("run", [run_simulate, run_sweep])


def saved_points(path):
    return json.loads(path.read_text())["points"]


def test_a_sweep_resumes_to_the_same_result(path):
    seed = sweep(trial, {"x": [1, 2], "law": "a"}, checkpoint=path).seed
    job = {"grid": {"law": ["b", "a"], "x": [2.0, 0.5]}, "precision": 0.04}
    assert sweep(trial, **job, checkpoint=path) == sweep(trial, **job, rng=seed)
    assert len(saved_points(path)) == 5


@both
def test_old_points_are_kept_and_new_ones_run(run, path):
    run([3, 1], checkpoint=path)
    old = saved_points(path)
    assert run([1, 2], checkpoint=path) == run([1, 2])
    assert saved_points(path)[:2] == old
    assert run([1, 2, 3, 3], checkpoint=path) == run([1, 2, 3, 3])
    assert len(saved_points(path)) == 3


def test_work_before_a_failure_is_kept_and_not_done_again(path, monkeypatch):
    monkeypatch.setenv("FAIL_AT", "2")
    with pytest.raises(RuntimeError, match="x=2 raised OSError: the instrument is off"):
        run_sweep([2], trials=10**6, checkpoint=path)
    done = saved_points(path)[0]["trials"]
    assert run_sweep([2], trials=done, checkpoint=path) == run_sweep([2], trials=done)
    with pytest.raises(RuntimeError):
        run_sweep([2], trials=done + 1)
    monkeypatch.delenv("FAIL_AT")
    assert run_sweep([2], trials=2 * done, checkpoint=path) == run_sweep([2], trials=2 * done)


def test_a_trial_that_failed_at_once_may_be_mended(path):
    with pytest.raises(TypeError):
        sweep(lambda rng, n, x: None, {"x": 0}, checkpoint=path)
    assert run_sweep(checkpoint=path) == run_sweep()


def test_another_function_is_another_job_though_it_acts_alike(path):
    run_simulate(channel=impulses(1e-6), checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"different job: .* the value of 'p'"):
        run_simulate(channel=impulses(3e-9), checkpoint=path)
    with pytest.raises(ValueError, match="different job"):
        run_sweep(checkpoint=path)
    assert path.read_bytes() == before
    run_simulate(channel=impulses(1e-6), checkpoint=path)


def test_another_batch_is_another_job(path):
    run_sweep(checkpoint=path)
    with pytest.raises(ValueError, match="differs in its batch"):
        run_sweep(batch=512, checkpoint=path)


def test_a_function_that_cannot_be_known_is_refused_but_resumes_a_file_of_0_2_0(path):
    def channel(s, rng, lock=threading.Lock()):  # noqa: B008
        return impulses(0.01)(s, rng)

    with pytest.raises(ValueError, match=r"could not tell this function from another.*lock"):
        run_simulate(channel=channel, checkpoint=path)
    assert not list(path.parent.iterdir())
    for function in channel, impulses(0.01):
        shutil.copy(Path(__file__).parent / "version1" / "checkpoint_function.json", path)
        job = {"levels": [4, 5], "symbols": 100_000, "channel": function}
        assert run_simulate(**job, rng=None, checkpoint=path) == run_simulate(**job)
    with pytest.raises(ValueError, match="different job"):
        run_simulate(channel=impulses(0.01 + 1e-12), symbols=100_000, checkpoint=path)


def test_a_second_process_is_refused_and_a_killed_one_leaves_nothing(path, start_python):
    script = """
import os, time
from fastinfer.montecarlo import sweep
def stall(_):  # in the middle of a save, with a forked worker that will outlive us
    if hasattr(os, "fork") and os.fork() == 0:
        time.sleep(5); os._exit(0)
    print(flush=True)
    time.sleep(600)
os.fsync = stall
sweep(print, {}, checkpoint="run.json")
"""
    process = start_python("-c", script)
    assert process.stdout.readline(), process.stderr.read()
    for run in run_simulate, run_sweep:
        with pytest.raises(RuntimeError, match=r"run\.json is in use by another run"):
            run(checkpoint=path)
    assert len(list(path.parent.iterdir())) == 2
    process.kill()
    process.wait()
    run_sweep(checkpoint=path)
    assert list(path.parent.iterdir()) == [path]


def test_a_second_run_in_one_process_is_refused(path):
    def nested(rng, n, where=str(path)):
        run_simulate(checkpoint=where)

    with pytest.raises(RuntimeError, match="in use by another run"):
        sweep(nested, {}, checkpoint=path)


@both
def test_a_file_that_another_program_holds_does_not_end_the_run(run, path, monkeypatch):
    def held(source, target, replace=Path.replace):
        if time.monotonic() < release:
            raise PermissionError(13, "Access is denied", str(source))
        return replace(source, target)

    expected = run()
    monkeypatch.setattr(Path, "replace", held)
    release = time.monotonic() + 0.3
    assert run(checkpoint=path) == expected
    assert len(saved_points(path)) == 1
    release = np.inf
    monkeypatch.setattr(checkpoint, "_PATIENCE_SECONDS", 0.1)
    with pytest.warns(UserWarning, match="lacks the last of this run's work"):
        assert run([1], checkpoint=path) == run([1])
    assert list(path.parent.iterdir()) == [path]

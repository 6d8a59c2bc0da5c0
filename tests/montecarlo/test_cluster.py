"""Executors, on real worker processes on this machine."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster

import fastinfer
from fastinfer.cli import main
from fastinfer.constellations import qam
from fastinfer.montecarlo import Errors, simulate, sweep
from fastinfer.montecarlo._engine import pool as pools
from fastinfer.montecarlo._engine import schedule

LOCAL = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


def closure_sweep(scale=3, **options):
    def trial(rng, n, *, p):
        return {"ber": Errors(rng.binomial(9, p, n), 9), "mean": scale * rng.random(n) / scale}

    return sweep(trial, {"p": [0.001, 0.1]}, rng=1, **options)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as cluster,
        Client(cluster) as c,
    ):
        yield c


def test_dask_gives_the_local_result(client):
    options = {"ebn0_db": [0, 5, 20], "precision": 0.002, "rng": 1}
    assert simulate(qam(16), **options, executor=client) == simulate(qam(16), **options)


def test_dask_runs_a_closure(client):
    assert closure_sweep(executor=client) == closure_sweep()
    with pytest.raises(RuntimeError, match=r"p=0\.001 raised TypeError"):
        closure_sweep(None, executor=client)


def test_a_worker_of_another_version_is_refused(client, monkeypatch):
    monkeypatch.setattr(fastinfer, "__version__", "9.9")
    for executor in client, client.get_executor():
        with pytest.raises(RuntimeError, match=r"worker.* version .* the caller has 9\.9"):
            closure_sweep(executor=executor)


def test_a_cluster_that_is_empty_or_gone_is_named_and_the_work_is_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_RECOUNT_SECONDS", 0.05)
    with (
        LocalCluster(n_workers=0, processes=False, protocol="tcp://", **LOCAL) as cluster,
        Client(cluster.scheduler_address, timeout=2, set_as_default=False) as own,
    ):
        job = {"trials": 10**15, "executor": own, "checkpoint": tmp_path / "run.json"}
        with monkeypatch.context() as patch:
            patch.setattr(pools, "_NO_WORKERS_SECONDS", 0.1)
            with pytest.raises(RuntimeError, match="has had no workers"):
                closure_sweep(**job)
        threading.Timer(0.3, cluster.close).start()
        with pytest.raises(ConnectionError, match="lost the connection to the Dask scheduler"):
            closure_sweep(**job)
    assert [file.name for file in tmp_path.iterdir()] == ["run.json"]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_worker_may_die_mid_run(client, tmp_path):
    started = tmp_path / "started"

    def slow(symbols, rng):
        started.touch()
        time.sleep(0.02)
        return 0.9 * symbols

    def kill_a_worker():
        while not started.exists():
            time.sleep(0.01)
        time.sleep(0.3)
        os.kill(victim, signal.SIGKILL)

    options = {"ebn0_db": 5, "symbols": 200 * 16384, "rng": 1}
    local = simulate(qam(16), channel=lambda x, rng: 0.9 * x, **options)
    victim = next(iter(client.run(os.getpid).values()))
    killer = threading.Thread(target=kill_a_worker, daemon=True)
    killer.start()
    assert simulate(qam(16), channel=slow, executor=client, **options) == local
    assert not killer.is_alive()


def test_the_command_takes_a_schedulers_address(client, capsys):
    command = ["ser", "16qam", "--ebn0", "0,20", "--seed", "1"]
    assert main([*command, "--scheduler", client.scheduler.address]) == 0
    remote = capsys.readouterr().out
    assert main(command) == 0
    assert capsys.readouterr().out == remote


def test_process_pools_work():
    options = {"ebn0_db": [0, 20], "rng": 1}
    local = simulate(qam(16), **options)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert simulate(qam(16), **options, executor=pool) == local
        assert closure_sweep(executor=pool) == closure_sweep()


def test_few_tasks_are_in_flight():
    class Counting(ThreadPoolExecutor):
        def submit(self, *arguments):
            futures.append(super().submit(*arguments))
            in_flight.append(sum(not future.done() for future in futures))
            return futures[-1]

    futures, in_flight = [], []
    with Counting(2) as pool:
        simulate(qam(16), ebn0_db=range(40), symbols=10**7, executor=pool)
    assert len(futures) >= 40
    assert max(in_flight) <= 6

"""Executors, on real worker processes on this machine."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster

from fastinfer.cli import main
from fastinfer.constellations import qam
from fastinfer.montecarlo import simulate


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as c,
    ):
        yield c


def test_dask_gives_the_local_result(client):
    options = {"ebn0_db": [0, 5, 20], "precision": 0.002, "rng": 1}
    assert simulate(qam(16), **options, executor=client) == simulate(qam(16), **options)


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

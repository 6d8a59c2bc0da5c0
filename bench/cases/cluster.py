"""Simulation on two Dask worker processes on this machine."""

import numpy as np

from bench.registry import Match, Rival, case
from fastinfer.constellations import qam
from fastinfer.montecarlo import simulate


def on_two_workers(items, once, limit, **options):
    from distributed import Client

    def run(**where):
        return simulate(qam(16), rng=1, **options, **where)

    simulate(qam(16), ebn0_db=0, symbols=1)
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    client = Client(n_workers=2, threads_per_worker=1, **addresses)
    client.run(simulate, qam(16), ebn0_db=0, symbols=1)
    results = []

    def both_agree(result):
        results.append(result)
        assert result == results[0]

    local = Rival(lambda: both_agree(run(workers=2)))
    return Match(
        items,
        lambda: both_agree(run(executor=client)),
        limit=(limit, local),
        once=once,
        close=client.close,
    )


@case("Two Dask workers", unit="symbol", sizes=[{"symbols": 2 * 10**9}, {"symbols": 18 * 10**10}])
def long_run(symbols):
    """Direct 16-QAM. The scheduler and the client share the two cores with the workers."""
    return on_two_workers(symbols, True, "two local threads", ebn0_db=6, symbols=symbols)


@case("Dask's cost a task", unit="task", sizes=[{"tasks": 100}])
def task_cost(tasks):
    """Tasks with next to no work: the cost of client, scheduler and worker together.

    Real tasks take 0.4 s, so one client can feed at least 0.4 s over this many workers.
    """
    return on_two_workers(tasks, False, "no cluster", ebn0_db=np.linspace(0, 9, tasks), symbols=128)

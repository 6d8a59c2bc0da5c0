"""Monte Carlo on a cluster.

Two Dask workers share two cores with the scheduler and the client. An empty task shows the cost of
all three, beside a real task's 0.4 s.
"""

import numpy as np
from distributed import Client

from bench.registry import Match, Rival, case
from fastinfer.constellations import qam
from fastinfer.montecarlo import simulate


def on_two_workers(limit, **options):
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
    return Match(lambda: both_agree(run(executor=client)), limit=(limit, local), close=client.close)


@case("16-QAM on two workers", "symbol", sizes=[2 * 10**9, 10**10])
def long_run(symbols):
    return on_two_workers("two local threads", ebn0_db=6, symbols=symbols)


@case("Empty tasks", "task", sizes=[100])
def task_cost(tasks):
    return on_two_workers("no cluster", ebn0_db=np.linspace(0, 9, tasks), symbols=128)

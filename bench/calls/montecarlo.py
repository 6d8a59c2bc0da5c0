import functools
import tempfile
from pathlib import Path

import numpy as np

from bench.cases.montecarlo import komm_loop, komm_qam, same_rates
from bench.survey import Call, surveyed
from fastinfer.constellations import qam
from fastinfer.montecarlo import Rician, load, simulate
from fastinfer.reference import montecarlo as reference

QAM = qam(16)


def _fixed(size, peers=None, **fading):
    channel = Rician(**fading) if fading else None
    options = {"esn0_db": 10, "symbols": size, "channel": channel, "rng": 1, "workers": 1}
    rng = np.random.default_rng(0)
    return Call(
        lambda: simulate(QAM, **options),
        reference=lambda: (
            *reference.direct(QAM.coordinates, QAM.priors, 0.1, size, rng, **fading),
            size,
        ),
        peers=peers or {},
        agree=same_rates,
    )


@surveyed("simulate, a fixed count", tiny=1001, large=500_009, unit="symbol")
def fixed_count(size):
    return _fixed(size, {"komm": lambda: komm_loop(QAM, 0.1, komm_qam(16), size).call})


@surveyed("simulate, Rician fading", tiny=1001, large=500_009, unit="symbol")
def fading(size):
    return _fixed(size, k=3)


@surveyed("simulate, a curve to 1%", tiny=1, large=37, unit="SNR")
def curve(size):
    return Call(lambda x: simulate(QAM, ebn0_db=x, rng=1, workers=1), [np.linspace(0, 20, size)])


@surveyed("Simulation.save, then load", tiny=3, large=301, unit="SNR")
def save_and_load(size):
    result = functools.cache(lambda: simulate(QAM, ebn0_db=np.linspace(0, 9, size), symbols=99))

    def round_trip():
        with tempfile.TemporaryDirectory() as folder:
            result().save(Path(folder) / "r.json")
            return load(Path(folder) / "r.json")

    return Call(round_trip)

"""Your own experiment.

A trial that does no work shows the cost of `sweep` itself, beside a NumPy loop that seeds a
generator for each batch and has no intervals or stopping. The DPSK loop draws float32 noise.
"""

import functools

import numpy as np

from bench.registry import Match, case, close
from fastinfer.montecarlo import Errors, noise, sweep
from fastinfer.reference import sweep as reference


@case("noise", "value", sizes=[65_536], survey=[1024, 1 << 20], dtype="complex64")
@case("noise", "value", sizes=[65_536], dtype="float32")
def gaussian_noise(size, dtype):
    rng = np.random.default_rng(0)
    twin = functools.partial(reference.noise, rng, size, 2.0, dtype)

    def agree(ours, theirs):
        assert abs(ours.var() / theirs.var() - 1) < 10 / np.sqrt(size)

    return Match(lambda: noise(rng, size, 2.0, dtype=dtype), rivals={"NumPy": twin}, agree=agree)


def run(trial, batches, batch, workers=1):
    r = sweep(trial, {}, trials=batches * batch, batch=batch, rng=1, workers=workers)
    return {name: (r[name].value,) for name in r}


@case("sweep, an idle trial", "batch", sizes=[(1000, 1024), (200, 1 << 20)], kind="booleans")
@case("sweep, an idle trial", "batch", survey=[(100, 1024), (100, 1 << 16)], kind="Errors")
@case("sweep, an idle trial", "batch", survey=[(100, 1024), (100, 1 << 16)], kind="numbers")
def idle_trial(batches, batch, kind):
    counts = np.random.default_rng(0).poisson(1, batch)
    values = {"booleans": counts > 0, "Errors": counts / 100, "numbers": counts / 3}[kind]
    output = Errors(counts, out_of=100) if kind == "Errors" else values
    return Match(
        lambda: run(lambda rng, n: {"x": output}, batches, batch),
        rivals={"NumPy": lambda: reference.means(lambda rng, n: {"x": values}, batches, batch, 1)},
        agree=lambda ours, theirs: close()(ours["x"][0], theirs["x"][0]),
    )


@case("sweep, DPSK", "bit", sizes=[1 << 21, 1 << 25])
def dpsk(bits):
    batch = 1 << 16

    def trial(draw, rng, n):
        z = 1 + draw(rng, 2 * n, 0.25, dtype=np.complex64)
        return {"ber": (z[:n] * z[n:].conj()).real < 0}

    def agree(ours, theirs):
        rate = ours["ber"][0]
        assert abs(rate - theirs["ber"][0]) < 7 * np.sqrt(rate / bits)

    ours, theirs = (functools.partial(trial, draw) for draw in (noise, reference.noise))
    return Match(
        functools.partial(run, ours, bits // batch, batch),
        rivals={"NumPy": lambda: reference.means(theirs, bits // batch, batch, 1)},
        agree=agree,
        threaded=True,
    )

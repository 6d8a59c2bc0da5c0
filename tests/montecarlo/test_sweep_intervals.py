"""The 95% intervals of `sweep` cover, with stopping, and are no wider than they need be."""

import numpy as np
import pytest

from fastinfer.montecarlo import Errors, sweep


def rarely(chance, draw):
    """Return trials that are zero but for a few, whose order does not matter."""

    def trials(rng, n):
        values, count = np.zeros(n), rng.binomial(n, chance)
        values[:count] = draw(rng, count)
        return values

    return trials


def frames(chance, draw):
    return lambda rng, n: Errors(rarely(chance, draw)(rng, n), out_of=1000)


def ten_bits(rng, n):
    return rng.poisson(10, n)


def with_outages(chance):
    return lambda rng, n: np.where(rng.random(n) < chance, 1000, ten_bits(rng, n))


def hits(rng, n):
    return np.arange(n) < rng.binomial(n, 0.01)


def repeated(draw, runs, **options):
    trial = lambda rng, n: {"y": draw(rng, n)}  # noqa: E731
    found = [sweep(trial, {}, rng=seed, workers=1, **options)["y"] for seed in range(runs)]
    return np.array([(y.value, y.low, y.high) for y in found]).T


CASES = {
    "rate": (hits, 0.01, {"precision": 0.3}),
    "rate just over the floor": (hits, 0.01, {"precision": 0.2, "floor": 0.0099}),
    "small failures": (frames(0.1, ten_bits), 0.001, {}),
    "whole frames": (frames(0.005, lambda rng, n: 1000), 0.005, {"precision": 0.3}),
    "rare outages": (frames(1, with_outages(0.001)), 0.01099, {}),
    "bursts among failures": (frames(0.5, with_outages(0.01)), 0.00995, {}),
    "few failures": (frames(0.003, lambda rng, n: rng.geometric(0.02, n)), 15e-5, {"trials": 1}),
    "negative mean": (lambda rng, n: rng.normal(-1, 3, n), -1, {}),
    "skewed mean": (lambda rng, n: rng.lognormal(0, 2, n), np.e**2, {"precision": 0.3}),
    "rarely nonzero": (
        rarely(0.005, lambda rng, n: rng.exponential(9, n)),
        0.045,
        {"precision": 0.4},
    ),
    "nearly constant": (lambda rng, n: 6 - rarely(1e-4, lambda rng, n: 6)(rng, n), 5.9994, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_coverage(name):
    trials, truth, options = CASES[name]
    _, low, high = repeated(trials, 100, **options)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93


@pytest.mark.parametrize(
    "sizes", [lambda rng, n: 1 + rng.poisson(9, n), lambda rng, n: rng.geometric(0.1, n)]
)
def test_a_hundred_failed_frames_bound_the_rate_within_1_7(sizes):
    def trials(rng, n):
        return Errors(np.append(sizes(rng, 100), np.zeros(n - 100)), out_of=1000)

    value, _, high = repeated(trials, 20, trials=1, batch=10_000)
    assert (high < 1.7 * value).all()


def test_a_normal_mean_has_nearly_the_normal_interval():
    _, low, high = repeated(lambda rng, n: rng.normal(size=n), 5, trials=2**16)
    np.testing.assert_allclose(high - low, 2 * 1.96 / 256, rtol=0.03)


def test_a_constant_is_exact_and_stops():
    r = sweep(lambda rng, n, c: {"y": np.full(n, c)}, {"c": [0.1, -7, 1e-200]})
    assert r["y"].value.tolist() == [0.1, -7, 1e-200]
    assert (r.trials == 4096).all()
    np.testing.assert_allclose([r["y"].low, r["y"].high], [r["y"].value] * 2, rtol=1e-3)

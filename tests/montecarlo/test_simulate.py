"""What `simulate` promises about seeds, stopping, channels, results and bad input."""

import functools
import pickle
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from fastinfer import ConvergenceWarning
from fastinfer._kernels.montecarlo import screened
from fastinfer.constellations import Constellation, apsk, orthogonal, pam, psk, qam, snr
from fastinfer.montecarlo import Rayleigh, Rician, curves, simulate
from fastinfer.montecarlo._links.link import NoiseLevel
from fastinfer.theory import error_rates, q


def jitter(symbols, rng):
    return symbols * np.exp(0.1j * rng.standard_normal(len(symbols)))


@pytest.mark.parametrize(
    "options",
    [
        {"symbols": 100_003},
        {"symbols": 30_000_003},
        {"method": "direct", "precision": 0.002},
        {"method": "importance", "precision": 0.001},
        {"channel": Rayleigh(block=37), "symbols": 20_000_003},
        {"channel": jitter, "symbols": 300_001},
    ],
)
def test_workers_never_change_a_result(options):
    def run(**more):
        return simulate(qam(16), ebn0_db=[3, 6], **options, **more)

    with ThreadPoolExecutor(2) as pool:
        results = [run(rng=7, workers=n) for n in (1, 2, 3)] + [run(rng=7, executor=pool)]
    assert results[1:] == results[:-1]
    assert (run(rng=8).bit_errors != results[0].bit_errors).all()
    assert "symbols" not in options or (results[0].symbols == options["symbols"]).all()


def direct_sampler(c, esn0_db, channel=None):
    options = {"rule": "map", "method": "direct", "device": "cpu", "confidence": 0.95}
    settings = curves.check_settings(
        channel=channel, precision=0.1, symbols=None, max_symbols=1, **options
    )
    link, levels = curves.make_curve(c, snr.resolve(c, None, esn0_db), settings)
    return link.sampler(1, NoiseLevel(esn0_db, float(levels.sigma[0])), "direct")


@pytest.mark.parametrize("channel", [None, Rayleigh(block=3), jitter])
def test_any_cut_between_trials_gives_the_same_tally(channel):
    sampler = direct_sampler(qam(16), 9, channel)
    (whole,) = sampler.run([0, 301], sampler.trial_length)
    parts = sampler.run([0, 1, 8, 135, 301], sampler.trial_length)
    assert functools.reduce(lambda a, b: a.merged(b), parts) == whole
    assert whole.sums["ser"].events > 10


@pytest.mark.parametrize(
    "c",
    [
        qam(64),
        pam(2),
        psk(5),
        Constellation(np.random.default_rng(0).permutation(qam(16).points)),
        Constellation(apsk(16).points, priors=np.arange(1, 17) ** 3 / 136**2),
    ],
)
def test_skipping_symbols_that_cannot_be_wrong_changes_no_count(c, monkeypatch):
    bounds = [0, 12_345, 24_690, 200_001]  # ranges start on odd trials too
    for esn0_db in range(-3, 27, 2):
        sampler = direct_sampler(c, esn0_db)
        monkeypatch.setattr(screened, "MAX_QUEUED_SHARE", 0)
        every = sampler.run(bounds, 1)
        monkeypatch.setattr(screened, "MAX_QUEUED_SHARE", 2)
        assert sampler.run(bounds, 1) == every


def test_a_slow_channel_function_is_shared_among_threads():
    inside, at_once = [], []

    def channel(symbols, rng):
        inside.append(None)
        time.sleep(0.02)
        at_once.append(len(inside))
        inside.pop()
        return symbols

    simulate(psk(2), ebn0_db=[0, 1], channel=channel, symbols=10**5, workers=2)
    assert max(at_once) == 2


@pytest.mark.parametrize("options", [{}, {"symbols": 10**5}])
def test_each_point_is_as_if_run_alone(options):
    together = simulate(qam(16), ebn0_db=[25, 5, 0], rng=3, **options)
    alone = [simulate(qam(16), ebn0_db=x, rng=3, **options).ber[0] for x in (25, 5, 0)]
    assert together.ber.tolist() == alone


def test_the_seed_repeats_a_run():
    for rng in None, np.random.default_rng(1), 2**100:
        first = simulate(qam(16), ebn0_db=3, rng=rng)
        assert simulate(qam(16), ebn0_db=3, rng=first.seed) == first


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_scale_changes_no_count(scale):
    priors, points = [0.1, 0.4, 0.4, 0.1], np.array([-3, -1, 1, 3])
    plain, scaled = (
        simulate(Constellation(points * s, priors=priors), ebn0_db=[0, 20], rng=1)
        for s in (1, scale)
    )
    np.testing.assert_allclose(scaled.ser, plain.ser, rtol=1e-9)


def test_counters_pass_32_bits_in_constant_memory():
    simulate(qam(16), ebn0_db=0, symbols=1)
    tracemalloc.start()
    r = simulate(qam(16), ebn0_db=-400, symbols=6e9, rng=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert r.symbols[0] == 6 * 10**9
    assert r.symbol_errors[0] == pytest.approx(6e9 * 15 / 16, rel=2e-5)
    assert r.bit_errors[0] == pytest.approx(12e9, rel=4e-5)
    assert peak < 1e6


def test_auto_reaches_the_precision_by_the_cheaper_method():
    r = simulate(qam(16), ebn0_db=np.arange(0, 25), rng=1)
    assert r.converged.all()
    assert (np.diff(r.ser_interval)[:, 0] <= 0.02 * r.ser).all()
    assert (r.method[0], r.method[-1]) == ("direct", "importance")
    assert r.symbols.max() < 10**6
    assert simulate(qam(16), ebn0_db=24, symbols=10).method[0] == "direct"


def test_stopping_short_is_said():
    with pytest.warns(ConvergenceWarning, match="Eb/N0 20 dB"):
        r = simulate(qam(16), ebn0_db=[0, 20], method="direct", max_symbols=100_001, rng=1)
    assert r.converged.tolist() == [True, False]
    assert r.symbols[1] == 100_001


def test_a_users_channel_acts_before_the_noise_and_unknown_to_the_receiver():
    options = {"symbols": 2_000_001, "rng": 1}

    def halve_in_place(symbols, rng):
        symbols *= 0.5
        return symbols

    for c in psk(8), orthogonal(8), Constellation(psk(5).coordinates):
        r = simulate(c, esn0_db=12, channel=halve_in_place, **options)
        assert r.ser[0] == pytest.approx(error_rates(c, esn0_db=12 - 6.0206).ser[0], rel=0.015)
    turned = simulate(pam(2), esn0_db=3, channel=lambda x, rng: x * np.exp(1j), **options)
    assert turned.ser[0] == pytest.approx(q(np.cos(1) * np.sqrt(2 * 10**0.3)), rel=0.015)
    lopsided = Constellation([-1, 1], priors=[0.1, 0.9])
    r = simulate(lopsided, esn0_db=-3.0103, channel=lambda x, rng: x.astype("f"), **options)
    assert r.ser[0] == pytest.approx(0.0700607, rel=0.015)


def test_each_block_has_its_own_generator():
    draws = []
    simulate(
        psk(2),
        ebn0_db=[0, 1],
        symbols=10**5,
        channel=lambda x, rng: draws.append(rng.random()) or x,
    )
    assert len(set(draws)) == len(draws) == 14


def test_results_are_frozen_flat_and_readable():
    r = simulate(psk(6), ebn0_db=[0, 20], rng=1)
    assert r.ber is r.ber_interval is r.bit_errors is None
    assert pickle.loads(pickle.dumps(r)) == r
    assert pd.DataFrame(r.to_dict())["ser_high"].tolist() == r.ser_interval[:, 1].tolist()
    assert f"{r.ser[1]:.6g}" in repr(r)
    with pytest.raises(AttributeError):
        r.ser = 0


def test_progress_is_shown_only_when_wanted(capsys):
    simulate(qam(16), ebn0_db=0)
    assert capsys.readouterr() == ("", "")
    simulate(qam(16), ebn0_db=0, progress=True)
    assert "simulating" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"symbols": 0}, "symbols must be from 1"),
        ({"symbols": 2.5}, "whole"),
        ({"precision": 0}, "precision"),
        ({"confidence": 95}, "confidence"),
        ({"method": "fast"}, "'auto', 'direct', 'importance'"),
        ({"rule": "nearest"}, "rule"),
        ({"workers": 0}, "workers"),
        ({"rng": "seed"}, "rng"),
        ({"executor": 4}, "executor"),
        ({"checkpoint": 3}, "checkpoint"),
        ({"channel": "rayleigh"}, r"Rayleigh\(\)"),
        ({"channel": Rayleigh}, r"Rayleigh\(\)"),
        ({"channel": Rician(1), "method": "importance", "device": "cuda"}, "on cuda.*sweep"),
        ({"channel": jitter, "device": "cuda"}, "cpu"),
        ({"channel": lambda x, rng: x[1:]}, "shape"),
        ({"channel": lambda x, rng: None}, "not None"),
        (
            {"channel": lambda x, rng: np.where(np.arange(len(x)) == 5, np.nan, x)},
            "output has NaN at index 5",
        ),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        simulate(qam(16), ebn0_db=0, **options)


def test_bad_fading_models():
    for make, name in (lambda: Rician(-1), "k"), (lambda: Rayleigh(block=0), "block"):
        with pytest.raises(ValueError, match=f"^{name} must"):
            make()


def test_a_blocks_generator_can_spawn():
    draws = []

    def channel(symbols, rng):
        draws.extend(child.random() for child in (*rng.spawn(2), *rng.spawn(1), rng))
        return symbols

    for _ in range(2):
        simulate(psk(2), ebn0_db=0, symbols=20_000, channel=channel, rng=1, workers=1)
    assert (len(draws), len(set(draws))) == (16, 8)

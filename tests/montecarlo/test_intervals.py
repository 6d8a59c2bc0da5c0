"""95% intervals cover. Each SNR has its own stream, so SNRs 1e-6 dB apart are separate runs."""

import itertools

import numpy as np
import pytest
from scipy import stats

from fastinfer.constellations import Constellation, psk, qam
from fastinfer.montecarlo import Rayleigh, simulate
from fastinfer.montecarlo._engine.tally import Sums, Tally
from fastinfer.montecarlo._links.function import FunctionSampler
from fastinfer.theory import error_rates, q

SCRAMBLED = Constellation(np.random.default_rng(0).permutation(qam(64).points))


def repeated(c, level, runs, **options):
    levels = level + 1e-6 * (np.arange(runs) - runs // 2)
    return simulate(c, ebn0_db=levels, rng=1, workers=1, **options)


def coverage(interval, rate):
    return np.mean((interval[:, 0] <= rate) & (rate <= interval[:, 1]))


@pytest.mark.parametrize(
    ("c", "level", "options"),
    [
        (qam(16), -5, {"symbols": 2000}),
        (qam(16), 12, {"symbols": 5000}),
        (SCRAMBLED, 8, {"symbols": 3000}),
        (SCRAMBLED, 15, {"symbols": 1000}),
        (qam(16), 11, {"method": "direct", "precision": 0.3}),
        (qam(16), 3, {"method": "direct", "precision": 0.03}),
        (qam(16), -5, {"method": "importance", "precision": 0.02}),
        (qam(16), 10, {"method": "importance", "precision": 0.3}),
        (SCRAMBLED, 24, {"method": "importance", "symbols": 100}),
        (psk(8, gray=False), 20, {}),
    ],
    ids=repr,
)
def test_coverage_over_awgn(c, level, options):
    r = repeated(c, level, 2000, **options)
    exact = error_rates(c, ebn0_db=r.ebn0_db)
    assert coverage(r.ser_interval, exact.ser) >= 0.93
    assert coverage(r.ber_interval, exact.ber) >= 0.93


def test_intervals_are_no_wider_than_they_need_be():
    r = repeated(SCRAMBLED, 8, 1000, symbols=20_000)
    for rate, interval in (r.ser, r.ser_interval), (r.ber, r.ber_interval):
        assert np.diff(interval).mean() == pytest.approx(2 * 1.96 * rate.std(), rel=0.1)


def test_symbol_intervals_are_clopper_pearson():
    r = simulate(qam(16), ebn0_db=[0, 13, 30], symbols=10**6, rng=1)
    expected = [stats.binomtest(int(k), 10**6).proportion_ci() for k in r.symbol_errors]
    np.testing.assert_allclose(r.ser_interval, expected, rtol=1e-6)
    assert r.ser[2] == 0
    assert r.ser_interval[2, 1] == r.ber_interval[2, 1] == pytest.approx(3.68887e-6, rel=1e-5)


@pytest.mark.parametrize("options", [{"symbols": 100_000}, {"symbols": 10_500}, {"precision": 0.3}])
def test_coverage_under_block_fading(options):
    r = repeated(psk(2), 10, 500, channel=Rayleigh(block=1000), method="direct", **options)
    assert coverage(r.ber_interval, 0.0232687) >= 0.94
    assert r.ber.mean() == pytest.approx(0.0232687, rel=0.08)


def test_coverage_when_a_users_channel_has_memory():
    def sometimes_weak(symbols, rng):
        return symbols * (0.5 if rng.random() < 0.3 else 1)

    r = repeated(psk(2), 4, 150, channel=sometimes_weak, symbols=400_000)
    distance = np.sqrt(2 * 10**0.4)
    assert coverage(r.ber_interval, 0.3 * q(distance / 2) + 0.7 * q(distance)) >= 0.92


def test_a_memoryless_users_channel_is_not_punished():
    plain, through = (
        repeated(qam(16), 8, 10, channel=f, symbols=10**6) for f in (None, lambda x, _: x)
    )
    ratio = np.diff(through.ser_interval).mean() / np.diff(plain.ser_interval).mean()
    assert 1 <= ratio < 1.4


@pytest.mark.parametrize(("level", "symbols"), [(10, 100_000), (20, 1_000_000)])
def test_coverage_when_a_few_blocks_hold_most_errors(level, symbols):
    def slow_fading(symbols, rng):
        return symbols * np.sqrt(rng.exponential())

    r = repeated(psk(2), level, 10**8 // symbols, channel=slow_fading, symbols=symbols)
    assert coverage(r.ber_interval, (1 - (1 + 10 ** (-level / 10)) ** -0.5) / 2) >= 0.9


def test_a_function_runs_thousands_of_blocks_unless_the_distribution_free_bound_is_met():
    r = simulate(psk(2), ebn0_db=[-10, 4], channel=lambda x, rng: x, precision=0.02, rng=1)
    early, late = r.symbols // 16384
    assert early < 512
    assert late == 4096
    # An outage in one block of a hundred would not have shown yet.
    assert r.ber_interval[0, 1] > 0.99 * r.ber[0] + 0.01 * 0.5


@pytest.mark.parametrize(("outage", "precision"), [(1 / 200, 0.1), (1e-3, 0.1), (1e-3, 0.02)])
def test_coverage_with_rare_outages(outage, precision, monkeypatch):
    def draw_counts(sampler, bounds, length):  # the errors of BPSK at 4 dB, without its symbols
        tallies = []
        for start, stop in itertools.pairwise(bounds):
            is_out = rng.random(stop - start) < outage
            counts = rng.normal(np.where(is_out, 8192, 205), np.where(is_out, 64, 14))
            sums = Sums.of_counts(counts.round().astype(int).tolist())
            tallies.append(Tally((stop - start) * length, {"ser": sums, "ber": sums}))
        return tallies

    rng = np.random.default_rng(1)
    monkeypatch.setattr(FunctionSampler, "run", draw_counts)
    monkeypatch.setattr(FunctionSampler, "seconds_per_trial", 1e-6)
    r = repeated(psk(2), 4, 100, channel=lambda x, rng: x, precision=precision)
    assert coverage(r.ber_interval, (205 + (8192 - 205) * outage) / 16384) >= 0.93


def test_a_run_does_not_stop_before_it_has_met_an_outage():
    r = repeated(psk(2), 4, 20, channel=lambda x, rng: x * (rng.random() > 0.03), precision=0.8)
    assert coverage(r.ber_interval, 0.97 * q(np.sqrt(2 * 10**0.4)) + 0.03 / 2) >= 0.9

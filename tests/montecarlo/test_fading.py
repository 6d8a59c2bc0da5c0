"""Flat fading: theory against outside values, and both ways of sampling against theory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from fastinfer.constellations import Constellation, apsk, orthogonal, psk, qam
from fastinfer.montecarlo import MIMO, Nakagami, Rayleigh, Rician, simulate
from fastinfer.theory import error_rates

SURE = {"confidence": 0.9999, "rng": 1}
SHAPED = Constellation([-3, -1, 1, 3], priors=[0.02, 0.5, 0.38, 0.1])


def assert_covers(r, exact):
    for rate, interval in (exact.ser, r.ser_interval), (exact.ber, r.ber_interval):
        assert ((interval[:, 0] <= rate) & (rate <= interval[:, 1])).all()


@pytest.mark.parametrize("branches", [1, 2, 7, 64])
def test_bpsk_with_diversity_has_the_textbook_rate(branches):
    """Proakis and Salehi, section 13.4."""
    levels = np.array([-30, 0, 10, 25]) if branches > 7 else np.array([-30, 0, 10, 60, 200])
    snr, k = 10.0 ** (levels / 10), np.arange(branches)[:, None]
    wrong = 1 / (2 * (1 + snr + np.sqrt(snr * (1 + snr))))
    expected = wrong**branches * (special.comb(branches - 1 + k, k) * (1 - wrong) ** k).sum(axis=0)
    combined = error_rates(psk(2), esn0_db=levels, channel=MIMO(1, branches))
    assert_allclose(combined.ber, expected, rtol=1e-6)
    same = error_rates(psk(2), esn0_db=levels + 10 * np.log10(branches), channel=Nakagami(branches))
    assert_allclose(same.ber, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("c", "channel", "power", "digits"),
    [
        (qam(16), Rayleigh(), stats.expon(), 6),
        (psk(8), Nakagami(0.5), stats.gamma(0.5, scale=2), 6),
        (orthogonal(8), Rician(5), stats.ncx2(2, 10, scale=1 / 12), 6),
        (qam(64), Rician(300), stats.ncx2(2, 600, scale=1 / 602), 6),
        (SHAPED, Nakagami(1.5), stats.gamma(1.5, scale=1 / 1.5), 5),
    ],
)
def test_theory_is_the_mean_over_the_gain(c, channel, power, digits):
    gains_db = np.arange(-160 if power.pdf(1e-9) > 1e-3 else -60, 16, 0.03)
    gains = 10 ** (gains_db / 10)
    awgn = error_rates(c, esn0_db=12 + gains_db)
    expected = integrate.trapezoid([awgn.ser, awgn.ber] * power.pdf(gains) * gains, np.log(gains))
    found = error_rates(c, esn0_db=12, channel=channel)
    assert_allclose([found.ser[0], found.ber[0]], expected, rtol=10.0**-digits)


def test_a_pure_line_of_sight_is_awgn():
    levels = {"ebn0_db": [-500, 0, 20, 500]}
    faded = error_rates(qam(16), **levels, channel=Rician(1e300))
    assert_allclose(faded.ser, error_rates(qam(16), **levels).ser, rtol=1e-6)


@pytest.mark.parametrize(
    "channel", [Nakagami(0.5), Nakagami(1.01), Nakagami(10_000), MIMO(1, 3)], ids=repr
)
def test_direct_sampling_agrees_with_theory(channel):
    options = {"esn0_db": [0, 14, 45], "channel": channel}
    r = simulate(qam(16), **options, symbols=5e6, **SURE)
    assert_covers(r, error_rates(qam(16), **options))


@pytest.mark.parametrize(
    ("c", "channel"),
    [
        (qam(16), Rayleigh(block=1000)),
        (qam(16), Rician(8)),
        (qam(16), Nakagami(0.6)),
        (qam(16), MIMO(1, 4)),
        (SHAPED, Rayleigh()),
        (orthogonal(8), Rician(2)),
    ],
    ids=repr,
)
def test_importance_sampling_agrees_with_theory(c, channel):
    options = {"esn0_db": [-10, 10, 30, 90, 200], "channel": channel}
    r = simulate(c, **options, method="importance", **SURE)
    assert_covers(r, error_rates(c, **options))


def test_auto_reaches_a_rare_error_in_few_draws():
    r = simulate(qam(16), esn0_db=[10, 98], channel=Rayleigh(), rng=1)
    assert r.method.tolist() == ["direct", "importance"]
    assert_allclose(r.ser[1], 1.0267e-9, rtol=0.02)
    assert r.symbols[1] < 1e6


def test_intervals_of_importance_sampling_cover():
    # Each SNR has its own random numbers, so nearly equal ones are independent runs.
    options = {"esn0_db": 50 + np.arange(600) * 1e-5, "channel": Rayleigh()}
    r = simulate(qam(16), **options, method="importance", precision=0.1, rng=1)
    exact = error_rates(qam(16), **options)
    for rate, interval in (exact.ser, r.ser_interval), (exact.ber, r.ber_interval):
        assert np.mean((interval[:, 0] <= rate) & (rate <= interval[:, 1])) >= 0.93


@pytest.mark.parametrize("channel", [None, Rayleigh()])
@pytest.mark.parametrize("rule", ["zf", "mmse", "dfe"])
def test_on_a_flat_channel_every_equaliser_is_ml(channel, rule):
    options = {"esn0_db": 5, "channel": channel, "symbols": 10_000, "rng": 1}
    assert simulate(SHAPED, rule=rule, **options) == simulate(SHAPED, rule="ml", **options)


def test_bad_models_are_refused():
    for make, name in [
        (lambda: Nakagami(0.4), "m"),
        (lambda: MIMO(0, 1), "transmit"),
        (lambda: MIMO(1, 65), "receive"),
        (lambda: error_rates(apsk(16), ebn0_db=0, channel=MIMO(2, 2)), "channel"),
    ]:
        with pytest.raises(ValueError, match=f"^{name} must"):
            make()

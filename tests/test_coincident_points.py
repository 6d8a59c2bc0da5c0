"""Rows that share a point, in theory, simulation and detection alike."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from fastinfer.adaptive import Equalizer
from fastinfer.codes import ConvolutionalCode
from fastinfer.constellations import Constellation, orthogonal, qam
from fastinfer.detection import detect, detect_mimo, detect_sequence, llr
from fastinfer.information import mutual_information
from fastinfer.montecarlo import MIMO, Multipath, Rayleigh, simulate
from fastinfer.theory import error_bounds, error_rates

LEVELS = Constellation([-3, -1, 1, 1])
FOLDED = qam(16).points[[0, 1, 2, 3, 4, 1, 6, 7, 8, 9, 1, 11, 12, 13, 0, 7]]
SETS = [LEVELS, Constellation(FOLDED), Constellation(FOLDED, priors=np.arange(1, 17) / 136)]


def test_the_rates_of_four_levels_by_hand():
    sigma = np.sqrt(LEVELS.energy / 2 / 10)
    q1, q3 = special.ndtr(-np.array([1, 3]) / sigma)
    rates = error_rates(LEVELS, esn0_db=10)
    assert LEVELS.min_distance == 0
    assert_allclose(rates.ser, (q1 + 2 * q1 + q1 + 1) / 4)
    bits = [q1, q1 + 2 * q1, 2 * (q1 - q3) + q3, (1 - q1) + (q1 - q3) + 2 * q3]
    assert_allclose(rates.ber, sum(bits) / 8)


@pytest.mark.parametrize("c", SETS)
@pytest.mark.parametrize("channel", [None, Rayleigh()])
@pytest.mark.parametrize("method", ["auto", "importance"])
def test_simulation_agrees_with_theory(c, channel, method):
    options = {"esn0_db": [0, 15, 150], "channel": channel}
    r = simulate(c, **options, method=method, confidence=0.9999, rng=1)
    exact = error_rates(c, **options)
    for rate, interval in (exact.ser, r.ser_interval), (exact.ber, r.ber_interval):
        assert ((interval[:, 0] <= rate) & (rate <= interval[:, 1])).all()


@pytest.mark.parametrize("c", SETS)
def test_bounds_hold(c):
    levels = {"esn0_db": [0, 15, 40]}
    bounds, ser = error_bounds(c, **levels), error_rates(c, **levels).ser
    assert (bounds.lower <= ser * (1 + 1e-7)).all()
    assert (ser <= bounds.upper * (1 + 1e-7)).all()
    assert_allclose(bounds.lower[-1], bounds.upper[-1])


@pytest.mark.parametrize("n0", [1e-30, 0.1])
@pytest.mark.parametrize("points", [np.array([-3, -1, 1, 1]), orthogonal(3).points[[0, 1, 2, 2]]])
def test_the_likeliest_row_wins_and_the_first_a_tie(points, n0):
    shaped = Constellation(points, priors=[0.3, 0.3, 0.1, 0.3])
    assert_array_equal(detect(Constellation(points), points, n0), [0, 1, 2, 2])
    assert_array_equal(detect(shaped, points, n0, rule="ml"), [0, 1, 2, 2])
    assert_array_equal(detect(shaped, points, n0), [0, 1, 3, 3])
    assert_allclose(llr(shaped, points, 0.01)[2:, 1], np.log(3))


def test_shared_points_carry_no_information():
    assert_allclose(mutual_information(LEVELS, esn0_db=[60, 300]), 1.5)


@pytest.mark.parametrize("rule", ["ml", "mmse", "dfe"])
def test_joint_receivers_lose_only_the_hidden_rows(rule):
    c = SETS[1]
    sent = np.random.default_rng(0).integers(16, size=(60, 2))
    first = (FOLDED[sent][..., None] == FOLDED).argmax(axis=-1)
    H, taps = np.array([[1, 0.5j], [0.2, -1]]), [1, 0.4j]
    assert_array_equal(detect_mimo(c, FOLDED[sent] @ H.T, H, 1e-6, rule=rule), first)
    z = np.convolve(FOLDED[sent[:, 0]], taps)[:60]
    assert_array_equal(detect_sequence(c, z, taps, 1e-6, rule=rule), first[:, 0])
    for channel in MIMO(2, 2), Multipath(taps):
        r = simulate(c, esn0_db=60, channel=channel, rule=rule, symbols=10**5, rng=1)
        assert_allclose(r.ser, 4 / 16, atol=0.01)


def test_a_code_and_an_equaliser_take_them():
    c, code = SETS[1], ConvolutionalCode((0o171, 0o133), 100)
    assert simulate(c, code=code, esn0_db=40, symbols=10**4, rng=1).ber < 0.01
    sent = np.random.default_rng(0).integers(16, size=3000)
    equalizer = Equalizer(c, 5, delay=0)
    outputs, _ = equalizer.process(FOLDED[sent] * 0.5j, training=sent[:1500])
    assert_allclose(outputs[-500:], FOLDED[sent[-500:]], atol=0.01)

import itertools

import mpmath
import numpy as np
import pytest

from fastinfer.constellations import (
    Constellation,
    biorthogonal,
    orthogonal,
    pam,
    psk,
    qam,
    simplex,
)
from fastinfer.constellations.geometry import geometry
from fastinfer.theory import (
    _craig,
    _planar,
    detection_probability,
    error_bounds,
    error_rates,
    q,
    q_inverse,
)

SHAPED = Constellation([-3, -1, 1, 3], priors=[0.1, 0.4, 0.4, 0.1])


def digits(value, count=6):
    return pytest.approx(value, rel=10.0**-count, abs=0)


def test_published_values():
    assert error_rates(psk(2), ebn0_db=6).ber[0] == digits(2.388291e-3)
    assert error_rates(qam(16), ebn0_db=10).ber[0] == digits(1.754151e-3)
    assert error_rates(qam(16), esn0_db=10).ber[0] == digits(5.899273e-2)
    assert error_rates(psk(8), ebn0_db=6).ser[0] == digits(0.0614397)
    assert error_rates(psk(8), ebn0_db=6).ber[0] == digits(0.0204820, 5)
    assert error_rates(psk(8, gray=False), ebn0_db=6).ber[0] == digits(0.0358394, 5)
    assert error_rates(psk(8), esn0_db=24).ser[0] == digits(9.71e-18, 3)
    lopsided = Constellation([-1, 1], priors=[0.1, 0.9])
    assert error_rates(lopsided, esn0_db=-10 * np.log10(2)).ser[0] == digits(0.0700607)


@pytest.mark.parametrize("dtype", [int, np.float32, np.float64, np.complex64, np.complex128])
def test_noise_does_not_depend_on_the_dtype(dtype):
    c = Constellation(np.array([-1, 1], dtype))
    assert error_rates(c, esn0_db=-3.0103).ser[0] == digits(0.158655, 5)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_scale_changes_no_rate(scale):
    scaled = Constellation(SHAPED.points * scale, priors=SHAPED.priors)
    ours, expected = (error_rates(c, ebn0_db=[0, 25]) for c in (scaled, SHAPED))
    np.testing.assert_allclose([ours.ser, ours.ber], [expected.ser, expected.ber], rtol=1e-10)


def test_two_signals_in_a_million_dimensions():
    c = Constellation(np.random.default_rng(0).standard_normal((2, 10**6)))
    n0 = c.energy / 10
    assert error_rates(c, esn0_db=10).ser[0] == digits(q(c.min_distance / np.sqrt(2 * n0)), 10)


def by_rays(c, sigma):
    """Symbol and bit errors from the decisions along each ray from each signal, by Gauss's rule."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    panels = 6000
    angles = ((np.arange(panels)[:, None] + (nodes + 1) / 2) * 2 * np.pi / panels).ravel()
    rays = np.column_stack([np.cos(angles), np.sin(angles)])
    totals = np.zeros(2)
    for i, sent in enumerate(c.coordinates):
        gaps = (c.coordinates - sent) / sigma
        start, slopes = np.square(gaps).sum(axis=1) / 2 - np.log(c.priors), -rays @ gaps.T
        for j in set(range(len(c))) - {i}:
            rise = np.delete(slopes[:, [j]] - slopes, j, axis=1)
            crossing = np.delete(start - start[j], j) / rise
            near = np.where(rise < 0, crossing, 0).max(axis=1, initial=0)
            far = np.maximum(np.where(rise > 0, crossing, np.inf).min(axis=1), near)
            chance = (np.exp(-(near**2) / 2) - np.exp(-(far**2) / 2)) @ np.tile(weights, panels)
            totals += c.priors[i] * chance / (2 * panels) * np.array([1, (i ^ j).bit_count()])
    return totals


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sigmas_to_boundary", [0.05, 1, 5, 21.5])
def test_irregular_points_and_priors_keep_six_digits(seed, sigmas_to_boundary):
    rng = np.random.default_rng(seed)
    c = Constellation(rng.standard_normal((8, 2)), priors=rng.dirichlet(np.ones(8)))
    sigma = c.min_distance / 2 / sigmas_to_boundary
    rates = error_rates(c, esn0_db=10 * np.log10(c.energy / (2 * sigma**2)))
    np.testing.assert_allclose([rates.ser[0], 3 * rates.ber[0]], by_rays(c, sigma), rtol=3e-7)


def test_craigs_integral_keeps_its_digits_everywhere():
    for h, t in itertools.product([1e-3, 0.5, 3, 8, 21], [0, 0.3, 3.4, 3.6, 9, 21]):
        stops = [t + step for step in (0, 0.003, 0.03, 0.1, 0.3, 1, 3, 12)]
        scaled = mpmath.quad(
            lambda s, h=h, t=t: h / (h * h + s * s) * mpmath.exp((t * t - s * s) / 2), stops
        )
        expected = float(scaled) * np.exp(-(h * h + t * t) / 2) / (2 * np.pi)
        assert _craig.over_ray(np.array([h], float), np.array([t], float))[0] == digits(expected, 8)


def boltzmann(c):
    weights = np.exp(-2 * np.abs(c.points) ** 2)
    return Constellation(c.points, priors=weights / weights.sum())


@pytest.mark.parametrize(
    "c",
    [qam(8), qam(64), pam(8, gray=False), psk(16), psk(8, gray=False), boltzmann(qam(16))],
    ids=repr,
)
def test_shortcuts_agree_with_the_general_sum(c):
    levels = np.array([-400, -10, 5, 15, 30.0])
    sigmas = np.sqrt(c.energy / 2) * 10 ** (-levels / 20)
    general = _planar.polygon_rates(geometry(c).points, c.priors, np.arange(len(c)), sigmas)
    rates = error_rates(c, esn0_db=levels)
    np.testing.assert_allclose(np.c_[rates.ser, rates.ber * c.bits_per_symbol], general, rtol=1e-9)


@pytest.mark.parametrize("esn0_db", [-5, 8, 26.5])
def test_orthogonal_families(esn0_db):
    with mpmath.workdps(130):
        mean = mpmath.sqrt(2 * mpmath.mpf(10) ** (esn0_db / 10))
        x = [mpmath.mpf(k) / 8 - 10 for k in range(400)]
        ser = sum(mpmath.npdf(v - mean) * (1 - mpmath.ncdf(v) ** 15) for v in x) / 8
    rates = error_rates(orthogonal(16), esn0_db=esn0_db)
    assert rates.ser[0] == digits(float(ser), 8)
    assert rates.ber[0] == digits(float(ser) * 8 / 15, 8)
    gain = 10 * np.log10(16 / 15)
    assert error_rates(simplex(16), esn0_db=esn0_db - gain).ser[0] == digits(float(ser), 8)
    square = error_rates(biorthogonal(4), esn0_db=esn0_db)
    assert square.ber[0] == digits(q(10 ** (esn0_db / 20)), 8)


def test_extreme_snrs():
    for c in qam(16), psk(8), qam(32), biorthogonal(8):
        rates = error_rates(c, ebn0_db=[-400, 400])
        np.testing.assert_allclose([rates.ser, rates.ber], [[1 - 1 / len(c), 0], [0.5, 0]])
    np.testing.assert_allclose(error_rates(SHAPED, ebn0_db=[-400, 400]).ser, [0.6, 0])


@pytest.mark.parametrize("c", [psk(8), qam(32), SHAPED, simplex(6)], ids=repr)
def test_bounds_hold_and_beat_the_minimum_distance_ones(c):
    levels = np.arange(-10, 25, 3)
    bounds, ser = error_bounds(c, esn0_db=levels), error_rates(c, esn0_db=levels).ser
    assert (bounds.lower <= ser * (1 + 1e-9)).all()
    assert (ser <= bounds.upper * (1 + 1e-9)).all()
    if c.equiprobable:
        nearest = q(c.min_distance / np.sqrt(2 * 10 ** (-levels / 10)))
        assert (nearest / len(c) <= bounds.lower).all()
        assert (bounds.upper <= (len(c) - 1) * nearest * (1 + 1e-9)).all()


def test_gaussian_tail():
    tails = np.array([0.9, 1e-3, 1e-300])
    np.testing.assert_allclose(q(q_inverse(tails)), tails, rtol=1e-11)
    assert q([-np.inf, np.inf]).tolist() == [1, 0]
    assert detection_probability([0, 1], snr_db=400).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: error_rates(Constellation(np.eye(5)[:, :4] * [1, 2, 3, 4]), ebn0_db=0),
            "simulate",
        ),
        (lambda: error_rates(qam(16)), "exactly one"),
        (lambda: error_rates(qam(16), ebn0_db=0, esn0_db=0), "exactly one"),
        (lambda: error_rates(qam(16), ebn0_db=[]), "empty"),
        (lambda: error_bounds(qam(16), ebn0_db=[0, np.nan]), "NaN at index 1"),
        (lambda: error_bounds(qam(16), ebn0_db=1e4), "500 dB"),
        (lambda: detection_probability([0.1, 0.2], snr_db=[1, 2, 3]), "pfa and snr_db"),
        (lambda: q_inverse(1.5), "from 0 to 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def by_pairs(c, sigma):
    apart = np.linalg.norm(c.coordinates[:, None] - c.coordinates, axis=2)
    np.fill_diagonal(apart, np.inf)
    pairwise = q(apart / (2 * sigma) + sigma * np.log(c.priors[:, None] / c.priors) / apart)
    return c.priors @ pairwise.max(axis=1), min(c.priors @ pairwise.sum(axis=1), 1)


@pytest.mark.parametrize(
    "c",
    [qam(8), pam(5), psk(7), psk(8), qam(512), boltzmann(qam(1024)), biorthogonal(20)],
    ids=repr,
)
def test_bounds_are_the_sums_over_all_pairs(c):
    levels = np.array([-20, 3, 10, 25, 32, 45.0])
    bounds = error_bounds(c, esn0_db=levels)
    expected = [by_pairs(c, np.sqrt(c.energy / 2) * 10 ** (-x / 20)) for x in levels]
    np.testing.assert_allclose(np.c_[bounds.lower, bounds.upper], expected, rtol=1e-10)


@pytest.mark.parametrize("c", [pam(2**16), psk(2**16), qam(2**16)], ids=repr)
def test_the_largest_regular_sets(c):
    rates, bounds = (call(c, esn0_db=[-400, 55, 100]) for call in (error_rates, error_bounds))
    assert rates.ber[0] == digits(0.5)
    assert (bounds.lower <= rates.ser).all()
    assert (rates.ser <= bounds.upper * (1 + 1e-9)).all()


def test_many_irregular_points():
    regular, rng = boltzmann(qam(1024)), np.random.default_rng(0)
    jitter = 1e-10 * rng.standard_normal((1024, 2))
    nudged = Constellation(regular.coordinates + jitter, priors=regular.priors)
    ours, expected = (error_rates(c, esn0_db=[-5, 10, 22, 30, 45]) for c in (nudged, regular))
    np.testing.assert_allclose([ours.ser, ours.ber], [expected.ser, expected.ber], rtol=1e-7)


@pytest.mark.parametrize("c", [simplex(8), biorthogonal(8)], ids=repr)
def test_orthogonal_families_in_single_precision(c):
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((9, 9)))[0]
    stored = Constellation((c.points @ turn[: c.points.shape[1]]).astype(np.float32))
    ours, expected = (error_rates(x, esn0_db=[0, 15]) for x in (stored, c))
    np.testing.assert_allclose([ours.ser, ours.ber], [expected.ser, expected.ber], rtol=1e-6)


def test_a_prior_so_small_that_the_noise_would_overflow():
    c = Constellation([-1, 1], priors=[1e-300, 1])
    assert error_rates(c, ebn0_db=-400).ser[0] == digits(1e-300)


@pytest.mark.parametrize("rivals", [psk(3), psk(7), qam(4)], ids=repr)
def test_a_rare_signal_on_the_corner_of_its_rivals_cells(rivals):
    size = len(rivals)
    c = Constellation([0, *rivals.points], priors=[0.01, *[0.99 / size] * size])
    levels = np.array([-400, -10, 0.0])  # it is never decided, so it only adds its own errors
    others = error_rates(rivals, esn0_db=levels - 10 * np.log10(0.99)).ser
    np.testing.assert_allclose(error_rates(c, esn0_db=levels).ser, 0.01 + 0.99 * others, rtol=1e-8)

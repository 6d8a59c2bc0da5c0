import itertools
import math

import numpy as np
import pytest
from scipy import integrate

from fastinfer.constellations import (
    Constellation,
    apsk,
    biorthogonal,
    orthogonal,
    pam,
    psk,
    qam,
    simplex,
)
from fastinfer.information import mutual_information
from fastinfer.reference import information as reference

RNG = np.random.default_rng(0)


def by_quadrature(c, esn0_db, nodes):
    sigma = math.sqrt(c.energy / 2) * 10 ** (-esn0_db / 20)
    return reference.mutual_information(c.coordinates, c.priors, sigma, nodes)


@pytest.mark.parametrize("esn0_db", [-60, -45, -20, 0, 5, 8, 11, 14])
def test_bpsk_against_adaptive_quadrature(esn0_db):
    snr = 2 * 10 ** (esn0_db / 10)

    def integrand(n):
        return np.logaddexp(0, -2 * snr - 2 * snr**0.5 * n) * math.exp(-n * n / 2)

    loss = integrate.quad(integrand, -12, 12, epsabs=1e-14, epsrel=1e-13, limit=200)[0]
    expected = 1 - loss / math.sqrt(2 * math.pi) / math.log(2)
    assert mutual_information(psk(2), esn0_db=esn0_db) == pytest.approx([expected], abs=1e-9)


def test_published_limits():
    # Rate 1/2 needs Eb/N0 = 0.187 dB with binary input; no rate is possible below -1.59 dB.
    assert mutual_information(psk(2), esn0_db=0.187 - 3.0103)[0] == pytest.approx(0.5, abs=1e-4)
    assert mutual_information(qam(16), esn0_db=-200)[0] * math.log(2) == pytest.approx(
        1e-20, abs=1e-30
    )


@pytest.mark.parametrize(
    "c",
    [
        pam(4),
        psk(8),
        qam(16),
        qam(32),
        apsk(16),
        Constellation(qam(16).points, priors=RNG.dirichlet(np.ones(16))),
        Constellation([-3, -1, 1, 3], priors=[0.1, 0.4, 0.4, 0.1]),
        Constellation(RNG.standard_normal((7, 2)) + 1, priors=RNG.dirichlet(np.ones(7))),
    ],
)
def test_signals_in_the_plane(c):
    snrs = [-10, 3, 12, 22]
    expected = [by_quadrature(c, snr, 180) for snr in snrs]
    np.testing.assert_allclose(mutual_information(c, esn0_db=snrs), expected, atol=2e-8)
    curve = mutual_information(c, ebn0_db=np.arange(-70, 70, 4))
    assert (np.diff(curve) > -1e-12).all()
    assert curve[-1] == c.entropy


@pytest.mark.parametrize(
    "c", [orthogonal(4), simplex(4), biorthogonal(6), Constellation(RNG.standard_normal((5, 3)))]
)
def test_signals_in_space(c):
    points = c.coordinates - c.coordinates[0]
    in_space = points @ np.linalg.svd(points)[2][:3].T
    for snr in -8, 4:
        sigma = math.sqrt(c.energy / 2) * 10 ** (-snr / 20)
        expected = reference.mutual_information(in_space, c.priors, sigma, 50)
        assert mutual_information(c, esn0_db=snr)[0] == pytest.approx(expected, abs=3e-7)


@pytest.mark.parametrize("family", [orthogonal, biorthogonal])
def test_sampling_agrees_with_the_exact_families(family):
    c = family(16)
    nudged = Constellation(c.points, priors=np.full(16, 1 / 16) + 1e-9 * np.resize([1, -1], 16))
    snrs = [-20, 0, 6, 12, 20]
    exact = mutual_information(c, esn0_db=snrs)
    np.testing.assert_allclose(mutual_information(nudged, esn0_db=snrs), exact, atol=2e-3)
    assert exact[-1] == pytest.approx(4, abs=1e-9)


def test_a_hypercube_carries_a_bpsk_symbol_on_each_axis():
    cube = Constellation(list(itertools.product([-1, 1], repeat=6)))
    expected = 6 * mutual_information(psk(2), ebn0_db=[-3, 3])
    np.testing.assert_allclose(mutual_information(cube, ebn0_db=[-3, 3]), expected, atol=2e-3)


def test_close_points_far_from_the_rest_and_any_scale():
    esn0_db = 10 * math.log10((2e12 + 2) / 4)  # n0 = 1
    expected = 1.5 + 0.5 * mutual_information(psk(2), esn0_db=0)
    for scale in 1e-30, 1, 1e30:
        c = Constellation(np.array([-1, 1, 1e6j, -1e6j]) * scale)
        np.testing.assert_allclose(mutual_information(c, esn0_db=esn0_db), expected, atol=1e-8)


def test_the_snr_must_be_named_once():
    with pytest.raises(ValueError, match="exactly one"):
        mutual_information(psk(2))

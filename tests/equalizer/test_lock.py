"""`locked`, and the false locks that decisions alone would accept."""

import numpy as np
import pytest

from fastinfer.adaptive import Equalizer
from fastinfer.constellations import Constellation, apsk, psk, qam


def turned(z, offset):
    return z * np.exp(2j * np.pi * offset * np.arange(len(z)))


def locks(eq, z):
    """Return `locked` after each 64 samples."""
    flags = []
    for start in range(0, len(z), 64):
        eq.process(z[start : start + 64])
        flags.append(eq.locked)
    return np.array(flags)


def is_right(sent, indices, last=1000):
    return np.array_equal(indices[-last:], sent[-last - 5 : -5])


@pytest.mark.parametrize("c", [qam(4), psk(8), psk(16)])
@pytest.mark.parametrize("algorithm", ["nlms", "rls", "cma"])
def test_a_spinning_ring_is_not_locked(link, c, algorithm):
    sent, z = link(c, [1], snr_db=40, symbols=9000)
    eq = Equalizer(c, 3, algorithm=algorithm)
    eq.process(z[:1000], training=sent[:300])
    assert eq.locked
    assert not locks(eq, turned(z[1000:], 0.3 / len(c)))[1:].any()


@pytest.mark.parametrize("size", [16, 32])
@pytest.mark.parametrize("algorithm", ["nlms", "rls"])
@pytest.mark.parametrize("angle", [-0.45, 0.45])
def test_apsk_leaves_a_rotation_that_fits_its_outer_ring(link, size, algorithm, angle):
    sent, z = link(apsk(size), snr_db=32, symbols=6000)
    z[2000:] *= np.exp(1j * angle)
    eq = Equalizer(apsk(size), 11, algorithm=algorithm, carrier=0.005)
    assert is_right(sent, eq.process(z, training=sent[:500])[1])
    assert eq.locked


@pytest.mark.parametrize("c", [qam(4), qam(16), psk(16)])
@pytest.mark.parametrize("pilots", [4, 12, 30])
def test_training_that_contradicts_the_output_unlocks_it(link, c, pilots):
    sent, z = link(c, snr_db=35)
    z[2000:] *= -1  # which no decision can show
    eq = Equalizer(c, 11)
    eq.process(z[:2500], training=sent[:500])
    assert eq.locked
    _, indices = eq.process(z[2500:3300], training=sent[2500 : 2500 + pilots])
    assert not eq.locked or is_right(sent[:3300], indices, 100)
    _, indices = eq.process(z[3300:], training=sent[3300:3600])
    assert eq.locked
    assert is_right(sent, indices, 300)


@pytest.mark.parametrize("ones", [0.05, 0.5])
def test_outputs_that_collapse_to_zero_are_not_locked(link, ones):
    c = Constellation([0, 1], priors=[1 - ones, ones])
    sent, z = link(c, snr_db=35, symbols=6000)
    eq, frozen = (Equalizer(c, 11, algorithm="rls") for _ in range(2))
    for each in eq, frozen:
        each.process(z[:2000], training=sent[:1000])
        assert each.locked
    frozen.process(z[2000:] / 10, adapt=False)
    assert not frozen.locked
    assert is_right(sent, eq.process(z[2000:] / 10)[1])
    assert eq.locked


@pytest.mark.parametrize("algorithm", ["lms", "nlms", "rls"])
@pytest.mark.parametrize(("carrier", "offset"), [(0.001, 0.002), (0.001, -0.005), (0.005, 0.015)])
def test_training_pulls_in_an_offset_past_the_bandwidth(link, algorithm, carrier, offset):
    sent, z = link(psk(8))
    eq = Equalizer(psk(8), 11, algorithm=algorithm, carrier=carrier)
    assert is_right(sent, eq.process(turned(z, offset), training=sent[:300])[1], 3500)
    assert eq.frequency == pytest.approx(offset, abs=1e-5)


def test_noise_does_not_walk_the_loop_to_an_alias(link):
    for seed in range(8):
        sent, z = link(psk(8), symbols=9000, seed=seed)
        z[1000:7000] = np.random.default_rng(seed).normal(size=(6000, 2)) @ [0.7, 0.7j]
        eq = Equalizer(psk(8), 11, carrier=0.05)
        eq.process(z, training=sent[:500])
        assert eq.locked
        assert abs(eq.frequency) < 1e-3, seed


def test_decisions_that_finish_a_short_training_are_locked(link):
    for seed in range(20):
        sent, z = link(qam(16), [1, 0.4, -0.2], snr_db=28, symbols=4000, seed=seed)
        eq = Equalizer(qam(16), 11)
        assert is_right(sent, eq.process(z, training=sent[:70])[1])
        assert eq.locked, seed


@pytest.mark.parametrize("c", [psk(2), Constellation([-3, -1, 1, 3]), Constellation([0, 1])])
def test_cma_follows_the_carrier_of_signals_on_a_line(link, c):
    sent, z = link(c, [1, 0.3j, -0.1], snr_db=30, symbols=8000)
    eq = Equalizer(c, 11, algorithm="cma", carrier=0.005)
    found = c.points[eq.process(turned(z, 0.001))[1][-1000:]]
    assert any(np.array_equal(found, sign * c.points[sent[-1005:-5]]) for sign in (1, -1))
    assert eq.locked
    assert eq.frequency == pytest.approx(0.001, abs=2e-5)

"""The equaliser beside the plain filters, and through what goes wrong on a link."""

import numpy as np
import pytest
from scipy.signal import lfilter

from fastinfer.adaptive import LMS, NLMS, RLS, Equalizer
from fastinfer.constellations import Constellation, pam, psk, qam

PROAKIS_B, MILD = [0.407, 0.815, 0.407], [1, 0.4, -0.2]


def errors(sent, indices, delay):
    """Flag each output whose decision is wrong."""
    return np.r_[np.zeros(delay, bool), indices[delay:] != sent[:-delay]]


def random_link(link, seed):
    rng = np.random.default_rng(seed)
    ones = rng.uniform(0.02, 0.1)
    sparse = Constellation([0, 1], priors=[1 - ones, ones])
    rare = Constellation([0, 1, 9], priors=[0.5, 0.49, 0.01])
    c = [psk(2), pam(4), qam(16), sparse, rare][seed % 5]
    channel = [PROAKIS_B, MILD, rng.normal(size=5)][seed % 3]
    sent, z = link(c, channel, snr_db=rng.uniform(0, 50), symbols=8000, seed=seed)
    return c, int(rng.choice([1, 3, 11, 31])), sent, z + 0j


def plain_output(f, c, sent, z):
    delay = f.taps // 2
    d = np.pad(c.points[sent], (delay, 0))[: len(z)] + 0j
    return f.process(z, d, adapt=np.arange(len(z)) >= delay)[0], d


@pytest.mark.parametrize(("algorithm", "plain"), [("rls", RLS), ("nlms", NLMS)])
def test_on_training_it_is_no_worse_than_the_plain_filter(link, algorithm, plain):
    for seed in range(60):
        c, taps, sent, z = random_link(link, seed)
        n = np.arange(len(z))
        z *= [1, 1, np.exp(0.002j * n), 1 + 0.5 * np.sin(n / 300)][seed % 4]
        y, d = plain_output(plain(taps), c, sent, z)
        soft, _ = Equalizer(c, taps, algorithm=algorithm).process(z, training=sent)
        for start in 0, 2000:
            ratio = np.linalg.norm((soft - d)[start:]) / np.linalg.norm((y - d)[start:])
            assert 20 * np.log10(ratio) < 0.3, seed


@pytest.mark.parametrize(
    ("algorithm", "plain", "step"), [("rls", RLS, 0.99), ("nlms", NLMS, 0.3), ("lms", LMS, 1e-4)]
)
def test_a_number_for_step_is_the_plain_filter(link, algorithm, plain, step):
    for seed in range(15):
        c, taps, sent, z = random_link(link, seed)
        z[3000], z[5000:] = 10, -z[5000:]
        soft, _ = Equalizer(c, taps, algorithm=algorithm, step=step).process(z, training=sent)
        np.testing.assert_allclose(soft, plain_output(plain(taps, step), c, sent, z)[0], atol=1e-5)


@pytest.mark.parametrize(("algorithm", "plain"), [("rls", RLS(31)), ("nlms", NLMS(31, 0.1))])
def test_a_channel_with_a_null(link, algorithm, plain):
    sent, z = link(psk(2), PROAKIS_B, snr_db=25, symbols=50_000)
    y, d = plain_output(plain, psk(2), sent, z + 0j)
    indices = Equalizer(psk(2), 31, algorithm=algorithm).process(z, training=sent)[1]
    assert errors(sent, indices, 15)[2000:].mean() < 1.1 * np.mean((y * d).real[2000:] < 0)


def test_long_training_makes_no_errors(link):
    sent, z = link(pam(4), MILD, snr_db=25, symbols=400_000)
    indices = Equalizer(pam(4), 31, algorithm="rls").process(z, training=sent)[1]
    assert not errors(sent, indices, 15)[200:].any()


@pytest.mark.parametrize("algorithm", ["lms", "nlms", "rls"])
@pytest.mark.parametrize("ones", [0.02, 0.1])
def test_sparse_pulses_are_found(link, algorithm, ones):
    c = Constellation([0, 1], priors=[1 - ones, ones])
    for seed in range(20):
        sent, z = link(c, MILD, snr_db=40, symbols=6000, seed=seed)
        indices = Equalizer(c, 11, algorithm=algorithm).process(z, training=sent[:2000])[1]
        assert not errors(sent, indices, 5)[2000:].any(), seed


@pytest.mark.parametrize("algorithm", ["lms", "nlms", "rls"])
def test_noise_between_rare_pulses_does_not_wear_the_weights_down(link, algorithm):
    c = Constellation([0, 1], priors=[0.98, 0.02])
    for seed in range(10):
        sent, z = link(c, MILD, snr_db=26, symbols=30_000, seed=seed)
        indices = Equalizer(c, 11, algorithm=algorithm).process(z, training=sent[:2000])[1]
        assert not errors(sent, indices, 5)[2000:].any(), seed


@pytest.mark.parametrize("algorithm", ["lms", "nlms", "rls"])
@pytest.mark.parametrize(("trained", "right_from"), [(500, 500), (12_000, 12_200)])
@pytest.mark.parametrize("pattern", [[0], [15], [3, 12], [1, 7, 9, 3, 2], [0, 0, 1] * 6 + [2]])
def test_idle_symbols_leave_the_weights_right(algorithm, trained, right_from, pattern):
    rng, c = np.random.default_rng(0), qam(16)
    sent = rng.integers(16, size=14_000)
    sent[2000:12_000] = np.resize(pattern, 10_000)
    z = lfilter(MILD, 1, c.points[sent]) + rng.normal(size=(len(sent), 2)) @ [0.04, 0.04j]
    indices = Equalizer(c, 11, algorithm=algorithm).process(z, training=sent[:trained])[1]
    assert not errors(sent, indices, 5)[right_from:].any()


@pytest.mark.parametrize("algorithm", ["nlms", "rls"])
def test_a_long_filter_ignores_an_impulse_while_it_learns(link, algorithm):
    sent, z = link(qam(16), [1, 0.2], snr_db=40)
    z[400] = 20
    indices = Equalizer(qam(16), 61, algorithm=algorithm).process(z, training=sent[:2000])[1]
    assert not errors(sent, indices, 30)[462:].any()


@pytest.mark.parametrize("c", [qam(16), pam(4)])
def test_short_training_learns_frames_of_any_length_and_level(link, c):
    rng, eq = np.random.default_rng(0), Equalizer(c, 11, algorithm="rls")
    for seed in range(100):
        channel = rng.choice([-1, 1]) * 10 ** rng.uniform(-1, 1) * np.array([1, 0.3, 0.1])
        sent, z = link(c, channel, snr_db=32, symbols=rng.integers(600, 700), seed=seed)
        assert not errors(sent, eq.process(z, training=sent[:50])[1], 5)[55:].any(), seed


@pytest.mark.parametrize("earlier", [None, MILD, [1, -0.5j]])
@pytest.mark.parametrize("gap_db", [-10, -30])
def test_cma_locks_as_soon_after_noise_as_at_first(link, earlier, gap_db):
    c, eq = qam(4), Equalizer(qam(4), 11, algorithm="cma")
    if earlier:
        eq.process(link(c, earlier, seed=1)[1])
    eq.process(np.random.default_rng(0).normal(size=(10_000, 2)) @ [1, 1j] * 10 ** (gap_db / 20))
    assert not eq.locked
    sent, z = link(c, MILD)
    turns = c.points[eq.process(z)[1][605:]] / c.points[sent[600:-5]]
    np.testing.assert_allclose(turns, turns[0], atol=1e-9)
    assert eq.locked


@pytest.mark.parametrize("algorithm", ["nlms", "rls"])
@pytest.mark.parametrize("options", [{}, {"feedback": 2, "carrier": 0.005}], ids=str)
@pytest.mark.parametrize("floor", [0, 0.03])
def test_psk_outlasts_a_dropout_and_says_so(link, algorithm, options, floor):
    sent, z = link(qam(4), symbols=16_000)
    z[4000:14_000] = floor * np.random.default_rng(0).normal(size=10_000)
    eq = Equalizer(qam(4), 11, algorithm=algorithm, **options)
    assert not eq.locked
    eq.process(z[:4000], training=sent[:500])
    assert eq.locked
    for block in np.split(z[4000:14_000], 100):
        eq.process(block)
        assert not eq.locked
    assert not errors(sent[14_000:], eq.process(z[14_000:])[1], 5)[20:].any()
    assert eq.locked


@pytest.mark.parametrize("algorithm", ["nlms", "rls"])
@pytest.mark.parametrize("c", [qam(16), qam(64), pam(4)])
@pytest.mark.parametrize("change_db", [-60, -20, 20])
def test_a_large_change_of_level(link, algorithm, c, change_db):
    sent, z = link(c, [1, 0.3, -0.1], snr_db=40)
    z[2000:] *= 10 ** (change_db / 20)
    eq = Equalizer(c, 11, algorithm=algorithm)
    eq.process(z[:2080], training=sent[:600])
    assert not eq.locked
    assert not errors(sent[2080:], eq.process(z[2080:])[1], 5)[170:].any()
    assert eq.locked


@pytest.mark.parametrize("algorithm", ["lms", "nlms", "rls"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0.001), (1e30, -0.005)])
def test_feedback_undoes_a_null(link, algorithm, scale, offset):
    sent, z = link(qam(4), PROAKIS_B, snr_db=20, symbols=30_000)
    z = scale * z * np.exp(2j * np.pi * offset * np.arange(len(z)))
    eq = Equalizer(qam(4), 11, feedback=3, carrier=0.005 * bool(offset), algorithm=algorithm)
    assert errors(sent, eq.process(z, training=sent[:1000])[1], 5)[1000:].mean() < 1e-3


def test_feedback_weights_cancel_the_echoes(link):
    sent, z = link(qam(4), [1, 0.5, -0.25j], snr_db=60)
    eq = Equalizer(qam(4), 1, feedback=2, algorithm="rls")
    eq.process(z, training=sent[:100])
    np.testing.assert_allclose([*eq.weights, *eq.feedback_weights], [1, -0.5, 0.25j], atol=1e-3)


@pytest.mark.parametrize("algorithm", ["lms", "nlms", "rls"])
@pytest.mark.parametrize("offset", [1e-4, 0.005, -0.005])
def test_the_carrier_loop_holds_an_offset(link, algorithm, offset):
    c = qam(16)
    sent, z = link(c, snr_db=22, symbols=10_000)
    still, turning = (Equalizer(c, 11, algorithm=algorithm, carrier=b) for b in (0, 0.005))
    turned = z * np.exp(2j * np.pi * offset * np.arange(len(z)))
    best, found = (
        np.linalg.norm(eq.process(x, training=sent[:300])[0][1005:] - c.points[sent[1000:-5]])
        for eq, x in ((still, z), (turning, turned))
    )
    assert 20 * np.log10(found / best) < 0.3
    assert (still.frequency, turning.frequency) == (0, pytest.approx(offset, abs=1e-5))


@pytest.mark.parametrize(("algorithm", "plain"), [("rls", RLS), ("nlms", NLMS)])
@pytest.mark.parametrize(
    ("points", "priors"),
    [([-1, 1], [0.98, 0.02]), ([0, 1], [0.03, 0.97]), (qam(4).points, [0.94, 0.02, 0.02, 0.02])],
)
def test_a_signal_that_is_sent_most_of_the_time_misleads_no_rival(
    link, algorithm, plain, points, priors
):
    c = Constellation(points, priors=priors)
    for seed, channel in enumerate([PROAKIS_B, MILD, [1, -0.99]] * 4):
        sent, z = link(c, channel, snr_db=20 + 2 * seed, seed=seed)
        y, d = plain_output(plain(11), c, sent, z + 0j)
        soft, _ = Equalizer(c, 11, algorithm=algorithm).process(z + 0j, training=sent)
        assert 20 * np.log10(np.linalg.norm(soft - d) / np.linalg.norm(y - d)) < 0.3, seed


@pytest.mark.parametrize("algorithm", ["nlms", "rls", "cma"])
def test_frequent_impulses_are_not_a_rise_in_level(link, algorithm):
    for seed in range(10):
        rng, hit = np.random.default_rng(seed), np.zeros(4000)
        sent, z = link(qam(16), [1j, 0.2], snr_db=35, seed=seed)
        hit[rng.integers(1000, 3500, 50)] = 1
        z += hit * 10 ** rng.uniform(1.2, 2, 4000)
        indices = Equalizer(qam(16), 11, algorithm=algorithm).process(z, training=sent[:500])[1]
        is_touched = lfilter(np.ones(11), 1, hit) > 0
        assert not (errors(sent, indices, 5) & ~is_touched)[500:].any(), seed


@pytest.mark.parametrize("change_db", [-20, 20])
def test_cma_keeps_its_trained_rotation_through_a_change_of_level(link, change_db):
    for seed in range(8):
        sent, z = link(qam(4), [-1, 0.1], seed=seed)
        z[2000 + 8 * seed :] *= 10 ** (change_db / 20)
        indices = Equalizer(qam(4), 11, algorithm="cma").process(z, training=sent[:500])[1]
        assert not errors(sent, indices, 5)[2300:].any(), seed


def test_a_filter_that_training_has_contradicted_does_not_return(link):
    for seed in range(20):
        sent, z = link(qam(4), [1, 0.2], seed=seed)
        eq = Equalizer(qam(4), 21)
        eq.process(z[:2000], training=sent[:600])
        indices = eq.process(-z[2000:], training=sent[2000:2080])[1]
        assert not errors(sent[2000:], indices, 10)[1000:].any(), seed


def test_a_fall_does_not_leave_only_the_signal_that_is_sent_most(link):
    c = Constellation(qam(4).points, priors=[0.94, 0.02, 0.02, 0.02])
    for seed in range(5):
        sent, z = link(c, MILD, symbols=6000, seed=seed)
        z[3000:] *= 0.3
        indices = Equalizer(c, 15).process(z, training=sent[:2000])[1]
        assert not errors(sent, indices, 7)[4000:].any(), seed

"""Whole links, and the error that they must reach."""

import numpy as np
import pytest

from fastinfer.adaptive import Equalizer
from fastinfer.constellations import Constellation, apsk, pam, psk, qam
from fastinfer.detection import detect

TRAINED = ["lms", "nlms", "rls"]
PULSE = np.sinc(np.arange(-6, 7) / 2) * np.hanning(15)[1:-1]
SHAPES = {
    "16-QAM": qam(16),
    "64-QAM": qam(64),
    "cross": qam(32),
    "8-PSK": psk(8),
    "BPSK": psk(2),
    "APSK": apsk(16),
    "PAM": pam(4),
    "on-off": Constellation([0, 1]),
    "upright line": Constellation([-3j, -1j, 1j, 3j]),
    "turned grid": Constellation(qam(16).points * np.exp(0.3j)),
    "oblong, off centre": Constellation([x + 2j * y + 0.5 for x in (1, 0, -1) for y in (-1, 1)]),
    "large and shaped": Constellation([3e4, -1e4, 1e4, -3e4], priors=[0.1, 0.4, 0.4, 0.1]),
}


def excess_db(c, sent, z, eq, soft, start):
    """Return the error from output `start` on, over that of the least-squares equaliser."""
    hop = eq.samples_per_symbol
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(z, (eq.taps - 1, 0)), eq.taps)
    windows, wanted = windows[hop - 1 :: hop][start:], c.points[sent[start - eq.delay : -eq.delay]]
    best = windows @ np.linalg.lstsq(windows, wanted)[0]
    return 20 * np.log10(np.linalg.norm(soft[start:] - wanted) / np.linalg.norm(best - wanted))


def wrong(sent, indices, delay, start):
    return np.count_nonzero(indices[start:] != sent[start - delay : len(sent) - delay])


@pytest.mark.parametrize("algorithm", TRAINED)
@pytest.mark.parametrize("seed", range(6))
def test_within_a_decibel_of_least_squares(link, algorithm, seed):
    rng, c, hop = np.random.default_rng(seed), qam(16), 1 + seed % 2
    channel = np.append(1, rng.uniform(0.1, 0.3, 3)) * np.exp(2j * np.pi * rng.random(4))
    channel = np.convolve(channel, PULSE) if hop == 2 else channel
    sent, z = link(c, channel, snr_db=24, symbols=8000, hop=hop, seed=seed)
    z *= 10 ** rng.uniform(-9, 9)
    eq = Equalizer(c, 11 * hop, samples_per_symbol=hop, algorithm=algorithm)
    soft, _ = eq.process(z, training=sent[:500])
    assert excess_db(c, sent, z, eq, soft, 1000) < 1


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("c", SHAPES.values(), ids=SHAPES)
def test_any_planar_constellation_and_the_detectors_decisions(link, c, dtype):
    sent, z = link(c, snr_db=35)
    soft, indices = Equalizer(c, 15).process(z.astype(dtype), training=sent[:600])
    assert wrong(sent, indices, 7, 600) == 0
    noisy = z + 0.4 * z.std() * np.random.default_rng(0).normal(size=(len(z), 2)) @ [1, 1j]
    soft, indices = Equalizer(c, 15).process(noisy.astype(dtype), training=sent)
    np.testing.assert_array_equal(indices[8:], detect(c, soft[8:], 1.0, rule="ml"))


@pytest.mark.parametrize("algorithm", [*TRAINED, "cma"])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("D", 1e-200), ("D", 1e200), ("F", 1e-25), ("F", 1e25), ("F", 3000)]
)
@pytest.mark.parametrize("trained", [0, 300])
def test_scale_changes_nothing(link, algorithm, dtype, scale, trained):
    sent, z = link(qam(4), [1, 0.3j])
    plain, scaled = (Equalizer(qam(4), 7, algorithm=algorithm) for _ in range(2))
    expected, _ = plain.process(z, training=sent[:trained])
    soft, indices = scaled.process((z * scale).astype(dtype), training=sent[:trained])
    assert wrong(sent, indices, 3, 300) == 0
    np.testing.assert_allclose(soft[100:], expected[100:], atol=2e-3)
    np.testing.assert_allclose(scaled.weights * scale, plain.weights, atol=2e-3)


@pytest.mark.parametrize("algorithm", TRAINED)
def test_an_open_eye_needs_no_training(link, algorithm):
    sent, z = link(qam(16), [1, 0.12j, -0.08])
    _, indices = Equalizer(qam(16), 11, algorithm=algorithm).process(500 * z)
    assert wrong(sent, indices, 5, 500) == 0


@pytest.mark.parametrize(("c", "turns"), [(qam(16), 4), (qam(4), 4), (psk(8), 8), (pam(4), 2)])
@pytest.mark.parametrize("angle", [0.4, 0.8, 2.0])
def test_cma_opens_a_closed_eye_and_finds_the_phase(link, c, turns, angle):
    sent, z = link(c, np.exp(1j * angle) * np.array([1, 0.5j, -0.2]), symbols=12_000)
    soft, _ = Equalizer(c, 15, algorithm="cma").process(z / 400)
    turned = (detect(c, soft * np.exp(2j * np.pi * k / turns), 1.0) for k in range(turns))
    assert min(wrong(sent, indices, 7, 10_000) for indices in turned) == 0


@pytest.mark.parametrize("algorithm", [*TRAINED, "cma"])
@pytest.mark.parametrize("gain", [1, 1e-4, 30, 1e4])
def test_training_again_learns_a_new_channel_at_a_new_level(link, algorithm, gain):
    c = qam(16)
    eq = Equalizer(c, 11, algorithm=algorithm)
    for seed, channel in enumerate([[1, 0.4], gain * np.array([0.2, -1j, 0.3])]):
        sent, z = link(c, channel, symbols=6000, seed=seed)
        assert wrong(sent, eq.process(z, training=sent[:400])[1], 5, 400) == 0


@pytest.mark.parametrize("algorithm", TRAINED)
@pytest.mark.parametrize("floor", [0, 1e-17, 1e-2])
def test_bursts_between_gaps(link, algorithm, floor):
    sent, z = link(qam(16))
    gap = floor * np.random.default_rng(1).normal(size=20_000)
    eq = Equalizer(qam(16), 11, algorithm=algorithm)
    for _ in range(2):
        assert np.isfinite(eq.process(gap)[0]).all()
        assert wrong(sent, eq.process(z, training=sent[:400])[1], 5, 400) == 0


@pytest.mark.parametrize("algorithm", ["lms", "nlms"])
def test_follows_a_turning_carrier(link, algorithm):
    sent, z = link(qam(16), symbols=30_000)
    z = z * np.exp(3e-4j * np.arange(len(z)))
    _, indices = Equalizer(qam(16), 11, algorithm=algorithm).process(z, training=sent[:500])
    assert wrong(sent, indices, 5, 500) == 0


def test_a_delay_longer_than_the_filter(link):
    sent, z = link(qam(16), np.append(np.zeros(200), [1, 0.3]))
    _, indices = Equalizer(qam(16), 9, delay=203).process(z, training=sent[:300])
    assert wrong(sent, indices, 203, 500) == 0


@pytest.mark.parametrize("algorithm", [*TRAINED, "cma"])
@pytest.mark.parametrize(("at", "size"), [(300, 1e3), (2000, 30), (2000, 1e4)])
def test_an_impulse_costs_only_the_symbols_it_touches(link, algorithm, at, size):
    sent, z = link(qam(16), symbols=3000, snr_db=35)
    z[at : at + 3] = size
    whole, split = (Equalizer(qam(16), 11, algorithm=algorithm) for _ in range(2))
    soft, indices = whole.process(z, training=sent[:1000])
    assert wrong(sent, indices, 5, at + 14) <= 10 * (algorithm == "cma")
    first, _ = split.process(z[: at + 4], training=sent[:1000])
    np.testing.assert_allclose(np.append(first, split.process(z[at + 4 :])[0]), soft, atol=1e-8)


@pytest.mark.parametrize("algorithm", TRAINED)
@pytest.mark.parametrize("c", [qam(16), pam(4)])
def test_trained_weights_outlast_a_dropout(link, algorithm, c):
    sent, z = link(c, symbols=9000)
    z[2000:8000] = 0.04 * np.random.default_rng(0).normal(size=6000)
    _, indices = Equalizer(c, 11, algorithm=algorithm).process(z, training=sent[:500])
    assert wrong(sent, indices, 5, 8050) == 0


@pytest.mark.parametrize("algorithm", TRAINED)
@pytest.mark.parametrize("c", [qam(16), qam(64), pam(4)])
@pytest.mark.parametrize("change_db", [-10, -6, -3, 3])
def test_decisions_recover_from_a_sudden_change_of_level(link, algorithm, c, change_db):
    sent, z = link(c, [1, 0.3, -0.1], snr_db=40)  # which 11 taps undo well enough for 64-QAM
    z[2000:] *= 10 ** (change_db / 20)
    whole, split = (Equalizer(c, 11, algorithm=algorithm) for _ in range(2))
    soft, indices = whole.process(z, training=sent[:600])
    assert wrong(sent, indices, 5, 2400) == 0
    first, _ = split.process(z[:2100], training=sent[:600])
    np.testing.assert_allclose(np.append(first, split.process(z[2100:])[0]), soft, atol=1e-8)


@pytest.mark.parametrize("snr_db", [25, 200])
def test_a_run_of_small_signals_is_not_taken_for_a_fall_in_level(link, snr_db):
    c = qam(16)
    sent, z = link(c, [1], snr_db=snr_db)
    idle = np.r_[sent[:1500], sent[1500:3000] & 0b1100, sent[3000:]]
    assert abs(c.points[idle[1500:3000]]).max() < 0.5
    z += c.points[idle] - c.points[sent]
    assert wrong(idle, Equalizer(c, 11).process(z, training=sent[:400])[1], 5, 400) == 0


@pytest.mark.parametrize(
    ("c", "algorithm", "snr_db", "event"),
    [
        (pam(8), "nlms", 24.5, "small signals"),
        (qam(256), "rls", 31, "small signals and more noise"),
        (qam(256), "rls", 45, "interference"),
        (qam(256), "nlms", 45, "fade"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_passing_event_leaves_no_wrong_gain(c, algorithm, snr_db, event, seed):
    rng, small = np.random.default_rng(seed), np.argsort(abs(c.points))[: len(c) // 4]
    sent, others = rng.integers(len(c), size=(2, 7000))
    noise = rng.normal(size=(7000, 2)) @ ([1, 0] if c.points.dtype == float else [1, 1j])
    noise *= np.sqrt(c.energy / np.mean(abs(noise) ** 2)) * 10 ** (-snr_db / 20)
    if "small" in event:
        sent[3000:5000] = rng.choice(small, 2000)
    z = np.convolve(c.points[sent], [1, 0.3, -0.1])[:7000]
    noise[:3000] *= 0.3 if "noise" in event else 1
    z[3000:3300] += 0.7 * c.points[others[:300]] * (event == "interference")
    z[3000:3200] *= 0.5 if event == "fade" else 1
    indices = Equalizer(c, 11, algorithm=algorithm).process(z + noise, training=sent[:1000])[1]
    assert np.mean(indices[4005:] != sent[4000:-5]) < 0.05


@pytest.mark.parametrize(("algorithm", "share"), [("lms", 0.05), ("rls", 0.02)])
def test_a_rare_signal_is_not_taken_for_an_impulse(link, algorithm, share):
    c = Constellation([0, 1], priors=[1 - share, share])
    sent, z = link(c, [1, 0.3, -0.1], snr_db=8, symbols=8000)
    indices = Equalizer(c, 11, algorithm=algorithm).process(z, training=sent[:2000])[1]
    assert np.mean(indices[2005:] != sent[2000:-5]) < share / 10


@pytest.mark.parametrize("points", [[0, 1], [0, 1, 2, 3], qam(4).points + 1 + 1j])
@pytest.mark.parametrize("trained", [0, 500])
def test_cma_takes_signals_that_have_a_mean(link, points, trained):
    c = Constellation(points)
    sent, z = link(c, [1, 0.3, -0.1], symbols=8000, snr_db=35)
    _, indices = Equalizer(c, 11, algorithm="cma").process(z, training=sent[:trained])
    assert wrong(sent, indices, 5, 6000) == 0


@pytest.mark.parametrize(("algorithm", "trained"), [("rls", 50), ("lms", 150), ("nlms", 150)])
def test_short_training_learns_the_new_channel_of_every_frame(link, algorithm, trained):
    eq = Equalizer(qam(16), 11, algorithm=algorithm)
    for seed in range(20):
        channel = np.exp(2j * seed) * np.array([1, 0.25, 0.1])
        sent, z = link(qam(16), channel, symbols=500, seed=seed)
        assert wrong(sent, eq.process(z, training=sent[:trained])[1], 5, trained + 5) == 0


def test_a_faint_burst_with_training_is_not_taken_for_a_dropout(link):
    sent, z = link(qam(16))
    eq = Equalizer(qam(16), 11)
    eq.process(z, training=sent[:300])
    z = 1e-4 * z * np.exp(3e-4j * np.arange(len(z)))
    assert wrong(sent, eq.process(z, training=sent[:300])[1], 5, 400) == 0

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy.linalg import convolution_matrix
from scipy.signal import lfilter

from fastinfer import ConvergenceWarning
from fastinfer.constellations import Constellation, orthogonal, pam, psk, qam
from fastinfer.detection import detect, detect_sequence
from fastinfer.reference import trellis as reference

PROAKIS_B = np.array([0.407, 0.815, 0.407])
SKEWED = Constellation([2, 3 + 1j, 4 - 0.5j], priors=[0.7, 0.2, 0.1])  # with a mean


def received(c, taps, n0, count, seed=0):
    rng = np.random.default_rng(seed)
    sent = rng.choice(len(c), count, p=c.priors)
    noise = np.sqrt(n0 / 2) * rng.standard_normal(2 * count).view(complex)
    return sent, lfilter(taps, 1, c.points[sent]) + noise


@pytest.mark.parametrize("rule", ["map", "ml"])
@pytest.mark.parametrize("count", [1, 2, 3, 7])
@pytest.mark.parametrize(
    ("c", "taps"),
    [
        (Constellation([0, 1], priors=[0.8, 0.2]), PROAKIS_B),
        (Constellation([1j, -1j]), [0.2, 0, -0.7, 0]),
        (SKEWED, [0.5, 1j, 0.3 - 0.4j]),
    ],
)
def test_it_equals_exhaustive_search(c, taps, count, rule):
    candidates = np.array(list(itertools.product(range(len(c)), repeat=count)))
    clean = lfilter(taps, 1, c.points[candidates])
    penalties = -np.log(c.priors[candidates]).sum(axis=1) * (rule == "map")
    for seed in range(20):
        _, z = received(c, taps, 1.5, count, seed)
        best = (np.sum(abs(z - clean) ** 2, axis=1) / 1.5 + penalties).argmin()
        np.testing.assert_array_equal(detect_sequence(c, z, taps, 1.5, rule=rule), candidates[best])


@pytest.mark.parametrize(
    ("c", "taps", "count"),
    [(psk(2), PROAKIS_B, 33_001), (SKEWED, [1, 0.9j, 0.5], 2000), (SKEWED, np.hanning(11), 300)],
)
def test_long_sequences_equal_the_reference(c, taps, count):
    sent, z = received(c, taps, 1, count)
    expected = reference.detect_sequence(c.points, z[None], np.array(taps), -np.log(c.priors))[0]
    assert (expected != sent).any()
    np.testing.assert_array_equal(detect_sequence(c, z, taps, 1), expected)


@pytest.mark.parametrize("last", [1, -1])
def test_the_last_sample_can_decide_the_whole_sequence(last):
    # Both alternating sequences give zeros, and the first sample prefers the wrong one a little.
    signs = last * (-1.0) ** np.arange(120_000)[::-1]
    z = lfilter([1, 2, 1], 1, np.r_[signs, last, last])
    z[:2] *= -0.01
    decided = detect_sequence(Constellation([-1, 1]), z, [1, 2, 1], 1)
    np.testing.assert_array_equal(decided[3:-2], signs[3:] > 0)


def test_memory_does_not_grow_with_states_times_length():
    taps, z = np.hanning(8), np.random.default_rng(0).standard_normal(400_000)
    detect_sequence(SKEWED, z[:20], taps, 1)
    tracemalloc.start()
    detect_sequence(SKEWED, z, taps, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * len(z) * 3**5 / 3  # half of all the survivors


@pytest.mark.parametrize("rule", ["map", "zf", "mmse", "dfe"])
@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
@pytest.mark.parametrize("taps", [[1, 0.5j, 0.2], [0, 0, 1, -0.6, 0], [0.7, 1j], [-2j]])
def test_without_noise_every_rule_finds_what_was_sent(taps, scale, rule):
    sent, z = received(SKEWED, taps, 0, 300)
    decided = detect_sequence(SKEWED, z * scale, np.array(taps) * scale, 1e-6 * scale**2, rule=rule)
    # Leading zeros hide the last symbols, and no stable filter finds them at maximum phase.
    heard = 290 if taps[0] == 0.7 and rule != "map" else 300 - np.flatnonzero(taps)[0]
    np.testing.assert_array_equal(decided[:heard], sent[:heard])


@pytest.mark.parametrize("rule", ["map", "ml", "zf", "mmse", "dfe"])
@pytest.mark.parametrize("c", [SKEWED, qam(64), pam(16), psk(8)])
def test_one_tap_is_a_flat_channel(c, rule):
    _, z = received(c, [0.5 - 1j], 0.5, 1000)
    expected = detect(c, z, 0.5, gain=0.5 - 1j, rule="map" if rule == "map" else "ml")
    np.testing.assert_array_equal(detect_sequence(c, z, [0.5 - 1j], 0.5, rule=rule), expected)


@pytest.mark.parametrize(
    ("c", "taps", "n0"),
    [
        (qam(16), [0.3, 1j, 0.6, -0.2j], 0.1),
        (pam(4), PROAKIS_B, 0.02),
        (pam(4), [0.6j, 1, 0.7 + 0.3j], 0.3),
        (SKEWED, [1, 1], 0.2),
    ],
)
def test_the_equalisers_decide_as_the_matrix_formulas_do(c, taps, n0):
    count = 600
    sent, z = received(c, taps, n0, count)
    H = convolution_matrix(taps, count)[:count]
    mean = c.priors @ c.points
    variance = c.priors @ abs(c.points - mean) ** 2
    gram, matched, noise = H.conj().T @ H, H.conj().T @ (z - H.sum(axis=1) * mean), n0 / variance
    if not (c.points.imag.any() or H.imag.any()):
        gram, matched, noise = gram.real, matched.real, noise / 2
    loaded = gram + noise * np.eye(count)
    inverse = np.linalg.inv(loaded)
    linear = detect(c, mean + inverse @ matched / (1 - noise * np.diag(inverse)), 1, rule="ml")
    assert (linear != sent).sum() > 10
    assert (detect_sequence(c, z, taps, n0, rule="mmse") != linear)[20:-8].sum() == 0

    lower = np.linalg.cholesky(loaded[::-1, ::-1])[::-1, ::-1].conj().T  # loaded = lower' lower
    whitened, past = np.linalg.solve(lower.conj().T, matched), np.zeros(count, complex)
    decided = detect_sequence(c, z, taps, n0, rule="dfe")
    for n in range(count - 30):
        estimate = (whitened[n] - lower[n] @ past) / (lower[n, n] - noise / lower[n, n])
        assert decided[n] == abs(mean + estimate - c.points).argmin()
        past[n] = c.points[decided[n]] - mean


def test_feedback_carries_its_bursts_through_a_long_sequence():
    c, taps = pam(8), np.array([1, 0.9, 0.8, 0.7])
    sent, z = received(c, taps, 0.01, 70_000)
    whole = detect_sequence(c, z, taps, 0.01, rule="dfe")
    assert (whole != sent).mean() > 0.01
    for count in 5_000, 40_000:  # these are cut into other segments
        part = detect_sequence(c, z[:count], taps, 0.01, rule="dfe")
        np.testing.assert_array_equal(part[:-200], whole[: count - 200])


def test_an_equaliser_that_falls_short_of_infinite_warns_if_it_matters():
    sent, z = received(psk(2), [1, 2, 1], 0, 500)
    decided = detect_sequence(psk(2), z, [1, 2, 1], 1e-20, rule="dfe")
    np.testing.assert_array_equal(decided, sent)
    with pytest.warns(ConvergenceWarning, match="80 dB"):
        detect_sequence(pam(64), z, [1, 2, 1], 1e-20, rule="mmse")


def test_rows_of_two_reals_and_empty_input():
    sent, z = received(SKEWED, [1, 0.5, 0.2], 0, 50)
    rows = Constellation(SKEWED.coordinates)
    decided = detect_sequence(rows, z.view(float).reshape(-1, 2), [1, 0.5, 0.2], 1)
    np.testing.assert_array_equal(decided, sent)
    assert detect_sequence(SKEWED, [], [1, 0.5], 1).shape == (0,)


@pytest.mark.parametrize(
    ("c", "taps", "rule", "message"),
    [
        (psk(2), [0, 0], "ml", "taps must peak"),
        (psk(2), [], "ml", "number of taps"),
        (psk(2), np.ones(16), "ml", r"2\^15 states"),
        (qam(16), np.ones(5), "map", "use 'dfe'"),
        (psk(2), [1, 1], "zf", "null.* at 0.5 cycles"),
        (psk(4), [1, 1, 1], "zf", "null.* at 0.333 cycles"),
        (orthogonal(4), [1, 1], "ml", "in a plane"),
        (psk(2), [1], "best", "rule must be"),
    ],
)
def test_what_cannot_be_done_is_refused(c, taps, rule, message):
    with pytest.raises(ValueError, match=message):
        detect_sequence(c, np.zeros(9), taps, 1, rule=rule)

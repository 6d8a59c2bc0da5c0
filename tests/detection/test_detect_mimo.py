"""`detect_mimo` against exhaustive search and the textbook formulas."""

import numpy as np
import pytest

from fastinfer.constellations import Constellation, orthogonal, pam, psk, qam
from fastinfer.detection import detect, detect_mimo
from fastinfer.reference import mimo as reference

RULES = ["map", "ml", "zf", "mmse", "dfe"]
RECTANGLE = np.add.outer([0, 1, 2], [0, 1.5j]).ravel()
CONSTELLATIONS = {
    "qam": qam(16),
    "ring": psk(8),
    "real": pam(3),
    "turned rectangle": Constellation(RECTANGLE * np.exp(2j) + 3 - 1j),
    "upright line": Constellation([2j, 0, 1j]),
    "priors": Constellation(qam(4).points + 2 - 1j, priors=[0.7, 0.2, 0.09, 0.01]),
    "real pairs": Constellation([[0, 0], [1, 0], [0.3, 2]]),
}


def gaussians(rng, *shape):
    return rng.standard_normal((*shape, 2)) @ [1, 1j] / np.sqrt(2)


def points_of(c):
    return c.coordinates @ np.array([1, 1j])[: c.coordinates.shape[1]]


def receive(rng, c, H, n0, count=37):
    sent = rng.integers(len(c), size=(count, H.shape[-1]))
    clean = (H @ points_of(c)[sent][..., None])[..., 0]
    return sent, clean + np.sqrt(n0) * gaussians(rng, *clean.shape)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", CONSTELLATIONS)
def test_decisions_equal_the_twins(name, rule):
    c, rng = CONSTELLATIONS[name], np.random.default_rng(0)
    for shape in (37, 1, 1), (37, 2, 2), (37, 5, 3), (37, 2, 3), (3, 3), (7, 2), (1, 2):
        if rule == "zf" and shape[-2] < shape[-1]:
            continue
        for n0 in 0.01, 0.5, 30:
            H = gaussians(rng, *shape)
            _, z = receive(rng, c, H, n0)
            expected = reference.detect(points_of(c), c.priors, z, H, n0, rule)
            np.testing.assert_array_equal(detect_mimo(c, z, H, n0, rule=rule), expected)


@pytest.mark.parametrize("rule", ["zf", "mmse", "dfe"])
@pytest.mark.parametrize("shape", [(37, 64, 16), (37, 16, 16), (64, 16)])
def test_the_largest_arrays(rule, shape):
    c, rng = qam(64), np.random.default_rng(1)
    H = gaussians(rng, *shape)
    _, z = receive(rng, c, H, 1)
    expected = reference.detect(c.points, c.priors, z, H, 1, rule)
    np.testing.assert_array_equal(detect_mimo(c, z, H, 1, rule=rule), expected)


HARD_CHANNELS = {
    "equal columns": lambda H: H[..., [0, 1, 0]],
    "rank one": lambda H: H[..., :1] * H[..., :1, :],
    "a zero column": lambda H: H * [1, 0, 1],
    "zero": lambda H: 0 * H,
    "nearly singular": lambda H: H[..., [0, 1, 0]] + 1e-7 * H,
    "scaled columns": lambda H: H * [1e-4, 1e3, 1],
    "scaled rows": lambda H: H * np.array([[1e-4], [1e3], [1]]),
}


@pytest.mark.parametrize("n0", [1, 1e-16, 1e-300])
@pytest.mark.parametrize("name", HARD_CHANNELS)
def test_the_search_finds_the_least_metric_on_hard_channels(name, n0):
    rng = np.random.default_rng(2)
    for c in qam(4), CONSTELLATIONS["priors"]:
        for H in map(HARD_CHANNELS[name], (gaussians(rng, 37, 3, 3), gaussians(rng, 3, 3))):
            _, z = receive(rng, c, H, n0)
            problem = c.points, c.priors, z, H, n0
            found = reference.metrics(*problem, detect_mimo(c, z, H, n0)).diagonal()
            least = reference.metrics(*problem, reference.exhaustive(*problem)).diagonal()
            rounding = 1e-14 * np.abs(H).max()
            assert (np.sqrt(found) <= np.sqrt(least) + rounding).all()


@pytest.mark.parametrize("stated", [5e-324, 0.1, 1e300])
def test_ml_is_exact_whatever_noise_is_stated(stated):
    c, rng = qam(16), np.random.default_rng(9)
    H = gaussians(rng, 37, 3, 3)
    _, z = receive(rng, c, H, 1)
    expected = reference.exhaustive(c.points, c.priors, z, H, 1)
    np.testing.assert_array_equal(detect_mimo(c, z, H, stated, rule="ml"), expected)


@pytest.mark.parametrize("rule", RULES)
def test_no_scale_matters(rule):
    c, rng = CONSTELLATIONS["priors"], np.random.default_rng(3)
    H = gaussians(rng, 37, 3, 3)
    _, z = receive(rng, c, H, 0.5)
    expected = detect_mimo(c, z, H, 0.5, rule=rule)
    for gain, unit in (1e-150, 1), (1e150, 1), (1e-200, 1e90), (1e200, 1e-90):
        scaled, size = Constellation(c.points * unit, priors=c.priors), gain * unit
        found = detect_mimo(scaled, z * size, H * gain, 0.5 * size**2, rule=rule)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("rule", RULES)
def test_weak_antennas_are_recovered_without_noise(rule):
    c, rng = qam(16), np.random.default_rng(4)
    H = gaussians(rng, 37, 4, 3) * [1e-10, 1, 1e-5]
    sent, z = receive(rng, c, H, 0)
    np.testing.assert_array_equal(detect_mimo(c, z, H, 1e-300, rule=rule), sent)


@pytest.mark.parametrize("rule", ["mmse", "dfe"])
def test_mmse_on_a_wide_channel_has_a_limit_as_the_noise_vanishes(rule):
    c, rng = qam(16), np.random.default_rng(5)
    H = gaussians(rng, 37, 2, 4)
    _, z = receive(rng, c, H, 0)
    found = detect_mimo(c, z, H, 1e-300, rule=rule)
    np.testing.assert_array_equal(found, detect_mimo(c, z, H, 1e-10, rule=rule))


@pytest.mark.parametrize("rule", RULES)
def test_one_antenna_is_a_flat_channel(rule):
    c, rng = CONSTELLATIONS["priors"], np.random.default_rng(6)
    gain, z, n0 = gaussians(rng, 99), 2 * gaussians(rng, 99), rng.uniform(0.1, 3, 99)
    expected = detect(c, z, n0, gain=gain, rule="map" if rule == "map" else "ml")
    found = detect_mimo(c, z, gain[:, None, None], n0, rule=rule)
    np.testing.assert_array_equal(found[:, 0], expected)


@pytest.mark.parametrize("rule", ["mmse", "dfe"])
def test_a_real_model_counts_the_noise_of_one_dimension(rule):
    c, rng = pam(4), np.random.default_rng(7)
    H = rng.standard_normal((37, 3, 3))
    _, z = receive(rng, c, H, 0.5)
    expected = reference.detect(c.points, c.priors, z.real, H, 0.5 / 2, rule)
    np.testing.assert_array_equal(detect_mimo(c, z.real, H, 0.5, rule=rule), expected)
    np.testing.assert_array_equal(detect_mimo(c, z, H + 0j, 0.5, rule=rule), expected)
    turn, shift = np.exp(0.7j), 2j
    moved = Constellation(turn * c.points + shift), turn * z + shift * H.sum(axis=-1)
    np.testing.assert_array_equal(detect_mimo(*moved, H, 0.5, rule=rule), expected)


@pytest.mark.parametrize("rule", ["map", "dfe"])
def test_each_vector_has_its_own_noise_on_any_threads(rule):
    c, rng = CONSTELLATIONS["priors"], np.random.default_rng(8)
    H = gaussians(rng, 64, 2) / 8
    _, z = receive(rng, c, H, 1, count=5001)
    n0 = rng.choice([0.1, 3], len(z))
    quiet, loud = (detect_mimo(c, z, H, level, rule=rule, workers=1) for level in (0.1, 3))
    found = detect_mimo(c, z, H, n0, rule=rule, workers=2)
    np.testing.assert_array_equal(found, np.where(n0[:, None] < 1, quiet, loud))
    assert (quiet != loud).any()


def test_one_vector_or_none():
    c, H = qam(4), np.eye(3, 2)
    assert detect_mimo(c, H @ c.points[[2, 1]], H, 1).tolist() == [[2, 1]]
    assert detect_mimo(c, [], H, 1).shape == (0, 2)
    assert detect_mimo(c, np.empty((0, 3)), np.empty((0, 3, 2)), []).shape == (0, 2)


def with_singular(index):
    H = np.tile(np.eye(2), (40, 1, 1))
    H[index] = [[0.1, 0.3], [0.7, 2.1]]
    return H


@pytest.mark.parametrize(
    ("c", "z", "H", "options", "message"),
    [
        (qam(4), np.ones((40, 2)), with_singular(21), {"rule": "zf"}, r"H\[21\] is singular"),
        (qam(4), np.ones((5, 2)), [[1, 0], [1, 0]], {"rule": "zf"}, "H is singular"),
        (qam(4), np.ones((5, 2)), np.ones((2, 3)), {"rule": "zf"}, "cannot separate"),
        (qam(4), np.ones((5, 3)), np.eye(2), {}, r"shape \(N, 2\)"),
        (qam(4), np.ones((5, 2)), np.ones((4, 2, 2)), {}, "same length"),
        (qam(4), np.ones((5, 2)), np.eye(2), {"rule": "kbest"}, "rule must be"),
        (qam(4), np.ones((5, 2)), np.eye(2), {"n0": 0}, "n0 must"),
        (qam(4), np.ones((2, 2)), np.eye(2), {"n0": [1, -1]}, "index 1"),
        (qam(4), np.ones((5, 2)), np.eye(2), {"n0": [1, 1]}, "each of 5"),
        (qam(4), np.ones((5, 2)), 1e-200 * np.eye(2), {}, "1e100 times"),
        (qam(4), np.ones((5, 17)), np.eye(17), {"rule": "mmse"}, "1 to 16"),
        (qam(64), np.ones((5, 11)), np.eye(11), {}, r"2\^64"),
        (qam(16), np.ones((5, 1)), np.ones((1, 8)), {}, r"2\^24"),
        (orthogonal(4), np.ones((5, 2)), np.eye(2), {}, "4 coordinates"),
    ],
)
def test_refusals(c, z, H, options, message):
    with pytest.raises(ValueError, match=message):
        detect_mimo(c, z, H, **{"n0": 1, **options})

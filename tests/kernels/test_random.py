import numba
import numpy as np
import pytest
from scipy import stats

from fastinfer._kernels.core import random, simd
from fastinfer.reference import montecarlo as reference

# From the known-answer tests of Random123 (Salmon et al., 2011): counter, key, output.
KNOWN = [
    ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    (
        "ffffffff ffffffff ffffffff ffffffff",
        "ffffffff ffffffff",
        "408f276d 41c83b0e a20bc7c6 6d5451fd",
    ),
    (
        "243f6a88 85a308d3 13198a2e 03707344",
        "a4093822 299f31d0",
        "d16cfe09 94fdcceb 5001e420 24126ea1",
    ),
]


@numba.njit
def draw_both_ways(key, counter, step, stream):
    a, b, c, d = random.draw(key, simd.splat(counter), step, stream)
    in_lanes = simd.lane(a, 5), simd.lane(b, 5), simd.lane(c, 5), simd.lane(d, 5)
    return in_lanes, random.draw(key, counter, step, stream)


@pytest.mark.parametrize("row", KNOWN)
def test_philox_known_answers(row):
    counter, key, expected = ([int(word, 16) for word in text.split()] for text in row)
    assert reference.philox(counter, key) == expected
    wide = np.uint64(key[1] << 32 | key[0]), np.uint64(counter[1] << 32 | counter[0])
    assert draw_both_ways(*wide, *counter[2:]) == (tuple(expected),) * 2


@numba.njit
def transform(words, out):
    for i in range(0, words.shape[1], 16):
        u = random.deep_uniform(simd.load(words[0], i), simd.load(words[1], i))
        x, y = random.gaussian_pair(u, simd.load(words[2], i))
        for row, values in enumerate((u, x, y)):
            simd.store(out[row], i, values)


def transformed(words):
    out = np.empty(words.shape, np.float32)
    transform(words.astype(np.uint32), out)
    return out[0].astype(float), out[1] + 1j * out[2]


def test_transform_matches_box_muller_at_every_depth():
    rng = np.random.default_rng(0)
    words = rng.integers(2**32, size=(3, 1 << 16))
    words[0] >>= rng.integers(33, size=1 << 16)
    u, z = transformed(words)
    np.testing.assert_allclose(u, (words[0] + (words[1] + 0.5) / 2**32) / 2**32, rtol=1e-5)
    np.testing.assert_allclose(z, reference.gaussian_pair(u, words[2]), rtol=2e-6)


def test_extreme_words_are_finite_and_beyond_nine_sigma():
    top = 2**32 - 1
    words = np.array(np.meshgrid([0, top], [0, top], [0, top, 2**31, 2**30], indexing="ij"))
    _, z = transformed(words.reshape(3, 16))
    assert np.isfinite(z).all()
    assert (np.abs(z[:4]) > 9.4).all()


@numba.njit
def fill(key, out):
    for i in range(0, out.shape[1], 16):
        counter = simd.iota(np.uint64, 16) + i
        for row, values in enumerate(random.draw_gaussians(key, counter, 0, 0)):
            simd.store(out[row], i, values)


@pytest.fixture(scope="module")
def normals():
    out = np.empty((2, 4, 1 << 22), np.float32)
    for key in 0, 1:
        fill(np.uint64(key), out[key])
    return out.reshape(8, -1)


def test_distribution_and_tails(normals):
    assert stats.kstest(normals[:, : 1 << 17].ravel(), "norm").pvalue > 1e-3
    edges = np.r_[-np.inf, np.arange(-4.75, 4.76, 0.25), np.inf]
    expected = np.diff(stats.norm.cdf(edges)) * normals.size
    assert stats.chisquare(np.histogram(normals, edges)[0], expected).pvalue > 1e-3


def test_refined_tail_is_uniform(normals):
    """The radii that take a second word: one in 65,536."""
    u = np.exp(-(normals[0::2] ** 2 + normals[1::2] ** 2).astype(float) / 2) * 2**16
    assert stats.binomtest(int((u < 1).sum()), u.size, 2.0**-16).pvalue > 1e-3
    assert stats.kstest(u[u < 1], "uniform").pvalue > 1e-3


def test_outputs_keys_and_neighbouring_counters_are_independent(normals):
    rows = np.vstack([normals[:, 1 : 1 << 20], normals[:, : (1 << 20) - 1]])
    for values in rows, rows**2:
        assert np.abs(np.corrcoef(values) - np.eye(16)).max() < 4.5 / 1024

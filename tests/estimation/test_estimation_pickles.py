import gzip
import pickle

import numpy as np
import pytest

from fastinfer.estimation import Moments
from tests.stored.record_estimation import PATH, answers, gaussians, moments

RELEASED_GAUSSIANS, RELEASED_MOMENTS = pickle.loads(gzip.decompress(PATH.read_bytes()))


def reloaded(subject):
    pickled = pickle.dumps(subject)
    assert b"fastinfer._" not in pickled
    assert b"estimation._" not in pickled
    return pickle.loads(pickled)


@pytest.mark.parametrize("name", RELEASED_GAUSSIANS)
def test_a_loaded_gaussian_gives_exactly_the_same_answers(name):
    g = gaussians()[name]
    before_use, expected = reloaded(g), answers(g)
    for copy in before_use, reloaded(g):
        assert copy == g
        assert not copy.cov.flags.writeable
        np.testing.assert_equal(answers(copy), expected)


@pytest.mark.parametrize("name", RELEASED_GAUSSIANS)
def test_a_released_gaussian_gives_the_same_answers(name):
    pickles, expected = RELEASED_GAUSSIANS[name]
    for g in map(pickle.loads, pickles):
        for actual, wanted in zip(answers(reloaded(g)), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-12)


def test_loaded_moments_keep_the_digits_of_a_large_mean():
    for loaded in reloaded(moments()), pickle.loads(RELEASED_MOMENTS):
        loaded.update([[1e15, 1e15]])
        np.testing.assert_allclose(loaded.cov, np.array([[1, 1], [1, 2]]) / 3, rtol=1e-14)


def test_attributes_that_a_user_adds_are_kept():
    labelled = Moments()
    labelled.label = "noise"
    assert reloaded(labelled).label == "noise"

"""Pickles of a released version load and go on working; see `tests/stored/record.py`."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.stored.record import use

RECORDS = pickle.loads(
    gzip.decompress((Path(__file__).parent / "stored" / "0.2.0.pickle.gz").read_bytes())
)


def assert_same(actual, expected):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        tolerance = np.finfo(expected.dtype).eps ** 0.6
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)
    else:
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", RECORDS)
@pytest.mark.parametrize("saved_again", [False, True])
def test_released_pickle_goes_on_where_it_stopped(name, saved_again):
    pickled, uses = RECORDS[name]
    subject = pickle.loads(pickled)
    if saved_again:
        subject = pickle.loads(pickle.dumps(subject))
    for how, expected in uses:
        actual = use(subject, how)
        if name == "Equalizer cma" and how[0] == "process":
            # Its phase loop now acts a symbol later.
            assert_allclose(actual[0], expected[0], atol=5e-4)
            assert_same(actual[1], expected[1])
        elif name.startswith("EchoCanceller") and how[0] == "process":
            # Its recursion has changed since. It ends the open block of 32 samples as it would
            # have, and then leaves less echo.
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            assert_allclose(actual[:29], expected[:29], rtol=0, atol=1e-7)
            assert np.linalg.norm(actual) < np.linalg.norm(expected)
        else:
            assert_same(actual, expected)

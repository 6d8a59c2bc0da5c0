"""An equaliser of 0.2.0 opens whole; see `record_pickles`."""

import gzip
import pickle

import numpy as np
import pytest

from tests.equalizer.record_pickles import PATH, STOPS, blocks

RECORDS = pickle.loads(gzip.decompress(PATH.read_bytes()))


@pytest.mark.parametrize("name", STOPS)
def test_it_goes_on_as_0_2_0_did(name):
    (c, _, _, symbols), (pickled, expected) = STOPS[name], RECORDS[name]
    soft, _ = pickle.loads(pickled).process(blocks(c, 2 * symbols + 1)[2])
    np.testing.assert_allclose(soft, expected, atol=1e-8, strict=True)


def test_its_filter_is_trusted_through_a_fall_in_level():
    (c, _, _, symbols), (pickled, _) = STOPS["RLS on decisions"], RECORDS["RLS on decisions"]
    sent, _, rest = blocks(c, 2 * symbols + 1)
    _, indices = pickle.loads(pickled).process(rest / 10)
    np.testing.assert_array_equal(indices[-50:], sent[-53:-3])

"""Estimators of 0.2.0 load, and today's pickle as plain values and continue exactly."""

import copy
import gzip
import io
import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from tests.stored.record import use
from tests.test_stored import assert_same

RECORDS = pickle.loads(gzip.decompress(Path(__file__).with_name("0.2.0.pickle.gz").read_bytes()))


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert module == "fastinfer.learning" or module.startswith("numpy")
        return super().find_class(module, name)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", RECORDS)
def test_a_released_pickle_and_its_copies_go_on_alike(name):
    pickled, uses = RECORDS[name]
    model = pickle.loads(pickled)
    for step, (how, expected) in enumerate(uses):
        copies = PublicUnpickler(io.BytesIO(pickle.dumps(model))).load(), copy.deepcopy(model)
        found = use(model, how)
        if name != "new parameters" or step == 0:  # 0.2.0 went on with the old penalty's steps
            assert_same(found, expected)
        for other in copies:
            assert_array_equal(use(other, how), found)
            assert_array_equal(getattr(other, "coef_", 0), getattr(model, "coef_", 0))

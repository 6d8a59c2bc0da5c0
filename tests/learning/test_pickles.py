"""Estimators of 0.2.0 load, and today's pickle as plain values and continue exactly."""

import copy
import gzip
import io
import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from fastinfer.learning import Ridge, SGDRegressor
from fastinfer.reference.learning import objective
from tests.learning.record_pickles import X, y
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
    for how, expected in uses:
        copies = PublicUnpickler(io.BytesIO(pickle.dumps(model))).load(), copy.deepcopy(model)
        found = use(model, how)
        if name != "new parameters" or how not in ("coef_", "intercept_", "loss_curve_"):
            assert_same(found, expected)
        for other in copies:
            assert_array_equal(use(other, how), found)
            assert_array_equal(getattr(other, "coef_", 0), getattr(model, "coef_", 0))


def test_a_released_stream_follows_parameters_that_were_set_before_it_was_pickled():
    """0.2.0 went on with the old penalty's scales, so today's stream gives the expected values."""
    pickled, [((_, *chunk), _), *_] = RECORDS["new parameters"]
    loaded = pickle.loads(pickled)
    today = SGDRegressor(random_state=0).partial_fit(X, y).set_params(alpha=0.1)
    for _ in range(3):
        for name in "coef_", "intercept_", "t_", "loss_curve_":
            assert_same(getattr(loaded, name), getattr(today, name))
        loaded.partial_fit(*chunk)
        today.partial_fit(*chunk)
    best = Ridge(0.1 * len(chunk[1])).fit(*chunk)
    ours, optimum = (
        objective("squared_error", chunk[0], chunk[1][:, None], m.coef_, m.intercept_, l2=0.1)
        for m in (loaded, best)
    )
    assert ours < 1.02 * optimum

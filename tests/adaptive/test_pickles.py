"""A pickle holds a logical state, from which a filter goes on exactly."""

import gzip
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastinfer.adaptive import LMS, RLS, Equalizer
from fastinfer.constellations import pam
from tests.adaptive.record_layouts import LAYOUTS, PATH, blocks


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_of_0_2_0_goes_on_where_it_stopped(name):
    pickled, block, expected = pickle.loads(gzip.decompress(PATH.read_bytes()))[name]
    tolerance = np.finfo(expected.dtype).eps ** 0.6
    assert_allclose(pickle.loads(pickled).process(*block)[0], expected, atol=tolerance)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_copy_goes_on_bit_for_bit(name, rng):
    make, dtype = LAYOUTS[name]
    f = make()
    first, second = blocks(f, dtype)
    f.process(*first, adapt=rng.random(first[1].shape) < 0.8)
    pickled = pickle.dumps(f)
    assert b"fastinfer._" not in pickled
    assert b"fastinfer.adaptive._" not in pickled
    assert_array_equal(pickle.loads(pickled).process(*second), f.process(*second))


def test_an_equalizer_goes_on_bit_for_bit(rng):
    sent = rng.integers(4, size=600)
    z = np.convolve(pam(4).points[sent], [1, 0.3])[:600]
    eq = Equalizer(pam(4), 9, algorithm="rls")
    eq.process(z[:100], training=sent[:200])
    assert_array_equal(pickle.loads(pickle.dumps(eq)).process(z[100:]), eq.process(z[100:]))


def test_the_state_of_rls_holds_the_textbook_matrix(white):
    x, f = white(30), RLS(3, 1, delta=0.5)
    f.process(x, white(30))
    state = {name: value.squeeze() for name, value in f.__getstate__()["filter_state"].items()}
    p = (state["Q"] + state["pending_scale"] * np.outer(state["u"], state["u"])) / state["r"]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, (2, 0)), 3)[:, ::-1]
    assert_allclose(np.linalg.inv(p), windows.T @ windows + 0.5 * np.eye(3), atol=1e-9)
    assert_array_equal(state["delay_line"], x[:-3:-1])


class Named(LMS):
    def __init__(self, name):
        super().__init__(2, 0.1, weights=[1, 2])
        self.name = name


def test_a_subclass_keeps_its_attributes_and_both_sets_of_weights():
    f = Named("left")
    f.weights = [3, 4]
    f = pickle.loads(pickle.dumps(f))
    assert (f.name, f.weights.tolist()) == ("left", [3, 4])
    f.reset()
    assert f.weights.tolist() == [1, 2]

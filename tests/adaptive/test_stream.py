"""The filter as an object: its inputs, outputs, state and errors."""

import copy
import gzip
import pickle
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from fastinfer import DivergenceError
from fastinfer.adaptive import LMS, NLMS, RLS, Equalizer
from fastinfer.reference import adaptive as reference

MAKERS = {"LMS": lambda: LMS(5, 0.02), "NLMS": lambda: NLMS(5), "RLS": lambda: RLS(5)}


@pytest.fixture(params=MAKERS)
def f(request, white):
    """A filter in mid-stream."""
    f = MAKERS[request.param]()
    f.process(white(50), white(50))
    return f


def assert_same_state(f, other):
    x = np.sin(np.arange(40.0) ** 2)
    assert_array_equal(f.process(x, x[::-1]), other.process(x, x[::-1]))


@pytest.mark.parametrize(
    "clone",
    [copy.copy, copy.deepcopy, *(lambda f, p=p: pickle.loads(pickle.dumps(f, p)) for p in (0, 5))],
)
def test_a_clone_goes_on_alone(f, clone):
    other = clone(f)
    assert_same_state(f, other)
    assert repr(other) == repr(f)


def test_released_pickles_go_on_where_they_stopped():
    """The file holds each kind in mid-stream, its next block, and what version 0.1.0 returned."""
    stored = gzip.decompress(Path(__file__).with_name("version1.pickle.gz").read_bytes())
    for pickled, block, expected in pickle.loads(stored):
        subject = pickle.loads(pickled)
        result = subject.process(*block)
        if isinstance(result, tuple):
            # The equaliser's default step has changed since, and its outputs slowly part.
            assert_allclose(
                result[0], expected, atol=2e-4 if isinstance(subject, Equalizer) else 1e-5
            )
        else:  # the canceller's recursion has changed since, and must cancel as well
            assert np.linalg.norm(result) < 1.02 * np.linalg.norm(expected)


def test_reset_returns_to_the_start(white):
    f, x = RLS(3, weights=[1, 2, 3]), white(20, "complex64")
    f.process(x, x)
    f.weights = [0, 0, 1]
    f.reset()
    assert f.weights.tolist() == [1, 2, 3]
    assert_same_state(f, RLS(3, weights=[1, 2, 3]))


def test_frozen_filter_is_lfilter(f, white):
    weights, x = f.weights, white(100)
    y, _ = f.process(x, np.zeros(100), adapt=False)
    assert_array_equal(f.weights, weights)
    assert_allclose(y[4:], lfilter(weights, 1, x)[4:], atol=1e-12)


def test_weights_and_step_can_be_set():
    f = LMS(2, 0.25)
    f.process([1.0], [1.0])
    f.weights[0] = 9  # a copy
    assert f.weights.tolist() == [0.25, 0]
    f.weights, f.step = [1, 2], 0.5
    assert f.process([3.0], [7.0])[0].tolist() == [5]
    assert f.weights.tolist() == [4, 3]
    with pytest.raises(AttributeError):
        f.mu = 0.1


def test_history_of_a_bank(white):
    x, d = white((30, 19)), white((30, 19))
    y, _, path = LMS(3, 0.1, bank=19).process(x, d, history=True)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((2, 0), (0, 0))), 3, axis=0)
    assert_allclose(np.einsum("ntc,nct->nc", path, windows[..., ::-1]), y, atol=1e-12)
    assert_allclose(y, LMS(3, 0.1, bank=19).process(x, d)[0], atol=1e-12)


def test_one_mask_serves_a_whole_bank(white):
    x, d, mask = white((99, 19)), white((99, 19)), [1, 0, 0] * 33
    y, _ = LMS(3, 0.1, bank=19).process(x, d, adapt=mask)
    assert_allclose(y[:, 18], reference.lms(x[:, 18], d[:, 18], 3, 0.1, adapt=mask)[0], atol=1e-12)


def test_the_first_block_sets_the_precision():
    f = LMS(2, 0.1).compile("float64")
    assert f.process([], [])[0].shape == (0,)
    for given, returned in ("f4", "f4"), ("f8", "f4"), ("i2", "f4"), ("c16", "c8"), ("f8", "c8"):
        assert f.process(np.ones(3, given), np.ones(3, given))[1].dtype == returned
    assert LMS(1, 0.1, weights=[1j]).process(np.ones(1, "f4"), np.ones(1, "f4"))[0].dtype == "c8"


@pytest.mark.parametrize("name", MAKERS)
def test_a_real_filter_turns_complex_with_its_state(name, white):
    x, d = np.r_[white(50), white(50, "D")], np.r_[white(50), white(50, "D")]
    f = MAKERS[name]()
    f.process(x[:50].real, d[:50].real)
    assert_allclose(f.process(x[50:], d[50:])[0], MAKERS[name]().process(x, d)[0][50:], atol=1e-9)


def test_any_array_like_is_taken(f, white):
    x, d = np.round(white(40) * 2), np.round(white(40) * 2)
    expected = copy.copy(f).process(x, d)
    x.flags.writeable = False
    forms = [list, np.ma.array, lambda a: a, lambda a: np.repeat(a, 2)[::2], np.int16]
    forms += [lambda a: a.astype(">f8"), pytest.importorskip("pandas").Series]
    for form in forms:
        assert_array_equal(copy.copy(f).process(form(x), form(d)), expected)


@pytest.mark.parametrize("layout", ["plain", "strided", "in place"])
def test_out_is_filled(f, layout, white):
    x, d = white(70), white(70)
    expected = copy.copy(f).process(x, d)
    out = {"plain": np.empty((2, 70)), "strided": np.empty((70, 2)).T, "in place": (x, d)}[layout]
    out = tuple(out)
    y, e = f.process(x, d, out=out)
    assert y is out[0]
    assert e is out[1]
    assert_array_equal(out, expected)


@pytest.mark.parametrize("name", ["x", "d"])
@pytest.mark.parametrize("form", ["plain", "strided", "reversed", "series"])
@pytest.mark.parametrize("history", [False, True])
def test_a_failure_keeps_an_input_that_overlaps_out(f, name, form, history, white):
    memory = white(140)
    memory[68] = np.nan
    view = {"plain": memory[:70], "reversed": memory[69::-1]}.get(form, memory[::2])
    view = pytest.importorskip("pandas").Series(view, copy=False) if form == "series" else view
    kept, signals = view.copy(), {"x": white(70), "d": white(70), name: view}
    with pytest.raises(ValueError, match=f"^{name} has NaN"):
        f.process(**signals, out=(memory[70:], memory[:70]), history=history)
    assert_array_equal(view, kept)
    memory[68] = 0
    expected = copy.copy(f).process(**signals)
    assert_array_equal(f.process(**signals, out=(memory[70:], memory[:70])), expected)


@pytest.mark.parametrize("length", [10**4, 10**6])
def test_out_allocates_nothing_that_grows(length, white):
    f, x = NLMS(200).compile(), white(length)
    out = np.empty(length), np.empty(length)
    f.process(x[:9], x[:9])
    tracemalloc.start()
    f.process(x, x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
@pytest.mark.parametrize("name", ["x", "d"])
@pytest.mark.parametrize(("length", "at"), [(9, 5), (9, 8), (1_100_000, 1_099_990)])
def test_a_bad_sample_is_named_and_changes_nothing(f, name, bad, length, at):
    before = copy.copy(f)
    signals = {key: np.resize([1.0, -0.5, 0.3], length) for key in "xd"}
    signals[name][at] = bad
    with pytest.raises(ValueError, match=rf"^{name} .* index {at}\b"):
        f.process(**signals)
    assert_same_state(f, before)


def test_a_bad_sample_in_a_bank_is_named():
    x = np.ones((9, 19))
    x[5, 17] = np.nan
    with pytest.raises(ValueError, match=r"x has NaN at index \(5, 17\)"):
        LMS(3, 0.1, bank=19).process(x, np.ones((9, 19)), adapt=False)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_divergence_names_the_sample_and_a_stable_step(dtype):
    f, x, d = LMS(1, 0.1), np.full(50, 1000, dtype), np.full(50, 500, dtype)
    with pytest.raises(DivergenceError, match="at sample 2 ") as caught:
        f.process(x, d)
    assert f.weights.tolist() == [0]
    f.step = float(re.search(r"step of (\S+)", str(caught.value))[1])
    assert f.step < 2e-6
    f.process(x, d)
    assert f.weights == pytest.approx([0.5])


def test_slow_divergence_in_one_filter_of_a_bank(white):
    x = white((3000, 19))
    x[:, 17] *= 4
    with pytest.raises(DivergenceError, match="filter 17 of"):
        LMS(4, 0.05, bank=19).process(x, white((3000, 19)))


def test_a_real_d_bounds_both_parts_of_a_complex_error(white):
    assert abs(LMS(2, 0.1).process(white(99, "complex128"), white(99))[1].imag).max() > 0.1


@pytest.mark.parametrize("adapt", [False, [False] * 20, [False] * 19 + [True]])
def test_a_frozen_filter_cannot_diverge(adapt):
    f = LMS(1, 0.5)
    f.process([1], [1])
    assert f.process([1e9] * 19 + [1], [0] * 20, adapt=adapt)[0].tolist() == [5e8] * 19 + [0.5]


def test_divergence_is_named_where_the_filter_adapts():
    f = LMS(1, 0.5)
    f.process([1], [1])
    with pytest.raises(DivergenceError, match="at sample 2 "):
        f.process([1e9] * 3, [0] * 3, adapt=[False, False, True])


def test_a_sample_too_loud_for_the_precision_is_named_as_given():
    f = LMS(2, 0.1)
    f.process(*np.ones((2, 3), "float32"))
    with pytest.raises(ValueError, match=r"x is 1e\+200 at index 1; float32"):
        f.process([1, 1e200], [1, 1])


def test_start_weights_against_a_silent_d_are_no_divergence(white):
    f = LMS(2, 0.1, weights=[1e3, 0])
    f.process(white(2000), np.zeros(2000))
    assert abs(f.weights).max() < 1e-9


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LMS(0, 0.1), "taps"),
        (lambda: LMS(2.5, 0.1), "taps"),
        (lambda: LMS(10**9, 0.1), "taps"),
        (lambda: LMS(2, -0.1), "step"),
        (lambda: LMS(2, np.nan), "step"),
        (lambda: LMS(2, 0.1, leakage=1), "leakage"),
        (lambda: LMS(2, 0.1, sign=True), "sign"),
        (lambda: LMS(2, 0.1, block=0), "block"),
        (lambda: LMS(2, 0.1, weights=[1]), r"weights must have shape \(2,\)"),
        (lambda: LMS(2, 0.1, weights=[1, np.nan]), "weights has NaN"),
        (lambda: LMS(2**20, 0.1, bank=99), "bank"),
        (lambda: LMS(1, 0.1, weights=[1e200]).process([1], [1]), "weights must have magnitudes"),
        (lambda: NLMS(2, 2), "step"),
        (lambda: NLMS(2, eps=-1), "eps"),
        (lambda: RLS(5000), "taps=5000"),
        (lambda: RLS(2, 1.1), "forgetting"),
        (lambda: RLS(2, delta=0), "delta"),
        (lambda: LMS(2, 0.1, inputs=2).process([1, 2], [1, 2]), r"x must have shape \(N, 2\)"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


SHARED = np.empty(4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.ones(4)}, "same length"),
        ({"x": np.ones((3, 2))}, "x must have shape"),
        ({"d": np.array(1.0)}, "d must have shape"),
        ({"x": ["a", "b", "c"]}, "x must hold numbers"),
        ({"x": np.ma.array(np.ones(3), mask=[0, 1, 0])}, "masked at index 1"),
        ({"adapt": [True, False]}, "adapt"),
        ({"adapt": [0.5, 1, 1]}, "adapt"),
        ({"adapt": None}, "adapt"),
        ({"history": "yes"}, "history"),
        ({"out": np.empty(3)}, "out"),
        ({"out": ([0] * 3, [0] * 3)}, "out"),
        ({"out": (np.empty(3), np.empty(2))}, "out"),
        ({"out": (np.empty(3), np.empty(3, "f4"))}, "out"),
        ({"out": (np.empty(3), np.broadcast_to(0.0, 3))}, "read-only"),
        ({"out": (SHARED[:3], SHARED[1:])}, "overlap"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(f, arguments, message):
    before = copy.copy(f)
    with pytest.raises((TypeError, ValueError), match=message):
        f.process(**{"x": np.ones(3), "d": np.ones(3), **arguments})
    assert_same_state(f, before)


def test_filters_run_in_threads(white):
    x, d = white(10**5), white(10**5)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: NLMS(40).process(x, d)[1], range(3)))
    assert_array_equal(results, [NLMS(40).process(x, d)[1]] * 3)


def test_an_interrupt_is_prompt_and_changes_nothing(white, stops_on_ctrl_c):
    f, x = RLS(600), white(10**6)
    f.process(x[:9], x[:9])
    before = copy.copy(f)
    stops_on_ctrl_c(lambda: f.process(x, x))
    assert_same_state(f, before)

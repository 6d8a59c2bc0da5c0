"""The canceller as an object: its kernel, blocks, dtypes, state and errors."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

from fastinfer import plot
from fastinfer.adaptive import EchoCanceller
from fastinfer.reference import echo as reference


def in_blocks(aec, far, mic, cuts):
    return np.concatenate([*map(aec.process, np.split(far, cuts), np.split(mic, cuts))])


@pytest.mark.parametrize(
    ("rate", "tail_ms", "inputs"),
    [(16_000, 128, 1), (8_000, 3, 1), (48_000, 50, 1), (16_000, 70, 3)],
)
def test_agrees_with_the_reference(call, rate, tail_ms, inputs):
    far, mic = call[0], call[1].copy()
    far = np.column_stack([np.roll(far, 5000 * k) for k in range(inputs)])
    mic[20_000:22_000] = 0
    ours = EchoCanceller(rate, tail_ms=tail_ms, inputs=inputs).process(far, mic)
    theirs = reference.cancel(far, mic, rate, tail_ms=tail_ms)
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(mic - theirs)


@pytest.mark.parametrize("suppress", [False, True])
def test_agrees_with_the_reference_through_a_jump_and_a_click(call, suppress):
    far = call[0].copy()
    mic = np.append(np.pad(call[1], (4000, 0))[:24_000], call[1][23_000:47_000])
    far[20_000] = 300
    ours = EchoCanceller(16_000, suppress=suppress).process(far, mic)
    theirs = reference.cancel(far, mic, 16_000, suppress=suppress)
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(mic - theirs)
    assert np.linalg.norm(ours[-16_000:-8000]) < np.linalg.norm(mic[-16_000:-8000]) / 2


def test_agrees_with_the_reference_through_an_offset_that_comes_late(call):
    far, mic = call[0] + 50 * (np.arange(len(call[0])) > 1000), call[1] - 3
    ours, theirs = EchoCanceller(16_000).process(far, mic), reference.cancel(far, mic, 16_000)
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(mic - theirs)


def test_suppression_and_the_search_do_not_depend_on_splits_pickles_or_levels(call):
    far, mic = call[0], np.pad(call[1], (5000, 0))[: len(call[1])]
    whole = EchoCanceller(16_000, suppress=True).process(far, mic)
    aec, pieces = EchoCanceller(16_000, suppress=True), []
    for start in range(0, len(mic), 501):  # some fall within a scan, and some within a replay
        pieces.append(aec.process(far[start : start + 501], mic[start : start + 501]))
        aec = pickle.loads(pickle.dumps(aec))
    np.testing.assert_array_equal(np.concatenate(pieces), whole)
    assert repr(aec) == "EchoCanceller(16000, tail_ms=128, suppress=True)"
    scaled = EchoCanceller(16_000, suppress=True).process(far * 1e150, mic * 1e-200)
    assert np.linalg.norm(scaled * 1e200 - whole) < 1e-3 * np.linalg.norm(whole)


@pytest.mark.parametrize("suppress", [False, True])
def test_out_may_be_any_array_of_the_right_kind(call, suppress):
    far, mic = call[0], call[1].copy()
    expected = EchoCanceller(16_000, suppress=suppress).process(far, mic)
    for out in np.empty(len(mic)), np.empty((len(mic), 2))[:, 0], mic:
        assert EchoCanceller(16_000, suppress=suppress).process(far, mic, out=out) is out
        np.testing.assert_array_equal(out, expected)
    for out in np.empty(3), np.empty(len(mic), np.float32), call[1], list(mic):
        with pytest.raises((TypeError, ValueError), match="out "):
            EchoCanceller(16_000).process(far, mic, out=out)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_split_moves_a_bit(call, dtype):
    far, mic = (x.astype(dtype) for x in call)
    far[:1000] = 0
    mic[9000:9500] = 0
    whole = EchoCanceller(16_000).process(far, mic)
    assert whole.dtype == dtype
    ragged = np.sort(np.random.default_rng(0).integers(len(mic), size=900))
    for cuts in np.arange(0, len(mic), 160), np.arange(3000), np.repeat(ragged, 2):
        np.testing.assert_array_equal(in_blocks(EchoCanceller(16_000), far, mic, cuts), whole)


def test_a_long_call_is_the_same_as_short_ones_and_ctrl_c_leaves_no_trace(call, stops_on_ctrl_c):
    far, mic = call
    interrupted = EchoCanceller(16_000, tail_ms=4000).compile()
    long_far, long_mic = np.tile(far, 100), np.tile(mic, 100)
    stops_on_ctrl_c(lambda: interrupted.process(long_far, long_mic))
    expected = in_blocks(EchoCanceller(16_000, tail_ms=4000), far, mic, np.arange(0, len(mic), 160))
    np.testing.assert_array_equal(interrupted.process(far, mic), expected)


@pytest.mark.parametrize(
    ("dtype", "far_gain", "mic_gain"),
    [("f8", 1e-200, 1e200), ("f8", 1e300, 1e-250), ("f4", 1e30, 1e-25), ("f4", 32767, 1)],
)
def test_levels_change_nothing(call, dtype, far_gain, mic_gain):
    far, mic = call
    plain = EchoCanceller(16_000).process(far, mic)
    scaled = EchoCanceller(16_000).process(
        (far * far_gain).astype(dtype), (mic * mic_gain).astype(dtype)
    )
    assert np.linalg.norm(scaled / mic_gain - plain) < 1e-3 * np.linalg.norm(plain)


def test_wild_input_gives_finite_output():
    rng = np.random.default_rng(0)
    for _ in range(20):
        levels = np.repeat(
            10 ** rng.uniform(-30, 20, (2, 20)) * (rng.random((2, 20)) < 0.8), 800, 1
        )
        far, noise = rng.normal(size=levels.shape) * levels
        mic = noise + np.roll(far, 3) * 10 ** rng.uniform(-3, 3)
        cleaned = EchoCanceller(16_000, tail_ms=20).process(far, mic)
        assert abs(cleaned).max() < 1e3 * abs(mic).max()


def test_a_silent_far_end_changes_no_bit(call):
    mic = call[1]
    np.testing.assert_array_equal(EchoCanceller(16_000).process(0 * mic, mic), mic)


@pytest.mark.parametrize(
    "form",
    [list, pd.Series, lambda x: x.astype(">i2"), lambda x: np.repeat(x * 1.0, 2)[::2]],
    ids=["list", "series", "big-endian integers", "strided"],
)
def test_takes_what_numpy_takes(call, form):
    far, mic = ((x * 20_000).astype(np.int16) for x in call)
    aec = EchoCanceller(16_000)
    halves = [aec.process(form(far[s]), form(mic[s])) for s in (slice(9000), slice(9000, None))]
    expected = EchoCanceller(16_000).process(far * 1.0, mic * 1.0)
    np.testing.assert_array_equal(np.concatenate(halves), expected, strict=True)


def test_the_first_samples_set_the_dtype():
    aec, single = EchoCanceller(16_000).compile(), np.ones(3, np.float32)
    assert aec.process([], []).shape == (0,)
    assert aec.process(single, single).dtype == aec.process([1], [1]).dtype == np.float32
    aec.reset()
    assert aec.process(single, [1, 2, 3]).dtype == np.float64


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_go_their_own_way_and_reset_starts_again(call, clone):
    far, mic = call
    aec = clone(EchoCanceller(16_000))
    first = aec.process(far[:20_001], mic[:20_001])
    twin = clone(aec)
    np.testing.assert_array_equal(aec.process(far, mic), twin.process(far, mic))
    aec.reset()
    assert not aec.weights.any()
    np.testing.assert_array_equal(aec.process(far[:20_001], mic[:20_001]), first)


@pytest.mark.parametrize(("rate", "tail_ms", "inputs"), [(8_000, 3, 1), (48_000, 50, 3)])
@pytest.mark.parametrize("cut", [0, 1, 12_800, 20_011, 21_500])
def test_a_pickle_continues_exactly_from_any_sample(call, rate, tail_ms, inputs, cut):
    far = np.column_stack([np.roll(call[0], 5000 * k) + k for k in range(inputs)])
    mic = call[1].copy()
    mic[21_000:22_000] = 0
    aec = EchoCanceller(rate, tail_ms=tail_ms, inputs=inputs)
    aec.process(far[:cut], mic[:cut])
    aec.room = "kitchen"
    pickled = pickle.dumps(aec)
    assert b"_kernels" not in pickled
    twin = pickle.loads(pickled)
    assert (repr(twin), twin.room) == (repr(aec), "kitchen")
    np.testing.assert_array_equal(
        twin.process(far[cut:], mic[cut:]), aec.process(far[cut:], mic[cut:])
    )


def test_a_pickle_holds_spectra_at_rising_frequencies():
    far = np.random.default_rng(0).normal(size=4000)
    aec = EchoCanceller(8_000, tail_ms=16)
    aec.process(far, np.roll(far, 3))
    state = aec.__getstate__()["echo_canceller"]["paths"][0]
    taps = state["head_taps"]
    expected = reference.spectrum(np.concatenate([taps, np.zeros_like(taps)], axis=-1))
    np.testing.assert_allclose(state["weights"][:, 0], expected, atol=1e-5)


def test_weights_have_a_column_for_each_loudspeaker():
    far = np.random.default_rng(0).normal(size=(30_000, 2))
    aec = EchoCanceller(8_000, tail_ms=16, inputs=2)
    aec.process(far, 300 * np.roll(far[:, 0], 40) - 100 * np.roll(far[:, 1], 7))
    expected = np.zeros((128, 2))
    expected[40, 0], expected[7, 1] = 300, -100
    np.testing.assert_allclose(aec.weights, expected, atol=1)
    assert repr(aec) == "EchoCanceller(8000, tail_ms=16, inputs=2)"


@pytest.mark.parametrize(
    ("far", "mic", "error", "words"),
    [
        (np.ones(3), np.array([1, 1, np.nan]), ValueError, "mic has NaN at index 2"),
        (np.append(np.ones(500_000), np.inf), np.ones(500_001), ValueError, "far.*index 500000"),
        (np.ones(2), np.ones(3), ValueError, "far has 2, mic has 3"),
        (np.ones((3, 2)), np.ones(3), ValueError, r"inputs=1.*\(3, 2\)"),
        (np.ones(3), np.ones((3, 2)), ValueError, "mic must be 1-D"),
        ([1j], [1], TypeError, "far must be real"),
        (np.ma.masked_equal([1.0, 2.0], 2), np.ones(2), ValueError, "far is masked"),
    ],
)
def test_bad_signals_leave_no_trace(call, far, mic, error, words):
    aec = EchoCanceller(16_000)
    aec.process(*call)
    twin = copy.copy(aec)
    with pytest.raises(error, match=words):
        aec.process(far, mic)
    np.testing.assert_array_equal(aec.process(*call), twin.process(*call))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sample_rate", 16),
        ("sample_rate", 1e9),
        ("tail_ms", 0),
        ("tail_ms", 1e9),
        ("inputs", 9),
        ("max_delay_ms", -1),
        ("max_delay_ms", 1e9),
        ("suppress", "no"),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        EchoCanceller(**{"sample_rate": 16_000, name: value})


def test_plot_shows_both_levels():
    mic = np.append(np.ones(4800), np.zeros(100))
    before, after = plot.echo_reduction(mic, mic / 10, 16_000).get_lines()
    np.testing.assert_allclose(before.get_ydata(), [0] * 10 + [-90], atol=1e-9)
    np.testing.assert_allclose(after.get_ydata(), [-20] * 10 + [-90])

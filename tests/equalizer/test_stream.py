"""The equaliser as an object: its kernel, blocks, dtypes, state and errors."""

import copy
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from fastinfer import DivergenceError, plot
from fastinfer.adaptive import Equalizer
from fastinfer.constellations import Constellation, orthogonal, pam, psk, qam
from fastinfer.reference import equalizer as reference

STEPS = {"lms": 0.01, "nlms": 0.3, "rls": 0.99, "cma": 0.001}


@pytest.mark.parametrize("algorithm", STEPS)
@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(
    ("c", "taps", "hop", "trained"),
    [(qam(16), 11, 1, 300), (psk(8), 16, 2, 300), (pam(4), 1, 1, 50), (qam(4), 5, 1, 0)],
)
def test_agrees_with_the_reference(link, algorithm, given, c, taps, hop, trained):
    sent, z = link(c, [1, 0.2, -0.1], symbols=1500, hop=hop)
    options = {"delay": taps // 4, "samples_per_symbol": hop, "algorithm": algorithm}
    options["step"] = STEPS[algorithm] if given else None
    ours = Equalizer(c, taps, **options).process(z, training=sent[:trained])
    theirs = reference.equalize(c.points, z, taps, training=sent[:trained], **options)
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-6 if algorithm == "rls" else 1e-9)
    np.testing.assert_array_equal(ours[1][taps:], theirs[1][taps:])


@pytest.mark.parametrize("algorithm", STEPS)
@pytest.mark.parametrize(
    ("c", "options"), [(qam(16), {}), (pam(4), {"feedback": 2}), (psk(8), {"carrier": 0.005})]
)
def test_recovery_agrees_with_the_reference_in_any_split(link, algorithm, c, options):
    sent, z = link(c, [1, 0.2, -0.1], symbols=3000)
    z[300:] *= -0.7  # a new channel in the training
    z[900] = 50
    z[1200:1500] = 0.02 * np.random.default_rng(0).normal(size=300)
    z[1800:2100] = z[1800]
    z[2400:] *= 0.2
    z = z * np.exp(0.01j * np.arange(3000)) if "carrier" in options else z
    options = options | {"delay": 3, "algorithm": algorithm}
    theirs = reference.equalize(c.points, z, 7, training=sent[:600], **options)[0]
    eq, ours = Equalizer(c, 7, **options), []
    eq.process([], training=sent[:600])
    for block in np.array_split(z, 37):
        ours.append(eq.process(block)[0])
        eq = pickle.loads(pickle.dumps(eq))
    np.testing.assert_allclose(np.concatenate(ours), theirs, atol=1e-5)


@pytest.mark.parametrize(
    "points",
    [psk(8).points, [1, 1j, 1, -1, -1j], [-3, 0, 1e-3, 1, 40], np.arange(1, 200) ** (0.5 + 40j)],
    ids=["ring", "coincident", "uneven", "spiral"],
)
def test_decisions_off_a_grid_are_the_nearest_signals(link, points):
    c = Constellation(points)
    sent, z = link(c, snr_db=20)
    soft, indices = Equalizer(c, 11).process(z, training=sent[:2000])
    nearest = abs(soft[:, None] - c.points).argmin(axis=1)
    np.testing.assert_array_equal(indices[6:], nearest[6:])  # the first outputs are 0, a tie


@pytest.mark.parametrize("algorithm", STEPS)
def test_a_frozen_equaliser_is_its_filter(link, algorithm):
    sent, z = link(qam(16))
    eq = Equalizer(qam(16), 11, algorithm=algorithm)
    eq.process(z[:2000], training=sent[:1000])
    weights, z[3000:] = eq.weights, z[3000:] / 2
    soft, _ = eq.process(z[2000:], adapt=False)
    np.testing.assert_array_equal(eq.weights, weights)
    np.testing.assert_allclose(soft, signal.lfilter(weights, 1, z)[2000:], atol=1e-12)
    assert not eq.locked
    with pytest.raises(TypeError, match="adapt must be True or False"):
        eq.process(z, adapt="no")


def test_worked_example():
    eq = Equalizer(Constellation([-1, 1]), 2, delay=1, algorithm="lms", step=0.25)
    soft, indices = eq.process([1, 2, 3], training=[1, 0])
    assert (soft.tolist(), indices[2]) == ([0, 0, 2], 1)
    assert eq.weights.tolist() == [-1.75, -1.25]


@pytest.mark.parametrize("algorithm", STEPS)
@pytest.mark.parametrize(("taps", "hop", "trained"), [(11, 1, 300), (13, 3, 300), (2, 4, 0)])
def test_any_split_with_training_that_spans_blocks(link, algorithm, taps, hop, trained):
    sent, z = link(qam(4), np.hanning(hop + 3)[1:], symbols=700, hop=hop)
    whole, split, ahead = (
        Equalizer(qam(4), taps, samples_per_symbol=hop, algorithm=algorithm) for _ in range(3)
    )
    expected = whole.process(z, training=sent[:trained])
    cuts = np.sort(np.random.default_rng(0).integers(len(z), size=400))
    blocks, known = np.split(z, cuts), np.split(sent[:trained], cuts // hop)
    in_step = [split.process(x, training=t) for x, t in zip(blocks, known, strict=True)]
    ahead.process([], training=sent[:trained])
    for results in in_step, [*map(ahead.process, blocks)]:
        soft, indices = map(np.concatenate, zip(*results, strict=True))
        np.testing.assert_allclose(soft, expected[0], atol=1e-10)
        np.testing.assert_array_equal(indices, expected[1])


def test_slices_of_a_long_call_join_up(link):
    sent, z = link(qam(16), hop=2)
    z = np.resize(z, 100_001)  # several slices of 32,768 samples
    whole, split = (Equalizer(qam(16), 12, samples_per_symbol=2) for _ in range(2))
    split.process([], training=sent[:500])
    expected = np.concatenate([split.process(block)[0] for block in np.array_split(z, 13)])
    np.testing.assert_allclose(whole.process(z, training=sent[:500])[0], expected, atol=1e-10)


def test_weights_follow_lfilter(link):
    sent, z = link(qam(16), [1, 0.3j], snr_db=300)
    eq = Equalizer(qam(16), 15, delay=2, algorithm="rls")
    eq.process(z, training=sent)
    filtered = signal.lfilter(eq.weights, 1, z)
    np.testing.assert_allclose(filtered[2:], qam(16).points[sent[:-2]], atol=1e-4)


@pytest.mark.parametrize(
    ("c", "given", "returned"),
    [(pam(4), *pair) for pair in ("dd", "ff", "hd", "FF")] + [(qam(4), *p) for p in ("fF", "DD")],
)
def test_dtypes(c, given, returned):
    eq = Equalizer(c, 3)
    assert eq.process([])[0].shape == (0,)
    soft, indices = eq.process(np.arange(9).astype(given))
    assert (soft.dtype, indices.dtype) == (returned, np.int64)
    assert eq.process([1.0])[0].dtype == returned
    assert eq.process([1j])[0].dtype == returned.upper()


def test_takes_what_numpy_takes_and_points_as_pairs(link):
    sent, z = link(qam(16))
    expected, _ = Equalizer(qam(16), 7).process(z, training=sent[:99])
    for form in list, pd.Series, lambda x: np.repeat(x.astype(x.dtype.newbyteorder()), 2)[::2]:
        soft, _ = Equalizer(qam(16), 7).process(form(z), training=form(sent[:99]))
        np.testing.assert_array_equal(soft, expected)
    pairs = np.array([z.real, z.imag]).T
    eq = Equalizer(Constellation(qam(16).coordinates), 7)
    np.testing.assert_array_equal(
        eq.process(pairs, training=sent[:99] * 1.0)[0] @ [1, 1j], expected
    )


@pytest.mark.parametrize("algorithm", ["nlms", "rls"])
def test_copies_go_their_own_way_and_reset_starts_again(link, algorithm):
    sent, z = link(qam(16))
    eq = Equalizer(qam(16), 11, algorithm=algorithm)
    first, _ = eq.process(z[:100], training=sent[:300])
    twins = [copy.copy(eq), pickle.loads(pickle.dumps(eq))]
    rest, _ = eq.process(z[100:])
    for twin in twins:
        np.testing.assert_array_equal(twin.process(z[100:])[0], rest)
    eq.reset()
    np.testing.assert_array_equal(eq.process(z[:100], training=sent[:300])[0], first)


@pytest.mark.parametrize(("algorithm", "trained"), [("lms", 500), ("lms", 0), ("cma", 0)])
@pytest.mark.parametrize("scale", [30, 1e12])
def test_divergence_names_a_step_that_works(link, algorithm, trained, scale):
    sent, z = link(qam(4))
    eq = Equalizer(qam(4), 11, algorithm=algorithm, step=0.01)
    with pytest.raises(DivergenceError, match=r"diverged at sample \d+") as caught:
        eq.process(z * scale, training=sent[:trained])
    assert not eq.weights.any()
    step = float(re.search(r"a step of (\S+) would", str(caught.value))[1])
    eq = Equalizer(qam(4), 11, algorithm=algorithm, step=step)
    np.testing.assert_array_equal(
        eq.process(z * scale, training=sent[:trained])[1][-99:], sent[-104:-5]
    )


@pytest.mark.parametrize(
    ("z", "training", "error", "words"),
    [
        ([1, 2, np.nan], None, ValueError, "z has NaN at index 2"),
        ([1, 2, 1e200], None, ValueError, "z near index 2.*overflows"),
        (np.ones((3, 2)), None, ValueError, "z must be 1-D"),
        ([1, 2], [0, 16], ValueError, "0 to 15: index 1 is 16"),
        ([1, 2], [-1], ValueError, "index 0 is -1"),
        ([1, 2], [0.5], ValueError, "index 0 is 0.5"),
        ([1, 2], [1j], TypeError, "training must hold indices"),
        ([1, 2], [[1]], ValueError, "training must be 1-D"),
    ],
)
def test_bad_blocks_leave_no_trace(link, z, training, error, words):
    sent, good = link(qam(16))
    eq = Equalizer(qam(16), 11)
    eq.process(good[:50], training=sent[:50])
    twin = copy.deepcopy(eq)
    with pytest.raises(error, match=words):
        eq.process(z, training=training)
    np.testing.assert_array_equal(eq.process(good)[0], twin.process(good)[0])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"c": orthogonal(4)}, "c must have one or two real dimensions"),
        ({"taps": 0}, "taps"),
        ({"taps": 5000, "algorithm": "rls"}, "taps must be from 1 to 1024"),
        ({"feedback": -1}, "feedback"),
        ({"carrier": 0.3}, "carrier"),
        ({"delay": -1}, "delay"),
        ({"samples_per_symbol": 1.5}, "samples_per_symbol"),
        ({"algorithm": "dfe"}, "algorithm"),
        ({"step": 2}, "step.*below 2"),
        ({"step": 1.1, "algorithm": "rls"}, "step.*at most 1"),
    ],
)
def test_bad_settings_are_named(settings, words):
    with pytest.raises(ValueError, match=words):
        Equalizer(**{"c": qam(16), "taps": 11, **settings})


def test_plot_shows_the_error_in_each_window():
    soft = np.repeat([1.1, -0.99], 60)
    (line,) = plot.equalizer_error(pam(2), soft, window=30, label="$5").get_lines()
    np.testing.assert_allclose(line.get_ydata(), [-20, -20, -40, -40])


@pytest.mark.parametrize("algorithm", STEPS)
def test_a_real_stream_goes_on_as_a_complex_one(link, algorithm):
    sent, z = link(pam(4), symbols=1500)
    mixed, whole = (Equalizer(pam(4), 11, feedback=2, algorithm=algorithm) for _ in range(2))
    first, _ = mixed.process(z[:200], training=sent[:400])
    expected, _ = whole.process(z + 0j, training=sent[:400])
    np.testing.assert_allclose(
        np.append(first, mixed.process(z[200:] + 0j)[0]), expected, atol=1e-8
    )


def test_idle_symbols_do_not_move_a_frozen_equaliser(link):
    sent, z = link(qam(4), [1])
    eq = Equalizer(qam(4), 5)
    eq.process(z, training=sent[:300])
    weights = eq.weights
    eq.process(np.full(1000, qam(4).points[0] * np.exp(0.1j)), adapt=False)
    np.testing.assert_array_equal(eq.weights, weights)

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from fastinfer import plot
from fastinfer.adaptive import LMS, NLMS, RLS, learning_curve
from fastinfer.estimation import wiener_from_data
from fastinfer.reference import adaptive as reference
from fastinfer.reference.montecarlo import gaussian_pair, philox

SYSTEM = np.full(8, 8**-0.5)
COLORING = [1, 0.3], [2, -1.2]


def curve_of(f, system=SYSTEM, **options):
    return learning_curve(
        f, system, **{"samples": 601, "runs": 500, "snr_db": 20, "rng": 1, **options}
    )


def test_the_textbook_floor():
    curve = curve_of(LMS(8, 0.02), samples=3000)
    assert curve.mmse == pytest.approx(0.01)
    assert curve.predicted[-1] == pytest.approx(0.010889, abs=5e-7)
    assert curve.mse[500:].mean() == pytest.approx(0.010889, rel=0.01)
    assert curve.stderr[500:].mean() == pytest.approx(0.010889 * np.sqrt(2 / 500), rel=0.03)
    assert_allclose(curve.weights, SYSTEM, atol=0.002)
    assert curve.diverged == 0


@pytest.mark.parametrize(
    ("f", "system", "options"),
    [
        (LMS(8, 0.01), SYSTEM.astype("float32"), {}),
        (LMS(5, 0.01), SYSTEM, {}),
        (LMS(12, 0.01, weights=np.ones(12)), SYSTEM, {}),
        (LMS(6, 0.01), SYSTEM * np.exp(1j * np.arange(8)), {"coloring": COLORING}),
        (LMS(8, 0.04, block=4, leakage=0.01), SYSTEM, {}),
        (LMS(6, 0.01), [SYSTEM, -2 * SYSTEM], {"coloring": COLORING}),
        (LMS(2, 0.02), np.sin(np.outer(np.arange(601), [0.01, 0.02])), {}),
    ],
)
def test_small_steps_follow_the_prediction(f, system, options):
    curve = curve_of(f, system, runs=1000, **options)
    means = [values[:600].reshape(-1, 20).mean(axis=1) for values in (curve.mse, curve.predicted)]
    assert_allclose(*means, rtol=0.15)
    assert (curve.predicted >= curve.mmse).all()
    assert curve.mse.dtype == np.finfo(np.asarray(system).dtype).dtype


def test_floor_of_a_short_filter_on_coloured_input(white):
    h = np.array([1, 0.5j, -0.4, 0.8 + 0.2j])
    x = lfilter(*COLORING, white(400_000, "complex128"))
    output = lfilter(h, 1, x)
    best = wiener_from_data(x, output + 0.1 * output.std() * white(len(x), "complex128"), 2)
    curve = curve_of(LMS(2, 0.02), h, coloring=COLORING, samples=2000)
    assert curve.mmse == pytest.approx(best.mse, rel=0.02)
    assert_allclose(curve.weights, best.weights, atol=0.03)
    changing = curve_of(LMS(2, 0.02), [h, h], coloring=COLORING, samples=3, runs=1)
    assert_allclose(changing.mmse, [curve.mmse] * 3)


@pytest.mark.parametrize(("f", "excess"), [(NLMS(8), 1.4), (RLS(8), 1.01), (RLS(20), 1.04)])
def test_other_filters_have_no_prediction(f, excess):
    curve = curve_of(f, runs=70)
    assert curve.predicted is None
    assert curve.mse[300:].mean() == pytest.approx(0.01 * excess, rel=0.05)


def test_bursts_show_and_diverged_runs_are_counted():
    calm, bursty, some, wild = (curve_of(LMS(8, step)) for step in (0.02, 0.15, 0.22, 0.5))
    assert (bursty.stderr / bursty.mse).max() > 0.5 > 0.15 > (calm.stderr / calm.mse).max()
    assert bursty.diverged == 0 < some.diverged < wild.diverged == 500
    assert some.mse.max() < (1e6 * 6) ** 2
    assert np.isfinite(some.weights).all()
    assert np.isnan(wild.mse).all()


def test_only_the_seed_changes_the_result(white):
    f = LMS(8, 0.02)
    f.process(white(9), white(9))
    before = f.weights
    curve = curve_of(f, runs=4200, workers=1)
    assert (
        curve == curve_of(LMS(8, 0.02), runs=4200, workers=3) == pickle.loads(pickle.dumps(curve))
    )
    assert curve != curve_of(f, runs=4200, rng=2)
    assert_array_equal(f.weights, before)


def test_a_single_run_has_no_standard_error():
    curve = curve_of(LMS(300, 0.001), runs=1)
    assert np.isfinite(curve.mse).all()
    assert np.isnan(curve.stderr).all()


def seeded_signals(seed, run, length):
    """Return a run's white input and noise, as the seeded stream defines them."""
    key = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
    counters = ([run, 0, pair, 0] for pair in range(length // 2))
    words = np.array([philox(counter, [key % 2**32, key >> 32]) for counter in counters])
    pairs = gaussian_pair((words[:, ::2] + 0.5) / 2**32, words[:, 1::2])
    return pairs.T.copy().view(float)


@pytest.mark.parametrize(("taps", "runs"), [(3, 35), (301, 2)])
def test_each_run_is_the_twin_on_the_seeded_stream(taps, runs):
    h, coloring, samples = np.array([[1, -0.5, 0.2], [0.3, 1, 0.1]]), ([1, 0.5], [2]), 150
    curve = curve_of(LMS(taps, 0.3 / taps), h, samples=samples, runs=runs, coloring=coloring)
    lead = taps + 1  # the delay lines fill, and the colouring settles
    power = np.mean([np.sum(np.convolve(row, [0.5, 0.25]) ** 2) for row in h])
    time, errors, weights = np.arange(-lead, samples), [], []
    for run in range(runs):
        x, noise = seeded_signals(1, run, len(time))
        x = lfilter(*coloring, x)
        d = np.where(time < 75, *(lfilter(row, 1, x) for row in h)) + noise * (power / 100) ** 0.5
        _, e, w = reference.lms(x, d, taps, 0.3 / taps, adapt=time >= 0)
        errors.append(e[lead:] ** 2)
        weights.append(w)
    assert_allclose(curve.mse, np.mean(errors, axis=0), atol=1e-4)
    assert_allclose(curve.stderr, np.std(errors, axis=0, ddof=1) / runs**0.5, atol=1e-4)
    assert_allclose(curve.weights, np.mean(weights, axis=0), atol=1e-5)


def test_a_long_curve_joins_up_where_the_work_is_cut():
    """The work is cut at 65,536 samples or sooner. A lost delay line or weight would show."""
    curve = curve_of(LMS(8, 0.02), samples=70_000, runs=32, snr_db=200, coloring=([1, 0.5], [1]))
    assert curve.mse[20_000:].max() < 100 * curve.mmse


def test_each_batch_of_runs_has_its_own_draws():
    """A batch holds 4,096 runs at most, so these are one batch and two."""
    one, two = (curve_of(LMS(8, 0.02), samples=20, runs=runs) for runs in (4096, 8192))
    assert 0.1 < abs((two.mse - one.mse) / one.stderr).max() < 5
    assert_allclose(two.stderr, one.stderr / 2**0.5, rtol=0.2)


def test_matches_the_twin_within_its_errors(rng):
    curve = curve_of(LMS(8, 0.05), samples=100, runs=2000)
    twin = reference.learning_curve(SYSTEM, 0.05, samples=100, runs=2000, snr_db=20, rng=rng)
    assert abs((curve.mse - twin) / curve.stderr).max() < 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"f": "lms"}, "f must be"),
        ({"f": LMS(2, 0.1, bank=2)}, "single filter"),
        ({"system": []}, "system"),
        ({"system": [0, 0]}, "system"),
        ({"system": [1, np.nan]}, "system has NaN at index 1"),
        ({"system": np.ones((700, 2))}, "rows of system"),
        ({"samples": 0}, "samples"),
        ({"runs": 10**12}, "runs"),
        ({"samples": 10**7, "runs": 10**7}, "samples x runs"),
        ({"snr_db": np.nan}, "snr_db"),
        ({"coloring": [1, 2, 3]}, "coloring"),
        ({"coloring": ([1], [0, 1])}, "coloring"),
        ({"coloring": ([1], [1, -1])}, "stable"),
        ({"coloring": ([1], [1, -1.5])}, "stable"),
        ({"workers": 0}, "workers"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        curve_of(**{"f": LMS(2, 0.1), **options})


def test_plot_shows_the_curve_its_theory_and_the_diverged_runs():
    pytest.importorskip("matplotlib")
    curve = curve_of(LMS(8, 0.02))
    ax = plot.learning_curve(curve, label="$a$")
    assert_allclose(ax.lines[0].get_ydata(), 10 * np.log10(curve.mse))
    assert_allclose(ax.lines[1].get_ydata(), -20)
    assert plot.learning_curve(curve_of(LMS(8, 0.5), samples=9000, runs=3), ax=ax) is ax
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == [r"\$a\$", "3 runs (3 of 3 diverged)", "Wiener floor", "predicted"]

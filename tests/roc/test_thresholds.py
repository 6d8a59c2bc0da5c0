import pickle
import re
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastinfer.reference import roc as reference
from fastinfer.roc import (
    ROCAccumulator,
    cheapest_point,
    equal_error_rate,
    neyman_pearson,
    roc_auc_score,
    roc_curve,
)


def test_neyman_pearson_takes_the_best_allowed_point(samples):
    for y, scores, _ in samples:
        for pfa in 0, 0.1, 0.29, 0.5, 1:
            r = neyman_pearson(y, scores, pfa=pfa)
            assert (r.pfa, r.pd) == reference.neyman_pearson(y, scores, pfa)
            accepted = scores >= r.threshold
            assert (r.pfa, r.pd) == (accepted[~y].mean(), accepted[y].mean())


def printed(point):
    text = re.search(r"threshold=(.*),", repr(point))[1]
    return int(text) if text.lstrip("-").isdigit() else float(text)


@pytest.mark.parametrize(
    "levels",
    [
        np.float16([0, 1, 2, 3]),
        np.float16([-65504, 0, 6e-8, 65504]),
        np.float32([0.1, 0.2, 0.3, 0.7]),
        1 + np.arange(4) * 2.0**-52,
        np.array([-np.inf, 0, 1, np.inf]),
        np.array([0, 1, np.inf, np.inf], np.float32),
        np.uint8([0, 1, 254, 255]),
        np.array([False, False, True, True]),
        2**63 - 4 + np.arange(4),
        np.arange(4, dtype=np.uint64) + 2**63,
        np.array([2.0**60, 2**60 + 1, 2**60 + 2, 2**70], object),
    ],
    ids=str,
)
def test_a_threshold_gives_its_rates_also_as_printed(levels):
    y, scores = np.arange(9) >= 4, levels[[0, 1, 2, 3, 1, 2, 2, 3, 3]]
    limited = {pfa: neyman_pearson(y, scores, pfa=pfa) for pfa in (0, 0.1, 0.25, 0.5, 0.8, 1)}
    assert all(point.pfa <= pfa for pfa, point in limited.items())
    cheapest = [cheapest_point(y, scores, costs=[[0, cost], [1, 0]]) for cost in (0.1, 1.5, 99)]
    for point in *limited.values(), *cheapest:
        for threshold in point.threshold, printed(point):
            with np.errstate(invalid="ignore"):
                accepted = scores >= threshold
            assert (accepted[~y].mean(), accepted[y].mean()) == (point.pfa, point.pd)
        assert pickle.loads(pickle.dumps(point)) == point
    assert printed(equal_error_rate(y, scores)) in levels[2:].tolist()


def test_a_threshold_stops_at_the_next_exact_score():
    scores = [Fraction(1, 3), Fraction(1, 3) + Fraction(1, 10**30)]
    assert neyman_pearson([0, 1], scores, pfa=0).threshold == scores[1]


def test_noise_alone_sets_the_threshold(cutting):
    y, scores = np.arange(700) >= 500, np.random.default_rng(0).random(700)
    expected, noise = neyman_pearson(y, scores, pfa=0.1), scores[:500]
    for labels, label in [
        (None, None),
        ([0] * 500, None),
        ([False] * 500, None),
        ([-1.0] * 500, None),
        (["noise"] * 500, "target"),
    ]:
        stream = ROCAccumulator([0.5, expected.threshold, 1], pos_label=label)
        for r in (
            neyman_pearson(labels, noise, pfa=0.1, pos_label=label),
            stream.update(labels or [0] * 500, noise).neyman_pearson(pfa=0.1),
        ):
            assert (r.threshold, r.pfa) == (expected.threshold, 0.1)
            assert (r.pfa_interval, r.pd_interval) == (expected.pfa_interval, (0, 1))
            assert np.isnan(r.pd)
    with pytest.raises(ValueError, match="no negatives"):
        ROCAccumulator([0.5]).update([1], [0.2]).neyman_pearson(pfa=0.1)


@pytest.mark.parametrize("confidence", [None, 0.99])
def test_both_rates_have_exact_intervals_in_a_stream_too(confidence):
    y, scores = np.arange(900) % 3 == 0, np.random.default_rng(0).integers(50, size=900)
    r = neyman_pearson(y, scores, pfa=0.1, confidence=confidence)
    streamed = ROCAccumulator(range(51)).update(y, scores)
    streamed = streamed.neyman_pearson(pfa=0.1, confidence=confidence)
    assert streamed == r
    for point in r, streamed:
        for rate, limits, n in (r.pfa, point.pfa_interval, 600), (r.pd, point.pd_interval, 300):
            test = stats.binomtest(round(rate * n), n)
            assert_allclose(limits, test.proportion_ci(confidence or 0.95))


def test_what_a_stream_cannot_promise():
    stream = ROCAccumulator([1.5, 2.5]).update([0, 0, 0, 1], [1, 2, 3, 4])
    with pytest.raises(ValueError, match="no threshold is high enough"):
        stream.neyman_pearson(pfa=0.1)
    assert stream.neyman_pearson(pfa=1).threshold == -np.inf
    weighted = ROCAccumulator([1.5, 2.5]).update([0], [0], sample_weight=[7])
    stream = pickle.loads(pickle.dumps(stream.merge(weighted)))
    r = stream.neyman_pearson(pfa=0.1)
    assert (r.threshold, r.pfa, r.pd, r.pfa_interval) == (2.5, 0.1, 1, None)
    with pytest.raises(ValueError, match="sample_weight"):
        stream.neyman_pearson(pfa=0.5, confidence=0.5)


def test_a_point_that_was_pickled_without_intervals():
    # neyman_pearson([0, 0, 1, 1], [1, 4, 3, 8], pfa=0), as 0.2.0 pickled it.
    old = pickle.loads(
        b"ccopy_reg\n_reconstructor\np0\n(cfastinfer.roc._thresholds\nOperatingPoint"
        b"\np1\nc__builtin__\nobject\np2\nNtp3\nRp4\n(dp5\nVthreshold\np6\nI5\nsVpfa\np7\nF0."
        b"0\nsVpd\np8\nF0.5\nsb."
    )
    assert old == neyman_pearson([0, 0, 1, 1], [1, 4, 3, 8], pfa=0)
    assert old != neyman_pearson([0, 0, 1, 1], [1, 4, 3, 8], pfa=0.5)
    assert (old.pfa_interval, old.pd_interval) == (None, None)
    assert repr(old) == "OperatingPoint(\n    threshold=5,\n    pfa=0,\n    pd=0.5,\n)"


def test_a_known_signal_in_gaussian_noise():
    y = np.arange(400_000) % 2
    r = neyman_pearson(y, np.random.default_rng(0).standard_normal(len(y)) + 2 * y, pfa=0.1)
    assert_allclose((r.threshold, r.pfa, r.pd), (1.281552, 0.1, 0.763760), rtol=0.01)


def test_confidence_keeps_the_true_false_alarm_rate():
    y = np.arange(110) >= 100
    draws = np.random.default_rng(0).random((2000, 110))
    for confidence, chance in (None, 0.616), (0.95, 0.037):
        found = [neyman_pearson(y, s, pfa=0.05, confidence=confidence).threshold for s in draws]
        assert np.mean(np.less(found, 0.95)) == pytest.approx(chance, abs=0.07 * chance**0.5 / 2)


@pytest.mark.parametrize(("n", "pfa", "confidence"), [(59, 0.05, 0.95), (10**5, 1e-3, 0.999)])
def test_confidence_gives_away_no_more_than_it_must(n, pfa, confidence):
    y = np.arange(n + 1) == n
    alarms = round(n * neyman_pearson(y, np.arange(n + 1), pfa=pfa, confidence=confidence).pfa)
    assert stats.binom.cdf(alarms, n, pfa) <= 1 - confidence < stats.binom.cdf(alarms + 1, n, pfa)


def test_too_few_null_scores_for_the_confidence():
    with pytest.raises(ValueError, match=r"at least 59 null .* has 58"):
        neyman_pearson(np.arange(99) >= 58, np.arange(99), pfa=0.05, confidence=0.95)


def test_no_threshold_is_cheaper():
    rng = np.random.default_rng(0)
    for _ in range(30):
        y = rng.permutation(40) < 15
        scores, weights = (rng.standard_normal(40) + y).round(1), rng.random(40)
        costs = rng.random((2, 2)) + 1 - np.eye(2)

        def risk(threshold, shares, y=y, scores=scores, costs=costs):
            return np.average(costs[y * 1, (scores >= threshold) * 1], weights=shares)

        for shares, options in [
            (None, {}),
            (weights, {"sample_weight": weights}),
            (np.where(y, 0.2 / 15, 0.8 / 25), {"priors": [0.8, 0.2]}),
        ]:
            r = cheapest_point(y, scores, costs=costs, **options)
            assert r.risk == pytest.approx(min(risk(t, shares) for t in [*scores, np.inf]))
            assert r.risk == pytest.approx(risk(r.threshold, shares))


def test_a_stream_at_every_score_gives_the_curve(samples):
    for y, scores, weights in samples[::3]:
        if scores.dtype in (np.uint64, np.longdouble):
            scores = scores.astype(float)
        plain, weighted = ROCAccumulator(scores), ROCAccumulator(scores)
        for rows in np.array_split(np.argsort(y), 5):
            plain.update(y[rows], scores[rows])
            weighted.update(y[rows], scores[rows], sample_weight=weights[rows] + 1)
        assert_array_equal(plain.curve(), roc_curve(y, scores))
        assert_allclose(weighted.curve(), roc_curve(y, scores, sample_weight=weights + 1))
        assert plain.auc() == pytest.approx(roc_auc_score(y, scores))


@pytest.mark.parametrize(
    "thresholds",
    [[0], np.linspace(-1, 1, 101), np.geomspace(1e-300, 9, 999), 1 - np.geomspace(1, 1e-15, 99)],
)
def test_rates_at_any_thresholds(thresholds, cutting):
    rng = np.random.default_rng(0)
    near = [np.nextafter(thresholds, side) for side in (-np.inf, np.inf)]
    scores = np.concatenate([rng.standard_normal(999), thresholds, *near, [np.inf, -np.inf]])
    y = rng.random(len(scores)) < 0.5
    fpr, tpr, cuts = ROCAccumulator(thresholds).update(y, scores).curve()
    assert_array_equal(cuts, [np.inf, *thresholds[::-1], -np.inf])
    assert_allclose([fpr[-2:0:-1], tpr[-2:0:-1]], reference.rates_at(y, scores, thresholds))
    assert (fpr[0], tpr[0], fpr[-1], tpr[-1]) == (0, 0, 1, 1)


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (1, 2), (False, True)])
def test_merging_accumulators_that_each_saw_one_class(labels):
    low, high = ROCAccumulator([2, 3, 4]), ROCAccumulator([4, 3, 2])
    low.update([labels[0]] * 2, [1, 3])
    high.update([labels[1]] * 2, [2, 4])
    assert low.merge(pickle.loads(pickle.dumps(high))).auc() == 0.75
    with pytest.raises(ValueError, match="both classes"):
        high.curve()


def test_a_failed_call_leaves_the_accumulator_as_it_was(cutting):
    acc = ROCAccumulator([0.5]).update([0, 1], [0.2, 0.7])
    before = pickle.dumps(acc)
    for fail, message in [
        (lambda: acc.update([0] * 301, [0.9] * 300 + [np.nan]), "index 300"),
        (lambda: acc.update([2], [0.1]), "two classes"),
        (lambda: acc.merge(ROCAccumulator([0.4])), "same thresholds"),
        (lambda: acc.merge(ROCAccumulator([0.5], pos_label=0)), "pos_label"),
    ]:
        with pytest.raises(ValueError, match=message):
            fail()
    assert pickle.dumps(acc) == before


@pytest.mark.parametrize("thresholds", [[], [0.1, np.nan], 100, [[1, 2]]])
def test_bad_thresholds(thresholds):
    with pytest.raises(ValueError, match="thresholds"):
        ROCAccumulator(thresholds)


def test_unsigned_thresholds_stay_exact():
    scores = np.array([2**60 + 1, 2**60 + 2], np.uint64)
    assert ROCAccumulator(scores[1:]).update([0, 1], scores).auc() == 1


def test_weights_that_overflow_leave_the_accumulator_as_it_was():
    acc = ROCAccumulator([0.5]).update([0, 1], [0, 1])
    with pytest.raises(ValueError, match="sample_weight overflows"):
        acc.update([1, 1], [0, 1], sample_weight=[1e308, 1e308])
    with pytest.raises(ValueError, match="same length"):
        acc.update([], [], sample_weight=[1])
    assert repr(acc) == "<ROCAccumulator of 2 scores at 1 thresholds>"


def test_an_accumulator_pickles_as_thresholds_labels_and_counts():
    acc = ROCAccumulator([3, 2]).update([-1, -1, 1], [1, 2, 3])
    state = acc.__getstate__()
    assert (state["labels"], state["pos_label"]) == ([-1, 1], None)
    assert_array_equal(state["thresholds"], [2, 3])
    assert_array_equal(state["counts"], [[1, 1, 0], [0, 0, 1]])
    assert b"fastinfer.roc._" not in pickle.dumps(acc)


@pytest.mark.parametrize("seen", [0, 1, 3])
def test_a_pickled_accumulator_goes_on(seen):
    y, scores = ["b", "a", "c", "a"], [1, 2, 3, 4]
    acc = ROCAccumulator([2, 3, 4], pos_label="a").update(y[:seen], scores[:seen])
    acc.note = "kept"
    loaded = pickle.loads(pickle.dumps(acc))
    assert loaded.update(y[seen:], scores[seen:]).auc() == 0.75
    assert loaded.note == "kept"

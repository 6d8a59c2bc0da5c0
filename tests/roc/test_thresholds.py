import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastinfer.reference import roc as reference
from fastinfer.roc import ROCAccumulator, cheapest_point, neyman_pearson, roc_auc_score, roc_curve


def test_neyman_pearson_takes_the_best_allowed_point(samples):
    for y, scores, _ in samples:
        for pfa in 0, 0.1, 0.29, 0.5, 1:
            r = neyman_pearson(y, scores, pfa=pfa)
            assert (r.pfa, r.pd) == reference.neyman_pearson(y, scores, pfa)
            accepted = (scores >= r.threshold) & (r.threshold != np.inf)
            assert (r.pfa, r.pd) == (accepted[~y].mean(), accepted[y].mean())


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

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from fastinfer._kernels.roc import mann_whitney_cells
from fastinfer.reference import roc as reference
from fastinfer.roc import _sizes, neyman_pearson, roc_auc_score, roc_curve

Y = [0, 1, 0, 1]


def count_pairs(y, scores, weights):
    positive, negative = scores[y, None], scores[~y]
    wins = (positive > negative) + (positive == negative) / 2
    return weights[y] @ wins @ weights[~y] / (weights[y].sum() * weights[~y].sum())


def test_area_counts_pairs(samples):
    for y, scores, weights in samples:
        assert roc_auc_score(y, scores) == count_pairs(y, scores, np.ones(len(y)))
        weighted = roc_auc_score(y, scores, sample_weight=weights)
        assert weighted == pytest.approx(count_pairs(y, scores, weights), rel=1e-12)


def test_partial_area_matches_the_reference(samples):
    for y, scores, weights in samples:
        for limit in 1e-3, 0.1, 0.5, 0.999:
            for w in None, weights:
                area = roc_auc_score(y, scores, sample_weight=w, max_fpr=limit)
                assert area == pytest.approx(reference.auc(y, scores, w, limit), abs=1e-10)


def test_curve_matches_the_reference(samples):
    for y, scores, weights in samples:
        for got, expected in zip(roc_curve(y, scores), reference.roc_curve(y, scores), strict=True):
            assert_array_equal(got, expected.astype(float), strict=True)
        fpr, tpr, thresholds = roc_curve(y, scores, sample_weight=weights)
        assert_allclose((fpr, tpr, thresholds), np.float64(reference.roc_curve(y, scores, weights)))
        assert fpr[-1] == tpr[-1] == 1
        assert min(np.diff(fpr).min(), np.diff(tpr).min()) >= 0


@pytest.mark.parametrize("digits", [0, 1, 9])
@pytest.mark.parametrize("weighted", [False, True])
def test_agrees_with_scikit_learn(digits, weighted, cutting):
    rng = np.random.default_rng(digits)
    for size in 9, 50, 777:
        y = np.arange(size) % 3 == 0
        scores = np.round(rng.standard_normal(size) + y, digits)
        options = {"sample_weight": rng.integers(1, 4, size) if weighted else None}
        for drop in False, True:
            curves = [
                curve(y, scores, drop_intermediate=drop, **options)
                for curve in (roc_curve, metrics.roc_curve)
            ]
            assert_allclose(*curves, rtol=1e-14)
        for limit in None, 0.25, 1:
            expected = metrics.roc_auc_score(y, scores, max_fpr=limit, **options)
            assert roc_auc_score(y, scores, max_fpr=limit, **options) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scores", "area"),
    [
        (np.array([1, 2, 3, 4]) * 1e-300, 0.75),
        (np.array([1, 2, 3, 4]) + 2**60, 0.75),
        ([2**70 + k for k in (1, 2, 3, 4)], 0.75),
        ([np.inf, np.inf, -np.inf, 3], 0.625),
        ([0.0, -0.0, -0.0, 0.0], 0.5),
        ([False, True, True, True], 0.75),
        (np.float16([1, 2, 3, 4]), 0.75),
    ],
)
def test_scores_keep_their_exact_order(scores, area):
    assert roc_auc_score(Y, scores) == area
    assert roc_auc_score(Y, scores, sample_weight=[2] * 4) == area


def test_the_first_point_rejects_even_an_infinite_score():
    fpr, tpr, thresholds = roc_curve(Y, [np.inf, np.inf, -np.inf, 3])
    assert_array_equal([fpr, tpr], [[0, 0.5, 0.5, 1], [0, 0.5, 1, 1]])
    assert_array_equal(thresholds, [np.inf, np.inf, 3, -np.inf])


def test_single_precision_weights_are_summed_in_double():
    weights = np.float32([2**24, 1, 1, 1, 1])
    area = roc_auc_score([0, 0, 0, 0, 1], np.float32([5, 4, 3, 1, 2]), sample_weight=weights)
    assert area == pytest.approx(1 / (2**24 + 3), rel=1e-14)


@pytest.mark.parametrize("scale", [5e-324, 1e-200, 1e200, 1e308])
def test_the_scale_of_the_weights_is_irrelevant(scale):
    assert roc_auc_score(Y, [1, 2, 3, 4], sample_weight=[scale] * 4) == pytest.approx(0.75)
    assert_allclose(roc_curve(Y, [1, 2, 3, 4], sample_weight=[scale] * 4)[0], [0, 0, 0.5, 0.5, 1])


def test_published_areas(asah):
    y, markers, published = asah
    for name, area in published["auc"].items():
        assert roc_auc_score(y, markers[name]) == pytest.approx(area, abs=1e-14)

    def raw(name, limit):
        if limit == 0:
            return 0
        standard = roc_auc_score(y, markers[name], max_fpr=limit)
        return limit**2 / 2 + (2 * standard - 1) * (limit - limit**2 / 2)

    for row in published["partial_auc"]:
        name, (low, high) = row["marker"], row["fpr"]
        assert raw(name, high) - raw(name, low) == pytest.approx(row["raw"], abs=1e-13)
        if low == 0:
            assert roc_auc_score(y, markers[name], max_fpr=high) == pytest.approx(row["mcclish"])


def test_a_known_signal_in_gaussian_noise():
    y = np.arange(600_000) % 2
    scores = np.random.default_rng(0).standard_normal(len(y)) + 2 * y
    area = roc_auc_score(y, scores)
    assert area == pytest.approx(0.921350, abs=1e-3)
    assert area == pytest.approx(reference.auc(y == 1, scores), abs=1e-12)


@pytest.mark.parametrize("digits", [0, 2, 9])
def test_long_sorted_runs_and_a_part_that_is_all_ties(digits, monkeypatch):
    monkeypatch.setattr(_sizes, "MAX_UNINTERRUPTED_PART", 50_000)
    rng = np.random.default_rng(digits)
    y, scores = rng.random(300_001) < 0.6, np.sort(rng.standard_normal(300_001)).round(digits)
    for limit in 0.3, 1:
        for weights in None, rng.random(len(y)):
            area = roc_auc_score(y, scores, sample_weight=weights, max_fpr=limit)
            assert area == pytest.approx(reference.auc(y, scores, weights, limit), abs=1e-11)


def test_workers_change_nothing(cutting):
    rng = np.random.default_rng(1)
    y, scores, weights = rng.random(5000) < 0.4, rng.random(5000).round(3), rng.random(5000)
    for call in roc_auc_score, roc_curve:
        for w in None, weights:
            assert_array_equal(*(call(y, scores, sample_weight=w, workers=n) for n in (1, 3)))


@pytest.mark.parametrize("dtype", ["f4", ">f8"])
@pytest.mark.parametrize("digits", [-1, 9])
def test_the_area_needs_one_copy_of_the_scores(dtype, digits):
    y = np.arange(4_000_000) % 2
    scores = np.random.default_rng(0).random(len(y)).round(digits).astype(dtype)
    roc_auc_score(y, scores)  # so that compiling is not counted
    tracemalloc.start()
    roc_auc_score(y, scores, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * scores.nbytes


@pytest.fixture
def classes():
    rng = np.random.default_rng(2)
    y = rng.choice(4, 300, p=[0.1, 0.2, 0.3, 0.4])
    scores = rng.integers(1, 9, (300, 4)) + 3 * np.eye(4)[y]
    return y, scores / scores.sum(axis=1, keepdims=True), rng.integers(0, 4, 300)


@pytest.mark.parametrize("average", ["macro", "weighted", "micro", None])
def test_one_against_the_rest(classes, average):
    y, scores, weights = classes
    for w in None, weights:
        options = {"multi_class": "ovr", "average": average, "sample_weight": w}
        expected = metrics.roc_auc_score(y, scores, **options)
        assert_allclose(roc_auc_score(y, scores, **options), expected)


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_one_against_one(classes, average):
    y, scores, weights = classes
    options = {"multi_class": "ovo", "average": average}
    expected = metrics.roc_auc_score(y, scores, **options)
    assert roc_auc_score(y, scores, **options) == pytest.approx(expected)
    names = np.array(list("abcd"))
    reordered = roc_auc_score(names[y], scores[:, ::-1], labels=names[::-1], **options)
    assert reordered == pytest.approx(expected)
    assert roc_auc_score(y.astype("M8[ns]"), scores, **options) == pytest.approx(expected)
    repeated = metrics.roc_auc_score(y.repeat(weights), scores.repeat(weights, axis=0), **options)
    assert roc_auc_score(y, scores, sample_weight=weights, **options) == pytest.approx(repeated)


@pytest.mark.parametrize("average", ["macro", "weighted", "micro", "samples", None])
def test_several_labels_a_sample(classes, average):
    y, scores, weights = classes
    table = np.eye(4, dtype=int)[y] | np.eye(4, dtype=int)[y[::-1]]
    options = {"average": average, "sample_weight": weights[:60] + 1}
    expected = metrics.roc_auc_score(table[:60], scores[:60], **options)
    assert_allclose(roc_auc_score(table[:60], scores[:60], **options), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "multi_class"),
        ({"multi_class": "all"}, "multi_class must be one of"),
        ({"multi_class": "ovo", "average": "micro"}, "average"),
        ({"multi_class": "ovr", "labels": [0, 1, 2]}, "4 columns"),
        ({"multi_class": "ovr", "labels": [0, 1, 2, 7]}, "not in labels"),
    ],
)
def test_bad_multi_class_options(classes, options, message):
    with pytest.raises(ValueError, match=message):
        roc_auc_score(*classes[:2], **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weight_dtype", [None, np.float32, np.float64])
def test_crowded_scores_match_the_reference(dtype, weight_dtype):
    rng = np.random.default_rng(3)
    y, scores = rng.random(3001) < 0.4, np.exp(10 * rng.standard_normal(3001)).astype(dtype)
    weights = weight_dtype and rng.random(3001).astype(weight_dtype)
    expected = reference.auc(y, scores, weights if weights is None else weights.astype(float))
    assert_allclose(roc_auc_score(y, scores, sample_weight=weights), expected, rtol=1e-12)


def test_infinite_scores_do_not_crowd_a_cell():
    rng = np.random.default_rng(4)
    y, scores = rng.random(20000) < 0.5, rng.standard_normal(20000)
    scores[:2000], scores[2000:4000] = -np.inf, np.inf
    n0, n1, empty = (~y).sum(), y.sum(), np.empty(0, np.int64)
    kernel = mann_whitney_cells.twice_u(scores.dtype, None, False)
    twice_u = kernel(np.append(scores[~y], scores[y]), n0, empty, 1.0, empty)
    assert_allclose(twice_u / (2 * n0 * n1), reference.auc(y, scores), rtol=1e-12)


@pytest.mark.parametrize("rate", [0.01, 0.6])
def test_a_cut_through_scores_that_are_mostly_zero(rate):
    rng = np.random.default_rng(5)
    y = rng.random(30000) < 0.3
    scores = np.maximum(rng.standard_normal(30000) + y - 1, 0)
    expected = reference.auc(y, scores, max_fpr=rate)
    assert_allclose(roc_auc_score(y, scores, max_fpr=rate), expected, rtol=1e-12)
    point = neyman_pearson(y, scores, pfa=rate)
    assert_allclose(point.pd, np.mean(scores[y] >= point.threshold))
    assert point.pfa == np.mean(scores[~y] >= point.threshold) <= rate
    assert np.mean(scores[~y] >= np.nextafter(point.threshold, -1)) > rate

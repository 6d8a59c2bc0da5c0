"""Precision and recall, the DET curve and the equal error rate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from fastinfer import roc
from fastinfer.reference import roc as reference
from fastinfer.roc import average_precision_score, equal_error_rate


def assert_same_curve(ours, theirs):
    for got, expected in zip(ours, theirs, strict=True):
        assert_allclose(got, np.float64(expected), rtol=1e-12, atol=1e-14, strict=True)


def test_measures_match_the_reference(samples):
    for y, scores, weights in samples:
        expected = reference.precision_recall_curve(y, scores)
        assert_same_curve(roc.precision_recall_curve(y, scores), expected)
        for w in None, weights:
            found = average_precision_score(y, scores, sample_weight=w)
            assert found == pytest.approx(reference.average_precision(y, scores, w), rel=1e-12)
            r = equal_error_rate(y, scores, sample_weight=w)
            assert r.rate == pytest.approx(reference.equal_error_rate(y, scores, w), abs=1e-12)
            fpr, tpr, _ = reference.roc_curve(y, scores, w)
            shares = np.ones(len(y)) if w is None else w
            accepted = scores >= r.threshold
            gap = sum(np.average(accepted[c], weights=shares[c]) for c in (y, ~y)) - 1
            assert abs(gap) == pytest.approx(abs(fpr + tpr - 1)[1:].min(), abs=1e-12)


@pytest.mark.parametrize("digits", [-1, 0, 1, 9])
def test_agrees_with_scikit_learn(digits, cutting):
    rng = np.random.default_rng(digits + 1)
    for size, shift in (2, 1), (3, -9), (9, 9), (50, -1), (333, 1):
        y = np.arange(size) % 3 == 0
        scores = np.round(rng.standard_normal(size) + shift * y, digits)
        for weights in None, np.append([1, 2], rng.integers(0, 4, size - 2)):
            options = {"sample_weight": weights}
            expected = metrics.average_precision_score(y, scores, **options)
            assert average_precision_score(y, scores, **options) == pytest.approx(expected)
            for name in "precision_recall_curve", "det_curve":
                for options["drop_intermediate"] in False, True:
                    curves = (getattr(m, name)(y, scores, **options) for m in (roc, metrics))
                    assert_same_curve(*curves)


@pytest.mark.parametrize("average", ["macro", "weighted", "micro", "samples", None])
def test_several_classes_or_labels(average):
    rng = np.random.default_rng(0)
    y, scores, weights = rng.integers(4, size=40), rng.random((40, 4)).round(1), rng.random(40)
    for truth in y, np.eye(4)[y] + np.eye(4)[(y + 1) % 4]:
        options = {"average": average, "sample_weight": weights, "pos_label": 1}
        expected = metrics.average_precision_score(truth, scores, **options)
        assert_allclose(average_precision_score(truth, scores, **options), expected)
    expected = [metrics.average_precision_score(y == 2, column) for column in scores.T]
    assert_allclose(average_precision_score(y == 2, scores, average=None), expected)
    assert_allclose(average_precision_score(y, scores, pos_label=2, average=None), expected)


def test_labels():
    scores = [1, 3, 2, 4]
    assert average_precision_score([1] * 4, scores) == 1
    assert average_precision_score(list("aabb"), scores, pos_label="b") == pytest.approx(5 / 6)
    assert average_precision_score([1, 1, 2, 2], scores, pos_label=1) == 0.5
    with pytest.raises(ValueError, match="pos_label"):
        average_precision_score([1, 1, 2, 2], scores)
    with pytest.raises(ValueError, match="average=None"):
        average_precision_score([0, 1], np.eye(2))
    for call in average_precision_score, roc.precision_recall_curve:
        for y, weights in ([0] * 4, None), ([0, 0, 0, 1], [1, 1, 1, 0]):
            with pytest.raises(ValueError, match="no positives"):
                call(y, scores, sample_weight=weights)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_stream_gives_the_same_measures(weighted):
    rng = np.random.default_rng(0)
    y = rng.random(500) < 0.2
    scores = np.round(rng.standard_normal(500) + y, 1)
    options = {"sample_weight": rng.random(500) if weighted else None}
    stream = roc.ROCAccumulator(scores).update(y, scores, **options)
    for name in "precision_recall_curve", "det_curve":
        assert_same_curve(getattr(stream, name)(), getattr(roc, name)(y, scores, **options))
    assert_allclose(stream.average_precision(), average_precision_score(y, scores, **options))
    ours, expected = stream.equal_error_rate(), equal_error_rate(y, scores, **options)
    assert_allclose((ours.rate, ours.threshold), (expected.rate, expected.threshold))


def test_thresholds_that_no_score_reaches():
    stream = roc.ROCAccumulator([2, 8, 9]).update([0, 1, 0], [1, 2, 3])
    precision, recall, thresholds = stream.precision_recall_curve()
    assert_allclose([precision, recall], [[1 / 3, 0.5, 1, 1, 1], [1, 1, 0, 0, 0]])
    assert_array_equal(thresholds, [-np.inf, 2, 8, 9])
    assert stream.average_precision() == 0.5


def test_gaussian_scores_have_the_equal_error_rate_of_theory():
    y = np.arange(400_000) % 2
    r = equal_error_rate(y, np.random.default_rng(0).standard_normal(len(y)) + 2 * y)
    assert_allclose((r.rate, r.threshold), (0.158655, 1), rtol=0.01)


def test_a_table_of_ones_and_twos_needs_pos_label_too():
    y, scores = np.array([[1, 2], [2, 1], [2, 2]]), np.array([[3, 1], [2, 2], [1, 3]])
    with pytest.raises(ValueError, match="holds 1 and 2"):
        average_precision_score(y, scores)
    assert average_precision_score(y, scores, pos_label=1) == pytest.approx((1 + 1 / 2) / 2)

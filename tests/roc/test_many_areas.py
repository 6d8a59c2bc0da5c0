"""An area for each group and for each column, and classes that are absent."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from fastinfer.reference import roc as reference
from fastinfer.roc import roc_auc_score

RNG = np.random.default_rng(0)
Y = RNG.random(3000) < 0.4
SCORES, WEIGHTS = (RNG.standard_normal(3000) + Y).round(1), RNG.integers(3, size=3000) / 3
# A few large groups, and many so small that they lack a class.
CODES = np.where(np.arange(3000) % 3, RNG.integers(2, size=3000), RNG.geometric(0.01, 3000))


def test_groups_match_the_reference(samples):
    for y, scores, weights in samples[::2]:
        groups = (weights * 5).astype(int)
        expected = reference.auc_by_group(y, scores, groups)
        assert_array_equal(roc_auc_score(y, scores, groups=groups), expected)


@pytest.mark.parametrize("max_fpr", [None, 0.3])
@pytest.mark.parametrize("weighted", [False, True])
def test_each_group_has_its_own_area(max_fpr, weighted, cutting):
    weights = WEIGHTS * np.where(CODES % 2, 1e-200, 1) * (Y | (CODES > 0)) if weighted else None

    def area(rows):
        w = weights[rows] if weighted else None
        if len(set(Y[rows][w > 0] if weighted else Y[rows])) < 2:
            return np.nan
        return reference.auc(Y[rows], SCORES[rows], w, max_fpr or 1)

    found = roc_auc_score(Y, SCORES, groups=CODES, sample_weight=weights, max_fpr=max_fpr)
    assert_allclose(found, [area(code == CODES) for code in np.unique(CODES)], atol=1e-12)


def test_groups_of_every_kind(cutting):
    names = np.array([f"user {code}" for code in CODES])
    for groups in [
        CODES - 2**40,
        CODES * -(2**45),
        (CODES % 256 - 128).astype(np.int8),
        CODES.astype(np.uint64) + 2**63,
        CODES.astype(">i4"),
        np.where(CODES > 1, CODES / 7, np.where(CODES, 0.0, -0.0)),
        CODES.astype("M8[D]"),
        CODES > 0,
        names,
        names.astype("S"),
        names.astype("T"),
        names.tolist(),
        pd.Series(names),
        pd.Categorical(names),
    ]:
        expected = reference.auc_by_group(Y, SCORES, np.asarray(groups))
        assert_array_equal(roc_auc_score(Y, SCORES, groups=groups), expected)


def test_bad_groups():
    for groups, error, message in [
        ([1, 2], ValueError, "same length"),
        (["a", None, "a"], ValueError, "index 1"),
        ([1, 2, np.nan], ValueError, "index 2"),
        (np.array([1, "NaT", 2], "M8[D]"), ValueError, "index 1"),
        (np.array([1, "a", 2], object), TypeError, "sorted"),
    ]:
        with pytest.raises(error, match=message):
            roc_auc_score([0, 1, 1], [1, 2, 3], groups=groups)
    with pytest.raises(ValueError, match="groups"):
        roc_auc_score([0, 1, 2], np.eye(3), groups=[1, 1, 1], multi_class="ovr")
    assert np.isnan(roc_auc_score([1, 1], [1, 2], groups=[0, 1])).all()


@pytest.mark.parametrize("shape", [(30, 100), (1500, 2), (300, 10), (3000, 1)])
def test_an_area_for_each_column(shape, cutting):
    y, table = Y[: shape[0]], SCORES.reshape(shape)
    for options in (
        {},
        {"sample_weight": WEIGHTS[: len(y)]},
        {"max_fpr": 0.4},
        {"groups": y ^ y[::-1]},
    ):
        expected = np.transpose([roc_auc_score(y, column, **options) for column in table.T])
        for scores in table, pd.DataFrame(table):
            found = roc_auc_score(y, scores, average=None, **options)
            assert_allclose(found, expected, strict=True)
    words = np.where(y, "a", "b")
    found = roc_auc_score(words, table, average=None, pos_label="a")
    assert_array_equal(found, roc_auc_score(y, table, average=None))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("present", [[0, 1, 3], [1, 2]])
@pytest.mark.parametrize("size", [40, 400])
def test_a_class_that_the_rows_lack(present, size):
    rng = np.random.default_rng(0)
    y, scores = rng.choice(present, size), rng.dirichlet(np.ones(4), size)
    for multi_class, average in [
        ("ovo", "macro"),
        ("ovo", "weighted"),
        ("ovr", "weighted"),
        ("ovr", "micro"),
        ("ovr", None),
    ]:
        options = {"multi_class": multi_class, "average": average, "labels": [0, 1, 2, 3]}
        expected = metrics.roc_auc_score(y, scores, **options)
        assert_allclose(roc_auc_score(y, scores, **options), expected)
    with pytest.raises(ValueError, match=r"both classes.*column [02]"):
        roc_auc_score(y, scores, multi_class="ovr", labels=range(4))
    with pytest.raises(ValueError, match="two classes"):
        roc_auc_score(y * 0, scores, multi_class="ovo", labels=range(4))


@pytest.mark.parametrize("scores", [np.arange(4), np.eye(4)])
def test_a_mistyped_pos_label_is_not_taken_for_groups_of_one_class(scores):
    options = {"groups": [0, 0, 1, 1], "average": None, "pos_label": "Yes"}
    with pytest.raises(ValueError, match="but not pos_label, 'Yes'"):
        roc_auc_score(["no", "yes"] * 2, scores, **options)
    assert np.isnan(roc_auc_score(["no"] * 4, scores, **options)).all()

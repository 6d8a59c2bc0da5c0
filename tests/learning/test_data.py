import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures

from fastinfer.learning import polynomial_features, split


@pytest.mark.parametrize(("columns", "degree"), [(1, 6), (2, 1), (3, 4), (7, 2)])
@pytest.mark.parametrize("bias", [True, False])
def test_polynomials_match_scikit_learn(columns, degree, bias):
    X = np.random.default_rng(0).standard_normal((3000, columns))
    expected = PolynomialFeatures(degree, include_bias=bias).fit_transform(X)
    assert_allclose(polynomial_features(X, degree, include_bias=bias), expected)


def test_polynomials_widen_integers_and_keep_other_types():
    assert polynomial_features(np.array([200], np.uint8), 10)[0, -1] == 200.0**10
    assert polynomial_features(np.float32([2]), 2).dtype == np.float32
    assert_array_equal(polynomial_features([1j], 2), [[1j, -1]])


@pytest.mark.parametrize(
    ("x", "degree", "message"),
    [
        ([1], 0, "degree must be"),
        ([1, np.nan], 2, "NaN at index 1"),
        ([1, 1e200], 2, "overflows float64 in row 1"),
        (np.ones((2, 100)), 9, "1,000,000 columns"),
    ],
)
def test_bad_polynomials_are_refused(x, degree, message):
    with pytest.raises(ValueError, match=message):
        polynomial_features(x, degree)


@pytest.mark.parametrize(("rows", "sizes"), [(100, [70, 15, 15]), (7, [5, 1, 1]), (11, [8, 2, 1])])
def test_split_uses_each_row_once(rows, sizes):
    y = np.arange(rows)
    parts = split(np.column_stack([y, -y]), y, rng=1)
    assert [len(labels) for _, labels in parts] == sizes
    X, labels = map(np.concatenate, zip(*parts, strict=True))
    assert_array_equal(X[:, 0], labels)
    assert sorted(labels) == list(y) != list(labels)
    assert_array_equal(split(y, y, rng=1)[0][1], parts[0][1])


def test_split_takes_sparse_rows():
    X, y = np.diag(np.arange(20.0)), np.arange(20)
    pairs = zip(split(sparse.coo_matrix(X), y, rng=1), split(X, y, rng=1), strict=True)
    for (rows, labels), expected in pairs:
        assert_array_equal(rows.toarray(), expected[0])
        assert_array_equal(labels, expected[1])


def test_split_keeps_frames():
    frame = pd.DataFrame({"a": range(10), "b": list("abcdefghij")}, index=range(5, 15))
    (X, y), _ = split(frame[["a"]], frame["b"], fractions=(0.8, 0.2))
    assert frame.loc[X.index, "b"].equals(y)


@pytest.mark.parametrize(
    ("rows", "fractions", "message"),
    [(9, (0.5, 0.6), "sum to 1"), (2, (0.7, 0.15, 0.15), "too few"), (9, (2, -1), "negative")],
)
def test_bad_splits_are_refused(rows, fractions, message):
    with pytest.raises(ValueError, match=message):
        split(np.ones(rows), np.ones(rows), fractions=fractions)

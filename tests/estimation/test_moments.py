import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from fastinfer.estimation import Moments
from fastinfer.reference import estimation as reference


def assert_matches(moments, X):
    mean, cov = reference.moments(X.astype(np.promote_types(X.dtype, float)))
    assert moments.count == len(X)
    np.testing.assert_allclose(moments.mean, mean, rtol=1e-12, atol=1e-13)
    np.testing.assert_allclose(moments.cov, cov, rtol=1e-11, atol=1e-12)
    np.testing.assert_array_equal(moments.cov, moments.cov.conj().T)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128, np.int16, ">f8"])
@pytest.mark.parametrize(
    "shape",
    [(2, 1), (3, 5), (17001, 1), (9001, 3), (1700, 8), (4111, 9), (300, 41), (70, 128), (70, 643)],
)
def test_every_layout_matches_the_reference(dtype, shape):
    rng = np.random.default_rng(shape)
    X = 7 + 3 * rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        X = X + 1j * (np.roll(X, 1, axis=1) + rng.standard_normal(shape))
    X = X.astype(dtype)
    for layout in X, np.asfortranarray(X), np.repeat(X, 2, axis=1)[::-1, ::2]:
        assert_matches(Moments().update(layout), X)


def test_complex_covariance_is_numpys():
    X = np.random.default_rng(0).standard_normal((50, 6)).view(complex)
    np.testing.assert_allclose(Moments().update(X).cov, np.cov(X, rowvar=False))


def test_any_split_and_merge_gives_the_same_moments():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((200, 3)) + np.linspace(0, 50, 200)[:, None]
    for _ in range(10):
        streamed, merged = Moments(), Moments()
        for part in np.split(X, np.sort(rng.integers(0, 200, 30))):
            streamed.update(part)
            merged.merge(pickle.loads(pickle.dumps(Moments().update(part))))
        assert_matches(streamed, X)
        assert_matches(merged, X)
    assert_matches(merged.merge(merged), np.vstack([X, X]))


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 30000), (np.float64, 1e15)])
@pytest.mark.parametrize("chunks", [1, 7, 20])
def test_data_is_centred_before_it_is_multiplied(dtype, offset, chunks):
    X = (np.tile([[2, 0], [-2, 0], [0, 1], [0, -1]], (5, 1)) + offset).astype(dtype)
    moments = Moments()
    for part in np.array_split(X, chunks):
        moments.update(part)
    np.testing.assert_allclose(moments.cov, np.diag([40, 10]) / 19, atol=1e-14)


def test_a_misleading_sample_of_rows_costs_no_digits():
    x = np.random.default_rng(2).standard_normal(320_000)
    x[::10_000] += 1e6
    assert Moments().update(x).cov[0, 0] == pytest.approx(x.var(ddof=1), rel=2e-14)


@pytest.mark.parametrize("order", "CF")
def test_every_short_table_is_read_to_its_last_row(order):
    rng = np.random.default_rng(6)
    for rows in [*range(2, 26), 255, 256, 257, 264, 4096, 4097]:
        for columns in 1, 2, 3, 7, 8, 13:
            X = np.asarray(rng.standard_normal((rows, columns)), order=order)
            assert_matches(Moments().update(X), X)


def test_a_misleading_first_block_costs_no_digits():
    x = np.random.default_rng(2).standard_normal(4096)
    x[:256] += 1e6
    assert Moments().update(x).cov[0, 0] == pytest.approx(x.var(ddof=1), rel=2e-14)


def test_a_constant_column_has_no_variance_at_all():
    X = np.column_stack([np.full(1000, 0.1), np.random.default_rng(3).random(1000)])
    moments = Moments().update(X).update(X[:7])
    assert not moments.cov[0].any()
    assert moments.mean[0] == 0.1


def test_threads_change_nothing_and_memory_stays_constant():
    X = np.random.default_rng(4).random((700_000, 8))
    for layout in X, pd.DataFrame(X), X[:, ::-1], (X * 100).astype(np.int8):
        one = Moments(workers=1).update(layout)
        np.testing.assert_array_equal(one.cov, Moments(workers=3).update(layout).cov)
        tracemalloc.start()
        Moments(workers=1).update(layout)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < X.nbytes / 5


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([[1, 2], [3, np.nan]], r"NaN at index \(1, 1\)"),
        ([[np.inf, 2]], r"infinity at index \(0, 0\)"),
        ([[1e200, 2], [-1e200, 0]], "overflow"),
        ([[1e200, 2]], "overflow"),
        ([[1, 2, 3]], "2 columns"),
        (np.zeros((2, 2, 2)), "shape"),
        (np.ma.masked_equal([[1, 2]], 2), "masked"),
    ],
)
def test_a_failed_update_changes_nothing(bad, message):
    X = np.array([[1.0, 2], [3, 5]])
    moments = Moments().update(X)
    with pytest.raises(ValueError, match=message):
        moments.update(bad)
    assert_matches(moments, X)


def test_too_few_samples_are_an_error():
    with pytest.raises(ValueError, match="at least 1"):
        _ = Moments().mean
    with pytest.raises(ValueError, match="at least 2"):
        _ = Moments().update([[1, 2]]).cov

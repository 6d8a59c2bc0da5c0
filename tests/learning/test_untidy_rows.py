"""Sparse rows that are unsorted and repeat columns give the model of the tidy matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastinfer.learning import Lasso, LogisticRegression, Ridge, SGDClassifier, SGDRegressor

PLAIN = {"learning_rate": "constant", "tol": None, "max_iter": 2, "random_state": 0}


def untidy(rows, columns, entries, index=np.int32, dtype=np.float64):
    """Return a matrix that cannot be changed in place, its tidy form, and labels."""
    rng = np.random.default_rng(columns)
    starts = np.append(0, rng.integers(2 * entries, size=rows).cumsum()).astype(index)
    indices = (columns ** rng.random(starts[-1])).astype(index)
    values = (rng.standard_normal(starts[-1]) / entries**0.5).astype(dtype)
    X = sparse.csr_array((values, indices, starts), (rows, columns))
    tidy = X.copy()
    tidy.sum_duplicates()
    assert tidy.nnz < X.nnz
    for part in X.data, X.indices, X.indptr:
        part.flags.writeable = False
    return X, tidy, (tidy @ rng.standard_normal(columns) + rng.logistic(size=rows) > 0) * 1


def flat(model):
    return np.append(model.coef_, model.intercept_)


@pytest.mark.parametrize("batch_size", [1, 7])
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
def test_explicit_steps(penalty, average, batch_size):
    X, tidy, y = untidy(2000, 300, 10)
    options = {"alpha": 0.01, "penalty": penalty, "average": average, "batch_size": batch_size}
    ours, expected = (SGDRegressor(**PLAIN, **options).fit(form, y) for form in (X, tidy))
    assert_allclose(flat(ours), flat(expected), atol=1e-10)
    assert_allclose(ours.predict(X), expected.predict(tidy), atol=1e-10)


@pytest.mark.parametrize("columns", [20, 3000])
@pytest.mark.parametrize("rate", ["constant", "auto"])
def test_a_stream_that_changes_to_the_automatic_rate(rate, columns):
    def stream(X):
        model = SGDClassifier(learning_rate=rate, random_state=0)
        model.partial_fit(X[:200], y[:200], classes=[0, 1]).partial_fit(X[200:201], y[200:201])
        return flat(model.set_params(learning_rate="auto").partial_fit(X, y))

    X, tidy, y = untidy(400, columns, 10)
    assert_allclose(stream(X), stream(tidy), atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        Ridge(tol=1e-8),
        Lasso(0.003, tol=1e-8),
        LogisticRegression(tol=1e-8),
        LogisticRegression(l1_ratio=1, tol=1e-8),
        SGDClassifier("hinge", alpha=0.01, tol=1e-10, random_state=0),
    ],
)
@pytest.mark.parametrize("shape", [(600, 20, 10), (600, 3000, 10), (30, 9000, 3000)])
def test_optima(model, shape):
    X, tidy, y = untidy(*shape, index=np.int64)
    expected = flat(model.fit(tidy, y))
    assert_allclose(flat(model.fit(X, y)), expected, atol=1e-4 * abs(expected).max())


def test_stored_zeros_change_no_automatic_step():
    _, X, y = untidy(200, 3000, 10)
    X.data[::3] = 0
    stored, absent = (
        SGDClassifier(random_state=0).partial_fit(form, y, classes=[0, 1])
        for form in (X, sparse.csr_array(X.toarray()))
    )
    assert_allclose(flat(stored), flat(absent), atol=1e-12)


def test_float32_and_validation_rows():
    X, tidy, y = untidy(500, 300, 10, dtype=np.float32)
    ours, expected = (
        SGDClassifier(random_state=0).fit(form, y, validation=(form, y)) for form in (X, tidy)
    )
    assert ours.coef_.dtype == np.float32
    assert_allclose(ours.validation_loss_curve_, expected.validation_loss_curve_, rtol=1e-4)

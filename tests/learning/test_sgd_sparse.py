"""SGD on sparse rows gives the dense model, at the cost of the entries."""

import pickle
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastinfer import DivergenceError
from fastinfer.learning import LogisticRegression, SGDClassifier, SGDRegressor
from fastinfer.reference import learning as reference

PLAIN = {"learning_rate": "constant", "shuffle": False, "tol": None, "max_iter": 2}


def flat(model):
    return np.append(model.coef_, model.intercept_)


def wide(X):
    """Add so many empty columns that the automatic rate is FTRL, and chunks are small."""
    X = sparse.csr_array(X)
    X.resize(X.shape[0], 2000)
    return X


def thinned(X, share=0.15):
    return X * (np.random.default_rng(1).random(X.shape) < share)


@pytest.mark.parametrize(
    ("loss", "classes", "targets"),
    [("squared_error", 0, 1), ("squared_error", 0, 2), ("log_loss", 4, 1)],
)
def test_every_option_matches_the_reference(problem, loss, classes, targets):
    rng = np.random.default_rng(0)
    for _ in range(40):
        X, y, Y = problem(150, int(rng.integers(1, 30)), classes, targets=targets)
        X, alpha = thinned(X), rng.choice([0.003, 0.1, 8])
        ratio, average = rng.choice([0, 0.05, 0.5, 1]), bool(rng.random() < 0.5)
        weights = rng.integers(0, 4, 150) * 7.0 if rng.random() < 0.5 else None
        shared = {"eta0": 0.05, "power_t": rng.choice([0, 0.5]), "average": average}
        shared["batch_size"] = int(rng.choice([1, 1, 7, 150]))
        options = PLAIN | {"penalty": "elasticnet", "alpha": alpha, "l1_ratio": ratio}
        options["learning_rate"] = "invscaling"
        model = (SGDClassifier if classes else SGDRegressor)(loss, **options, **shared)
        model.fit(sparse.csr_array(X), y, sample_weight=weights)
        l1, l2 = alpha * ratio, alpha * (1 - ratio)
        expected = reference.sgd(loss, X, Y, epochs=2, l1=l1, l2=l2, weights=weights, **shared)
        assert_allclose(flat(model), np.append(*expected), atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 200},  # each step's decay leaves nothing
        {"penalty": "elasticnet", "alpha": 0.01, "average": 6000},
        {"penalty": "l1", "alpha": 0.01},
        {"penalty": "elasticnet", "alpha": 0.3, "learning_rate": "optimal"},
        {"early_stopping": True, "tol": 1e-3, "max_iter": 99, "eta0": 0.05},
    ],
)
def test_a_long_shuffled_fit_is_the_dense_one(problem, options):
    X, y, _ = problem(10_000, 40)
    X = thinned(X, 0.05)
    model = SGDRegressor(**PLAIN | {"shuffle": True, "random_state": 1} | options)
    expected, curve = flat(model.fit(X, y)), model.loss_curve_
    assert_allclose(flat(model.fit(sparse.csr_array(X), y)), expected, atol=1e-9)
    assert_allclose(model.loss_curve_, curve)


@pytest.mark.parametrize("options", [{}, {"penalty": "l1", "batch_size": 7, "average": True}])
def test_a_stream_may_mix_dense_and_sparse_chunks(problem, options):
    X, y, _ = problem(300, 9)
    X = thinned(X)
    whole, mixed = (SGDRegressor(**PLAIN, alpha=0.01, **options) for _ in "ab")
    forms = np.asarray, sparse.csr_array, sparse.coo_matrix, np.asarray, sparse.csc_array
    for form, rows in zip(forms, np.split(np.arange(300), [40, 41, 100, 103]), strict=True):
        mixed = pickle.loads(pickle.dumps(mixed.partial_fit(form(X[rows]), y[rows])))
    assert_allclose(flat(mixed), flat(whole.partial_fit(X, y)), atol=1e-12)


@pytest.mark.parametrize("rows", [8, 9, 14])
def test_a_short_batch_shows_in_the_model(problem, rows):
    X, y, _ = problem(rows, 9)
    X, model = thinned(X, 0.3), SGDRegressor(**PLAIN | {"max_iter": 1, "batch_size": 7})
    shown = flat(model.partial_fit(sparse.csr_array(X), y))
    assert_allclose(shown, flat(model.fit(X, y)), atol=1e-15)


def test_any_format_gives_one_model_and_is_left_alone(problem):
    X, y, _ = problem(80, 12)
    X = np.round(thinned(X) * 5)
    X[7] = 0
    tidy = sparse.csr_matrix(X)
    # Each entry as two halves, and each row backward.
    order = np.concatenate([np.arange(a, b)[::-1] for a, b in pairwise(tidy.indptr)]).repeat(2)
    untidy = sparse.csr_matrix(
        (tidy.data[order] / 2, tidy.indices[order], 2 * tidy.indptr), X.shape
    )
    wide = sparse.csr_array(tidy)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    others = [tidy.asformat(name) for name in ("csc", "coo", "lil", "dok", "bsr")]
    model = SGDRegressor(**PLAIN, eta0=1e-3)
    expected = model.fit(X, y).predict(X)
    for form in untidy, wide, tidy.astype(np.int8), *others:
        assert_allclose(model.fit(form, y).predict(form), expected, atol=1e-12)
    assert_array_equal(untidy.indices, tidy.indices[order])
    assert model.fit(tidy.astype(np.float32), y).coef_.dtype == np.float32


def clicks(rows, columns=1 << 12, entries=10):
    rng = np.random.default_rng(0)
    indices = (columns ** rng.random(rows * entries)).astype(np.int32)
    X = sparse.csr_array(
        (np.ones(len(indices)), indices, np.arange(rows + 1) * entries), (rows, columns)
    )
    X.sum_duplicates()
    return X, (X @ rng.standard_normal(columns) / 2 + rng.logistic(size=rows) > 1) * 1


def test_the_automatic_rate_reaches_the_optimum_and_one_pass_nears_it():
    X, y = clicks(30_000)

    def objective(model):
        terms = X, y[:, None], model.coef_, model.intercept_
        return reference.objective("log_loss", *terms, l2=1e-4)

    best = objective(LogisticRegression(C=1e4 / len(y)).fit(X, y))
    model = SGDClassifier(random_state=0)
    assert objective(model.fit(X, y)) <= 1.001 * best
    assert objective(model.partial_fit(X[:500], y[:500])) < 1.005 * best
    stream = SGDClassifier(random_state=0)
    for start in range(0, len(y), 3000):
        stream.partial_fit(X[start : start + 3000], y[start : start + 3000], classes=[0, 1])
    assert objective(stream) < 1.05 * best


@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"batch_size": 7}])
def test_an_automatic_stream_of_few_columns_is_the_dense_one(problem, options):
    X, y, _ = problem(900, 6)
    X = thinned(X, 0.3)
    X[:, 0] += 1e6
    X[:, 1] += 50 * X[:, 2]
    dense, mixed = (SGDRegressor(random_state=0, **options) for _ in "ab")
    for k, rows in enumerate(np.split(np.arange(900), [1, 300, 301, 600])):
        dense.partial_fit(X[rows], y[rows])
        mixed.partial_fit(X[rows] if k == 3 else sparse.csr_array(X[rows]), y[rows])
        assert_array_equal(flat(mixed), flat(dense))


@pytest.mark.parametrize("form", [sparse.csr_array, wide])
def test_the_automatic_rate_follows_the_units_and_not_the_chunks(problem, form):
    X, _, _ = problem(3000, 20)
    X, units = thinned(X), np.logspace(-6, 6, 20)
    y = 1e4 + X @ np.arange(20)
    whole, chunked = (SGDRegressor(penalty=None, shuffle=False) for _ in "ab")
    whole.partial_fit(form(X), y)
    for rows in np.split(np.arange(3000), [1, 2, 700]):
        chunked.partial_fit(form(X[rows] * units), y[rows])
        chunked = pickle.loads(pickle.dumps(chunked))
    assert_allclose(chunked.coef_[:20] * units, whole.coef_[:20], rtol=1e-9, atol=1e-9)
    assert whole.score(form(X), y) > 0.999


@pytest.mark.parametrize("form", [sparse.csr_array, wide])
def test_small_first_entries_leave_no_huge_weights(problem, form):
    X, y, Y = problem(3000, 8, 2)
    X = thinned(X, 0.4)
    X[:30] *= 1e-3
    stream = SGDClassifier(penalty=None, shuffle=False)
    stream.partial_fit(form(X), y, classes=np.unique(y))
    ours, best = (
        reference.objective("log_loss", X, Y, m.coef_[:, :8], m.intercept_)
        for m in (stream, LogisticRegression(C=np.inf).fit(X, y))
    )
    assert ours < 1.02 * best


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, wide])
@pytest.mark.parametrize("unit", [1e-5, 1e5])
@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive"])
def test_a_stream_with_a_bounded_slope_follows_the_unit_of_y(form, unit, loss):
    rng, truth = np.random.default_rng(0), np.arange(-3.0, 3)
    X = thinned(rng.standard_normal((6000, 6)), 0.5)
    y = unit * (100 + X @ truth + 0.1 * rng.standard_cauchy(6000))
    options = {"penalty": None, "shuffle": False, "epsilon": 0.1 * min(unit, 1)}
    whole, chunked = SGDRegressor(loss, **options), SGDRegressor(loss, **options)
    assert_allclose(whole.partial_fit(form(X), y).coef_[:6] / unit, truth, atol=0.1)
    for rows in np.split(np.arange(6000), [1, 2, 700]):
        chunked = pickle.loads(pickle.dumps(chunked.partial_fit(form(X[rows]), y[rows])))
    assert_array_equal(flat(chunked), flat(whole))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, wide])
@pytest.mark.parametrize("rate", ["constant", "auto"])
def test_a_stream_may_drop_its_intercept(problem, form, rate):
    X, y, _ = problem(200, 4)
    model = SGDRegressor(learning_rate=rate).partial_fit(form(X), y + 5)
    assert model.set_params(fit_intercept=False).partial_fit(form(X), y).intercept_ == 0


@pytest.mark.parametrize(
    "options", [{}, {"average": True, "penalty": "l1"}, {"learning_rate": "auto"}]
)
def test_memory_follows_the_entries_and_the_model(options):
    X, y = clicks(2000, 1 << 18)
    model = SGDRegressor(**PLAIN | options).fit(X, y)
    tracemalloc.start()
    model.fit(X, y).partial_fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25 * model.coef_.nbytes


STREAMS = [{}, {"penalty": "elasticnet", "alpha": 0.3, "average": True}, {"learning_rate": "auto"}]


@pytest.mark.parametrize("options", STREAMS)
def test_a_small_chunk_costs_its_entries_and_changes_no_digit(options):
    X, y = clicks(60, 1 << 18)
    whole, single = (SGDRegressor(**PLAIN | options).partial_fit(X[:9], y[:9]) for _ in "ab")
    tracemalloc.start()
    for i in range(9, 59):
        predicted = single.partial_fit(X[[i]], y[[i]]).predict(X[[i + 1]])
    assert single.predict(sparse.csr_array((1, X.shape[1]))) == single.intercept_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < single.coef_.nbytes / 8
    assert_array_equal(flat(single), flat(whole.partial_fit(X[9:59], y[9:59])))
    assert_allclose(predicted, whole.predict(X[[59]].toarray()))


@pytest.mark.parametrize("options", STREAMS)
@pytest.mark.parametrize("in_place", [True, False])
def test_an_edit_between_small_chunks_is_followed(options, in_place):
    X, y = clicks(40)
    model = SGDRegressor(**PLAIN | options).partial_fit(X[:30], y[:30]).partial_fit(X[30:], y[30:])
    if in_place:
        model.coef_[-1] = 50
    else:
        model.coef_ = np.eye(1, X.shape[1], X.shape[1] - 1)[0] * 50
    for stream in pickle.loads(pickle.dumps(model)), model:
        assert stream.partial_fit(X[:1], y[:1]).coef_[-1] == pytest.approx(50, rel=0.1)


def test_a_failure_after_settling_changes_nothing(problem):
    X, y, _ = problem(50, 3)
    options = PLAIN | {"penalty": "elasticnet", "alpha": 90, "random_state": 0}  # soon settled
    model, twin = (SGDRegressor(**options).partial_fit(wide(X), y) for _ in "ab")
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(wide(np.vstack([X, [np.nan] * 3])), np.append(y, 0))
    assert pickle.dumps(model) == pickle.dumps(twin)


@pytest.mark.parametrize("form", [sparse.csr_array, wide])
@pytest.mark.parametrize("rate", ["constant", "auto"])
def test_a_failure_is_named_and_changes_nothing(problem, rate, form):
    X, y, _ = problem(50, 3)
    X = form(X)
    model = SGDRegressor(**PLAIN | {"learning_rate": rate}).partial_fit(X, y)
    before, bad = pickle.dumps(model), X.copy()
    bad[49, 1] = np.nan
    for call in model.partial_fit, model.fit, lambda X, _: model.predict(X):
        with pytest.raises(ValueError, match=r"NaN at index \(49, 1\)"):
            call(bad, y)
    bad.indices[-1] = X.shape[1]
    with pytest.raises(ValueError, match="ind"):
        model.fit(bad, y)
    if rate == "constant":
        with pytest.raises(DivergenceError, match="eta0="):
            model.partial_fit(X * 100, y)
    assert pickle.dumps(model) == before

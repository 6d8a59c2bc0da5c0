"""With an explicit step, SGD is the textbook recursion."""

import pickle
import re
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets, linear_model

from fastinfer import ConvergenceWarning, DivergenceError, learning
from fastinfer._kernels.learning.sgd.shuffle import shuffle
from fastinfer.adaptive import LMS
from fastinfer.learning import SGDClassifier, SGDRegressor
from fastinfer.reference import learning as reference
from tests.learning.test_sgd_sparse import wide

PLAIN = {"learning_rate": "constant", "shuffle": False, "tol": None, "max_iter": 2}


def estimator(loss, **options):
    kind = SGDRegressor if loss == "squared_error" else SGDClassifier
    return kind(loss, **PLAIN | options)


def flat(model):
    return np.append(model.coef_, model.intercept_)


@pytest.mark.parametrize(
    ("loss", "classes", "targets"),
    [("squared_error", 0, 1), ("squared_error", 0, 3), ("log_loss", 2, 1), ("log_loss", 10, 1)],
)
def test_every_option_matches_the_reference(problem, loss, classes, targets):
    rng = np.random.default_rng(0)
    for columns in [1, 7, 8, 9, 15, 16, 17, 32, 39, 75] * 2:
        X, y, Y = problem(150, columns, classes, targets=targets)
        power, batch = rng.choice([0, 0.25, 0.5, 0.7, 1]), int(rng.choice([1, 1, 1, 7, 150]))
        ratio, average = rng.choice([0, 0, 0.4]), bool(rng.random() < 0.3)
        weights = rng.integers(0, 4, 150) * 7.0 if rng.random() < 0.5 else None
        shared = {"eta0": 0.005, "power_t": power, "batch_size": batch, "average": average}
        penalty = {"penalty": "elasticnet", "alpha": 0.1, "l1_ratio": ratio}
        model = estimator(loss, learning_rate="invscaling", **penalty, **shared)
        l1, l2 = 0.1 * ratio, 0.1 * (1 - ratio)
        expected = reference.sgd(loss, X, Y, epochs=2, l1=l1, l2=l2, weights=weights, **shared)
        assert_allclose(
            flat(model.fit(X, y, sample_weight=weights)), np.append(*expected), atol=1e-13
        )


@pytest.mark.parametrize(
    ("loss", "classes"),
    [("squared_error", 0), ("log_loss", 2), ("hinge", 2), ("hinge", 3), ("perceptron", 2)],
)
def test_weights_equal_those_of_scikit_learn(problem, loss, classes):
    X, y, _ = problem(200, 11, classes)
    variants = [{"penalty": None}, {"fit_intercept": False}, {"learning_rate": "invscaling"}]
    if loss in ("squared_error", "log_loss"):
        variants += [{"penalty": "l1", "alpha": 0.05}, {"average": 30}]
        variants += [{"learning_rate": "adaptive", "tol": 1e-3, "max_iter": 999, "penalty": None}]
    if classes:
        variants += [{"learning_rate": "optimal", "alpha": 0.1}]
    for options in variants:
        ours = estimator(loss, **options).fit(X, y)
        theirs = getattr(linear_model, type(ours).__name__)(loss, eta0=0.01, **PLAIN | options)
        assert_allclose(flat(ours), flat(theirs.fit(X, y)), atol=1e-11, err_msg=str(options))
        assert (ours.coef_.shape, ours.n_iter_) == (theirs.coef_.shape, theirs.n_iter_)
        assert ours.t_ == theirs.t_


@pytest.mark.parametrize(("loss", "classes"), [("squared_error", 0), ("log_loss", 3)])
def test_single_precision_stays_single(problem, loss, classes):
    for columns in 3, 16, 31, 70:
        X, y, _ = problem(100, columns, classes)
        single = estimator(loss).fit(X.astype(np.float32), y)
        assert single.coef_.dtype == single.intercept_.dtype == np.float32
        assert_allclose(flat(single), flat(estimator(loss).fit(X, y)), atol=1e-5)


def test_on_a_delay_line_it_is_lms():
    x, d = np.random.default_rng(0).standard_normal((2, 300))
    line = np.lib.stride_tricks.sliding_window_view(np.append(np.zeros(3), x), 4)[:, ::-1]
    model = estimator("squared_error", max_iter=1, penalty=None, fit_intercept=False).fit(line, d)
    lms = LMS(4, 0.01)
    error = lms.process(x, d)[1]
    assert_allclose(model.coef_, lms.weights)
    assert_allclose(model.loss_curve_, [np.mean(error**2) / 2])


@pytest.mark.parametrize("rate", ["constant", "auto"])
def test_batches_of_70_make_1000_updates_an_epoch(problem, rate):
    X, y, _ = problem(70_000, 2)
    model = estimator("squared_error", batch_size=70, max_iter=1, learning_rate=rate, shuffle=True)
    assert model.fit(X, y).t_ == 1001
    assert model.set_params(batch_size=None).fit(X, y).t_ == 2


def test_the_shuffle_is_uniform_and_new_in_each_epoch(problem):
    orders = np.tile(np.arange(4, dtype=np.uint32), (12_000, 1))
    for key, order in enumerate(orders):
        shuffle()(order, 0, 2, key)
        shuffle()(order, 2, 4, key)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert abs(counts - 500).max() < 90
    X, y, _ = problem(50, 2)
    fits = [
        estimator("squared_error", shuffle=True, random_state=seed, max_iter=60, eta0=0.2).fit(X, y)
        for seed in (1, 1, 2)
    ]
    assert fits[0].loss_curve_ == fits[1].loss_curve_ != fits[2].loss_curve_
    assert np.std(fits[0].loss_curve_[-10:]) > 1e-3


@pytest.mark.parametrize("rate", ["constant", "auto"])
@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"batch_size": 7, "average": True}])
def test_partial_fit_does_not_depend_on_the_chunks(problem, rate, options):
    X, y, _ = problem(700, 5)
    X[:, 1] += 9 * X[:, 0]  # so that the automatic rate turns its axes
    X, rng = X.astype(np.float32), np.random.default_rng(0)
    for weights in None, np.append([0, 0], rng.uniform(0, 9, 698)):
        models = []
        for cuts in [], [1, 2, 3, 300], range(1, 700), np.unique(rng.integers(1, 700, 20)):
            model = estimator("squared_error", learning_rate=rate, alpha=0.01, **options)
            for k, rows in enumerate(np.split(np.arange(700), cuts)):
                chunk = X[rows].astype("df"[k % 2])
                model.partial_fit(chunk, y[rows], None if weights is None else weights[rows])
                model = pickle.loads(pickle.dumps(model)) if k == 2 else model
            models.append(flat(model))
        assert_allclose(models[1:], [models[0]] * 3, rtol=0, atol=1e-15)
        if weights is None and rate == "constant":
            assert_allclose(flat(model.set_params(max_iter=1).fit(X.astype(float), y)), models[0])


def test_partial_fit_takes_strided_arrays(problem):
    X, y, _ = problem(60, 6)
    arrays = X[::2, ::2], y[::2], np.arange(60.0)[::2]
    strided, packed = (estimator("squared_error") for _ in "ab")
    for _ in range(2):
        strided.partial_fit(*arrays)
        packed.partial_fit(*map(np.ascontiguousarray, arrays))
    assert_array_equal(flat(strided), flat(packed))


def test_partial_fit_follows_new_parameters_and_edited_weights(problem):
    X, y, _ = problem(60, 3, 2)
    labels = np.array(["no", "yes"])[y]
    models = estimator("log_loss"), linear_model.SGDClassifier("log_loss", eta0=0.01, **PLAIN)
    for model in models:
        model.fit(X, labels).partial_fit(X, labels).set_params(eta0=0.1).partial_fit(X, labels)
        model.set_params(alpha=0.1).partial_fit(X[:1], labels[:1])
        model.coef_ *= 2
        model.partial_fit(X, labels, classes=["yes", "no"]).set_params(warm_start=True).fit(
            X, labels
        )
    assert_allclose(*map(flat, models))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, wide])
def test_a_stream_follows_a_new_penalty(form):
    X, y = datasets.load_breast_cancer(return_X_y=True)
    changed, fresh = (SGDClassifier(alpha=alpha, random_state=0) for alpha in (1e-4, 1.0))
    for model in changed, fresh:
        model.partial_fit(form(X), y, classes=[0, 1]).set_params(alpha=1.0).partial_fit(form(X), y)
    assert abs(changed.coef_).max() < 2 * abs(fresh.coef_).max() < 0.5
    assert changed.score(form(X), y) > fresh.score(form(X), y) - 0.03


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, wide])
@pytest.mark.parametrize("options", [{}, {"learning_rate": "auto"}, {"batch_size": 7}])
def test_rows_of_no_weight_are_absent(problem, form, options):
    X, y, _ = problem(100, 3)
    weights = np.arange(100) % 3
    padded, bare = (estimator("squared_error", alpha=0.1, **options) for _ in "ab")
    for _ in range(2):
        for _ in range(200):
            padded.partial_fit(form(X), y, np.zeros(100))
        padded.partial_fit(form(X), y, weights)
        bare.partial_fit(form(X[weights > 0]), y[weights > 0], weights[weights > 0])
    assert_array_equal(flat(padded), flat(bare))
    assert padded.t_ == bare.t_


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("SGDRegressor", "huber"),
        ("SGDRegressor", "epsilon_insensitive"),
        ("SGDRegressor", "squared_epsilon_insensitive"),
        ("SGDClassifier", "squared_hinge"),
        ("SGDClassifier", "modified_huber"),
        ("SGDClassifier", "huber"),
    ],
)
def test_the_other_losses_equal_those_of_scikit_learn(problem, name, loss):
    X, y, _ = problem(200, 11, 2 * (name == "SGDClassifier"))
    options = PLAIN | {"eta0": 0.01, "epsilon": 0.3}
    ours, theirs = (getattr(x, name)(loss, **options).fit(X, y) for x in (learning, linear_model))
    assert_allclose(flat(ours), flat(theirs), atol=1e-11)
    assert hasattr(ours, "predict_proba") == hasattr(theirs, "predict_proba")
    if loss == "modified_huber":
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-10)


def test_divergence_names_the_sample_and_a_stable_step():
    X, y = [[100], [200], [300]], [1, 2, 3]
    model = estimator("squared_error", max_iter=500)
    with pytest.raises(DivergenceError, match="at sample 0") as caught:
        model.fit(X, y)
    assert not hasattr(model, "coef_")
    step = float(re.search(r"eta0=(\S+)", str(caught.value))[1])
    assert model.set_params(eta0=step).fit(X, y).score(X, y) > 0.999


def test_slow_divergence_is_not_taken_for_convergence():
    model = estimator("squared_error", eta0=2.2, fit_intercept=False, max_iter=999, tol=1e-3)
    with pytest.raises(DivergenceError):
        model.fit([[1.0]], [1.0])


@pytest.mark.parametrize("rate", ["constant", "auto"])
@pytest.mark.parametrize("rows", [1, 50])
def test_a_failed_partial_fit_changes_nothing(problem, rate, rows):
    X, y, _ = problem(50, 3)
    model, twin = (estimator("squared_error", learning_rate=rate).partial_fit(X, y) for _ in "ab")
    bad = X[:rows].copy()
    bad[-1, 1] = np.inf
    with pytest.raises(ValueError, match=rf"infinity at index \({rows - 1}, 1\)"):
        model.partial_fit(bad, y[:rows])
    assert_array_equal(flat(model.partial_fit(X, y)), flat(twin.partial_fit(X, y)))


def test_running_out_of_epochs_warns(problem):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        estimator("squared_error", tol=1e-3).fit(*problem(50, 3)[:2])


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}, {"learning_rate": "auto"}])
def test_a_memory_map_is_not_copied(problem, tmp_path, options):
    X, y, _ = problem(40_000, 100)
    np.save(tmp_path / "X.npy", X)
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = estimator("squared_error", shuffle=True, eta0=1e-3, **options).fit(X, y)
    tracemalloc.start()
    model.fit(X, y).partial_fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 8


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_logistic_step_is_exact_at_every_margin(dtype):
    X, model = np.array([[1, 1], [0, 0]], dtype), estimator("log_loss", penalty=None, max_iter=1)
    model.set_params(eta0=1, fit_intercept=False)
    for score in np.append(np.linspace(-80, 80, 161) * 1.01, [-1e30, -500, -84, 84]).astype(dtype):
        step = model.fit(X, [1, 0], coef_init=[score, 0]).coef_[0, 1]
        expected = np.exp(-np.logaddexp(0, float(score)))
        assert_allclose(step, expected, rtol=np.finfo(dtype).eps * (4 + 2 * min(abs(score), 90)))

"""The estimators behave as scikit-learn's do."""

import pickle
import sys

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import exceptions, linear_model
from sklearn.base import is_classifier
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastinfer
from fastinfer import learning

NAMES = ["LinearRegression", "Ridge", "Lasso", "LogisticRegression", "LeastSquaresClassifier"]
NAMES += ["SGDRegressor", "SGDClassifier"]


@pytest.mark.filterwarnings("ignore:Skipping check")
@pytest.mark.parametrize("name", NAMES)
def test_passes_check_estimator(name):
    results = check_estimator(getattr(learning, name)(), on_fail=None)
    assert len(results) > 50
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def make(name):
    model = getattr(learning, name)()
    return model.set_params(random_state=0) if "random_state" in model.get_params() else model


def task(problem, name, rows=90):
    classifies = is_classifier(make(name))
    return problem(rows, 4, 3 * classifies)[:2]


def test_a_grid_search_over_a_pipeline_takes_frames_and_strings():
    iris = load_iris(as_frame=True)
    X, y = (
        iris.data.assign(even=iris.target.index % 2 == 0),
        iris.target.map(dict(enumerate("abc"))),
    )
    for model in learning.SGDClassifier(), learning.LeastSquaresClassifier():
        pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), model)
        grid = {f"{pipeline.steps[1][0]}__alpha": [1e-3, 1e4]}
        search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, y)
        assert search.best_estimator_[-1].alpha == 1e-3
        assert list(search.best_estimator_[-1].feature_names_in_) == list(X.columns)
        assert set(search.predict(X)) == set("abc")
    model = learning.LogisticRegression().fit(X, y)
    assert model.score(X, y) > 0.95
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[X.columns[::-1]])
    assert not hasattr(model.fit(X.to_numpy(float), y), "feature_names_in_")


@pytest.mark.parametrize("name", NAMES)
def test_any_layout_gives_the_same_model_and_is_left_alone(problem, name):
    X, y = task(problem, name)
    X = np.round(X * 10)
    X.flags.writeable = y.flags.writeable = False
    expected = make(name).fit(X, y).coef_
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    for form in X.tolist(), X.astype(np.int8), X.astype(">f8"), np.asfortranarray(X), strided:
        model = make(name).fit(form, y.astype(y.dtype.newbyteorder()))
        assert_allclose(model.coef_, expected, atol=1e-12)
        assert model.score(form, y.tolist()) == pytest.approx(model.score(X, y))


@pytest.mark.parametrize("name", NAMES)
def test_bad_data_is_named_and_the_fit_is_kept(problem, name):
    X, y = task(problem, name)
    model = make(name).fit(X, y)
    before = pickle.dumps(model)
    holed = X.copy()
    holed[5, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN at index \(5, 2\)"):
        model.predict(holed)
    for data, goals, weights, message in [
        (holed, y, None, r"X has NaN at index \(5, 2\)"),
        (X, np.where(np.arange(90) == 3, np.nan, y), None, "y has NaN at index 3"),
        (np.ma.masked_invalid(holed), y, None, "masked"),
        (sparse.csr_matrix(holed), y, None, "sparse|NaN"),
        (X, y[1:], None, "90 rows"),
        (X, y, -np.ones(90), "negative"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.fit(data, goals, sample_weight=weights)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("name", NAMES)
def test_a_nan_is_found_in_large_data_and_under_a_zero_weight(problem, name):
    X, y = task(problem, name, 600_000)
    X[-2, 1] = np.nan
    for weights in None, np.isfinite(X[:, 1]):
        with pytest.raises(ValueError, match=r"NaN at index \(599998, 1\)"):
            make(name).fit(X, y, sample_weight=weights)


@pytest.mark.parametrize("name", NAMES)
def test_every_bad_parameter_is_named(problem, name):
    X, y = task(problem, name)
    needs = {"l1_ratio": {"penalty": "elasticnet"}, "validation_fraction": {"early_stopping": True}}
    for parameter in make(name).get_params():
        others = needs.get(parameter, {}) if name.startswith("SGD") else {}
        if (name, parameter) == ("Ridge", "random_state"):  # nothing in it is random
            continue
        for value in "nonsense", -3.5 if parameter == "n_jobs" else -3:
            with pytest.raises((ValueError, TypeError), match=parameter):
                make(name).set_params(**{parameter: value}, **others).fit(X, y)


def test_labels_are_checked():
    X, model = np.eye(3), learning.SGDClassifier()
    for y, message in [
        (["a", None, "b"], "index 1"),
        ([0, 1, 0.5], "continuous"),
        ([1] * 3, "2 classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, y)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, [0, 1, 1])
    with pytest.raises(ValueError, match="7 at index 2"):
        model.partial_fit(X, [0, 1, 7], classes=[0, 1])
    for y in [-5, 10**12, -5], [True, False, True], [2.0, 4.0, 3.0], np.uint8([255, 0, 0]):
        assert model.fit(X, y).predict(X).tolist() == list(y)


def test_sizes_that_cannot_fit_are_refused():
    with pytest.raises(ValueError, match="20,000"):
        learning.Ridge().fit(np.broadcast_to(1.0, (30_000, 30_000)), np.ones(30_000))
    for name in "SGDClassifier", "LogisticRegression", "LeastSquaresClassifier":
        with pytest.raises(ValueError, match="10,000 classes"):
            make(name).fit(np.ones((200_000, 1)), np.arange(200_000))


def test_metadata_routing_reaches_the_fit_and_the_score():
    X, y = load_iris(return_X_y=True)
    with sklearn.config_context(enable_metadata_routing=True):
        model = learning.LogisticRegression().set_fit_request(sample_weight=True)
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scaler, model.set_score_request(sample_weight=True))
        search = GridSearchCV(pipeline, {"logisticregression__C": [1e-6, 1]}, error_score="raise")
        search.fit(X, y, sample_weight=1 + y)
    assert search.best_params_ == {"logisticregression__C": 1}
    assert search.best_score_ > 0.9


@pytest.mark.filterwarnings("ignore:A column-vector y", "ignore:R.2 score is not well-defined")
@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "Lasso", "SGDRegressor"])
def test_one_column_of_targets_and_one_row_to_score(problem, name):
    X, y = task(problem, name)
    ours, theirs = make(name).fit(X, y[:, None]), getattr(linear_model, name)().fit(X, y[:, None])
    assert ours.predict(X).shape == theirs.predict(X).shape
    assert (ours.coef_.shape, ours.intercept_.shape) == (
        theirs.coef_.shape,
        theirs.intercept_.shape,
    )
    assert np.isnan(ours.score(X[:1], y[:1]))


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_swapped_columns_of_any_frame_are_refused(library):
    module = pytest.importorskip(library)
    frame = module.table if library == "pyarrow" else module.DataFrame
    a, b = [1.0, 2, 4], [0.0, 1, 0]
    model = learning.Ridge().fit(frame({"a": a, "b": b}), a)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame({"b": b, "a": a}))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_transformers_follow_the_configured_output(library):
    module = pytest.importorskip(library)
    with sklearn.config_context(transform_output=library):
        for model in learning.PCA(2), learning.LinearDiscriminantAnalysis():
            assert isinstance(model.fit_transform(*load_iris(return_X_y=True)), module.DataFrame)


@pytest.mark.parametrize("category", [fastinfer.ConvergenceWarning, exceptions.ConvergenceWarning])
def test_the_warning_is_ours_and_scikit_learns(category):
    with pytest.warns(category):
        learning.LogisticRegression(max_iter=1).fit(*load_iris(return_X_y=True))


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_stops_a_long_fit_and_leaves_no_model(python):
    script = """
import os, signal, threading
import numpy as np
from fastinfer.learning import SGDRegressor
X = np.random.default_rng(0).random((20_000, 100))
model = SGDRegressor(learning_rate="constant", max_iter=10**9, tol=None)
SGDRegressor(learning_rate="constant", max_iter=1, tol=None).fit(X, X[:, 0])
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    model.fit(X, X[:, 0])
except KeyboardInterrupt:
    print(hasattr(model, "coef_"))
"""
    assert python("-c", script).strip() == "False"


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda X: X[::-1].astype("f")])
@pytest.mark.parametrize("alpha", [1e-4, 10])
def test_a_long_prediction_finds_what_is_not_finite(problem, form, alpha):
    """With the larger penalty every coefficient is zero."""
    X, y, _ = problem(9001, 5, targets=2)
    model, X = learning.Lasso(alpha).fit(X, y), form(X)
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, atol=1e-12)
    for value, word in (np.nan, "NaN"), (np.inf, "infinity"):
        X[9000, 3] = value
        with pytest.raises(ValueError, match=rf"{word} at index \(9000, 3\)"):
            model.predict(X)


def test_two_classes_probabilities_keep_their_digits_far_out():
    model = learning.LogisticRegression().fit([[0], [1]], [0, 1])
    model.coef_, model.intercept_ = np.ones((1, 1)), np.zeros(1)
    expected = [[1, 0], [0.5, 0.5], [np.exp(-100), 1]]
    assert_allclose(model.predict_proba([[-1e4], [0], [100]]), expected, rtol=1e-14)

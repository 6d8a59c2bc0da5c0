import numpy as np
import pytest
from scipy import special
from sklearn import datasets, discriminant_analysis
from sklearn.utils.estimator_checks import check_estimator

from fastinfer.learning import LinearDiscriminantAnalysis
from fastinfer.reference import learning as reference

Theirs = discriminant_analysis.LinearDiscriminantAnalysis
WINE = datasets.load_wine(return_X_y=True)


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit", "ignore:Skipping check")
def test_passes_check_estimator():
    results = check_estimator(LinearDiscriminantAnalysis(), on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
@pytest.mark.parametrize("shrinkage", [None, 0.3, "auto"])
def test_matches_scikit_learn(load, shrinkage):
    X, y = load(return_X_y=True)
    ours = LinearDiscriminantAnalysis(shrinkage=shrinkage, store_covariance=True).fit(X, y)
    theirs = Theirs(solver="eigen", shrinkage=shrinkage).fit(X, y)
    np.testing.assert_allclose(ours.covariance_, theirs.covariance_, rtol=1e-9)
    np.testing.assert_allclose(ours.means_, theirs.means_)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-8)


def test_matches_the_reference():
    X, y = WINE
    _, coef, intercept = reference.lda(X, y)
    expected = special.softmax(X @ coef.T + intercept, axis=1)
    ours = LinearDiscriminantAnalysis().fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), expected, atol=1e-8)


def test_the_projection_is_fishers():
    X, y = WINE
    ours, theirs = LinearDiscriminantAnalysis().fit(X, y), Theirs().fit(X, y)
    np.testing.assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)
    Z = ours.transform(X)
    ratios = Z / theirs.transform(X)
    np.testing.assert_allclose(ratios / ratios[0], 1)
    within = Z - ours.transform(ours.means_)[y]
    np.testing.assert_allclose(within.T @ within / len(X), np.eye(2), atol=1e-10)
    np.testing.assert_allclose(ours.set_params(n_components=1).fit_transform(X, y), Z[:, :1])


def test_priors_move_only_the_intercept():
    X, y = WINE
    plain = LinearDiscriminantAnalysis().fit(X, y)
    tilted = LinearDiscriminantAnalysis(priors=[0, 0.9, 0.1]).fit(X, y)
    expected = plain.predict_proba(X) / plain.priors_ * [0, 0.9, 0.1]
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(tilted.predict_proba(X), expected, atol=1e-10)


def test_units_offsets_and_redundant_columns_change_nothing():
    X, y = WINE
    expected = LinearDiscriminantAnalysis().fit(X, y).predict_proba(X)
    redundant = np.column_stack([X, X[:, 0] + X[:, 1], X[:, 2], np.full(len(X), 0.1)])
    for changed in X * np.logspace(-8, 8, 13), X + 1e6, redundant:
        found = LinearDiscriminantAnalysis().fit(changed, y).predict_proba(changed)
        np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mixing", [np.eye(2), [[0.1, 0], [0, 1e9]], [[1, 1], [1, -1]]])
def test_a_direction_that_is_constant_within_each_class_decides(dtype, mixing):
    X = (np.array([[3, 1], [3, 2], [3, 3], [8, 1], [8, 2], [8, 3]]) @ mixing).astype(dtype)
    y = [0, 0, 0, 1, 1, 1]
    model = LinearDiscriminantAnalysis().fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], y)
    assert np.ptp(model.transform(X)[:3]) < 1e-4 * np.ptp(model.transform(X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_decisive_column_leaves_the_other_classes_to_the_rest(dtype):
    X, y = WINE[0].astype(dtype), WINE[1]
    flagged = np.column_stack([X, y == 0])
    found = LinearDiscriminantAnalysis().fit(flagged, y).predict_proba(flagged)
    odds = LinearDiscriminantAnalysis().fit(X, y).predict_proba(X)[y > 0, 1:]
    np.testing.assert_allclose(found[:, 0], y == 0)
    np.testing.assert_allclose(found[y > 0, 1:], odds / odds.sum(axis=1, keepdims=True), atol=2e-3)


@pytest.mark.parametrize("shape", [(30, 400), (2100, 650)])
def test_many_columns(shape):
    rng = np.random.default_rng(0)
    y, means = np.arange(shape[0]) % 3, 0.4 * rng.standard_normal((3, shape[1]))
    X, fresh = rng.standard_normal((2, *shape)) + means[y]
    model = LinearDiscriminantAnalysis().fit(X, y)
    assert model.score(X, y) == 1
    assert model.score(fresh, y) >= max(0.95, Theirs().fit(X, y).score(fresh, y))
    stored = LinearDiscriminantAnalysis(store_covariance=True).fit(X, y)
    np.testing.assert_allclose(stored.coef_, model.coef_, atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"priors": [0.5, 0.5]},
        {"priors": [1, 1, 1]},
        {"n_components": 3},
        {"shrinkage": "yes"},
        {"solver": "qr"},
        {"tol": -1},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LinearDiscriminantAnalysis(**options).fit(*WINE)


@pytest.mark.parametrize("solver", ["svd", "lsqr", "eigen"])
def test_each_of_scikit_learns_solvers_is_taken(solver):
    ours, theirs = (kind(solver=solver, tol=1e-4) for kind in (LinearDiscriminantAnalysis, Theirs))
    found, expected = (model.fit(*WINE).predict_proba(WINE[0]) for model in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_tol_leaves_out_faint_directions():
    X, y = WINE
    X = np.column_stack([X, X[:, 0] + 1e-3 * np.random.default_rng(0).standard_normal(len(X))])
    found = LinearDiscriminantAnalysis(tol=0.01).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found, Theirs(tol=0.01).fit(X, y).predict_proba(X), atol=1e-8)


def test_a_variance_that_underflows_is_not_taken_for_a_constant():
    X, y = WINE
    with pytest.raises(ValueError, match="column 1 of X underflows"):
        LinearDiscriminantAnalysis().fit(X[:, :3] * [1, 1e-170, 1], y)


@pytest.mark.parametrize("rows", [40, 100])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 50), (np.float32, 1e3), (float, 1e11)])
def test_the_rounding_of_dependent_columns_is_no_feature(rows, dtype, offset):
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    causes = rng.standard_normal((300, 6)) + 2 * np.eye(6)[y]
    X = (causes @ rng.standard_normal((6, 60)) + offset).astype(dtype)
    found = LinearDiscriminantAnalysis().fit(X[:rows], y[:rows]).predict_proba(X)
    expected = Theirs().fit(causes[:rows], y[:rows]).predict_proba(causes)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_column_of_few_float32_steps_still_counts():
    y = np.arange(40) // 20
    X = np.float32(1e7) + (np.arange(40) % 3 + 2 * y)[:, None].astype(np.float32)
    found = LinearDiscriminantAnalysis().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found, Theirs().fit(X - 1e7, y).predict_proba(X - 1e7), atol=1e-5)

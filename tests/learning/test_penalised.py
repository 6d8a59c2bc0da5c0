"""Lasso and LogisticRegression reach the optimum, as its conditions and other solvers show."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, linear_model

from fastinfer import ConvergenceWarning
from fastinfer.learning import Lasso, LinearRegression, LogisticRegression
from fastinfer.learning._losses import Penalty
from fastinfer.learning._solvers import steps
from fastinfer.learning._solvers.active_set import minimise_l1
from fastinfer.reference import learning as reference


def assert_optimal(model, loss, X, Y, l1, l2, weights=None, tolerance=1e-6):
    """The gradient, in units of each column's spread, is balanced by the penalty."""
    W = np.atleast_2d(model.coef_)
    slopes = reference.loss_and_slope(loss, X @ W.T + model.intercept_, Y)[1]
    slopes *= (np.ones(len(X)) / len(X) if weights is None else weights / weights.sum())[:, None]
    gradient = slopes.T @ (X - X.mean(axis=0) * model.fit_intercept) + l2 * W
    left = np.where(W == 0, np.maximum(abs(gradient) - l1, 0), gradient + l1 * np.sign(W))
    assert abs(left / (X.std(axis=0) + 1e-3)).max() < tolerance
    assert abs(slopes.sum(axis=0) * model.fit_intercept).max() < tolerance


def test_the_l1_quadratic_is_solved_even_when_singular():
    rng = np.random.default_rng(0)
    for size in range(2, 60, 3):
        Z = rng.standard_normal((rng.integers(1, 2 * size), size)) + 5
        Z /= np.linalg.norm(Z, axis=0)
        hessian, cross = Z.T @ Z + 1e-14 * np.eye(size), Z.T @ rng.standard_normal(len(Z))
        start = rng.standard_normal(size)
        x = minimise_l1(hessian, np.full(size, 0.01), start, hessian @ start - cross)
        slope = hessian @ x - cross
        assert_allclose(slope[x != 0], -0.01 * np.sign(x[x != 0]), atol=1e-9)
        assert abs(slope).max() < 0.01 + 1e-8


@pytest.mark.parametrize("shape", [(200, 12), (30, 20), (40, 600)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_lasso_is_optimal_with_exact_zeros(problem, shape, fit_intercept):
    for unscaled, targets in (False, 1), (fit_intercept, 2):
        X, y, Y = problem(*shape, targets=targets, unscaled=unscaled)
        weights = np.random.default_rng(1).uniform(0, 2, len(X)) if targets > 1 else None
        model = Lasso(0.3, fit_intercept=fit_intercept).fit(X, y, weights)
        assert_optimal(model, "squared_error", X, Y, 0.3, 0, weights)
        assert 0 < np.count_nonzero(model.coef_) < model.coef_.size


def test_lasso_matches_other_solvers(problem):
    X, y, _ = problem(40_000, 30)
    ours, theirs = Lasso(0.1).fit(X, y), linear_model.Lasso(0.1, tol=1e-12).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
    assert_allclose(np.append(ours.coef_, ours.intercept_), np.append(*reference.lasso(X, y, 0.1)))
    assert_allclose(Lasso(0.1).fit(X.astype(np.float32), y).coef_, ours.coef_, atol=1e-5)
    assert_allclose(Lasso(0).fit(X, y).coef_, LinearRegression().fit(X, y).coef_)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(("rows", "columns", "classes"), [(300, 9, 2), (300, 9, 4), (30, 450, 2)])
def test_logistic_regression_is_optimal(problem, rows, columns, classes, l1_ratio):
    for fit_intercept in True, False:
        X, y, Y = problem(rows, columns, classes, unscaled=fit_intercept)
        weights = np.random.default_rng(1).integers(0, 4, rows).astype(float)
        model = LogisticRegression(C=0.3, l1_ratio=l1_ratio, fit_intercept=fit_intercept)
        penalty = Penalty.elastic(1 / (0.3 * weights.sum()), l1_ratio)
        assert_optimal(model.fit(X, y, weights), "log_loss", X, Y, *penalty, weights)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("classes", [2, 4])
def test_too_many_unknowns_for_a_hessian_still_converge(problem, monkeypatch, classes, l1_ratio):
    monkeypatch.setattr(steps, "MAX_UNKNOWNS", 0)
    X, y, Y = problem(500, 30, classes)
    model = LogisticRegression(C=0.1, l1_ratio=l1_ratio).fit(X, y)
    assert_optimal(model, "log_loss", X, Y, *Penalty.elastic(10 / 500, l1_ratio))
    assert (model.coef_ == 0).any() == (l1_ratio > 0)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_logistic_regression_matches_a_tight_scikit_learn_on_unscaled_data(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    ours = LogisticRegression(class_weight="balanced").fit(X, y)
    tight = {"solver": "newton-cholesky", "tol": 1e-12, "class_weight": "balanced"}
    theirs = linear_model.LogisticRegression(**tight).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-5)


def test_a_large_fit_finds_a_feature_that_few_rows_have(problem):
    X, y, _ = problem(120_000, 20, 2)
    X[:, 0] = 0
    X[[7, 5001, 90_001], 0], y[[7, 5001, 90_001]] = 1, [1, 1, 0]
    model = LogisticRegression().fit(X, y)
    fits = (model.coef_, model.intercept_), reference.logistic(X, y)
    assert_allclose(*(np.append(*fit) for fit in fits), atol=1e-3)
    ours, best = (reference.objective("log_loss", X, y[:, None], *f, l2=1 / len(X)) for f in fits)
    assert ours <= (1 + 1e-8) * best


def test_without_a_penalty_dependent_columns_share_a_coefficient(problem):
    X, y, _ = problem(200, 2, 2)
    a, b = LogisticRegression(C=np.inf).fit(X, y).coef_[0]
    model = LogisticRegression(C=np.inf).fit(X[:, [0, 0, 1]] * [1, 2, 1], y)
    assert_allclose(model.coef_[0], [a / 5, 2 * a / 5, b], rtol=1e-7)


def test_separable_classes_without_a_penalty_warn():
    with pytest.warns(ConvergenceWarning, match="separation"):
        model = LogisticRegression(C=np.inf).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    assert_allclose(model.predict_proba([[1], [2]]), np.eye(2), atol=1e-9)


def test_stopping_short_warns_and_a_warm_start_goes_on(problem):
    X, y, _ = problem(200, 5, 3)
    model = LogisticRegression(max_iter=1, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model.fit(X, y)
    model.set_params(max_iter=100).fit(X, y)
    assert model.fit(X, y).n_iter_ == [1]


def test_probabilities_do_not_underflow():
    model = LogisticRegression().fit([[0], [1], [2]], [0, 1, 2])
    model.coef_, model.intercept_ = np.zeros((3, 1)), np.array([-900.0, -800, -1000])
    assert_allclose(model.predict_proba([[0]]), [[0, 1, 0]], atol=1e-40)
    assert_allclose(model.predict_log_proba([[0]]), [[-100, 0, -200]])
    assert model.predict([[0]]) == [1]


def test_without_a_penalty_one_separable_class_does_not_stall_the_rest():
    X, y = datasets.load_iris(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="separation"):
        model = LogisticRegression(C=np.inf).fit(X, y)
    pair = reference.logistic(X[50:], y[50:] - 1, np.inf, 1e-10)[0]
    assert_allclose(model.coef_[2] - model.coef_[1], pair[0], rtol=1e-5)
    assert model.n_iter_ < 100

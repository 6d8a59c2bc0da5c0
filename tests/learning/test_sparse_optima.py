"""L1 penalties and bounds at the edge of float64: fits reach the optimum, and warn only if not."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

from fastinfer import ConvergenceWarning
from fastinfer.learning import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    SGDClassifier,
    SGDRegressor,
    polynomial_features,
)
from fastinfer.learning._linear_model import rounded_model
from fastinfer.learning._solvers.design import SparseDesign
from fastinfer.reference import learning as reference


def sparse_regressors(alpha, **options):
    return Lasso(alpha, **options), SGDRegressor(
        penalty="l1", alpha=alpha, random_state=0, **options
    )


@pytest.mark.parametrize("shape", [(7, 14), (20, 60), (12, 450)])
def test_a_faint_penalty_picks_the_exact_fit_of_least_l1_norm(problem, shape):
    for seed in range(3):
        X, y, _ = problem(*shape, seed=seed)
        Z = (X - X.mean(axis=0))[1:]
        costs, goal = np.ones(2 * shape[1]), (y - y.mean())[1:]
        least = optimize.linprog(costs, A_eq=np.hstack([Z, -Z]), b_eq=goal).fun
        for model in sparse_regressors(1e-7):
            assert_allclose(model.fit(X * 1e6, y * 1e3).predict(X * 1e6), y * 1e3, atol=1e-6)
            assert abs(model.coef_).sum() * 1e3 == pytest.approx(least, rel=2e-3)


def test_a_faint_penalty_on_separated_classes_is_minimised_too():
    X, y = np.array([[-1e6, 0, 1], [1e6, 1, 0]]), [0, 1]
    for alpha in 1e-6, 1e-9:  # the slope of the loss, 1e6 / (1 + exp(1e6 w)), equals alpha
        model = LogisticRegression(C=1 / (2 * alpha), l1_ratio=1).fit(X, y)
        assert_allclose(model.coef_[0], [np.log(1e6 / alpha - 1) / 1e6, 0, 0], rtol=1e-3)


def test_wide_data_that_rounding_keeps_from_its_exact_fit_warns(problem):
    X, y, _ = problem(5, 9)
    for model in sparse_regressors(1e-9, fit_intercept=False):
        with pytest.warns(ConvergenceWarning):
            model.fit(X + 1e10, y)


def test_powers_under_l1_warn_only_if_the_fit_is_short(data):
    table = np.genfromtxt(data / "regression" / "Filip.csv", delimiter=",", names=True)
    for alpha, optimum in (1e-2, 2.4024e-5), (1e-4, 1.8486e-5), (1e-7, 6.992e-6):  # interior points
        X, y = polynomial_features(table["x"], 10), table["y"]
        for model in sparse_regressors(alpha):
            fit = model.fit(X, y).coef_, model.intercept_
            found = reference.objective("squared_error", X, y[:, None], *fit, l1=alpha)
            assert found == pytest.approx(optimum, rel=2e-3)
    x = np.linspace(0, 1, 400)
    X, y = polynomial_features(x, 15), np.cos(15 * np.arccos(2 * x - 1))
    fit = (model := Lasso(1e-14).fit(X, y)).coef_, model.intercept_
    found = reference.objective("squared_error", X, y[:, None], *fit, l1=1e-14)
    assert found == pytest.approx(1.518425938e-3, rel=1e-5)  # solved with 80 digits


def test_an_overshoot_of_the_hinge_is_not_taken_for_its_optimum():
    for start in 0, 0.1, 0.2, 0.3:
        given = {"coef_init": [[0]], "intercept_init": [start], "sample_weight": [1e-5, 1]}
        model = SGDClassifier("hinge", penalty="l1").fit(np.zeros((2, 1)), [0, 1], **given)
        assert model.intercept_[0] == pytest.approx(1, abs=0.01)


def test_a_polynomial_through_every_point_ends_quietly():
    for seed in range(20):
        x, y = np.random.default_rng(seed).uniform(-1, 1, (2, 10))
        X = polynomial_features(x, 9)
        assert_allclose(
            SGDRegressor(penalty=None, random_state=0).fit(X, y).predict(X), y, atol=1e-4
        )


def test_huge_scores_do_not_excuse_rounding_those_near_the_boundary():
    X = np.linspace(0, 1, 101, dtype=np.float32)[:, None]
    coef = np.array([[1e9 + 1]])
    intercept = 1 - coef[0] * float(X[30, 0])
    assert rounded_model(X, None, coef, intercept, np.array([0.5]))[0].dtype == np.float64


def test_a_lucky_float32_sum_does_not_excuse_rounding_terms_that_cancel():
    X, coef = np.float32([[1, 1]]), np.array([[2.0**24, 1.0]])
    intercept = np.array([-(2.0**24) - 1])  # which rounds as the float32 sum does
    assert rounded_model(X, None, coef, intercept, np.zeros(2))[0].dtype == np.float64


def test_rows_of_no_weight_do_not_excuse_rounding_the_model(problem):
    X = (problem(200, 3)[0] + 1000).astype(np.float32)
    y, weights = X.astype(float) @ [1.1, 2.1, 3.1] - 6300, np.arange(200) >= 20
    model = LinearRegression().fit(X, np.where(weights, y, 1000), weights)
    assert_allclose(model.predict(X), y, atol=1e-6)


@pytest.mark.parametrize("model", [LinearRegression(positive=True), Lasso(0.01, positive=True)])
def test_a_positive_fit_meets_its_optimality_conditions(problem, model):
    X, y, _ = problem(60, 30)
    powers = polynomial_features(X[:, 0] ** 2, 12)
    tables = (
        X,
        X[:12],
        X[:, [0, 0, 1, 2, 2]],
        np.c_[X, 0 * y, X[:, 1] - X[:, 2]],
        powers,
        -y[:, None],
    )
    for table in tables:
        target = y[: len(table)]
        residual = model.fit(table, target).predict(table) - target
        gradient = residual @ table / len(table) + getattr(model, "alpha", 0)
        gradient /= np.maximum(table.std(axis=0), 1)
        assert model.coef_.min() >= 0
        assert gradient.min() > -1e-8
        assert_allclose(gradient[model.coef_ > 0], 0, atol=1e-8)


def test_a_proved_fit_does_not_chase_digits_that_rounding_hides():
    rng = np.random.default_rng(109)
    X = rng.standard_normal((60, 40)) * (rng.random((60, 40)) < 0.3)
    X[:, 0] += 2000  # a sparse column is not centred
    y, model = rng.choice([-1.0, 1], 60), SGDRegressor("epsilon_insensitive", random_state=0)
    expected = model.fit(X, y).predict(X)
    assert model.fit(sparse.csr_array(X), y).n_iter_ < 200
    assert_allclose(model.predict(X), expected, atol=1e-3)


def test_a_block_of_sparse_rows_costs_only_its_own_entries():
    """Otherwise the blocks of a tall matrix would together take quadratic time."""
    X = sparse.csr_array(np.ones((100_000, 4)))
    design = SparseDesign(X, np.arange(100_000), True)
    tracemalloc.start()
    block = design.block(slice(10), np.full(10, 2.0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.data.nbytes / 10
    assert_allclose(block.toarray(), np.full((10, 5), 2))

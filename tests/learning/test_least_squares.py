import json
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

from fastinfer.estimation import gaussian_map
from fastinfer.learning import LeastSquaresClassifier, LinearRegression, Ridge, polynomial_features
from fastinfer.learning._solvers.least_squares import LeastSquares
from fastinfer.reference import learning as reference

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]


@pytest.mark.parametrize("name", [*NIST, *(f"Wampler{k}" for k in range(1, 6))])
def test_nist_certified_digits(data, name):
    facts = json.loads((data / "regression/certified.json").read_text())[name]
    table = np.loadtxt(data / f"regression/{name}.csv", delimiter=",", skiprows=1)
    X = table[:, 1:] if name == "Longley" else polynomial_features(table[:, 1], facts["degree"])
    model = LinearRegression(fit_intercept=facts["intercept"]).fit(X, table[:, 0])
    found = np.append([model.intercept_] * facts["intercept"], model.coef_)
    assert_allclose(found, np.array(facts["estimate"], float), 1e-7 if name == "Filip" else 1e-13)


def sample(rows, columns, targets=(), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) + rng.uniform(-3, 3, columns)
    y = X @ rng.standard_normal((columns, *targets)) + rng.standard_normal((rows, *targets))
    return X, y, rng.uniform(0, 3, rows)


@pytest.mark.parametrize("shape", [(40, 5), (6, 30), (9, 9), (30_000, 37)])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [0, 3.0])
def test_matches_scikit_learn_on_easy_data(shape, fit_intercept, alpha):
    for targets, weighted, order in [((), False, "C"), ((2,), True, "C"), ((3,), False, "F")]:
        X, y, weights = sample(*shape, targets)
        X, weights = np.asarray(X, order=order), weights if weighted else None
        kind, options = (Ridge, {"alpha": alpha}) if alpha else (LinearRegression, {})
        ours, theirs = (
            make(fit_intercept=fit_intercept, **options).fit(X, y, weights)
            for make in (kind, getattr(linear_model, kind.__name__))
        )
        assert ours.coef_.shape == theirs.coef_.shape
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
        assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-8)
        assert ours.score(X, y, weights) == pytest.approx(theirs.score(X, y, weights))
        if not alpha:
            assert ours.rank_ == theirs.rank_
            assert_allclose(ours.singular_[: ours.rank_], theirs.singular_[: ours.rank_])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [21, 300_000])
def test_an_exact_polynomial_keeps_its_digits(dtype, rows):
    X = polynomial_features(np.arange(rows) % 21, 5).astype(dtype)
    model = LinearRegression().fit(X, 1 + X.sum(axis=1, dtype=float))
    assert model.coef_.dtype == dtype
    assert_allclose(np.append(model.coef_, model.intercept_), 1, rtol=1e-13)


def test_extended_correlations_match_exact_arithmetic():
    X, y, weights = sample(12, 19)
    problem = LeastSquares(X, y[:, None], weights, True)
    model = np.zeros(32)
    model[:19], model[19] = (part[0] for part in problem.solve(0))
    exact = np.vectorize(Fraction)
    residual = (exact(y) - exact(X) @ exact(model[:19]) - Fraction(model[19])) * exact(weights)
    expected = (residual @ (exact(X) - exact(problem.centre))).astype(float)
    assert_allclose(problem._residual_correlations(model, 0)[:19], expected, atol=1e-28, rtol=1e-12)


@pytest.mark.parametrize("units", [1e7, 1e15, 1e-15, 1e200, 1e-200])
def test_units_do_not_drop_a_direction(units):
    model = LinearRegression().fit([[0, 0], [units, 0], [0, 1], [units, 1]], [0, 1, 2, 3])
    assert_allclose(model.coef_, [1 / units, 2], rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [50, 200_000])
def test_dependent_columns_give_the_shortest_solution(dtype, rows):
    X, y, _ = sample(rows, 3)
    mixing = np.array([[1, 0, 0, 2, 0.1, 0], [0, 1, 0, 0, 0.7, 0], [0, 0, 1, 0, 0, 0]])
    wider = (X @ mixing + [0, 0, 0, 0, 100, 2024.1]).astype(dtype)
    model = LinearRegression().fit(wider, y)
    expected = np.linalg.pinv(mixing) @ reference.ridge(X, y)[0]
    assert model.rank_ == 3
    assert_allclose(model.coef_, expected, atol=1e4 * np.finfo(dtype).eps)
    assert abs(np.mean(model.predict(wider) - y)) < 1e-4


def test_a_column_in_tiny_units_stays_out_of_a_dependence():
    X, y, _ = sample(50, 2)
    a, b = reference.ridge(X, y)[0]
    model = LinearRegression().fit(X[:, [0, 0, 1]] * [1e7, 1e7, 1e-7], y)
    assert_allclose(model.coef_, [a / 2e7, a / 2e7, b * 1e7], rtol=1e-10)


def test_constant_data_gives_the_mean():
    model = LinearRegression().fit([[0.1], [0.1], [0.1]], [1, 2, 6])
    assert (model.coef_[0], model.rank_) == (0, 0)
    assert model.intercept_ == pytest.approx(3)


def test_the_residual_is_orthogonal_to_the_columns():
    for seed in range(20):
        X, y, _ = sample(30, 1 + seed, seed=seed)
        residual = y - LinearRegression().fit(X, y).predict(X)
        assert_allclose(np.append(residual @ X, residual.sum()), 0, atol=1e-10)


def test_ridge_is_the_map_estimate_and_takes_an_alpha_for_each_target():
    X, Y, _ = sample(30, 4, (2,))
    model = Ridge([0.5 / 2, 7], fit_intercept=False).fit(X, Y)
    assert_allclose(model.coef_[0], gaussian_map(X, Y[:, 0], noise_var=0.5, prior_var=2).mean)
    assert_allclose(model.coef_[1], Ridge(7, fit_intercept=False).fit(X, Y[:, 1]).coef_)


def test_wide_ridge_with_a_tiny_alpha_nears_the_shortest_solution():
    X, y, _ = sample(8, 40)
    assert_allclose(Ridge(1e-13).fit(X, y).coef_, LinearRegression().fit(X, y).coef_, atol=1e-9)


def test_high_orders_overfit_and_ridge_mends_it():
    x, fresh = np.linspace(0, 1, 10), np.linspace(0, 1, 200)
    y = np.sin(2 * np.pi * x) + 0.3 * np.random.default_rng(3).standard_normal(10)

    def errors(model, degree):
        model.fit(polynomial_features(x, degree), y)
        pairs = (x, y), (fresh, np.sin(2 * np.pi * fresh))
        return [np.mean((model.predict(polynomial_features(u, degree)) - v) ** 2) for u, v in pairs]

    training, test = np.transpose([errors(LinearRegression(), k) for k in range(1, 10)])
    assert (np.diff(training) < 0).all()
    assert test[-1] > 2 * test[2]
    assert errors(Ridge(1e-4), 9)[1] < test[-1] / 2


@pytest.mark.parametrize("classes", [2, 4])
def test_the_classifier_regresses_on_signs(classes):
    X, y, _ = sample(60, 3)
    labels = np.array(list("abcd"))[y.argsort().argsort() * classes // 60]
    ours = LeastSquaresClassifier().fit(X, labels)
    theirs = linear_model.RidgeClassifier(1e-12).fit(X, labels)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-10)
    assert (ours.predict(X) == theirs.predict(X)).all()


def test_a_score_of_zero_counts_as_positive():
    assert LeastSquaresClassifier().fit([[0], [2]], [-1, 1]).predict([[1]]) == [1]

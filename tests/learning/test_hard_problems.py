"""Default fits reach the optimum, or warn, where an estimate of the gap is easily fooled."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn import datasets, linear_model

from fastinfer import ConvergenceWarning, learning
from fastinfer.learning import (
    LinearRegression,
    LogisticRegression,
    Ridge,
    SGDClassifier,
    SGDRegressor,
    polynomial_features,
)
from fastinfer.reference import learning as reference


def value(model, X, Y, loss="squared_error", **penalty):
    return reference.objective(loss, X.astype(float), Y, model.coef_, model.intercept_, **penalty)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [20, 450])
def test_wide_data_with_a_negligible_penalty(dtype, columns):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = (rng.lognormal(0, 2, (9, columns)) + 100) * 10 ** rng.uniform(1, 6, columns)
        X, y = X.astype(dtype), rng.standard_normal(9)
        with mpmath.workdps(60):  # the optimum is l2 / 2 times y' (K + n l2)^-1 y, when centred
            centring = mpmath.eye(9) - mpmath.ones(9) / 9
            Z, goal = centring * mpmath.matrix(X.tolist()), centring * mpmath.matrix(y.tolist())
            best = float(5e-5 * (goal.T * mpmath.lu_solve(Z * Z.T + 9e-4 * mpmath.eye(9), goal))[0])
        resolution = (16 * np.finfo(dtype).eps) ** 2  # of a prediction
        for model in SGDRegressor(random_state=seed), Ridge(9e-4):
            assert value(model.fit(X, y), X, y[:, None], l2=1e-4) < 1.01 * best + resolution


@pytest.mark.parametrize("classes", [2, 3])
def test_wide_sparse_data_without_a_penalty_is_separated(classes):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((18, 24)) * (rng.random((18, 24)) < 0.1)
        y = (X @ rng.standard_normal((24, classes))).argmax(axis=1)
        X *= 10 ** rng.uniform(-3, 3, 24)
        with pytest.warns(ConvergenceWarning, match="separation"):
            assert LogisticRegression(C=np.inf).fit(X, y).score(X, y) == 1


def test_an_outlier_on_the_right_side_does_not_end_the_fit():
    """Until its loss has died away, its curvature hides the slope of all the other rows."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 2))
    y = (X @ [2, 1] + rng.logistic(size=300) > 0) * 1
    best = reference.logistic(X, y, 1e4 / 300)
    X[0], y[0] = (1e7, 0), 1
    optimum = reference.objective("log_loss", X, y[:, None], *best, l2=1e-4)
    for seed in range(3):
        model = SGDClassifier(random_state=seed).fit(X, y)
        assert value(model, X, y[:, None], "log_loss", l2=1e-4) < 1.01 * optimum


def test_the_hinge_is_sharpened_enough_on_separable_classes():
    for seed in range(6):
        X, signs = np.random.default_rng(seed).normal(0, 300, (6, 11)), np.array([1, -1] * 3)
        margins = signs[:, None] * np.column_stack([X, np.ones(6)])
        costs = np.tile([1] * 11 + [0], 2)
        best = 1e-4 * optimize.linprog(costs, -np.hstack([margins, -margins]), -np.ones(6)).fun
        model = SGDClassifier("hinge", penalty="l1", random_state=0).fit(X, signs)
        assert value(model, X, signs[:, None] > 0, "hinge", l1=1e-4) < 1.005 * best


def test_a_loss_at_the_level_of_rounding_is_no_cause_for_a_warning():
    for seed in range(12):
        X, y = np.random.default_rng(seed).normal(0, 1e3, (30, 300)), np.arange(30) % 2
        assert SGDClassifier("hinge", random_state=0).fit(X, y).score(X, y) == 1


def powers(seed, offset, degree, classes):
    """Return powers of a variable, an orthogonal basis of them, and goals in both forms."""
    rng = np.random.default_rng(seed)
    x = rng.random(400)
    basis = np.polynomial.legendre.legvander(2 * x - 1, degree)
    scores = basis @ rng.standard_normal((degree + 1, classes or 1))
    Y = scores + rng.gumbel(size=scores.shape)
    y = Y.argmax(axis=1) if classes else Y[:, 0]
    Y = np.eye(classes)[y][:, int(classes == 2) :] if classes else Y
    return polynomial_features(x + offset, degree), basis, y, Y


def unpenalised(classes):
    if classes:
        return SGDClassifier(penalty=None, random_state=0), LogisticRegression(C=np.inf)
    return (SGDRegressor(penalty=None, random_state=0),)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize(("offset", "degree"), [(0, 12), (0, 16), (1, 10), (10, 6), (2000, 3)])
def test_without_a_penalty_high_powers_fit_as_well_as_an_orthogonal_basis(offset, degree, classes):
    loss, peer = "squared_error", linear_model.LinearRegression()
    if classes:
        loss, peer = "log_loss", linear_model.LogisticRegression(C=np.inf, tol=1e-6, max_iter=9999)
    for seed in range(4):
        X, basis, y, Y = powers(seed, offset, degree, classes)
        best = value(peer.fit(basis, y), basis, Y, loss)
        for model in unpenalised(classes):
            assert value(model.fit(X, y), X, Y, loss) < 1.002 * best


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_powers_that_fade_into_their_rounding_warn(classes):
    X, _, y, _ = powers(0, 2000, 8, classes)
    sparse = LogisticRegression(l1_ratio=1) if classes else SGDRegressor(penalty="l1")
    for model in (*unpenalised(classes), sparse):
        with pytest.warns(ConvergenceWarning) as caught:
            model.fit(X, y)
        assert caught[0].filename == __file__
        assert model is sparse or "too nearly dependent" in str(caught[0].message)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_indicators_that_add_up_to_one_beside_a_timestamp_do_not_warn(problem, classes):
    X, y, Y = problem(300, 2, classes)
    loss = "log_loss" if classes else "squared_error"
    plain = np.column_stack([X[:, 0], np.eye(3)[np.arange(300) % 3]])
    X = plain + np.array([1.7e9, 0, 0, 0])
    for model in unpenalised(classes):
        best = value(model.fit(plain[:, :3], y), plain[:, :3], Y, loss)
        assert value(model.fit(X, y), X, Y, loss) == pytest.approx(best, rel=2e-3)


def test_a_softmax_without_an_intercept_or_a_penalty_ends_quietly(problem):
    for seed in range(10):
        X, y, Y = problem(40, 3, 6, seed=seed)
        y[:6], Y[:6] = range(6), np.eye(6)
        fits = (model.set_params(fit_intercept=False).fit(X * 1e5, y) for model in unpenalised(6))
        rough, exact = (value(model, X * 1e5, Y, "log_loss") for model in fits)
        assert rough == pytest.approx(exact, rel=2e-3)


def test_nearly_equal_columns_among_many_reach_the_optimum():
    rng = np.random.default_rng(0)
    a, b, noise = rng.standard_normal((3, 500))
    X, y = np.column_stack([a, a + 1e-6 * b, rng.standard_normal((500, 300))]), b + noise
    fits = SGDRegressor(penalty=None, random_state=0).fit(X, y), LinearRegression().fit(X, y)
    assert value(fits[0], X, y[:, None]) < 1.01 * value(fits[1], X, y[:, None])


def test_a_fit_that_stops_far_from_the_optimum_warns_its_caller(problem):
    with pytest.warns(ConvergenceWarning, match="stopped short") as caught:
        LogisticRegression(max_iter=1).fit(*problem(50, 3, 2)[:2])
    assert caught[0].filename == __file__


def test_few_steps_allowed_are_spent_on_a_full_hessian():
    X, y = datasets.load_digits(return_X_y=True)
    assert LogisticRegression(max_iter=100).fit(X, y).n_iter_ < 100


def test_a_model_leaves_float32_only_if_its_terms_cancel():
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((200, 3)) + 1000).astype(np.float32)
    y = X.astype(float) @ [1, 2, 3] - 6000
    for model in LinearRegression(), SGDRegressor(penalty=None):
        assert model.fit(X, y + rng.standard_normal(200)).coef_.dtype == np.float32
        assert model.fit(X - 1000, y).coef_.dtype == np.float32
        assert_allclose(model.fit(X, y).predict(X), y, atol=1e-6)


def test_columns_that_are_dependent_only_by_rounding_keep_the_fit():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.random(500)
        X = (polynomial_features(x, 14) + 10) * 10 ** rng.uniform(-3, 3, 14)
        y = np.sin(6 * x) + rng.standard_normal(500) / 100
        assert (
            LinearRegression().fit(X.astype(np.float32), y).score(X.astype(np.float32), y) > 0.999
        )


@pytest.mark.parametrize("penalty", ["l2", None])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_one_pass_over_correlated_chunks_nears_the_optimum(problem, classes, penalty):
    X, y, Y = problem(20_000, 10, classes, unscaled=True)
    X = np.column_stack([X, X[:, 0] + X[:, 1], np.full(len(X), 2024)])
    make = SGDClassifier if classes else SGDRegressor
    model, best = make(penalty=penalty, random_state=0), make(penalty=penalty).fit(X, y)
    for rows in np.split(np.arange(20_000), 40):
        model.partial_fit(X[rows], y[rows], **{"classes": range(classes)} if classes else {})
    ours, optimum = (value(m, X, Y, m.loss, l2=1e-4 * bool(penalty)) for m in (model, best))
    assert ours < 1.01 * optimum
    assert model.loss_curve_[-1] == pytest.approx(optimum, rel=0.2)
    score = model.score(X, y)
    for change in {"alpha": 2e-4}, {"penalty": "l1", "alpha": 1e-9}:
        model.set_params(**change).partial_fit(X[:500], y[:500])
        assert model.score(X, y) > score - (0.2 if "penalty" in change else 0.01)


@pytest.mark.parametrize("shape", [(60, 8), (12, 30)])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "Lasso"])
def test_positive_coefficients_match_scikit_learn(problem, name, fit_intercept, shape):
    X, y, _ = problem(*shape, targets=2)
    X, weights = X + 1, np.arange(len(X)) % 3
    options = {"positive": True, "fit_intercept": fit_intercept, "tol": 1e-13}
    options |= {} if name == "LinearRegression" else {"alpha": 0.05, "max_iter": 10**6}
    ours, theirs = (
        getattr(m, name)(**options).fit(X, y, weights) for m in (learning, linear_model)
    )
    assert ours.coef_.min() == 0
    assert_allclose(ours.predict(X)[weights > 0], theirs.predict(X)[weights > 0], atol=1e-5)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "Lasso", "LogisticRegression"])
def test_scikit_learns_parameters_are_taken(problem, name, capsys):
    options = getattr(linear_model, name)().get_params()
    options = {k: v for k, v in options.items() if k not in ("penalty", "intercept_scaling")}
    options = {k: v for k, v in options.items() if v != "deprecated"}
    if name == "LogisticRegression":
        options.pop("alpha", None)  # scikit-learn 1.10's second way to give C
    X, y, _ = problem(50, 3, 2)
    model = getattr(learning, name)
    assert_allclose(model(**options).fit(X, y).coef_, model().fit(X, y).coef_)
    SGDClassifier(verbose=1, n_jobs=-1).fit(X, y)
    assert "SGDClassifier" in capsys.readouterr().err


@pytest.mark.parametrize("C", [1e6, 1e8, 1e12])
def test_a_softmax_with_one_separated_class_is_proved(C):
    """Setosa costs next to nothing, so the loss is that of the other two classes alone."""
    X, y = datasets.load_iris(return_X_y=True)
    ours = LogisticRegression(C=C).fit(X, y)
    pair = linear_model.LogisticRegression(C=2 * C, solver="newton-cholesky", tol=1e-12)
    assert_allclose(ours.coef_[2] - ours.coef_[1], pair.fit(X[50:], y[50:]).coef_[0], rtol=1e-3)


@pytest.mark.parametrize("level", [0, 3])
def test_a_warm_start_drops_a_column_that_has_become_constant(problem, level):
    X, y, _ = problem(30, 20)
    model = learning.Lasso(1e-5, warm_start=True).fit(X, y)
    X[:, 0] = level
    assert_allclose(model.fit(X, y).coef_, learning.Lasso(1e-5).fit(X, y).coef_, atol=1e-6)

"""A fit ends within `tol` of the optimum or warns, as the ellipsoid method confirms."""

import itertools
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.base import clone

from fastinfer import ConvergenceWarning
from fastinfer._kernels.learning.losses import LOSSES
from fastinfer.learning import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    Ridge,
    SGDClassifier,
    SGDRegressor,
    polynomial_features,
)
from fastinfer.learning._losses import Penalty
from fastinfer.learning._samples import Samples
from fastinfer.learning._solvers import steps
from fastinfer.learning._solvers.iterative import Problem, descend
from fastinfer.reference import learning as reference

NAMES = [name for name in LOSSES if name != "perceptron"]  # whose optimum is zero weights
ORDINARY = ["plain", "units", "offsets", "outlier", "dependent"]
HARD = ["nearly dependent", "separated", "far offsets"]


def draw(loss, kind, seed, rows=40, columns=3):
    """Return a problem with a random penalty and options, and its targets for the twin."""
    rng = np.random.default_rng([seed, NAMES.index(loss), (ORDINARY + HARD).index(kind)])
    X = rng.standard_normal((rows, columns))
    classes = 3 if loss == "softmax" else 2 * LOSSES[loss].classifies
    scores = X @ rng.standard_normal((columns, classes or 1)) / columns**0.5
    scores += (kind != "separated") * rng.gumbel(size=scores.shape)
    y = scores.argmax(axis=1) if classes else scores[:, 0] * 10 ** rng.uniform(-1, 3)
    Y = np.eye(classes)[y][:, int(classes == 2) :] if classes else y[:, None]
    if kind == "units":
        X *= 10 ** rng.uniform(-3, 5, columns)
    elif "offsets" in kind:
        X += 10 ** rng.uniform(0, 3 if kind == "offsets" else 8, columns)
    elif kind == "outlier":
        X[0, 0] = 999999
    elif "dependent" in kind:
        X[:, 1] = X[:, 0] + X[:, 1] * 10 ** rng.uniform(-9, -3) * (kind != "dependent")
    alpha = 10 ** rng.uniform(-6, -1) * (rng.random() < 0.75)
    penalty = Penalty.elastic(alpha, rng.choice([0, 0.5, 1]))
    weights = rng.integers(0, 4, rows) * 1.0 if rng.random() < 0.5 else np.empty(0)
    positive = loss == "squared_error" and rng.random() < 0.3
    return Problem(Samples.of(X, y, weights), loss, penalty, rng.random() < 0.7, 0.3, positive), Y


def solve(problem, outputs, tol):
    start = np.zeros((outputs, problem.samples.X.shape[1])), np.zeros(outputs)
    estimates = descend(problem, *start, tol, tol, np.random.default_rng(0))
    return next(e for e in itertools.islice(estimates, 1000) if e.converged)


def value_and_subgradient(problem, Y, theta):
    (X, _, weights, _), (l1, l2), W = problem.samples, problem.penalty, theta[:, :-1]
    shares = (weights if len(weights) else np.ones(len(X))) / len(X)
    name = problem.loss.replace("softmax", "log_loss")
    losses, slopes = reference.loss_and_slope(name, X @ W.T + theta[:, -1], Y, problem.epsilon)
    slopes = slopes.T * shares
    gradient = np.column_stack([slopes @ X + l1 * np.sign(W) + l2 * W, slopes.sum(axis=1)])
    return losses @ shares + problem.penalty(W), gradient


def ellipsoid_minimum(problem, Y, theta):
    """Return the least objective that the ellipsoid method finds in a wide region about `theta`."""
    X = problem.samples.X
    Z = np.column_stack([X, np.full(len(X), problem.fit_intercept)])
    sizes = np.maximum(np.median(abs(Z), axis=0), 1e-9)
    _, singular, Vt = np.linalg.svd(Z / sizes, full_matrices=False)
    axes = Vt.T / sizes[:, None] / np.clip(singular, 1e-3 if singular[-1] < 1e-13 else 0, 1)
    axes[-1] *= problem.fit_intercept
    axes, n, least = np.kron(np.eye(len(theta)), axes) * 100 * abs(Y).max(), theta.size, np.inf
    best = theta
    for _ in range(50 * n * n):
        value, gradient = value_and_subgradient(problem, Y, theta)
        if problem.positive and theta[0, :-1].min() < 0:
            gradient = -np.eye(n)[theta[0, :-1].argmin()]
        else:
            least, best = (value, theta) if value < least else (least, best)
        cut = gradient.ravel() @ axes
        if (length := np.linalg.norm(cut)) <= 1e-9 * value:
            break
        move = axes @ cut / length
        theta = theta - move.reshape(theta.shape) / (n + 1)
        axes = (axes - (1 - ((n - 1) / (n + 1)) ** 0.5) * np.outer(move, cut / length)) * (
            n / (n * n - 1) ** 0.5
        )
    return value_and_subgradient(problem, Y, best.astype(np.longdouble))[0]  # not lucky rounding


def check(loss, kind, seed):
    problem, Y = draw(loss, kind, seed, columns=2 if loss == "softmax" else 3)
    tol = 1e-3 if seed % 2 else 1e-6
    found = solve(problem, Y.shape[1], tol)
    if found.warning:
        assert kind in HARD
        return
    theta = np.column_stack([found.coef, found.intercept])
    value = value_and_subgradient(problem, Y, theta)[0]
    assert found.objective == pytest.approx(value, rel=tol, abs=1e-12)
    assert value <= (1 + tol) * ellipsoid_minimum(problem, Y, theta) + 1e-12


@pytest.mark.parametrize("kind", ORDINARY + HARD)
@pytest.mark.parametrize("loss", NAMES)
def test_a_fit_is_within_tol_and_only_a_hard_one_may_warn_instead(loss, kind):
    check(loss, kind, 0)
    check(loss, kind, 1)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "softmax", "hinge"])
@pytest.mark.parametrize("unknowns", [0, steps.MAX_UNKNOWNS], ids=["iterated", "factored"])
def test_sparse_rows_reach_the_optimum_of_dense_ones(monkeypatch, loss, unknowns):
    for seed in range(6):
        problem, Y = draw(loss, "plain", seed, 150, 12)
        X = problem.samples.X
        X *= np.random.default_rng(seed).random(X.shape) < 0.4
        X[:, 3] = X[7] = 0
        tol = 1e-3 if loss == "hinge" else 1e-10
        dense = solve(problem, Y.shape[1], tol)
        with monkeypatch.context() as patch:
            patch.setattr(steps, "MAX_UNKNOWNS", unknowns)
            samples = problem.samples._replace(X=sparse.csr_array(X))
            found = solve(problem._replace(samples=samples), Y.shape[1], tol)
        assert dense.warning == found.warning == ""
        assert found.objective == pytest.approx(dense.objective, rel=tol)
        assert not found.coef[:, 3].any()


@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        Ridge(0),
        Ridge(positive=True),
        Lasso(0.02),
        Lasso(0.02, positive=True),
        LogisticRegression(),
        LogisticRegression(l1_ratio=0.5),
        LogisticRegression(C=np.inf),
    ],
    ids=repr,
)
def test_estimators_give_one_model_from_dense_and_sparse_input(problem, model):
    X, y, _ = problem(300, 6, 3 * isinstance(model, LogisticRegression), targets=2)
    X = np.column_stack([X * (X > 0), np.eye(3)[np.arange(300) % 3]])  # which add up to 1
    weights = np.arange(300) % 4
    dense, found = (clone(model).fit(form(X), y, weights) for form in (np.array, sparse.coo_array))
    assert_allclose(found.predict(sparse.csc_matrix(X)), dense.predict(X), atol=1e-7)
    if not isinstance(model, Lasso):  # whose optimum is not unique here
        assert_allclose(found.coef_, dense.coef_, atol=1e-6)


def test_memory_follows_the_entries():
    rng = np.random.default_rng(0)
    columns = rng.zipf(1.3, 30_000) * 2654435761 % 2**20
    X = sparse.csr_array((np.ones(30_000), columns, np.arange(0, 30_001, 10)), (3000, 2**20))
    y = X @ rng.standard_normal(2**20) > 0
    for model in LogisticRegression(), Ridge(), Lasso(1e-3):
        model.fit(X, y)  # which may compile
        tracemalloc.start()
        assert model.fit(X, y).score(X, y) > 0.3
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10 * model.coef_.nbytes


@pytest.mark.parametrize("cell", [999999, 1e20])
def test_one_wild_cell_does_not_stop_sgd_in_silence(cell):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((50, 3))
        y = X @ [2, 1, 0] + rng.logistic(size=50) > 0
        X[0, seed % 3] = cell
        best = LogisticRegression(C=1e4 / 50).fit(X.clip(max=1e9), y)  # a bound on the optimum
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = SGDClassifier(random_state=seed).fit(X, y)
        ours, bound = (
            reference.objective("log_loss", X, y[:, None], m.coef_, m.intercept_, l2=1e-4)
            for m in (model, best)
        )
        assert cell > 1e15 if caught else ours <= 1.001 * bound


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("rows", [60, 20_000])
def test_quasi_separation_is_named_and_an_overlap_of_one_row_is_not(problem, rows, classes):
    X, y, _ = problem(rows, 3, classes)
    X[:, 0] = np.arange(rows) < rows // 10
    y[: rows // 10] = 1
    for model in LogisticRegression(C=np.inf), SGDClassifier(penalty=None, random_state=0):
        with pytest.warns(ConvergenceWarning, match="separation"):
            model.fit(X, y)
        model.fit(X, np.append(np.arange(classes), y[classes:]))


def test_nearly_separable_powers_reach_the_optimum_or_warn():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, 300)
        y = np.sin(4 * x) + 0.05 * rng.standard_normal(300) > 0
        tables = polynomial_features(x + 1, 8), np.polynomial.legendre.legvander(x, 8)[:, 1:]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fits = SGDClassifier(penalty=None, random_state=0), LogisticRegression(C=np.inf)
            ours, best = (
                reference.objective("log_loss", X, y[:, None], m.fit(X, y).coef_, m.intercept_)
                for m, X in zip(fits, tables, strict=True)
            )
        assert caught or ours <= 1.001 * best


@pytest.mark.parametrize(("alpha", "offset"), [(1e-8, 1e6), (1e-8, 0), (1e-15, 0)])
def test_a_faint_lasso_on_wide_data_reaches_the_optimum_or_warns(problem, alpha, offset):
    X, y, _ = problem(20, 100)
    X += offset
    least = optimize.linprog(np.ones(200), A_eq=np.hstack([X, -X]), b_eq=y).fun  # the exact fit's
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        coef = Lasso(alpha, fit_intercept=False).fit(X, y).coef_
    assert (caught and (offset or alpha < 1e-12)) or abs(coef).sum() == pytest.approx(least, 1e-4)


def test_many_positive_coefficients_match_nnls(problem):
    X, y, _ = problem(700, 510)
    model = LinearRegression(positive=True, fit_intercept=False).fit(X, y)
    assert_allclose(model.coef_, optimize.nnls(X, y)[0], atol=1e-6)
    assert model.rank_ == 510


def test_a_hinge_with_no_penalty_proves_a_fit_with_a_pure_category(problem):
    X, y, _ = problem(200, 3, 2)
    X[:, 0], y[:8] = np.arange(200) < 8, 1
    model = SGDClassifier("hinge", penalty=None, random_state=0).fit(X, y)
    assert (model.decision_function(X[:8]) >= 1).all()


@pytest.mark.parametrize("spread", [0, 1e-100, 1e100])
def test_targets_of_any_size_and_constant_ones_end_quietly(problem, spread):
    X, y, _ = problem(12, 4)
    y = y * spread if spread else np.full(12, 3.3)
    for model in Ridge(), Lasso(0.1 * (spread or 1)):
        found, dense = (model.fit(form(X), y).predict(X) for form in (sparse.csr_array, np.array))
        assert_allclose(found, dense, rtol=1e-6)


def test_a_large_positive_fit_hears_ctrl_c(stops_on_ctrl_c):
    X = np.random.default_rng(0).random((3000, 3000))
    stops_on_ctrl_c(lambda: LinearRegression(positive=True).fit(X, X.sum(axis=1)))


@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize("loss", [name for name in NAMES if LOSSES[name].ramp])
def test_the_smoothed_steps_on_tall_data_end_within_tol(loss, kind):
    for seed in range(2):
        problem, _ = draw(loss, kind, seed, rows=1000)
        quick, sure = (solve(problem, 1, tol) for tol in (1e-3, 1e-7))  # the second takes none
        assert quick.warning == ""
        assert quick.objective <= 1.001 * sure.objective


def test_the_allowance_for_rounding_proves_no_lasso_on_powers_that_fade_into_it():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 300)
    X, y = polynomial_features(x + 2000, 8), np.sin(5 * x) + rng.standard_normal(300)
    for seed in range(6):
        with pytest.warns(ConvergenceWarning):
            SGDRegressor(penalty="l1", random_state=seed).fit(X, y)


def counts(rows, columns, density, seed):
    """Return sparse counts, and noisy scores of both signs."""
    rng = np.random.default_rng(seed)
    X = np.ceil(rng.lognormal(size=(rows, columns))) * (rng.random((rows, columns)) < density)
    scores = X @ rng.standard_normal(columns) + rng.logistic(size=rows)
    return X, scores - np.median(scores)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("rows", "unknowns"), [(12, steps.MAX_UNKNOWNS), (60, 0)])
def test_a_wide_hinge_under_l1_matches_a_linear_program(monkeypatch, rows, unknowns, fit_intercept):
    """With nothing to be factored it takes ADMM, and otherwise several working sets a step."""
    monkeypatch.setattr(steps, "MAX_UNKNOWNS", unknowns)
    for seed in range(3):
        X, scores = counts(rows, 140, 0.2, seed)
        signs, alpha = np.where(scores > 0, 1, -1), 1e-3 * rows
        A, balance = X.T * signs / alpha, signs[None] * fit_intercept
        dual = optimize.linprog(
            -np.ones(rows), np.vstack([A, -A]), [rows] * 280, balance, 0, (0, 1)
        )
        model = SGDClassifier("hinge", penalty="l1", alpha=alpha, fit_intercept=fit_intercept)
        fit = model.set_params(random_state=0).fit(sparse.csr_array(X), signs).coef_
        ours = reference.objective("hinge", X, signs[:, None] > 0, fit, model.intercept_, l1=alpha)
        assert ours == pytest.approx(-dual.fun / rows, rel=1e-3)


def test_positive_coefficients_of_rare_columns_match_nnls_without_a_warning():
    for seed in range(20):
        X, y = counts(30, 60, 0.03, seed)
        model = LinearRegression(positive=True, fit_intercept=False).fit(X, y)
        assert np.linalg.norm(model.predict(X) - y) == pytest.approx(optimize.nnls(X, y)[1])


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_iterated_steps_leave_float32_when_the_units_do(problem, monkeypatch, unit):
    monkeypatch.setattr(steps, "MAX_UNKNOWNS", 0)
    X, y, _ = problem(60, 40, 2)
    for make in (lambda u: LogisticRegression(C=u**-2)), (lambda u: Lasso(0.02 * u)):
        assert_allclose(
            make(unit).fit(X * unit, y).coef_ * unit, make(1).fit(X, y).coef_, atol=1e-6
        )


@pytest.mark.parametrize("model", [Lasso(1e-3, max_iter=1), Ridge(max_iter=1, tol=0)], ids=repr)
def test_a_sparse_fit_that_stops_short_warns_its_caller(model):
    X, y = counts(200, 900, 0.05, 0)
    with pytest.warns(ConvergenceWarning, match="max_iter=1") as caught:
        model.fit(sparse.csr_array(X), y)
    assert caught[0].filename == __file__

"""The float32 shortcuts for many columns lose no digit, and long factorisations hear Ctrl-C."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastinfer.learning import Lasso, LinearRegression, LogisticRegression, Ridge
from fastinfer.learning._losses import Penalty
from fastinfer.learning._samples import Samples
from fastinfer.learning._solvers.float32 import Float32Objective
from fastinfer.learning._solvers.lbfgs import LBFGSMemory
from fastinfer.learning._solvers.objective import Objective
from fastinfer.reference import learning as reference


@pytest.mark.parametrize(("loss", "classes"), [("squared_error", 0), ("softmax", 3)])
def test_a_float32_pass_matches_an_exact_one_in_any_units(problem, loss, classes):
    rng = np.random.default_rng(0)
    for rows, columns, unit in (1, 1, 1), (21, 15, 1e60), (40, 37, 1e-60):
        X, y, Y = problem(rows, columns, classes, targets=2)
        scale = 1 if classes else unit
        samples = Samples.of((X + 1e4) * unit, y * scale, rng.uniform(0, 2, rows))
        exact = Objective.of(samples, loss, Penalty(), True, samples.moments())
        coarse = Float32Objective(exact, Y.shape[1])
        for _ in range(3):
            theta = rng.standard_normal((Y.shape[1], columns + 1)) * scale
            theta[:, :-1] /= unit
            ours, theirs = coarse(theta), exact(theta)
            assert ours.value == pytest.approx(theirs.value, rel=1e-5, abs=0)
            assert_allclose(ours.gradient, theirs.gradient, atol=1e-5 * abs(theirs.gradient).max())
            assert_allclose(ours.importance, theirs.importance, rtol=1e-3)


@pytest.mark.parametrize("unscaled", [False, True])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_float32_passes_end_at_the_optimum(problem, classes, unscaled):
    X, y, Y = problem(403, 210, classes, unscaled=unscaled)
    model = LogisticRegression(C=0.1, tol=1e-7) if classes else Lasso(0.1, tol=1e-7)
    coef = np.atleast_2d(model.fit(X, y).coef_)
    loss = "log_loss" if classes else "squared_error"
    slopes = reference.loss_and_slope(loss, X @ coef.T + model.intercept_, Y)[1]
    gradient = slopes.T @ (X - X.mean(axis=0)) / len(X)
    if classes:
        violation = gradient + coef / (0.1 * len(X))
    else:
        violation = gradient + np.where(coef, 0.1 * np.sign(coef), -gradient.clip(-0.1, 0.1))
    assert_allclose(violation / X.std(axis=0), 0, atol=1e-6)


def test_a_faint_l1_penalty_is_not_drowned_by_rounding(problem):
    X, y, _ = problem(30, 2200)
    faint, strong = (Lasso(alpha).fit(X, y).coef_ for alpha in (1e-9, 1e-4))
    assert abs(faint).sum() == pytest.approx(abs(strong).sum(), rel=1e-3)


def test_the_secants_are_the_updates_of_bfgs():
    rng = np.random.default_rng(0)
    root, moves = rng.standard_normal((40, 22)), rng.standard_normal((25, 22))
    secants, inverse = LBFGSMemory(22), np.eye(22)
    for k, move in enumerate(moves):
        change = root.T @ root @ move
        secants.add(move, change)
        if k >= 5:  # the others are forgotten
            turn = np.eye(22) - np.outer(move, change) / (move @ change)
            inverse = turn @ inverse @ turn.T + np.outer(move, move) / (move @ change)
    found = secants.solve(root[0].reshape(2, 11), np.copy, False)
    assert_allclose(found.ravel(), inverse @ root[0], atol=1e-12)


@pytest.mark.parametrize("shape", [(3400, 301), (201, 500)])
@pytest.mark.parametrize(("shared", "unit"), [(0, 1), (3, 1), (300, 1), (0, 1e30), (0, 1e-30)])
def test_ridge_keeps_its_digits(problem, shape, shared, unit):
    X, y, _ = problem(*shape)
    X += shared * X[:, :1] + 50
    U, s, Vt = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    expected = (y - y.mean()) @ U * (s / (s * s + 2)) @ Vt
    found = Ridge(2 * unit**2).fit(X * unit, y).coef_ * unit
    assert_allclose(found, expected, atol=1e-13 * (1 + shared) * abs(expected).max(), rtol=0)


def test_a_long_factorisation_hears_ctrl_c(stops_on_ctrl_c):
    X = np.random.default_rng(0).random((3000, 3000))
    stops_on_ctrl_c(lambda: LinearRegression().fit(X, X[0]))

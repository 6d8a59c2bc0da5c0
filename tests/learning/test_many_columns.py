"""The shortcuts for many columns lose no digit, and long factorisations hear Ctrl-C."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastinfer.learning import Lasso, LinearRegression, LogisticRegression, Ridge
from fastinfer.reference import learning as reference


@pytest.mark.parametrize("unscaled", [False, True])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_many_columns_end_at_the_optimum(problem, classes, unscaled):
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

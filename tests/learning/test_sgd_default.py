"""With default settings, SGD reaches its optimum on data as it comes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn import datasets

from fastinfer import plot
from fastinfer.learning import (
    Lasso,
    LogisticRegression,
    Ridge,
    SGDClassifier,
    SGDRegressor,
    polynomial_features,
    split,
)
from fastinfer.reference import learning as reference


def excess(model, best, X, Y, **penalty):
    ours, optimum = (
        reference.objective(model.loss, X, Y, m.coef_, m.intercept_, **penalty)
        for m in (model, best)
    )
    assert model.loss_curve_[-1] == pytest.approx(ours, rel=1e-3)
    return ours / optimum - 1


def regressions():
    rng = np.random.default_rng(0)
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    x, tails = rng.uniform(0, 10, 300), rng.lognormal(0, 3, (5000, 4))
    rare = np.column_stack([rng.standard_normal(400_000), np.arange(400_000) == 77])
    return {
        "three points": (np.array([[100.0], [200], [300]]), np.array([1.0, 2, 3])),
        "diabetes": (X, y),
        "a constant column": (np.column_stack([X, np.full(len(X), 2024)]), y),
        "single precision": (X.astype(np.float32), y),
        "vector targets": datasets.load_linnerud(return_X_y=True),
        "powers": (polynomial_features(x, 7), np.sin(x) + rng.standard_normal(300) / 10),
        "heavy tails": (tails, tails.sum(axis=1) + rng.standard_normal(5000)),
        "timestamps": (1.7e9 + x[:, None], 1e6 + x + rng.standard_normal(300)),
        "a rare feature": (rare, rare @ [1, 100] + rng.standard_normal(400_000) / 10),
        "wide": (rng.standard_normal((30, 500)) * 100, rng.standard_normal(30)),
    }


@pytest.mark.parametrize(("X", "y"), regressions().values(), ids=regressions())
def test_regression_ends_within_one_percent(X, y):
    best = Ridge(1e-4 * len(X)).fit(X, y)
    for seed, options in enumerate(
        [{}, {"shuffle": False}, {"batch_size": 32}, {"batch_size": None}]
    ):
        model = SGDRegressor(random_state=seed, **options).fit(X, y)
        assert excess(model, best, X, y.reshape(len(X), -1), l2=1e-4) < 0.01


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_nearly_separable_classes_reach_the_optimum(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    best = LogisticRegression(C=1e4 / len(X)).fit(X, y)
    model = SGDClassifier(random_state=0).fit(X, y)
    assert excess(model, best, X, np.eye(y.max() + 1)[y][:, -len(best.coef_) :], l2=1e-4) < 0.01
    assert model.score(X, y) > best.score(X, y) - 0.01
    for loss in "hinge", "perceptron":
        assert SGDClassifier(loss, random_state=0).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_l1_gives_the_zeros_of_the_optimum(problem, classes):
    X, y, Y = problem(2000, 15, classes)
    X = X * np.logspace(-2, 2, 15) + 100
    best = LogisticRegression(C=1 / 100, l1_ratio=1) if classes else Lasso(0.05)
    model = (SGDClassifier if classes else SGDRegressor)(penalty="l1", alpha=0.05, random_state=0)
    assert excess(model.fit(X, y), best.fit(X, y), X, Y, l1=0.05) < 0.01
    assert (best.coef_ == 0).sum() > 3
    assert not model.coef_[best.coef_ == 0].any()


def test_the_hinge_matches_a_linear_program(problem):
    X, y, Y = problem(300, 6, 2, unscaled=True)
    margins = (2 * Y - 1) * np.column_stack([X - X.mean(axis=0), np.ones(300)])
    costs = np.concatenate([[1e-3] * 6, [0], [1e-3] * 6, [0], np.full(300, 1 / 300)])
    best = optimize.linprog(costs, -np.hstack([margins, -margins, np.eye(300)]), -np.ones(300)).fun
    model = SGDClassifier("hinge", penalty="l1", alpha=1e-3, random_state=0).fit(X, y)
    assert reference.objective("hinge", X, Y, model.coef_, model.intercept_, l1=1e-3) < 1.01 * best
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("rate", ["auto", "invscaling"])
def test_weights_do_not_multiply_the_step(rate):
    x = np.array([-1.0, 1] * 5)
    model = SGDRegressor(learning_rate=rate, eta0=0.1, tol=1e-6, random_state=0)
    model.fit(x[:, None], 100 + x, sample_weight=np.full(10, 5000))
    assert_allclose([model.coef_[0], model.intercept_[0]], [1, 100], rtol=2e-3)


def test_sample_and_class_weights_enter_the_objective(problem):
    X, y, Y = problem(3000, 8, 3, unscaled=True)
    weights = np.random.default_rng(0).lognormal(0, 2, 3000)
    both = weights * np.array([1, 5, 1])[y]
    best = LogisticRegression(C=1e4 / both.sum()).fit(X, y, both)
    model = SGDClassifier(class_weight={1: 5}, random_state=0).fit(X, y, sample_weight=weights)
    assert excess(model, best, X, Y, l2=1e-4, weights=both) < 0.01


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_stream_of_unscaled_chunks_nears_the_optimum(problem, classes):
    X, y, Y = problem(20_000, 10, classes)
    X, y = X * np.logspace(0, 4, 10) + 1e5, y if classes else y + 1e6
    Y = Y if classes else y[:, None]
    model = (SGDClassifier if classes else SGDRegressor)(random_state=0)
    for rows in np.split(np.arange(20_000), 40):
        model.partial_fit(X[rows], y[rows], **{"classes": range(classes)} if classes else {})
    best = (LogisticRegression(C=0.5) if classes else Ridge(2)).fit(X, y)
    values = [reference.objective(model.loss, X, Y, m.coef_, m.intercept_) for m in (model, best)]
    assert values[0] < 1.01 * values[1]


def test_a_stream_follows_a_ramp_and_survives_a_column_that_wakes():
    t = np.arange(3000.0)
    noise = np.random.default_rng(0).standard_normal(3000)
    X = np.column_stack([t, noise * np.where(t < 1000, 1e-9, 1e3)])
    y = 2 * t + 1 + np.roll(noise, 7)
    assert SGDRegressor(shuffle=False, penalty=None).partial_fit(X, y).score(X, y) > 0.999


def test_partial_fit_and_warm_starts_go_on_from_a_fit(problem):
    X, y, _ = problem(2000, 8, unscaled=True)
    model = SGDRegressor(random_state=0, warm_start=True)
    score = model.fit(X, y).score(X, y)
    assert model.fit(X, y).n_iter_ == 1
    assert model.partial_fit(X[:100], y[:100]).score(X, y) > score - 0.01


@pytest.mark.parametrize("rate", ["auto", "constant"])
def test_early_stopping_keeps_the_best_model(problem, rate):
    X, y, _ = problem(120, 70)
    train, validation, _ = split(X, y, rng=0)
    model = SGDRegressor(learning_rate=rate, eta0=0.003, early_stopping=True, random_state=0)
    curve = model.fit(*train, validation=validation).validation_loss_curve_
    assert len(curve) == len(model.loss_curve_) == model.n_iter_ < 200
    assert min(curve) < curve[-1]
    assert np.mean((model.predict(validation[0]) - validation[1]) ** 2) / 2 == pytest.approx(
        min(curve)
    )


def test_held_out_rows_are_not_learned():
    model = SGDClassifier(early_stopping=True, validation_fraction=0.25, random_state=0)
    model.fit(np.eye(40), np.arange(40) % 2)
    assert np.count_nonzero(abs(model.coef_) > 1e-9) == 30
    assert model.validation_loss_curve_[0] > 0.5


def test_progress_goes_to_standard_error(problem, capsys):
    SGDRegressor(progress=True).fit(*problem(50, 2)[:2])
    output = capsys.readouterr()
    assert "SGDRegressor" in output.err
    assert not output.out


def test_the_plot_shows_both_curves(problem):
    X, y, _ = problem(200, 3)
    model = SGDRegressor(max_iter=6, tol=None).fit(X, y, validation=(X[:50], y[:50]))
    ax = plot.loss_curve(model, label="$a")
    assert [list(line.get_ydata()) for line in ax.lines] == [
        model.loss_curve_,
        model.validation_loss_curve_,
    ]
    assert len(model.loss_curve_) == 6
    assert ax.get_legend().get_texts()[0].get_text() == r"\$a, training"
    with pytest.raises(ValueError, match="fitted"):
        plot.loss_curve(SGDRegressor())

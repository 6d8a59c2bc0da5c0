import itertools

import numpy as np

from bench.registry import Match, Rival, case
from fastinfer import learning
from fastinfer.reference import learning as reference

EPOCHS, STEP, ALPHA = 3, 1e-4, 1e-4
TEXTBOOK = {"learning_rate": "constant", "eta0": STEP}
FEW_ROWS = 2000  # for the reference, which loops in Python


def _data(rows, features, dtype="float64", classes=0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, features), np.float32)
    scores = X @ rng.standard_normal((features, classes or 1), np.float32) / features**0.5
    if classes:
        return X.astype(dtype), (2 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return X.astype(dtype), (scores[:, 0] + rng.standard_normal(rows) / 2).astype(dtype)


def _goals(y, classes):
    return y[:, None] if not classes else np.eye(classes)[y][:, int(classes == 2) :]


def _model(estimator):
    return estimator.coef_, estimator.intercept_


def _scikit_learn(name, *arguments, **options):
    from sklearn import linear_model

    return getattr(linear_model, name)(*arguments, **options)


def _peer_fit(name, X, y, **options):
    estimator = _scikit_learn(name, **options)
    return Rival(lambda: _model(estimator.fit(X, y)))


def _shapes(*shapes, **choices):
    return [
        {"rows": rows, "features": features, **dict(zip(choices, values, strict=True))}
        for rows, features in shapes
        for values in itertools.product(*choices.values())
    ]


def _sgd_match(rows, features, dtype, classes):
    X, y = _data(rows, features, dtype, classes)
    name, loss = ("SGDClassifier", "log_loss") if classes else ("SGDRegressor", "squared_error")
    options = {"loss": loss, "max_iter": EPOCHS, "tol": None, "random_state": 0, **TEXTBOOK}
    few = X[:FEW_ROWS], y[:FEW_ROWS]
    unshuffled = getattr(learning, name)(**options | {"max_iter": 1, "shuffle": False}).fit(*few)

    def twin():
        return "twin", reference.sgd(loss, few[0], _goals(few[1], classes), STEP, l2=ALPHA)[0]

    def agree(ours, theirs):
        if isinstance(theirs[0], str):
            np.testing.assert_allclose(unshuffled.coef_.ravel(), theirs[1].ravel(), atol=1e-6)
        else:  # the shuffles differ, and so does one-against-rest from a softmax
            assert np.corrcoef(ours[0].ravel(), theirs[0].ravel())[0, 1] > 0.9

    return Match(
        rows * EPOCHS,
        lambda: _model(getattr(learning, name)(**options).fit(X, y)),
        Rival(twin, FEW_ROWS),
        {"scikit-learn": lambda: _peer_fit(name, X, y, **options)},
        agree,
        limit=("one sequential read", Rival(lambda: X @ X[0], rows)),
    )


SGD_SIZES = _shapes(
    (10_000, 10), (500_000, 10), (100_000, 100), (10_000, 1000), dtype=("float64", "float32")
)


@case("SGD, squared loss", unit="update", sizes=SGD_SIZES)
def sgd_squared(rows, features, dtype):
    """The whole `fit`: three shuffled epochs, a row a step, with a constant step and L2."""
    return _sgd_match(rows, features, dtype, 0)


@case("SGD, logistic loss", unit="update", sizes=SGD_SIZES)
def sgd_logistic(rows, features, dtype):
    """The whole `fit`: three shuffled epochs, a row a step, with a constant step and L2."""
    return _sgd_match(rows, features, dtype, 2)


@case("SGD, ten classes", unit="update", sizes=_shapes((10_000, 20), (50_000, 100)))
def sgd_softmax(rows, features):
    """One softmax, against scikit-learn's ten fits of one class against the rest."""
    return _sgd_match(rows, features, "float64", 10)


ONE_ROW = [
    {"estimator": "SGDRegressor", "features": 20},
    {"estimator": "SGDClassifier", "features": 100},
]


def _one_row_match(estimator, features, call):
    X, y = _data(100, features, classes=2 * (estimator == "SGDClassifier"))
    loss = "log_loss" if estimator == "SGDClassifier" else "squared_error"
    options = {"loss": loss, "max_iter": 1, "tol": None, "shuffle": False, **TEXTBOOK}
    row, goal = X[:1], y[:1]

    def ready(model):
        """Return the timed call. Timing trains the model, so it answers with a first result."""
        first = np.copy(call(model.fit(X, y), row, goal))
        return lambda: (call(model, row, goal), first)[1]

    peers = {"scikit-learn": lambda: Rival(ready(_scikit_learn(estimator, **options)))}
    return Match(1, ready(getattr(learning, estimator)(**options)), peers=peers)


@case("partial_fit on one row", unit="call", sizes=ONE_ROW)
def partial_fit_one_row(estimator, features):
    return _one_row_match(estimator, features, lambda model, X, y: model.partial_fit(X, y).coef_)


@case("predict on one row", unit="call", sizes=ONE_ROW)
def predict_one_row(estimator, features):
    return _one_row_match(estimator, features, lambda model, X, _: model.predict(X))


@case(
    "Default SGD to within 1% of the optimum",
    unit="row",
    sizes=_shapes((50_000, 20), (1_000_000, 20), loss=("squared_error", "log_loss")),
)
def sgd_default(rows, features, loss):
    """Against scikit-learn's quickest routes to the same objective: `Ridge`, or L-BFGS with a
    tolerance just tight enough; and one epoch of its SGD with a step chosen by hand. The data is
    standardised, which those two need and fastinfer does not."""
    classes = 2 * (loss == "log_loss")
    X, y = _data(rows, features, classes=classes)
    name, C = "SGDClassifier" if classes else "SGDRegressor", 1 / (ALPHA * rows)
    exact = (
        ("LogisticRegression", {"C": C, "tol": 1e-2}) if classes else ("Ridge", {"alpha": 1 / C})
    )
    tuned = {
        "learning_rate": "constant",
        "eta0": 1e-2 if classes else 2e-3,
        "average": True,
        "max_iter": 1,
        "tol": None,
    }

    def agree(ours, theirs):
        Y = _goals(y, classes)
        mine, other = (reference.objective(loss, X, Y, *m, l2=ALPHA) for m in (ours, theirs))
        assert abs(mine / other - 1) < 0.01

    return Match(
        rows,
        lambda: _model(getattr(learning, name)(random_state=0).fit(X, y)),
        Rival(
            lambda: reference.logistic(X, y, C, 0.1) if classes else reference.ridge(X, y, 1 / C)
        ),
        {
            f"scikit-learn {exact[0]}": lambda: _peer_fit(exact[0], X, y, **exact[1]),
            "scikit-learn SGD": lambda: _peer_fit(name, X, y, loss=loss, random_state=0, **tuned),
        },
        agree,
    )


EXACT_SIZES = _shapes((1000, 10), dtype=["float64"])
EXACT_SIZES += _shapes((200_000, 100), dtype=["float64", "float32"])
BROAD_SIZES = EXACT_SIZES + _shapes((5000, 1000), (500, 5000), dtype=["float64"])


def _exact_match(name, X, y, twin, atol, **options):
    def agree(ours, theirs):
        np.testing.assert_allclose(np.append(*ours), np.append(*theirs), atol=atol)

    wide = X.shape[1] > len(X)
    return Match(
        len(X),
        lambda: _model(getattr(learning, name)(**options).fit(X, y)),
        Rival(lambda: twin(X, y, **options)) if X.shape[1] < 1000 else None,  # or takes seconds
        {"scikit-learn": lambda: _peer_fit(name, X, y, **options)},
        agree,
        limit=("one Gram product", Rival(lambda: X @ X.T if wide else X.T @ X)),
    )


@case("LinearRegression", unit="row", sizes=EXACT_SIZES)
def linear_regression(rows, features, dtype):
    """The reference solves the normal equations, which lose every digit on hard problems."""
    return _exact_match("LinearRegression", *_data(rows, features, dtype), reference.ridge, 1e-4)


@case("Ridge", unit="row", sizes=BROAD_SIZES)
def ridge(rows, features, dtype):
    return _exact_match("Ridge", *_data(rows, features, dtype), reference.ridge, 1e-4, alpha=1.0)


@case("Lasso", unit="row", sizes=BROAD_SIZES)
def lasso(rows, features, dtype):
    """With many columns only those in use are multiplied, so a Gram product is no limit there."""
    return _exact_match("Lasso", *_data(rows, features, dtype), reference.lasso, 1e-3, alpha=0.01)


@case("LogisticRegression", unit="row", sizes=BROAD_SIZES)
def logistic_regression(rows, features, dtype):
    """Default settings, under which scikit-learn stops further from the optimum: with 5,000
    features its coefficients are still 4% off. With many columns neither forms a Gram product."""
    X, y = _data(rows, features, dtype, 2)
    return _exact_match("LogisticRegression", X, y, reference.logistic, 1e-2)

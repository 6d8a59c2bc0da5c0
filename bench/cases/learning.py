"""Linear models.

Fits are timed whole, on 10 to 5,000 features. The SGD rows take three shuffled epochs at a constant
step; default SGD runs to within 1% of the optimum, beside the quickest other route there. For
least squares NumPy solves the normal equations, which fail on hard problems.
"""

import numpy as np
from scipy import sparse
from sklearn import linear_model, model_selection, preprocessing

from bench.registry import Match, Rival, case
from fastinfer import learning
from fastinfer.reference import learning as reference

EPOCHS, STEP, ALPHA = 3, 1e-4, 1e-4
TEXTBOOK = {"learning_rate": "constant", "eta0": STEP, "tol": None}
FEW_ROWS = 2000  # for the reference, which loops in Python
FEATURES = 13


def _data(rows, features=FEATURES, dtype="float64", classes=0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, features), np.float32)
    scores = X @ rng.standard_normal((features, classes or 1), np.float32) / features**0.5
    if classes:
        return X.astype(dtype), (2 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return X.astype(dtype), (scores[:, 0] + rng.standard_normal(rows) / 2).astype(dtype)


def _goals(y, classes):
    return y[:, None] if not classes else np.eye(classes)[y][:, int(classes == 2) :]


def _fit(library, name, method="fit", **options):
    """Return a call that makes and fits an estimator, and gives its coefficients and intercept."""
    kind = getattr(library, name)

    def fit(*arrays):
        model = getattr(kind(**options), method)(*arrays)
        return model.coef_, model.intercept_

    return fit


def _same_model(atol):
    def agree(ours, theirs):
        np.testing.assert_allclose(np.append(*ours), np.append(*theirs), atol=atol)

    return agree


def _correlation(ours, theirs):
    return np.corrcoef(ours[0].ravel(), theirs[0].ravel())[0, 1]


def _beside_sklearn(name, arrays, agree, peer=None, **options):
    rivals = {"scikit-learn": _fit(linear_model, peer or name, **options)}
    return Match(_fit(learning, name, **options), arrays, rivals, agree)


SGD_SIZES = [
    (10_000, 10, "float64"),
    (500_000, 10, "float32"),
    (100_000, 100, "float64"),
    (100_000, 100, "float32"),
    (10_000, 1000, "float64"),
]


@case("SGD, squared loss", "update", sizes=SGD_SIZES, classes=0)
@case("SGD, logistic loss", "update", sizes=SGD_SIZES, headline=SGD_SIZES[2], classes=2)
@case("SGD, ten classes", "update", sizes=[(10_000, 20), (50_000, 100)], classes=10)
def sgd(rows, features, dtype="float64", *, classes):
    """A row a step, with L2. Ten classes are one softmax, against scikit-learn's ten fits of one
    class against the rest."""
    X, y = _data(rows, features, dtype, classes)
    name, loss = ("SGDClassifier", "log_loss") if classes else ("SGDRegressor", "squared_error")
    options = {"loss": loss, "max_iter": EPOCHS, "random_state": 0, **TEXTBOOK}
    few = X[:FEW_ROWS], y[:FEW_ROWS]
    unshuffled, _ = _fit(learning, name, **options | {"max_iter": 1, "shuffle": False})(*few)

    def twin(X, y):
        return reference.sgd(loss, X, _goals(y, classes), STEP, l2=ALPHA)[0]

    def agree(ours, theirs):
        if isinstance(theirs, tuple):  # the shuffles differ, and so do the rules for ten classes
            assert _correlation(ours, theirs) > 0.9
        else:
            np.testing.assert_allclose(unshuffled.ravel(), theirs.ravel(), atol=1e-6)

    return Match(
        _fit(learning, name, **options),
        [X, y],
        {"NumPy": Rival(twin, few, FEW_ROWS), "scikit-learn": _fit(linear_model, name, **options)},
        agree,
        items=rows * EPOCHS,
        limit=("one sequential read", Rival(lambda: X @ X[0], items=rows)),
    )


ONE_ROW = [("SGDRegressor", 20), ("SGDClassifier", 100)]


@case("One-row partial_fit", "call", sizes=ONE_ROW, method="partial_fit")
@case("One-row predict", "call", sizes=ONE_ROW, method="predict")
def one_row(estimator, features, method):
    X, y = _data(100, features, classes=2 if estimator == "SGDClassifier" else 0)
    loss = "log_loss" if estimator == "SGDClassifier" else "squared_error"

    def call(library):
        model = getattr(library, estimator)(loss=loss, max_iter=1, shuffle=False, **TEXTBOOK)
        model.fit(X, y)
        if method == "predict":
            return lambda X, y: model.predict(X)
        return lambda X, y: model.partial_fit(X, y).coef_

    return Match(call(learning), [X[:1], y[:1]], {"scikit-learn": call(linear_model)}, items=1)


@case(
    "Default SGD",
    "row",
    sizes=[(rows, 20, loss) for rows in (50_000, 10**6) for loss in ("squared_error", "log_loss")],
)
def sgd_default(rows, features, loss):
    """Against scikit-learn's quickest routes to within 1% of the same objective: `Ridge`, or L-BFGS
    with a tolerance just tight enough; and one epoch of its SGD with a step chosen by hand. The
    data is standardised, which those two need and fastinfer does not."""
    classes, C = 2 if loss == "log_loss" else 0, 1 / (ALPHA * rows)
    X, y = _data(rows, features, classes=classes)
    if classes:
        name, step = "SGDClassifier", 1e-2
        rivals = {
            "NumPy": lambda X, y: reference.logistic(X, y, C, 0.1),
            "scikit-learn L-BFGS": _fit(linear_model, "LogisticRegression", C=C, tol=1e-2),
        }
    else:
        name, step = "SGDRegressor", 2e-3
        rivals = {
            "NumPy": lambda X, y: reference.ridge(X, y, 1 / C),
            "scikit-learn Ridge": _fit(linear_model, "Ridge", alpha=1 / C),
        }
    tuned = TEXTBOOK | {"eta0": step, "average": True, "max_iter": 1, "random_state": 0}
    rivals["scikit-learn SGD"] = _fit(linear_model, name, loss=loss, **tuned)

    def agree(ours, theirs):
        Y = _goals(y, classes)
        mine, other = (reference.objective(loss, X, Y, *m, l2=ALPHA) for m in (ours, theirs))
        assert abs(mine / other - 1) < 0.01

    return Match(_fit(learning, name, random_state=0), [X, y], rivals, agree)


@case("SGDRegressor.fit", "row", survey=(101, 50_003), kind="fit")
@case("SGDRegressor.partial_fit", "row", survey=(101, 50_003), kind="partial_fit")
@case("SGDClassifier.fit, hinge", "row", survey=(201, 5003), kind="hinge")
def sgd_defaults(rows, kind):
    """scikit-learn takes other steps, so only the direction of the coefficients must agree."""

    def agree(ours, theirs):
        assert _correlation(ours, theirs) > 0.5

    if kind == "hinge":
        arrays = _data(rows, classes=2)
        return _beside_sklearn("SGDClassifier", arrays, agree, loss=kind, random_state=0)
    return _beside_sklearn("SGDRegressor", _data(rows), agree, method=kind, random_state=0)


TALL = [(1000, 10, "float64"), (200_000, 100, "float64"), (200_000, 100, "float32")]
BROAD = [*TALL, (5000, 1000, "float64"), (500, 5000, "float64")]
# Each estimator's reference, its options, and how far apart the coefficients may be.
EXACT = {
    "LinearRegression": (reference.ridge, {}, 1e-8),
    "Ridge": (reference.ridge, {"alpha": 1.0}, 1e-8),
    "Lasso": (reference.lasso, {"alpha": 0.01}, 1e-3),
    "LogisticRegression": (reference.logistic, {}, 1e-2),
}


@case("LinearRegression", "row", sizes=TALL, survey=(41, 50_003), name="LinearRegression")
@case("Ridge", "row", sizes=BROAD, name="Ridge")
@case("Lasso", "row", sizes=BROAD, survey=(41, 50_003), name="Lasso")
@case("LogisticRegression", "row", sizes=BROAD, survey=(41, 30_003), name="LogisticRegression")
def exact(rows, features=FEATURES, dtype="float64", *, name):
    """With many columns, Lasso and LogisticRegression form no Gram product, so it is no limit
    there. By default scikit-learn's logistic fit stops early, 4% off with 5,000 features, so it
    also runs with the loosest `tol` that gets as close."""
    twin, options, atol = EXACT[name]
    X, y = _data(rows, features, dtype, 2 if name == "LogisticRegression" else 0)
    rivals = {
        "NumPy": (lambda X, y: twin(X, y, **options)) if features < 1000 else None,  # or seconds
        "scikit-learn": _fit(linear_model, name, **options),
    }
    if name == "LogisticRegression" and features >= 1000:
        close = {"tol": 1e-6 if rows > features else 3e-8, "max_iter": 1000}
        rivals["scikit-learn, as close"] = _fit(linear_model, name, **close)
    agree = _same_model(max(atol, 1e-4) if dtype == "float32" else atol)
    gram = "one Gram product", Rival(lambda: X @ X.T if features > rows else X.T @ X)
    return Match(_fit(learning, name, **options), [X, y], rivals, agree, limit=gram)


def _hashed(rows, each=20, width=2**18):
    """Return one-hot fields whose values follow Zipf's law and are hashed, and noisy scores."""
    rng = np.random.default_rng(0)
    values = rng.zipf(1.15, (rows, each)) % 200_000 * each + np.arange(each)
    columns = (values * 2654435761 >> 7).ravel() % width
    X = sparse.csr_matrix(
        (np.ones(rows * each), columns, np.arange(rows + 1) * each), (rows, width)
    )
    X.sum_duplicates()
    return X, 0.6 * X @ rng.standard_normal(width) + rng.logistic(size=rows)


# Each estimator's options, and those with which scikit-learn's solvers get within 1e-7.
SPARSE = {
    "LogisticRegression": (
        {"C": 0.3},
        [{"solver": "liblinear", "dual": True, "tol": 1e-2}, {"solver": "newton-cg", "tol": 1e-6}],
    ),
    "Ridge": ({"alpha": 10.0}, [{"solver": "sparse_cg", "tol": 1e-5}]),
    "Lasso": ({"alpha": 2e-4}, [{"tol": 1e-5}]),
}


@case("Sparse LogisticRegression", "row", sizes=(3000, 100_000), name="LogisticRegression")
@case("Sparse Ridge", "row", sizes=(3000, 30_000), name="Ridge")
@case("Sparse Lasso", "row", sizes=(3000, 20_000), name="Lasso")
def sparse_exact(rows, name):
    """Hashed one-hot fields, 20 entries a row. There is no intercept, which liblinear penalises
    and which slows scikit-learn's Lasso greatly."""
    (X, y), (options, solvers) = _hashed(rows), SPARSE[name]
    loss, options = "squared_error", options | {"fit_intercept": False}
    penalty = (
        {"l1": options["alpha"]} if name == "Lasso" else {"l2": options.get("alpha", 0) / rows}
    )
    if name == "LogisticRegression":
        loss, y, penalty = "log_loss", y > 0, {"l2": 1 / (options["C"] * rows)}

    def call(library, **more):
        return lambda: _fit(library, name, **options, **more)(X, y)

    def agree(*models):
        values = (reference.objective(loss, X, y[:, None], *m, **penalty) for m in models)
        np.testing.assert_allclose(*values, rtol=1e-7)

    rivals = {
        f"scikit-learn {s.get('solver', '')}".strip(): call(linear_model, **s) for s in solvers
    }
    return Match(call(learning), [], rivals, agree)


@case("LinearRegression.fit, dependent columns", "row", survey=(41, 20_003))
def dependent(rows):
    X, y = _data(rows)
    arrays = np.column_stack([X, X[:, 0] + X[:, 1]]), y
    return _beside_sklearn("LinearRegression", arrays, _same_model(1e-8))


@case("LinearRegression.fit, positive", "row", survey=(41, 30_003))
def positive(rows):
    return _beside_sklearn("LinearRegression", _data(rows), _same_model(1e-8), positive=True)


@case("Ridge.fit, weighted", "row", survey=(41, 50_003))
def weighted_ridge(rows):
    return _beside_sklearn("Ridge", [*_data(rows), np.linspace(0.1, 2, rows)], _same_model(1e-8))


@case("Ridge.fit, 31 rows", "feature", survey=(41, 10_003))
def wide_ridge(features):
    return _beside_sklearn("Ridge", _data(31, features), _same_model(1e-8))


@case("LeastSquaresClassifier.fit", "row", survey=(41, 30_003))
def least_squares_classifier(rows):
    arrays, agree = _data(rows, classes=3), _same_model(1e-8)
    return _beside_sklearn("LeastSquaresClassifier", arrays, agree, "RidgeClassifier", alpha=1.0)


@case("Lasso.fit, 101 rows", "feature", survey=(61, 1501))
def wide_lasso(features):
    return _beside_sklearn("Lasso", _data(101, features), _same_model(1e-2), alpha=0.1)


@case("LogisticRegression.fit, five classes", "row", survey=(41, 10_003))
def softmax(rows):
    return _beside_sklearn("LogisticRegression", _data(rows, classes=5), _same_model(1e-2))


@case("LogisticRegression.fit, L1", "row", survey=(41, 20_003))
def logistic_l1(rows):
    def agree(ours, theirs):  # liblinear penalises the intercept too
        np.testing.assert_allclose(ours[0], theirs[0], atol=0.2)

    arrays = _data(rows, classes=2)
    return _beside_sklearn("LogisticRegression", arrays, agree, l1_ratio=1, solver="liblinear")


@case("Ridge.predict", "row", survey=(3, 100_003), method="predict", classes=0)
@case("Ridge.score", "row", survey=(3, 100_003), method="score", classes=0)
@case("LogisticRegression.predict", "row", survey=(3, 100_003), method="predict", classes=5)
@case(
    "LogisticRegression.predict_proba",
    "row",
    survey=(3, 100_003),
    method="predict_proba",
    classes=2,
)
def fitted(rows, method, classes):
    """scikit-learn's model is given the same coefficients."""
    name, data = "LogisticRegression" if classes else "Ridge", _data(200, classes=classes)
    ours, theirs = (getattr(library, name)().fit(*data) for library in (learning, linear_model))
    theirs.coef_, theirs.intercept_ = ours.coef_, ours.intercept_
    arrays = _data(rows)[: 2 if method == "score" else 1]
    return Match(getattr(ours, method), arrays, {"scikit-learn": getattr(theirs, method)})


@case("polynomial_features", "row", survey=(11, 50_003))
def polynomial(rows):
    rivals = {"scikit-learn": preprocessing.PolynomialFeatures(3, include_bias=False).fit_transform}
    return Match(lambda X: learning.polynomial_features(X, 3), _data(rows, 4)[:1], rivals)


@case("split", "row", survey=(20, 50_000))
def split(rows):
    halve = model_selection.train_test_split

    def twice(X, y):
        X, X_rest, y, y_rest = halve(X, y, train_size=rows * 7 // 10, random_state=0)
        rest = halve(X_rest, y_rest, test_size=0.5, random_state=0)
        return (X, y), rest[::2], rest[1::2]

    def agree(ours, theirs):
        assert [len(y) for _, y in ours] == [len(y) for _, y in theirs]

    rivals = {"scikit-learn": twice}
    return Match(lambda X, y: learning.split(X, y, rng=0), _data(rows), rivals, agree)

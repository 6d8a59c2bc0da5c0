import numpy as np

from bench.survey import Call, imported, surveyed
from fastinfer import learning

COLUMNS = 13


def _data(rows, classes=0, columns=COLUMNS):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    scores = X @ rng.standard_normal((columns, classes or 1)) / columns**0.5
    if classes:
        return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return X, scores[:, 0] + rng.standard_normal(rows) / 2


def _close(atol):
    return lambda ours, theirs: np.testing.assert_allclose(ours.ravel(), theirs.ravel(), atol=atol)


def _peer(name):
    return imported(f"sklearn.linear_model:{name}")()


def _fit(name, arrays, atol=1e-8, peer=None, **options):
    def fit(kind):
        return lambda *data: kind(**options).fit(*data).coef_

    peers = {"scikit-learn": lambda: fit(_peer(peer or name))}
    return Call(fit(getattr(learning, name)), arrays, peers=peers, agree=_close(atol))


@surveyed("LinearRegression.fit", tiny=41, large=50_003)
def linear(size):
    return _fit("LinearRegression", _data(size))


@surveyed("LinearRegression.fit, dependent columns", tiny=41, large=20_003)
def dependent(size):
    X, y = _data(size)
    return _fit("LinearRegression", [np.column_stack([X, X[:, 0] + X[:, 1]]), y])


@surveyed("LinearRegression.fit, positive", tiny=41, large=30_003)
def positive(size):
    return _fit("LinearRegression", _data(size), positive=True)


@surveyed("Ridge.fit, weighted", tiny=41, large=50_003)
def ridge_weighted(size):
    return _fit("Ridge", [*_data(size), np.linspace(0.1, 2, size)])


@surveyed("Ridge.fit, 31 rows", tiny=41, large=10_003, unit="column")
def ridge_wide(size):
    return _fit("Ridge", _data(31, columns=size))


@surveyed("LeastSquaresClassifier.fit", tiny=41, large=30_003)
def least_squares_classifier(size):
    return _fit("LeastSquaresClassifier", _data(size, 3), peer="RidgeClassifier", alpha=1.0)


@surveyed("Lasso.fit", tiny=41, large=50_003)
def lasso(size):
    return _fit("Lasso", _data(size), 1e-2, alpha=0.05)


@surveyed("Lasso.fit, 101 rows", tiny=61, large=1501, unit="column")
def lasso_wide(size):
    return _fit("Lasso", _data(101, columns=size), 1e-2, alpha=0.1)


@surveyed("LogisticRegression.fit", tiny=41, large=30_003)
def logistic(size):
    return _fit("LogisticRegression", _data(size, 2), 1e-2)


@surveyed("LogisticRegression.fit, five classes", tiny=41, large=10_003)
def softmax(size):
    return _fit("LogisticRegression", _data(size, 5), 1e-2)


@surveyed("LogisticRegression.fit, L1", tiny=41, large=20_003)
def logistic_l1(size):
    return _fit("LogisticRegression", _data(size, 2), 0.2, l1_ratio=1, solver="liblinear")


def _sgd(name, arrays, method, **options):
    """scikit-learn takes other steps, so only the direction of the coefficients must agree."""

    def call(kind):
        return lambda X, y: method(kind(random_state=0, **options), X, y).coef_.ravel()

    def agree(ours, theirs):
        assert np.corrcoef(ours, theirs)[0, 1] > 0.5

    peers = {"scikit-learn": lambda: call(_peer(name))}
    return Call(call(getattr(learning, name)), arrays, peers=peers, agree=agree)


@surveyed("SGDRegressor.fit", tiny=101, large=50_003)
def sgd_regressor(size):
    return _sgd("SGDRegressor", _data(size), lambda model, X, y: model.fit(X, y))


@surveyed("SGDClassifier.fit, hinge", tiny=201, large=5003)
def sgd_hinge(size):
    return _sgd("SGDClassifier", _data(size, 2), lambda model, X, y: model.fit(X, y), loss="hinge")


@surveyed("SGDRegressor.partial_fit", tiny=101, large=50_003)
def sgd_chunk(size):
    return _sgd("SGDRegressor", _data(size), lambda model, X, y: model.partial_fit(X, y))


def _method(name, method, classes, arrays):
    """Time a method of a fitted model; scikit-learn's is given the same coefficients."""
    ours = getattr(learning, name)().fit(*_data(200, classes))

    def theirs():
        model = _peer(name)().fit(*_data(200, classes))
        model.coef_, model.intercept_ = ours.coef_, ours.intercept_
        return getattr(model, method)

    return Call(getattr(ours, method), arrays, peers={"scikit-learn": theirs})


@surveyed("Ridge.predict", tiny=3, large=100_003)
def predict(size):
    return _method("Ridge", "predict", 0, _data(size)[:1])


@surveyed("Ridge.score", tiny=3, large=100_003)
def score(size):
    return _method("Ridge", "score", 0, _data(size))


@surveyed("LogisticRegression.predict", tiny=3, large=100_003)
def classify(size):
    return _method("LogisticRegression", "predict", 5, _data(size)[:1])


@surveyed("LogisticRegression.predict_proba", tiny=3, large=100_003)
def probabilities(size):
    return _method("LogisticRegression", "predict_proba", 2, _data(size)[:1])


@surveyed("polynomial_features", tiny=11, large=50_003)
def polynomial(size):
    def theirs():
        kind = imported("sklearn.preprocessing:PolynomialFeatures")()
        return kind(3, include_bias=False).fit_transform

    X = _data(size, columns=4)[0]
    return Call(lambda x: learning.polynomial_features(x, 3), [X], peers={"scikit-learn": theirs})


@surveyed("split", tiny=20, large=50_000)
def split(size):
    def theirs():
        halve = imported("sklearn.model_selection:train_test_split")()

        def twice(X, y):
            X, X_rest, y, y_rest = halve(X, y, train_size=size * 7 // 10, random_state=0)
            rest = halve(X_rest, y_rest, test_size=0.5, random_state=0)
            return (X, y), rest[::2], rest[1::2]

        return twice

    def agree(ours, theirs):
        assert [len(y) for _, y in ours] == [len(y) for _, y in theirs]

    peers = {"scikit-learn": theirs}
    return Call(lambda X, y: learning.split(X, y, rng=0), _data(size), peers=peers, agree=agree)

"""Record more estimators than `tests/stored/record.py` does. Run it under the release."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import fastinfer
from fastinfer import learning
from tests.stored.record import use

rng = np.random.default_rng(0)
X = rng.standard_normal((300, 4)) @ (np.eye(4) / 10 + 1) + 5  # correlated, so streams whiten
y = X @ [1, -2, 0, 1] + rng.standard_normal(300) / 10
labels, weights = np.digitize(y, [-0.2, 0.2]), rng.uniform(0, 2, 300)


def fits():
    wide, frame = rng.standard_normal((6, 20)), pd.DataFrame(X, columns=list("abcd"))
    yield "wide", learning.LinearRegression().fit(wide, y[:6]), ["singular_", ("predict", wide)]
    yield "positive", learning.LinearRegression(positive=True).fit(X, y), ["singular_", "coef_"]
    yield "frame", learning.Ridge().fit(frame, y), ["feature_names_in_", ("predict", X[:3])]
    pca = learning.PCA(2).fit(wide.astype(np.float32))
    yield "PCA", pca, [("inverse_transform", X[:3, :2]), ("score_samples", wide)]
    yield "PCA unused", learning.PCA(2), [("fit", X), "components_"]
    lda = learning.LinearDiscriminantAnalysis(shrinkage="auto").fit(X, labels)
    yield "LDA", lda, ["covariance_", ("transform", X[:3]), ("predict_proba", X[:3])]


def streams():
    def regressor(**options):
        return learning.SGDRegressor(random_state=0, **options)

    more = [("partial_fit", X[100:], y[100:]), "coef_", "intercept_", "t_", "loss_curve_"]
    yield "unused", regressor(), more
    yield "whitened", regressor(batch_size=7).partial_fit(X[:100], y[:100], weights[:100]), more
    yield "L1", regressor(penalty="l1").partial_fit(X[:100], y[:100]), more
    yield "after fit", regressor().fit(X, y), more
    yield "adaptive", regressor(learning_rate="adaptive", eta0=1e-3).fit(X, y), more
    single = regressor(learning_rate="invscaling", eta0=1e-3).fit(X.astype(np.float32), y)
    yield "float32", single, more
    yield "new parameters", regressor().partial_fit(X, y).set_params(alpha=0.1), more
    edited = regressor().partial_fit(X, y)
    edited.coef_ = np.ones(4)
    yield "edited", edited, more
    softmax = learning.SGDClassifier(random_state=0).partial_fit(X[:100], labels[:100], [0, 1, 2])
    yield "softmax", softmax, [("partial_fit", X[100:], labels[100:]), "coef_"]


if __name__ == "__main__":
    records = {
        name: (pickle.dumps(subject), [(how, use(subject, how)) for how in uses])
        for name, subject, uses in [*fits(), *streams()]
    }
    target = Path(__file__).with_name(f"{fastinfer.__version__}.pickle.gz")
    target.write_bytes(gzip.compress(pickle.dumps(records), mtime=0))

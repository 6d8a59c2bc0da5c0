"""PCA and discriminant analysis.

For ten components of a wide table, scikit-learn's default is randomised and approximate, while
fastinfer is exact. Its fastest solver for the discriminant is `lsqr`, which is not its default.
"""

import numpy as np
from scipy import special
from sklearn import decomposition, discriminant_analysis

from bench.cases.estimation import COLUMNS, table, within
from bench.registry import Match, case
from fastinfer.learning import PCA, LinearDiscriminantAnalysis
from fastinfer.reference import estimation as reference
from fastinfer.reference.learning import lda as numpy_lda

TheirLDA = discriminant_analysis.LinearDiscriminantAnalysis
TALL = [(20_000, 10, "float64"), (100_000, 100, "float64"), (100_000, 100, "float32")]


def _labelled(rows, columns=COLUMNS, dtype="float64"):
    X, y = table(rows, columns, dtype), np.random.default_rng(1).permutation(rows) % 5
    X[np.arange(rows), y] += 1
    return X, y


@case(
    "PCA",
    "row",
    sizes=[*TALL, (10**6, 20, "float64"), (20_000, 500, "float32"), (50_000, 100, "float32", True)],
    survey=(51, 200_003),
)
def pca(rows, columns=COLUMNS, dtype="float64", dependent=False):
    """`PCA().fit` with all components. A dependent column costs a further pass, which finds the
    smallest variance where the rivals return rounding error."""
    X = table(rows, columns, dtype)
    if dependent:
        X[:, 0] = X[:, 1] + X[:, 2]
    return Match(
        lambda X, workers=1: PCA(workers=workers).fit(X).explained_variance_,
        [X],
        {
            "NumPy": lambda X: np.linalg.eigvalsh(reference.moments(X)[1])[::-1],
            "scikit-learn": lambda X: decomposition.PCA().fit(X).explained_variance_,
        },
        within(1e-2 if dtype == "float32" else 1e-9),
        threaded=True,
    )


@case(
    "PCA, ten components",
    "row",
    sizes=[(200, 2000), (500, 5000), (3000, 1500), (3000, 1500, "1/k"), (3000, 1500, "flat")],
)
def pca_leading(rows, columns, spectrum="gap"):
    """Ten variances stand far above the rest unless a spectrum is named. On a flat one, that of
    noise, scikit-learn's variances are several per cent too low."""
    X = table(rows, columns)
    if spectrum == "gap":
        X[:, :10] *= 50
    else:
        X /= X.std(axis=0) * np.arange(1, columns + 1) ** (0.5 if spectrum == "1/k" else 0)
    return Match(
        lambda X, workers=1: PCA(10, workers=workers).fit(X).explained_variance_,
        [X],
        {
            "scikit-learn": lambda X: (
                decomposition.PCA(10, random_state=0).fit(X).explained_variance_
            )
        },
        within(0.1 if spectrum == "flat" else 1e-6),
        threaded=True,
    )


@case("PCA.transform", "row", survey=(3, 200_003), method="transform")
@case("PCA.inverse_transform", "row", survey=(3, 100_003), method="inverse_transform")
@case("PCA.score_samples", "row", survey=(3, 100_003), method="score_samples")
def fitted_pca(rows, method):
    ours, theirs = (getattr(kind(5).fit(table(500)), method) for kind in (PCA, decomposition.PCA))
    X = table(rows, 5 if method == "inverse_transform" else COLUMNS)
    return Match(ours, [X], {"scikit-learn": theirs})


@case("LDA", "row", sizes=TALL, survey=(51, 100_003))
def lda(rows, columns=COLUMNS, dtype="float64"):
    """Five classes."""

    def fit(model, X, y):
        return model.fit(X, y).means_, model.predict_proba(np.asarray(X[:20]))

    def by_numpy(X, y):
        means, coef, intercept = numpy_lda(X, y)
        return means, special.softmax(X[:20] @ coef.T + intercept, axis=1)

    def agree(ours, theirs):
        within(1e-3 if dtype == "float32" else 1e-9)(ours[0], theirs[0])
        within(1e-3)(ours[1], theirs[1])

    return Match(
        lambda X, y, workers=1: fit(LinearDiscriminantAnalysis(workers=workers), X, y),
        _labelled(rows, columns, dtype),
        {
            "NumPy": by_numpy,
            "scikit-learn": lambda X, y: fit(TheirLDA("svd"), X, y),
            "scikit-learn (lsqr)": lambda X, y: fit(TheirLDA("lsqr"), X, y),
        },
        agree,
        threaded=True,
    )


@case("LDA, shrunk", "row", survey=(51, 30_011))
def shrunk_lda(rows):
    return Match(
        lambda X, y: LinearDiscriminantAnalysis(shrinkage="auto", workers=1).fit(X, y).covariance_,
        _labelled(rows),
        {"scikit-learn": lambda X, y: TheirLDA("lsqr", "auto").fit(X, y).covariance_},
    )


@case("LDA.transform", "row", survey=(3, 200_003), method="transform")
@case("LDA.predict", "row", survey=(3, 200_003), method="predict")
def fitted_lda(rows, method):
    kinds = LinearDiscriminantAnalysis, TheirLDA
    ours, theirs = (getattr(kind().fit(*_labelled(501)), method) for kind in kinds)

    def same_up_to_sign(ours, theirs):
        np.testing.assert_allclose(np.abs(ours), np.abs(theirs), atol=1e-7)

    return Match(ours, [table(rows)], {"scikit-learn": theirs}, same_up_to_sign)

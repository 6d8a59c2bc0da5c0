"""Moments, Wiener filters, Gaussian densities, PCA and Fisher's discriminant."""

import numpy as np

from bench.registry import Match, Rival, case
from fastinfer.estimation import Gaussian, Moments, wiener, wiener_from_data
from fastinfer.learning import PCA, LinearDiscriminantAnalysis
from fastinfer.reference import estimation as reference


def _table(rows, columns, dtype="float64", order="C"):
    X = np.random.default_rng(0).random((rows, columns), dtype=dtype)
    X *= np.linspace(1, 4, columns, dtype=dtype)
    return np.asarray(X, order=order)


def _within(tolerance):
    def agree(ours, theirs):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())

    return agree


@case(
    "Mean and covariance",
    unit="row",
    sizes=[
        {"rows": 100_000, "columns": 8, "order": "C"},
        {"rows": 10_000_000, "columns": 8, "order": "C"},
        {"rows": 2_000_000, "columns": 8, "order": "F"},
        {"rows": 50_001, "columns": 101, "order": "C"},
        {"rows": 100, "columns": 8, "order": "C"},
    ],
)
def moments(rows, columns, order):
    """`Moments().update(X).cov`. Order F is that of a data frame."""
    X = _table(rows, columns, order=order)
    return Match(
        rows,
        lambda: Moments(workers=1).update(X).cov,
        Rival(lambda: reference.moments(X)[1]),
        {"np.cov": lambda: Rival(lambda: np.cov(X, rowvar=False))},
        agree=_within(1e-10),
        limit=("one read of the data", Rival(X.max)),
        threaded=lambda workers: Moments(workers=workers).update(X).cov,
    )


@case(
    "Wiener filter from signals",
    unit="sample",
    sizes=[
        {"samples": 10_000, "taps": 16, "dtype": "float64"},
        *({"samples": 1_000_000, "taps": taps, "dtype": "float64"} for taps in (8, 128, 1024)),
        {"samples": 1_000_000, "taps": 33, "dtype": "float32"},
        {"samples": 500_000, "taps": 33, "dtype": "complex128"},
    ],
)
def wiener_signals(samples, taps, dtype):
    """The peer is SciPy's `correlate`, twice, and `solve_toeplitz`."""
    noise = np.random.default_rng(0).standard_normal((2, samples * 2))
    x, d = (noise.view(complex) if dtype == "complex128" else noise[:, :samples]).astype(dtype)
    d[1:] += x[:-1]

    def scipy():
        from scipy import linalg, signal

        lags = slice(samples - 1, samples - 1 + taps)
        return Rival(
            lambda: linalg.solve_toeplitz(
                signal.correlate(x, x)[lags], signal.correlate(d, x)[lags]
            )
        )

    return Match(
        samples,
        lambda: wiener_from_data(x, d, taps).weights,
        Rival(lambda: reference.wiener_from_data(x, d, taps)),
        {"SciPy": scipy},
        agree=_within(1e-4 if dtype == "float32" else 1e-10),
    )


@case(
    "Wiener filter from correlations",
    unit="tap",
    sizes=[{"taps": 256}, {"taps": 16}, {"taps": 2048}],
)
def wiener_correlations(taps):
    r, p = 0.9 ** np.arange(taps) + 0.1, np.random.default_rng(0).standard_normal(taps)

    def scipy():
        from scipy import linalg

        return Rival(lambda: linalg.solve_toeplitz(r, p))

    return Match(
        taps,
        lambda: wiener(r, p).weights,
        Rival(lambda: reference.wiener(r, p)),
        {"SciPy": scipy},
    )


@case(
    "Gaussian log density",
    unit="row",
    sizes=[
        {"rows": 20_000, "columns": 3},
        {"rows": 1_000_000, "columns": 8},
        {"rows": 50_000, "columns": 100},
    ],
)
def logpdf(rows, columns):
    X = _table(rows, columns)
    g = Gaussian.fit(X)

    def scipy():
        from scipy import stats

        frozen = stats.multivariate_normal(g.mean, g.cov)
        return Rival(lambda: frozen.logpdf(X))

    return Match(rows, lambda: g.logpdf(X), peers={"SciPy": scipy})


_TALL = [
    {"rows": 20_000, "columns": 10, "dtype": "float64"},
    {"rows": 1_000_000, "columns": 20, "dtype": "float64"},
    {"rows": 100_000, "columns": 100, "dtype": "float64"},
    {"rows": 100_000, "columns": 100, "dtype": "float32"},
    {"rows": 20_000, "columns": 500, "dtype": "float32"},
]


@case(
    "PCA",
    unit="row",
    sizes=[*_TALL, {"rows": 50_000, "columns": 100, "dtype": "float32", "dependent": True}],
)
def pca(rows, columns, dtype, dependent=False):
    """`PCA().fit` with all components. A dependent column costs a further pass, which finds the
    smallest variance where the rivals return rounding error."""
    X = _table(rows, columns, dtype)
    if dependent:
        X[:, 0] = X[:, 1] + X[:, 2]

    def sklearn():
        from sklearn import decomposition

        return Rival(lambda: decomposition.PCA().fit(X).explained_variance_)

    return Match(
        rows,
        lambda: PCA(workers=1).fit(X).explained_variance_,
        Rival(lambda: np.linalg.eigvalsh(reference.moments(X)[1])[::-1]),
        {"scikit-learn": sklearn},
        agree=_within(1e-2 if dtype == "float32" else 1e-9),
        threaded=lambda workers: PCA(workers=workers).fit(X).explained_variance_,
    )


@case(
    "PCA, ten components",
    unit="row",
    sizes=[
        *({"rows": r, "columns": c} for r, c in [(200, 2000), (500, 5000), (3000, 1500)]),
        *({"rows": 3000, "columns": 1500, "spectrum": kind} for kind in ("1/k", "flat")),
    ],
)
def pca_leading(rows, columns, spectrum="gap"):
    """At these shapes scikit-learn's default is randomised, and approximate; fastinfer is exact.
    Ten variances stand far above the rest unless a spectrum is named. On a flat one, that of
    noise, scikit-learn's variances are several per cent too low."""
    X = _table(rows, columns)
    if spectrum == "gap":
        X[:, :10] *= 50
    else:
        X /= X.std(axis=0) * np.arange(1, columns + 1) ** (0.5 if spectrum == "1/k" else 0)

    def sklearn():
        from sklearn import decomposition

        return Rival(lambda: decomposition.PCA(10, random_state=0).fit(X).explained_variance_)

    return Match(
        rows,
        lambda: PCA(10, workers=1).fit(X).explained_variance_,
        peers={"scikit-learn": sklearn},
        agree=_within(0.1 if spectrum == "flat" else 1e-6),
        threaded=lambda workers: PCA(10, workers=workers).fit(X).explained_variance_,
    )


@case("Linear discriminant analysis", unit="row", sizes=_TALL[:4])
def lda(rows, columns, dtype):
    """Five classes. scikit-learn's default solver is "svd"; "lsqr" is its fastest."""
    X, y = _table(rows, columns, dtype), np.random.default_rng(1).integers(5, size=rows)
    X[np.arange(rows), y] += 1

    def fit(model):
        return model.fit(X, y).predict_proba(X[:20])

    def sklearn(solver):
        from sklearn import discriminant_analysis

        return Rival(lambda: fit(discriminant_analysis.LinearDiscriminantAnalysis(solver)))

    return Match(
        rows,
        lambda: fit(LinearDiscriminantAnalysis(workers=1)),
        peers={
            "scikit-learn": lambda: sklearn("svd"),
            "scikit-learn (lsqr)": lambda: sklearn("lsqr"),
        },
        agree=_within(1e-3),
        threaded=lambda workers: fit(LinearDiscriminantAnalysis(workers=workers)),
    )

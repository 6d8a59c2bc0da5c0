"""The NumPy alternatives check nothing, and fail on a singular covariance."""

import numpy as np
from scipy import linalg, stats

from bench.survey import Call, imported, surveyed
from fastinfer import estimation
from fastinfer.estimation import Gaussian
from fastinfer.learning import PCA, LinearDiscriminantAnalysis
from fastinfer.reference import estimation as reference

_COLUMNS = 13
_PCA = imported("sklearn.decomposition:PCA")
_LDA = imported("sklearn.discriminant_analysis:LinearDiscriminantAnalysis")


def _normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def _table(rows, columns=_COLUMNS):
    return _normal(rows, columns) * np.linspace(1, 4, columns) + 3


def _labelled(rows):
    y = np.arange(rows) % 3
    return _table(rows) + np.eye(3, _COLUMNS)[y], y


def _cov(size):
    scale, lags = np.linspace(1, 4, size), np.arange(size)
    return (1 + np.abs(lags - lags[:, None])) ** -0.5 * scale * scale[:, None]


def _side(entries):
    """Sizes count a matrix's entries, so that ten times the size is ten times the input."""
    return round(entries**0.5)


def _gaussian(size=_COLUMNS):
    return Gaussian(_normal(size), _cov(size))


def _same_up_to_sign(ours, theirs):
    np.testing.assert_allclose(np.abs(ours), np.abs(theirs), atol=1e-7)


def _of_matrix(title):
    return surveyed(title, tiny=3**2, large=251**2, unit="number")


@surveyed("Moments", tiny=51, large=200_003)
def moments(size):
    return Call(
        lambda X: estimation.Moments(workers=1).update(X).cov,
        [_table(size)],
        lambda X: reference.moments(X)[1],
    )


@_of_matrix("Gaussian")
def gaussian(size):
    return Call(
        lambda mean, cov: Gaussian(mean, cov).cov,
        [_normal(_side(size)), _cov(_side(size))],
        peers={"SciPy": lambda: lambda mean, cov: stats.multivariate_normal(mean, cov).cov},
    )


@surveyed("Gaussian.fit", tiny=51, large=200_003)
def gaussian_fit(size):
    return Call(
        lambda X: Gaussian.fit(X).cov,
        [_table(size)],
        lambda X: np.cov(X, rowvar=False, bias=True),
        {"SciPy": lambda: lambda X: stats.multivariate_normal.fit(X)[1]},
    )


@surveyed("Gaussian.logpdf", tiny=3, large=100_003)
def logpdf(size):
    g = _gaussian()
    peers = {"SciPy": lambda: stats.multivariate_normal(g.mean, g.cov).logpdf}
    return Call(g.logpdf, [_table(size)], peers=peers)


@surveyed("Gaussian.sample", tiny=3, large=30_011)
def sample(size):
    g, rng = _gaussian(), np.random.default_rng(0)
    return Call(
        lambda: g.sample(size, rng=rng),
        reference=lambda: rng.multivariate_normal(g.mean, g.cov, size, method="cholesky"),
        agree=lambda ours, theirs: np.testing.assert_allclose(
            ours.mean(axis=0), theirs.mean(axis=0), atol=30 / size**0.5
        ),
    )


def _frozen(mean, cov):
    return stats.multivariate_normal(mean, cov).cov


@_of_matrix("Gaussian.condition")
def condition(size):
    g, half = _gaussian(_side(size)), _side(size) // 2

    def by_scipy(values):
        gain = np.linalg.solve(g.cov[:half, :half], g.cov[:half, half:]).T
        mean = g.mean[half:] + gain @ (values - g.mean[:half])
        return _frozen(mean, g.cov[half:, half:] - gain @ g.cov[:half, half:])

    seen = np.arange(half)
    peers = {"SciPy": lambda: by_scipy}
    return Call(lambda values: g.condition(seen, values).cov, [_normal(half)], peers=peers)


@_of_matrix("Gaussian.marginal")
def marginal(size):
    g = _gaussian(_side(size))
    return Call(
        lambda kept: g.marginal(kept).cov,
        [np.arange(0, _side(size), 2)],
        peers={"SciPy": lambda: lambda kept: _frozen(g.mean[kept], g.cov[np.ix_(kept, kept)])},
    )


@_of_matrix("Gaussian.transform")
def gaussian_transform(size):
    g = _gaussian(_side(size))
    return Call(
        lambda H: g.transform(H).cov,
        [_normal(_side(size) // 2 + 1, _side(size))],
        peers={"SciPy": lambda: lambda H: _frozen(H @ g.mean, H @ g.cov @ np.transpose(H))},
    )


@_of_matrix("kl_expansion")
def kl_expansion(size):
    return Call(
        lambda cov: estimation.kl_expansion(cov).eigenvalues,
        [_cov(_side(size))],
        lambda cov: np.linalg.eigh(cov)[0][::-1],
    )


@surveyed("KLExpansion.whiten", tiny=3, large=100_003)
def whiten(size):
    k = estimation.kl_expansion(_cov(_COLUMNS), mean=_normal(_COLUMNS))
    axes = k.eigenvectors / np.sqrt(k.eigenvalues)
    return Call(k.whiten, [_table(size)], lambda x: (x - k.mean) @ axes)


@surveyed("KLExpansion.inverse_transform", tiny=3, large=100_003)
def expand(size):
    k = estimation.kl_expansion(_cov(_COLUMNS), mean=_normal(_COLUMNS))
    return Call(k.inverse_transform, [_table(size)], lambda z: z @ k.eigenvectors.T + k.mean)


def _mmse(estimator, side):
    cov = _cov(side + 2)

    def error(cov_x, cov_yx, cov_y):
        return np.trace(cov_y - cov_yx @ np.linalg.solve(cov_x, cov_yx.T))

    blocks = [cov[2:, 2:].copy(), cov[:2, 2:].copy(), cov[:2, :2].copy()]
    return Call(lambda *moments: estimator(*moments).mse, blocks, error)


@_of_matrix("affine_mmse")
def affine_mmse(size):
    return _mmse(estimation.affine_mmse, _side(size))


@_of_matrix("linear_mmse")
def linear_mmse(size):
    return _mmse(estimation.linear_mmse, _side(size))


@surveyed("MMSEEstimator", tiny=3, large=200_003)
def estimate(size):
    cov = _cov(_COLUMNS + 2)
    m = estimation.affine_mmse(cov[2:, 2:], cov[:2, 2:], cov[:2, :2], mean_x=3, mean_y=1)
    return Call(m, [_table(size)], lambda x: x @ m.gain.T + m.offset)


@surveyed("gaussian_map", tiny=21, large=100_003)
def gaussian_map(size):
    def posterior_mean(X, y):
        return np.linalg.inv(X.T @ X / 2 + np.eye(_COLUMNS) / 3) @ (X.T @ y / 2)

    return Call(
        lambda X, y: estimation.gaussian_map(X, y, noise_var=2, prior_var=3).mean,
        [_table(size), _normal(size)],
        posterior_mean,
    )


@surveyed("wiener", tiny=5, large=1501, unit="tap")
def wiener(size):
    return Call(
        lambda r, p: estimation.wiener(r, p).weights,
        [0.9 ** np.arange(size) + 0.1, _normal(size)],
        reference.wiener if size < 100 else None,
        {"SciPy": lambda: linalg.solve_toeplitz},
    )


def _from_signals(x, d):
    return Call(
        lambda x, d: estimation.wiener_from_data(x, d, 19).weights,
        [x, d],
        lambda x, d: reference.wiener_from_data(x, d, 19),
    )


@surveyed("wiener_from_data", tiny=101, large=1_000_003, unit="sample")
def wiener_from_data(size):
    return _from_signals(*_normal(2, size))


@surveyed("wiener_from_data, complex", tiny=101, large=300_007, unit="sample")
def wiener_from_complex_data(size):
    return _from_signals(*_normal(2, 2 * size).view(complex))


@surveyed("steepest_descent", tiny=11, large=20_011, unit="step")
def steepest_descent(size):
    return Call(
        lambda R, p: estimation.steepest_descent(R, p, 0.01, iterations=size),
        [_cov(_COLUMNS), _normal(_COLUMNS)],
        lambda R, p: reference.steepest_descent(R, p, 0.01, size),
    )


@surveyed("PCA.fit", tiny=51, large=200_003)
def pca_fit(size):
    return Call(
        lambda X: PCA(workers=1).fit(X).explained_variance_,
        [_table(size)],
        peers={"scikit-learn": lambda: lambda X: _PCA()().fit(X).explained_variance_},
    )


def _fitted_pca(method, arrays):
    X = _table(500)
    peers = {"scikit-learn": lambda: getattr(_PCA()(5).fit(X), method)}
    return Call(getattr(PCA(5).fit(X), method), arrays, peers=peers)


@surveyed("PCA.transform", tiny=3, large=200_003)
def pca_transform(size):
    return _fitted_pca("transform", [_table(size)])


@surveyed("PCA.inverse_transform", tiny=3, large=100_003)
def pca_inverse_transform(size):
    return _fitted_pca("inverse_transform", [_table(size, 5)])


@surveyed("PCA.score_samples", tiny=3, large=100_003)
def pca_score_samples(size):
    return _fitted_pca("score_samples", [_table(size)])


@surveyed("LinearDiscriminantAnalysis.fit", tiny=51, large=100_003)
def lda_fit(size):
    return Call(
        lambda X, y: LinearDiscriminantAnalysis(workers=1).fit(X, y).means_,
        _labelled(size),
        peers={"scikit-learn": lambda: lambda X, y: _LDA()("lsqr").fit(X, y).means_},
    )


@surveyed("LinearDiscriminantAnalysis.fit, shrunk", tiny=51, large=30_011)
def lda_shrunk(size):
    return Call(
        lambda X, y: LinearDiscriminantAnalysis(shrinkage="auto", workers=1).fit(X, y).covariance_,
        _labelled(size),
        peers={"scikit-learn": lambda: lambda X, y: _LDA()("lsqr", "auto").fit(X, y).covariance_},
    )


def _fitted_lda(method, size):
    data = _labelled(501)
    return Call(
        getattr(LinearDiscriminantAnalysis().fit(*data), method),
        [_table(size)],
        peers={"scikit-learn": lambda: getattr(_LDA()().fit(*data), method)},
        agree=_same_up_to_sign,
    )


@surveyed("LinearDiscriminantAnalysis.transform", tiny=3, large=200_003)
def lda_transform(size):
    return _fitted_lda("transform", size)


@surveyed("LinearDiscriminantAnalysis.predict", tiny=3, large=200_003)
def lda_predict(size):
    return _fitted_lda("predict", size)

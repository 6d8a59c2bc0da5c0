"""Estimation.

The NumPy and SciPy alternatives check nothing, and fail on a singular covariance. From signals,
SciPy's route to a Wiener filter is `correlate`, twice, and `solve_toeplitz`.
"""

import numpy as np
from scipy import linalg, signal, stats

from bench.registry import Match, Rival, case
from fastinfer import estimation
from fastinfer.estimation import Gaussian
from fastinfer.reference import estimation as reference

COLUMNS = 13
MATRICES = 3**2, 251**2  # entries, so that ten times the size is ten times the input


def table(rows, columns=COLUMNS, dtype="float64", order="C"):
    X = np.random.default_rng(0).random((rows, columns), dtype=dtype)
    X *= np.linspace(1, 4, columns, dtype=dtype)
    return np.asarray(X, order=order)


def within(tolerance):
    """Require each entry to agree within a share of the largest."""

    def agree(ours, theirs):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())

    return agree


def _normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def _cov(size):
    scale, lags = np.linspace(1, 4, size), np.arange(size)
    return (1 + np.abs(lags - lags[:, None])) ** -0.5 * scale * scale[:, None]


def _side(entries):
    return round(entries**0.5)


def _gaussian(size=COLUMNS):
    return Gaussian(_normal(size), _cov(size))


def _frozen(mean, cov):
    return stats.multivariate_normal(mean, cov).cov


@case(
    "Mean and covariance",
    "row",
    sizes=[(100_000, 8, "C"), (2_000_000, 8, "F"), (50_001, 101, "C"), (100, 8, "C")],
    survey=(51, 200_003),
)
def moments(rows, columns=COLUMNS, order="C"):
    """`Moments().update(X).cov`. Order F is that of a data frame."""
    X = table(rows, columns, order=order)
    return Match(
        lambda X, workers=1: estimation.Moments(workers=workers).update(X).cov,
        [X],
        {"NumPy": lambda X: reference.moments(X)[1], "np.cov": lambda X: np.cov(X, rowvar=False)},
        within(1e-10),
        limit=("one read of the data", Rival(X.max)),
        threaded=True,
    )


@case(
    "Wiener, from signals",
    "sample",
    sizes=[
        (10_000, 16, "float64"),
        (10**6, 8, "float64"),
        (10**6, 1024, "float64"),
        (10**6, 33, "float32"),
        (500_000, 33, "complex128"),
    ],
    survey=(101, 1_000_003),
)
@case("wiener_from_data, complex", "sample", survey=(101, 300_007), dtype="complex128")
def wiener_signals(samples, taps=19, dtype="float64"):
    noise = np.random.default_rng(0).standard_normal((2, samples * 2))
    x, d = (noise.view(complex) if dtype == "complex128" else noise[:, :samples]).astype(dtype)
    d[1:] += x[:-1]
    x[-taps:] = 0  # SciPy's route is exact only if the input ends in silence
    lags = slice(samples - 1, samples - 1 + taps)

    def by_scipy(x, d):
        return linalg.solve_toeplitz(signal.correlate(x, x)[lags], signal.correlate(d, x)[lags])

    return Match(
        lambda x, d: estimation.wiener_from_data(x, d, taps).weights,
        [x, d],
        {"NumPy": lambda x, d: reference.wiener_from_data(x, d, taps), "SciPy": by_scipy},
        within(1e-4 if dtype == "float32" else 1e-10),
    )


@case("Wiener, from correlations", "tap", sizes=[256, 16, 2048], survey=(5, 1501))
def wiener_correlations(taps):
    return Match(
        lambda r, p: estimation.wiener(r, p).weights,
        [0.9 ** np.arange(taps) + 0.1, _normal(taps)],
        {"NumPy": reference.wiener, "SciPy": linalg.solve_toeplitz},
    )


@case("steepest_descent", "step", survey=(11, 20_011))
def steepest_descent(steps):
    return Match(
        lambda R, p: estimation.steepest_descent(R, p, 0.01, iterations=steps),
        [_cov(COLUMNS), _normal(COLUMNS)],
        {"NumPy": lambda R, p: reference.steepest_descent(R, p, 0.01, steps)},
    )


@case("Gaussian.logpdf", "row", sizes=[(20_000, 3), (10**6, 8), (50_000, 100)], survey=(3, 100_003))
def logpdf(rows, columns=COLUMNS):
    g = _gaussian(columns)
    frozen = stats.multivariate_normal(g.mean, g.cov)
    whitening, peak = np.linalg.inv(np.linalg.cholesky(g.cov)).T, frozen.logpdf(g.mean)

    def by_numpy(X):
        blocks = ((block - g.mean) @ whitening for block in np.array_split(X, 1 + X.size // 2**15))
        return peak - np.concatenate([np.einsum("ij,ij->i", z, z) for z in blocks]) / 2

    return Match(g.logpdf, [table(rows, columns)], {"NumPy": by_numpy, "SciPy": frozen.logpdf})


@case("Gaussian", "entry", survey=MATRICES)
def gaussian(entries):
    arrays = _normal(_side(entries)), _cov(_side(entries))
    return Match(lambda mean, cov: Gaussian(mean, cov).cov, arrays, {"SciPy": _frozen})


@case("Gaussian.fit", "row", survey=(51, 200_003))
def gaussian_fit(rows):
    rivals = {
        "NumPy": lambda X: reference.moments(X)[1] * (1 - 1 / len(X)),
        "SciPy": lambda X: stats.multivariate_normal.fit(X)[1],
    }
    return Match(lambda X: Gaussian.fit(X).cov, [table(rows)], rivals)


@case("Gaussian.sample", "row", survey=(3, 30_011))
def sample(rows):
    g, rng = _gaussian(), np.random.default_rng(0)

    def agree(ours, theirs):
        np.testing.assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=30 / rows**0.5)

    factor = np.linalg.cholesky(g.cov).T
    rivals = {"NumPy": lambda: rng.standard_normal((rows, COLUMNS)) @ factor + g.mean}
    return Match(lambda: g.sample(rows, rng=rng), rivals=rivals, agree=agree)


@case("Gaussian.condition", "entry", survey=MATRICES)
def condition(entries):
    g, half = _gaussian(_side(entries)), _side(entries) // 2
    seen = np.arange(half)

    def by_scipy(values):
        gain = np.linalg.solve(g.cov[:half, :half], g.cov[:half, half:]).T
        mean = g.mean[half:] + gain @ (values - g.mean[:half])
        return _frozen(mean, g.cov[half:, half:] - gain @ g.cov[:half, half:])

    return Match(lambda values: g.condition(seen, values).cov, [_normal(half)], {"SciPy": by_scipy})


@case("Gaussian.marginal", "entry", survey=MATRICES)
def marginal(entries):
    g = _gaussian(_side(entries))
    rivals = {"SciPy": lambda kept: _frozen(g.mean[kept], g.cov[np.ix_(kept, kept)])}
    return Match(lambda kept: g.marginal(kept).cov, [np.arange(0, _side(entries), 2)], rivals)


@case("Gaussian.transform", "entry", survey=MATRICES)
def gaussian_transform(entries):
    side = _side(entries)
    g = _gaussian(side)
    rivals = {"SciPy": lambda H: _frozen(H @ g.mean, H @ g.cov @ H.T)}
    return Match(lambda H: g.transform(H).cov, [_normal(side // 2 + 1, side)], rivals)


@case("kl_expansion", "entry", survey=MATRICES)
def kl_expansion(entries):
    rivals = {"NumPy": lambda cov: np.linalg.eigh(cov)[0][::-1]}
    return Match(lambda c: estimation.kl_expansion(c).eigenvalues, [_cov(_side(entries))], rivals)


@case("KLExpansion.whiten", "row", survey=(3, 100_003))
def whiten(rows):
    k = estimation.kl_expansion(_cov(COLUMNS), mean=_normal(COLUMNS))
    axes = k.eigenvectors / np.sqrt(k.eigenvalues)
    return Match(k.whiten, [table(rows)], {"NumPy": lambda x: (x - k.mean) @ axes})


@case("KLExpansion.inverse_transform", "row", survey=(3, 100_003))
def expand(rows):
    k = estimation.kl_expansion(_cov(COLUMNS), mean=_normal(COLUMNS))
    rivals = {"NumPy": lambda z: z @ k.eigenvectors.T + k.mean}
    return Match(k.inverse_transform, [table(rows)], rivals)


@case("affine_mmse", "entry", survey=MATRICES, name="affine_mmse")
@case("linear_mmse", "entry", survey=MATRICES, name="linear_mmse")
def mmse(entries, name):
    cov, estimator = _cov(_side(entries) + 2), getattr(estimation, name)

    def error(cov_x, cov_yx, cov_y):
        return np.trace(cov_y - cov_yx @ np.linalg.solve(cov_x, cov_yx.T))

    blocks = [cov[2:, 2:].copy(), cov[:2, 2:].copy(), cov[:2, :2].copy()]
    return Match(lambda *moments: estimator(*moments).mse, blocks, {"NumPy": error})


@case("MMSEEstimator", "row", survey=(3, 200_003))
def estimate(rows):
    cov = _cov(COLUMNS + 2)
    m = estimation.affine_mmse(cov[2:, 2:], cov[:2, 2:], cov[:2, :2], mean_x=3, mean_y=1)
    return Match(m, [table(rows)], {"NumPy": lambda x: x @ m.gain.T + m.offset})


@case("gaussian_map", "row", survey=(21, 100_003))
def gaussian_map(rows):
    return Match(
        lambda X, y: estimation.gaussian_map(X, y, noise_var=2, prior_var=3).mean,
        [table(rows), _normal(rows)],
        {"NumPy": lambda X, y: np.linalg.inv(X.T @ X / 2 + np.eye(COLUMNS) / 3) @ (X.T @ y / 2)},
    )

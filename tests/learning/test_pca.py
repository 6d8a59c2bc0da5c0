import mpmath
import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, decomposition
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from fastinfer.estimation import Gaussian, Moments, kl_expansion
from fastinfer.learning import PCA
from fastinfer.learning._decomposition import truncated_svd

RNG = np.random.default_rng(0)
DATA = {
    "wine": datasets.load_wine().data,
    "cancer": datasets.load_breast_cancer().data,
    "many columns": RNG.standard_normal((900, 300)) * np.linspace(1, 9, 300),
    "wide": RNG.standard_normal((12, 40)) + 5,
}


def exact_variances(X):
    with mpmath.workdps(80):
        centred = mpmath.matrix(X.tolist())
        centred -= mpmath.ones(len(X)) * centred / len(X)
        values = mpmath.eigsy(centred.T * centred / (len(X) - 1), eigvals_only=True)
    return sorted(map(float, values), reverse=True)


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit", "ignore:Skipping check")
def test_passes_check_estimator():
    results = check_estimator(PCA(), on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


@pytest.mark.parametrize("name", DATA)
@pytest.mark.parametrize(("n_components", "whiten"), [(3, False), (11, True), (0.9, False)])
def test_matches_a_full_svd(name, n_components, whiten):
    X = DATA[name]
    ours = PCA(n_components, whiten=whiten).fit(X)
    theirs = decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    for attribute, value in vars(theirs).items():
        if attribute.endswith("_") and attribute[0] != "_":
            np.testing.assert_allclose(
                getattr(ours, attribute), value, 1e-8, 1e-9, err_msg=attribute
            )
    coordinates = ours.transform(np.asfortranarray(X))
    np.testing.assert_allclose(coordinates, theirs.transform(X), atol=1e-7)
    restored = theirs.inverse_transform(coordinates)
    np.testing.assert_allclose(ours.inverse_transform(coordinates), restored, atol=1e-7)
    model = Gaussian(ours.mean_, ours.get_covariance())
    np.testing.assert_allclose(ours.score_samples(X), model.logpdf(X), rtol=1e-8)
    if not whiten:
        np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-7)


def test_it_is_the_expansion_of_the_sample_moments():
    moments = Moments().update(DATA["wine"])
    expansion, pca = kl_expansion(moments.cov, mean=moments.mean), PCA().fit(DATA["wine"])
    np.testing.assert_allclose(pca.explained_variance_, expansion.eigenvalues, rtol=1e-12)
    np.testing.assert_allclose(pca.components_, expansion.eigenvectors.T, atol=1e-12)


@pytest.mark.parametrize("copies", [1, 330])
def test_a_large_mean_in_float32(copies):
    X = (np.tile([[2, 0], [-2, 0], [0, 1], [0, -1]], (5, copies)) + 30000).astype(np.float32)
    pca = PCA(2).fit(X)
    np.testing.assert_allclose(pca.explained_variance_ / copies, [40 / 19, 10 / 19], rtol=1e-6)
    assert pca.transform(X).dtype == pca.components_.dtype == np.float32
    np.testing.assert_allclose(PCA(2).fit_transform(X[1:]).mean(axis=0), 0, atol=1e-6 * copies**0.5)


@pytest.mark.parametrize("rows", [4, 30])
def test_units_that_differ_by_1e15(rows):
    X = RNG.standard_normal((rows, 6)) @ RNG.standard_normal((6, 6)) * [1, 1e15, 1e5, 1, 1e10, 0.1]
    rank = min(rows - 1, 6)
    exact = exact_variances(X)
    np.testing.assert_allclose(PCA(rank).fit(X).explained_variance_, exact[:rank], rtol=1e-9)
    white = PCA(rank, whiten=True).fit_transform(X)
    np.testing.assert_allclose(np.cov(white.T), np.eye(rank), atol=1e-9)
    assert PCA(1).fit(X).noise_variance_ == pytest.approx(np.mean(exact[1 : min(rows, 6)]))


def test_nearly_and_exactly_dependent_columns():
    turn = np.linalg.qr(RNG.standard_normal((4, 4)))[0]
    X = RNG.standard_normal((50, 4)) * [1, 1e-3, 1e-7, 1e-10] @ turn
    np.testing.assert_allclose(PCA().fit(X).explained_variance_, exact_variances(X), rtol=1e-5)
    one_hot = np.column_stack([np.eye(3)[RNG.integers(3, size=500)], np.full(500, 0.1)])
    pca = PCA(whiten=True).fit(one_hot)
    assert pca.explained_variance_[2:].tolist() == [0, 0]
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(one_hot)), one_hot, atol=1e-12)
    assert not PCA(whiten=True).fit_transform(np.ones((3, 5))).any()


@pytest.mark.parametrize("decades", [0, 1, 2, 3, 6, 15])
def test_whitening_amplifies_no_rounding(decades):
    digits = datasets.load_digits().data  # three of its columns are constant
    one_hot = np.eye(4)[RNG.integers(4, size=len(digits))]
    X = np.column_stack([one_hot, digits * np.logspace(0, decades, 64)])
    white = PCA(whiten=True).fit_transform(X)
    np.testing.assert_allclose(np.cov(white.T), np.diag(np.arange(68) < 64), atol=1e-7)


@pytest.mark.parametrize(("columns", "scale"), [(50, 1), (300, 1), (50, 1e-25), (50, 1e25)])
def test_float32_products_keep_small_variances(columns, scale):
    turn = np.linalg.qr(RNG.standard_normal((columns, columns)))[0]
    X = RNG.standard_normal((1000, columns)) * np.logspace(0, -5, columns) @ turn
    X = (X * scale).astype(np.float32)
    spreads = np.linalg.svd(X - X.mean(axis=0, dtype=float), compute_uv=False)
    np.testing.assert_allclose(PCA().fit(X).explained_variance_, spreads**2 / 999, rtol=3e-4)


def test_data_frames_pass_through_a_pipeline():
    frame = pd.DataFrame(DATA["wine"][:, :3], columns=[*"abc"], index=range(5, 183))
    result = make_pipeline(PCA(2)).set_output(transform="pandas").fit_transform(frame)
    assert list(result.columns) == ["pca0", "pca1"]
    assert result.index.equals(frame.index)


@pytest.mark.parametrize("n_components", [0, 14, 1.0, 1.5, "all"])
def test_a_bad_count_is_refused_and_keeps_the_fit(n_components):
    pca = PCA(2).fit(DATA["wine"]).set_params(n_components=n_components)
    with pytest.raises((ValueError, TypeError), match="n_components"):
        pca.fit(DATA["wine"])
    assert pca.n_components_ == 2


def test_scikit_learns_parameters_are_taken_and_change_nothing():
    theirs = decomposition.PCA(3, svd_solver="randomized", random_state=0, copy=False, tol=0.1)
    X = DATA["wine"].copy()
    ours = PCA(**theirs.get_params()).fit(X)
    np.testing.assert_array_equal(ours.components_, PCA(3).fit(DATA["wine"]).components_)
    np.testing.assert_array_equal(X, DATA["wine"])
    with pytest.raises(ValueError, match="svd_solver"):
        PCA(svd_solver="quick").fit(X)


def test_minkas_count_matches_scikit_learn():
    for rank, columns in (1, 2), (2, 9), (5, 12), (11, 12), (7, 20):
        X = RNG.standard_normal((60, rank)) @ RNG.standard_normal((rank, columns))
        assert PCA("mle").fit(X).n_components_ == rank
        X += RNG.standard_normal(X.shape)
        assert PCA("mle").fit(X).n_components_ == decomposition.PCA("mle").fit(X).n_components_
    with pytest.raises(ValueError, match="mle"):
        PCA("mle").fit(DATA["wide"])


@pytest.mark.parametrize(("name", "n_components"), [("wine", 2), ("wine", None), ("wide", None)])
def test_the_precision_inverts_the_covariance(name, n_components):
    pca = PCA(n_components).fit(DATA[name])
    expected = np.linalg.pinv(pca.get_covariance(), 1e-12)
    np.testing.assert_allclose(pca.get_precision(), expected, atol=1e-6)


@pytest.mark.parametrize(("decades", "offset"), [(0, 0), (2, 100)])
def test_float32_with_a_few_dependent_columns(decades, offset):
    X = (RNG.standard_normal((700, 72)) * np.logspace(0, decades, 72) + offset).astype(np.float32)
    X[:, 0], X[:, 3], X[:, 5] = X[:, 1] + X[:, 2], X[:, 4], 7
    X[:, 6:10] = np.eye(4)[RNG.integers(4, size=len(X))]
    centred = X - X.mean(axis=0, dtype=float)
    exact = np.linalg.svd(centred, compute_uv=False) ** 2 / (len(X) - 1)
    pca = PCA().fit(X)
    np.testing.assert_allclose(pca.explained_variance_[:-3], exact[:-3], rtol=1e-4)
    assert not pca.explained_variance_[-3:].any()
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(72), atol=1e-6)
    assert np.abs(centred @ pca.components_[-3:].T).max() < 1e-6


@pytest.mark.parametrize("repeats", [0, 3])
def test_all_the_axes_of_wide_data_are_orthonormal(repeats):
    X = np.vstack([DATA["wide"], DATA["wide"][:repeats]])
    pca = PCA().fit(X)
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(len(X)), atol=1e-12)
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(X)), X)
    assert np.count_nonzero(pca.explained_variance_) == 11


@pytest.mark.parametrize("name", ["wine", "wide"])
@pytest.mark.parametrize(("scale", "problem"), [(1e-170, "underflow"), (1e170, "overflow")])
def test_variances_out_of_range_are_refused(name, scale, problem):
    with pytest.raises(ValueError, match=problem):
        PCA(2).fit(DATA[name] * scale)


def test_the_density_of_wide_data_needs_no_covariance():
    X = RNG.standard_normal((5, 100_000))
    pca = PCA(2).fit(X)
    variances = np.append(pca.explained_variance_, np.full(99_998, pca.noise_variance_))
    assert pca.score([pca.mean_]) == pytest.approx(-np.log(2 * np.pi * variances).sum() / 2)


SPECTRA = {
    "falling": 1 / np.arange(1, 301),
    "tied": np.r_[5, 5, 5, np.full(297, 0.1)],
    "of rank 5": np.r_[5:0:-1, np.zeros(295)],
    "of rank 3": np.r_[3:0:-1, np.zeros(297)],
    "of rank 1": np.r_[1, np.zeros(299)],
    "steep": np.r_[1, 0.1, np.logspace(-3.1, -4, 298)],
    "flat": np.linspace(1, 0.9, 300),
}


@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-5)])
@pytest.mark.parametrize("shape", [(520, 480), (481, 530)])
def test_a_few_components_are_exact_whatever_the_spectrum(name, dtype, tolerance, shape):
    rng, spreads = np.random.default_rng(1), SPECTRA[name]
    left, right = rng.standard_normal((shape[0], 300)), rng.standard_normal((shape[1], 300))
    left, right = np.linalg.qr(left - left.mean(axis=0))[0], np.linalg.qr(right)[0]
    X = np.asfortranarray(left * spreads @ right.T + 0.1, dtype)
    centred = X - X.mean(axis=0, dtype=float)
    cov, pca = centred.T @ centred / (len(X) - 1), PCA(3).fit(X)
    exact, axes = np.linalg.svd(centred, compute_uv=False) ** 2 / (len(X) - 1), pca.components_
    floor = exact[0] * tolerance**2
    np.testing.assert_allclose(pca.explained_variance_, exact[:3], 100 * tolerance, floor)
    np.testing.assert_allclose(pca.noise_variance_, exact[3:].mean(), 100 * tolerance, floor)
    np.testing.assert_allclose(axes @ cov, axes * exact[:3, None], 0, exact[0] * tolerance / 10)
    np.testing.assert_allclose(axes @ axes.T, np.eye(3), 0, tolerance)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(2000, 600), (500, 700)])
def test_iteration_is_not_begun_where_it_would_be_given_up(dtype, shape):
    X = np.random.default_rng(2).standard_normal(shape, dtype)
    assert not truncated_svd.step_budget(X, 3)
    X /= np.arange(1, shape[1] + 1)
    assert truncated_svd.step_budget(X, 3)
    X[:, 0] *= 1e4
    assert not truncated_svd.step_budget(X, 3)


@pytest.mark.parametrize("classes", range(129, 141))
def test_a_cut_among_equal_variances_gives_true_axes(classes):
    X = np.tile(np.eye(classes), (2, 1))
    for kept in 1, 3:
        pca = PCA(kept).fit(X)
        np.testing.assert_allclose(pca.explained_variance_, 2 / (len(X) - 1))
        np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(kept), 0, 1e-12)
        np.testing.assert_allclose(pca.components_.sum(axis=1), 0, 0, 1e-12)


def test_iteration_ignores_threads_and_names_bad_data():
    X = RNG.standard_normal((3100, 1100), np.float32) / np.arange(1, 1101, dtype=np.float32)
    X[:, 7] = 0.1
    assert truncated_svd.step_budget(X, 2)
    one, three = (PCA(2, workers=workers).fit(X).components_ for workers in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert np.abs(one[:, 7]).max() < 1e-12
    X[5, 6] = np.nan
    with pytest.raises(ValueError, match=r"NaN at index \(5, 6\)"):
        PCA(2).fit(X)

"""The textbook's facts and worked values, a test for each topic, through the public calls."""

import math

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import linalg, signal, special, stats

from fastinfer import DivergenceError, adaptive, detection, estimation, learning, roc, theory
from fastinfer.constellations import Constellation, psk
from fastinfer.estimation import Gaussian, Moments
from fastinfer.information import cross_entropy, entropy, kl_divergence, log_loss

H = np.array([[1, 2], [1, -2]])
K = np.array([[5, -3], [-3, 5]])
WHITE_LAWS = [stats.norm(), stats.uniform(-(3**0.5), 12**0.5), stats.expon(-1)]
TEXTBOOK_SGD = {"learning_rate": "constant", "penalty": None, "tol": None, "shuffle": False}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


# Random vectors and estimation


def test_second_moments(rng):
    x = rng.exponential(size=(500, 2))
    g = Gaussian.fit(x)
    assert g.cov == approx(x.T @ x / 500 - np.outer(g.mean, g.mean))
    for mapped in g.transform(H, [3, 4]), Gaussian.fit(x @ H.T + [3, 4]):
        assert mapped.mean == approx(H @ g.mean + [3, 4])
        assert mapped.cov == approx(H @ g.cov @ H.T)


@pytest.mark.parametrize("law", WHITE_LAWS)
def test_karhunen_loeve_expansion(law, rng):
    assert Gaussian([0, 0], np.eye(2)).transform(H).cov == approx(K)
    k = estimation.kl_expansion(K)
    assert k.eigenvalues == approx([8, 2])
    assert k.eigenvectors * 2**0.5 == approx(np.array([[1, 1], [-1, 1]]))
    coordinates = k.transform(law.rvs((200_000, 2), rng) @ H.T)
    assert Moments().update(coordinates).cov == approx(np.diag([8, 2]), abs=0.15)


@pytest.mark.parametrize("law", WHITE_LAWS)
def test_concentration_regions(law, rng):
    radii = Gaussian([0, 0], K).mahalanobis(law.rvs((50_000, 2), rng) @ H.T)
    for r in 1.5, 2, 4:
        assert np.mean(radii <= r) >= 1 - 2 / r**2
        if law.dist.name == "norm":
            assert np.mean(radii <= r) == approx(stats.chi2.cdf(r**2, 2), abs=0.01)


def test_gaussian_vectors():
    g = Gaussian([1, 2], K)
    assert g.pdf([1, 2]) == approx(1 / (8 * math.pi))
    assert g.marginal([1]) == Gaussian([2], [[5]])
    given = g.condition([0], [6])
    assert (given.mean[0], given.cov[0, 0]) == approx((-1, 3.2))
    on_a_line = Gaussian([0, 0], [[1, 2], [2, 4]]).sample(9, rng=0)
    assert on_a_line[:, 1] == approx(2 * on_a_line[:, 0])


def test_affine_mmse():
    m = estimation.affine_mmse(5, -3, 5, mean_x=1, mean_y=2)
    assert (m.gain.item(), m.offset.item(), m.mse) == approx((-0.6, 2.6, 5 * (1 - 0.6**2)))
    assert m(6) == approx(Gaussian([1, 2], K).condition([0], [6]).mean[0])


def test_linear_mmse_and_the_order_of_the_errors(rng):
    y = rng.choice([1.0, 3.0], 100_000)
    x = y + rng.standard_normal(len(y))
    linear = estimation.linear_mmse(6, 5, 5)
    affine = estimation.affine_mmse(2, 1, 1, mean_x=2, mean_y=2)
    assert (linear.gain.item(), linear.mse, affine.mse) == approx((5 / 6, 5 / 6, 0.5))
    assert np.mean((y - linear(x)) * x) == approx(0, abs=0.02)
    best = detection.posterior_mean(Constellation([1, 3]), x, 2)
    errors = [np.mean((y - estimate) ** 2) for estimate in (best, affine(x), linear(x))]
    assert errors == approx([0.4496, 0.5, 5 / 6], abs=0.01)


def test_wiener_filter():
    w = estimation.wiener([2, 1, 0], [4, 8, 8], power=50)
    assert w.weights == approx([1, 2, 3])
    assert w.mse == approx(50 - 44)


def test_steepest_descent():
    path = estimation.steepest_descent(K, [2, 2], 0.24, iterations=200)
    assert path[1] == approx([0.48, 0.48])
    assert path[-1] == approx([1, 1])
    with pytest.raises(DivergenceError):
        estimation.steepest_descent(K, [2, 1], 0.26, iterations=200)


def test_lms_nears_the_wiener_filter_and_tracks_it(rng):
    lms = adaptive.LMS(2, 0.002)
    for system in [1, 0.5, 0.4], [-1, 0.2, -0.4]:
        x = signal.lfilter([0.8], [1, -0.6], rng.standard_normal(20_000))
        lms.process(x, signal.lfilter(system, 1, x))
        r = 0.6 ** np.arange(3)
        best = estimation.wiener(r[:2], (linalg.toeplitz(r) @ system)[:2])
        assert lms.weights == approx(best.weights, abs=0.04)


def test_the_lms_experiment(rng):
    system = rng.standard_normal(8)
    system /= np.linalg.norm(system)

    def floor(taps, step, snr_db):
        curve = adaptive.learning_curve(
            adaptive.LMS(taps, step), system, samples=1500, runs=500, snr_db=snr_db, rng=0
        )
        return curve.mmse, curve.mse[700:].mean()

    assert floor(8, 0.02, 20) == approx((0.01, 0.010889), rel=0.01)
    assert floor(8, 0.05, 10) == approx((0.1, 0.1 * (1 + 0.4 / 1.5)), rel=0.02)
    assert floor(5, 0.02, 10)[0] == approx(0.1 + system[5:] @ system[5:])


# Decisions


def test_bayes_rule(rng):
    c, z, priors = psk(8), rng.standard_normal(1000).view(complex), rng.dirichlet(np.ones(8))
    log_likelihoods, costs = -(np.abs(z[:, None] - c.points) ** 2) / 0.7, rng.random((8, 8))
    posteriors = np.exp(log_likelihoods) * priors
    decided = detection.bayes_decide(log_likelihoods, priors=priors, costs=costs)
    assert (decided == (posteriors @ costs).argmin(axis=1)).all()
    by_map = detection.bayes_decide(log_likelihoods, priors=priors, costs=1 - np.eye(8))
    assert (by_map == posteriors.argmax(axis=1)).all()
    nearest = np.abs(z[:, None] - c.points).argmin(axis=1)
    assert (detection.bayes_decide(log_likelihoods) == nearest).all()
    assert (detection.detect(c, z, 0.7) == nearest).all()


def test_map_in_awgn():
    c, esn0_db = Constellation([-1, 1], priors=[0.1, 0.9]), 10 * math.log10(0.5)
    assert detection.detect(c, [-1.098613, -1.098612], 2).tolist() == [0, 1]
    assert detection.detect(c, [-1e-9, 1e-9], 2, rule="ml").tolist() == [0, 1]
    assert theory.error_rates(c, esn0_db=esn0_db).ser == approx([0.0700607], abs=5e-8)
    assert theory.error_rates(psk(2), esn0_db=esn0_db).ser == approx([0.158655], abs=5e-7)


def test_soft_decisions():
    c, z = Constellation([-1, 1], priors=[0.1, 0.9]), np.linspace(-3, 3, 13)
    llr = 2 * z + math.log(9)
    assert detection.llr(c, z, 2)[:, 0] == approx(llr)
    assert detection.posteriors(c, z, 2)[:, 1] == approx(special.expit(llr))
    assert detection.posterior_mean(c, z, 2) == approx(np.tanh(llr / 2))


@pytest.mark.parametrize("dimensions", [2, 1_000_000])
def test_two_signals(dimensions, rng):
    c = Constellation(rng.standard_normal((2, dimensions)))
    squared, n0 = np.sum((c.points[0] - c.points[1]) ** 2), c.energy / 10**0.6
    expected = stats.norm.sf(math.sqrt(squared / (2 * n0)))
    assert theory.error_rates(c, esn0_db=6).ser == approx([expected])


def test_m_signals():
    c, snrs = psk(8), np.array([4, 10, 16])
    nearest = theory.q(np.sqrt(c.min_distance**2 / 2 * 10 ** (snrs / 10)))
    exact, bounds = theory.error_rates(c, esn0_db=snrs).ser, theory.error_bounds(c, esn0_db=snrs)
    chain = [nearest / 8, bounds.lower, exact, bounds.upper, 7 * nearest]
    assert (np.diff(chain, axis=0) > 0).all()
    edges = c.points * np.exp(1j * np.pi / 8 * np.array([[-0.999], [0.999]]))
    assert detection.detect(c, 5 * edges.ravel(), 1).tolist() == [*range(8)] * 2


def test_sufficient_statistics(rng):
    c, z = Constellation(rng.standard_normal((3, 7))), 2 * rng.standard_normal((300, 7))
    decided = detection.detect(c, z, 1)
    few = [detection.sufficient_statistics(c, rows) for rows in (c.points, z)]
    assert few[1].shape == (300, 2)
    assert (detection.detect(Constellation(few[0]), few[1], 1) == decided).all()
    padded = Constellation(np.pad(c.points, ((0, 0), (0, 1))))
    assert (detection.detect(padded, np.column_stack([z, rng.random(300)]), 1) == decided).all()
    A = rng.standard_normal((7, 7))
    mapped = [Gaussian(s, np.eye(7) / 2).transform(A).logpdf(z @ A.T) for s in c.points]
    assert (detection.bayes_decide(np.transpose(mapped)) == decided).all()
    gap = c.points[1] - c.points[0]
    one = detection.sufficient_statistics(Constellation(c.points[:2]), z)
    assert one[:, 0] == approx(z @ gap / np.linalg.norm(gap))


def test_minimax():
    worst = detection.minimax(Constellation([0, 2]), 2, costs=[[0, 1], [3, 0]])
    assert (worst.priors[1], worst.risk) == approx((0.406256, 0.260948), abs=5e-7)


def test_neyman_pearson(rng):
    snr_db = 20 * math.log10(2)
    assert theory.detection_probability(0.1, snr_db=snr_db) == approx(0.763760, abs=5e-7)
    pfa = theory.q(np.linspace(8, -8, 100_001))
    area = np.trapezoid(theory.detection_probability(pfa, snr_db=snr_db), pfa)
    assert area == approx(0.921350, abs=5e-7)
    y = np.arange(200_000) % 2
    z = 2 * y + rng.standard_normal(len(y))
    test = roc.neyman_pearson(y, z, pfa=0.1)
    assert (test.threshold, test.pd) == approx((theory.q_inverse(0.1), 0.763760), abs=0.015)
    assert roc.roc_auc_score(y, z) == approx(0.921350, abs=0.002)


# Learning from data


def test_least_squares(rng):
    X, Y = rng.exponential(size=(50, 3)), rng.standard_normal((50, 2))
    joint, both = Gaussian.fit(np.hstack([X, Y])), np.hstack([X, Y])
    C, R, m = joint.cov, both.T @ both / 50, joint.mean
    affine = estimation.affine_mmse(C[:3, :3], C[3:, :3], C[3:, 3:], mean_x=m[:3], mean_y=m[3:])
    linear = estimation.linear_mmse(R[:3, :3], R[3:, :3], R[3:, 3:])
    for estimator, intercept in (affine, True), (linear, False):
        predicted = learning.LinearRegression(fit_intercept=intercept).fit(X, Y).predict(X)
        assert predicted == approx(estimator(X))
        assert X.T @ (Y - predicted) == approx(np.zeros((3, 2)), abs=1e-11)
    most_likely = estimation.gaussian_map(X, Y[:, 0], noise_var=1, prior_var=1e20)
    assert most_likely.mean == approx(linear.gain[0])


def test_gradient_descent(rng):
    x, d = rng.standard_normal((2, 60))
    delay_line = linalg.toeplitz(x, np.zeros(3))
    options = {**TEXTBOOK_SGD, "eta0": 0.05, "fit_intercept": False}
    lms = adaptive.LMS(3, 0.05)
    lms.process(x, d)
    assert learning.SGDRegressor(max_iter=1, **options).fit(delay_line, d).coef_ == approx(
        lms.weights
    )
    R, r = delay_line.T @ delay_line / 60, delay_line.T @ d / 60
    full = learning.SGDRegressor(max_iter=9, batch_size=None, **options).fit(delay_line, d)
    assert full.coef_ == approx(estimation.steepest_descent(R, r, 0.05, iterations=9)[-1])


def test_map_and_regularisation(rng):
    X = rng.standard_normal((40, 5))
    y = 3 * X[:, 0] + 0.3 * rng.standard_normal(40)
    ridge = learning.Ridge(0.5 / 0.1, fit_intercept=False).fit(X, y)
    assert ridge.coef_ == approx(estimation.gaussian_map(X, y, noise_var=0.5, prior_var=0.1).mean)
    assert np.count_nonzero(ridge.coef_) == 5
    assert np.flatnonzero(learning.Lasso(0.3).fit(X, y).coef_).tolist() == [0]


@pytest.mark.parametrize("bias", [True, False])
def test_linear_classifier(bias, rng):
    X, y = rng.standard_normal((40, 2)), rng.choice([-1, 1], 40)
    model = learning.LeastSquaresClassifier(fit_intercept=bias).fit(X, y)
    scores = learning.LinearRegression(fit_intercept=bias).fit(X, y).predict(X)
    assert (model.predict(X) == np.where(scores >= 0, 1, -1)).all()
    assert bias or model.predict([[0, 0]]) == 1


def test_logistic_regression(rng):
    mean = log_loss([1, 0, 1], [0.9, 0.1, 0.2])
    assert (3 * mean, mean) == approx((1.820159, 0.606720), abs=5e-7)
    X = rng.standard_normal((200, 2))
    y = rng.random(200) < special.expit(X @ [2, -1])
    model = learning.LogisticRegression(C=np.inf, fit_intercept=False).fit(X, y)
    p = model.predict_proba(X)[:, 1]
    assert p == approx(special.expit(X @ model.coef_[0]))
    for nudge in 0.01 * rng.standard_normal((8, 2)):
        assert log_loss(y, p) < log_loss(y, special.expit(X @ (model.coef_[0] + nudge)))
    apart, signs = X + np.sign(X[:, :1]) * [1, 0], X[:, 0] > 0
    perceptron = learning.SGDClassifier("perceptron", **TEXTBOOK_SGD, eta0=1, max_iter=30)
    assert perceptron.fit(apart, signs).score(apart, signs) == 1


def test_softmax_regression(rng):
    outputs = [[0.3, 0.5, 0.2], [0, 0, 1], [0.4, 0.5, 0.1]]
    assert log_loss([1, 2, 0], outputs) == approx(0.536479, abs=5e-7)
    X, y = rng.standard_normal((90, 2)), np.arange(90) % 3
    model = learning.LogisticRegression(C=np.inf).fit(X, y)
    p = model.predict_proba(X)
    assert p == approx(special.softmax(X @ model.coef_.T + model.intercept_, axis=1))
    assert X.T @ (p - np.eye(3)[y]) == approx(np.zeros((2, 3)), abs=1e-3)


def test_entropy():
    fair, loaded = [1 / 6] * 6, [0.4, 0.1, 0.01, 0.09, 0.25, 0.15]
    assert (entropy(fair), entropy(loaded)) == approx((2.584963, 2.150601), abs=5e-7)
    assert kl_divergence(fair, loaded) == approx(cross_entropy(fair, loaded) - entropy(fair))
    with pytest.raises(ValueError, match="sum to 1"):
        entropy([0.4, 0.4])


def test_pca_and_lda(rng):
    y = np.arange(400) % 2
    X = rng.standard_normal((400, 2)) @ H.T + y[:, None]
    k = estimation.kl_expansion(np.cov(X.T))
    assert learning.PCA().fit(X).components_ == approx(k.eigenvectors.T)
    first, second = Gaussian.fit(X[::2]), Gaussian.fit(X[1::2])
    fisher = np.linalg.solve((first.cov + second.cov) / 2, second.mean - first.mean)
    assert learning.LinearDiscriminantAnalysis().fit(X, y).coef_[0] == approx(fisher)


def test_working_with_data():
    train, validation, test = learning.split(np.ones((100_000, 1)), np.arange(100_000), rng=0)
    assert [len(y) for _, y in (train, validation, test)] == [70_000, 15_000, 15_000]
    assert (np.diff(train[1]) < 0).any()
    # With x = y = 1, every update multiplies 1 - w by 1 - eta, so w counts the updates.
    options = {**TEXTBOOK_SGD, "shuffle": True, "eta0": 1e-4, "fit_intercept": False}
    model = learning.SGDRegressor(batch_size=70, max_iter=2, random_state=0, **options)
    model.fit(train[0], np.ones(70_000), validation=(validation[0], np.ones(15_000)))
    left = (1 - 1e-4) ** np.array([1000, 2000])
    assert 1 - model.coef_[0] == approx(left[1])
    assert model.validation_loss_curve_ == approx(left**2 / 2)
    # With eta = 1, w is the last target seen, which moves if each epoch has a new order.
    model.set_params(batch_size=1, eta0=1, max_iter=4).fit(*train, validation=validation)
    assert len(set(model.validation_loss_curve_)) == 4


def test_overfitting():
    rng = np.random.default_rng(4)
    xs = np.linspace(-1, 1, 10), np.linspace(-1, 1, 400)
    ys = [np.sin(np.pi * x) + rng.normal(0, 0.25, len(x)) for x in xs]

    def errors(model, degree):
        tables = [learning.polynomial_features(x, degree) for x in xs]
        model.fit(tables[0], ys[0])
        return [np.mean((model.predict(X) - y) ** 2) for X, y in zip(tables, ys, strict=True)]

    training, test = np.transpose([errors(learning.LinearRegression(), n) for n in range(1, 10)])
    assert (np.diff(training) < 0).all()
    assert training[-1] == approx(0)
    assert test[-1] > 4 * test[2]
    assert errors(learning.Ridge(0.01), 9)[1] < test[2]

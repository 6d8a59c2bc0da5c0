import dataclasses
import pickle

import mpmath
import numpy as np
import pytest
from scipy import stats

from fastinfer.estimation import Gaussian, gaussian_map


def random_gaussian(normal, size, rank):
    root = normal(size, rank)
    return Gaussian(normal(size), root @ root.conj().T)


def as_real(g):
    if np.isrealobj(g.mean):
        return stats.multivariate_normal(g.mean, g.cov, allow_singular=True)
    cov = (np.kron(g.cov.real, np.eye(2)) + np.kron(g.cov.imag, [[0, -1], [1, 0]])) / 2
    return stats.multivariate_normal(g.mean.view(float), cov, allow_singular=True)


@pytest.mark.parametrize(("size", "rank"), [(1, 1), (3, 3), (5, 2), (12, 20)])
def test_samples_and_density(normal, size, rank):
    g = random_gaussian(normal, size, rank)
    x = g.sample(40_000, rng=1)
    assert g.rank == min(size, rank)
    np.testing.assert_allclose(g.logpdf(x), as_real(g).logpdf(x.view(float)), rtol=1e-9)
    fitted, spread = Gaussian.fit(x), g.cov.real.max()
    np.testing.assert_allclose(fitted.mean, g.mean, atol=0.02 * spread**0.5)
    np.testing.assert_allclose(fitted.cov, g.cov, atol=0.03 * spread)
    assert fitted.rank == g.rank
    assert np.isfinite(fitted.logpdf(x)).all()
    np.testing.assert_array_equal(g.sample(3, rng=1), g.sample(3, rng=np.random.default_rng(1)))


def test_the_joint_density_is_the_marginal_times_the_conditional(normal):
    for decades in 0, 15:
        units = np.logspace(0, decades, 5)[[2, 0, 4, 1, 3]]
        plain = random_gaussian(normal, 5, 7)
        g = plain.transform(np.diag(units))
        x = g.sample(rng=2)
        assert g.logpdf(x) == pytest.approx(
            plain.logpdf(x / units) - np.log(units).sum() * (2 if np.iscomplexobj(x) else 1)
        )
        given = g.condition([3, 0], x[[3, 0]])
        parts = g.marginal([3, 0]).logpdf(x[[3, 0]]) + given.logpdf(x[[1, 2, 4]])
        assert g.logpdf(x) == pytest.approx(parts)


def test_conditioning_a_singular_gaussian_leaves_the_right_rank(normal):
    for _ in range(40):
        g = random_gaussian(normal, 6, 3)
        x = g.sample(rng=3)
        for seen in range(6):
            given = g.condition(range(seen), x[:seen])
            assert given.rank == max(3 - seen, 0)
        np.testing.assert_allclose(given.mean, x[5:], atol=1e-9)


def test_a_nearly_singular_process_stays_uncertain_far_from_what_was_seen():
    t = np.linspace(0, 3, 60)
    g = Gaussian(0, np.exp(-0.5 * (t[:, None] - t) ** 2))
    given = g.condition(range(20), np.sin(t[:20]))
    assert given.mean[0] == pytest.approx(np.sin(t[20]), abs=1e-5)
    assert given.cov[0, 0] < 1e-9
    assert 0.01 < given.cov[-1, -1] < 1


def test_a_seed_draws_what_it_always_has():
    g = Gaussian([0, 1, 2], [[2, 1, 0.5], [1, 3, 1], [0.5, 1, 7]])
    np.testing.assert_allclose(
        g.sample(rng=0), [0.8898110069621047, 1.2177711309806254, 1.7314970866733954], rtol=1e-12
    )
    np.testing.assert_allclose(
        g.marginal([2, 1]).sample(rng=0), [1.7314970866733954, 1.2177711309806254], rtol=1e-12
    )


def test_a_constant_gaussian_draws_its_mean(normal):
    mean = normal(3)
    np.testing.assert_array_equal(Gaussian(mean, np.zeros((3, 3))).sample(2), [mean, mean])


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("order", "CF")
def test_the_density_reads_either_order_and_names_a_flaw(normal, rank, order):
    g = random_gaussian(normal, 3, rank)
    x = np.array(g.sample(37, rng=0), order=order)
    np.testing.assert_allclose(g.logpdf(x), [g.logpdf(row) for row in x])
    for flaw, name in (np.nan, "NaN"), (-np.inf, "infinity"):
        x[36, 1] = flaw
        with pytest.raises(ValueError, match=rf"x has {name} at index \(36, 1\)"):
            g.logpdf(x)


def test_points_off_the_support():
    g = Gaussian([0, 0, 5], [[1, 1, 0], [1, 1, 0], [0, 0, 0]])
    assert g.logpdf([1, 1, 5]) == pytest.approx(stats.norm.logpdf(2**0.5, scale=2**0.5))
    assert g.pdf([[1, 1.001, 5], [1, 1, 5.001]]).tolist() == [0, 0]
    with pytest.raises(ValueError, match="cannot occur"):
        g.condition([0, 1], [1, 2])
    assert not g.transform([1, -1, 0]).cov.any()


def test_fit_divides_by_n_and_the_result_is_frozen():
    g = Gaussian.fit([1, 3])
    assert (g.mean.tolist(), g.cov.tolist()) == ([2], [[1]])
    np.testing.assert_allclose(g.logpdf([1, 2, 3]), stats.norm.logpdf([-1, 0, 1]))
    assert g.logpdf(np.float32([1, 2])).dtype == np.float32
    copy = pickle.loads(pickle.dumps(g))
    assert copy == g
    assert copy.logpdf(1) == g.logpdf(1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        g.mean = 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.logpdf([1, 2, 3]), r"shape \(2,\)"),
        (lambda g: g.logpdf([1j, 2]), "must be real"),
        (lambda g: g.marginal([2]), "from 0 to 1"),
        (lambda g: g.marginal([0.5]), "integers"),
        (lambda g: g.marginal([0, 0]), "repeat"),
        (lambda g: g.condition([0, 1], [0, 0]), "leave at least one"),
        (lambda g: g.condition([0], [0, 0]), "values must have length 1"),
        (lambda g: g.transform(np.eye(3)), "2 columns"),
        (lambda g: g.sample(10**12), "size"),
        (lambda g: Gaussian([0, 0, 0], g.cov), "mean must have length 2"),
        (lambda g: gaussian_map([[1]], [1], noise_var=0, prior_var=1), "noise_var"),
        (lambda g: gaussian_map([[np.nan]], [1], noise_var=1, prior_var=1), "X has NaN"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(Gaussian([0, 0], np.eye(2)))


@pytest.mark.parametrize("samples", [0, 2, 30])
def test_the_posterior_is_the_conditional_of_the_joint_gaussian(normal, samples):
    X, y = normal(samples, 4), normal(samples)
    noise, prior = np.linspace(0.5, 2, samples), np.array([1, 2, 3, 4.0])
    H = np.block([[X, np.eye(samples)], [np.eye(4), np.zeros((4, samples))]])
    joint = Gaussian(0, np.diag(np.r_[prior, noise]).astype(X.dtype)).transform(H)
    expected = joint.condition(range(samples), y)
    posterior = gaussian_map(X, y, noise_var=noise, prior_var=prior)
    np.testing.assert_allclose(posterior.mean, expected.mean, atol=1e-12)
    np.testing.assert_allclose(posterior.cov, expected.cov, atol=1e-12)


def test_the_posterior_keeps_its_digits_on_nearly_collinear_columns(normal):
    X, y = np.vander(100 + normal(30), 4), normal(30)
    with mpmath.workdps(60):
        A = mpmath.matrix(X)
        exact = mpmath.lu_solve(A.H * A + mpmath.eye(4) / 2**40, A.H * mpmath.matrix(y))
    posterior = gaussian_map(X, y, noise_var=2, prior_var=2**41)
    np.testing.assert_allclose(posterior.mean, [complex(w) for w in exact], rtol=1e-7)


def test_the_density_on_a_grid_keeps_its_shape():
    g, grid = Gaussian([1, 0], [[2, 1], [1, 1]]), np.dstack(np.mgrid[:3, :4])
    np.testing.assert_allclose(g.pdf(grid), stats.multivariate_normal(g.mean, g.cov).pdf(grid))


def test_a_derived_gaussian_still_holds_what_its_parent_allows():
    rng = np.random.default_rng(3)
    for _ in range(20):
        root, mean = rng.standard_normal((6, 2)), rng.standard_normal(6)
        g, x = Gaussian(mean, root @ root.T), mean + root @ rng.standard_normal(2)
        given = g.condition([0, 1], x[:2])
        assert given.logpdf(x[2:]) == given.marginal([1]).logpdf(x[3]) == 0
        assert given.logpdf(x[2:] + 1e-3) == -np.inf
        np.testing.assert_allclose(given.condition([0], x[2]).mean, x[3:])
        null = np.linalg.svd(root)[0][:, -1]
        assert np.isfinite(g.transform(null).logpdf(null @ x))

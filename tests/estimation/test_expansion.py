import mpmath
import numpy as np
import pytest

from fastinfer.estimation import Gaussian, affine_mmse, kl_expansion, steepest_descent


@pytest.mark.parametrize(("size", "rank"), [(1, 1), (4, 4), (5, 2), (30, 30), (30, 11)])
@pytest.mark.parametrize("decades", [0, 5, 15])
def test_coordinates_are_uncorrelated_in_any_units(normal, size, rank, decades):
    units = np.random.default_rng(0).permutation(np.logspace(0, decades, size))
    root = normal(size, rank) * units[:, None]
    k = kl_expansion(root @ root.conj().T)
    assert (np.diff(k.eigenvalues) <= 0).all()
    assert np.count_nonzero(k.eigenvalues) == rank
    assert k.eigenvalues.sum() == pytest.approx(np.linalg.norm(root) ** 2)
    np.testing.assert_allclose(k.eigenvectors.conj().T @ k.eigenvectors, np.eye(size), atol=1e-13)
    white = k.whiten(root.T)
    np.testing.assert_allclose(white.T @ white.conj(), np.diag(np.arange(size) < rank), atol=1e-7)
    back = k.inverse_transform(k.transform(root.T))
    np.testing.assert_allclose(back / units, root.T / units, atol=1e-7)


def test_small_eigenvalues_keep_their_digits(normal):
    root = normal(5, 8) * np.array([1, 1e15, 1e7, 1e-3, 1e15])[:, None]
    cov = root @ root.conj().T
    with mpmath.workdps(70):
        exact = mpmath.eigh(mpmath.matrix((cov + cov.conj().T) / 2), eigvals_only=True)
    expected = sorted((float(value.real) for value in exact), reverse=True)
    np.testing.assert_allclose(kl_expansion(cov).eigenvalues, expected, rtol=1e-12)


def test_a_repeated_large_variable_does_not_drown_a_small_one():
    root = np.array([[0.6, 0.8], [3e15, 0], [3e15, 0]])
    np.testing.assert_allclose(kl_expansion(root @ root.T).eigenvalues, [18e30, 0.64, 0])


def test_mean_truncation_and_precision():
    k = kl_expansion([[5, -3], [-3, 5]], mean=[10, 20])
    np.testing.assert_allclose(k.transform([11, 19]), [2**0.5, 0], atol=1e-14)
    np.testing.assert_allclose(k.inverse_transform([[2**0.5]]), [[11, 19]])
    assert k.whiten(np.ones((3, 2), np.float32)).dtype == np.float32
    assert not kl_expansion(np.zeros((2, 2))).whiten([1, 2]).any()
    with pytest.raises(ValueError, match="coordinates must have shape"):
        k.inverse_transform([1, 2, 3])


def test_a_singular_covariance_rounded_to_float32_is_valid():
    root = np.random.default_rng(1).standard_normal((20, 3)).astype(np.float32)
    assert np.count_nonzero(kl_expansion(root @ root.T).eigenvalues) == 3


@pytest.mark.parametrize(
    "call",
    [
        kl_expansion,
        lambda cov: Gaussian(0, cov),
        lambda cov: affine_mmse(cov, np.zeros(len(cov)), 1),
        lambda cov: steepest_descent(cov, np.zeros(len(cov)), 0.1, iterations=1),
    ],
)
@pytest.mark.parametrize(
    ("cov", "reason"),
    [
        ([[1, 0, 0], [0, 1, 0]], "square"),
        ([[1, 0.5], [0.4, 1]], "not symmetric"),
        ([[1e30, 0, 0], [0, 1, 0.5], [0, 0.4, 1]], "not symmetric"),
        ([[1, 0.5j], [0.5j, 1]], "not Hermitian"),
        ([[1e30, 0], [0, -1]], "variance 1 is negative"),
        ([[1, 2], [2, 1]], "correlation of 2"),
        ([[1e30, 2e15], [2e15, 1]], "correlation of 2"),
        ([[0, 1e-20], [1e-20, 1]], "beside a variance of 0"),
        ([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], "negative eigenvalue -0.8"),
        ([[1, np.nan], [np.nan, 1]], r"NaN at index \(0, 1\)"),
        (np.broadcast_to(1.0, (10**5, 10**5)), "at most 8192"),
    ],
)
def test_what_is_no_covariance_is_refused_with_the_reason(call, cov, reason):
    with pytest.raises(ValueError, match=reason):
        call(cov)


def test_a_dependent_variable_in_small_units_keeps_its_digits():
    rng = np.random.default_rng(0)
    for _ in range(20):
        units, root = rng.permutation([1e8, 1e8, 1e8, 1e-7, 1, 1e-4]), rng.standard_normal((6, 2))
        k = kl_expansion(root @ root.T * np.outer(units, units))
        rebuilt = (k.eigenvectors * k.eigenvalues) @ k.eigenvectors.T
        np.testing.assert_allclose(rebuilt / np.outer(units, units), root @ root.T, atol=1e-9)

import pickle

import numpy as np
import pytest

from fastinfer import DivergenceError
from fastinfer.estimation import Moments, affine_mmse, linear_mmse, steepest_descent
from fastinfer.reference import estimation as reference


@pytest.mark.parametrize("decades", [0, 15])
def test_the_error_is_orthogonal_to_the_observations(normal, decades):
    rng = np.random.default_rng(0)
    for _ in range(60):
        nx, ny, sources = rng.integers(1, 7, 3)
        units = 10 ** rng.uniform(0, decades, nx + ny)
        data = (normal(40, sources) @ normal(sources, nx + ny) + normal(nx + ny)) * units
        x, y = data[:, :nx], data[:, nx:]
        moments = Moments().update(data)
        K, m, R = moments.cov * (39 / 40), moments.mean, data.T @ data.conj() / 40
        affine = affine_mmse(K[:nx, :nx], K[nx:, :nx], K[nx:, nx:], mean_x=m[:nx], mean_y=m[nx:])
        linear = linear_mmse(R[:nx, :nx], R[nx:, :nx], R[nx:, nx:])
        for estimator in affine, linear:
            error = (y - estimator(x)) / units[nx:]
            np.testing.assert_allclose(error.T @ (x / units[:nx]).conj() / 40, 0, atol=1e-7)
            predicted = estimator.error_cov / np.outer(units[nx:], units[nx:])
            np.testing.assert_allclose(error.T @ error.conj() / 40, predicted, atol=1e-7)
            assert estimator.mse == pytest.approx(estimator.error_cov.trace().real)
        np.testing.assert_allclose((y - affine(x)).mean(axis=0) / units[nx:], 0, atol=1e-9)
        np.testing.assert_allclose(x @ affine.gain.T + affine.offset, affine(x), rtol=1e-7)
        assert 0 <= affine.mse <= linear.mse * (1 + 1e-9)


def test_repeated_and_constant_observations():
    m = affine_mmse([[1, 1, 0], [1, 1, 0], [0, 0, 0]], [[1, 1, 0]], [[2]])
    np.testing.assert_allclose(m.gain, [[0.5, 0.5, 0]])
    assert m.mse == pytest.approx(1)
    assert affine_mmse(0, 0, 3, mean_y=7)(5) == 7
    assert affine_mmse(0.3, 0.3 * 0.7, 0.3 * 0.49).mse == 0


def test_shapes_follow_the_moments():
    assert affine_mmse(1, 0.5, 1)([1, 2, 3]).tolist() == [0.5, 1, 1.5]
    m = linear_mmse(np.eye(2), [[1, 0]], [[2]])
    assert (m([1, 2]).shape, m([[1, 2]] * 3).shape) == ((1,), (3, 1))
    assert m(np.ones(2, np.float32)).dtype == np.float32
    assert pickle.loads(pickle.dumps(m)) == m


@pytest.mark.parametrize(
    ("moments", "message"),
    [
        ((1, 2, 1), "cov_yx is too large"),
        (([[1, 1], [1, 1]], [0.5, 0.1], 1), "cov_yx is too large"),
        ((0, 1e-9, 1), "cov_yx is too large"),
        ((np.eye(3), np.zeros((3, 2)), np.eye(2)), r"shape \(2, 3\)"),
        ((1, 0, -1), "cov_y is not a covariance"),
    ],
)
def test_impossible_moments_are_refused(moments, message):
    with pytest.raises(ValueError, match=message):
        affine_mmse(*moments)


@pytest.mark.parametrize("iterations", [0, 1, 2, 9, 16, 100, 10_001])
def test_descent_matches_the_recursion(normal, iterations):
    root, r = normal(3, 5), normal(3)
    R = root @ root.conj().T
    step = 1.9 / np.linalg.eigvalsh(R)[-1]
    expected = reference.steepest_descent(R, r, step, iterations)
    path = steepest_descent(R, r, step, iterations=iterations)
    np.testing.assert_allclose(path, expected, atol=1e-12)
    rest = steepest_descent(
        R, r, step, iterations=iterations // 2, start=path[-1 - iterations // 2]
    )
    np.testing.assert_allclose(rest[-1], path[-1], atol=1e-12)


def test_an_unstable_step_is_an_error_that_names_a_stable_one():
    with pytest.raises(DivergenceError, match=r"any below 0\.25"):
        steepest_descent([[5, -3], [-3, 5]], [1, 0], 0.26, iterations=10)
    with pytest.raises(ValueError, match="iterations"):
        steepest_descent(1, 1, 0.1, iterations=10**12)

import threading
import time

import numpy as np
import pytest

from fastinfer._numerics import linalg
from fastinfer.estimation import kl_expansion


@pytest.mark.parametrize("rank", [0, 4, 9])
def test_the_pivoted_factor_restores_the_matrix(normal, rank):
    root = normal(9, rank)
    factor, order = linalg.pivoted_cholesky(np.tril(linalg.gram(root)), 1e-9)
    assert factor.shape == (9, rank)
    np.testing.assert_allclose(linalg.gram(factor), linalg.gram(root[order]), atol=1e-12)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_triangular_systems_are_solved(normal, lower, transposed):
    triangle, right = np.tril(normal(5, 5)) + 4 * np.eye(5), normal(5, 3).real
    triangle = triangle if lower else triangle.T
    solution = linalg.solve_triangular(triangle, right, lower=lower, transposed=transposed)
    matrix = triangle.conj().T if transposed else triangle
    np.testing.assert_allclose(matrix @ solution, right, atol=1e-12)


@pytest.mark.parametrize("shape", [(1, 2), (7, 3), (5, 40)])
def test_appended_rows_join_the_qr_factorisation(normal, shape):
    upper, rows = np.triu(normal(shape[1], shape[1])), normal(*shape)
    result, stacked = linalg.qr_append_rows(upper, rows), np.vstack([upper, rows])
    assert not np.tril(result, -1).any()
    np.testing.assert_allclose(result.conj().T @ result, stacked.conj().T @ stacked, atol=1e-11)


@pytest.mark.parametrize(("earlier", "rows", "columns"), [(3, 9, 3), (0, 2, 5), (40, 50, 40)])
def test_an_updated_qr_is_that_of_the_stacked_rows(earlier, rows, columns):
    stacked = np.random.default_rng(0).standard_normal((earlier + rows, columns))
    upper = linalg.updated_qr(stacked[:earlier], stacked[earlier:], columns)
    np.testing.assert_allclose(upper.T @ upper, stacked.T @ stacked, atol=1e-11)


def test_other_threads_run_while_lapack_does():
    X, ticks = np.random.default_rng(0).standard_normal((400, 400)), 0
    worker = threading.Thread(target=linalg.svd_by_qr_iteration, args=[X])
    worker.start()
    while worker.is_alive():
        ticks += 1
        time.sleep(1e-4)
    assert ticks > 15


def test_ctrl_c_in_a_large_expansion(stops_on_ctrl_c):
    kl_expansion(1.0)
    stops_on_ctrl_c(lambda: [kl_expansion(cov) for cov in [np.eye(1100) + 0.5] * 100])

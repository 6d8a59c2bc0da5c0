import threading
import time

import numpy as np
import pytest

from fastinfer._numerics import linalg
from fastinfer.estimation import kl_expansion


@pytest.mark.parametrize("rank", [0, 4, 9])
def test_both_ways_into_lapack_agree(normal, rank, monkeypatch):
    root, right = normal(9, rank), normal(rank, 3).real

    def solutions():
        factor, order = linalg.pivoted_cholesky(np.tril(linalg.gram(root)), 1e-9)
        np.testing.assert_allclose(linalg.gram(factor), linalg.gram(root[order]), atol=1e-12)
        return [
            linalg.substitute(triangle, right, lower=lower, transposed=transposed)
            for triangle, lower in [(factor[:rank], True), (factor[:rank].T, False)]
            for transposed in (False, True)
        ]

    wrapped = solutions()
    monkeypatch.setattr(linalg, "_BRIEF", 0)
    np.testing.assert_allclose(solutions(), wrapped, rtol=1e-12)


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

import os

import pytest
from threadpoolctl import threadpool_limits

# Peers written in Rust read this once, when they start their pool.
os.environ["RAYON_NUM_THREADS"] = "1"


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the first size of each case")


@pytest.fixture(autouse=True)
def _one_blas_thread():
    import scipy.linalg  # noqa: F401  (a library must be loaded for the limit to reach it)

    with threadpool_limits(1):
        yield

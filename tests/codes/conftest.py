import numpy as np
import pytest
from scipy import sparse


@pytest.fixture(scope="session")
def random_matrix():
    """Make H with `weight` ones in each column, less those that fall on each other."""

    def make(rows, columns, weight, seed=0):
        checks = np.random.default_rng(seed).permutation(np.arange(columns * weight) % rows)
        places = checks, np.repeat(np.arange(columns), weight)
        H = sparse.csr_array((np.ones(len(checks), int), places), (rows, columns))
        H.data %= 2
        return H

    return make


@pytest.fixture(scope="session")
def send():
    """Return random messages, and the LLRs of their codewords after BPSK at an Eb/N0."""

    def over_awgn(code, frames, ebn0_db, seed=0):
        rng = np.random.default_rng(seed)
        bits = rng.integers(2, size=(frames, code.k), dtype=np.uint8)
        mean = 4 * code.rate * 10 ** (ebn0_db / 10)
        return bits, rng.normal(mean * (2.0 * code.encode(bits) - 1), np.sqrt(2 * mean))

    return over_awgn

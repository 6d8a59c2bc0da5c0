import numpy as np
import pytest


def _link(c, channel=(1, 0.4, -0.2), *, snr_db=28, symbols=4000, hop=1, seed=0):
    """Return the indices sent and the samples received, `hop` of them to a symbol."""
    rng = np.random.default_rng(seed)
    sent = rng.choice(len(c), symbols, p=c.priors)
    z = np.convolve(np.kron(c.points[sent], np.eye(hop)[0]), channel)[: symbols * hop]
    noise = rng.normal(size=(len(z), 2)) @ [1, 1j if z.dtype.kind == "c" else 0]
    return sent, z + noise * (z.std() / noise.std() * 10 ** (-snr_db / 20))


@pytest.fixture(scope="session")
def link():
    return _link

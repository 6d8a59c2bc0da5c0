import numpy as np
import pytest

from fastinfer.constellations import Constellation, apsk, orthogonal, pam, psk, qam, simplex

RNG = np.random.default_rng(3)
Q64 = qam(64).points


def shaped(points):
    weights = np.exp(-(np.abs(points) ** 2))
    return Constellation(points, priors=weights / weights.sum())


def random(shape, dtype=float):
    points = RNG.standard_normal((*shape, 2)) @ ([1, 1j] if dtype is complex else [1, 0])
    return Constellation(points, priors=RNG.dirichlet(np.ones(shape[0])))


# One for each way through the code.
CONSTELLATIONS = {
    "bpsk": psk(2),
    "qpsk": psk(4),
    "pam": pam(8),
    "three levels": pam(3),
    "rectangle": qam(8),
    "qam": qam(256),
    "cross": qam(32),
    "psk": psk(16),
    "odd ring": Constellation(psk(11).points * (2 - 1j) + 5),
    "apsk": apsk(16),
    "turned grid": Constellation(Q64 * np.exp(0.3j) + 7j),
    "stretched grid": Constellation(Q64.real + 3j * Q64.imag),
    "rounded grid": Constellation((Q64 * np.exp(1j)).astype(np.complex64)),
    "relabelled grid": Constellation(RNG.permutation(qam(16).points)),
    "half relabelled grid": Constellation(qam(16).points[np.arange(16) ^ np.arange(16) >> 1]),
    "shaped grid": shaped(Q64),
    "grid with any priors": Constellation(qam(16).points, priors=RNG.dirichlet(np.ones(16))),
    "slanted line": Constellation(pam(4).points * (1 + 2j) + 1),
    "grid in space": Constellation(qam(16).coordinates @ np.linalg.qr(RNG.random((5, 2)))[0].T + 1),
    "real pairs": random((8, 2)),
    "two long signals": random((2, 300)),
    "complex vectors": random((8, 3), complex),
    "simplex": simplex(4),
    "orthogonal": orthogonal(16),
    "widely spread": Constellation([0, 1e-3, 1, 1e3j], priors=[0.4, 0.3, 0.2, 0.1]),
}


@pytest.fixture(params=CONSTELLATIONS)
def c(request):
    return CONSTELLATIONS[request.param]


@pytest.fixture
def links(c):
    """Samples with their n0 and gain, in each form that those take."""
    rng = np.random.default_rng(4)

    def link(count, n0, gain, complex_noise):
        shape = count, *[1] * (c.points.ndim - 1)
        sent = c.points[rng.integers(len(c), size=count)]
        noise = rng.standard_normal((*sent.shape, 2)) @ ([1, 1j] if complex_noise else [1, 0])
        gains = np.broadcast_to(1 if gain is None else gain, count).reshape(shape)
        return gains * sent + np.broadcast_to(n0, count).reshape(shape) ** 0.5 * noise, n0, gain

    is_complex = c.points.dtype.kind == "c"
    fading = rng.standard_normal((97, 2)) @ [1, 1j]
    return [
        link(333, 0.1, None, is_complex),
        link(1, 3, None, True),
        link(64, 1e-4, None, is_complex),
        link(31, rng.exponential(size=31), None, False),
        link(33, 0.05, -2, is_complex),
        link(50, 0.05, 0.5 - 1j, True),
        link(97, 10 ** rng.uniform(-4, 1, 97), fading, True),
    ]

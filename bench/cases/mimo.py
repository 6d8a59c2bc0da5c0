"""Several antennas.

16-QAM with a new Rayleigh channel for each vector. For a link, fastinfer and NumPy also draw the
channel, the symbols and the noise; Sionna's times are for its detector alone. NumPy calls batched
LAPACK, and "NumPy by entries" spells out a Cholesky solve on arrays that hold one entry each.
"""

import functools

import numpy as np

from bench.registry import Match, Rival, case, if_installed
from fastinfer.constellations import qam
from fastinfer.detection import detect_mimo
from fastinfer.montecarlo import MIMO, simulate
from fastinfer.reference import mimo as reference

C = qam(16)
RIVAL_SYMBOLS = 1 << 14  # a batch that stays in the cache
ESN0_DB = {("ml", 4): 17.5, ("dfe", 4): 15, ("dfe", 8): 12}  # the first gives an SER of 1e-3
K_BEST = 16  # paths; fewer lose much of ML's error rate


def received(vectors, transmit, receive, n0, fixed=False):
    """Return the indices sent, z and H."""
    rng = np.random.default_rng(0)
    sent = rng.integers(len(C), size=(vectors, transmit))
    H = reference.gaussians(rng, 1, *[vectors] * (not fixed), receive, transmit)
    clean = (H @ C.points[sent, None].astype(np.complex64))[..., 0]
    return sent, clean + reference.gaussians(rng, n0, vectors, receive), H


def link_by_entries(n, vectors, n0, regulariser):
    """Return the errors and symbols of a linear receiver, with the vectors on the last axis."""
    rng, points = np.random.default_rng(0), C.points.astype(np.complex64)
    sent = rng.integers(len(C), size=(n, vectors))
    H = reference.gaussians(rng, 1, n, n, vectors)  # H[j] is a column
    z = (H * points[sent][:, None]).sum(axis=0) + reference.gaussians(rng, n0, n, vectors)
    adjoint = H.conj()
    V, y = np.zeros_like(H), np.empty_like(z)  # V is the inverse of the Cholesky factor of H'H
    for i in range(n):
        gram = (adjoint[i] * H[: i + 1]).sum(axis=1)
        row = np.array([(gram[: j + 1] * V[j, : j + 1].conj()).sum(axis=0) for j in range(i)])
        row = row.reshape(i, vectors).astype(np.complex64, copy=False)
        pivot = gram[i].real + regulariser - (row * row.conj()).real.sum(axis=0)
        V[i, i] = scale = 1 / np.sqrt(np.maximum(pivot, 1e-9))
        for j in range(i):
            V[i, j] = (row[j:] * V[j:i, j]).sum(axis=0) * -scale
        y[i] = ((adjoint[i] * z).sum(axis=0) - (row * y[:i]).sum(axis=0)) * scale
    x = np.array([(V[j:, j].conj() * y[j:]).sum(axis=0) for j in range(n)])
    if regulariser:
        x *= 1 / (1 - regulariser * np.array([(abs(V[j:, j]) ** 2).sum(axis=0) for j in range(n)]))
    return np.count_nonzero(reference.nearest(points, x) != sent), sent.size


def sionna_detector(rule, n, n0):
    import torch
    from sionna.phy import mimo

    torch.set_num_threads(1)
    options = {"constellation_type": "qam", "num_bits_per_symbol": 4, "hard_out": True}
    if rule != "ml":
        equalizer = {"zf": "zf", "mmse": "lmmse"}[rule]
        detector = mimo.LinearDetector(equalizer, "symbol", "maxlog", **options)
    elif n == 2:
        detector = mimo.MaximumLikelihoodDetector("symbol", "maxlog", n, **options)
    else:
        detector = mimo.KBestDetector("symbol", n, K_BEST, **options)
    sent, z, H = received(2048, n, n, n0)
    tensors = torch.from_numpy(z), torch.from_numpy(H), n0 * torch.eye(n, dtype=torch.complex64)

    def run():
        with torch.inference_mode():
            return np.count_nonzero(detector(*tensors).numpy() != sent), sent.size

    return Rival(run, items=sent.size)


@case("Link, zero forcing", "symbol", sizes=[(10**6, 2), (10**6, 8)], rule="zf")
@case(
    "Link, MMSE",
    "symbol",
    sizes=[(10**6, 4)],
    survey=[(10**6, 2), (10**6, 8)],
    headline=(10**6, 4),
    rule="mmse",
)
@case("Link, decision feedback", "symbol", sizes=[(10**6, 4)], rule="dfe")
@case("Link, exact ML", "symbol", sizes=[(10**6, 2), (10**6, 4)], rule="ml")
def link(symbols, antennas, rule):
    """At 4 x 4, Sionna's ML is its K-best detector, and NumPy's is an exhaustive search."""
    n, esn0_db = antennas, ESN0_DB.get((rule, antennas), 20)
    n0 = 10 ** (-esn0_db / 10)
    vectors = max((1 << 18) // len(C) ** n, 4) if rule == "ml" else RIVAL_SYMBOLS // n

    def numpy_link():
        rng = np.random.default_rng(0)
        return reference.link(C.points, C.priors, n0, (vectors, n, n), rule, rng)[0], vectors * n

    def same_rate(ours, theirs):
        errors, sent = theirs
        expected = ours.ser[0] * sent
        assert abs(errors - expected) < 5 * np.sqrt(n * expected) + n

    rivals = {"NumPy": Rival(numpy_link, items=vectors * n)}
    if rule in ("zf", "mmse"):
        by_entries = functools.partial(link_by_entries, n, vectors, n0, n0 * (rule == "mmse"))
        rivals["NumPy by entries"] = Rival(by_entries, items=vectors * n)
    if rule != "dfe":
        rivals["Sionna"] = if_installed(sionna_detector, rule, n, n0)
    options = {"channel": MIMO(n, n), "rule": rule, "rng": 1, "workers": 1}
    ours = functools.partial(simulate, C, esn0_db=esn0_db, symbols=symbols, **options)
    return Match(ours, rivals=rivals, agree=same_rate)


@case(
    "`detect_mimo`, MMSE, an H for each vector",
    "symbol",
    sizes=[(10**5, 4, 4)],
    survey=[(1000, 2, 2), (50_000, 16, 64)],
    fixed=False,
)
@case(
    "`detect_mimo`, MMSE, one H",
    "symbol",
    sizes=[(10**5, 4, 4)],
    survey=[(1000, 2, 2), (200_000, 16, 64)],
    fixed=True,
)
def detect(symbols, transmit, receive, fixed):
    n0 = 0.03
    _, z, H = received(symbols // transmit, transmit, receive, n0, fixed)

    def twin(z, H):
        return reference.mmse(C.points, C.priors, np.asarray(z), np.asarray(H), n0)

    return Match(
        lambda z, H: detect_mimo(C, z, H, n0, rule="mmse", workers=1),
        arrays=[z.astype(complex), H.astype(complex)],
        rivals={"NumPy": twin},
        agree=np.testing.assert_array_equal,
    )

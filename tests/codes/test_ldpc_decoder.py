"""Layered decoding: against its twin and published rates, and on LLRs of any scale."""

import csv
import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from fastinfer.codes import LDPCCode, nr_ldpc
from fastinfer.constellations import psk, qam
from fastinfer.montecarlo import Rayleigh, simulate
from fastinfer.reference import ldpc as reference

each_method = pytest.mark.parametrize("method", ["min-sum", "sum-product"])


def lost(found, bits):
    return int((found != bits).any(axis=1).sum())


@pytest.fixture(scope="module")
def H(random_matrix):
    return random_matrix(101, 203, 3)


@pytest.mark.parametrize("iterations", [1, 2, 6])
def test_sum_product_equals_its_twin(H, send, iterations):
    code = LDPCCode(H, method="sum-product", iterations=iterations)
    _, llr = send(code, 100, 1.5)
    twin = reference.decode(reference.layers(code.H), llr, reference.sum_product, iterations)
    assert lost(code.decode(llr), twin[:, code.information_columns]) <= 1  # a near tie


@pytest.mark.parametrize("degree", [4, 5, 6, 7, 8, 9, 17, 24, 25, 40])
def test_min_sum_is_as_good_as_its_twin_at_each_degree(random_matrix, send, degree):
    code = LDPCCode(random_matrix(60, 20 * degree, 3))
    bits, llr = send(code, 300, 1.2 + 2 * code.rate + 2 * code.rate**8)
    twin = reference.decode(reference.layers(code.H), llr, reference.min_sum)
    expected = lost(twin[:, code.information_columns], bits)
    assert 5 < expected < 200
    assert lost(code.decode(llr), bits) <= 1.1 * expected + 3


@each_method
def test_a_frame_does_not_depend_on_its_neighbours(H, send, method):
    code = LDPCCode(H, method=method)
    _, llr = send(code, 700, 2.5)
    llr[::7] *= 1e10
    together = code.decode(llr, workers=1)
    order = np.random.default_rng(0).permutation(len(llr))
    assert_array_equal(code.decode(llr[order], workers=3), together[order])
    assert_array_equal([code.decode(frame) for frame in llr[:200]], together[:200])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_min_sum_ignores_the_scale(H, send, dtype):
    code = LDPCCode(H)
    llr = send(code, 200, 2)[1].astype(dtype)
    for octaves in [-100, 100, *([-900, 900] if dtype is np.float64 else [])]:
        assert_array_equal(code.decode(llr * dtype(2.0**octaves)), code.decode(llr))


@pytest.mark.parametrize("scale", [np.float32(1e-39), np.float32(1e-42), 1e-310, 1e-320])
def test_min_sum_takes_subnormal_llrs(H, send, scale):
    code = LDPCCode(H)
    bits, llr = send(code, 200, 3)
    tiny = llr.astype(type(scale)) * scale
    assert lost(code.decode(tiny), bits) <= lost(code.decode(llr), bits) + 3


@pytest.mark.parametrize("scale", [1e3, 1e30, 1e200])
def test_sum_product_corrects_errors_on_a_large_scale(H, send, scale):
    code = LDPCCode(H, method="sum-product")
    bits, llr = send(code, 200, 4.5)
    assert lost(code.decode(llr * scale), bits) <= 3


@each_method
@pytest.mark.parametrize("share", [0.01, 0.2, 0.6, 0.8])
@pytest.mark.parametrize("size", [1e3, 1e30, np.inf])
def test_known_bits_do_not_drown_the_others(H, send, method, share, size):
    code = LDPCCode(H, method=method)
    bits, llr = send(code, 300, 2)
    known = np.random.default_rng(1).random(llr.shape) < share
    helped = np.where(known, (code.encode(bits) - 0.5) * size, llr).astype(np.float32)
    rule = reference.min_sum if method == "min-sum" else reference.sum_product
    twin = reference.decode(reference.layers(code.H), helped.clip(-500, 500), rule)
    assert lost(code.decode(helped), bits) <= lost(twin[:, code.information_columns], bits) + 2


@pytest.mark.parametrize(("scale", "tiny"), [(1, 1e-300), (1e30, 1e-30), (1, 1e-12)])
def test_tiny_llrs_are_as_good_as_erasures(H, send, scale, tiny):
    code = LDPCCode(H)
    bits, llr = send(code, 300, 3.5)
    weak = np.random.default_rng(1).random(llr.shape) < 0.1
    erased, nearly = (code.decode(llr * np.where(weak, size, scale)) for size in (0, tiny))
    assert lost(nearly, bits) <= lost(erased, bits) + 4 < 40


def test_the_widest_range_of_single_precision(H, send):
    code = LDPCCode(H)
    bits, llr = send(code, 300, 2)
    known = np.random.default_rng(1).random(llr.shape) < 0.3
    mixed = np.where(known, (code.encode(bits) - 0.5) * 1e30, llr * 1e-30)
    assert lost(code.decode(mixed.astype(np.float32)), bits) <= 2


@each_method
@pytest.mark.parametrize("size", [1, np.inf])
def test_erasures_are_filled_as_by_peeling(H, send, method, size):
    code = LDPCCode(H, method=method, iterations=100)
    bits, _ = send(code, 200, 0)
    erased = np.random.default_rng(1).random((200, code.n)) < 0.38
    found = code.decode(np.where(erased, 0, (code.encode(bits) - 0.5) * 2 * size * 20))
    checks = code.H.toarray().astype(float)
    for _ in range(100):
        erased &= (erased @ checks.T == 1) @ checks == 0
    peeled = ~erased.any(axis=1)
    assert 50 < peeled.sum() < 200
    assert_array_equal(found[peeled], bits[peeled])


@each_method
def test_weak_bits_that_nothing_else_decides_keep_their_say(method):
    code = LDPCCode([[0, 1, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1]], method=method)
    assert code.information_columns.tolist() == [0, 1, 2, 4]
    assert code.decode([1e-3, -50, -50, -50, 3e-3, -1e-3]).tolist() == [1, 0, 0, 1]


@each_method
def test_a_certain_bit_is_never_overturned(method):
    star = np.hstack([np.ones((30, 1)), np.eye(30)])
    assert LDPCCode(star, method=method).decode([np.inf] + [-9] * 30).tolist() == [1]


def frame_errors(code, ebn0_db, frames, **options):
    r = simulate(psk(2), code=code, ebn0_db=ebn0_db, symbols=frames * code.n, rng=1, **options)
    return int(r.frame_errors[0])


def test_the_link_agrees_with_its_twin(random_matrix):
    c, code, rng = (
        qam(16),
        LDPCCode(random_matrix(100, 200, 3), method="sum-product"),
        np.random.default_rng(0),
    )
    bits = rng.integers(2, size=(1500, code.k))
    n0 = 10**-0.4 / (4 * code.rate)
    llr = reference.received_llrs(c.coordinates, code.encode(bits), n0, rng)
    twin = lost(code.decode(llr), bits) / len(bits)
    r = simulate(c, code=code, ebn0_db=4, precision=0.03, rng=1)
    assert 0.1 < twin == pytest.approx(r.fer[0], abs=0.04)


def test_sum_product_on_5g_is_no_worse_than_flooding():
    """Sionna's decoder lost 48 frames of 3,000."""
    code = nr_ldpc(1024, 2048, method="sum-product", iterations=50)
    assert 5 <= frame_errors(code, 1.25, 1500) <= 32


def test_min_sum_frees_the_bits_that_stick_on_5g():
    """Sum-product loses 3 of these frames, and min-sum with a single factor 33."""
    code = nr_ldpc(1024, 3072, bits_per_symbol=4)
    r = simulate(qam(16), code=code, ebn0_db=3, symbols=20_000 * 768, rng=2)
    assert r.frame_errors[0] <= 14


@pytest.mark.parametrize(
    ("name", "ebn0_db", "fading_db", "k"),
    [
        ("WIMAX_288_576", "1.50", 4, 288),
        ("WIFI_540_648", "3.50", 9.5, 540),
        ("CCSDS_64_128", "3.00", 6, 64),
        ("10GBPS-ETHERNET_1723_2048", "3.20", 9, 1723),
    ],
)
def test_published_codes(data, name, ebn0_db, fading_db, k):
    with open(data / "codes" / "aff3ct_ldpc.csv", encoding="utf-8") as file:
        key = name, "sum-product", ebn0_db
        (row,) = (r for r in csv.DictReader(file) if (r["code"], r["method"], r["ebn0_db"]) == key)
    read = functools.partial(LDPCCode.from_alist, data / "codes" / f"{name}.alist")
    frames, theirs = int(row["frames"]), int(row["frame_errors"])
    exact = read(method="sum-product", iterations=int(row["iterations"]))
    ours = frame_errors(exact, float(ebn0_db), frames)
    assert exact.k == k
    assert stats.binomtest(ours, ours + theirs).pvalue > 0.001
    for level, channel in (float(ebn0_db), None), (fading_db, Rayleigh()):
        best = frame_errors(read(method="sum-product"), level, 2 * frames, channel=channel)
        assert frame_errors(read(), level + 0.2, 2 * frames, channel=channel) <= 1.1 * best

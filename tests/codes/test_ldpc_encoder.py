"""Any parity-check matrix gives a code: its rank, its encoder and its stored form."""

import pickle
import pickletools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastinfer.codes import LDPCCode, nr_ldpc
from fastinfer.reference import ldpc as reference

HAMMING = np.array([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])


def assert_encodes(code, H):
    bits = np.random.default_rng(0).integers(2, size=(70, code.k))
    codewords = code.encode(bits)
    assert not (H @ codewords.T.astype(int) % 2).any()
    assert_array_equal(codewords[:, code.information_columns], bits)


@pytest.mark.parametrize("seed", range(60))
def test_any_shape_and_density(seed):
    """These have dependent, empty and heavy rows, empty columns, and more rows than columns."""
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(0, 90), rng.integers(1, 150)
    H = rng.random((rows, columns)) < rng.choice([0.01, 0.05, 0.5])
    H = np.vstack([H, H[: rows // 3] ^ H[rows - rows // 3 :], np.ones((seed % 2, columns), bool)])
    H = np.hstack([H, np.zeros((len(H), 1), bool)])[:, rng.permutation(columns + 1)]
    code = LDPCCode(H)
    assert (code.k, code.n) == (len(reference.generator(H)[1]), columns + 1)
    assert_array_equal(code.H.toarray(), H)
    assert_encodes(code, H)
    bits = rng.integers(2, size=(3, code.k))
    assert_array_equal(code.decode(code.encode(bits) - 0.5), bits)


def test_a_gap_of_several_strips(random_matrix):
    H = random_matrix(1400, 2100, 12)
    code = LDPCCode(H)
    assert code.k == len(reference.generator(H.toarray())[1]) > 700  # even weights lose a rank
    assert_encodes(code, H)


def test_the_longest_random_code(random_matrix):
    H = random_matrix(32400, 64800, 3)
    code = LDPCCode(H)
    assert code.k == 32400
    assert_encodes(code, H)


@pytest.mark.parametrize("extra_rows", [0, 25])
def test_the_message_comes_first_where_it_can(extra_rows):
    H = nr_ldpc(100, 300).H.toarray()
    H = np.vstack([H[:extra_rows] ^ H[1 : extra_rows + 1], H])
    G, information = reference.generator(H)
    bits = np.random.default_rng(0).integers(2, size=(5, 100))
    assert_array_equal(information, range(100))
    assert_array_equal(LDPCCode(H).encode(bits), reference.encode(G, bits))


@pytest.mark.parametrize("form", [sparse.coo_matrix, sparse.csc_array, sparse.lil_array, list])
def test_forms_of_the_matrix(form):
    assert LDPCCode(form(HAMMING)).fingerprint == LDPCCode(HAMMING.astype(float)).fingerprint


def test_puncturing_and_repeating():
    code = LDPCCode(HAMMING, transmitted=[6, 1, 1, 2, 3, 4, 5])
    assert code.encode([1, 0, 1, 1]).tolist() == [0, 0, 0, 1, 1, 0, 1]
    assert code.decode([-3, 2, -5, 3, 3, -3, 3]).tolist() == [1, 0, 1, 1]


def test_a_pickle_holds_plain_arrays(send):
    code = nr_ldpc(50, 400, bits_per_symbol=2, iterations=7)
    stored = pickle.dumps(code)
    words = [text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)]
    assert [word for word in words if word.startswith(("fastinfer.", "scipy"))] == [
        "fastinfer.codes"
    ]
    copy = pickle.loads(stored)
    bits, llr = send(code, 70, 0)
    assert copy.fingerprint == code.fingerprint != nr_ldpc(50, 400, bits_per_symbol=2).fingerprint
    assert_array_equal(copy.encode(bits), code.encode(bits))
    assert_array_equal(copy.decode(llr), code.decode(llr))


@pytest.mark.parametrize(
    ("H", "options", "message"),
    [
        ([[1, 2, 0]], {}, r"2 at index \(0, 1\)"),
        ([[1, 0, -1]], {}, r"-1 at index \(0, 2\)"),
        (sparse.coo_array(([1, 1], ([0, 0], [1, 1])), (1, 3)), {}, "2 at index"),
        ([1, 1, 0], {}, "2-D"),
        (HAMMING.T, {}, "no information bits"),
        (sparse.coo_array((2, 10**12)), {}, "columns"),
        (HAMMING, {"iterations": 0}, "iterations"),
        (HAMMING, {"method": "bp"}, "sum-product"),
        (HAMMING, {"transmitted": [0, 7]}, "index 1 is 7"),
    ],
)
def test_bad_arguments(H, options, message):
    with pytest.raises(ValueError, match=message):
        LDPCCode(H, **options)

"""The codes of 5G."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastinfer.codes import nr_ldpc


def test_published_codewords(data):
    for case in json.loads((data / "codes" / "nr_codewords.json").read_text())["cases"]:
        code = nr_ldpc(case["k"], case["n"], bits_per_symbol=case["bits_per_symbol"])
        i = np.arange(code.k)
        assert (
            np.packbits(code.encode((i * i // 7 + i // 3) % 2)).tobytes().hex() == case["codeword"]
        )


@pytest.mark.parametrize(
    ("k", "n", "size"),
    [
        (1, 24, 2),
        (12, 36, 2),
        (192, 400, 32),
        (193, 400, 26),
        (292, 330, 40),
        (293, 330, 14),
        (640, 1000, 72),
        (641, 1000, 72),
        (670, 1000, 72),
        (671, 1000, 32),
        (3825, 7650, 176),
        (3840, 15360, 384),
        (8448, 9216, 384),
        (100, 3000, 18),
    ],
)
def test_graphs_and_sizes_at_their_borders(k, n, size, send):
    code = nr_ldpc(k, n)
    bits, llr = send(code, 9, 9)
    assert (code.k, code.n) == (k, n)
    assert_array_equal(code.encode(bits)[:, : max(k - 2 * size, 0)], bits[:, 2 * size :])
    assert_array_equal(code.decode(llr), bits)


def test_a_low_rate_repeats_the_buffer_and_the_decoder_adds_the_copies(send):
    code = nr_ldpc(100, 3280)
    bits, llr = send(code, 200, 2.5)
    assert_array_equal(code.encode(bits), np.tile(nr_ldpc(100, 820).encode(bits), 4))
    assert (code.decode(llr) != bits).any(axis=1).sum() <= 5


def test_the_interleaver_writes_rows_and_reads_columns(send):
    bits, _ = send(nr_ldpc(100, 240), 1, 0)
    plain, mixed = (nr_ldpc(100, 240, bits_per_symbol=b).encode(bits[0]) for b in (1, 6))
    assert_array_equal(mixed.reshape(40, 6), plain.reshape(6, 40).T)


@pytest.mark.parametrize(
    ("k", "n", "order", "message"),
    [
        (8449, 20000, 1, "k must"),
        (4000, 16000, 1, "3840"),
        (50, 50, 1, "n must"),
        (50, 99, 2, "99"),
    ],
)
def test_sizes_outside_the_standard(k, n, order, message):
    with pytest.raises(ValueError, match=message):
        nr_ldpc(k, n, bits_per_symbol=order)

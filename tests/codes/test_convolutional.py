import itertools
import pickle

import numba
import numpy as np
import pytest

from fastinfer._kernels.trellis import soft_bits
from fastinfer.codes import ConvolutionalCode
from fastinfer.constellations import psk
from fastinfer.montecarlo import simulate
from fastinfer.reference import trellis as reference

NASA = 0o171, 0o133
SHORT = 0o15, 0o17
LOPSIDED = 0o7, 0o2, 0o5  # one generator has neither end bit


def received(code, frames, sigma, dtype=np.float32):
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(frames, code.k))
    noise = sigma * rng.standard_normal((frames, code.n))
    return bits, (2.0 * code.encode(bits) - 1 + noise).astype(dtype)


def exhaustive(code, llr):
    """Return the messages whose disagreeing bits have the least sum of |llr|."""
    messages = np.array(list(itertools.product([0, 1], repeat=code.k)))
    disagree = code.encode(messages)[:, None] != (llr > 0)
    return messages[np.where(disagree, abs(llr), 0).sum(axis=2).argmin(axis=0)]


@numba.njit
def has_weak_path(generators, memory, row):
    outputs = len(generators)
    return soft_bits.weak_path(generators, outputs, memory, row, 0, len(row) // outputs)


def test_the_impulse_response_is_the_generators_from_their_top_bits():
    word = ConvolutionalCode(NASA, 1).encode([1])
    assert "".join(map(str, word[::2])) == "1111001"
    assert "".join(map(str, word[1::2])) == "1011011"


@pytest.mark.parametrize(
    ("generators", "k", "puncture"),
    [
        (NASA, 301, [1]),
        (NASA, 200, [1, 1, 0, 1, 1, 0]),
        ((0o561, 0o753), 100, [1, 1, 1, 0, 1]),
        (LOPSIDED, 77, [1]),
    ],
)
def test_it_equals_the_reference(generators, k, puncture):
    code = ConvolutionalCode(generators, k, puncture=puncture)
    bits, llr = received(code, 37, 0.9)
    assert (code.encode(bits) == reference.convolutional_encode(generators, bits, puncture)).all()
    expected = reference.convolutional_decode(generators, k, llr, puncture)
    assert (expected != bits).any()
    np.testing.assert_array_equal(code.decode(llr), expected)
    np.testing.assert_array_equal([code.decode(frame) for frame in llr], expected)


@pytest.mark.parametrize("k", [1, 2, 7, 10])
@pytest.mark.parametrize("scale", [1, 1e-320, 1e-30, 1e30, 1e306])
def test_it_equals_exhaustive_search_at_any_scale(k, scale):
    code = ConvolutionalCode(SHORT, k)
    llr = received(code, 50, 1.5, np.float64)[1] * scale
    np.testing.assert_array_equal(code.decode(llr), exhaustive(code, llr / scale))


@pytest.mark.parametrize("size", [1e3, 1e6, 1e300, np.inf])
def test_sure_bits_and_erasures_leave_the_others_their_weight(size):
    code = ConvolutionalCode(SHORT, 10)
    bits, llr = received(code, 100, 1.5, np.float64)
    kind = np.random.default_rng(1).random(llr.shape)
    llr = np.where(kind < 0.1, size * (2.0 * code.encode(bits) - 1), llr * (kind < 0.95))
    np.testing.assert_array_equal(code.decode(llr), exhaustive(code, llr))


@pytest.mark.parametrize("puncture", [None, [1, 1, 0, 1]])
def test_a_few_ordinary_llrs_among_sure_ones_still_decide(puncture):
    code = ConvolutionalCode(SHORT, 8, puncture=puncture)
    bits, llr = received(code, 3000, 1.5, np.float64)
    kind = np.random.default_rng(1).random(llr.shape)
    llr = np.where(kind < 0.6, 1e6 * (2.0 * code.encode(bits) - 1), llr * (kind < 0.9))
    found, best = (code.encode(m) != (llr > 0) for m in (code.decode(llr), exhaustive(code, llr)))
    np.testing.assert_allclose(abs(llr * found).sum(axis=1), abs(llr * best).sum(axis=1))


def test_a_short_deep_fade_is_decoded_as_if_it_were_not_there():
    code = ConvolutionalCode(SHORT, 3000)
    bits, llr = received(code, 3, 0.2, np.float64)
    llr[:, 1003:1030] *= 1e-9
    np.testing.assert_array_equal(code.decode(llr), bits)


@pytest.mark.parametrize("generators", [SHORT, LOPSIDED, NASA])
def test_a_weak_path_is_found_just_where_a_codeword_fits_the_weak_bits(generators):
    code = ConvolutionalCode(generators, 9)
    words = code.encode(list(itertools.product([0, 1], repeat=code.k))[1:])
    strong = np.random.default_rng(0).random((300, code.n)) < 0.35
    expected = (strong @ words.T == 0).any(axis=1)
    rows = np.int32(strong) << 20
    found = [has_weak_path(np.int32(generators), code.constraint_length - 1, row) for row in rows]
    assert 0.1 < expected.mean() < 0.9
    np.testing.assert_array_equal(found, expected)


def test_ties_break_alike_alone_and_among_other_frames():
    code = ConvolutionalCode(NASA, 500)
    hard = np.sign(received(code, 20, 2)[1])
    np.testing.assert_array_equal([code.decode(frame) for frame in hard], code.decode(hard))
    assert not code.decode(0 * hard).any()


def test_a_long_frame_of_a_catastrophic_code_whose_survivors_never_merge():
    code = ConvolutionalCode((0o11, 0o17), 200_000)
    bits, llr = received(code, 1, 0)
    np.testing.assert_array_equal(code.decode(llr), bits)


def test_the_link_meets_the_union_bound():
    # The code's information weights at the distances 10, 12, ..., 18 give 1.86e-5 at 4 dB.
    code = ConvolutionalCode(NASA, 1000)
    r = simulate(psk(2), code=code, ebn0_db=4, precision=0.1, rng=1)
    assert 1.3e-5 < r.ber[0] < 2.1e-5


def test_it_pickles_as_its_definition():
    code = ConvolutionalCode(NASA, 30, puncture=[1, 1, 1, 0])
    llr = received(code, 2, 1)[1]
    expected = code.decode(llr)
    copy = pickle.loads(pickle.dumps(code))
    assert (copy.n, copy.fingerprint, repr(copy)) == (54, code.fingerprint, repr(code))
    np.testing.assert_array_equal(copy.decode(llr), expected)


@pytest.mark.parametrize(
    ("generators", "k", "puncture", "message"),
    [
        (7, 10, None, "must be a list"),
        ((7, 0), 10, None, "at least 1"),
        ((1, 1), 10, None, "constraint length"),
        ((2**15, 5), 10, None, "constraint length"),
        ((7, 5), 0, None, "k must be"),
        ((7, 5), 10, [1, 2], "only 0 and 1"),
        ((7, 5), 10, [0, 0], "at least one 1"),
        ((7, 5), 10, [1, 0, 0], "too few"),
    ],
)
def test_bad_definitions_are_refused(generators, k, puncture, message):
    with pytest.raises(ValueError, match=message):
        ConvolutionalCode(generators, k, puncture=puncture)

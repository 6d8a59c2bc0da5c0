"""What every code shares, on a repetition code."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastinfer.codes.code import Code


class Twice(Code):
    def __init__(self, k):
        self._k = k

    k = property(lambda self: self._k)
    n = property(lambda self: 2 * self._k)

    def _encode(self, messages):
        return np.repeat(messages, 2, axis=1)

    def _decode(self, llr, bits, workers):
        bits[:] = llr[:, ::2] + llr[:, 1::2] > 0
        return not np.isnan(llr).any()

    def _definition(self):
        return {"k": np.array([self._k])}


@pytest.mark.parametrize("k", [1, 31, 32, 63, 64, 65, 200])
@pytest.mark.parametrize("frames", [0, 1, 9, 64, 131])
def test_bit_slicing_keeps_each_frame_apart(k, frames):
    bits = np.random.default_rng(k).integers(2, size=(frames, k))
    codewords = Twice(k).encode(bits)
    assert codewords.dtype == np.uint8
    assert_array_equal(codewords, np.repeat(bits, 2, axis=1))
    assert_array_equal(Twice(k).decode(codewords - 0.5), bits)


def test_one_frame_stays_one_dimensional():
    assert Twice(2).encode([True, False]).tolist() == [1, 1, 0, 0]
    assert Twice(2).decode([1, 1, -1, -np.inf]).tolist() == [1, 0]


@pytest.mark.parametrize("bad", [2, -1, 0.5, 256])
def test_a_value_that_is_not_a_bit_is_named(bad):
    with pytest.raises(ValueError, match=rf"0 or 1: index \(1, 0\) is {bad}"):
        Twice(2).encode([[0, 1], [bad, 1]])


def test_wrong_shapes_and_nan_are_refused():
    with pytest.raises(ValueError, match=r"\(frames, 2\).*not \(3,\)"):
        Twice(2).encode([0, 1, 1])
    with pytest.raises(ValueError, match=r"\(frames, 4\).*not \(4, 2\)"):
        Twice(2).decode(np.ones((4, 2)))
    with pytest.raises(ValueError, match="NaN at index 3"):
        Twice(2).decode([1, np.inf, 1, np.nan])


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_bits_are_not_taken_for_llrs(dtype):
    with pytest.raises(TypeError, match=r"2\.0 \* bits - 1"):
        Twice(2).decode(Twice(2).encode([0, 1]).astype(dtype))


def test_the_fingerprint_follows_the_definition():
    assert Twice(2).fingerprint == Twice(2).fingerprint != Twice(3).fingerprint

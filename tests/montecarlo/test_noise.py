"""`noise` is white, Gaussian, of the stated power, and the simulator's own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastinfer.montecarlo import noise
from fastinfer.reference import montecarlo as reference


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128, np.float32, np.float64])
@pytest.mark.parametrize("n0", [1e-40, 3, 1e40])
def test_each_real_dimension_has_half_of_n0(dtype, n0):
    w = noise(1, (301, 333), n0, dtype=dtype)
    assert (w.shape, w.dtype) == ((301, 333), dtype)
    reals = w.view(w.real.dtype).ravel().astype(float) / np.sqrt(n0 / 2)
    assert stats.kstest(reals, "norm").pvalue > 0.001
    correlations = np.fft.irfft(abs(np.fft.rfft(reals[:65536])) ** 2)[1:] / 65536
    assert abs(correlations).max() < 5.5 / 256


def test_it_is_philox_and_box_muller():
    key, counter = map(int, np.random.default_rng(1).bit_generator.random_raw(2))
    w = noise(np.random.default_rng(1), 128, 2.0, dtype=np.float32)
    counters = [[*divmod(counter + lane, 2**32)[::-1], 0, 0] for lane in range(64)]
    words = np.array([reference.philox(c, [key % 2**32, key >> 32]) for c in counters])
    expected = reference.gaussian_pair((words[:, 0] + 0.5) / 2**32, words[:, 1])
    assert_allclose(w[:64] + 1j * w[64:], expected, atol=2e-5)


def test_any_size_is_filled_and_the_generator_moves_on():
    whole = noise(1, 600, 1, dtype=np.float32)
    for size in 0, 1, 63, 64, 65, 257, 511:
        assert_array_equal(noise(1, size, 1, dtype=np.float32), whole[:size])
    rng = np.random.default_rng(1)
    assert len({complex(noise(rng, (), 1)) for _ in range(100)}) == 100


def test_n0_broadcasts():
    assert_allclose(noise(1, (5, 3), [0, 2, 8]), noise(1, (5, 3), 2) * [0, 1, 2], rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n0": -1}, "n0"),
        ({"n0": 1e80}, "n0"),
        ({"n0": [1, 2]}, "broadcast"),
        ({"shape": -1}, "shape"),
        ({"dtype": int}, "dtype"),
        ({"rng": "seed"}, "rng"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        noise(**{"rng": 1, "shape": 3, "n0": 1, **arguments})

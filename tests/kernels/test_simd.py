import numba
import numpy as np
import pytest

from fastinfer._kernels.core import compact, simd


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic_matches_numpy_and_keeps_the_dtype(dtype):
    @numba.njit
    def work(x, y, out):
        for i in range(0, len(x), simd.lanes(x)):
            a, b = simd.load_partial(x, i, len(x) - i), simd.load_partial(y, i, len(x) - i)
            c = simd.fma(a, 2, -b) / simd.sqrt(abs(b) + 1.5)
            c += simd.select((a < b) & ~(a < -1), simd.minimum(a, 0), simd.maximum(a, b))
            simd.store_partial(out, i, len(x) - i, c)
        simd.prefetch(x, 10**9)
        return simd.total(simd.load(x, 1) * simd.splat(x[0])), simd.lane(simd.load(x, 0), 3)

    x, y = np.random.default_rng(0).standard_normal((2, 37)).astype(dtype)
    out = np.full(40, 7, dtype)
    total, third = work(x, y, out)
    picked = np.where((x < y) & (x >= -1), np.minimum(x, 0), np.maximum(x, y))
    np.testing.assert_allclose(out[:37], (2 * x - y) / np.sqrt(abs(y) + 1.5) + picked, atol=1e-6)
    assert (out[37:] == 7).all()
    assert total == pytest.approx(x[1 : 1 + 64 // x.itemsize].sum() * x[0], rel=1e-5)
    assert third == x[3]


def test_one_source_serves_vectors_and_scalars():
    @numba.extending.register_jitable
    def mix(index, table):
        word = simd.convert(simd.gather(table, index), np.float32)
        word = simd.convert(simd.to_bits(word), np.uint32)
        return simd.total(simd.convert(simd.popcount(word), np.int64)), simd.any_lane(index > 30)

    table = np.random.default_rng(1).standard_normal(32)
    expected = np.bitwise_count(table.astype(np.float32).view(np.uint32))
    assert numba.njit(lambda t: mix(simd.iota(np.uint32, 32), t))(table) == (expected.sum(), True)
    assert numba.njit(lambda t: mix(5, t))(table) == (expected[5], False)


def test_bounds_checking_covers_vector_loads():
    read = numba.njit(lambda x, i: simd.total(simd.load(x, i)), boundscheck=True)
    assert read(np.ones(9), 1) == 8
    with pytest.raises(IndexError):
        read(np.ones(9), 2)


@pytest.mark.parametrize("width", [8, compact._WIDTH])
def test_append_keeps_the_chosen_lanes_in_order(width, monkeypatch):
    monkeypatch.setattr(compact, "_WIDTH", width)  # 8 is the form for machines without AVX-512

    @numba.njit
    def below(x, limit, out):
        held = 0
        for i in range(0, len(x), 16):
            held = compact.append(out, held, simd.load(x, i) < limit, simd.load(x, i))
        return out[:held]

    x = np.random.default_rng(0).random(4096, np.float32)
    for limit in 0, 0.1, 0.5, 1:
        np.testing.assert_array_equal(below(x, limit, np.empty_like(x)), x[x < limit])

import numpy as np
import pytest

from fastinfer._kernels.core import jit, simd
from fastinfer._kernels.core.elementary import exp, log, log1p


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vectors_and_scalars_match_numpy(dtype):
    @jit.kernel(jit.array(dtype, 2), jit.array(dtype, 2, writable=True))
    def apply(x, out):
        n = x.shape[1]
        for i in range(0, n, simd.lanes(x)):
            simd.store(out, i, exp(simd.load(x, i)))
            simd.store(out, n + i, log(simd.load(x, n + i)))
            simd.store(out, 2 * n + i, log1p(simd.load(x, 2 * n + i)))
        for i in range(n):
            out[3, i], out[4, i], out[5, i] = exp(x[0, i]), log(x[1, i]), log1p(x[2, i])

    powers = np.linspace(-1, 1, 4096) ** 3 * (87 if dtype is np.float32 else 708)
    x = np.array([powers, np.exp(powers), np.expm1(np.maximum(powers, -10))], dtype)
    x[0, :5] = -np.inf, -1e30, 1e30, np.inf, np.nan
    out = np.empty((6, x.shape[1]), dtype)
    apply(x, out)
    wide = x.astype(np.float64)
    with np.errstate(over="ignore"):
        expected = [np.exp(wide[0]), np.log(wide[1]), np.log1p(wide[2])]
    np.testing.assert_allclose(out, expected * 2, rtol=3 * np.finfo(dtype).eps)

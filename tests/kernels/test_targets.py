"""Kernels compiled for narrower vectors give the same results."""

import json

import numpy as np
import pytest

from fastinfer._kernels.core import target

SCRIPT = """
import json
import numpy as np
from fastinfer.adaptive import NLMS
from fastinfer.constellations import qam
from fastinfer.montecarlo import simulate

r = simulate(qam(16), esn0_db=14, symbols=100_001, rng=1)
x, d = np.random.default_rng(0).standard_normal((2, 500), np.float32)
errors = NLMS(70).process(x, d)[1]
results = [int(r.bit_errors[0]), *errors.tolist()]
"""
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt"}


@pytest.mark.skipif(not target.has("avx2"), reason="needs AVX2")
@pytest.mark.parametrize(
    "settings", [AVX2, {"NUMBA_CPU_NAME": "generic"}, {"NUMBA_ENABLE_AVX": "0"}], ids=str
)
def test_narrower_vectors_agree(python, settings):
    here = {}
    exec(SCRIPT, here)
    there = json.loads(python("-c", f"{SCRIPT}\nprint(json.dumps(results))", **settings))
    np.testing.assert_allclose(there, here["results"], atol=1e-4)

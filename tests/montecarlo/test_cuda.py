"""The GPU path: its logic in the simulator, its compilation to PTX, and a real GPU if present."""

import importlib.util
from types import SimpleNamespace

import numpy as np
import pytest

from fastinfer._kernels.core import jit
from fastinfer._kernels.montecarlo import direct, gains, slicers, sources
from fastinfer._kernels.montecarlo.parameters import LinkParameters
from fastinfer.constellations import Constellation, apsk, orthogonal, pam, psk, qam
from fastinfer.montecarlo import Nakagami, Rayleigh, Rician, simulate
from fastinfer.theory import error_rates

installed = importlib.util.find_spec("numba_cuda") is not None
needs_extra = pytest.mark.skipif(not installed, reason="the cuda extra is not installed")
SHAPED = Constellation(qam(16).points, priors=np.arange(1, 17) / 136)


@pytest.fixture
def has_gpu():
    return (
        installed and importlib.import_module("fastinfer._kernels.montecarlo.cuda").is_available()
    )


@pytest.fixture
def gpu(has_gpu):
    if not has_gpu:
        pytest.skip("no GPU")


def test_without_a_gpu_the_error_says_what_is_missing(has_gpu):
    if has_gpu:
        pytest.skip("there is a GPU")
    with pytest.raises((RuntimeError, ImportError), match=r'NVIDIA GPU|"cuda" extra'):
        simulate(qam(16), ebn0_db=0, device="cuda")


@needs_extra
def test_the_simulator_counts_what_the_cpu_counts(python):
    script = """
from fastinfer.constellations import *
from fastinfer.montecarlo import *
from fastinfer._kernels.montecarlo import cuda
cuda.THREADS_PER_BLOCK = 1  # so that each thread loops, and few need simulating
for c, channel in [
    (qam(16), None), (psk(8), None), (apsk(16), None), (orthogonal(8), None),
    (Constellation([0, 1e-9, 1]), None),
    (Constellation([0, 1, 3], priors=[0.5, 0.3, 0.2]), None),
    (qam(16), Rayleigh()), (qam(16), Rician(3, block=10)), (qam(16), Nakagami(0.7)),
]:
    options = dict(esn0_db=3, symbols=301, channel=channel, rng=1)
    on_gpu = simulate(c, device="cuda", **options)
    print(on_gpu == simulate(c, **options) and on_gpu.symbol_errors[0] > 10)
"""
    assert python("-c", script, NUMBA_ENABLE_CUDASIM="1").split() == ["True"] * 9


@needs_extra
@pytest.mark.parametrize(
    "slicer",
    [slicers.on_grid, slicers.on_ring, slicers.in_plane, slicers.in_space, slicers.in_float64],
)
def test_kernels_compile_to_ptx(slicer, monkeypatch):
    from numba import cuda
    from numba.cuda import dispatcher

    from fastinfer._kernels.montecarlo.cuda import kernel_source

    # Helpers are compiled for the current device, which need not exist here.
    device = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: device)
    draw_gains = gains.gamma if slicer is slicers.on_grid else gains.rician
    variant = direct.Variant(slicer, sources.by_priors, True, True, True, draw_gains)
    outputs = (
        jit.array(variant.scratch_dtype, writable=True),
        jit.array(np.uint64, 2, writable=True),
    )
    signature = jit.type_of(LinkParameters()), *[jit.scalar(np.int64)] * 3, *outputs
    source = kernel_source(variant)
    ptx, _ = cuda.compile_ptx(source, signature, device=False, abi="numba", cc=(9, 0))
    assert ".entry" in ptx
    assert "fma.rn.f32" in ptx


@pytest.mark.parametrize(
    "c", [qam(16), qam(1024), psk(8), psk(5), pam(3), apsk(32), orthogonal(8), SHAPED], ids=repr
)
def test_gpu_agrees_with_theory(gpu, c):
    levels = {"ebn0_db": [-14, 0, 8, 13]}
    r = simulate(c, **levels, symbols=10**10 + 1, confidence=0.9999, rng=1, device="cuda")
    exact = error_rates(c, **levels)
    assert (r.symbols == 10**10 + 1).all()
    for rate, interval in (exact.ser, r.ser_interval), (exact.ber, r.ber_interval):
        assert rate is None or ((interval[:, 0] <= rate) & (rate <= interval[:, 1])).all()


@pytest.mark.parametrize("channel", [None, Rayleigh(), Rician(4, block=100), Nakagami(2)], ids=repr)
def test_gpu_draws_what_the_cpu_draws(gpu, channel):
    options = {"ebn0_db": [2, 10], "precision": 0.003, "method": "direct", "channel": channel}
    on_cpu, on_gpu = (simulate(qam(16), **options, rng=1, device=d) for d in ("cpu", "cuda"))
    np.testing.assert_array_equal(on_gpu.symbols, on_cpu.symbols)
    np.testing.assert_allclose(on_gpu.bit_errors, on_cpu.bit_errors, rtol=0, atol=10)


def test_gpu_rayleigh_agrees_with_theory(gpu):
    snr = np.array([10.0, 1e6])
    options = {"symbols": 10**11, "confidence": 0.9999, "rng": 1, "device": "cuda"}
    low, high = simulate(psk(2), ebn0_db=[10, 60], channel=Rayleigh(), **options).ber_interval.T
    exact = (1 - np.sqrt(snr / (1 + snr))) / 2
    assert ((low <= exact) & (exact <= high)).all()

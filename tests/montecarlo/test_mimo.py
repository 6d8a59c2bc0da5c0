"""The link between several antennas, against theory and a plain NumPy link."""

import importlib.util
import pickle
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from fastinfer._kernels.core import jit
from fastinfer._kernels.mimo.detectors import FEEDBACK, SPHERE
from fastinfer._kernels.montecarlo import mimo, sources
from fastinfer.cli import main
from fastinfer.constellations import Constellation, orthogonal, pam, psk, qam
from fastinfer.montecarlo import MIMO, simulate
from fastinfer.montecarlo._links import mimo as mimo_link
from fastinfer.reference import mimo as reference
from fastinfer.theory import error_rates

needs_cuda = pytest.mark.skipif(
    importlib.util.find_spec("numba_cuda") is None, reason="the cuda extra is not installed"
)
SHAPED = Constellation(qam(4).points + 1, priors=[0.7, 0.2, 0.09, 0.01])
SCRAMBLED = Constellation(np.random.default_rng(0).permutation(qam(16).points))


def covers(interval, rate):
    return (interval[:, 0] <= rate) & (rate <= interval[:, 1])


@pytest.mark.parametrize(("rule", "ser"), [("zf", 0.0598937), ("mmse", 0.0541), ("ml", 0.01245)])
def test_known_rates(rule, ser):
    r = simulate(qam(16), esn0_db=20, channel=MIMO(2, 2), rule=rule, precision=0.004, rng=1)
    assert r.ser[0] == pytest.approx(ser, rel=0.012)


@pytest.mark.parametrize(
    ("c", "channel", "esn0_db"),
    [
        (psk(2), MIMO(2, 2), [-45, 10, 40]),  # the first in double precision
        (SCRAMBLED, MIMO(3, 4), [15]),
        (psk(8), MIMO(5, 9, block=3), [8]),
        (qam(64), MIMO(16, 64), [3]),
        (qam(16), MIMO(2, 3, block=300), [10]),
    ],
)
def test_zero_forcing_has_the_rates_of_combining(c, channel, esn0_db):
    options = {"symbols": 2_000_000, "confidence": 0.999, "rng": 1}
    r = simulate(c, esn0_db=esn0_db, channel=channel, rule="zf", **options)
    combining = MIMO(1, channel.receive - channel.transmit + 1)
    exact = error_rates(c, esn0_db=esn0_db, channel=combining)
    assert covers(r.ser_interval, exact.ser).all()
    assert covers(r.ber_interval, exact.ber).all()


@pytest.mark.parametrize(
    ("c", "transmit", "receive", "rule", "esn0_db"),
    [
        (qam(16), 3, 2, "mmse", 15),
        (qam(16), 4, 4, "dfe", 12),
        (psk(8), 3, 8, "dfe", 0),
        (pam(4), 3, 2, "ml", 8),
        (SHAPED, 3, 2, "map", 8),
        (SHAPED, 2, 2, "ml", 8),
    ],
)
def test_rates_equal_those_of_the_numpy_link(c, transmit, receive, rule, esn0_db):
    n0, vectors = c.energy / 10 ** (esn0_db / 10), 20_000
    shape, rng = (vectors, receive, transmit), np.random.default_rng(0)
    errors = np.array(reference.link(c.points, c.priors, n0, shape, rule, rng))
    options = {"channel": MIMO(transmit, receive), "rule": rule, "rng": 1}
    r = simulate(c, esn0_db=esn0_db, symbols=10 * vectors * transmit, **options)
    found = np.array([r.symbol_errors[0], r.bit_errors[0]]) / 10
    np.testing.assert_allclose(found, errors, rtol=4 * np.sqrt(transmit / errors[0]))


@pytest.mark.parametrize("block", [1, 50])
def test_intervals_cover(block):
    exact = error_rates(qam(4), esn0_db=10, channel=MIMO(1, 1)).ser
    options = {"channel": MIMO(4, 4, block=block), "rule": "zf", "precision": 0.15, "workers": 1}
    runs = [simulate(qam(4), esn0_db=10, rng=seed, **options) for seed in range(300)]
    assert np.mean([covers(r.ser_interval, exact) for r in runs]) >= 0.93


def test_the_result_is_free_of_workers_lanes_and_interruptions(tmp_path, monkeypatch):
    def run(symbols=90_001, **options):
        channel = MIMO(3, 3, block=301)
        return simulate(
            qam(16), esn0_db=12, channel=channel, rule="dfe", symbols=symbols, rng=1, **options
        )

    expected = run(workers=1)
    assert expected.symbols[0] == 90_003  # whole vectors
    assert run(workers=3) == expected
    run(40_000, checkpoint=tmp_path / "run.json")
    assert run(checkpoint=tmp_path / "run.json") == expected
    monkeypatch.setattr(mimo_link, "_SHARED_BLOCK", 1000)
    assert run() == expected


def test_a_sampler_survives_the_trip_to_a_worker(monkeypatch):
    options = {"esn0_db": 10, "channel": MIMO(2, 2), "rule": "ml", "symbols": 1000, "rng": 1}
    expected, make = simulate(qam(16), **options), mimo_link.MimoLink.sampler
    monkeypatch.setattr(
        mimo_link.MimoLink, "sampler", lambda *given: pickle.loads(pickle.dumps(make(*given)))
    )
    assert simulate(qam(16), **options) == expected


def test_ctrl_c_ends_a_long_search(stops_on_ctrl_c):
    simulate(qam(16), esn0_db=0, channel=MIMO(2, 2), symbols=2)
    before = set(threading.enumerate())
    stops_on_ctrl_c(lambda: simulate(qam(16), esn0_db=-20, channel=MIMO(16, 10), workers=2))
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


@pytest.mark.parametrize(
    ("c", "channel", "options", "message"),
    [
        (qam(4), MIMO(3, 2), {"rule": "zf"}, "cannot separate"),
        (qam(64), MIMO(16, 16), {}, r"2\^64"),
        (qam(64), MIMO(4, 4), {"device": "cuda"}, "on a GPU"),
        (qam(4), MIMO(2, 2), {"method": "importance"}, "method must be"),
        (orthogonal(4), MIMO(2, 2), {}, "4 coordinates"),
    ],
)
def test_refusals(c, channel, options, message):
    with pytest.raises(ValueError, match=message):
        simulate(c, esn0_db=0, channel=channel, **options)


def test_the_command_prints_theory_beside_zero_forcing(capsys):
    main(["ser", "16qam", "--esn0", "20", "--channel", "mimo:2x2", "--rule", "zf,mmse"])
    assert capsys.readouterr().out.count("5.989e-02") >= 1


@needs_cuda
def test_the_cuda_simulator_counts_what_the_cpu_counts(python):
    cases = [
        (qam(16), MIMO(2, 2), "zf"),
        (psk(8), MIMO(3, 7, block=2), "dfe"),
        (qam(16), MIMO(3, 2), "ml"),
        (psk(8), MIMO(2, 2), "ml"),
    ]
    options = {"esn0_db": 0, "symbols": 90, "rng": 1}
    script = f"""
import pickle
from fastinfer.montecarlo import simulate
from fastinfer._kernels.montecarlo import mimo_cuda
mimo_cuda.BLOCKS, mimo_cuda.THREADS_PER_BLOCK = 3, 1  # so that few threads need simulating
for c, channel, rule in pickle.loads({pickle.dumps(cases)!r}):
    print(simulate(c, channel=channel, rule=rule, device="cuda", **{options}).bit_errors[0])
"""
    on_gpu = python("-c", script, NUMBA_ENABLE_CUDASIM="1").split()
    on_cpu = [simulate(c, channel=h, rule=rule, **options).bit_errors[0] for c, h, rule in cases]
    assert [*map(int, on_gpu)] == on_cpu
    assert min(on_cpu) > 10


@needs_cuda
@pytest.mark.parametrize("detector", [FEEDBACK, SPHERE], ids=["feedback", "sphere"])
def test_kernels_compile_to_ptx(detector, monkeypatch):
    from numba import cuda
    from numba.cuda import dispatcher

    from fastinfer._kernels.montecarlo.mimo_cuda import kernel_source

    # Helpers are compiled for the current device, which need not exist here.
    device = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: device)
    source = kernel_source(mimo.Variant(detector, sources.by_bits, np.float32))
    inputs = *mimo.parameter_types(np.float32), jit.type_of((0, 0, 0)), jit.array(np.uint8)
    outputs = jit.array(np.float32, writable=True), jit.array(np.uint64, 2, writable=True)
    ptx, _ = cuda.compile_ptx(source, (*inputs, *outputs), device=False, abi="numba", cc=(9, 0))
    assert ".entry" in ptx
    assert "fma.rn.f32" in ptx

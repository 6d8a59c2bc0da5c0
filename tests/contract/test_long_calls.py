"""Calls that would run for minutes stop on Ctrl-C, and sizes that cannot fit are refused."""

import threading

import numpy as np
import pytest
from scipy import sparse

from fastinfer._parallel import interruptibly
from fastinfer.adaptive import LMS, RLS, EchoCanceller, Equalizer, learning_curve
from fastinfer.codes import ConvolutionalCode, nr_ldpc
from fastinfer.constellations import Constellation, psk, qam
from fastinfer.detection import detect, detect_mimo, detect_sequence, llr
from fastinfer.estimation import steepest_descent, wiener_from_data
from fastinfer.information import mutual_information
from fastinfer.learning import SGDRegressor, polynomial_features
from fastinfer.montecarlo import Multipath, Rayleigh, noise, simulate, sweep
from fastinfer.roc import roc_auc_score, roc_band
from fastinfer.theory import error_rates

NOISE = np.random.default_rng(0).standard_normal(4_000_000)
CLOUD = Constellation(NOISE[:8192].view(complex))
FEW = Constellation(NOISE[:512].view(complex))
DIAGONAL = sparse.diags_array(NOISE[-(10**5) :])

# Each takes a scale: 0 compiles its kernels, and 1 is a long call.
LONG = {
    "direct": lambda k: simulate(qam(16), ebn0_db=0, symbols=1 + k * 10**14),
    "one worker": lambda k: simulate(qam(16), ebn0_db=0, symbols=1 + k * 10**14, workers=1),
    "importance": lambda k: simulate(
        qam(16), ebn0_db=0, symbols=1 + k * 10**14, method="importance"
    ),
    "user's channel": lambda k: simulate(
        qam(16), ebn0_db=0, symbols=1 + k * 10**14, channel=lambda x, _: x
    ),
    "coded link": lambda k: simulate(
        psk(2), code=nr_ldpc(1000, 2000), ebn0_db=0, symbols=1 + k * 10**14
    ),
    "LDPC": lambda k: nr_ldpc(1000, 2000, iterations=1000, method="sum-product").decode(
        NOISE.reshape(-1, 2000)[: 1 + k * 2000] * 3
    ),
    "Viterbi": lambda k: ConvolutionalCode((0o46321, 0o51271), 986).decode(
        np.tile(NOISE[:2000].astype(np.float32), (1 + k * 8000, 1)), workers=1
    ),
    "multipath": lambda k: simulate(
        psk(2), channel=Multipath(NOISE[:3]), ebn0_db=0, symbols=1 + k * 10**14
    ),
    "detect_sequence": lambda k: detect_sequence(psk(3), NOISE[: 20 + k * 10**7], NOISE[:9], 1),
    "sweep": lambda k: sweep(lambda rng, n: {"x": rng.random(n) < 0.5}, {}, trials=1 + k * 10**14),
    "error_rates": lambda k: error_rates(FEW, ebn0_db=np.zeros(1 + k * 10**4)),
    "mutual_information": lambda k: mutual_information(
        FEW, ebn0_db=np.linspace(0, 9, 1 + k * 50_000)
    ),
    "LMS": lambda k: LMS(2**19, 1e-9).process(*[NOISE[: 200 + k * 4_000_000]] * 2),
    "RLS": lambda k: RLS(512).process(*[NOISE[: 1 + k * 4_000_000]] * 2),
    "learning_curve": lambda k: learning_curve(
        LMS(8, 0.01), [1], samples=10**4, runs=20 + k * 10**7, snr_db=10
    ),
    "Equalizer": lambda k: Equalizer(psk(2), 512, algorithm="rls").process(
        NOISE[: 1 + k * 4_000_000]
    ),
    "EchoCanceller": lambda k: EchoCanceller(192_000, tail_ms=4000).process(
        *[NOISE[: 1 + k * 4_000_000]] * 2
    ),
    "detect": lambda k: detect(CLOUD, NOISE[: 200 + k * 4_000_000] + 0j, 1, workers=1),
    "detect_mimo": lambda k: detect_mimo(  # one vector, far from every H s
        qam(16), 1e6 * NOISE[:16], NOISE[: 16 + 240 * k].reshape(16, -1) + 0j, 1
    ),
    "llr": lambda k: llr(CLOUD, NOISE[: 200 + k * 10**6] + 0j, 1),
    "roc_band": lambda k: roc_band(
        NOISE[: 10**5] > 0, NOISE[-(10**5) :], resamples=10 + k * 900_000
    ),
    "areas by column": lambda k: roc_auc_score(
        NOISE[:100] > 0, np.broadcast_to(NOISE[:100, None], (100, 2 + k * 10**6)), average=None
    ),
    "areas by group": lambda k: roc_auc_score(
        NOISE[: 99 + k * 10**7] > 0,
        NOISE[::-1][: 99 + k * 10**7],
        groups=np.arange(len(NOISE))[: 99 + k * 10**7] // 9,
        max_fpr=0.5,
    ),
    "SGD": lambda k: SGDRegressor(max_iter=1 + k * 10**8, tol=None).fit(
        NOISE[: 10**5].reshape(-1, 10), NOISE[: 10**4]
    ),
    "sparse SGD": lambda k: SGDRegressor(max_iter=1 + k * 10**8, tol=None).fit(
        DIAGONAL, NOISE[: 10**5]
    ),
    "sparse SGD, explicit rate": lambda k: SGDRegressor(
        learning_rate="constant", max_iter=1 + k * 10**8, tol=None
    ).fit(DIAGONAL, NOISE[: 10**5]),
}


@pytest.mark.parametrize("name", LONG)
def test_ctrl_c(name, stops_on_ctrl_c):
    LONG[name](0)
    stops_on_ctrl_c(lambda: LONG[name](1))


def test_ctrl_c_does_not_wait_for_a_library_call(stops_on_ctrl_c):
    released, ended = threading.Event(), threading.Event()

    def work():
        released.wait(60)
        ended.set()

    stops_on_ctrl_c(lambda: interruptibly(work, 1e12))
    assert not ended.is_set()
    released.set()


def test_a_long_library_call_keeps_the_error_state_and_its_errors():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        interruptibly(lambda: 1 / np.zeros(1), 1e12)


@pytest.mark.parametrize(
    "call",
    [
        lambda: qam(2**50),
        lambda: nr_ldpc(100, 10**12),
        lambda: ConvolutionalCode((7, 5), 10**12),
        lambda: simulate(qam(16), channel=Multipath(np.ones(1000)), ebn0_db=0),
        lambda: LMS(10**12, 0.1),
        lambda: RLS(10**6),
        lambda: LMS(10**5, 0.1, bank=10**4),
        lambda: Equalizer(psk(2), 10**12),
        lambda: EchoCanceller(16_000, tail_ms=10**12),
        lambda: learning_curve(LMS(2, 0.1), [1], samples=10, runs=10**12, snr_db=10),
        lambda: learning_curve(LMS(2, 0.1), [1], samples=10**12, runs=10, snr_db=10),
        lambda: roc_band([0, 0, 1, 1], [1, 2, 3, 4], resamples=10**12),
        lambda: simulate(qam(16), ebn0_db=np.zeros(10**6)),
        lambda: simulate(qam(16), ebn0_db=0, symbols=10**30),
        lambda: simulate(qam(16), ebn0_db=range(10**10)),
        lambda: sweep(print, {"x": range(10**30)}),
        lambda: sweep(print, dict.fromkeys("abcdefghij", range(10))),
        lambda: noise(1, (10**6, 10**6), 1),
        lambda: Rayleigh(block=10**12),
        lambda: wiener_from_data(NOISE, NOISE, 10**6),
        lambda: steepest_descent([[1]], [1], 0.1, iterations=10**12),
        lambda: polynomial_features(np.ones((10, 100)), 20),
    ],
)
def test_sizes_that_cannot_fit_are_refused(call):
    with pytest.raises(ValueError, match=r"\d"):
        call()

"""The coded link, on a repetition code, whose rates are known exactly."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastinfer import plot, theory
from fastinfer.codes.code import Code
from fastinfer.constellations import Constellation, orthogonal, pam, psk, qam
from fastinfer.montecarlo import MIMO, Nakagami, Rayleigh, Rician, load, simulate
from tests.test_stored import RECORDS

NOT_GRAY = Constellation([1, 1j, -1, -1j])


class Repetition(Code):
    """Sends the whole message several times, and adds up the LLRs."""

    def __init__(self, k, copies=1):
        self.shape = copies, k

    k = property(lambda self: self.shape[1])
    n = property(lambda self: self.shape[0] * self.shape[1])

    def _encode(self, messages):
        return np.tile(messages, self.shape[0])

    def _decode(self, llr, bits, workers):
        bits[:] = llr.reshape(-1, *self.shape).sum(axis=1) > 0
        return True

    def _definition(self):
        return {"shape": self.shape}


def covers(interval, rate):
    return interval[0, 0] <= rate <= interval[0, 1]


def run(c, code, ebn0_db=4, symbols=300_000, **options):
    options = {"rng": 1, "confidence": 0.9999, **options}
    return simulate(c, code=code, ebn0_db=ebn0_db, symbols=symbols, **options)


@pytest.mark.parametrize("c", [psk(2), psk(4), Constellation([3e-40 + 4e-40j, -3e-40 - 4e-40j])])
def test_repeating_gains_nothing_over_awgn(c):
    r = run(c, Repetition(67, 3))  # 201 bits, which do not fill QPSK's labels
    ber = theory.q(np.sqrt(2 * 10**0.4))
    assert covers(r.ber_interval, ber)
    assert covers(r.fer_interval, 1 - (1 - ber) ** 67)
    assert_allclose(r.esn0_db, 4 + 10 * np.log10(c.bits_per_symbol / 3))


@pytest.mark.parametrize(
    "c", [qam(16), psk(8), orthogonal(4), Constellation([0, 1e-5, 1, 2]), NOT_GRAY]
)
def test_labels_carry_the_bits_in_order(c):
    uncoded = simulate(c, ebn0_db=14 if c.min_distance < 0.1 else 7, rng=2, precision=0.003)
    r = run(c, Repetition(24), uncoded.ebn0_db)
    assert_allclose(r.ber, uncoded.ber, rtol=0.1)


@pytest.mark.parametrize(("block", "branches"), [(1, 2), (5, 2), (10, 1), (1000, 1)])
def test_copies_in_different_fading_blocks_give_diversity(block, branches):
    r = run(psk(2), Repetition(5, 2), 8, channel=Rayleigh(block=block))
    snr = 10**0.8 / branches
    p = (1 - np.sqrt(snr / (1 + snr))) / 2
    assert covers(r.ber_interval, p if branches == 1 else p * p * (3 - 2 * p))


def test_both_bits_of_a_qpsk_symbol_fade_together():
    def fer(c, block):
        return run(c, Repetition(6), 10, channel=Rayleigh(block=block)).fer

    assert_allclose(fer(psk(4), 1), fer(psk(2), 2), rtol=0.05)
    assert fer(psk(4), 1) < 0.95 * fer(psk(2), 1)


@pytest.mark.parametrize("channel", [Rician(3), Nakagami(0.7), MIMO(1, 3)])
def test_every_flat_fading(channel):
    exact = theory.error_rates(psk(2), ebn0_db=4, channel=channel)
    assert covers(run(psk(2), Repetition(50), channel=channel).ber_interval, exact.ber[0])


@pytest.mark.parametrize("channel", [None, Rayleigh()])
def test_extreme_snrs(channel):
    r = run(qam(16), Repetition(64), [-500, 500], 16_000, channel=channel)
    assert r.fer.tolist() == [1, 0]
    assert_allclose(r.ber, [0.5, 0], atol=0.01)


def test_symbols_are_rounded_up_to_whole_frames():
    r = run(psk(8), Repetition(10), symbols=9)
    assert (r.symbols[0], r.frames[0]) == (12, 3)
    assert r.ser is r.ser_interval is r.symbol_errors is None
    assert simulate(psk(2), ebn0_db=0, rng=1).fer is None


def test_the_default_precision_watches_the_fer():
    r = simulate(psk(2), code=Repetition(100), ebn0_db=9, rng=1)
    assert 0.08 < np.ptp(r.fer_interval) / 2 / r.fer[0] <= 0.1
    assert r.fer[0] == r.frame_errors[0] / r.frames[0]


def test_workers_and_checkpoints_change_nothing(tmp_path):
    def call(code, **options):
        return run(psk(8), code, [4, 9], channel=Rayleigh(block=3), **options)

    code, file = Repetition(50, 2), tmp_path / "job.json"
    expected = call(code, workers=1)
    with ThreadPoolExecutor(3) as pool:
        assert call(code, executor=pool, workers=3) == expected
    call(code, symbols=1234, checkpoint=file)
    assert call(code, checkpoint=file) == expected
    with pytest.raises(ValueError, match="different job"):
        call(Repetition(100, 2), checkpoint=file)


def test_results_are_saved_and_drawn(tmp_path):
    r = run(psk(2), Repetition(8), [0, 30], 8000)
    r.save(tmp_path / "r.json")
    assert load(tmp_path / "r.json") == r == pickle.loads(pickle.dumps(r))
    columns = json.loads(json.dumps(r.to_dict()))
    assert (columns["frames"], columns["ser"]) == ([1000, 1000], [None, None])
    assert plot.error_rates(r).get_ylabel() == "Frame error rate"
    with pytest.raises(ValueError, match="without a code"):
        plot.error_rates(r, rate="ser")


@pytest.mark.parametrize(
    ("c", "options", "message"),
    [
        (pam(3), {}, "power of two"),
        (Constellation([0, 1], priors=[0.3, 0.7]), {}, "equal priors"),
        (psk(2), {"method": "importance"}, "coded link"),
        (psk(2), {"channel": MIMO(2, 2)}, "flat fading"),
        (psk(2), {"device": "cuda"}, "coded link"),
        (psk(2), {"channel": lambda s, rng: s}, "flat fading"),
    ],
)
def test_what_a_code_cannot_use_is_refused(c, options, message):
    with pytest.raises(ValueError, match=message):
        run(c, Repetition(4), **options)


def test_results_of_earlier_releases_have_no_frames():
    stored = [pickled for pickled, _ in RECORDS.values() if b"Simulation" in pickled]
    results = [*map(pickle.loads, stored), load(Path(__file__).parent / "version1/results.json")]
    assert len(results) > 1
    for r in results:
        assert r.fer is r.fer_interval is r.frames is r.frame_errors is None
        assert "fer" not in r.to_dict()


def test_a_code_must_be_one():
    with pytest.raises(TypeError, match=r"fastinfer\.codes"):
        run(psk(2), "nr:100,200")

import pickle

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import ndtr

from fastinfer import ConvergenceWarning
from fastinfer.cli import main
from fastinfer.constellations import Constellation, pam, psk, qam
from fastinfer.detection import detect_sequence
from fastinfer.montecarlo import Multipath, noise, simulate
from fastinfer.theory import error_rates

PROAKIS_B = Multipath([0.407, 0.815, 0.407])


def covers(interval, value):
    return interval[..., 0] <= value <= interval[..., 1]


@pytest.mark.parametrize(
    ("rule", "ser", "precision"),
    [("mmse", 0.0391, 0.01), ("dfe", 7.3e-4, 0.05), ("ml", 6.7e-6, 0.2)],
)
def test_known_rates(rule, ser, precision):
    # For ML, alternating errors of any length from 2 up give 3 Q(sqrt(2 * 0.664 Es / N0)).
    r = simulate(psk(2), esn0_db=12, channel=PROAKIS_B, rule=rule, precision=precision, rng=1)
    assert r.ser[0] == pytest.approx(ser, rel=1.5 * precision)
    assert r.ber[0] == r.ser[0]


@pytest.mark.parametrize("c", [pam(4), qam(16)])
@pytest.mark.parametrize("taps", [[1, -0.99], [0, 0.5, 1.5j, 0.2], [2]])
def test_zero_forcing_is_awgn_with_the_noise_of_the_infinite_inverse(c, taps):
    enhancement = 10 * np.log10(np.mean(abs(np.fft.fft(taps, 1 << 16)) ** -2))
    options = {"channel": Multipath(taps), "rule": "zf", "confidence": 0.999, "rng": 1}
    r = simulate(c, esn0_db=11 + enhancement, symbols=2_000_000, **options)
    exact = error_rates(c, esn0_db=11)
    assert covers(r.ser_interval[0], exact.ser[0])
    assert covers(r.ber_interval[0], exact.ber[0])


@pytest.mark.parametrize(
    ("c", "taps", "esn0_db", "rule"),
    [
        (Constellation([0, 1], priors=[0.8, 0.2]), [0.5, 1, 0.7], 0, "map"),
        (pam(4), [0.6j, 1, 0.7 + 0.3j], 8, "mmse"),
        (pam(16), [1, 2, 2, 1], 27, "dfe"),  # bursts of hundreds of symbols
    ],
)
def test_frames_have_the_rate_of_one_long_sequence(c, taps, esn0_db, rule):
    rng, count, n0 = np.random.default_rng(0), 1_000_000, c.energy * 10 ** (-esn0_db / 10)
    sent = rng.choice(len(c), count, p=c.priors)
    noise = np.sqrt(n0 / 2) * rng.standard_normal(2 * count).view(complex)
    wrong = (
        detect_sequence(c, lfilter(taps, 1, c.points[sent]) + noise, taps, n0, rule=rule) != sent
    )
    margin = 3.5 * wrong.reshape(25, -1).mean(axis=1).std() / 5
    r = simulate(c, esn0_db=esn0_db, channel=Multipath(taps), rule=rule, symbols=1e7, rng=1)
    assert margin < 0.3 * wrong.mean()
    assert r.ser[0] == pytest.approx(wrong.mean(), abs=margin)


def test_intervals_cover_although_errors_come_together():
    # Zero forcing here leaves noise that stays alike for hundreds of symbols.
    channel, exact = Multipath([1, -0.99]), ndtr(-np.sqrt(2 * 100 * (1 - 0.99**2)))
    options = {"esn0_db": 20, "channel": channel, "rule": "zf", "precision": 0.3, "workers": 1}
    runs = [simulate(psk(2), rng=seed, **options) for seed in range(100)]
    assert sum(covers(r.ser_interval[0], exact) for r in runs) >= 90


@pytest.mark.parametrize("rule", ["ml", "dfe"])
def test_the_result_depends_on_the_seed_alone(rule, tmp_path):
    options = {"esn0_db": [3, 8], "channel": PROAKIS_B, "rule": rule, "rng": 5}
    whole = simulate(psk(2), symbols=500_001, workers=1, **options)
    assert whole.symbols.tolist() == [500_001] * 2
    path = tmp_path / "run.json"
    simulate(psk(2), symbols=123_456, checkpoint=path, **options)
    assert simulate(psk(2), symbols=500_001, checkpoint=path, workers=3, **options) == whole
    with pytest.raises(ValueError, match="channel"):
        simulate(psk(2), symbols=10, checkpoint=path, **options | {"channel": Multipath([1, 0.5])})


@pytest.mark.parametrize("rule", ["zf", "mmse", "dfe"])
def test_extreme_snrs(rule):
    r = simulate(qam(16), esn0_db=[-300, 300], channel=PROAKIS_B, rule=rule, symbols=1e5, rng=1)
    assert r.ser == pytest.approx([15 / 16, 0], abs=0.005)


def test_the_channel_is_a_value():
    assert pickle.loads(pickle.dumps(PROAKIS_B)) == Multipath(np.array(PROAKIS_B.taps, complex))
    assert repr(Multipath([1, 0.5])) == "Multipath(taps=(1.0, 0.5))"


def test_the_command(capsys):
    def ser(channel, rule):
        options = "--esn0", "12", "--seed", "1", "--channel", channel, "--rule", rule
        return main(["ser", "bpsk", *options]), "".join(capsys.readouterr())

    expected = simulate(psk(2), esn0_db=12, channel=Multipath([1, 2, 1 + 0.1j]), rule="zf", rng=1)
    assert f"{expected.ser[0]:.3e}" in ser("multipath:1, 2, 1+0.1i", "zf")[1]
    for channel, message in ("multipath:1 2", "such as"), ("multipath:1,1", "null"):
        status, text = ser(channel, "mmse,zf")
        assert status
        assert message in text


def test_feedback_bursts_that_outlast_a_frame_leave_the_upper_limit_open():
    c, taps, n0 = qam(64), np.convolve(np.ones(6), np.ones(6)), 10**-2.5
    with pytest.warns(ConvergenceWarning, match="only lower bounds"):
        r = simulate(c, esn0_db=25, channel=Multipath(taps), rule="dfe", symbols=2e6, rng=1)
    rng = np.random.default_rng(0)
    sent = rng.integers(64, size=2_000_000)
    z = lfilter(taps, 1, c.points[sent]) + noise(rng, len(sent), n0)
    unbroken = np.mean(detect_sequence(c, z, taps, n0, rule="dfe") != sent)
    assert unbroken > 2 * r.ser[0]
    assert covers(r.ser_interval[0], unbroken)


@pytest.mark.filterwarnings("default::fastinfer.ConvergenceWarning")
def test_the_command_warns_in_one_line(capsys):
    channel = "multipath:1,2,3,4,5,6,5,4,3,2,1"
    arguments = ["--channel", channel, "--rule", "dfe", "--symbols", "1e5"]
    assert main(["ser", "64qam", "--esn0", "25", *arguments]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("fastinfer: warning: bursts of wrong feedback")

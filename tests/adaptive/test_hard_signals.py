"""Silence, tones, loud samples and extreme scales."""

import numpy as np
import pytest
from scipy.signal import lfilter

from fastinfer.adaptive import LMS, NLMS, RLS

PAIR = [0.5, -0.25]
PATTERN = np.tile([1.0, 1, -1], 20)


def run(f, x, d, dtype="float64"):
    return f.process(np.asarray(x, dtype), np.asarray(d, dtype))[1]


def test_pcm_does_not_overflow():
    f = NLMS(1, 0.5, eps=0)
    for _ in range(3):
        f.process(np.array([200], np.int16), np.array([100], np.int16))
    assert f.weights == pytest.approx([0.4375], rel=1e-15)


@pytest.mark.parametrize("f", [NLMS(2, eps=0), NLMS(2), RLS(2), RLS(2, delta=1)], ids=repr)
def test_zero_energy_changes_nothing(f):
    assert run(f, [0, 0, 0], [1, 2, 3]).tolist() == [1, 2, 3]
    assert not f.weights.any()


@pytest.mark.parametrize("scale", [1, 32768])
def test_a_quiet_sample_does_not_turn_noise_into_weights(scale):
    e = run(NLMS(1, 1), scale * np.array([1, 1e-6, 1]), scale * np.array([0.5, 0.01, 0.5]))
    assert abs(e[-1]) < 0.02 * 0.5 * scale


def test_a_loud_sample_leaves_no_trace():
    x = np.r_[1e4, PATTERN, PATTERN]
    f = NLMS(2, 1, eps=0)
    run(f, x, lfilter(PAIR, 1, x) * np.where(np.arange(len(x)) < 20, 1, -1), "float32")
    np.testing.assert_allclose(f.weights, [-0.5, 0.25], atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("delta", [None, 0.01])
@pytest.mark.parametrize("level", [0, 1])
def test_rls_does_not_wind_up(level, delta, dtype):
    x = np.r_[PATTERN, np.full(8000, level), PATTERN]
    f = RLS(2, 0.9, delta=delta)
    run(f, x, lfilter(PAIR, 1, x), dtype)
    np.testing.assert_allclose(f.weights, PAIR, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_rls_stays_converged(dtype, white):
    x, h = white(10**6, dtype), white(4, dtype)
    f = RLS(4, 0.98)
    e = run(f, x, lfilter(h, 1, x) + 0.01 * white(len(x), dtype), dtype)
    assert abs(e[100:]).max() < 0.07
    np.testing.assert_allclose(f.weights, h, atol=0.01)


INTERLUDES = {
    "silence": np.zeros(30000),
    "near-silence": 1e-6 * np.random.default_rng(1).standard_normal(30000),
    "constant": np.ones(30000),
    "tone": np.sin(0.3 * np.arange(30000)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("interlude", INTERLUDES)
@pytest.mark.parametrize("f", [NLMS(16), RLS(16), RLS(16, 0.95)], ids=repr)
def test_defaults_hold_through_an_interlude(f, interlude, dtype, white):
    x, h = np.r_[white(1000), INTERLUDES[interlude], white(1000)], white(16) / 4
    f.reset()
    e = run(f, x, lfilter(h, 1, x) + 1e-3 * white(len(x)), dtype)
    assert abs(e[900:]).max() < 0.1
    np.testing.assert_allclose(f.weights, h, atol=2e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rls_goes_on_tracking_under_a_tone(dtype):
    x = INTERLUDES["tone"]
    e = run(RLS(16, 0.99), x, x * np.where(np.arange(len(x)) < 28000, 1, -1), dtype)
    assert abs(e[-100:]).max() < 1e-3


@pytest.mark.parametrize("options", [{}, {"bank": 16}], ids=str)
@pytest.mark.parametrize("taps", [1, 8])
@pytest.mark.parametrize("kind", [NLMS, RLS])
def test_a_start_in_near_silence_gives_no_burst(kind, taps, options, white):
    x, h = np.r_[1e-8 * white(3000), white(1000)], white(taps) / 3
    d = lfilter(h, 1, x) + 1e-3 * white(len(x))
    e = run(kind(taps, **options), *(np.tile(a[:, None], options.get("bank", 1)) for a in (x, d)))
    assert abs(e).max() < 5 * abs(d).max()
    assert abs(e[-200:]).max() < 0.01


@pytest.mark.parametrize("kind", [NLMS, RLS])
def test_a_stream_that_turns_quiet_is_still_tracked(kind, white):
    x = np.r_[white(1000), 1e-5 * white(40000)]
    f = kind(4)
    run(f, x, lfilter(PAIR, 1, x) * np.where(np.arange(len(x)) < 2000, 1, -1))
    np.testing.assert_allclose(f.weights, [-0.5, 0.25, 0, 0], atol=1e-3)


@pytest.mark.parametrize(("dtype", "power"), [("float32", 40), ("float64", 400)])
@pytest.mark.parametrize("kind", [NLMS, RLS])
def test_defaults_do_not_depend_on_scale(kind, dtype, power, white):
    x = np.r_[np.zeros(5), white(2000)]
    d = lfilter(PAIR, 1, x) + 0.1 * white(len(x))
    plain = run(kind(5), x, d, dtype)
    for a, b in (power, power), (-power, -power), (power, 0), (-power // 2, power // 2):
        scaled = run(kind(5), x * 2.0**a, d * 2.0**b, dtype)
        np.testing.assert_allclose(scaled * 2.0**-b, plain, atol=1e-5)


@pytest.mark.parametrize("delta", [None, 1e-6])
def test_rls_is_least_squares_on_nearly_collinear_inputs(delta, white):
    n, lags = np.arange(20_000), np.arange(-400, 0)
    d = np.cumsum(np.cumsum(white(len(n)))) / 100 + white(len(n))
    e = run(RLS(1, 0.9, inputs=2, delta=delta), np.c_[np.ones(len(n)), n], d)
    roots = 0.9 ** (-lags / 2)
    predictor = np.linalg.pinv(np.c_[roots, roots * lags])[0] * roots
    exact = d[400:] - np.correlate(d[:-1], predictor)
    np.testing.assert_allclose(e[400:], exact, atol=0.01)


@pytest.mark.parametrize(("frequency", "phase"), [(0, 0), (0.3, 0), (0.3, np.pi / 2)])
def test_rls_tracks_once_a_loud_offset_or_tone_has_ended(frequency, phase, white):
    n = np.arange(45_000)
    x = white(len(n)) + 1000 * np.cos(frequency * n + phase) * (n < 20_000)
    before, after = (lfilter(white(16) / 4, 1, x) for _ in range(2))
    d = np.where(n < 21_000, before, after) + 0.01 * white(len(n))
    assert run(RLS(16), x, d)[41_000:].std() < 0.0105


@pytest.mark.parametrize("frequency", [0, 0.3])
@pytest.mark.parametrize("delta", [None, 1e-3])
def test_rls_forgets_a_loud_offset_or_tone_as_least_squares_does(frequency, delta, white):
    n = np.arange(25_000)
    x = white(len(n)) + 1000 * np.cos(frequency * n) * (n < 5000)
    before, after = white((2, 16)) / 4
    d = np.where(n < 5000, lfilter(before, 1, x), lfilter(after, 1, x)) + 1e-4 * white(len(n))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, (15, 0)), 16)[:, ::-1]
    roots = np.sqrt(0.999) ** n[::-1]
    exact = np.linalg.lstsq(windows * roots[:, None], d * roots)[0]
    f = RLS(16, delta=delta)
    f.process(x, d)
    assert np.linalg.norm(f.weights - exact) < 0.01 * np.linalg.norm(exact - after)


def respond(h, x):
    return sum(lfilter(taps, 1, signal) for taps, signal in zip(h.T, x.T, strict=True))


@pytest.mark.parametrize("scales", [(1, 1e-4, 1), (1e12, 1, 1e-12)])
@pytest.mark.parametrize("taps", [1, 7])
def test_rls_is_least_squares_at_any_scale_of_each_input(taps, scales, white):
    x = white((600, 3))
    d = respond(white((taps, 3)), x) + 0.1 * white(600)
    windows = np.hstack([np.pad(x, ((lag, 0), (0, 0)))[:600] for lag in range(taps)])
    f = RLS(taps, 1, inputs=3)
    e = np.concatenate(
        [run(f, x[b] * scales, d[b], "f4") for b in np.split(np.arange(600), [1, 9])]
    )
    np.testing.assert_allclose(
        (f.weights * scales).ravel(), np.linalg.lstsq(windows, d)[0], atol=2e-3
    )
    np.testing.assert_allclose(e[100:], run(RLS(taps, 1, inputs=3), x, d, "f4")[100:], atol=2e-3)


@pytest.mark.parametrize("quiet", [slice(0, 6000), slice(1000, 6000)], ids=["start", "pause"])
@pytest.mark.parametrize("level", [0, 1e-8])
def test_one_input_of_rls_may_be_silent_for_a_while(quiet, level, white):
    x, h = white((7000, 2)), white((8, 2)) / 4
    x[quiet, 0] *= level
    d, f = respond(h, x) + 1e-3 * white(7000), RLS(8, inputs=2)
    e = run(f, x, d, "float32")
    assert abs(e[100:]).max() < (0.1 if quiet.start else abs(d).max())
    assert abs(e[6050:]).max() < 0.02
    np.testing.assert_allclose(f.weights, h, atol=1e-3)


def test_rls_goes_on_tracking_an_input_that_had_an_impulse(white):
    x, h = white((30000, 2)), white((4, 2))
    x[1000, 0] = 1e4
    f = RLS(4, 0.99, inputs=2)
    run(f, x, respond(h, x) * np.where(np.arange(30000) < 28000, 1, -1), "float32")
    np.testing.assert_allclose(f.weights, -h, atol=1e-3)


@pytest.mark.parametrize("f", [NLMS(4), NLMS(4, eps=0), RLS(4)], ids=repr)
def test_input_that_fades_in_from_underflow(f, white):
    x = white(4000) * 10.0 ** np.minimum(np.linspace(-46, 46, 4000), 0)
    run(f, 1e4 * x, lfilter(PAIR, 1, 1e4 * x) + 100 * white(4000), "float32")
    np.testing.assert_allclose(f.weights, [*PAIR, 0, 0], atol=0.05)


def test_good_start_weights_survive_a_silent_d():
    f = NLMS(2, 0.01, weights=[0.01, 1])
    run(f, [1, 0], [0, 1])
    np.testing.assert_allclose(f.weights, [0.01, 1], atol=1e-3)


def test_subnormal_numbers_leave_no_state():
    f = LMS(1, 0.1, leakage=0.01, weights=[1])
    run(f, np.zeros(12000), np.zeros(12000), "float32")
    assert f.weights.tolist() == [0]
    f = LMS(3, 0.1, weights=[1, 1, 1])
    assert not run(f, np.full(99, 1e-40), np.full(99, 1e-40), "float32").any()
    assert not f.__getstate__()["filter_state"]["delay_line"].any()
    assert np.float32(1e-30) * np.float32(1e-10) > 0, "the thread's own mode is restored"

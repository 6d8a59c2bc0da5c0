import numpy as np
import pytest
from scipy import linalg, signal

from fastinfer.estimation import wiener, wiener_from_data
from fastinfer.reference import estimation as reference


def noise(rng, size, dtype):
    values = rng.standard_normal(size)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(size)
    return values.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize(
    ("samples", "taps"),
    [(1, 1), (14, 7), (100, 3), (1025, 9), (5000, 130), (400, 300), (70_001, 257), (600_000, 5)],
)
def test_from_data_matches_the_reference(dtype, samples, taps):
    rng = np.random.default_rng(taps)
    x, d = noise(rng, samples, dtype), noise(rng, samples, dtype)
    wide = np.promote_types(dtype, np.float64)
    expected = reference.wiener_from_data(x.astype(wide), d.astype(wide), taps)
    result = wiener_from_data(x, d, taps)
    assert result.weights.dtype == dtype
    np.testing.assert_allclose(result.weights, expected, atol=1e4 * np.finfo(dtype).eps ** 1.1)
    error = d - np.convolve(expected, x)[:samples]
    assert result.mse == pytest.approx(np.vdot(error, error).real / samples, abs=1e-12)


@pytest.mark.parametrize("dtype", [float, complex])
def test_weights_follow_lfilter_and_the_error_is_orthogonal_to_the_input(dtype):
    rng = np.random.default_rng(0)
    x, system = signal.lfilter([1], [1, -0.7], noise(rng, 50_000, dtype)), noise(rng, 4, dtype)
    d = signal.lfilter(system, 1, x) + 0.1 * noise(rng, len(x), float)
    result = wiener_from_data(x, d, 6)
    np.testing.assert_allclose(result.weights, [*system, 0, 0], atol=5e-3)
    error = np.pad(d - signal.lfilter(result.weights, 1, x), (0, 5))
    np.testing.assert_allclose(np.correlate(error, x, "valid"), 0, atol=1e-8)


def test_a_noiseless_system_is_found_through_strongly_coloured_input():
    rng = np.random.default_rng(0)
    x, system = signal.lfilter([1], [1, -1.9, 0.91], rng.normal(size=20_000)), rng.normal(size=300)
    weights = wiener_from_data(x, signal.lfilter(system, 1, x), 300).weights
    np.testing.assert_allclose(weights, system, atol=1e-8)


HARD_INPUTS = {
    "low-pass": lambda x: signal.lfilter(*signal.butter(8, 0.2), x),
    "tone": lambda x: np.cos(0.3 * np.arange(len(x))) + 0 * x,
    "offset": lambda x: x + 1e6,
    "late start": lambda x: x * (np.arange(len(x)) >= len(x) - 9),
    "loud end": lambda x: x * np.where(np.arange(len(x)) >= len(x) - 20, 1e5, 1),
}


@pytest.mark.parametrize("kind", HARD_INPUTS)
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(("samples", "taps"), [(2000, 40), (1000, 150), (30, 30)])
@pytest.mark.parametrize("noise_level", [0, 0.01])
def test_from_data_reaches_the_least_error(kind, dtype, samples, taps, noise_level):
    rng = np.random.default_rng(taps)
    x = HARD_INPUTS[kind](noise(rng, samples, dtype))
    d = signal.lfilter(noise(rng, taps, dtype), 1, x) + noise_level * noise(rng, samples, dtype)
    windows = linalg.toeplitz(x, np.zeros(taps))
    least = np.mean(abs(d - windows @ np.linalg.lstsq(windows, d, rcond=1e-7)[0]) ** 2)
    result, power = wiener_from_data(x, d, taps), np.mean(abs(d) ** 2)
    error = np.mean(abs(d - windows @ result.weights) ** 2)
    assert error <= 1.001 * least + 1e-15 * power
    assert result.mse == pytest.approx(error, rel=1e-3, abs=1e-12 * power)


def test_complex_correlations_match_a_dense_solve():
    rng = np.random.default_rng(1)
    colour, p = noise(rng, 40, complex), noise(rng, 40, complex)
    r = np.correlate(colour, colour, "full")[39:]
    result = wiener(r, p, power=1e3)
    np.testing.assert_allclose(result.weights, reference.wiener(r, p), rtol=1e-9)
    assert result.mse == pytest.approx(1e3 - np.vdot(p, result.weights).real)
    assert wiener(r, p).mse is None


@pytest.mark.parametrize(("taps", "tolerance"), [(3, 1e-12), (64, 1e-12), (3000, 1e-6)])
def test_a_sinusoid_gives_the_least_weights(taps, tolerance):
    lags = np.arange(taps)
    r, p = np.cos(0.7 * lags), np.cos(0.7 * (lags + 1))
    result = wiener(r, p, power=1)
    span = np.stack([np.cos(0.7 * lags), np.sin(0.7 * lags)])
    least = np.linalg.lstsq(span, [np.cos(0.7), -np.sin(0.7)], rcond=None)[0]
    np.testing.assert_allclose(result.weights, least, atol=tolerance)
    assert result.mse == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("taps", [16, 200])
def test_a_band_limited_input_is_solved(taps):
    r = np.sinc(0.3 * np.arange(taps))
    p = np.sinc(0.3 * (np.arange(taps) - taps / 2 + 0.25))
    result = wiener(r, p, power=1)
    np.testing.assert_allclose(linalg.toeplitz(r) @ result.weights, p, atol=1e-9)
    assert result.mse < 1e-9
    assert np.abs(result.weights).max() < 2


@pytest.mark.parametrize(("x_unit", "d_unit"), [(1e-200, 1e-100), (1e200, 1e100), (1e15, 1e-15)])
@pytest.mark.parametrize("taps", [4, 300])
def test_units_do_not_matter(x_unit, d_unit, taps):
    x, d = np.random.default_rng(2).standard_normal((2, 500))
    plain, scaled = wiener_from_data(x, d, taps), wiener_from_data(x * x_unit, d * d_unit, taps)
    np.testing.assert_allclose(scaled.weights * (x_unit / d_unit), plain.weights, atol=1e-12)
    assert scaled.mse / d_unit**2 == pytest.approx(plain.mse)


def test_silence_and_pcm():
    silent = wiener_from_data([0, 0, 0], [1, 2, 2], 2)
    assert (silent.weights.tolist(), silent.mse) == ([0, 0], 3)
    pcm = wiener_from_data(np.full(9, 30000, np.int16), np.full(9, 15000, np.int16), 1)
    assert pcm.weights.tolist() == [0.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wiener([1, 2], [1, 1]), "positive semidefinite"),
        (lambda: wiener([1j, 0], [1, 1]), "real"),
        (lambda: wiener([1, 0.9, 0], [1, 1, 1]), "negative eigenvalue"),
        (lambda: wiener(np.r_[1, 0.9, np.zeros(3000)], np.ones(3002)), "positive semidefinite"),
        (lambda: wiener([1, 1], [1, 0]), "no power"),
        (lambda: wiener([0, 0], [1, 0]), "no power"),
        (lambda: wiener([1, 0], [1]), "same length"),
        (lambda: wiener([], []), "length of autocorrelation"),
        (lambda: wiener([1], [2], power=3), "power must be at least 4"),
        (lambda: wiener_from_data([1, 2], [1, 2], 3), "taps must be at most"),
        (lambda: wiener_from_data([1, 2], [1, 2], 10**9), "taps must be from"),
        (lambda: wiener_from_data([1, 2, 3], [1, np.nan, 3], 2), "d has NaN at index 1"),
        (lambda: wiener_from_data([1j, 2, np.inf], [1, 2, 3], 2), "x has infinity at index 2"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()

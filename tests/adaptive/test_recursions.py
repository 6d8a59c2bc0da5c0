"""Each form of each recursion against its NumPy twin, and against outside values."""

import json
from itertools import pairwise

import numpy as np
import pytest
from scipy.io import wavfile
from scipy.signal import lfilter

from fastinfer.adaptive import LMS, NLMS, RLS
from fastinfer.reference import adaptive as reference

# Each row is a kernel to compile, so the rows cover every option in every form, not every pair.
VARIANTS = [
    *[(LMS, dtype, {}) for dtype in ("float32", "float64", "complex64", "complex128")],
    (LMS, "float64", {"leakage": 0.01, "sign": "error"}),
    (LMS, "complex128", {"leakage": 0.3, "sign": "data"}),
    (LMS, "complex128", {"block": 5, "leakage": 0.01, "inputs": 2}),
    (LMS, "float64", {"block": 3, "sign": "both", "bank": 19}),
    (LMS, "float64", {"bank": 37}),
    (LMS, "float32", {"bank": 2}),
    (LMS, "complex128", {"bank": 16}),
    (NLMS, "float32", {"eps": 0.1}),
    (NLMS, "float64", {"eps": 0.1}),
    *[(NLMS, dtype, {}) for dtype in ("float32", "float64", "complex128")],
    (NLMS, "float64", {"inputs": 3, "leakage": 0.001}),
    (NLMS, "complex64", {"inputs": 2, "bank": 13}),
    *[(RLS, dtype, {"delta": 0.5}) for dtype in ("float32", "float64", "complex64", "complex128")],
    (RLS, "complex128", {"delta": 0.5, "inputs": 2}),
    (RLS, "float64", {"delta": 0.5, "bank": 21}),
]


@pytest.mark.parametrize(("kind", "dtype", "options"), VARIANTS, ids=str)
def test_any_split_matches_the_twin(kind, dtype, options, rng, white):
    inputs, bank = options.get("inputs", 1), options.get("bank", 1)
    rule = {name: value for name, value in options.items() if name not in ("inputs", "bank")}
    tolerance = 2e-3 if np.finfo(dtype).bits == 32 else 1e-9
    for taps in 1, 2, 7, 16, 33, *[1100] * (kind is not RLS):
        length = 1300 if taps > 16 else 200
        number = {LMS: 0.2 / (taps * inputs + 4), NLMS: 0.7, RLS: 0.995}[kind]
        x, d = white((length, inputs, bank), dtype), white((length, bank), dtype)
        start = white((taps, inputs, bank), dtype) / taps
        mask = rng.random(d.shape) < 0.8
        f = kind(taps, number, weights=start, **options)
        cuts = np.cumsum([0, 0, 1, 0, 1, *rng.integers(40, size=4)])
        blocks = [slice(*ends) for ends in pairwise([*cuts, length])]
        y, e = np.concatenate([f.process(x[b], d[b], adapt=mask[b]) for b in blocks], axis=1)
        assert y.dtype == f.weights.dtype == dtype
        for c in {0, bank - 1}:
            wide = [a[..., c].astype(np.promote_types(dtype, float)) for a in (x, d, start)]
            twin = getattr(reference, kind.__name__.lower())
            expected = twin(*wide[:2], taps, number, weights=wide[2], adapt=mask[:, c], **rule)
            ours = y[:, c], e[:, c], f.weights.reshape(start.shape)[..., c]
            for got, wanted in zip(ours, expected, strict=True):
                np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("cuts", [(), (0,), (1,), (2,), (1, 2), (1, 1, 3)])
def test_worked_lms_example(cuts):
    f = LMS(2, 0.25)
    blocks = zip(np.split([1, 2, 3], cuts), np.split([1, 0, 2], cuts), strict=True)
    assert np.concatenate([f.process(*block)[0] for block in blocks]).tolist() == [0, 0.5, -0.25]
    assert f.weights.tolist() == [1.6875, 1]


@pytest.mark.parametrize(("x", "d", "weight"), [(1, 1j, 0.75j), (1j, 1, -0.75j)])
def test_the_conjugate_is_on_the_input(x, d, weight):
    f = LMS(1, 0.5)
    f.process([x, x], [d, d])
    assert f.weights.tolist() == [weight]


@pytest.mark.parametrize(
    ("ours", "name", "options"),
    [
        (LMS(11, 0.02), "LMS", {"mu": 0.02}),
        (NLMS(11, 0.7, eps=0.01), "NLMS", {"mu": 0.7, "eps": 0.01}),
        (RLS(11, 0.99, delta=0.001), "RLS", {"mu": 0.99, "eps": 0.001}),
    ],
)
def test_agrees_with_padasip(ours, name, options, white):
    padasip = pytest.importorskip("padasip")
    x, d = white(1000), white(1000)
    x[400:500] = 0
    windows = padasip.input_from_history(np.pad(x, (10, 0)), 11)[:, ::-1]
    theirs = getattr(padasip.filters, f"Filter{name}")(11, w="zeros", **options).run(d, windows)
    for got, wanted in zip(ours.process(x, d, history=True), theirs, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-9)


@pytest.fixture
def far_end(data):
    files = (data / "audio" / f"aec_farend_singletalk_{name}.wav" for name in ("lpb", "mic"))
    return [wavfile.read(path)[1][:173920] / 32768 for path in files]


def removed_db(f, x, d):
    e = f.process(x, d)[1]
    return 20 * np.log10(np.linalg.norm(d.astype(float)) / np.linalg.norm(e.astype(float)))


def test_textbook_nlms_on_the_far_end_recording(far_end):
    assert removed_db(NLMS(1024, eps=1e-3), *far_end) == pytest.approx(16.445, abs=5e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("gains", [(1, 1), (32768, 1e-6), (1e-9, 1e9), (1e-12, 1e-12)])
def test_default_nlms_on_the_far_end_recording(far_end, gains, dtype):
    x, d = ((gain * signal).astype(dtype) for gain, signal in zip(gains, far_end, strict=True))
    assert removed_db(NLMS(1024), x, d) > 16.5


@pytest.mark.parametrize("f", [LMS(128, 0.005), NLMS(128), RLS(128)], ids=repr)
def test_identifies_the_g168_echo_paths(f, data, white):
    paths = json.loads((data / "audio" / "g168_echo_paths.json").read_text())
    assert len(paths) == 8
    x = white(8000)
    for path in paths.values():
        h = path["gain"] * np.array(path["taps"])
        f.reset()
        f.process(x, lfilter(h, 1, x))
        np.testing.assert_allclose(f.weights, np.pad(h, (0, 128 - len(h))), atol=1e-6)

"""Adaptive filters.

The compiled loop is the textbook recursion, compiled by Numba with reassociation; it checks nothing
and keeps no state. Filters have 4 to 4,096 taps, in single and double precision.
"""

import pickle
import time

import numpy as np
import padasip

from bench import floors, textbook
from bench.registry import Match, Rival, case
from fastinfer.adaptive import LMS, NLMS, RLS, learning_curve
from fastinfer.reference import adaptive as reference

LOOP = "compiled loop"
FEW = 500  # samples, for rivals that loop in Python
REAL, COMPLEX = ("float32", "float64"), ("complex64", "complex128")


def signals(shape, dtype=float):
    """Return white input, and its noisy response to two taps."""
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, *np.atleast_1d(shape), 2)) @ np.array([1, 1j])
    x, noise = (x / 2**0.5, noise) if np.dtype(dtype).kind == "c" else (x.real, noise.real)
    return x.astype(dtype), (x - 0.5 * np.roll(x, 1, axis=0) + 0.1 * noise).astype(dtype)


def within(share):
    """Require the samples that both sides have to differ by less than a share of their norm."""

    def agree(ours, theirs):
        count = min(len(ours), len(theirs))
        assert np.linalg.norm(ours[:count] - theirs[:count]) < share * np.linalg.norm(ours[:count])

    return agree


def _to_rounding(dtype):
    return within(1e-3 if np.finfo(dtype).bits == 32 else 1e-6)


def _sizes(samples, lengths, dtypes):
    return [(samples, taps, dtype) for dtype in dtypes for taps in lengths]


def _compiled(loop, x, d, taps, *numbers):
    """Its padding is made beforehand, and not timed."""
    numbers = np.array(numbers, np.finfo(x.dtype).dtype)
    arguments = taps, *numbers
    return Rival(lambda x, d: loop(x, d, *arguments), [np.pad(x, (taps - 1, 0)), d])


def _padasip(rule, x, d, taps, **options):
    """Its windows are made beforehand, and not timed."""
    windows = padasip.input_from_history(np.pad(x.astype(float), (taps - 1, 0)), taps)
    f = getattr(padasip.filters, f"Filter{rule}")(taps, w="zeros", **options)
    return Rival(lambda *arrays: f.run(*arrays)[1], [d.astype(float), windows], len(d))


def _multiply_adds(taps, dtype):
    seed, per_sample = np.ones(1, np.finfo(dtype).dtype), taps * (8 if dtype in COMPLEX else 2)
    return "multiply-adds", Rival(lambda: floors.multiply_adds(seed, 4096 * per_sample), items=4096)


@case(
    "LMS",
    "sample",
    sizes=_sizes(16384, (4, 7, 33, 128, 1024, 4096), REAL),
    survey=(47, 100_003),
    headline=(16384, 128, "float32"),
    rule="LMS",
)
@case("LMS, 48 samples", "sample", sizes=[(48, 24, "float64")], rule="LMS")
@case("Complex LMS", "sample", sizes=_sizes(16384, (7, 64, 1024), COMPLEX), rule="LMS")
@case("NLMS", "sample", sizes=_sizes(16384, (8, 101, 2048), REAL), rule="NLMS")
@case(
    "Complex NLMS",
    "sample",
    sizes=_sizes(16384, (7, 64, 1024), COMPLEX),
    survey=[(47, 25, "complex128"), (100_003, 25, "complex128")],
    rule="NLMS",
)
# The textbook P loses its symmetry soon after 15,000 samples.
@case("RLS", "sample", sizes=_sizes(2048, (8, 32, 128), REAL), survey=(47, 15_013), rule="RLS")
def process(samples, taps=25, dtype="float64", *, rule):
    """One call on a running filter. Only fastinfer guards NLMS against near-silence, and bounds
    the P of RLS. padasip has no complex filters."""
    x, d = signals(samples, dtype)
    agree = _to_rounding(dtype)
    if rule == "LMS":
        f = LMS(taps, 0.1 / taps)
        theirs, twin_options = {"mu": f.step}, {"step": f.step}
    elif rule == "NLMS":
        # The rivals' eps is fixed, so their steps are 1% longer than the default's.
        f, agree = NLMS(taps), within(0.1)
        theirs, twin_options = {"mu": f.step, "eps": 1e-6}, {"eps": 1e-6}
    else:
        f = RLS(taps, delta=1)
        theirs, twin_options = {"mu": f.forgetting, "eps": f.delta}, {"delta": f.delta}
    twin, few = getattr(reference, rule.lower()), [x[:FEW], d[:FEW]]
    rivals = {
        "NumPy": Rival(lambda x, d: twin(x, d, taps, **twin_options)[1], few, len(few[0])),
        LOOP: _compiled(getattr(textbook, rule.lower()), x, d, taps, *theirs.values()),
        "padasip": _padasip(rule, *few, taps, **theirs) if dtype in REAL else None,
    }
    limit = _multiply_adds(taps, dtype) if taps >= 1024 else None
    return Match(lambda x, d: f.process(x, d)[1], [x, d], rivals, agree, limit=limit)


@case("LMS with a mask", "sample", survey=(47, 100_003), kind="masked")
@case("Leaky block LMS on 3 inputs", "sample", survey=(47, 50_021), kind="leaky")
def options(samples, kind):
    if kind == "masked":
        (x, d), mask, rule = signals(samples), np.arange(samples) % 3 > 0, {}
        f = LMS(25, 0.002)
    else:
        (x, d), mask, rule = signals((samples, 3)), None, {"block": 4, "leakage": 1e-3}
        f, d = LMS(25, 0.002, inputs=3, **rule), d[:, 0].copy()
    few = min(samples, FEW)

    def twin(x, d):
        return reference.lms(x, d, 25, 0.002, adapt=None if mask is None else mask[:few], **rule)[1]

    adapt = True if mask is None else mask
    rivals = {"NumPy": Rival(twin, [x[:few], d[:few]], few)}
    return Match(lambda x, d: f.process(x, d, adapt=adapt)[1], [x, d], rivals, within(1e-6))


@case("LMS, 160-sample blocks", "sample", sizes=_sizes(16000, [1024], REAL))
def blocks(samples, taps, dtype):
    """A hundred calls that fill `out=`."""
    x, d = signals(samples, dtype)
    f, whole = LMS(taps, 0.1 / taps), LMS(taps, 0.1 / taps)
    y, e = np.empty((2, samples // 160, 160), dtype)
    calls = list(zip(x.reshape(y.shape), d.reshape(y.shape), zip(y, e, strict=True), strict=True))

    def stream():
        for x_block, d_block, out in calls:
            f.process(x_block, d_block, out=out)
        return e.flatten()

    def latency():
        seconds = []
        for x_block, d_block, out in calls * 200:
            start = time.perf_counter()
            f.process(x_block, d_block, out=out)
            seconds.append(time.perf_counter() - start)
        median, tail = 1e6 * np.percentile(seconds, [50, 99.9])
        return f"A {dtype} block: median {median:.1f} µs, 99.9th percentile {tail:.0f} µs."

    return Match(
        stream,
        rivals={LOOP: _compiled(textbook.lms, x, d, taps, f.step)},
        agree=_to_rounding(dtype),
        limit=("one long call", Rival(whole.process, [x, d])),
        remark=latency,
    )


@case("LMS bank", "sample", sizes=_sizes(2000, (4, 32), REAL), survey=(7, 5003))
def bank(samples, taps=25, dtype="float64"):
    """64 filters. The compiled loop takes the columns in turn."""
    x, d = signals((samples, 64), dtype)
    f, step = LMS(taps, 0.1 / taps, bank=64), x.dtype.type(0.1 / taps)

    def looped(padded, d):
        pairs = zip(padded.T, d.T, strict=True)
        return np.array([textbook.lms(a.copy(), b.copy(), taps, step) for a, b in pairs]).T

    rivals = {LOOP: Rival(looped, [np.pad(x, ((taps - 1, 0), (0, 0))), d])}
    return Match(lambda x, d: f.process(x, d)[1], [x, d], rivals, _to_rounding(dtype), x.size)


@case("A new LMS with its history", "sample", survey=(47, 20_011))
def history(samples):
    def theirs(x, d):
        windows = padasip.input_from_history(np.pad(x, (24, 0)), 25)
        return padasip.filters.FilterLMS(25, 0.002, w="zeros").run(d, windows)[2][:, ::-1]

    def ours(x, d):
        return LMS(25, 0.002).process(x, d, history=True)[2]

    return Match(ours, signals(samples), {"padasip": theirs})


@case("LMS weights, set and pickled", "tap", survey=(7, 100_003))
def state(taps):
    f = LMS(taps, 0.1 / taps)
    f.process([1], [1])

    def round_trip(weights):
        f.weights = weights
        return pickle.loads(pickle.dumps(f)).weights

    return Match(round_trip, signals(taps)[:1])


@case(
    "LMS learning curve",
    "sample",
    sizes=[(500, 8, "float64"), (500, 8, "float32"), (500, 32, "float64")],
    survey=(3, 1001),
)
def ensemble(runs, taps=9, dtype="float64"):
    """4,000 samples a run. All sides draw their signals; the rivals use NumPy's generator and
    float64."""
    system, step = np.full(taps, taps**-0.5), 0.16 / taps
    job, rng = {"samples": 4000, "runs": runs, "snr_db": 20}, np.random.default_rng(0)

    def ours(system, workers=1):
        return learning_curve(LMS(taps, step), system, **job, rng=0, workers=workers).mse

    def agree(ours, theirs):
        np.testing.assert_allclose(ours.sum(), theirs.sum(), rtol=0.5)
        if runs >= 500:  # enough to compare the curves point by point
            within(0.2)(ours, theirs)

    rivals = {
        "NumPy": Rival(lambda h: reference.learning_curve(h, step, **job, rng=rng), [system]),
        LOOP: Rival(lambda h: textbook.lms_ensemble(h, step, 4000, runs, 0.1, rng), [system]),
    }
    return Match(ours, [system.astype(dtype)], rivals, agree, 4000 * runs, threaded=True)


@case("RLS learning curve, coloured and changing", "run", survey=(3, 301))
def changing_ensemble(runs):
    f, job = RLS(9, 0.98), {"samples": 1001, "runs": runs, "snr_db": 20, "rng": 0, "workers": 1}
    systems = np.outer([1, -1], np.full(9, 1 / 3))
    return Match(lambda h: learning_curve(f, h, **job, coloring=([1], [1, -0.9])), [systems])

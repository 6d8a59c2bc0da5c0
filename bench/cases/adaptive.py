import time

import numpy as np

from bench import textbook
from bench.registry import Match, Rival, case
from fastinfer.adaptive import LMS, NLMS, RLS, learning_curve
from fastinfer.reference import adaptive as reference

BASELINE = "compiled textbook loop"
SLOW_SAMPLES = 500  # for rivals that loop in Python
REAL, COMPLEX = ("float32", "float64"), ("complex64", "complex128")


def signals(shape, dtype):
    """Return white input, and its noisy response to two taps."""
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, *np.atleast_1d(shape), 2)) @ np.array([1, 1j])
    x, noise = (x / 2**0.5, noise) if np.dtype(dtype).kind == "c" else (x.real, noise.real)
    return x.astype(dtype), (x - 0.5 * np.roll(x, 1, axis=0) + 0.1 * noise).astype(dtype)


def _sizes(lengths, dtypes, **more):
    return [{**more, "taps": taps, "dtype": dtype} for dtype in dtypes for taps in lengths]


def within(share):
    def agree(ours, theirs):
        count = min(len(ours), len(theirs))
        assert np.linalg.norm(ours[:count] - theirs[:count]) < share * np.linalg.norm(ours[:count])

    return agree


def _baseline(loop, x, d, taps, *numbers):
    padded, real = np.pad(x, (taps - 1, 0)), np.finfo(x.dtype).dtype.type
    return Rival(lambda: loop(padded, d, taps, *map(real, numbers)))


def _padasip(name, x, d, taps, **options):
    """Its windows are made beforehand, and not timed."""
    import padasip

    x, d = x[:SLOW_SAMPLES].astype(float), d[:SLOW_SAMPLES].astype(float)
    windows = padasip.input_from_history(np.pad(x, (taps - 1, 0)), taps)
    f = getattr(padasip.filters, f"Filter{name}")(taps, w="zeros", **options)
    return Rival(lambda: f.run(d, windows)[1], len(d))


def _multiply_adds(per_sample, dtype):
    seed, per_sample = (
        np.ones(1, np.finfo(dtype).dtype),
        per_sample * (4 if dtype in COMPLEX else 1),
    )
    return "multiply-add rate", Rival(lambda: textbook.multiply_adds(seed, 4096 * per_sample), 4096)


def _match(f, dtype, samples):
    x, d = signals(samples, dtype)
    name, share, taps = type(f).__name__, 1e-3, f.taps
    if name == "LMS":
        numbers, twin_options, theirs = [f.step], {"step": f.step}, {"mu": f.step}
    elif name == "NLMS":
        # The rivals' eps is fixed, so their steps are 1% longer than the default's.
        numbers, twin_options, share = [f.step, 1e-6], {}, 0.1
        theirs = {"mu": f.step, "eps": numbers[1]}
    else:
        numbers, twin_options = [f.forgetting, f.delta], {"delta": f.delta}
        theirs = {"mu": f.forgetting, "eps": f.delta}
    twin, few = getattr(reference, name.lower()), min(samples, SLOW_SAMPLES)
    peers = {BASELINE: lambda: _baseline(getattr(textbook, name.lower()), x, d, taps, *numbers)}
    if dtype in REAL:
        peers["padasip"] = lambda: _padasip(name, x, d, taps, **theirs)
    return Match(
        samples,
        lambda: f.process(x, d)[1],
        Rival(lambda: twin(x[:few], d[:few], taps, **twin_options)[1], few),
        peers,
        within(share),
        _multiply_adds(2 * taps, dtype) if taps >= 1024 else None,
    )


@case("LMS", unit="sample", sizes=_sizes((4, 7, 33, 128, 1024, 4096), REAL))
def lms(taps, dtype):
    """One call on 16,384 samples, input checks included. The baseline is the textbook loop compiled
    by Numba with reassociation."""
    return _match(LMS(taps, 0.1 / taps), dtype, 16384)


@case("NLMS", unit="sample", sizes=_sizes((8, 101, 2048), REAL))
def nlms(taps, dtype):
    """The default filter, with its guards against near-silence, beside rivals with a fixed eps."""
    return _match(NLMS(taps), dtype, 16384)


@case(
    "Complex LMS and NLMS",
    unit="sample",
    sizes=[size for rule in ("LMS", "NLMS") for size in _sizes((7, 64, 1024), COMPLEX, rule=rule)],
)
def complex_filters(rule, taps, dtype):
    """padasip has no complex filters."""
    return _match(LMS(taps, 0.1 / taps) if rule == "LMS" else NLMS(taps), dtype, 16384)


@case("RLS", unit="sample", sizes=_sizes((8, 32, 128), REAL))
def rls(taps, dtype):
    """One call on 2,048 samples. Only fastinfer bounds P."""
    return _match(RLS(taps, delta=1), dtype, 2048)


@case("LMS on a block of 48 samples", unit="sample", sizes=_sizes((24,), REAL[1:]))
def short_block(taps, dtype):
    """The whole call. The baseline checks nothing and keeps no state."""
    return _match(LMS(taps, 0.1 / taps), dtype, 48)


@case("LMS in blocks of 160 samples", unit="sample", sizes=_sizes((1024,), REAL))
def blocks(taps, dtype):
    """A hundred calls that fill `out=`."""
    x, d = signals(16000, dtype)
    f, whole, (y, e) = LMS(taps, 0.1 / taps), LMS(taps, 0.1 / taps), np.empty((2, 100, 160), dtype)
    calls = list(zip(x.reshape(y.shape), d.reshape(y.shape), zip(y, e, strict=True), strict=True))

    def stream():
        for x_block, d_block, out in calls:
            f.process(x_block, d_block, out=out)
        return e.flatten()

    def latency():
        timed, seconds = LMS(taps, 0.1 / taps), []
        timed.compile(dtype)
        for x_block, d_block, out in calls * 200:
            start = time.perf_counter()
            timed.process(x_block, d_block, out=out)
            seconds.append(time.perf_counter() - start)
        median, tail = 1e6 * np.percentile(seconds, [50, 99.9])
        return f"A {dtype} block: median {median:.1f} µs, 99.9th percentile {tail:.0f} µs."

    return Match(
        len(x),
        stream,
        remark=latency,
        peers={BASELINE: lambda: _baseline(textbook.lms, x, d, taps, f.step)},
        agree=within(1e-3),
        limit=("one long call", Rival(lambda: whole.process(x, d))),
    )


@case("A bank of 64 LMS filters", unit="sample", sizes=_sizes((4, 16, 32), REAL))
def bank(taps, dtype):
    """2,000 samples of each filter. The baseline takes the columns in turn."""
    x, d = signals((2000, 64), dtype)
    f, step = LMS(taps, 0.1 / taps, bank=64), x.dtype.type(0.1 / taps)
    padded = np.pad(x, ((taps - 1, 0), (0, 0)))

    def looped():
        pairs = zip(padded.T, d.T, strict=True)
        return np.array([textbook.lms(a.copy(), b.copy(), taps, step) for a, b in pairs]).T

    return Match(
        x.size,
        lambda: f.process(x, d)[1],
        peers={BASELINE: lambda: Rival(looped)},
        agree=within(1e-3),
    )


@case(
    "A learning curve of 500 runs",
    unit="sample",
    sizes=_sizes((8,), REAL[::-1]) + _sizes((32,), REAL[1:]),
)
def ensemble(taps, dtype):
    """LMS, 4,000 samples a run. All sides draw their signals; the rivals use NumPy's generator and
    float64."""
    system, step, job = np.full(taps, taps**-0.5), 0.16 / taps, {"samples": 4000, "runs": 500}
    rng = np.random.default_rng(0)

    def ours(workers):
        f, given = LMS(taps, step), system.astype(dtype)
        return learning_curve(f, given, **job, snr_db=20, rng=0, workers=workers).mse

    def looped():
        return textbook.lms_ensemble(system, step, *job.values(), 0.1, rng)

    return Match(
        job["samples"] * job["runs"],
        lambda: ours(1),
        Rival(lambda: reference.learning_curve(system, step, **job, snr_db=20, rng=rng)),
        {BASELINE: lambda: Rival(looped)},
        within(0.2),
        threaded=ours,
    )

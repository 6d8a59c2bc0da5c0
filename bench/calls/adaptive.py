import pickle

import numpy as np

from bench import textbook
from bench.cases.adaptive import BASELINE, signals, within
from bench.cases.echo import conversation
from bench.cases.equalizer import link
from bench.survey import Call, surveyed
from fastinfer.adaptive import LMS, NLMS, RLS, EchoCanceller, Equalizer, learning_curve
from fastinfer.constellations import qam
from fastinfer.reference import adaptive as reference
from fastinfer.reference import echo as echo_reference
from fastinfer.reference import equalizer as equalizer_reference

TAPS, STEP = 25, 0.002
FEW = 3000  # samples; past this, what loops in Python would take all the time


def _compiled(loop, taps, *numbers):
    """The textbook loop on each column, after the conversion and padding that it needs."""

    def one(x, d):
        padded = np.concatenate([np.zeros(taps - 1, x.dtype), x])
        return loop(padded, np.ascontiguousarray(d), taps, *numbers)

    def call(x, d):
        x, d = np.asarray(x), np.asarray(d)
        return one(x, d) if x.ndim == 1 else np.array([*map(one, x.T, d.T)]).T

    return {BASELINE: lambda: call}


def _next_block(make, arrays, twin=None, peers=None, pick=1, share=1e-6, **options):
    """One more block of a running stream. The rivals keep no state, so they match its first."""

    def process(f, *given):
        return f.process(*given, **options)[pick]

    running = make()
    return Call(
        lambda *given: process(running, *given),
        arrays,
        twin if len(arrays[0]) <= FEW else None,
        peers or {},
        lambda _, theirs: within(share)(process(make(), *arrays), theirs),
    )


def _lms(arrays, peers=None, adapt=None, inputs=1, **rule):
    return _next_block(
        lambda: LMS(TAPS, STEP, inputs=inputs, **rule),
        arrays,
        lambda x, d: reference.lms(x, d, TAPS, STEP, adapt=adapt, **rule)[1],
        peers,
        adapt=True if adapt is None else adapt,
    )


@surveyed("LMS, next block", tiny=47, large=100_003, unit="sample")
def lms(size):
    return _lms(signals(size, float), _compiled(textbook.lms, TAPS, STEP))


@surveyed("LMS, next block with a mask", tiny=47, large=100_003, unit="sample")
def masked(size):
    return _lms(signals(size, float), adapt=np.arange(size) % 3 > 0)


@surveyed("Leaky block LMS on 3 inputs, next block", tiny=47, large=50_021, unit="sample")
def inputs(size):
    x, d = signals((size, 3), float)
    return _lms([x, d[:, 0].copy()], inputs=3, block=4, leakage=1e-3)


@surveyed("A bank of 37 LMS filters, next block", tiny=7, large=5003, unit="sample")
def bank(size):
    peers = _compiled(textbook.lms, TAPS, STEP)
    return _next_block(lambda: LMS(TAPS, STEP, bank=37), signals((size, 37), float), peers=peers)


@surveyed("NLMS, next complex block", tiny=47, large=100_003, unit="sample")
def nlms(size):
    peers = _compiled(textbook.nlms, TAPS, 0.5, 1e-6)
    return _next_block(lambda: NLMS(TAPS), signals(size, complex), peers=peers, share=0.1)


# The textbook P loses its symmetry soon after this many samples.
@surveyed("RLS, next block", tiny=47, large=15_013, unit="sample")
def rls(size):
    peers = _compiled(textbook.rls, TAPS, 0.999, 1.0)
    return _next_block(lambda: RLS(TAPS, delta=1), signals(size, float), peers=peers)


@surveyed("A new LMS with its history", tiny=47, large=20_011, unit="sample")
def history(size):
    def theirs():
        import padasip

        def run(x, d):
            windows = padasip.input_from_history(np.pad(x, (TAPS - 1, 0)), TAPS)
            return padasip.filters.FilterLMS(TAPS, STEP, w="zeros").run(d, windows)[2][:, ::-1]

        return run

    return Call(
        lambda x, d: LMS(TAPS, STEP).process(x, d, history=True)[2],
        signals(size, float),
        peers={"padasip": theirs},
    )


@surveyed("An LMS filter's weights, read, set and pickled", tiny=7, large=100_003, unit="tap")
def state(size):
    f = LMS(size, 0.1 / size)
    f.process([1], [1])

    def round_trip(weights):
        f.weights = weights
        return pickle.loads(pickle.dumps(f)).weights

    return Call(round_trip, [signals(size, float)[0]])


def _curve(runs, f, **options):
    job = {"samples": 1001, "runs": runs, "snr_db": 20, **options}
    return lambda h: learning_curve(f, h, **job, rng=0, workers=1).mse


@surveyed("learning_curve of LMS", tiny=3, large=1001, unit="run")
def curve(size):
    job = {"samples": 1001, "runs": size, "snr_db": 20, "rng": np.random.default_rng(0)}
    return Call(
        _curve(size, LMS(9, 0.02)),
        [np.full(9, 1 / 3)],
        lambda h: reference.learning_curve(h, 0.02, **job),
        agree=lambda ours, theirs: np.testing.assert_allclose(ours.sum(), theirs.sum(), rtol=0.5),
    )


@surveyed("learning_curve of RLS, coloured and changing", tiny=3, large=301, unit="run")
def changing_curve(size):
    ours = _curve(size, RLS(9, 0.98), coloring=([1], [1, -0.9]))
    return Call(ours, [np.outer([1, -1], np.full(9, 1 / 3))])


@surveyed("A new Equalizer on 16-QAM", tiny=47, large=100_003, unit="symbol")
def equalizer(size):
    c = qam(16)
    sent, z = link(c, size, complex)

    def twin(z):
        return equalizer_reference.equalize(c.points, z, 11, delay=5, training=sent[:500])[0]

    return Call(
        lambda z: Equalizer(c, 11).process(z, training=sent[:500])[0],
        [z],
        twin if size <= FEW else None,
    )


@surveyed("Equalizer on 16-QAM, next block", tiny=7, large=100_003, unit="symbol")
def equalizer_block(size):
    c = qam(16)

    def twin(z):
        return equalizer_reference.equalize(c.points, z, 11, delay=5, training=[])[0]

    return _next_block(lambda: Equalizer(c, 11), [link(c, size, complex)[1]], twin, pick=0)


@surveyed("EchoCanceller, next block", tiny=161, large=60_013, unit="sample")
def echo(size):
    return _next_block(
        lambda: EchoCanceller(16_000),
        [np.resize(x[4000:], size) for x in conversation(16_000, 128)],
        lambda far, mic: echo_reference.cancel(far, mic, 16_000),
        pick=slice(None),
        share=1e-3,
    )

"""Learning curves: many independent runs of one filter, as banks on several threads."""

import copy
import functools
import math
import threading

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array, Rng
from fastinfer._kernels.adaptive import ensemble
from fastinfer._kernels.workspace import aligned_zeros
from fastinfer._results import Result
from fastinfer.adaptive._engine import ACROSS_PRODUCTS, ALWAYS, NEVER, Engine
from fastinfer.adaptive._experiment import Experiment
from fastinfer.adaptive._filters import LMS
from fastinfer.adaptive._stream import DIVERGENCE, AdaptiveFilter

MAX_SAMPLES = 1 << 26
MAX_RUNS = 1 << 24
MAX_WORK = 1 << 38  # samples x runs

_GROUP, _SERIAL_GROUP = 64, 192  # runs in one bank: enough banks to share out, or few to set up
_SERIAL_PRODUCTS = 5 * 10**7  # three milliseconds or so
_WAVE = 64  # groups whose state is held at once
_WAVE_PRODUCTS = 1 << 23
_CHUNK = 1 << 15  # samples x runs whose signals stay in the second-level cache


class LearningCurve(Result):
    """What `learning_curve` found. Means leave out diverged runs, and are NaN if none is left."""

    mse: Array
    """The mean over runs of |e|^2, at each sample."""
    stderr: Array
    """The standard error of `mse`; NaN with a single run."""
    weights: Array
    """The mean over runs of the final weights."""
    mmse: float | Array
    """The error of the Wiener filter of that length; one per sample if the system changes."""
    predicted: Array | None
    """For LMS without a sign, the curve that independence theory gives."""
    diverged: int
    """How many runs were left out."""
    runs: int


def learning_curve(
    f: AdaptiveFilter,
    system: ArrayLike,
    *,
    samples: int,
    runs: int,
    snr_db: float,
    coloring: tuple[ArrayLike, ArrayLike] | None = None,
    rng: Rng = None,
    workers: int | None = None,
) -> LearningCurve:
    """Have `runs` fresh copies of `f` identify `system`, and average their squared errors.

    The input x is white Gaussian with unit power, or that through the filter ``coloring=(b, a)``;
    it is already flowing at sample 0. d is x through the FIR taps `system`, plus white Gaussian
    noise `snr_db` below that output's power. A 2-D `system` changes: its rows hold for equal shares
    of the samples, so two rows make a jump halfway and one row a sample makes a drift. Signals take
    the precision of `system`, and are complex if it is. `f` itself is left as it was.

    A run has diverged once |e| passes 1e6 times the peak of |d|, or of what the start weights can
    put out.

    >>> curve = learning_curve(LMS(2, 0.02), [0.6, 0.8], samples=900, runs=400, snr_db=20, rng=1)
    >>> round(curve.mmse, 6), curve.weights.round(2).tolist(), curve.diverged
    (0.01, [0.6, 0.8], 0)
    """
    if not isinstance(f, AdaptiveFilter):
        raise TypeError(f"f must be an LMS, NLMS or RLS filter, not {type(f).__name__}")
    if f.inputs * f.bank > 1:
        raise ValueError(f"f must be a single filter with one input, not {f!r}")
    samples = _checks.integer(samples, "samples", 1, MAX_SAMPLES)
    runs = _checks.integer(runs, "runs", 1, MAX_RUNS)
    _checks.integer(samples * runs, "samples x runs", 1, MAX_WORK)
    workers = _parallel.worker_count(workers)
    experiment = Experiment(system, coloring, snr_db, f.taps, samples)
    f = copy.copy(f)
    f.reset()
    job = _Ensemble(f, experiment, runs, _checks.seed(rng))
    sums, weights, kept = np.zeros((samples, 2)), np.zeros(f.taps, job.dtype), 0
    for wave in _parallel.spans(runs, job.wave):
        wave_sums, finals = job.run(wave, workers)
        sums, weights, kept = sums + wave_sums, weights + finals.sum(axis=1), kept + finals.shape[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = sums[:, 0] / kept
        stderr = np.sqrt(
            np.maximum(sums[:, 1] / kept - mean**2, 0) / (kept - 1 if kept > 1 else np.nan)
        )
        weights = weights / kept
    real = np.finfo(job.dtype).dtype
    return LearningCurve(
        mse=(mean * job.unit).astype(real),
        stderr=(stderr * job.unit).astype(real),
        weights=weights,
        mmse=experiment.mmse(),
        predicted=experiment.predict(f, job.dtype.kind == "c") if isinstance(f, LMS) else None,
        diverged=runs - kept,
        runs=runs,
    )


class _Ensemble:
    """The plan of the work. It depends on the job alone, so `workers` changes no result."""

    def __init__(self, f: AdaptiveFilter, experiment: Experiment, runs: int, seed: int) -> None:
        self.f, self.experiment = f, experiment
        self.key = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
        lowest = np.complex64 if np.iscomplexobj(f.weights) else np.float32
        self.dtype = np.promote_types(experiment.system.dtype, lowest)
        self.system = experiment.system.astype(self.dtype)
        self.real, self.parts = np.finfo(self.dtype).dtype, 2 if self.dtype.kind == "c" else 1
        self.unit = experiment.power + experiment.noise  # keeps fourth powers in range
        self.held = self.system.shape[1] - 1
        # The samples before 0 that fill the delay lines and let the colouring settle.
        self.lead = 2 * math.ceil((max(f.taps - 1, self.held) + experiment.settling) / 2)
        order = 0 if experiment.coloring is None else experiment.coloring.shape[1]
        size = f._design.products + self.held + 2 * order
        cost = size * self.parts**2 + 20  # of a sample of one run
        self._serial = runs * (self.lead + experiment.samples) * cost < _SERIAL_PRODUCTS
        self._widest = _SERIAL_GROUP if self._serial else _GROUP
        self._group = max(1, min(self._widest, _WAVE_PRODUCTS // size))
        self.wave = self._group * max(1, min(_WAVE, _WAVE_PRODUCTS // (self._group * size)))
        self._span = 2 * max(1, 5 * 10**7 // (self._group * cost))  # 10 ms or so of one group
        self.chunk = _CHUNK // self._widest // 2 * 2
        self._buffers = threading.local()

    def run(self, runs: slice, workers: int) -> tuple[Array, Array]:
        """Return the sums of |e|^2 and |e|^4 in `unit`s and the final weights of the sound runs."""
        workers = 1 if self._serial else workers
        sums, groups = self._pass(runs, np.ones(runs.stop - runs.start, bool), workers)
        weights = np.hstack([group.weights() for group in groups])
        sound = np.concatenate([group.bounded() for group in groups]) & np.isfinite(weights).all(0)
        if not sound.all():  # the draws repeat, so a second pass can leave the others out
            sums = self._pass(runs, sound, workers)[0] if sound.any() else np.zeros_like(sums)
        return sums, weights[:, sound]

    def _pass(self, runs: slice, counted: Array, workers: int) -> tuple[Array, list["_Group"]]:
        shares = _parallel.spans(len(counted), self._group)
        groups = [_Group(self, runs.start + share.start, counted[share]) for share in shares]
        sums = np.zeros((self.lead + self.experiment.samples, 2))
        for span in _parallel.spans(len(sums), self._span):
            advance = functools.partial(_Group.advance, span=span)
            for part in _parallel.ordered_map(advance, groups, workers):
                sums[span] += part
        return sums[self.lead :], groups

    def buffers(self, columns: int) -> list[Array]:
        """Return this thread's room for x (after the system's delay line), d, y and e."""
        rows = self.held + self.chunk, self.chunk, self.chunk, self.chunk
        if not hasattr(self._buffers, "flat"):
            self._buffers.flat = [aligned_zeros(n * self._widest, self.dtype) for n in rows]
        pairs = zip(rows, self._buffers.flat, strict=True)
        return [flat[: n * columns].reshape(n, columns) for n, flat in pairs]


class _Group:
    """Some runs as one bank, with the state of their signals."""

    def __init__(self, job: _Ensemble, first: int, counted: Array) -> None:
        self._job, self._first, self._runs = job, first, len(counted)
        f, coloring = job.f, job.experiment.coloring
        self._columns = -(-self._runs // ensemble.LANES) * ensemble.LANES
        # Short filters fill whole vectors for nothing; long ones run only where they count.
        self._bank = self._columns if f._design.products <= ACROSS_PRODUCTS else self._runs
        self._engine = Engine(f._design._replace(bank=self._bank), f._tuning, job.dtype)
        if f._preset is not None:
            self._engine.set_weights(np.repeat(f._preset, self._bank, axis=2))
        self._share = np.zeros(self._columns * job.parts)
        self._share[: self._runs * job.parts] = np.repeat(counted / job.unit, job.parts)
        self._worst = np.zeros_like(self._share)
        self._past = np.zeros((job.held, self._columns), job.dtype)
        self._memory = np.zeros((0 if coloring is None else coloring.shape[1], len(self._share)))

    def advance(self, span: slice) -> Array:
        """Run a `span` of samples, which counts the lead; during that the filters only listen."""
        job, engine = self._job, self._engine
        line, d, y, e = job.buffers(self._columns)
        sums, start = np.zeros((span.stop - span.start, 2)), span.start
        while start < span.stop:
            listening = start < job.lead
            n = min(job.chunk, span.stop - start, job.lead - start if listening else job.chunk)
            self._draw(start, n, line, d)
            xs, ds, ys, es = (a[:n, : self._bank].ravel() for a in (line[job.held :], d, y, e))
            engine.run(xs, ds, ys, es, NEVER if listening else ALWAYS, engine.no_history)
            engine.commit()
            if self._bank < self._columns:  # then `es` is a copy
                e[:n, : self._bank] = es.reshape(n, -1)
            if not listening:
                moments = ensemble.moments_kernel(job.dtype)
                moments(e[:n], self._share, self._worst, sums[start - span.start :])
            start += n
        return sums

    def _draw(self, start: int, n: int, line: Array, d: Array) -> None:
        """Put `n` samples of x in `line`, after the system's delay line, and of d in `d`."""
        job, experiment, even = self._job, self._job.experiment, n + n % 2
        x, noise = line[job.held :][:even].view(job.real), d[:even].view(job.real)
        rms = job.parts**-0.5, math.sqrt(experiment.noise / job.parts)
        ensemble.white_kernel(job.real)(job.key, self._first * job.parts, start, *rms, x, noise)
        if experiment.coloring is not None:
            ensemble.color_kernel(job.real)(experiment.coloring, self._memory, x[:n])
        line[: job.held] = self._past
        respond = ensemble.respond_kernel(job.dtype)
        respond(job.system, start - job.lead, experiment.samples, line, d[:n])
        self._past[:] = line[n : n + job.held]

    def bounded(self) -> Array:
        """Tell for each run whether its errors have stayed short of divergence."""
        worst = np.sqrt(self._worst[:: self._job.parts][: self._runs])
        return np.asarray(worst <= DIVERGENCE * self._engine.expected_peak(0)[: self._runs])

    def weights(self) -> Array:
        return self._engine.weights()[:, 0, : self._runs]

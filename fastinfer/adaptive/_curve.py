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
from fastinfer._results import Result
from fastinfer.adaptive._engine import ACROSS_PRODUCTS, Engine, aligned_zeros
from fastinfer.adaptive._experiment import Experiment
from fastinfer.adaptive._filters import LMS
from fastinfer.adaptive._stream import ALWAYS, DIVERGENCE, NEVER, AdaptiveFilter

MAX_SAMPLES = 1 << 26
MAX_RUNS = 1 << 24
MAX_WORK = 1 << 38  # samples x runs

_GROUP = 64  # runs in one bank
_WAVE = 64  # groups whose state is held at once
_WAVE_PRODUCTS = 1 << 23
_CHUNK = 256  # samples whose signals stay in the second-level cache
_SERIAL_PRODUCTS = 2 * 10**7  # a millisecond or two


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
    job = _Ensemble(f, experiment, _checks.seed(rng))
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

    def __init__(self, f: AdaptiveFilter, experiment: Experiment, seed: int) -> None:
        self.f, self.experiment = f, experiment
        self.key = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
        lowest = np.complex64 if np.iscomplexobj(f.weights) else np.float32
        self.dtype = np.promote_types(experiment.system.dtype, lowest)
        self.system = experiment.system.astype(self.dtype)
        self.real, self.parts = np.finfo(self.dtype).dtype, 2 if self.dtype.kind == "c" else 1
        self.unit = experiment.power + experiment.noise  # keeps fourth powers in range
        products, self.held = f._design.products, self.system.shape[1] - 1
        self.group = max(1, min(_GROUP, _WAVE_PRODUCTS // products))
        self.wave = self.group * max(
            1, min(_WAVE, _WAVE_PRODUCTS // (self.group * (products + self.held)))
        )
        order = 0 if experiment.coloring is None else experiment.coloring.shape[1]
        self.cost = (products + self.held + 2 * order) * self.parts**2 + 20  # a sample of one run
        self.lead = 2 * math.ceil((max(f.taps - 1, self.held) + experiment.settling) / 2)
        self._buffers = threading.local()

    def run(self, runs: slice, workers: int) -> tuple[Array, Array]:
        """Return the sums of |e|^2 and |e|^4 in `unit`s and the final weights of the sound runs."""
        sound = np.ones(runs.stop - runs.start, bool)
        sums, groups = self._pass(runs, sound, workers)
        sound = np.concatenate([group.sound() for group in groups])
        if not sound.all():  # the draws repeat, so a second pass can leave the others out
            sums = self._pass(runs, sound, workers)[0] if sound.any() else np.zeros_like(sums)
        return sums, np.hstack([group.weights() for group in groups])[:, sound]

    def _pass(self, runs: slice, counted: Array, workers: int) -> tuple[Array, list["_Group"]]:
        spans = _parallel.spans(len(counted), self.group)
        groups = [_Group(self, runs.start + span.start, counted[span]) for span in spans]
        samples = self.experiment.samples
        if len(counted) * (self.lead + samples) * self.cost < _SERIAL_PRODUCTS:
            workers = 1
        length = 2 * max(1, 5 * 10**7 // (self.group * self.cost))  # 10 ms or so of one group
        sums = np.zeros((samples, 2))
        for offset, total in (-self.lead, self.lead), (0, samples):
            for span in _parallel.spans(total, length):
                advance = functools.partial(_Group.advance, span=span, offset=offset)
                for part in _parallel.ordered_map(
                    advance, groups, 1 if offset and total < _CHUNK else workers
                ):
                    if not offset:
                        sums[span] += part
        return sums, groups

    def buffers(self, columns: int) -> list[Array]:
        """Return this thread's room for x (after the system's delay line), d, y and e."""
        if not hasattr(self._buffers, "flat"):
            rows = self.held + _CHUNK, _CHUNK, _CHUNK, _CHUNK
            self._buffers.flat = [
                aligned_zeros(n * _GROUP, self.dtype).reshape(n, -1) for n in rows
            ]
        return [a.reshape(-1)[: len(a) * columns].reshape(-1, columns) for a in self._buffers.flat]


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

    def advance(self, span: slice, offset: int) -> Array:
        """Run the samples of `span` + `offset`; before sample 0 the filters only listen."""
        job, engine, held = self._job, self._engine, self._job.held
        experiment, (line, d, y, e) = job.experiment, job.buffers(self._columns)
        x, sums = line[held:], np.zeros((span.stop - span.start, 2))
        real_x, real_d = x.view(job.real), d.view(job.real)
        rms = job.parts**-0.5, math.sqrt(experiment.noise / job.parts)
        white, respond = ensemble.white_kernel(job.real), ensemble.respond_kernel(job.dtype)
        for chunk in _parallel.spans(len(sums), _CHUNK):
            time, n = offset + span.start + chunk.start, chunk.stop - chunk.start
            even = n + n % 2
            white(
                job.key,
                self._first * job.parts,
                time + job.lead,
                *rms,
                real_x[:even],
                real_d[:even],
            )
            if experiment.coloring is not None:
                ensemble.color_kernel(job.real)(experiment.coloring, self._memory, real_x[:n])
            line[:held] = self._past
            respond(job.system, time, experiment.samples, line, d[:n])
            self._past[:] = line[n : n + held]
            xs, ds, ys, es = (a[:n, : self._bank].ravel() for a in (x, d, y, e))
            engine.run(xs, ds, ys, es, NEVER if offset else ALWAYS, engine.no_history)
            engine.commit()
            if self._bank < self._columns:
                e[:n, : self._bank] = es.reshape(n, -1)
            if not offset:
                ensemble.moments_kernel(job.dtype)(e[:n], self._share, self._worst, sums[chunk])
        return sums

    def sound(self) -> Array:
        """Tell for each run whether it has not diverged."""
        worst = np.sqrt(self._worst[:: self._job.parts][: self._runs])
        bounded = worst <= DIVERGENCE * self._engine.expected_peak(0)[: self._runs]
        return np.asarray(bounded & np.isfinite(self.weights()).all(axis=0))

    def weights(self) -> Array:
        return self._engine.weights()[:, 0, : self._runs]

"""Learning curves: many independent runs of one filter, in strips on several threads."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array, Rng
from fastinfer._kernels.adaptive.ensemble import LANES, Plan, ensemble_kernel
from fastinfer._kernels.core.jit import has_avx512
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._results import Result
from fastinfer.adaptive._experiment import Experiment
from fastinfer.adaptive._filters import LMS
from fastinfer.adaptive._memory import ACROSS_PRODUCTS, Memory
from fastinfer.adaptive._stream import DIVERGENCE, AdaptiveFilter

MAX_SAMPLES = 1 << 26
MAX_RUNS = 1 << 24
MAX_WORK = 1 << 38  # samples x runs

_STRIP_PRODUCTS = 1 << 15  # costly filters go fewer to a strip, so that all threads get some
_WAVE, _WAVE_PRODUCTS = 128, 1 << 23  # the most strips, and weights, that are held at once
_WIDE_PRODUCTS = 16 * has_avx512()  # these filters wait on their errors, so more go side by side
_SHORT_CHUNK = 64  # samples; longer filters take longer chunks
_SPAN, _SPAN_COST = 1 << 16, 10**8  # a strip's samples between looks at Ctrl-C: 10 ms or so
_TASK_COST = 10**7  # products that are worth handing to a thread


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
        self._f, self._experiment = f, experiment
        lowest = np.complex64 if f._start is not None and f._start.dtype.kind == "c" else np.float32
        self.dtype = np.promote_types(experiment.system.dtype, lowest)
        self.unit = experiment.power + experiment.noise  # keeps fourth powers in range
        self._system = experiment.system.astype(self.dtype)
        self._coloring = np.zeros((2, 0)) if experiment.coloring is None else experiment.coloring
        self._parts = parts = 2 if self.dtype.kind == "c" else 1
        self._held, products = self._system.shape[1] - 1, f._design.products
        self._short = products <= ACROSS_PRODUCTS
        self._abreast = LANES if products <= _WIDE_PRODUCTS else None
        signal_cost = self._held + 2 * self._coloring.shape[1]
        self._per_strip = min(max(_STRIP_PRODUCTS // products, 1), LANES // parts)
        strips = _WAVE_PRODUCTS // (self._per_strip * products + LANES * signal_cost)
        self.wave = self._per_strip * min(max(strips, 1), _WAVE)
        # The samples before 0 that fill the delay lines and let the colouring settle.
        lead = 2 * math.ceil((max(f.taps - 1, self._held) + experiment.settling) / 2)
        cost = (self._per_strip * products * parts + LANES * signal_cost) * parts + 20 * LANES
        self._span = 2 * min(max(_SPAN_COST // cost, 1), _SPAN // 2)
        cost *= min(self._span, lead + experiment.samples)
        self._per_task = 1 << (_TASK_COST // cost).bit_length()
        self._most_serial = 4 * _TASK_COST // cost  # strips that take less time than threads do
        self._plan = Plan(
            key=np.random.SeedSequence(seed).generate_state(1, np.uint64)[0],
            x_rms=parts**-0.5,
            noise_rms=math.sqrt(experiment.noise / parts),
            lead=lead,
            samples=experiment.samples,
            rows=0,
            width=self._per_strip * parts,
        )

    def run(self, runs: slice, workers: int) -> tuple[Array, Array]:
        """Return the sums of |e|^2 and |e|^4 in `unit`s and the final weights of the sound runs."""
        sums, weights, sound = self._pass(runs, np.ones(runs.stop - runs.start, bool), workers)
        if not sound.all():  # the draws repeat, so a second pass can leave the others out
            sums = self._pass(runs, sound, workers)[0] if sound.any() else np.zeros_like(sums)
        return sums, weights[:, sound]

    def _pass(self, runs: slice, counted: Array, workers: int) -> tuple[Array, Array, Array]:
        """Return the sums over the `counted` runs; and each run's weights, and if it is sound."""
        f, count, parts, real = self._f, len(counted), self._parts, np.finfo(self.dtype).dtype
        strips = -(-count // self._per_strip)
        # Short filters fill whole strips for nothing; long ones run only where they count.
        bank = strips * self._per_strip if self._short else count
        memory = Memory(f._design._replace(bank=bank), f._tuning, self.dtype, self._abreast)
        if f._start is not None:
            memory.set_weights(np.repeat(f._start, bank, axis=2))
        plan = self._plan._replace(rows=_SHORT_CHUNK if self._short else memory.layout.chunk)
        past = np.zeros((strips, self._held * LANES), real)
        notes = aligned_zeros(strips * (2 + self._coloring.shape[1]) * LANES).reshape(strips, -1)
        shares, worst = notes[:, : plan.width], notes[:, LANES:][:, : plan.width : parts]
        shares.flat[: count * parts] = np.repeat(counted / self.unit, parts)
        kernel = ensemble_kernel(*memory.variant)
        given = plan, self._system, self._coloring, memory.own

        def advance(span: slice, task: slice) -> Array:
            room = aligned_zeros((3 * plan.rows + self._held) * LANES + memory.work, real)
            part = np.zeros(2 * (span.stop - span.start))
            place = runs.start * parts, task.start * plan.width, span.start
            kernel(*given, room, past[task], notes[task], part, *place)
            return part.reshape(-1, 2)

        sums = np.zeros((plan.lead + plan.samples, 2))
        tasks = _parallel.spans(strips, self._per_task)
        workers = 1 if strips <= self._most_serial else workers
        for span in _parallel.spans(len(sums), self._span):
            for part in _parallel.ordered_map(functools.partial(advance, span), tasks, workers):
                sums[span] += part
        weights = memory.weights()[:, 0, :count]
        bounded = np.sqrt(worst.ravel()[:count]) <= DIVERGENCE * memory.expected_peak(0)[:count]
        return sums[plan.lead :], weights, bounded & np.isfinite(weights).all(axis=0)

"""Share the runs of a learning curve out over vector lanes and threads.

A strip is the runs that one pass of the kernel takes side by side, a task is the strips that one
thread takes, and a batch is the runs whose filters are held in memory at once.
"""

import functools
import math

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.adaptive.ensemble import (
    COLORING_STATE,
    ERROR_WEIGHT,
    LANES,
    PEAK_ERROR,
    Plan,
    ensemble_kernel,
)
from fastinfer._kernels.core import target
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer.adaptive._filters.base import DIVERGENCE_RATIO, AdaptiveFilter
from fastinfer.adaptive._filters.identification import Identification
from fastinfer.adaptive._filters.memory import MAX_SIDE_BY_SIDE_PRODUCTS, Memory

_STRIP_PRODUCTS = 1 << 15  # costly filters go fewer to a strip, so that all threads get some
_MAX_BATCH_STRIPS = 128
_MAX_BATCH_PRODUCTS = 1 << 23  # bounds the memory
# Filters this short wait on their errors, so a whole strip goes side by side if registers allow.
_MAX_WIDE_PRODUCTS = 16 if target.HAS_AVX512 else 0
_SHORT_CHUNK = 64  # samples; longer filters take longer chunks
_MAX_SPAN = 1 << 16  # a strip's samples between looks at Ctrl-C
_SPAN_PRODUCTS = 10**8  # and its work: 10 ms or so
_TASK_PRODUCTS = 10**7  # worth handing to a thread
_DRAW_PRODUCTS = 20  # the cost of a lane's random numbers for one sample


class Ensemble:
    """The plan of the work. It depends on the problem alone, so `workers` changes no result."""

    def __init__(self, f: AdaptiveFilter, problem: Identification, seed: int) -> None:
        self._filter = f
        self.dtype = problem.system.dtype
        if f._start_weights is not None and f._start_weights.dtype.kind == "c":
            self.dtype = np.promote_types(self.dtype, np.complex64)
        self.d_power = problem.output_power + problem.noise_power
        self._system = problem.system.astype(self.dtype)
        self._coloring = np.zeros((2, 0)) if problem.coloring is None else problem.coloring
        self._system_order = self._system.shape[1] - 1
        self._parts = parts = 2 if self.dtype.kind == "c" else 1

        products = f._structure.products
        self._is_short = products <= MAX_SIDE_BY_SIDE_PRODUCTS
        self._group_lanes = LANES if products <= _MAX_WIDE_PRODUCTS else None
        self._strip_runs = min(max(_STRIP_PRODUCTS // products, 1), LANES // parts)
        filter_products = self._strip_runs * products
        signal_products = LANES * (self._system_order + 2 * self._coloring.shape[1])
        batch_strips = _MAX_BATCH_PRODUCTS // (filter_products + signal_products)
        self.batch_runs = self._strip_runs * min(max(batch_strips, 1), _MAX_BATCH_STRIPS)

        # The samples before 0 fill the delay lines and let the colouring settle.
        lead = 2 * math.ceil((max(f.taps - 1, self._system_order) + problem.settling) / 2)
        sample_cost = (filter_products * parts + signal_products) * parts + _DRAW_PRODUCTS * LANES
        self._span_samples = 2 * min(max(_SPAN_PRODUCTS // sample_cost, 1), _MAX_SPAN // 2)
        span_cost = sample_cost * min(self._span_samples, lead + problem.samples)
        self._task_strips = 1 << (_TASK_PRODUCTS // span_cost).bit_length()
        self._plan = Plan(
            key=np.random.SeedSequence(seed).generate_state(1, np.uint64)[0],
            x_rms=parts**-0.5,
            noise_rms=math.sqrt(problem.noise_power / parts),
            lead=lead,
            samples=problem.samples,
            chunk_samples=_SHORT_CHUNK,
            used_lanes=self._strip_runs * parts,
        )

    def run(self, batch: slice, workers: int) -> tuple[Array, Array]:
        """Return the moment sums (samples, 2) and final weights (taps, runs) of the stable runs.

        The moments are those of |e|^2 / `d_power`, which keeps the second one in range.
        """
        every_run = np.ones(batch.stop - batch.start, bool)
        sums, weights, stable = self._simulate(batch, every_run, workers)
        if not stable.any():
            sums = np.zeros_like(sums)
        elif not stable.all():  # the draws repeat, so a second pass can leave the others out
            sums = self._simulate(batch, stable, workers)[0]
        return sums, weights[:, stable]

    def _simulate(self, batch: slice, counted: Array, workers: int) -> tuple[Array, Array, Array]:
        """Return the sums over the `counted` runs; and each run's weights, and if it is stable."""
        runs, parts = len(counted), self._parts
        real = np.finfo(self.dtype).dtype
        strips = math.ceil(runs / self._strip_runs)
        # Short filters fill whole strips at no cost; long ones run only where they count.
        memory = self._new_bank(strips * self._strip_runs if self._is_short else runs)
        plan = self._plan
        if not self._is_short:
            plan = plan._replace(chunk_samples=memory.layout.max_samples)
        delay_lines = np.zeros((strips, self._system_order * LANES), real)
        stats_rows = COLORING_STATE + self._coloring.shape[1]
        run_stats = aligned_zeros(strips * stats_rows * LANES).reshape(strips, stats_rows, LANES)
        error_weights = run_stats[:, ERROR_WEIGHT, : plan.used_lanes]
        error_weights.flat[: runs * parts] = np.repeat(counted / self.d_power, parts)
        scratch_size = (3 * plan.chunk_samples + self._system_order) * LANES + memory.work_size
        kernel = ensemble_kernel(*memory.kernel_key)

        def run_task(span: slice, task: slice) -> Array:
            task_sums = np.zeros(2 * (span.stop - span.start))
            kernel(
                plan,
                self._system,
                self._coloring,
                memory.buffer,
                aligned_zeros(scratch_size, real),
                delay_lines[task],
                run_stats[task],
                task_sums,
                batch.start * parts,
                task.start * plan.used_lanes,
                span.start,
            )
            return task_sums.reshape(-1, 2)

        sums = np.zeros((plan.lead + plan.samples, 2))
        tasks = _parallel.spans(strips, self._task_strips)
        for span in _parallel.spans(len(sums), self._span_samples):
            for part in _parallel.ordered_map(functools.partial(run_task, span), tasks, workers):
                sums[span] += part

        weights = memory.weights()[:, 0, :runs]
        peak_errors = np.sqrt(run_stats[:, PEAK_ERROR, : plan.used_lanes : parts].ravel()[:runs])
        bounded = peak_errors <= DIVERGENCE_RATIO * memory.expected_peak(0)[:runs]
        return sums[plan.lead :], weights, bounded & np.isfinite(weights).all(axis=0)

    def _new_bank(self, size: int) -> Memory:
        f = self._filter
        memory = Memory(f._structure._replace(bank=size), f._params, self.dtype, self._group_lanes)
        if f._start_weights is not None:
            memory.set_weights(np.repeat(f._start_weights, size, axis=2))
        return memory

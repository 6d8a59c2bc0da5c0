"""Cut points into tasks, run them on a pool, and merge their tallies in order.

The clock sizes the tasks, but it cannot change a result (see `point`).
"""

import concurrent.futures
import functools
import math
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from fastinfer._progress import Progress
from fastinfer.montecarlo._engine.checkpoint import Checkpoint
from fastinfer.montecarlo._engine.point import Outcome, Point
from fastinfer.montecarlo._engine.pool import Pool
from fastinfer.montecarlo._engine.sampler import Sampler
from fastinfer.montecarlo._engine.tally import Tally

_REMOTE_TASK_SECONDS = 0.4  # longer hides a cluster's cost per task; shorter loses less to a crash
_MIN_THREAD_SECONDS = 1e-3  # a shorter task costs more to hand to a thread than to run here
_SHORTEST_TASK_SHARE = 1 / 16  # of the longest: how finely a point's last trials are shared out
_TASKS_PER_WORKER = 3  # in flight: more keep workers fed, and are wasted when a point stops
_WARM_UP_TASKS = 2  # timed alone before threads are tried; the first may compile
_WARM_UP_SECONDS = 0.05  # but trials that take this long need no timing
_POLL_SECONDS = 0.1  # the longest wait between updates of the progress bar and the checkpoint
_RECOUNT_SECONDS = 2.0  # between two questions to a cluster about its size


def run(
    points: Sequence[Point], pool: Pool, bar: Progress, checkpoint: Checkpoint | None
) -> list[Outcome]:
    """Finish every point. The checkpoint is saved however the run ends."""
    scheduler = _Scheduler(points, pool)
    if checkpoint:
        checkpoint.save_if_due(points)  # a path that cannot be written fails before any work
    try:
        bar.update(0, len(points))
        while scheduler.step():
            bar.update(scheduler.points_done(), len(points))
            if checkpoint:
                checkpoint.save_if_due(points)
    finally:
        try:
            if checkpoint:
                checkpoint.save_last(points)
        finally:
            scheduler.cancel()  # which may wait for a cluster that has gone
    return [point.outcome for point in points if point.outcome]


def run_task(sampler: Sampler, bounds: list[int], length: int) -> tuple[list[Tally], float]:
    """Return a task's tallies and its seconds. This is all that a worker runs."""
    start = time.perf_counter()
    tallies = sampler.run(bounds, length)
    return tallies, time.perf_counter() - start


class _Task(NamedTuple):
    point: Point
    trials: int
    length: int
    future: Future[tuple[list[Tally], float]]


class _Scheduler:
    def __init__(self, points: Sequence[Point], pool: Pool) -> None:
        self._pool = pool
        self._point_count = len(points)
        self._waiting = deque(points)
        self._active: list[Point] = []
        self._tasks: deque[_Task] = deque()
        self._workers = 1
        self._next_recount = 0.0
        self._tasks_timed = 0
        self._warm_up_end = time.monotonic() + _WARM_UP_SECONDS
        self._least_seconds_per_trial = math.inf  # of the point that was timed last

    def points_done(self) -> float:
        left = len(self._waiting) + sum(1 - point.progress for point in self._active)
        return self._point_count - left

    def step(self) -> bool:
        """Submit a task, start a point or merge the oldest task; tell whether anything is left."""
        if time.monotonic() >= self._next_recount:
            self._workers = max(self._pool.count_workers(), 1)
            self._next_recount = time.monotonic() + _RECOUNT_SECONDS
        oldest_is_ready = self._tasks and self._tasks[0].future.done()
        if not oldest_is_ready and len(self._tasks) < self._max_tasks():
            point = next((point for point in self._active if point.unclaimed), None)
            if point:
                self._submit(point)
                return True
            if self._waiting:
                self._start(self._waiting.popleft())
                return True
        if self._tasks:
            self._merge_oldest()
        return bool(self._tasks or self._waiting or self._active)

    def cancel(self) -> None:
        for task in self._tasks:
            task.future.cancel()
        for point in self._active:
            if not point.outcome:  # Ctrl-C may come just as a point ends
                point.sampler.cancel()

    def _start(self, point: Point) -> None:
        point.start()
        if not point.outcome:  # a resumed point may be finished already
            self._active.append(point)

    def _max_tasks(self) -> int:
        if self._active:
            sampler = self._active[0].sampler
            if self._is_warming_up(sampler) or self._is_too_quick_for_threads(sampler):
                return 1
        return _TASKS_PER_WORKER * self._workers

    def _is_warming_up(self, sampler: Sampler) -> bool:
        is_early = self._tasks_timed < _WARM_UP_TASKS and time.monotonic() < self._warm_up_end
        return is_early and sampler.min_threaded_seconds > 0 and not self._pool.remote

    def _is_too_quick_for_threads(self, sampler: Sampler) -> bool:
        is_quick = self._least_seconds_per_trial < sampler.min_threaded_seconds
        return is_quick and not self._pool.remote

    def _submit(self, point: Point) -> None:
        sampler, remote = point.sampler, self._pool.remote
        longest = _REMOTE_TASK_SECONDS if remote else sampler.task_seconds
        even_share = point.unclaimed * point.seconds_per_trial / self._workers
        seconds = longest * _SHORTEST_TASK_SHARE
        if not self._is_warming_up(sampler):
            seconds = min(max(even_share, seconds), longest)
        wanted = int(min(seconds / point.seconds_per_trial, sampler.max_task_trials))
        fewest = sampler.min_task_trials
        bounds, length = point.claim(max(wanted - wanted % fewest, fewest))
        trials = max(bounds[-1] - bounds[0], fewest)  # for timing, since fewer take as long
        # Even with one worker a long task goes to a thread, so that Ctrl-C is heard meanwhile.
        inline_seconds = _MIN_THREAD_SECONDS if self._workers > 1 else 2 * longest
        is_long = trials * point.seconds_per_trial >= inline_seconds
        call = functools.partial(run_task, sampler, bounds, length)
        if remote or (is_long and not self._is_too_quick_for_threads(sampler)):
            future = self._pool.submit(call)
        else:
            future = Future()
            try:
                future.set_result(call())
            except Exception as error:  # it waits its turn, like one from a thread
                future.set_exception(error)
        self._tasks.append(_Task(point, trials, length, future))

    def _merge_oldest(self) -> None:
        point, trials, length, future = self._tasks[0]
        if point.outcome:  # it stopped before this task's trials
            future.cancel()
        elif future.done() or concurrent.futures.wait([future], _POLL_SECONDS).done:
            if (error := future.exception()) is None:
                tallies, seconds = future.result()
                self._note_time(point, max(seconds, 1e-7) / trials)  # a coarse clock may give 0
                point.merge(tallies, length)
            else:
                if tallies := getattr(error, "tallies", []):
                    point.merge(tallies, length)
                if not point.outcome:
                    raise error
            if point.outcome:
                self._active.remove(point)
        else:
            return
        self._tasks.popleft()

    def _note_time(self, point: Point, seconds_per_trial: float) -> None:
        point.seconds_per_trial = seconds_per_trial
        point.least_seconds_per_trial = min(point.least_seconds_per_trial, seconds_per_trial)
        self._least_seconds_per_trial = point.least_seconds_per_trial
        self._tasks_timed += 1

"""Cut points into tasks and run them here, on threads or on a user's executor.

The clock sizes the tasks; it cannot change a result (see `_point`).
"""

import concurrent.futures
import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from fastinfer.montecarlo._point import Point
from fastinfer.montecarlo._sampler import Sampler
from fastinfer.montecarlo._tally import Tally

_REMOTE_TASK_SECONDS = 0.4
_WORTH_A_THREAD_SECONDS = 1e-3
_TASKS_A_WORKER = 3
_TIMED_ALONE = 2  # tasks; the first may compile
_POLL_SECONDS = 0.1


def run_task(sampler: Sampler, bounds: list[int], length: int) -> tuple[list[Tally], float]:
    start = time.perf_counter()
    return sampler.run(bounds, length), time.perf_counter() - start


class _Task(NamedTuple):
    point: Point
    trials: int
    length: int
    future: Future[tuple[list[Tally], float]]


class Pool(NamedTuple):
    """Where tasks go."""

    executor: Executor
    workers: Callable[[], int]  # a cluster may grow or shrink during a run
    remote: bool


@contextlib.contextmanager
def pool_for(executor: Any, workers: int, workers_given: bool) -> Iterator[Pool]:
    if executor is None:
        threads = ThreadPoolExecutor(workers)  # starts no thread until it is given a task
        try:
            yield Pool(threads, lambda: workers, False)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
    elif isinstance(executor, Executor):
        size = workers if workers_given else getattr(executor, "_max_workers", workers)
        yield Pool(executor, lambda: size, True)
    else:
        threads_now = (
            (lambda: workers) if workers_given else lambda: sum(executor.nthreads().values())
        )
        yield Pool(executor.get_executor(pure=False), threads_now, True)


def run(points: Sequence[Point], pool: Pool, tick: Callable[[float], None]) -> None:
    """Finish every point. `tick` is called often, with the number of points done."""
    scheduler = _Scheduler(points, pool)
    try:
        while scheduler.step():
            tick(scheduler.done())
    finally:
        for task in scheduler.tasks:
            task.future.cancel()


class _Scheduler:
    def __init__(self, points: Sequence[Point], pool: Pool) -> None:
        self._pool, self._count = pool, len(points)
        self._waiting = deque(points)
        self._active: list[Point] = []
        self.tasks: deque[_Task] = deque()
        self._workers, self._recount_at = 1, 0.0
        self._timed, self._quickest_trial = 0, math.inf

    def done(self) -> float:
        return self._count - len(self._waiting) - sum(1 - point.progress for point in self._active)

    def step(self) -> bool:
        """Submit a task or merge the oldest one; tell whether anything is left."""
        if time.monotonic() >= self._recount_at:
            self._workers, self._recount_at = max(self._pool.workers(), 1), time.monotonic() + 5
        oldest_is_ready = self.tasks and self.tasks[0].future.done()
        if not oldest_is_ready and len(self.tasks) < self._most_tasks():
            point = next((point for point in self._active if point.unclaimed), None)
            if point:
                self._submit(point)
                return True
            if self._waiting:
                self._waiting[0].start()
                self._active = [
                    p for p in (*self._active, self._waiting.popleft()) if not p.outcome
                ]
                return True
        if self.tasks:
            self._merge_oldest()
        return bool(self.tasks or self._waiting or self._active)

    def _most_tasks(self) -> int:
        if self._active and not self._pool.remote:
            least = self._active[0].sampler.least_shared_seconds
            if least and (self._timed < _TIMED_ALONE or self._quickest_trial < least):
                return 1
        return _TASKS_A_WORKER * self._workers

    def _submit(self, point: Point) -> None:
        remote, sampler = self._pool.remote, point.sampler
        share = point.unclaimed * point.seconds_a_trial / self._workers
        longest = _REMOTE_TASK_SECONDS if remote else sampler.task_seconds
        seconds = min(max(share, longest / 16), longest)
        trials = int(min(seconds / point.seconds_a_trial, sampler.most_trials))
        bounds, length = point.claim(max(trials - trials % sampler.batch, sampler.batch))
        trials = max(bounds[-1] - bounds[0], sampler.batch)  # as far as the time goes
        expected = trials * point.seconds_a_trial
        # Work of unknown length goes to a thread even on one worker, so that Ctrl-C is heard.
        here = expected < (_WORTH_A_THREAD_SECONDS if self._workers > 1 else 2 * longest)
        if remote or not here:
            future = self._pool.executor.submit(run_task, sampler, bounds, length)
        else:
            future = Future()
            future.set_result(run_task(sampler, bounds, length))
        self.tasks.append(_Task(point, trials, length, future))

    def _merge_oldest(self) -> None:
        point, trials, length, future = self.tasks[0]
        if point.outcome:  # it converged before this task's trials
            future.cancel()
        elif future.done() or concurrent.futures.wait([future], _POLL_SECONDS).done:
            tallies, seconds = future.result()
            point.seconds_a_trial = max(seconds, 1e-7) / trials
            self._timed += 1
            self._quickest_trial = min(self._quickest_trial, point.seconds_a_trial)
            point.merge(tallies, length)
            if point.outcome:
                self._active.remove(point)
        else:
            return
        self.tasks.popleft()

"""Run `nogil` kernels over blocks of work on a thread pool that lives for one call.

Numba's own thread layers kill forked children or threaded callers, and a pool kept between calls
hangs after a fork.
"""

import contextvars
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from fastinfer import _checks

T = TypeVar("T")
R = TypeVar("R")

MAX_WORKERS = 1024
_POLL_SECONDS = 0.1
_BRIEF = 2e9  # operations that LAPACK gets through in a fraction of a second


def worker_count(workers: int | None) -> int:
    """Return the number of threads to use: by default, the cores that this process may use."""
    if workers is not None:
        return _checks.integer(workers, "workers", 1, MAX_WORKERS)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def spans(length: int, size: int) -> list[slice]:
    """Cut range(length) into slices of at most `size` items."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def ordered_map(work: Callable[[T], R], blocks: Sequence[T], workers: int) -> Iterator[R]:
    """Yield ``work(block)`` for each block in order, computing a few ahead on `workers` threads.

    Size the blocks from the data alone, so that `workers` cannot change a result, and to take
    about 1 to 50 ms: a single block runs inline, and Ctrl-C waits for the blocks under way.
    """
    if workers == 1 or len(blocks) < 2:
        yield from map(work, blocks)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[R]] = deque()
    try:
        for block in blocks:
            pending.append(pool.submit(work, block))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run(work: Callable[[T], R], blocks: Sequence[T], workers: int) -> list[R]:
    """Return all the results of `ordered_map`."""
    return list(ordered_map(work, blocks, workers))


def in_tasks(work: Callable[[T], R], blocks: Sequence[T], least: int, workers: int) -> Iterator[R]:
    """Like `ordered_map` for brief blocks: a thread takes at least `least` of them at a time."""
    count = len(blocks) // max(least, 1)
    if (threads := min(workers, count)) < 2:
        return map(work, blocks)
    count -= count % threads  # so that the threads finish together
    ends = [len(blocks) * k // count for k in range(count + 1)]
    tasks = [blocks[start:stop] for start, stop in itertools.pairwise(ends)]
    return itertools.chain.from_iterable(ordered_map(lambda t: [*map(work, t)], tasks, threads))


def interruptibly(work: Callable[[], R], operations: float) -> R:
    """Return ``work()``, one library call of so many `operations`, answering Ctrl-C meanwhile.

    A long call runs on a thread of its own, so it must release the GIL. After Ctrl-C it runs on to
    its end unseen, so it must write to nothing that outlives it.
    """
    if operations < _BRIEF:
        return work()
    pool = ThreadPoolExecutor(1)
    try:
        future = pool.submit(contextvars.copy_context().run, work)  # keeps `np.errstate`
        while not wait([future], _POLL_SECONDS).done:  # on Windows, Ctrl-C cannot end a wait
            pass
        return future.result()
    finally:
        pool.shutdown(wait=False)

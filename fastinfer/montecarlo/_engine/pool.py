"""Where tasks run: on threads of our own, a user's executor, or a Dask cluster."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple

from fastinfer import _parallel


class Pool(NamedTuple):
    executor: Executor
    count_workers: Callable[[], int]  # a cluster may grow or shrink during a run
    remote: bool  # the executor is the user's, so no task may run on the calling thread


@contextlib.contextmanager
def open_pool(executor: Any, workers: int | None) -> Iterator[Pool]:
    """Check the user's `executor` and `workers`, and yield the pool that they describe."""
    threads = _parallel.worker_count(workers)
    if executor is None:
        own = ThreadPoolExecutor(threads)  # starts no thread until it is given a task
        try:
            yield Pool(own, lambda: threads, remote=False)
        finally:
            own.shutdown(wait=False, cancel_futures=True)
    elif isinstance(executor, Executor):
        if workers is None:
            threads = getattr(executor, "_max_workers", threads)
        yield Pool(executor, lambda: threads, remote=True)
    elif hasattr(executor, "get_executor"):

        def count_workers() -> int:
            return sum(executor.nthreads().values()) if workers is None else threads

        yield Pool(executor.get_executor(pure=False), count_workers, remote=True)
    else:
        raise TypeError(f"executor must be an Executor or a Dask Client, not {executor!r}")

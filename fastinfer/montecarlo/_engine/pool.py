"""Where tasks run: on threads of our own, a user's executor, or a Dask cluster."""

import contextlib
import functools
import math
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import fastinfer
from fastinfer import _parallel

T = TypeVar("T")

_NO_WORKERS_SECONDS = 15.0  # long enough for a worker to start or restart
_SILENT_SECONDS = 30.0  # after which a scheduler that does not answer counts as lost
_QUESTION_SECONDS = 1.0  # a longer wait for one answer would hold up the checkpoint


class Pool(NamedTuple):
    executor: Executor
    count_workers: Callable[[], int]  # a cluster may grow or shrink during a run
    remote: bool  # the executor is the user's, so no task may run on the calling thread

    def submit(self, call: Callable[[], T]) -> Future[T]:
        return self.executor.submit(_Portable(call))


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
        try:
            yield Pool(executor, lambda: threads, remote=True)
        except CancelledError:
            raise RuntimeError("the executor cancelled a task; was it shut down?") from None
    elif hasattr(executor, "get_executor"):
        cluster = _Cluster(executor, None if workers is None else threads)
        with cluster.naming_its_loss():
            yield Pool(executor.get_executor(pure=False), cluster.count_workers, remote=True)
    else:
        raise TypeError(f"executor must be an Executor or a Dask Client, not {executor!r}")


class _SchedulerLost(Exception):
    """The client has no connection, or gets no answer."""


class _Cluster:
    """Watches a Dask client for the faults that Dask answers with silence."""

    def __init__(self, client: Any, threads: int | None) -> None:
        self._client = client
        self._threads = threads
        self._address = getattr(client.scheduler, "address", "its address")
        self._cluster_threads = 0
        self._empty_since = self._silent_since = math.inf
        self._versions_checked = False

    def count_workers(self) -> int:
        now = time.monotonic()
        if self._client.status != "running" or now - self._silent_since > _SILENT_SECONDS:
            raise _SchedulerLost
        try:
            threads = sum(self._client.nthreads(callback_timeout=_QUESTION_SECONDS).values())
        except TimeoutError:
            self._silent_since = min(self._silent_since, now)
        else:
            self._silent_since, self._cluster_threads = math.inf, threads
            self._empty_since = math.inf if threads else min(self._empty_since, now)
            self._check_workers()
        return self._threads or self._cluster_threads

    def _check_workers(self) -> None:
        if time.monotonic() - self._empty_since > _NO_WORKERS_SECONDS:
            raise RuntimeError(
                f"the Dask scheduler at {self._address} has had no workers for "
                f"{_NO_WORKERS_SECONDS:g} s; start some with: dask worker {self._address}"
            )
        if self._cluster_threads and not self._versions_checked:
            # A lambda travels whole, so it runs whatever fastinfer the worker has.
            versions = self._client.run(lambda: __import__("fastinfer").__version__)
            for address, version in versions.items():
                _require_same_version(f"the worker at {address}", version, fastinfer.__version__)
            self._versions_checked = True

    @contextlib.contextmanager
    def naming_its_loss(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            from distributed.comm import CommClosedError

            is_lost = isinstance(error, _SchedulerLost | CancelledError | CommClosedError)
            if is_lost or self._client.status != "running":
                message = f"lost the connection to the Dask scheduler at {self._address}"
                raise ConnectionError(message) from None
            raise


class _Portable:
    """A call that `pickle` can send to another process, with any lambdas and closures in it."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call

    def __call__(self) -> Any:
        return self._call()

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        pickled = cloudpickle.dumps(self._call)
        return functools.partial, (_call_pickled, pickled, fastinfer.__version__)


def _call_pickled(pickled: bytes, senders_version: str) -> Any:
    _require_same_version("a worker", fastinfer.__version__, senders_version)
    return pickle.loads(pickled)()


def _require_same_version(worker: str, its_version: str, our_version: str) -> None:
    if its_version != our_version:
        raise RuntimeError(
            f"{worker} has fastinfer version {its_version}, and the caller has {our_version}; "
            "install the same version everywhere"
        )

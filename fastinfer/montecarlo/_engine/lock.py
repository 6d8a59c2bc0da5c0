"""One writer for a file, by a lock that the operating system drops when its process dies."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from pathlib import Path

# A POSIX lock belongs to a whole process, and closing any handle on its file drops it. So the
# threads of one process are kept apart here, before they open the file.
_holders: dict[tuple[int, Path], object] = {}
_IN_USE = errno.EACCES, errno.EAGAIN, errno.EDEADLK


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Hold the lock of the checkpoint at `path`, or refuse at once if another run does."""
    target = path.resolve()
    lock_path = target.with_name(f".{target.name}.lock")
    in_use = RuntimeError(
        f"checkpoint {path} is in use by another run; wait for that to end, or name another file"
    )
    key, token = (os.getpid(), lock_path), object()
    if _holders.setdefault(key, token) is not token:
        raise in_use
    try:
        try:
            handle = _acquire(lock_path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        if handle is None:
            raise in_use
        try:
            yield
        finally:
            _release(handle, lock_path)
    finally:
        del _holders[key]


def _acquire(lock_path: Path) -> int | None:
    while True:
        handle = os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _lock(handle)
        except OSError as error:
            if error.errno in _IN_USE:
                os.close(handle)
                return None
            return handle  # this file system has no locks
        # The last holder may have removed the file between our opening it and locking it.
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(handle), lock_path.stat()):
                return handle
        os.close(handle)


if sys.platform == "win32":
    import msvcrt

    def _lock(handle: int) -> None:
        msvcrt.locking(handle, msvcrt.LK_NBLCK, 1)

    def _release(handle: int, lock_path: Path) -> None:
        with contextlib.suppress(OSError):
            msvcrt.locking(handle, msvcrt.LK_UNLCK, 1)  # closing alone may free it late
        os.close(handle)
        with contextlib.suppress(OSError):  # Windows refuses if the next run has it open already
            lock_path.unlink()

else:
    import fcntl

    def _lock(handle: int) -> None:
        # Not `flock`: the forked workers of a killed run would inherit that, and hold it for good.
        fcntl.lockf(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _release(handle: int, lock_path: Path) -> None:
        with contextlib.suppress(OSError):
            lock_path.unlink()
        os.close(handle)

"""Write a file whole or not at all."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix; on success it atomically becomes `path`."""
    target = Path(path).resolve()
    scratch = target.with_name(f".{target.stem}.{secrets.token_hex(4)}{target.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(scratch)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def remove_scratch(path: PathLike) -> None:
    """Remove what `replacing` left in a process that was killed. No other may be writing `path`."""
    target = Path(path).resolve()
    pattern = rf"\.{re.escape(target.stem)}\.[0-9a-f]{{8}}{re.escape(target.suffix)}"
    with contextlib.suppress(OSError):
        for name in os.listdir(target.parent):
            if re.fullmatch(pattern, name):
                target.with_name(name).unlink()

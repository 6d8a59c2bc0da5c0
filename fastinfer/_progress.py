"""A progress bar on standard error that costs nothing until a run proves long."""

import sys
import time
from typing import Any, Self

from fastinfer import _checks

_QUIET_SECONDS = 1.0


class Progress:
    """Show a bar always (True), never (False), or on a long interactive run (None)."""

    def __init__(self, show: bool | None, description: str) -> None:
        _checks.choice(show, "progress", (None, True, False))
        self._description = description
        self._bar: Any = None
        self._wanted = _is_interactive() if show is None else show
        self._due = time.monotonic() + (_QUIET_SECONDS if show is None else 0)

    def update(self, done: float, total: float) -> None:
        """Report the work so far. `total` may be an estimate that changes."""
        if not self._wanted or time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            layout = "{l_bar}{bar}| {elapsed}<{remaining}"
            self._bar = tqdm(
                desc=self._description, initial=done, total=total, leave=False, bar_format=layout
            )
        self._bar.total = max(total, done)
        self._bar.update(done - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

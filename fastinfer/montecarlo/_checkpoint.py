"""Keep a run's tallies on disk, so that the same call can take them up again."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastinfer._files import PathLike
from fastinfer.constellations import Constellation
from fastinfer.constellations.snr import Snr
from fastinfer.montecarlo import _documents
from fastinfer.montecarlo._channels import Rician
from fastinfer.montecarlo._experiment import Request
from fastinfer.montecarlo._point import Point
from fastinfer.montecarlo._tally import Tally

_SAVE_EVERY_SECONDS = 1.0


class Checkpoint:
    """A job's file. Opening it reads and checks what is there, and writes nothing."""

    def __init__(
        self,
        path: PathLike,
        curves: Sequence[tuple[Constellation, Snr]],
        request: Request,
        seed: int | None,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be a file's path, not {path!r}")
        self._path, self._request, self._due = Path(path), request, 0.0
        self._job: dict[str, Any] = {
            "constellations": [_fingerprint(c) for c, _ in curves],
            "esn0_db": [np.round(snr.esn0_db, 9).tolist() for _, snr in curves],
            "rule": request.rule,
            "channel": [_describe_channel(c, request) for c, _ in curves],
        }
        self.seed = seed
        self.states: list[tuple[str, Tally]] | None = None
        if self._path.exists():
            self._resume(_documents.read(self._path, "checkpoint"))

    def save(self, seed: int, points: Sequence[Point]) -> None:
        job = {**self._job, "seed": seed}
        states = [{"method": point.method, **point.tally._asdict()} for point in points]
        content = {"job": job, "points": states, "checksum": _documents.digest([job, states])}
        _documents.write(self._path, "checkpoint", content)
        self._due = time.monotonic() + _SAVE_EVERY_SECONDS

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def _resume(self, document: dict[str, Any]) -> None:
        job: Any = document.get("job")
        states: Any = document.get("points")
        if document.get("checksum") != _documents.digest([job, states]):
            raise ValueError(f"checkpoint {self._path} is damaged: its checksum does not match")
        self.seed = job["seed"] if self.seed is None else self.seed
        for name, value in {**self._job, "seed": self.seed}.items():
            if job[name] != value:
                self._refuse(f"it differs in its {name}")
        self.states = [self._state(state.pop("method"), Tally(**state)) for state in states]

    def _state(self, method: str, tally: Tally) -> tuple[str, Tally]:
        request = self._request
        if not tally.symbols:
            return request.method, tally
        if request.method not in ("auto", method):
            self._refuse(f"it was run with method {method!r}")
        if request.fixed and tally.symbols > request.limit:
            self._refuse(f"it holds {tally.symbols} symbols, more than symbols={request.limit}")
        return method, tally

    def _refuse(self, reason: str) -> None:
        raise ValueError(
            f"checkpoint {self._path} belongs to a different job: {reason}; name another file"
        )


def _fingerprint(c: Constellation) -> str:
    scaled = c.coordinates / np.abs(c.coordinates).max()
    return _documents.array_digest(np.column_stack([scaled, np.log(c.priors)]))


def _describe_channel(c: Constellation, request: Request) -> Any:
    channel = request.channel
    if channel is None:
        return None
    if isinstance(channel, Rician):
        return {"k": channel.k, "block": channel.block}
    from fastinfer.montecarlo._custom import fingerprint

    return {"function": fingerprint(c, channel)}

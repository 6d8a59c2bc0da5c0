"""Keep a run's tallies on disk, so that the same call can resume it."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from fastinfer import _checks
from fastinfer._files import PathLike
from fastinfer.montecarlo._engine import documents
from fastinfer.montecarlo._engine.point import AUTO, Point
from fastinfer.montecarlo._engine.tally import Sums, Tally

_SAVE_EVERY_SECONDS = 1.0  # the work that a kill can lose, against the time spent writing


class TallyFields(NamedTuple):
    """The names under which a file holds a tally."""

    observations: str
    events: Mapping[str, str]  # by quantity; its other sums are named after the quantity itself

    def to_record(self, tally: Tally) -> dict[str, int]:
        record = {self.observations: tally.observations}
        for quantity, sums in tally.sums.items():
            record.update(zip(self._of_sums(quantity), sums, strict=True))
        return record

    def from_record(self, record: Mapping[str, int]) -> Tally:
        sums = {
            quantity: Sums(*(record[field] for field in self._of_sums(quantity)))
            for quantity in self.events
        }
        return Tally(record[self.observations], sums)

    def _of_sums(self, quantity: str) -> tuple[str, str, str, str]:
        return self.events[quantity], f"{quantity}_sum", f"{quantity}_squares", f"worst_{quantity}"


class Checkpoint:
    """A job's file. Opening it reads and checks what is there, and writes nothing.

    `job` holds, as JSON values, all that decides the trials apart from the seed. Without a `seed`
    the file's is taken, or else a fresh one.
    """

    def __init__(
        self, path: PathLike, job: Mapping[str, Any], seed: int | None, fields: TallyFields
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be a file's path, not {path!r}")
        self._path = Path(path)
        self._fields = fields
        self._next_save = 0.0
        saved_job, self._records = self._read() if self._path.exists() else ({}, [])
        self.seed = _checks.seed(saved_job.get("seed") if seed is None else seed)
        self._job = {**job, "seed": self.seed}
        if saved_job:
            for name in self._job | saved_job:
                if saved_job.get(name) != self._job.get(name):
                    self._refuse(f"it differs in its {name}")

    def restore(self, points: Sequence[Point]) -> None:
        """Give each point the method and the tally that the file holds for it."""
        if not self._records:
            return
        unit = self._fields.observations
        for point, record in zip(points, self._records, strict=True):
            method, tally = record["method"], self._fields.from_record(record)
            if not tally.observations:
                continue
            if point.method not in (AUTO, method):
                self._refuse(f"it was run with method {method!r}")
            limit = point.stopping.limit
            if point.stopping.fixed and tally.observations > limit:
                self._refuse(f"it holds {tally.observations} {unit}, more than {unit}={limit}")
            point.method, point.tally = method, tally

    def save(self, points: Sequence[Point]) -> None:
        records = [{"method": p.method, **self._fields.to_record(p.tally)} for p in points]
        checksum = documents.digest([self._job, records])
        content = {"job": self._job, "points": records, "checksum": checksum}
        documents.write(self._path, "checkpoint", content)
        self._next_save = time.monotonic() + _SAVE_EVERY_SECONDS

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def _read(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        document = documents.read(self._path, "checkpoint")
        if document.get("checksum") != documents.digest(
            [document.get("job"), document.get("points")]
        ):
            raise ValueError(f"checkpoint {self._path} is damaged: its checksum does not match")
        return document["job"], document["points"]

    def _refuse(self, reason: str) -> NoReturn:
        raise ValueError(
            f"checkpoint {self._path} belongs to a different job: {reason}; name another file"
        )

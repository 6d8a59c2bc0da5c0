"""Keep a run's tallies on disk, so that a later call can resume it."""

import contextlib
import json
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

from fastinfer import _checks, _files
from fastinfer._files import PathLike
from fastinfer.montecarlo._engine import documents, lock
from fastinfer.montecarlo._engine.identity import Identity
from fastinfer.montecarlo._engine.point import AUTO, Point
from fastinfer.montecarlo._engine.tally import Sums, Tally

T = TypeVar("T")

_SAVE_EVERY_SECONDS = 1.0  # the work that a kill can lose, against the time spent writing
_MAX_SAVING_SHARE = 0.1  # of the run's time; a file of very many points is saved less often
_PATIENCE_SECONDS = 5.0  # for another program to let go of the file


class TallyFormat(Protocol):
    """How a file holds a tally."""

    @property
    def observations(self) -> str:
        """What the observations are called, such as "symbols"."""

    def to_record(self, tally: Tally) -> dict[str, Any]: ...

    def from_record(self, record: Mapping[str, Any]) -> Tally: ...

    def is_blank(self, record: Mapping[str, Any]) -> bool:
        """Tell whether a record, perhaps of another format, shows that no trial ever ended."""


class TallyFields(NamedTuple):
    """A `TallyFormat` of flat fields, for quantities that are known before the run."""

    observations: str
    events: Mapping[str, str]  # by quantity; its other sums are named after the quantity itself

    def to_record(self, tally: Tally) -> dict[str, Any]:
        record = {self.observations: tally.observations}
        for quantity, sums in tally.sums.items():
            values = sums.events, sums.total, sums.squares, sums.largest
            record.update(zip(self._of_sums(quantity), values, strict=True))
        return record

    def from_record(self, record: Mapping[str, Any]) -> Tally:
        sums = {
            quantity: Sums(*(record[field] for field in self._of_sums(quantity)))
            for quantity in self.events
        }
        return Tally(record[self.observations], sums)

    def is_blank(self, record: Mapping[str, Any]) -> bool:
        return False  # a run shorter than one trial leaves zeros too

    def _of_sums(self, quantity: str) -> tuple[str, str, str, str]:
        return self.events[quantity], f"{quantity}_sum", f"{quantity}_squares", f"worst_{quantity}"


class Job(NamedTuple):
    """All that decides a run's trials apart from the seed, as JSON values."""

    settings: Mapping[str, Any]  # a file with other settings is another job's
    axis: str  # the file's name for the positions
    positions: Sequence[Sequence[Any]]  # of each curve's points; a later call may bring others
    tally_format: TallyFormat
    function: Identity | None = None  # of the user's function, if there is one


@contextlib.contextmanager
def open_checkpoint(path: PathLike, job: Job, seed: int | None) -> Iterator["Checkpoint"]:
    """Yield the job's file, which no other run may open meanwhile."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"checkpoint must be a file's path, not {path!r}")
    with lock.sole_writer(Path(path)):
        _files.remove_scratch(path)
        yield Checkpoint(Path(path), job, seed)


class Checkpoint:
    """A job's file. Opening it reads and checks what is there, and writes nothing.

    Without a `seed` the file's is taken, or else a fresh one. Points are given in the order of
    `job.positions`. Those that only the file holds stay in it.
    """

    def __init__(self, path: Path, job: Job, seed: int | None) -> None:
        self._path = path
        self._job = job
        self._next_save = 0.0
        saved, records = _patiently(self._read) if path.exists() else ({}, [])
        if all(map(job.tally_format.is_blank, records)):
            saved, records = {}, []  # a trial that failed at once may be mended, and run again
        self.seed = _checks.seed(saved.get("seed") if seed is None else seed)
        self._settings = {**job.settings, "seed": self.seed}
        if saved:
            for name in self._settings | saved:
                is_setting = name not in (job.axis, "function")
                if is_setting and saved.get(name) != self._settings.get(name):
                    self._refuse(f"it differs in its {name}")
        if job.function:
            self._check_function(job.function, saved)
        self._records = dict(zip(_keys(saved.get(job.axis, [])), records, strict=True))
        self._keys = _keys(job.positions)

    def restore(self, points: Sequence[Point]) -> None:
        """Give each point the method and the tally that the file holds for it."""
        unit = self._job.tally_format.observations
        for point, key in zip(points, self._keys, strict=True):
            record = self._records.get(key)
            if not record or not record[unit]:
                continue
            method, tally = record["method"], self._job.tally_format.from_record(record)
            if point.method not in (AUTO, method):
                self._refuse(f"it was run with method {method!r}")
            limit = point.stopping.limit
            if point.stopping.fixed and tally.observations > limit:
                self._refuse(f"it holds {tally.observations} {unit}, more than {unit}={limit}")
            point.method, point.tally = method, tally

    def save_if_due(self, points: Sequence[Point]) -> None:
        """Save, unless that was done lately or another program has the file open (on Windows)."""
        start = time.monotonic()
        if start >= self._next_save:
            with contextlib.suppress(PermissionError):
                self._write(points)
            seconds = time.monotonic() - start
            self._next_save = start + max(_SAVE_EVERY_SECONDS, seconds / _MAX_SAVING_SHARE)

    def save_last(self, points: Sequence[Point]) -> None:
        """Save at the end of a run, whose result must not be lost to a file that is held open."""
        try:
            _patiently(lambda: self._write(points))
        except PermissionError as error:
            message = f"checkpoint {self._path} lacks the last of this run's work: {error}"
            warnings.warn(message, stacklevel=2)

    def _check_function(self, function: Identity, saved: Mapping[str, Any]) -> None:
        # Files of 0.2.0 have no "function": they know a channel function by its settings alone.
        if function.obstacle and (not saved or "function" in saved):
            raise ValueError(
                f"checkpoint {self._path} could not tell this function from another: "
                f"{function.obstacle}"
            )
        if "function" in saved and (difference := function.difference(saved["function"])):
            self._refuse(f"its function differs in {difference}")
        if not function.obstacle:
            self._settings["function"] = function.to_record()

    def _write(self, points: Sequence[Point]) -> None:
        for point, key in zip(points, self._keys, strict=True):
            record = self._job.tally_format.to_record(point.tally)
            self._records[key] = {"method": point.method, **record}
        keys = sorted(self._records, key=lambda key: key[0])
        positions: list[list[Any]] = [[] for _ in self._job.positions]
        for curve, position in keys:
            positions[curve].append(json.loads(position))
        job = {**self._settings, self._job.axis: positions}
        records = [self._records[key] for key in keys]
        content = {"job": job, "points": records, "checksum": documents.digest([job, records])}
        documents.write(self._path, "checkpoint", content)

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


def _keys(positions: Sequence[Sequence[Any]]) -> list[tuple[int, str]]:
    """Return each point's curve, and its position as JSON."""
    return [(curve, json.dumps(at)) for curve, own in enumerate(positions) for at in own]


def _patiently(action: Callable[[], T]) -> T:
    """Return ``action()``. On Windows a scanner or an editor may hold the file for a while."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(0.05)
    return action()

"""Read pytest-benchmark's JSON, and compare two runs."""

import json
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Row:
    """One case at one size. Times are the best round's seconds for each unit of work."""

    info: dict
    ours: float
    reference: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    limit: tuple[str, float] | None = None
    threaded: tuple[str, float] | None = None

    @property
    def best(self) -> tuple[str, float] | None:
        """The name and time of the best alternative, be that a peer or the NumPy reference."""
        rivals = [("NumPy", self.reference)] * bool(self.reference) + [*self.peers.items()]
        return min(rivals, key=lambda rival: rival[1], default=None)

    @property
    def speedup(self) -> float | None:
        return self.best and self.best[1] / self.ours


@dataclass
class Run:
    machine: dict
    date: str
    rows: dict[str, Row]
    skipped: dict[str, str]


def read(path: Path) -> Run:
    document = json.loads(path.read_text(encoding="utf-8"))
    rows: dict[str, Row] = {}
    for entry in sorted(document["benchmarks"], key=lambda e: e["extra_info"]["role"] != "ours"):
        info = entry["extra_info"]
        seconds, role = entry["stats"]["min"] / info["items"], info["role"]
        row = rows.setdefault(entry["group"], Row(info, seconds))
        if role == "peer":
            row.peers[info["name"]] = seconds
        elif role != "ours":
            setattr(row, role, seconds if role == "reference" else (info["name"], seconds))
    return Run(document["machine_info"], document["datetime"][:10], rows, document["skipped"])


def regressions(run: Run, saved: Run, tolerance: float) -> list[str]:
    """Name the rows that have slowed by more than `tolerance`, relative to their reference.

    A ratio within one run carries over between machines, where a time does not. A row with no
    reference goes by a peer or a limit that both runs have.
    """
    shared = [name for name in run.rows if name in saved.rows]
    if not shared:
        raise ValueError("the two runs have no case in common")
    found = []
    for name in shared:
        now, then = _yardsticks(run.rows[name]), _yardsticks(saved.rows[name])
        yardstick = next((key for key in now if key in then), None)
        if yardstick and then[yardstick] > tolerance * now[yardstick]:
            found.append(
                f"{name}: {now[yardstick]:.3g}x {yardstick}, down from {then[yardstick]:.3g}x"
            )
    return found


def _yardsticks(row: Row) -> dict[str, float]:
    times = [("the reference", row.reference), *row.peers.items(), row.limit or ("", None)]
    return {name: seconds / row.ours for name, seconds in times if seconds}

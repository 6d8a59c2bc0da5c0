"""Read, save, merge and compare runs."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Row:
    """One case at one size. Each time is in seconds, for the `items` of work in our call."""

    area: str
    title: str
    unit: str
    size: dict
    items: int
    seconds: float
    rivals: dict[str, float] = field(default_factory=dict)
    limit: dict[str, float] = field(default_factory=dict)
    on_page: bool = False
    headline: bool = False
    missing: list[str] = field(default_factory=list)  # rivals that are not installed
    widths: dict[str, list[float]] = field(default_factory=dict)  # seconds and speed-up at each
    startup: list[float] = field(default_factory=list)  # seconds to compile, and to load
    # The rest is for the full tables, and is not saved.
    note: str = ""
    remark: str = ""
    form: str = "array"
    threads: dict[str, float] = field(default_factory=dict)
    peak_bytes: int = 0
    grown_from: str | None = None

    @property
    def strongest(self) -> str:
        return min(self.rivals, key=self.rivals.get, default="")

    @property
    def speedup(self) -> float | None:
        return self.rivals[self.strongest] / self.seconds if self.rivals else None


UNSAVED = {"note", "remark", "form", "threads", "peak_bytes", "grown_from"}


@dataclass
class Run:
    machine: dict
    areas: dict[str, dict[str, str]]  # the title and the text of each
    skipped: dict[str, str]  # why a case did not run, by its title
    rows: dict[str, Row]


def read(path: Path) -> Run:
    document = json.loads(path.read_text(encoding="utf-8"))
    rows = {name: Row(**row) for name, row in document["rows"].items()}
    return Run(document["machine"], document["areas"], document["skipped"], rows)


def save(run: Run, path: Path) -> None:
    """Write a line for each row, with times to four digits."""

    def line(name: str, row: Row) -> str:
        kept = {key: value for key, value in vars(row).items() if value and key not in UNSAVED}
        rounded = json.loads(json.dumps(kept), parse_float=lambda x: float(f"{float(x):.4g}"))
        return f"{json.dumps(name)}: {json.dumps(rounded)}"

    head = [f'"{key}": {json.dumps(value)},' for key, value in vars(run).items() if key != "rows"]
    rows = ",\n".join(line(name, row) for name, row in run.rows.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(["{", *head, '"rows": {', rows, "}}\n"]), encoding="utf-8")


def merged(saved: Run, part: Run) -> Run:
    """Replace whole rows, so that each ratio still comes from one process."""
    if any(saved.machine[key] != part.machine[key] for key in ("cpu", "avx512", "gpu")):
        raise ValueError("the saved run was made on another machine")
    machine = part.machine | {"versions": saved.machine["versions"] | part.machine["versions"]}
    areas, skipped = saved.areas | part.areas, saved.skipped | part.skipped
    return Run(machine, areas, skipped, saved.rows | part.rows)


def grouped(rows: Iterable[Row], label: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, label)].append(row)
    return groups


def regressions(run: Run, saved: Run, tolerance: float) -> list[str]:
    """Name the rows that have slowed by more than `tolerance`, relative to a yardstick.

    A ratio within one run carries over between machines, where a time does not. The yardstick is
    the first rival that both runs have, or else the limit.
    """
    shared = [name for name in run.rows if name in saved.rows]
    if not shared:
        raise ValueError("the two runs have no case in common")
    found = []
    for name in shared:
        now, then = _yardsticks(run.rows[name]), _yardsticks(saved.rows[name])
        key = next((key for key in now if key in then), None)
        if key and then[key] > tolerance * now[key]:
            found.append(f"{name}: {now[key]:.3g}x {key}, down from {then[key]:.3g}x")
    return found


def _yardsticks(row: Row) -> dict[str, float]:
    return {name: seconds / row.seconds for name, seconds in (row.rivals | row.limit).items()}

"""Write the full tables of a run: every row with every rival, and the calls ranked."""

from pathlib import Path

from bench.formats import duration, ratio, size, speedup, table
from bench.runs import Row, Run, grouped

METHOD = """\
Times are for one unit of work. The speed-up is over the strongest alternative, and losses are in
bold. A limit is fastinfer's time over that of a floor for such work, such as one read of the data.
The threads' column is the gain from using all cores. Growth is that of a call's time and peak
memory at ten times the size."""


def write(run: Run, path: Path) -> None:
    blocks = ["# Full tables", METHOD]
    for area, rows in grouped(run.rows.values(), "area").items():
        blocks.append(f"## {run.areas[area]['title']}")
        for title, group in grouped(rows, "title").items():
            notes = " ".join(filter(None, [group[0].note, *(row.remark for row in group)]))
            blocks += [f"### {title}", notes, table([_cells(row, run) for row in group])]
    blocks += ["## Every call, at its worst", _ranking(run)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n\n".join(filter(None, blocks)) + "\n", encoding="utf-8")


def _input(row: Row) -> str:
    return size(row.size) + ("" if row.form == "array" else f" ({row.form})")


def _cells(row: Row, run: Run) -> dict[str, str]:
    cells = {"Input": _input(row), f"fastinfer, per {row.unit}": duration(row.seconds / row.items)}
    cells |= {name: duration(seconds / row.items) for name, seconds in row.rivals.items()}
    cells["Speed-up"] = speedup(row.speedup)
    cells |= {f"Limit: {name}": ratio(row.seconds / floor) for name, floor in row.limit.items()}
    cells |= {name: ratio(row.seconds / seconds) for name, seconds in row.threads.items()}
    if base := run.rows.get(row.grown_from):
        cells["Growth of time"] = ratio(row.seconds / base.seconds)
        cells["Growth of memory"] = ratio(row.peak_bytes / max(base.peak_bytes, 1))
    return cells


def _ranking(run: Run) -> str:
    contested = sorted((row for row in run.rows.values() if row.rivals), key=lambda r: r.speedup)
    worst = [rows[0] for rows in grouped(contested, "title").values()]
    return table(
        [
            {
                "Call": row.title,
                "Input": _input(row),
                "Beside": row.strongest,
                "Speed-up": speedup(row.speedup),
            }
            for row in worst
        ]
    )

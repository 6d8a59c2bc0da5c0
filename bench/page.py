"""Write the page that people read, in Markdown, from the runs saved in its folder."""

from pathlib import Path
from statistics import geometric_mean

from bench import charts, runs
from bench.formats import duration, ratio, size, speedup, table
from bench.runs import Row, Run, grouped

# Areas that are not named here follow those that are.
ORDER = (
    "montecarlo sweep mimo trellis ldpc cuda cluster theory adaptive equalizer echo learning "
    "sparse_sgd decomposition roc"
)
LOSSES_LISTED = 8

METHOD = """\
## Method

`python -m bench` writes this page, and puts every size and every rival in
`build/report/tables.md`. [Design](design.md#benchmarks) lists its options.

- Each time is that of the whole public call, input checks included: the best of several rounds,
  after a warm-up. Results are checked to agree before they are timed.
- All contenders for one input run in one process, on one thread of the first machine below unless
  the section says otherwise. A slow rival may be timed on a part of the input.
- The speed-up is over the strongest alternative for each input, be that another library or plain
  NumPy. Losses are in bold.
- A table gives the geometric mean of a call's times over its inputs, and the range of its
  speed-ups. A chart has a dot for each input."""

WIDTHS = """\
Numba compiles the same source for narrower vectors on the same machine: AVX2, and 128 bits without
fused multiply-add (`NUMBA_CPU_NAME=generic`). Rivals that Numba does not compile keep their full
width. Each cell has the time and the speed-up. Compiling is paid once after installing, and
loading once a process."""


def write(folder: Path) -> Path:
    """Write the page beside `folder`, and its charts inside. Rows of run.json win over others."""
    paths = sorted(folder.glob("*.json"), key=lambda path: path.name == "run.json")
    saved = [runs.read(path) for path in paths]
    areas = {name: labels for run in saved for name, labels in run.areas.items()}
    rows = [*{name: row for run in saved for name, row in run.rows.items()}.values()]
    by_area = grouped((row for row in rows if row.on_page), "area")
    order = [*ORDER.split(), *sorted(by_area)]
    by_area = {area: by_area[area] for area in sorted(by_area, key=order.index)}

    overview = {areas[area]["title"]: group for area, group in by_area.items()}
    blocks = [
        "# Performance",
        _chart("Speed-up by area", overview, folder / "overview.png"),
        METHOD,
    ]
    blocks += ["\n".join(map(_machine, reversed(saved))), *_absent(saved, rows)]
    if tables := [block for run in reversed(saved) for block in _widths(run)]:
        blocks += ["## Vector widths", WIDTHS, *tables]
    for area, group in by_area.items():
        title, cases = areas[area]["title"], grouped(group, "title")
        blocks += [f"## {title}", areas[area]["text"], _chart(title, cases, folder / f"{area}.png")]
        blocks.append(table([_summary(case) for case in cases.values()]))
    blocks += _losses(rows)
    page = folder.with_suffix(".md")
    page.write_text("\n\n".join(filter(None, blocks)) + "\n", encoding="utf-8")
    return page


def _chart(title: str, groups: dict[str, list[Row]], path: Path) -> str:
    gains = {name: [row.speedup for row in rows if row.rivals] for name, rows in groups.items()}
    gains = {name: values for name, values in gains.items() if values}
    if not gains:
        return ""
    charts.speedups(gains, path)
    return f"![{title}]({path.parent.name}/{path.name})"


def _hardware(run: Run) -> str:
    m = run.machine
    return m["gpu"] or f"{m['cpu']}, {m['cores']} cores, {'' if m['avx512'] else 'no '}AVX-512"


def _machine(run: Run) -> str:
    m = run.machine
    versions = ", ".join(f"{name} {version}" for name, version in m["versions"].items())
    software = f"{m['system']}, Python {m['python']}, {', '.join(m['blas'])}, {versions}"
    return f"- **{_hardware(run)}** ({m['date']}): {software}."


def _absent(saved: list[Run], rows: list[Row]) -> list[str]:
    titles = {row.title for row in rows}
    skipped = {title: why for run in saved for title, why in run.skipped.items()}
    lines = [f"Not run: {title} ({why})." for title, why in skipped.items() if title not in titles]
    if missing := sorted({name for row in rows for name in row.missing}):
        lines.append(f"Missing on this machine: {', '.join(missing)}.")
    return lines


def _summary(rows: list[Row]) -> dict[str, str]:
    seconds = geometric_mean(row.seconds / row.items for row in rows)
    gains = sorted(row.speedup for row in rows if row.rivals)
    ends = dict.fromkeys(map(speedup, gains[:1] + gains[-1:]))
    floors = [(name, row.seconds / floor) for row in rows for name, floor in row.limit.items()]
    floor, overhead = max(floors, key=lambda pair: pair[1], default=("", None))
    return {
        "Call": rows[0].title,
        "Time": f"{duration(seconds)}/{rows[0].unit}",
        "Strongest alternative": ", ".join(dict.fromkeys(r.strongest for r in rows if r.rivals)),
        "Speed-up": " to ".join(ends),
        "Time beside a floor": f"{ratio(overhead)} {floor}" if floor and not gains else "",
    }


def _widths(run: Run) -> list[str]:
    native = "AVX-512" if run.machine["avx512"] else "Native"

    def cells(row: Row) -> dict[str, str]:
        line = {"Call": f"{row.title} ({size(row.size)})", "Beside": row.strongest}
        times = {native: [row.seconds, row.speedup], **row.widths}
        if "AVX2" in times:
            times.pop("Native", None)  # the same code
        for width, (seconds, gain) in times.items():
            time = f"{duration(seconds / row.items)}/{row.unit}"
            line[width] = f"{time}, {speedup(gain)}" if gain else time
        return line | dict(zip(["Compiling", "Loading"], map(duration, row.startup), strict=False))

    lines = [cells(row) for row in run.rows.values() if row.widths]
    return [f"{_hardware(run)}:", table(lines)] if lines else []


def _losses(rows: list[Row]) -> list[str]:
    def lost(row: Row) -> float:
        return row.seconds - row.rivals[row.strongest]

    losses = sorted((row for row in rows if row.rivals and row.speedup < 1), key=lost, reverse=True)
    worst = [group[0] for group in grouped(losses, "title").values()]
    listed, rest = worst[:LOSSES_LISTED], worst[LOSSES_LISTED:]
    if not listed:
        return []
    text = (
        f"fastinfer is slower on {len(losses)} of the {sum(bool(r.rivals) for r in rows)} inputs "
        "that have a rival, counting tiny inputs and minor calls that the tables above leave out. "
        "These lose the most time in one call."
    )
    lines = [
        {
            "Call": row.title,
            "Input": size(row.size),
            "Whole call": duration(row.seconds),
            "Beside": row.strongest,
            "Speed-up": speedup(row.speedup),
        }
        for row in listed
    ]
    blocks = ["## Losses", text, table(lines)]
    if rest:
        blocks.append(
            f"Each of {len(rest)} other calls loses at most {duration(lost(rest[0]))}. "
            "The NumPy and SciPy one-liners check nothing, which decides most tiny inputs."
        )
    return blocks

"""Write the report, in Markdown, from the runs saved in its folder."""

from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from bench import charts, ranking, runs, survey
from bench.formats import duration, ratio, size, table
from bench.runs import Row, Run

AREAS = {
    "montecarlo": "Monte Carlo",
    "cuda": "Monte Carlo on a GPU",
    "cluster": "Monte Carlo on a cluster",
    "theory": "Exact error rates",
    "adaptive": "Adaptive filters",
    "equalizer": "Equaliser",
    "echo": "Echo canceller",
    "learning": "Linear models",
    "roc": "ROC",
    "detection": "Detection",
    "estimation": "Estimation",
    "information": "Information",
}

METHOD = """\
# Performance

`python -m bench` writes this page; [Design](design.md#benchmarks) lists its options.

![Speed-up by area](performance/overview.png)

## How to read it

- Each time is that of the whole public call, input checks included, for one unit of work: the best
  of several rounds, after a warm-up. Results are checked to agree before they are timed.
- All contenders in a row run in one process on one thread, unless its note says otherwise.
- **Speed-up** is over the best alternative: the fastest peer, or the NumPy reference if that is
  faster. Losses are in bold. A slow rival may be timed on a part of the input.
- **Limit** is fastinfer's time over that of a floor for such work, such as one read of the data.
- **Threads** is the gain from using all cores.
- **Compiling** is paid once after installing, and loading once a process, on top of importing
  Numba. Both are for a case's first size.
"""


def write(page: Path) -> None:
    """Write `page` from the JSON files in the folder of the same name."""
    folder = page.with_suffix("")
    saved = [runs.read(path) for path in sorted(folder.glob("*.json"), reverse=True)]
    by_area: dict[str, list[Row]] = defaultdict(list)
    rows = {name: row for run in reversed(saved) for name, row in run.rows.items()}
    for row in rows.values():
        by_area[row.info["area"]].append(row)
    lines = [METHOD, "## Machines", "", *map(_machine, saved), ""]
    skipped = {k: why for run in saved for k, why in run.skipped.items() if k not in rows}
    lines += [f"Not run: `{name}` ({why}).\n" for name, why in skipped.items()]
    overview, surveyed = {}, by_area.pop(survey.AREA, [])
    for area in sorted(by_area, key=[*AREAS, *by_area].index):
        title, cases = AREAS.get(area, area), defaultdict(list)
        for row in by_area[area]:
            cases[row.info["title"]].append(row)
        lines += [f"## {title}", ""]
        gains = {name: [r.speedup for r in group if r.speedup] for name, group in cases.items()}
        gains = {name: values for name, values in gains.items() if values}
        if gains:
            overview[title] = [value for values in gains.values() for value in values]
        if len(gains) > 1:
            charts.speedups(gains, folder / f"{area}.png")
            lines += [f"![{title}](performance/{area}.png)", ""]
        for name, group in cases.items():
            lines += [f"### {name}", "", *_case(group), ""]
    if surveyed:
        lines += ranking.section(surveyed)
    if overview:
        charts.speedups(overview, folder / "overview.png")
    page.write_text("\n".join(lines), encoding="utf-8")


def _machine(run: Run) -> str:
    m = run.machine
    versions = ", ".join(f"{name} {version}" for name, version in m["versions"].items())
    hardware = m["gpu"] or f"{m['cpu']}, {m['cores']} cores, {'' if m['avx512'] else 'no '}AVX-512"
    software = f"{m['system']}, Python {m['python']}, {', '.join(m['blas'])}, {versions}"
    return f"- **{hardware}** ({run.date}): {software}."


def _case(rows: list[Row]) -> list[str]:
    info = rows[0].info
    parameters = dict.fromkeys(name for r in rows for name in r.info["size"])
    columns = {", ".join(parameters): [", ".join(map(size, r.info["size"].values())) for r in rows]}
    columns[f"fastinfer, per {info['unit']}"] = [duration(r.ours) for r in rows]
    columns["NumPy reference"] = [duration(r.reference) for r in rows]
    for peer in dict.fromkeys(name for r in rows for name in r.peers):
        columns[peer] = [duration(r.peers.get(peer)) for r in rows]
    columns["Speed-up"] = [ratio(r.speedup, r.speedup and r.speedup < 1) for r in rows]
    limit = next((r.limit[0] for r in rows if r.limit), "")
    columns[f"Limit: {limit}"] = [ratio(r.limit and r.ours / r.limit[1]) for r in rows]
    threads = next((r.threaded[0] for r in rows if r.threaded), "")
    columns[threads] = [ratio(r.threaded and r.ours / r.threaded[1]) for r in rows]
    notes = [info["note"], *(r.info.get("remark") for r in rows)]
    if len(gains := [r.speedup for r in rows if r.speedup]) > 3:
        notes.append(f"The geometric mean of the speed-ups is {ratio(geometric_mean(gains))}.")
    if missing := sorted({name for r in rows for name in r.info["missing"]}):
        notes.append(f"Missing on this machine: {', '.join(missing)}.")
    if info.get("start_up") and info["start_up"][0]:
        notes.append("Compiling takes {:.1f} s, and loading {:.2f} s.".format(*info["start_up"]))
    text = " ".join(filter(None, notes))
    return [*([text, ""] if text else []), *table(columns)]

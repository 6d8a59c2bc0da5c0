"""The report's last section: every public call, ranked by its worst form of input."""

import math
from collections import defaultdict

from bench import survey
from bench.formats import duration, ratio, size, table
from bench.runs import Row

METHOD = f"""\
Each cell is the speed-up over the best alternative on a tiny input, then on a large one; the worst
calls come first. Every contender is handed the same object, so where converting a list is most of
the work, all tie. The NumPy and SciPy one-liners check nothing, which decides most tiny cases. The
last two columns are the growth of time and of peak memory at {survey.GROWTH} times the large size.
Time grows by more where the data leaves the cache, or the work is not linear in the size.
"""


def section(rows: list[Row]) -> list[str]:
    calls = defaultdict(list)
    for row in rows:
        calls[row.info["title"]].append(row)
    ranked = sorted(calls.values(), key=lambda rows: min(r.speedup or math.inf for r in rows))
    lines = [_cells(rows) for rows in ranked]
    missing = sorted({name for row in rows for name in row.info["missing"]})
    note = f"Missing on this machine: {', '.join(missing)}.\n" * bool(missing)
    columns = {name: [cells[name] for cells in lines] for name in lines[0]}
    return ["## Every call", "", METHOD + note, *table(columns), ""]


def _cells(rows: list[Row]) -> dict[str, str]:
    by_form = {form: [r for r in rows if r.info["size"]["form"] == form] for form in survey.FORMS}
    plain, grown = by_form["array"][:2], by_form["array"][2:]
    info = rows[0].info
    sizes = " / ".join(size(r.info["size"]["size"]) for r in plain)
    return {
        "Call": info["title"],
        "Sizes": f"{sizes} {info['unit']}s" if plain else "",
        "fastinfer": " / ".join(duration(r.ours) for r in plain),
        "Beside": " / ".join(dict.fromkeys(r.best[0] for r in plain if r.best)),
        **{
            form: " / ".join(ratio(r.speedup, r.speedup < 1) for r in found if r.speedup)
            for form, found in by_form.items()
        },
        "Time": "".join(ratio(r.ours / plain[1].ours) for r in grown),
        "Memory": "".join(ratio(r.info["peak"] / plain[1].info["peak"]) for r in grown),
    }

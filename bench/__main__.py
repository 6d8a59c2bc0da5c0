"""Run the benchmarks and write the report."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from llvmlite.binding import get_host_cpu_features

from bench import page, runs, startup, tables

ROOT = Path(__file__).parent.parent
SAVED = ROOT / "docs/performance/run.json"
WIDTHS = {
    "AVX2": {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt",
    },
    "128 bits": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add, kind = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    kind("--quick", action="store_true", help="each case at its first size, briefly")
    kind("--survey", action="store_true", help="each form of input, and ten times the size")
    kind(
        "--merge",
        type=Path,
        nargs="?",
        const=SAVED,
        metavar="FILE",
        help="put the rows into this saved run (docs/performance/run.json), and rewrite its page",
    )
    add("-k", metavar="WORDS", help="only the rows that match, as in pytest")
    add("--widths", action="store_true", help="time the headlines at each vector width too")
    add("--json", type=Path, metavar="FILE", help="report this saved run instead of running")
    add("--output", type=Path, metavar="FOLDER", help="docs for a full run, else build/report")
    add("--compare", type=Path, metavar="FILE", help="exit with 1 if slower than this saved run")
    add("--tolerance", type=float, default=1.5, help="the slowdown that counts (1.5)")
    return parser


def main(argv=None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    is_full = not (args.quick or args.survey or args.k or args.json or args.compare)
    scratch = args.output or ROOT / "build/report"
    target = SAVED if is_full and not args.output else scratch / "performance/run.json"
    try:
        baseline = args.compare and runs.read(args.compare)
        earlier = args.merge and runs.read(args.merge)
        run = runs.read(args.json) if args.json else _measure(args, is_full or bool(earlier))
        tables.write(run, scratch / "tables.md")
        target = args.merge or target
        runs.save(runs.merged(earlier, run) if earlier else run, target)
        print(f"Wrote {page.write(target.parent)} and {scratch / 'tables.md'}")
        slower = runs.regressions(run, baseline, args.tolerance) if baseline else []
    except subprocess.CalledProcessError as error:
        return error.returncode
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot use a saved run: {error!r}")
    for line in slower:
        print(f"Regression in {line}")
    return int(bool(slower))


def _measure(args: argparse.Namespace, is_published: bool) -> runs.Run:
    selection = ["-k", args.k] if args.k else []
    kind = ["--quick"] if args.quick else ["--survey"] if args.survey else []
    run = _pytest([*kind, *selection], {})
    headlines = {name: row for name, row in run.rows.items() if row.headline}
    if headlines and (is_published or args.widths):
        for width, environment in WIDTHS.items():
            if width == "AVX2" and not get_host_cpu_features().get("avx2"):
                continue
            narrow = _pytest(["--headlines", *selection], environment).rows
            for name, row in headlines.items():
                row.widths[width] = [narrow[name].seconds, narrow[name].speedup]
    if is_published:
        for name, row in headlines.items():
            row.startup = startup.compile_and_load(name)
    return run


def _pytest(options: list[str], environment: dict[str, str]) -> runs.Run:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run.json"
        command = [sys.executable, "-m", "pytest", "bench", "-q", "--benchmark-quiet", *options]
        command.append(f"--benchmark-json={path}")
        subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True)
        return runs.read(path)


if __name__ == "__main__":
    sys.exit(main())

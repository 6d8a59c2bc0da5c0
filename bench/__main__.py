"""Run the benchmarks and write the report."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import page, runs

ROOT = Path(__file__).parent.parent


def main(argv=None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="each case at its first size, without start-up times")
    add("-k", metavar="WORDS", help="only the cases that match, as in pytest")
    add("--json", type=Path, metavar="FILE", help="report this saved run instead of running")
    add("--output", type=Path, metavar="FOLDER", help="docs for a full run, else build/report")
    add("--compare", type=Path, metavar="FILE", help="exit with 1 if slower than this saved run")
    add("--tolerance", type=float, default=1.5, help="the slowdown that counts (1.5)")
    arguments = parser.parse_args(argv)
    is_full = not (arguments.quick or arguments.k or arguments.json or arguments.compare)
    output = arguments.output or ROOT / ("docs" if is_full else "build/report")
    target = output / "performance" / "run.json"
    try:
        saved = arguments.compare and runs.read(arguments.compare)
        with tempfile.TemporaryDirectory() as folder:
            fresh = Path(folder) / "run.json"
            if arguments.json:
                shutil.copy(arguments.json, fresh)
            elif status := _measure(arguments, fresh):
                return status
            run = runs.read(fresh)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(json.dumps(json.loads(fresh.read_bytes())) + "\n")
        page.write(output / "performance.md")
        print(f"Wrote {output / 'performance.md'}")
        slower = runs.regressions(run, saved, arguments.tolerance) if saved else []
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot use a saved run: {error!r}")
    for line in slower:
        print(f"Regression in {line}")
    return int(bool(slower))


def _measure(arguments: argparse.Namespace, path: Path) -> int:
    options = ["--quick"] * arguments.quick + ["-k", arguments.k] * bool(arguments.k)
    command = [sys.executable, "-m", "pytest", "bench", "-q", "--benchmark-quiet", *options]
    return subprocess.run([*command, f"--benchmark-json={path}"], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())

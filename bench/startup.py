"""Measure the seconds that a headline spends compiling or loading kernels in a fresh process."""

import os
import subprocess
import sys
import tempfile


def compile_and_load(name: str) -> list[float]:
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, "-m", "bench.startup", name]
        environment = {**os.environ, "NUMBA_CACHE_DIR": empty}
        return [float(subprocess.check_output(command, env=environment)) for _ in range(2)]


def _first_call(name: str) -> float:
    from numba.core import event

    from bench import registry

    case = next(c for c in registry.cases() if c.headline and c.name(c.headline) == name)
    seconds = [0.0]
    with event.install_timer("numba:compiler_lock", seconds.append):
        match = case.match(case.headline)
        match.ours(*match.arrays)
    match.close()
    return seconds[-1]


if __name__ == "__main__":
    print(_first_call(sys.argv[1]))

"""Print the seconds that one case spends compiling or loading kernels in a fresh process."""

import importlib
import os
import subprocess
import sys
import tempfile

from numba.core import event

from bench import registry


def first_and_cached(case):
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, "-m", __name__, case.area, case.build.__name__]
        environment = {**os.environ, "NUMBA_CACHE_DIR": empty}
        return [
            float(subprocess.check_output(command, env=environment).split()[-1]) for _ in range(2)
        ]


if __name__ == "__main__":
    area, name = sys.argv[1:]
    build = getattr(importlib.import_module(f"bench.cases.{area}"), name)
    case = next(case for case in registry.cases() if case.build is build)
    seconds = [0.0]
    with event.install_timer("numba:compiler_lock", seconds.append):
        match = build(**case.sizes[0])
        match.ours()
    match.close()
    print(seconds[-1])

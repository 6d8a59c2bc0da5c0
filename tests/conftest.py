import gc
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
os.environ["MPLBACKEND"] = "agg"


@pytest.fixture(scope="session")
def data():
    """The folder of outside data and published results, which the project does not ship."""
    if not os.environ.get("FASTINFER_TEST_DATA"):
        pytest.skip("FASTINFER_TEST_DATA is not set")
    return Path(os.environ["FASTINFER_TEST_DATA"])


@pytest.fixture
def start_python(tmp_path):
    """Start a fresh interpreter on this checkout, in `tmp_path`; keywords set its environment."""
    started = []

    def start(*arguments, **environment):
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def python(start_python):
    """Like `start_python`, but wait for success and return the standard output."""

    def run(*arguments, **environment):
        process = start_python(*arguments, **environment)
        output, errors = process.communicate(timeout=600)
        assert process.returncode == 0, errors
        return output

    return run


@pytest.fixture
def stops_on_ctrl_c():
    """Require that a long call raises KeyboardInterrupt, before it has used a second more."""
    if not hasattr(signal, "setitimer"):
        pytest.skip("needs an interval timer")

    def check(call, after=0.2):
        gc.collect()  # Python drops an interrupt that lands in the finaliser of an older object
        previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, after)
        start = time.thread_time()  # which a busy machine does not stretch
        try:
            with pytest.raises(KeyboardInterrupt):
                call()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)
        assert time.thread_time() - start < after + 1

    return check


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")

import importlib.metadata
import os
import shutil
import subprocess

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

# Peers written in Rust read this once, when they start their pool.
os.environ["RAYON_NUM_THREADS"] = "1"

PACKAGES = "numba numpy scipy komm padasip scikit-learn scors opticommpy distributed"
GPU_PACKAGES = "numba-cuda torch cupy-cuda13x cupy-cuda12x"
SKIPPED = {}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="each case at its first size, briefly")


@pytest.fixture(autouse=True)
def _one_blas_thread():
    import scipy.linalg  # noqa: F401  (a library must be loaded for the limit to reach it)

    with threadpool_limits(1):
        yield


def pytest_runtest_logreport(report):
    if report.skipped:
        SKIPPED[report.nodeid.partition("[")[2][:-1]] = report.longrepr[2].removeprefix("Skipped: ")


def pytest_benchmark_update_json(output_json):
    """Keep what the report needs, and nothing that names the person or the host."""
    info = output_json["machine_info"]
    blas = {
        f"{x['internal_api']} for {x.get('architecture')}"
        for x in threadpool_info()
        if x["user_api"] == "blas"
    }
    gpu = _gpu_name()
    versions = {
        name: _version(name) for name in (PACKAGES + f" {GPU_PACKAGES}" * bool(gpu)).split()
    }
    output_json["machine_info"] = {
        "cpu": os.environ.get("NUMBA_CPU_NAME") or info["cpu"].get("brand_raw"),
        "cores": info["cpu"].get("count"),
        "avx512": "avx512f" in info["cpu"].get("flags", []) and "NUMBA_CPU_NAME" not in os.environ,
        "gpu": gpu,
        "system": info["system"],
        "python": info["python_version"],
        "blas": sorted(blas),
        "versions": {name: version for name, version in versions.items() if version},
    }
    output_json["commit_info"] = {}
    output_json["skipped"] = SKIPPED
    for entry in output_json["benchmarks"]:
        del entry["params"], entry["options"]
        entry["stats"] = {key: entry["stats"][key] for key in ("min", "median", "max", "rounds")}


def _version(package):
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _gpu_name():
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    return (
        shutil.which(query[0])
        and subprocess.run(query, capture_output=True, text=True).stdout.strip()
    )

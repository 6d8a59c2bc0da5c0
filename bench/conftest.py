import importlib.metadata
import os
import shutil
import subprocess

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

# Peers written in Rust read this once, when they start their pool.
os.environ["RAYON_NUM_THREADS"] = "1"

PACKAGES = (
    "numba numpy scipy komm padasip scikit-learn scors polars opticommpy sionna sionna-no-rt "
    "vowpalwabbit distributed"
)
GPU_PACKAGES = "numba-cuda torch cupy-cuda13x cupy-cuda12x"
RUN = {"areas": {}, "skipped": {}, "rows": {}}


def pytest_addoption(parser):
    for name, text in [
        ("quick", "each case at its first size, briefly"),
        ("survey", "each form of input, and ten times the size"),
        ("headlines", "the headline rows alone"),
    ]:
        parser.addoption(
            f"--{name}", action="store_const", dest="jobs", const=name, default="full", help=text
        )


@pytest.fixture
def run():
    """The record of this run, in the form that `bench.runs` describes."""
    return RUN


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """The limit reaches only loaded libraries, and collecting the cases has loaded them all."""
    with threadpool_limits(1):
        yield


def pytest_benchmark_update_json(output_json):
    """Write our own record, with nothing that names the person or the host."""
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
    machine = {
        "date": output_json["datetime"][:10],
        "cpu": os.environ.get("NUMBA_CPU_NAME") or info["cpu"].get("brand_raw"),
        "cores": info["cpu"].get("count"),
        "avx512": "avx512f" in info["cpu"].get("flags", []) and "NUMBA_CPU_NAME" not in os.environ,
        "gpu": gpu,
        "system": info["system"],
        "python": info["python_version"],
        "blas": sorted(blas),
        "versions": {name: version for name, version in versions.items() if version},
    }
    output_json.clear()
    output_json.update(machine=machine, **RUN)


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

"""Time every registered case with pytest-benchmark, after checking that the results agree."""

import math
import time

import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from threadpoolctl import threadpool_limits

from bench import registry, startup, survey
from bench.registry import Missing, Rival
from fastinfer._parallel import worker_count

SHORTEST_ROUND = 2e-3


def pytest_generate_tests(metafunc):
    count = 1 if metafunc.config.getoption("quick") else None
    rows = [(case, size) for case in registry.cases() for size in case.sizes[:count]]
    ids = [f"{c.area}-{c.build.__name__}-{'-'.join(map(str, size.values()))}" for c, size in rows]
    metafunc.parametrize(("case", "size"), rows, ids=ids)


def test_case(request, case, size):
    try:
        match = case.build(**size)
    except (ImportError, Missing) as error:
        pytest.skip(str(error))
    request.addfinalizer(match.close)
    quick = request.config.getoption("quick") or case.area == survey.AREA
    rivals, missing = {}, []
    if match.reference:
        rivals["reference", "NumPy reference"] = match.reference
    for name, make in match.peers.items():
        try:
            rivals["peer", name] = make()
        except (ImportError, Missing):
            missing.append(name)

    def measure(role, name, rival, check=None, **more):
        timer = _new_timer(request, f"{request.node.callspec.id}: {name}")
        timer.extra_info.update(
            area=case.area, title=case.title, note=case.note, unit=case.unit, size=size
        )
        timer.extra_info.update(role=role, name=name, missing=missing, **more)
        timer.extra_info["items"] = rival.items or match.items
        if match.once:
            return timer.pedantic(rival.call)
        return _check_then_time(timer, rival.call, check, 0.03 if quick else 0.2)

    wanted = (
        size is case.sizes[0] and not quick and not request.config.getoption("benchmark_disable")
    )
    start_up = (
        startup.first_and_cached(case) if wanted and case.area not in ("cluster", "cuda") else None
    )
    remark = match.remark and match.remark()
    facts = {
        "start_up": start_up,
        "remark": remark,
        "peak": match.peak_bytes and match.peak_bytes(),
    }
    ours = measure("ours", "fastinfer", Rival(match.ours), **facts)
    for (role, name), rival in rivals.items():
        measure(role, name, rival, lambda theirs: match.agree(ours, theirs))
    if match.limit:
        measure("limit", *match.limit)
    if match.threaded:
        cores = worker_count(None)
        with threadpool_limits(cores):
            threaded = Rival(lambda: match.threaded(cores))
            measure("threaded", f"{cores} threads", threaded, lambda got: match.agree(ours, got))


def _new_timer(request, name):
    """Make a `benchmark` fixture: each times one call, and a match shares its data among many."""
    session = request.config._benchmarksession
    timer = BenchmarkFixture(
        request.node,
        add_stats=session.benchmarks.append,
        logger=session.logger,
        warner=request.node.warn,
        disabled=session.disabled,
        **session.options,
    )
    timer.name = timer.fullname = name
    timer.group = request.node.callspec.id
    if not timer.disabled:
        request.addfinalizer(timer._cleanup)
    return timer


def _check_then_time(timer, call, check, budget):
    start = time.perf_counter()
    result = call()  # also compiles and warms up
    seconds = time.perf_counter() - start
    if check:
        check(result)
    if timer.disabled:
        return result
    if check is None or seconds < budget:
        start = time.perf_counter()
        call()
        seconds = time.perf_counter() - start
    iterations = math.ceil(SHORTEST_ROUND / seconds)
    rounds = max(round(budget / (seconds * iterations)), 3 if seconds < 0.5 else 1)
    timer.pedantic(call, iterations=iterations, rounds=rounds)
    return result

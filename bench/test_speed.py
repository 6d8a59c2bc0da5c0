"""Time every registered case with pytest-benchmark, after checking that the results agree."""

import functools
import math
import timeit
import tracemalloc

import joblib
import numpy as np
import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from threadpoolctl import threadpool_limits

from bench import jobs, registry
from bench.registry import Missing, Rival

# Seconds. A round is long beside the clock's step; a budget is for all rounds of one contender.
SHORTEST_ROUND, BUDGET, BRIEF_BUDGET = 2e-3, 0.1, 0.03


def pytest_generate_tests(metafunc):
    select = getattr(jobs, metafunc.config.getoption("jobs"))
    chosen = [job for case in registry.cases() for job in select(case)]
    metafunc.parametrize("job", chosen, ids=[job.name for job in chosen])


def test_case(request, job, run):
    match = _build(job, run)
    request.addfinalizer(match.close)
    if job.form != "array" and not any(x.ndim > (job.form == "Fortran") for x in match.arrays):
        pytest.skip("this form changes no input")
    ours = functools.partial(match.ours, *map(jobs.FORMS[job.form], match.arrays))
    rivals = {
        name: rival if isinstance(rival, Rival) else Rival(rival, match.arrays)
        for name, rival in match.rivals.items()
        if rival is not None and not isinstance(rival, Missing) and not job.grown_from
    }
    calls = {name: _bind(rival, job.form) for name, rival in rivals.items()}
    cores = joblib.cpu_count()

    result = ours()
    for call in calls.values():
        match.agree(result, call())
    if match.threaded:
        match.agree(result, ours(workers=cores))
    if match.limit:
        match.limit[1].call(*match.limit[1].arrays)
    if request.config.getoption("benchmark_disable"):
        return

    row, kind = job.labels(), request.config.getoption("jobs")
    items = row["items"] = match.items or job.size[0]
    budget = BUDGET if row["on_page"] and kind != "quick" else BRIEF_BUDGET

    def seconds(call, its_items=None):
        """The time for as much work as our call does."""
        return _best_time(request, call, budget) * items / (its_items or items)

    row["seconds"] = seconds(ours)
    row["rivals"] = {name: seconds(calls[name], rival.items) for name, rival in rivals.items()}
    row["missing"] = [name for name, rival in match.rivals.items() if isinstance(rival, Missing)]
    if kind == "survey":
        row["peak_bytes"] = _peak_bytes(ours)
    elif match.limit:
        name, floor = match.limit
        row["limit"] = {name: seconds(_bind(floor, "array"), floor.items)}
    if kind == "full" and match.threaded:
        with threadpool_limits(cores):
            row["threads"] = {f"{cores} threads": seconds(lambda: ours(workers=cores))}
    if kind == "full" and match.remark:
        row["remark"] = match.remark()
    run["rows"][job.name] = row
    run["areas"][job.case.area] = job.area_labels()


def _build(job, run):
    try:
        return job.case.match(job.size)
    except Missing as error:
        run["skipped"][job.case.title] = str(error)
        pytest.skip(str(error))


def _bind(rival, form):
    """A rival gets the same form of input as fastinfer, and pays only for `np.asarray` of it."""
    given = [jobs.FORMS[form](x) for x in rival.arrays]
    if form == "array":
        return functools.partial(rival.call, *given)
    return lambda: rival.call(*map(np.asarray, given))


def _best_time(request, call, budget):
    once = timeit.timeit(call, number=1)
    iterations = math.ceil(SHORTEST_ROUND / once)
    rounds = max(round(budget / (once * iterations)), 2 if once < 0.5 else 1)
    timer = _new_timer(request)
    timer.pedantic(call, iterations=iterations, rounds=rounds)
    return min(once, timer.stats.stats.min)


def _new_timer(request):
    """Make a `benchmark` fixture: each times one call, and a match shares its data among many."""
    session = request.config._benchmarksession
    timer = BenchmarkFixture(
        request.node,
        add_stats=session.benchmarks.append,
        logger=session.logger,
        warner=request.node.warn,
        disabled=False,
        **session.options,
    )
    request.addfinalizer(timer._cleanup)
    return timer


def _peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

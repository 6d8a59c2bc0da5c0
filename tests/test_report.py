"""The benchmark report and its regression check, on made-up timings."""

import json

import pytest

from bench.__main__ import main


def saved_run(path, ours, reference, more=()):
    shared = {"area": "roc", "title": "AUC", "note": "", "unit": "score", "size": {"n": 10**6}}
    timings = [("ours", "fastinfer", ours), ("reference", "NumPy", reference), ("peer", "a", 2.0)]
    benchmarks = [
        {
            "group": "roc-auc",
            "stats": {"min": seconds},
            "extra_info": {**shared, "role": role, "name": name, "items": 10**6, "missing": ["b"]},
        }
        for role, name, seconds in timings
    ]
    machine = dict.fromkeys(["cpu", "cores", "avx512", "gpu", "system", "python"], "")
    document = {"machine_info": {**machine, "blas": [], "versions": {}}, "datetime": "2027-01-01"}
    path.write_text(
        json.dumps({**document, "benchmarks": [*benchmarks, *more], "skipped": {"x": "no GPU"}})
    )
    return str(path)


def test_the_page_shows_losses_and_what_is_missing(tmp_path):
    assert (
        main(["--json", saved_run(tmp_path / "a.json", 4.0, 8.0), "--output", str(tmp_path)]) == 0
    )
    text = (tmp_path / "performance.md").read_text(encoding="utf-8")
    assert "| 1e6 | 4.00 µs | 8.00 µs | 2.00 µs | **0.500x** |" in text
    assert "Missing on this machine: b." in text
    assert "Not run: `x` (no GPU)" in text
    assert (tmp_path / "performance/overview.png").exists()


@pytest.mark.parametrize(("ours", "reference", "status"), [(3.0, 30.0, 0), (1.0, 5.0, 1)])
def test_a_regression_is_a_worse_ratio_not_a_slower_machine(tmp_path, ours, reference, status):
    now, then = (
        saved_run(tmp_path / "a.json", ours, reference),
        saved_run(tmp_path / "b.json", 1, 10),
    )
    assert main(["--json", now, "--compare", then, "--output", str(tmp_path)]) == status


def surveyed(title, size, form, ours, reference):
    info = {"area": "calls", "title": title, "unit": "row", "size": {"size": size, "form": form}}
    info |= {"name": "", "items": 1, "missing": [], "peak": 100 + size}
    return [
        {"group": f"{title}{size}{form}", "stats": {"min": t}, "extra_info": {**info, "role": role}}
        for role, t in [("ours", ours), ("reference", reference)]
        if t
    ]


def test_calls_are_ranked_by_their_worst_form(tmp_path):
    rows = [("array", 3, 1, 2), ("array", 100, 1, 3), ("array", 1000, 12, None)]
    more = [x for t in "ab" for form, n, *times in rows for x in surveyed(t, n, form, *times)]
    run = saved_run(tmp_path / "a.json", 1, 2, more + surveyed("b", 3, "list", 4, 1))
    main(["--json", run, "--output", str(tmp_path)])
    *_, worst, best = (tmp_path / "performance.md").read_text(encoding="utf-8").splitlines()
    assert worst.startswith("| b | 3 / 100 rows |")
    assert worst.endswith("| NumPy | 2.00x / 3.00x | **0.250x** | 12.0x | 5.50x |")
    assert best.startswith("| a |")

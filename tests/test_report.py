"""The benchmark report and its regression check, on made-up timings and on the saved runs."""

import json
import shutil
from pathlib import Path

import pytest

from bench import __main__ as command
from bench import page, runs
from bench.runs import Row, Run

DOCS = Path(__file__).parent.parent / "docs"


def row(ours, numpy, title="AUC", **more):
    rivals = {"NumPy": numpy, "peer": 2.0}
    return Row("roc", title, "score", {"n": 10**6}, 10**6, ours, rivals, on_page=True, **more)


def run_of(cpu="Some CPU", **rows):
    machine = dict.fromkeys(["date", "cores", "gpu", "system", "python"], "")
    machine |= {"cpu": cpu, "avx512": True, "blas": [], "versions": {}}
    return Run(machine, {"roc": {"title": "ROC", "text": ""}}, {"A kernel": "no GPU"}, rows)


def saved(path, **rows):
    runs.save(run_of(**rows), path)
    return str(path)


def report(folder, **rows):
    assert command.main(["--json", saved(folder / "a.json", **rows), "--output", str(folder)]) == 0
    return (folder / "performance.md").read_text(encoding="utf-8")


def test_the_page_is_short_and_is_that_of_the_saved_runs(tmp_path):
    text = (DOCS / "performance.md").read_text(encoding="utf-8")
    assert len(text.split()) < 3000
    folder = shutil.copytree(DOCS / "performance", tmp_path / "performance")
    assert page.write(folder).read_text(encoding="utf-8") == text
    assert "H100" in text


def test_the_page_names_the_strongest_alternative_the_losses_and_what_is_missing(tmp_path):
    text = report(tmp_path, auc=row(4.0, 8.0, missing=["b"]))
    assert "| AUC | 4.00 µs/score | peer | **0.500x** |" in text
    assert "| AUC | n=1e6 | 4.00 s | peer | **0.500x** |" in text.partition("## Losses")[2]
    assert "Missing on this machine: b." in text
    assert "Not run: A kernel (no GPU)" in text
    assert (tmp_path / "performance/overview.png").exists()


def test_the_full_tables_have_every_rival_and_rank_the_worst_call_first(tmp_path):
    report(tmp_path, a=row(1.0, 8.0, "a"), b=row(1.0, 8.0, "b"), slow_b=row(4.0, 8.0, "b"))
    text = (tmp_path / "tables.md").read_text(encoding="utf-8")
    assert "| n=1e6 | 4.00 µs | 8.00 µs | 2.00 µs | **0.500x** |" in text
    assert text.endswith("| b | n=1e6 | peer | **0.500x** |\n| a | n=1e6 | peer | 2.00x |\n")


def test_headlines_are_given_at_each_width(tmp_path):
    text = report(tmp_path, auc=row(0.5, 8.0, widths={"AVX2": [1.0, 2.0], "128 bits": [4.0, 0.5]}))
    assert "| Call | Beside | AVX-512 | AVX2 | 128 bits |" in text
    assert "| 500 ns/score, 4.00x | 1.00 µs/score, 2.00x | 4.00 µs/score, **0.500x** |" in text


def test_each_machine_has_its_own_table_of_widths(tmp_path):
    wide = run_of("Another", auc=row(0.25, 8.0, widths={"128 bits": [1.0, 2.0]}))
    runs.save(wide, tmp_path / "performance/wide.json")
    text = report(tmp_path, auc=row(0.5, 8.0, widths={"128 bits": [4.0, 0.5]}))
    ours, _, other = text.partition("## Vector widths")[2].partition("Another")
    assert "| 500 ns/score, 4.00x | 4.00 µs/score, **0.500x** |" in ours
    assert "| 250 ns/score, 8.00x | 1.00 µs/score, 2.00x |" in other
    assert "| AUC | 500 ns/score | peer | 4.00x |" in text


@pytest.mark.parametrize(("ours", "numpy", "status"), [(3.0, 30.0, 0), (1.0, 5.0, 1)])
def test_a_regression_is_a_worse_ratio_not_a_slower_machine(tmp_path, ours, numpy, status):
    now = saved(tmp_path / "a.json", auc=row(ours, numpy))
    then = saved(tmp_path / "b.json", auc=row(1.0, 10.0))
    assert command.main(["--json", now, "--compare", then, "--output", str(tmp_path)]) == status


def test_a_merge_replaces_whole_rows_and_only_from_the_same_machine(tmp_path):
    target = tmp_path / "docs/performance/run.json"
    saved(target, kept=row(1.0, 3.0), again=row(1.0, 4.0, limit={"np.sort": 1.0}))
    options = ["--merge", str(target), "--output", str(tmp_path), "--json"]
    assert command.main([*options, saved(tmp_path / "a.json", again=row(0.5, 5.0))]) == 0
    expected = {"kept": row(1.0, 3.0), "again": row(0.5, 5.0)}
    assert runs.read(target).rows == expected
    assert (tmp_path / "docs/performance.md").exists()
    with pytest.raises(SystemExit):
        command.main([*options, saved(tmp_path / "b.json", cpu="Another", again=row(9.0, 9.0))])
    assert runs.read(target).rows == expected


def test_a_saved_run_leaves_out_what_only_the_full_tables_show(tmp_path):
    saved(tmp_path / "a.json", auc=row(1.0, 2.0, note="A note.", threads={"2 threads": 0.5}))
    kept = json.loads((tmp_path / "a.json").read_text(encoding="utf-8"))["rows"]["auc"]
    assert set(kept) == {"area", "title", "unit", "size", "items", "seconds", "rivals", "on_page"}

import csv
import os
import sys

import numpy as np
import pytest

from fastinfer import plot
from fastinfer.cli import main
from fastinfer.constellations import psk, qam
from fastinfer.montecarlo import Rician, load, simulate
from fastinfer.theory import error_rates


@pytest.fixture
def ser(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda command: (main(["ser", *command.split()]), *capsys.readouterr())


def test_the_main_job_as_a_process(python, tmp_path):
    table = python(
        "-m", "fastinfer", *["ser", "16qam", "8psk", "--ebn0", "0:20", "--plot", "curves.png"]
    )
    rows = [line.split() for line in table.splitlines() if line.endswith(("direct", "importance"))]
    assert [row[0] for row in rows] == [str(x) for x in range(21)] * 2
    assert rows[10][7] == "1.754e-03"
    np.testing.assert_allclose([float(r[1]) for r in rows], [float(r[2]) for r in rows], rtol=0.03)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_csv_and_json_hold_the_librarys_result(ser, tmp_path):
    expected = simulate(psk(8), esn0_db=[-4, -3.5, -3, 7], rng=3)
    for name in "a.csv", "a.json":
        assert ser(f"PSK-8 3pam --esn0 -4:-3:0.5 --esn0 7 --seed 3 --output {name}")[0] == 0
    assert load("a.json", name="8-PSK") == expected
    with pytest.raises(ValueError, match="'8-PSK', '3-PAM'"):
        load("a.json")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    for name, values in expected.to_dict().items():
        assert [row[name] for row in rows[:4]] == list(map(str, values))
    assert (rows[4]["constellation"], rows[4]["ber"]) == ("3-PAM", "")


def test_fading_and_checkpoints(ser):
    command = (
        "16qam bpsk --ebn0 5 --channel rician:3 --block 1e1 --checkpoint c.json --output r.json"
    )
    status, table, _ = ser(f"{command} --symbols 1e4")
    assert status == 0
    assert "exact" in table
    seed = load("r.json", name="BPSK").seed
    ser(f"{command} --symbols 3e4")
    expected = simulate(psk(2), ebn0_db=5, channel=Rician(3, block=10), symbols=3e4, rng=seed)
    assert load("r.json", name="BPSK") == expected


def test_each_rule_gives_a_curve(ser):
    command = "qpsk 4pam --ebn0 5 --channel nakagami:2 --symbols 1e4 --seed 1 --output r.json"
    status, table, _ = ser(f"{command} --rule ML,zf,ml")
    assert status == 0
    titles = [line.partition(":")[0] for line in table.splitlines() if "seed 1" in line]
    assert titles == ["QPSK ML", "QPSK ZF", "4-PAM ML", "4-PAM ZF"]
    assert load("r.json", name="QPSK ML") == load("r.json", name="QPSK ZF")


@pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX modes, and any bytes in a name")
def test_odd_names_lose_no_results_and_an_output_keeps_its_mode(python, tmp_path):
    name = os.fsdecode("\N{GREEK SMALL LETTER PI}".encode() + b"\xff.csv")
    (tmp_path / name).write_text("i,q\n1,1\n-1,-1\n")
    (tmp_path / "r.csv").touch(mode=0o600)
    command = "-m fastinfer ser --ebn0 0 --symbols 100 --output r.csv --points"
    assert python(*command.split(), name, PYTHONIOENCODING="ascii").startswith("??.csv")
    assert len((tmp_path / "r.csv").read_text(encoding="utf-8").splitlines()) == 2
    assert (tmp_path / "r.csv").stat().st_mode & 0o777 == 0o600


def test_stopping_short_is_said(ser):
    status, _, errors = ser("qpsk --ebn0 20 --method direct --max-symbols 1000 --plot a.svg")
    assert status == 0
    assert "QPSK: a precision of 0.01 was not reached" in errors


def test_a_files_name_stays_text(ser, tmp_path):
    (tmp_path / "=$x^$.txt").write_text("-1\n1\n")
    assert ser("--points =$x^$.txt --ebn0 0 --output a.csv --plot a.pdf")[0] == 0
    assert (tmp_path / "a.csv").read_text().endswith(",'=$x^$.txt\n")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("16qam", "--ebn0"),
        ("--ebn0 0", "name a constellation"),
        ("16qan --ebn0 0", "'16qan'"),
        ("12qam --ebn0 0", "power of two"),
        ("99999999999qam --ebn0 0", "65536"),
        ("16qam --ebn0 0 --esn0 0", "not allowed"),
        ("16qam --ebn0 ten", "'ten'"),
        ("16qam --ebn0 nan", "'nan'"),
        ("16qam --ebn0 10:0", "start:end:step"),
        ("16qam --ebn0 0:2:20", "start:end:step"),
        ("16qam --ebn0 0:20:1e-12", "more than"),
        ("16qam --ebn0 0 --symbols 0", "symbols"),
        ("16qam --ebn0 0 --channel weibull", "rayleigh"),
        ("16qam --ebn0 0 --channel rician:x", "rician:K"),
        ("16qam --ebn0 0 --channel rician", "rician:K"),
        ("16qam --ebn0 0 --rule best", "'dfe' for AWGN, not 'best'; fastinfer.montecarlo.sweep"),
        ("16qam --ebn0 0 --seed -1", "--seed"),
        ("16qam --ebn0 0 --block 5", "--block"),
        ("16qam --ebn0 0 --output a.xlsx", ".csv"),
        ("16qam --ebn0 0 --plot missing/a.png", "does not exist"),
        ("16qam --ebn0 0 --checkpoint missing/a.json", f"missing{os.sep}a.json"),
        ("--points a.csv --ebn0 0", "a.csv: No such file" if os.name == "posix" else "a.csv: "),
        ("16qam --ebn0 0 --checkpoint a.json --output a.json", "overwrite"),
    ],
)
def test_a_mistake_gets_one_line(ser, command, cause):
    status, output, errors = ser(command)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert cause in errors


def test_the_plot_shows_points_lines_and_upper_limits():
    r = simulate(qam(16), ebn0_db=[30, 0, 5], symbols=10**5, rng=1)
    ax = plot.error_rates(r, exact=error_rates(qam(16), ebn0_db=[0, 30]), rate="ber", label="_a")
    marks, exact, limits = ax.lines
    np.testing.assert_array_equal(marks.get_ydata(), [r.ber[1], r.ber[2], np.nan])
    assert exact.get_color() == marks.get_color()
    assert limits.get_xydata().tolist() == [[30, r.ber_interval[0, 1]]]
    assert 1e-6 < ax.get_ylim()[0] < r.ber_interval[0, 1]
    assert ax.get_legend().get_texts()[0].get_text().strip() == "_a"


def test_the_plot_takes_short_style_names_and_checks_its_exact_rates():
    r = simulate(qam(16), ebn0_db=0, symbols=100, rng=1)
    line = plot.error_rates(r, lw=3, ls="--", ms=2).lines[0]
    assert (line.get_linewidth(), line.get_linestyle(), line.get_markersize()) == (3, "--", 2)
    with pytest.raises(TypeError, match="exact must come from"):
        plot.error_rates(r, exact=qam(16))


def test_a_read_only_folder_is_refused_before_the_run(ser, monkeypatch):
    monkeypatch.setattr("os.access", lambda *_: False)
    status, table, errors = ser("16qam --ebn0 0 --output a.csv")
    assert (status, table, "read-only" in errors) == (2, "", True)


@pytest.mark.parametrize("content", [b"", b"1 2\n3 4\n", b"PK\x03\x04 an archive"])
def test_a_false_npy_file_is_not_called_a_pickle(ser, tmp_path, content):
    (tmp_path / "a.npy").write_bytes(content)
    status, _, errors = ser("--points a.npy --ebn0 0")
    assert (status, "a.npy" in errors, "pickle" in errors) == (2, True, False)

"""``fastinfer ser --code``."""

import csv
from pathlib import Path

import pytest

from fastinfer.cli import main
from fastinfer.codes import ConvolutionalCode, LDPCCode, nr_ldpc
from fastinfer.constellations import qam
from fastinfer.montecarlo import load, simulate


@pytest.fixture
def ser(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Parity.alist").write_text("3 1\n1 3\n1 1 1\n3\n1\n1\n1\n1 2 3\n")
    return lambda command: (main(["ser", *command.split()]), *capsys.readouterr())


@pytest.mark.parametrize(
    ("option", "code"),
    [
        ("NR:100,200", lambda: nr_ldpc(100, 200, bits_per_symbol=4)),
        ("nr:100,201", lambda: nr_ldpc(100, 201)),
        ("conv:171,133", lambda: ConvolutionalCode((0o171, 0o133), 1024)),
        ("conv:171,133:50", lambda: ConvolutionalCode((0o171, 0o133), 50)),
        ("Parity.alist", lambda: LDPCCode([[1, 1, 1]])),
    ],
)
def test_the_command_equals_the_call(ser, option, code):
    assert ser(f"16qam --ebn0 3 --code {option} --seed 1 --output r.json")[0] == 0
    assert load("r.json") == simulate(qam(16), code=code(), ebn0_db=3, rng=1)


def test_both_rates_are_shown(ser):
    status, table, _ = ser("16qam --ebn0 2,3 --code nr:100,200 --output r.csv --plot r.svg")
    assert status == 0
    assert [name for name in table.split() if name.endswith("ER")] == ["FER", "BER"]
    with open("r.csv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["fer"]) > float(row["ber"]) > 0 for row in rows] == [True, True]
    picture = Path("r.svg").read_text(encoding="utf-8")
    assert "Frame error rate" in picture
    assert "Bit error rate" in picture


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("nr:100", "nr:K,N"),
        ("conv:181,133", "octal"),
        ("nr:9,5", "n must"),
        ("no.alist", "no.alist"),
    ],
)
def test_mistakes(ser, option, cause):
    status, _, message = ser(f"qpsk --ebn0 3 --code {option}")
    assert (status, message.count("\n")) == (2, 1)
    assert cause in message

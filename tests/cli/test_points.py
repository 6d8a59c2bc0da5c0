from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from fastinfer.cli._points import read_points
from fastinfer.constellations import qam

POINTS = [[0.5, 1.5], [-0.5, 1.5], [0.5, -1.5], [-0.5, -0.25]]


def read(tmp_path, text):
    path = tmp_path / "points.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_points(path)


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1.5\n-0.5,1.5\n0.5,-1.5\n-0.5,-0.25",
        "\ufeffI,Q\r\n0.5, 1.5\r\n\r\n-0.5, 1.5\r\n,\r\n+.5, -1.5\r\n-5E-1, -0.25\r\n",
        "My 4 points;;\n;;\nReal;Imag;\n0,5;1,5;\n-0,5;1,5;\n0,5;-1,5;\n-0,5;-0,25;\n",
        "0,5\t1,5\n-0,5\t1,5\n0,5\t-1,5\n-0,5\t-0,25\n",
        "# 2 by 2\n# x y\n  0.5   1.5\n \u22120.5   1.5  # second\n  0.5  -1.5\n -0.5  -0.25\n",
        '"q","i"\n"1,5","0,5"\n"1,5","-0,5"\n"-1,5","0,5"\n"-0,25","-0,5"\n',
        "0.5+1.5j\n(-0.5+1.5j)\n0.5 - 1.5i\n-0.5-0.25I\n",
        "0.5 + 1.5i   -0.5 + 1.5i   0.5 - 1.5i   -0.5 - 0.25i",
        "bits,i,q\n10,0.5,-1.5\n00,0.5,1.5\n11,-0.5,-0.25\n01,-0.5,1.5\n",
        "Index x y\n1 0.5 1.5\n2 -0.5 1.5\n3 0.5 -1.5\n4 -0.5 -0.25\n",
        "| i | q |\n|---|---|\n| 0.5 | 1.5 |\n| -0.5 | 1.5 |\n| 0.5 | -1.5 |\n| -0.5 | -0.25 |",
        "[[0.5, 1.5],\n [-0.5, 1.5],\n [0.5, -1.5],\n [-0.5, -0.25]]",
        "(0.5,1.5) (-0.5,1.5) (0.5,-1.5) (-0.5,-0.25)",
        "n,label,q,i\n1,1,1.5,-0.5\n2,0,1.5,0.5\n3,2,-1.5,0.5\n4,3,-0.25,-0.5\n",
        "#Symbol\tI\t\tQ\n0.5\t1.5\n-0.5\t1.5\n0.5\t-1.5\n-0.5\t-0.25\n",
        "My 4 points\n0.5 1.5\n-0.5 1.5\n0.5 -1.5\n-0.5 -0.25\n",
        "(0.5, 1.5)\n(-0.5, 1.5)\n(0.5, -1.5)\n(-0.5, -0.25)\n",
        "# label i q\n0.0e+00 0.5 1.5\n1.0e+00 -0.5 1.5\n2.0 0.5 -1.5\n3.0 -0.5 -0.25\n",
        pd.DataFrame(POINTS).to_csv(),
        pd.DataFrame(POINTS, columns=["x1", "x2"]).to_csv(),
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text).coordinates.tolist() == POINTS


@pytest.mark.parametrize("text", ["-1.5\n-0.5\n0.5\n", "-1.5 -0.5 0.5", "level\n-1,5\n-0,5\n0,5\n"])
def test_points_on_a_line(tmp_path, text):
    assert read(tmp_path, text).coordinates.tolist() == [[-1.5], [-0.5], [0.5]]


def test_priors(tmp_path):
    c = read(tmp_path, "x,Probability\n-1,0.1\n1,0.9\n")
    assert (c.coordinates.tolist(), c.priors.tolist()) == ([[-1], [1]], [0.1, 0.9])


@pytest.mark.parametrize("array", [np.array(POINTS), np.array(POINTS, ">f4") @ [[1], [1j]]])
def test_npy(tmp_path, array):
    np.save(tmp_path / "points.npy", array)
    assert read_points(tmp_path / "points.npy").coordinates.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("0.7o7,1\n1,1\n2,1\n", "line 1: '0.7o7' is not a number"),
        ("i,q\n#DIV/0!,1\n1,1\n2,1\n", "line 2: '#DIV/0!'"),
        ("about 3,1\n1,1\n2,1\n", "line 1: 'about 3'"),
        ("i,q\n(3),1\n1,1\n2,1\n", "line 2: .* is not a number"),
        ("i,q\n1,\n2,\n", "line 2: a value is missing"),
        ("i,q\n1,1\n2\n3,1\n", "line 3: a value is missing"),
        ("1,1\nnan,2\n", "line 2: 'nan' is not a finite"),
        ("1,1\n2,1\nTotal,2\n", "line 3: 'Total'"),
        ("i,q,remark\n1,1,a\n1,-1,b\n", "'remark'"),
        ("gray,level\n0,-3\n1,-1\n3,1\n2,3\n", "'gray', but the names known are i,q"),
        ("x,P(x)\n-1,0.5\n1,0.5\n", r"'P\(x\)'"),
        ("amplitude,phase (deg)\n1,0\n1,90\n", "'amplitude'"),
        ("# Betrag,Winkel\n1,0\n1,90\n", "'Betrag'"),
        ("amplitude phase (deg)\n1 0\n1 90\n", "'amplitude'"),
        ("label,i,q\n0,1,1\n1,-1,1\nTotal,0,2\n", "line 4: 'Total'"),
        ("i,x,y\n0,1,1\n1,-1,1\n", "each coordinate once"),
        ("x,p\n-1,0.25\n1,0.25\n3,0.25\n", "sum to 1"),
        ("-1,0.4\n1,0.6\n", "column 2 may be no coordinate"),
        ("[-3. -1.\n 1. 3.]", "one list or a table"),
        ("0,1,1\n1,1,-1\n2,-1,1\n3,-1,-1\n", "column 1 may be no coordinate"),
        ("1 1 -1 -1\n1 -1 1 -1\n", "one point or several"),
        ("label,i,q\n0,1,1\n0,1,-1\n", "labels must be"),
        ("radius,angle\n1,0\n1,180\n", "'radius'"),
        ("i,q,power\n1,1,2\n1,-1,2\n", "'power'"),
        (pd.DataFrame(POINTS).to_csv(index=False), "may be a header"),
        (pd.Series([1 + 1j, -1 - 1j]).to_csv(index=False), "may be a header"),
        ("0,1\n1,1\n1,-1\n-1,1\n-1,-1", "may be a header"),
        ("4 2\n1 1\n1 -1\n-1 1\n-1 -1", "may be a header"),
        ("4\n-3\n-1\n1\n3", "may be a header"),
        ("1 1 1 -1 -1 1 -1 -1", "levels or pairs of coordinates"),
        ("1,45\n1,135\n1,225\n1,315", "column 1 may be no coordinate"),
        (repr(np.exp(0.25j * np.pi * np.arange(8))), "one list or a table; .* add a header"),
        ("[1+1j 1-1j 3+1j\n 3-1j]", "one list or a table; .* add a header"),
        ("1,1\n1,-1\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_doubt_or_damage_is_named(tmp_path, text, cause):
    with pytest.raises(ValueError, match=f"points.csv: .*{cause}"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "[[1.5, 2], [-3, 4], [5, -6], [7, 8]]",
        "[(1.5, 2), (-3, 4), (5, -6), (7, 8)]\n",
        "symbol,value\n1,-3+4j\n0,1.5+2j\n2,5-6j\n3,7+8j",
        "Symbol,I,Q\n00,1.5,2\n01,-3,4\n10,5,-6\n11,7,8",
        "x1,x2,weight\n1.5,2,.25\n-3,4,.25\n5,-6,.25\n7,8,.25",
    ],
)
def test_nothing_else_is_taken_for_a_coordinate(text, tmp_path):
    points = read(tmp_path, text).coordinates
    assert points.tolist() == [[1.5, 2], [-3, 4], [5, -6], [7, 8]]


@pytest.mark.parametrize("levels", [[0, 1.5], [0, 1, 2], [0, 1, 2, 3, 4]])
def test_levels_may_start_at_zero(tmp_path, levels):
    assert read(tmp_path, "\n".join(map(str, levels))).points.ravel().tolist() == levels


def test_rounded_priors_and_coincident_points_are_read(tmp_path):
    c = read(tmp_path, "x,prior\n-3,0.1666\n-1,0.3332\n1,0.3332\n1,0.1666\n")
    np.testing.assert_allclose(c.priors, np.array([1, 2, 2, 1]) / 6)
    assert c.points.ravel().tolist() == [-3, -1, 1, 1]


def qam_rows(tail):
    return "\n".join(f"{z.real:.6f} {z.imag:.6f} {tail(k)}" for k, z in enumerate(qam(16).points))


@pytest.mark.parametrize(
    "text",
    [
        qam_rows(str),
        qam_rows(lambda k: f"{k:04b}"),
        qam_rows(lambda k: " ".join(f"{k:04b}")),
        qam_rows(lambda k: 0.0625),
        qam_rows(lambda k: abs(qam(16).points[k])),
        np.array2string(qam(16).points.round(2), max_line_width=52, separator=", "),
        "\n".join(" ".join(map(str, row)) for row in np.tile(qam(64).coordinates.T, (2, 1))),
    ],
)
def test_a_table_that_may_hold_more_than_coordinates_needs_a_header(tmp_path, text):
    with pytest.raises(ValueError, match="header"):
        read(tmp_path, text)


def test_mat_files(tmp_path):
    path, bits = tmp_path / "a.MAT", np.array([[1, 0], [0, 0], [0, 1], [1, 1]], np.uint8)
    shuffled = np.array(POINTS)[[2, 0, 1, 3]]
    savemat(path, {"X": shuffled.T, "L": bits, "gmi": 1.5, "title": "mine"}, appendmat=False)
    assert read_points(path).coordinates.tolist() == POINTS
    savemat(path, {"a": [1, 2, 4], "b": np.array(POINTS) @ [1, 1j]}, appendmat=False)
    assert read_points(Path(f"{path}:b")).coordinates.tolist() == POINTS
    for unclear in path, Path(f"{path}:c"):
        with pytest.raises(ValueError, match=r"\['a', 'b'\].*FILE.mat:NAME"):
            read_points(unclear)
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(ValueError, match="cannot be read"):
        read_points(path)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("16APSK.mod", (16, 2)),
        ("GS-AWGN-2D-64.mat", (64, 2)),
        ("Opt4DConst_64.mat", (64, 4)),
        ("w4_64_X.txt", (64, 4)),
    ],
)
def test_published_files(data, name, shape):
    assert read_points(data / "constellations" / name).coordinates.shape == shape

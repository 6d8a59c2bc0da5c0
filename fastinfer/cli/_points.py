"""Read a constellation from a .npy file or a text table."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer.constellations import Constellation

_MAX_BYTES = 1 << 28
_ROLES = {
    "real": r"i|x|re|real|realpart|inphase",
    "imaginary": r"q|y|im|imag|imaginary|imaginarypart|quadrature",
    "prior": r"p|prob|probability|priors?|pmf|weights?",
    "label": r"|n|k|no|id|idx|index|labels?|bits|unnamed",
    "polar": r"r|rho|radius|mag|magnitude|abs|phi|theta|phase|angle|arg",
}
_LABEL_OR_POINT = re.compile(r"(?i)sym|symbol|point|code|codeword|number")  # its cells tell which
_COMMENT = re.compile(r"^\s*(#(?![A-Z/0]+[!?]|N/A)|%|//)+")  # but not a spreadsheet's #REF!
_STARTS_A_NUMBER = re.compile(r"[-+(.]*\d")


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_points(path: Path) -> Constellation:
    """Return the constellation in `path`; an error names the file and the cause."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"the file is larger than {_MAX_BYTES >> 20} MiB")
        if path.suffix.lower() == ".npy":
            return Constellation(np.atleast_1d(np.lib.format.open_memmap(path, "r").squeeze()))
        return _from_text(path.read_text(encoding="utf-8-sig", errors="replace"))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None


def _from_text(text: str) -> Constellation:
    if "\0" in text:
        raise ValueError("this is not UTF-8 text; save the table as CSV (UTF-8) or as .npy")
    if "\n" not in text.strip():  # a list of lists or tuples, as JSON or Python prints it
        text = re.sub(r"(?<=[])]) *, *(?=[\[(])", "\n", text)
    header, rows = _table(text.replace("\N{MINUS SIGN}", "-").splitlines())
    if header is None:
        return Constellation(_unnamed_points(rows))
    columns: dict[str, list[int]] = {}
    for column, name in enumerate(header):
        role, cells = _role(name), [row.cells[column] for row in rows]
        if len(header) > 1 and _LABEL_OR_POINT.fullmatch(name) and _labels(cells):
            role = "label"
        if role != "other" or any(map(_STARTS_A_NUMBER.match, cells)):
            columns.setdefault(role, []).append(column)  # a column of remarks is left out
    if "label" in columns:
        rows = _in_label_order(rows, columns["label"][-1])
    axes = _coordinate_columns(header, columns)
    priors = _numbers(rows, columns["prior"][:1])[:, 0] if "prior" in columns else None
    return Constellation(_numbers(rows, axes), priors=priors)


def _table(lines: list[str]) -> tuple[list[str] | None, list[_Row]]:
    """Return the header, if any, and the rows of data below it."""
    lines = [_tidied(line) for line in lines]
    numeric = [line for line in lines if _STARTS_A_NUMBER.match(line.strip(" \t|;,"))]
    separator = _separator(numeric[-1000:] or lines)
    rows = [
        _Row(line, [cell.strip() for cell in _COMMENT.sub("", content).split(separator)])
        for line, content in enumerate(lines, 1)
        if re.search(r"[^\s,;|:`-]", content)
    ]
    plain = [row for row in rows if not _COMMENT.match(lines[row.line - 1])]
    full = max((sum(map(bool, row.cells)) for row in plain[-3:]), default=0)
    first = next((row for row in plain if _is_data(row.cells, full)), None)
    if first is None:
        raise ValueError("it holds no rows of numbers")
    above, data = rows[: rows.index(first)], plain[plain.index(first) :]
    width = max(k + 1 for row in data for k, cell in enumerate(row.cells) if cell)
    names = above[-1].cells if above else []
    known = len(names) >= width and any(_role(x) not in ("other", "label") for x in names)
    size = max(width, len(names))
    data = [_Row(row.line, row.cells + [""] * size) for row in data]
    used = [k for k in range(size) if (known and names[k]) or any(row.cells[k] for row in data)]
    fits = len(names) >= width and not any(names[width:]) and all(names[k] for k in used[1:])
    header = [names[k] for k in used] if known or (fits and above[-1] in plain) else None
    return header, [_Row(row.line, [row.cells[k] for k in used]) for row in data]


def _tidied(line: str) -> str:
    line = re.sub(r'"([-+]?\d+),(\d[^".,]*)"', r"\1.\2", line)  # a quoted decimal comma
    line = re.sub(r"(?<=\d) *([-+]) +(?=[\d.][\d.eE+-]*[ij]\b)", r"\1", line)  # 1 + 2i
    line = re.sub(r"\(([^()]*[,jJ][^()]*)\)", r"\1", line)  # (1, 2) or (1+2j), but not (1) for -1
    return re.sub(r"""[]["']|(?<=\d)\s+# .*|^```.*""", "", line)


def _separator(lines: list[str]) -> str | None:
    """Return what parts the columns; None stands for blanks. Any other comma is a decimal one."""
    sample = "\n".join(line.strip().rstrip(";") for line in lines)
    for separator in ";|":
        if separator in sample:
            return separator
    blank_between_numbers = re.search(r"[\dij][ \t]+[-+.\d]", sample)
    one_decimal_comma = re.search(r"(?m)^(-0,\d+|[-+]?\d+,0\d+)$", sample) and "." not in sample
    if "," in sample and not blank_between_numbers and not one_decimal_comma:
        return ","
    return "\t" if "\t" in sample and " " not in sample else None


def _is_data(cells: list[str], full: int) -> bool:
    """Tell the first row of data from a title or header. A full row with a bad cell is data."""
    filled = [cell for cell in cells if cell]
    if filled and not cells[0] and filled == [str(k) for k in range(len(filled))]:
        return False  # the header that pandas writes
    wordy = [bool(re.search(r"[^\W\d_]{3}", re.sub("(?i)nan|inf", "", cell))) for cell in filled]
    numbers = [not w and _STARTS_A_NUMBER.match(x) for x, w in zip(filled, wordy, strict=True)]
    return any(numbers) and (len(filled) == full or not any(wordy))


def _role(name: str) -> str:
    letters = re.sub(r"[\W_]|(?<=unnamed: )0", "", name.lower())
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, letters)), "other")


def _coordinate_columns(header: list[str], columns: dict[str, list[int]]) -> list[int]:
    if "polar" in columns:
        name = header[columns["polar"][0]]
        raise ValueError(f"column {name!r} looks polar; give the real and imaginary parts")
    named, others = columns.get("real", []) + columns.get("imaginary", []), columns.get("other", [])
    strangers = [header[k] for k in others if header[k].lower() not in ("z", "w")]
    if len(named) > 1 and strangers:
        raise ValueError(f"column {strangers[0]!r} is none of i, q, label and prior; remove it")
    return named + others


def _unnamed_points(rows: list[_Row]) -> Array:
    size, width = len(rows), len(rows[0].cells)
    values = _numbers(rows, list(range(width)))
    if size == 1:
        return np.asarray(values[0])
    first = [row.cells[0] for row in rows]
    if width > 1 and size > 3 and _labels(first) is not None:
        raise ValueError("column 1 may be labels or a coordinate; add a header such as label,i,q")
    if size == 2 and width > 3:
        raise ValueError(f"this may be 2 points or {width}; give a point a row, under a header")
    # pandas names its columns 0, 1, ... But plain levels often start at 0, as in 0, 1, 2, 3, 4.
    numbered = rows[0].cells == [str(k) for k in range(width)] and (size - 1).bit_count() == 1
    unlike_the_rest = not any(cell.lstrip("-").isdigit() for cell in first[1:])
    if numbered and size > 2 and (unlike_the_rest or (width > 1 and size > 4)):
        raise ValueError(
            f"line {rows[0].line} may be a header or a point; put a header such as i,q in its "
            "place or above it"
        )
    return values


def _labels(cells: list[str]) -> list[int] | None:
    """Read a column that numbers the rows: in bits, or from 0 or 1."""
    cells = [
        f"{float(x):.0f}" if re.fullmatch(r"\d+\.\d+(e\+\d+)?", x) and float(x).is_integer() else x
        for x in cells
    ]
    for base, first in (2, 0), (10, 0), (10, 1):
        try:
            labels = [int(cell, base) - first for cell in cells]
        except ValueError:
            continue
        if sorted(labels) == list(range(len(cells))):
            return labels
    return None


def _in_label_order(rows: list[_Row], column: int) -> list[_Row]:
    labels = _labels([row.cells[column] for row in rows])
    if labels is None:
        raise ValueError(f"the labels must be 0 to {len(rows) - 1}, once each, in decimal or bits")
    return [rows[k] for k in np.argsort(labels)]


def _numbers(rows: list[_Row], columns: list[int]) -> Array:
    values = np.array([[_number(row.cells[k], row.line) for k in columns] for row in rows])
    return values if values.imag.any() else values.real


def _number(cell: str, line: int) -> complex:
    # Python would read an accountant's (1) as +1.
    text = cell.rstrip(";").replace(",", ".").replace("(", "?").lower()
    try:
        value = complex(re.sub(r"i$", "j", text))
    except ValueError:
        problem = f"{cell!r} is not a number" if cell else "a value is missing"
        raise ValueError(f"line {line}: {problem}") from None
    if not np.isfinite(value):
        raise ValueError(f"line {line}: {cell!r} is not a finite number")
    return value

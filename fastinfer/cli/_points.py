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
    "prior": r"p|prob|probability|priors?",
    "label": r"|n|k|no|id|idx|index|labels?|bits|unnamed",
    "polar": r"r|rho|radius|mag|magnitude|abs|phi|theta|phase|angle|arg",
}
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
            return Constellation(np.atleast_1d(np.load(path, mmap_mode="r").squeeze()))
        return _from_text(path.read_text(encoding="utf-8-sig", errors="replace"))
    except (ValueError, TypeError, EOFError, AttributeError) as error:
        raise ValueError(f"{path}: {error}") from None


def _from_text(text: str) -> Constellation:
    if "\0" in text:
        raise ValueError("this is not UTF-8 text; save the table as CSV (UTF-8) or as .npy")
    header, rows = _table(text.replace("\N{MINUS SIGN}", "-").splitlines())
    if header is None:
        return Constellation(_unnamed_points(rows))
    columns: dict[str, list[int]] = {}
    for column, name in enumerate(header):
        columns.setdefault(_role(name), []).append(column)
    if "label" in columns:
        rows = _in_label_order(rows, columns["label"][-1])
    axes = _coordinate_columns(header, columns)
    priors = _numbers(rows, columns["prior"][:1])[:, 0] if "prior" in columns else None
    return Constellation(_numbers(rows, axes), priors=priors)


def _table(lines: list[str]) -> tuple[list[str] | None, list[_Row]]:
    """Return the header, if any, and the rows of data below it."""
    # A quoted "1,5" is one number, and so is 1 + 2i; brackets round a row are decoration.
    lines = [re.sub(r'"([-+]?\d+),(\d[^".,]*)"', r"\1.\2", line) for line in lines]
    lines = [re.sub(r"(?<=\d) *([-+]) +(?=[\d.][\d.eE+-]*[ij]\b)", r"\1", line) for line in lines]
    lines = [re.sub(r"""[][()"']|(?<=\d)\s+#.*""", "", line) for line in lines]
    numeric = [line for line in lines if _STARTS_A_NUMBER.match(line.strip(" \t|;,"))]
    separator = _separator(numeric[-1000:] or lines[-1:])
    rows: list[_Row] = []
    above = []
    for line, content in enumerate(lines, 1):
        is_comment = content.lstrip().startswith(("#", "%", "//"))
        cells = [cell.strip() for cell in content.lstrip("#%/ ").split(separator)]
        if not any(cell.strip("-: ") for cell in cells):
            continue
        if not is_comment and (rows or _is_data(cells)):
            rows.append(_Row(line, cells))
        elif not rows:
            above.append((_Row(line, cells), is_comment))
    if not rows:
        raise ValueError("it holds no rows of numbers")
    width = max(max(k for k, cell in enumerate(row.cells) if cell) for row in rows) + 1
    rows = [_Row(row.line, (row.cells + [""] * width)[:width]) for row in rows]
    used = [k for k in range(width) if any(row.cells[k] for row in rows)]
    header = None
    if above and len(names := above[-1][0].cells) >= width and not any(names[width:]):
        known = any(_role(name) not in ("other", "label") for name in names)
        if known or (all(names[k] for k in used[1:]) and not above[-1][1]):
            header = [names[k] for k in used]
    rows = [_Row(row.line, [row.cells[k] for k in used]) for row in rows]
    return header, rows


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


def _is_data(cells: list[str]) -> bool:
    """Tell the first row of data from a title or header. A row with a typing slip is data."""
    filled = [cell for cell in cells if cell]
    if not cells[0] and filled == [str(k) for k in range(len(filled))]:
        return False  # the header that pandas writes
    wordy = sum(bool(re.search(r"[^\W\d_]{3}", re.sub("(?i)nan|inf", "", c))) for c in filled)
    return not wordy and any(_STARTS_A_NUMBER.match(cell) for cell in filled)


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
    if width > 1 and size > 3 and all(map(str.isdigit, first)) and _labels(first) is not None:
        raise ValueError("column 1 may be labels or a coordinate; add a header such as label,i,q")
    if size == 2 and width > 3:
        raise ValueError(f"this may be 2 points or {width}; give a point a row, under a header")
    if rows[0].cells == ["0", "1"] and (size - 1).bit_count() == 1 and "." in rows[1].cells[0]:
        raise ValueError(f"line {rows[0].line} may be a header or a point; add the header i,q")
    return values


def _labels(cells: list[str]) -> list[int] | None:
    """Read a column that numbers the rows: in bits, or from 0 or 1."""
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
    try:
        value = complex(re.sub(r"i$", "j", cell.rstrip(";").replace(",", ".").lower()))
    except ValueError:
        problem = f"{cell!r} is not a number" if cell else "a value is missing"
        raise ValueError(f"line {line}: {problem}") from None
    if not np.isfinite(value):
        raise ValueError(f"line {line}: {cell!r} is not a finite number")
    return value

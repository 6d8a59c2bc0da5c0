"""Split a text table of numbers, as people save or type it, into its header and its values."""

import re

import numpy as np

from fastinfer._checks import Array
from fastinfer.cli._columns import ADD_A_HEADER, known_role, role_of

_COMMENT = re.compile(r"^\s*(#(?![A-Z/0]+[!?]|N/A)|%|//)+")  # but not a spreadsheet's #REF!
_STARTS_A_NUMBER = re.compile(r"[\s|;,]*[-+(.]*\d")
_REAL = r" *([-+]?[\d.]+(?:[eE][-+]?\d+)?) *"


def parse(text: str) -> tuple[list[str], Array]:
    """Return the roles that the header names, if any, and the values of each line below it."""
    if "\0" in text:
        raise ValueError("this is not UTF-8 text; save the table as CSV (UTF-8) or as .npy")
    tidied = map(_tidied, re.sub(r"\] *, *\[", "]\n[", text).splitlines())
    lines = {k: line for k, line in enumerate(tidied, 1) if re.search(r"[^\s,;|:`-]", line)}
    mark = _separator([*filter(_STARTS_A_NUMBER.match, lines.values())][-1000:])
    rows = {k: [x.strip() for x in _COMMENT.sub("", lines[k]).split(mark)] for k in lines}
    plain = [k for k in lines if not _COMMENT.match(lines[k])]
    width = max((sum(map(bool, rows[k])) for k in plain[-3:]), default=0)
    first = next((k for k in plain if _is_data(rows[k], width)), None)
    if first is None:
        raise ValueError("it holds no rows of numbers")
    data, above = plain[plain.index(first) :], max((k for k in rows if k < first), default=0)
    filled = {k: {c: x for c, x in enumerate(rows.get(k, [])) if x} for k in (above, *data)}
    names, used = filled[above], sorted({c for k in data for c in filled[k]})
    # The line above the data is a header if it names each column, or starts with one of our names.
    roles = [role_of(name) for name in names.values()] or [None]
    names_each = [*names] in (used, used[1:]) and (any(roles) or (mark and names))
    is_header = names_each or (above in plain and roles[0] not in (None, "axis"))
    used = sorted({*used, *names}) if is_header else used
    header = [known_role(names.get(c, "")) for c in used] if is_header else []
    is_one_bracket = re.fullmatch(r"[^[;]*\[[^[(;]*", text)
    if is_one_bracket and not is_header and min(len(data), len(used)) > 1:
        raise ValueError(f"this may be one list or a table; {ADD_A_HEADER}")
    values = np.array([[_number(filled[k].get(c, ""), k) for c in used] for k in data])
    if not is_header and _may_be_a_header(rows[first], values):
        raise ValueError(f"the first row may be a header or a point; {ADD_A_HEADER}")
    return header, values if values.imag.any() else values.real


def _may_be_a_header(first_row: list[str], values: Array) -> bool:
    """Tell whether a row above 2^k others counts them, or numbers the columns as pandas does."""
    below, width = len(values) - 1, values.shape[1]
    is_numbered = first_row == [str(k) for k in range(width)]
    is_levels = width == 1 and (values == values.real.round()).all()  # as in 0, 1, 2, 3, 4
    is_count = sorted(first_row) in ([str(below)], sorted([str(below), str(width)]))
    return below > 1 and below.bit_count() == 1 and (is_count or (is_numbered and not is_levels))


def _tidied(line: str) -> str:
    line = re.sub(r'"([-+]?\d+),(\d[^".,]*)"', r"\1.\2", line.replace("\N{MINUS SIGN}", "-"))
    line = re.sub(r"(?<=\d) *([-+]) +(?=[\d.][\d.eE+-]*[ij]\b)", r"\1", line)  # 1 + 2i
    line = re.sub(rf"\({_REAL},{_REAL}\)", r"\1+\2j", line).replace("+-", "-")  # (1, 2)
    line = re.sub(r"\(([^()]*[,jJ][^()]*)\)", r"\1", line)  # (1, 2, 3) or (1+2j), not (1) for -1
    return re.sub(r"""[]["']|(?<=\d)\s+# .*|^```.*""", "", line)


def _separator(lines: list[str]) -> str | None:
    """Return what parts the columns; None stands for blanks. Any other comma is a decimal one."""
    sample = "\n".join(line.strip().rstrip(";") for line in lines)
    blank_between_numbers = re.search(r"[\dij][ \t]+[-+.\d]", sample)
    one_decimal_comma = re.search(r"(?m)^(-0,\d+|[-+]?\d+,0\d+)$", sample) and "." not in sample
    marks = ";|" if blank_between_numbers or one_decimal_comma else ";|,"
    return next((x for x in marks + "\t" * (" " not in sample) if x in sample), None)


def _is_data(cells: list[str], width: int) -> bool:
    """Tell the first row of data from a title or header. A full row with a bad cell is data."""
    filled = [cell for cell in cells if cell]
    if filled and not cells[0] and filled == [str(k) for k in range(len(filled))]:
        return False  # the header that pandas writes
    wordy = [bool(re.search(r"[^\W\d_]{3}", re.sub("(?i)nan|inf", "", cell))) for cell in filled]
    numbers = [not w and _STARTS_A_NUMBER.match(x) for x, w in zip(filled, wordy, strict=True)]
    return any(numbers) and (len(filled) == width or not any(wordy))


def _number(cell: str, line: int) -> complex:
    text = cell.rstrip(";").replace(",", ".").replace("(", "?").lower()  # (1) may mean -1
    try:
        value = complex(re.sub(r"i$", "j", text))
    except ValueError:
        problem = f"{cell!r} is not a number" if cell else "a value is missing"
        raise ValueError(f"line {line}: {problem}") from None
    if not np.isfinite(value):
        raise ValueError(f"line {line}: {cell!r} is not a finite number")
    return value

"""Read parity-check matrices in MacKay's alist format."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fastinfer._checks import Array
from fastinfer._files import PathLike

MAX_BYTES = 1 << 28


def read_alist(path: PathLike) -> Any:
    """Return the matrix, once the lists of its columns and of its rows are found to agree."""
    file = Path(path)
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(f"{file} is too large: an alist file may have {MAX_BYTES} bytes")
    try:
        return _matrix(_numbers(file.read_text(encoding="utf-8-sig", errors="replace")))
    except ValueError as error:
        raise ValueError(f"{file} is not a valid alist file: {error}") from None


def _numbers(text: str) -> Array:
    """Return the numbers, whatever the line breaks, without comments or a title above them."""
    parts: list[Array] = []
    for number, line in enumerate(text.splitlines(), 1):
        words = re.sub(r"[#%].*|[,;]", " ", line).split()
        wrong = [word for word in words if not (word.isdecimal() and len(word) < 10)]
        if wrong and parts:
            raise ValueError(f"line {number} has {wrong[0][:20]!r} in place of a count or an index")
        if words and not wrong:
            parts.append(np.array(words, np.int64))
    if not parts:
        raise ValueError("it has no line of whole numbers in plain text")
    return np.concatenate(parts)


def _matrix(numbers: Array) -> Any:
    # The header is the two sizes and the two greatest weights, which we have no use for.
    if len(numbers) < 4 or len(numbers) < 4 + numbers[:2].sum():
        raise ValueError("it ends before the weights of its columns and rows")
    columns, rows = numbers[:2].tolist()
    column_weights, row_weights, lists = np.split(numbers[4:], [columns, columns + rows])
    ones = int(column_weights.sum())
    if ones != row_weights.sum():
        raise ValueError(
            f"the weights of its {columns} columns add up to {ones}, "
            f"but those of its {rows} rows to {row_weights.sum()}"
        )
    lists = lists[lists > 0] - 1  # zeros only pad the lists
    if len(lists) != 2 * ones:
        raise ValueError(f"its weights call for {2 * ones} indices, but it lists {len(lists)}")
    by_column = _from_lists(lists[:ones], column_weights, "column", rows)
    by_row = _from_lists(lists[ones:], row_weights, "row", columns)
    differences = (by_row != by_column.T).tocoo()
    if differences.nnz:
        row, column = differences.row[0] + 1, differences.col[0] + 1
        raise ValueError(f"the lists of row {row} and column {column} disagree")
    return by_row


def _from_lists(indices: Array, weights: Array, kind: str, length: int) -> Any:
    owners = np.repeat(np.arange(len(weights)), weights)
    if (beyond := indices >= length).any():
        owner, index = owners[beyond][0] + 1, indices[beyond][0] + 1
        raise ValueError(f"{kind} {owner} lists index {index}, but has only {length} entries")
    matrix = sparse.csr_array((np.ones_like(owners), (owners, indices)), (len(weights), length))
    if (repeating := np.diff(matrix.indptr) < weights).any():
        raise ValueError(f"{kind} {repeating.argmax() + 1} lists an index twice")
    return matrix

"""Read a constellation from a text table, a .npy file or a MATLAB file."""

import re
from pathlib import Path

import numpy as np

from fastinfer.cli import _columns, _table
from fastinfer.constellations import Constellation

_MAX_BYTES = 1 << 28


def read_points(path: Path) -> Constellation:
    """Return the constellation in `path`, which may be ``FILE.mat:NAME``. Errors name the file."""
    mat = re.fullmatch(r"(?is)(.*\.mat)(?::(\w+))?", str(path))
    try:
        if Path(mat[1] if mat else path).stat().st_size > _MAX_BYTES:
            raise ValueError(f"the file is larger than {_MAX_BYTES >> 20} MiB")
        if mat:
            return _from_mat(mat[1], mat[2])
        if path.suffix.lower() == ".npy":
            return Constellation(np.atleast_1d(np.lib.format.open_memmap(path, "r").squeeze()))
        header, values = _table.parse(path.read_text(encoding="utf-8-sig", errors="replace"))
        return _columns.named(header, values) if header else _columns.unnamed(values)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None


def _from_mat(file: str, name: str | None) -> Constellation:
    """The longer side of a matrix counts the points. A matrix of their bits puts them in order."""
    from scipy.io import loadmat

    try:
        saved = loadmat(file)
    except Exception as error:  # SciPy raises many kinds for a damaged file
        raise ValueError(f"it cannot be read ({error}); save it in MATLAB with -v7") from None
    arrays = {k: x for k, x in saved.items() if isinstance(x, np.ndarray) and x.size > 1}
    tall = {k: max(x, x.T, key=len) for k, x in arrays.items() if x.dtype.kind in "iufc"}
    bits = {k: x for k, x in tall.items() if x.shape[1] == np.log2(len(x)) and (x == x * x).all()}
    candidates = [k for k in tall if k == name or not (name or k in bits)]
    if len(candidates) != 1:
        raise ValueError(f"say which of {list(tall)} holds the points, as in FILE.mat:NAME")
    points = _columns.unnamed(tall[candidates[0]]).points
    words = [x for k, x in bits.items() if k != name and len(x) == len(points)]
    labels = [x @ 2 ** np.arange(x.shape[1])[::-1] for x in words]
    return Constellation(points[_columns.label_order(labels)])

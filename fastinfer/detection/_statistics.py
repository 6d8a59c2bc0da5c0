"""Sufficient statistics."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import remembered
from fastinfer.constellations.geometry import geometry
from fastinfer.detection.samples import as_rows, coordinates, in_blocks, received


def sufficient_statistics(c: Constellation, z: ArrayLike) -> Array:
    """Return the real coordinates of `z` in the span of the signals' differences: at most M - 1.

    The basis is orthonormal, so the noise stays white at the same `n0`, and deciding on these
    among the statistics of ``c.points`` loses nothing. For two signals the one statistic is
    z . (s_1 - s_0) / |s_1 - s_0|.

    >>> c = Constellation([[0, 0, 0], [3, 0, 4]])
    >>> sufficient_statistics(c, [[3, 9, 4], [0, 1, 0]]).round(9) + 0
    array([[5.],
           [0.]])
    """
    basis, given = _basis(c), received(z, "z", allow_complex=True)
    rows, complex_points = as_rows(c, given), c.points.dtype.kind == "c"
    dtype = rows.real.dtype
    matrix = None if basis is None else basis.astype(dtype, copy=False)
    out = np.empty((len(rows), (c.coordinates if basis is None else basis).shape[1]), dtype)

    finite: list[Any] = []

    def project(block: slice) -> None:
        values, found = coordinates(rows[block], complex_points, dtype), out[block]
        if matrix is None:
            found[...] = values
        else:
            np.matmul(values, matrix, out=found)
        finite.append(np.count_nonzero(np.isfinite(found)) == found.size)

    with np.errstate(invalid="ignore"):
        tried, held = (0, out.shape[1]) if matrix is None else (matrix.size // 4, len(matrix))
        in_blocks(project, len(rows), 1, tried=tried, held=held)
    if (rows.dtype.kind == "c" and not complex_points) or not all(finite):
        _checks.finite(given, "z")
    return out


@remembered
def _basis(c: Constellation) -> Array | None:
    """Return orthonormal columns that span the differences, or None if the axes already do."""
    basis, gaps = geometry(c).basis, c.coordinates[1:] - c.coordinates[0]
    if basis is None and gaps.shape[1] > len(gaps):
        basis = np.linalg.qr(gaps.T)[0]
    if len(c) == 2:
        basis = gaps.T / np.linalg.norm(gaps)
    return basis

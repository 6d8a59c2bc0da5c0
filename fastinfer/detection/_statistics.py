"""Sufficient statistics."""

import weakref

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.constellations import Constellation
from fastinfer.constellations._geometry import geometry
from fastinfer.detection._samples import as_rows, coordinates, in_blocks

_bases: weakref.WeakKeyDictionary[Constellation, Array | None] = weakref.WeakKeyDictionary()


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
    _checks.instance(c, "c", Constellation)
    given = _checks.array(z, "z", allow_complex=True, scan=False)
    rows, complex_points = as_rows(c, given), c.points.dtype.kind == "c"
    if c not in _bases:
        _bases[c] = _basis(c)
    dtype, basis = rows.real.dtype, _bases[c]
    if basis is None:
        out = coordinates(rows, complex_points, dtype).copy()
    else:
        out = np.empty((len(rows), basis.shape[1]), dtype)
        matrix = basis.astype(dtype, copy=False)

        def project(block: slice) -> None:
            np.matmul(coordinates(rows[block], complex_points, dtype), matrix, out=out[block])

        with np.errstate(invalid="ignore"):
            in_blocks(project, len(rows), 1, tried=matrix.size // 4, held=len(matrix))
    if (rows.dtype.kind == "c" and not complex_points) or not np.isfinite(out).all():
        _checks.finite(given, "z")
    return out


def _basis(c: Constellation) -> Array | None:
    """Return orthonormal columns that span the differences, or None if the axes already do."""
    basis, gaps = geometry(c).basis, c.coordinates[1:] - c.coordinates[0]
    if basis is None and gaps.shape[1] > len(gaps):
        basis = np.linalg.qr(gaps.T)[0]
    if len(c) == 2:
        basis = gaps.T / np.linalg.norm(gaps)
    return basis

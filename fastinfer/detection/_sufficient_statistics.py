"""The projection of samples onto the signal space."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._numerics.linalg import qr
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import cached_per_constellation
from fastinfer.constellations.geometry import geometry
from fastinfer.detection._blocks import MULTIPLY_ADDS_PER_METRIC, in_blocks
from fastinfer.detection.samples import as_rows, coordinates, unscanned_array


def sufficient_statistics(c: Constellation, z: ArrayLike) -> Array:
    """Return the coordinates of each sample in the span of the signals' differences.

    The basis is orthonormal, so the noise stays white at the same `n0`. Deciding on these among
    the statistics of ``c.points`` loses nothing. For two signals, the one statistic is the matched
    filter's output ``z . (s_1 - s_0) / |s_1 - s_0|``.

    Parameters
    ----------
    c : Constellation
        The signals.
    z : array_like, shape (N,) or (N, D)
        Samples, each shaped like a row of ``c.points``.

    Returns
    -------
    ndarray, shape (N, K)
        Real statistics in the precision of `z`, with K at most M - 1.

    References
    ----------
    .. [1] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 4.

    Examples
    --------
    >>> from fastinfer.constellations import Constellation
    >>> from fastinfer.detection import sufficient_statistics
    >>> c = Constellation([[0, 0, 0], [3, 0, 4]])
    >>> sufficient_statistics(c, [[3, 9, 4], [0, 1, 0]]).round(9) + 0
    array([[5.],
           [0.]])
    """
    basis = _basis(c)
    given = unscanned_array(z, "z", allow_complex=True)
    rows = as_rows(c, given)
    complex_points = c.points.dtype.kind == "c"
    dtype = rows.real.dtype
    dimensions = c.coordinates.shape[1]
    if basis is not None:
        basis = basis.astype(dtype, copy=False)
    out = np.empty((len(rows), dimensions if basis is None else basis.shape[1]), dtype)
    all_finite = True

    def project(block: slice) -> None:
        nonlocal all_finite
        values = coordinates(rows[block], complex_points, dtype)
        if basis is None:
            out[block] = values
        else:
            np.matmul(values, basis, out=out[block])
        all_finite &= bool(np.isfinite(out[block]).all())

    work = 0 if basis is None else basis.size // MULTIPLY_ADDS_PER_METRIC
    with np.errstate(invalid="ignore"):
        in_blocks(project, len(rows), 1, work=work, memory=dimensions)
    dropped_imaginary = rows.dtype.kind == "c" and not complex_points
    if dropped_imaginary or not all_finite:
        _checks.finite(given, "z")
    return out


@cached_per_constellation
def _basis(c: Constellation) -> Array | None:
    """Return orthonormal columns that span the differences, or None if the axes already do."""
    differences = c.coordinates[1:] - c.coordinates[0]
    if len(c) == 2:
        return np.asarray(differences.T / np.linalg.norm(differences))
    basis = geometry(c).basis
    if basis is None and differences.shape[1] > len(differences):  # too large for `geometry`
        basis = qr(differences.T)[0]
    return basis

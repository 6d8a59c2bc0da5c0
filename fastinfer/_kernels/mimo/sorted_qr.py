"""The sorted QR decomposition (Wübben et al., 2001): Gram-Schmidt, shortest column first."""

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.loops import keep_rolled
from fastinfer._kernels.core.simd import Lanes, select
from fastinfer._kernels.mimo.workspace import (
    DECIDED,
    NORMS,
    ORDER,
    Workspace,
    column,
    get_real,
    inner,
    put,
    put_real,
    reciprocal,
    scaled,
    squared_norm,
    subtract,
)


@borrowing
def sorted_qr(w: Workspace, basis: int, factor: int, rows: int) -> None:
    """Write the matrix in `basis`, with its columns in `ORDER`, as Q U, and leave Q in its place.

    The columns of Q are orthogonal, with the squared `NORMS`. U is upper triangular with ones on
    its diagonal, and `factor` gets what lies above them.
    """
    for j in range(w.transmit):
        put_real(w, ORDER, j, w.zero + w.memory.dtype.type(j))
        put_real(w, NORMS, j, squared_norm(w, column(w, basis, j), rows))
    pitch = column(w, basis, 1) - column(w, basis, 0)
    for j in range(w.transmit):
        pivot = column(w, basis, j)
        shortest = _shortest(w, j)
        _swap(w, j, shortest, column(w, basis, 0), pitch, 2 * rows)
        _swap(w, j, shortest, column(w, factor, 0), pitch, 2 * j)
        _swap(w, j, shortest, NORMS, 1, 1)
        _swap(w, j, shortest, ORDER, 1, 1)
        inverse = reciprocal(w, get_real(w, NORMS, j))
        for k in range(j + 1, w.transmit):
            other = column(w, basis, k)
            coefficient = scaled(inner(w, pivot, other, rows), inverse)
            put_real(w, NORMS, k, subtract(w, other, coefficient, pivot, rows))
            put(w, column(w, factor, k), j, coefficient)


@borrowing
def _shortest(w: Workspace, j: int) -> Lanes:
    """Return the index of the shortest column from j on."""
    least, found = get_real(w, NORMS, j), simd.splat_like(w.zero, np.int32(j))
    for k in range(j + 1, w.transmit):
        found = select(get_real(w, NORMS, k) < least, np.int32(k), found)
        least = simd.minimum(get_real(w, NORMS, k), least)
    return found


@borrowing
def _swap(w: Workspace, j: int, other: Lanes, first: int, pitch: int, reals: int) -> None:
    """Swap column j with each lane's `other`, among columns `pitch` apart from `first` on."""
    for i in range(reals):
        own = found = get_real(w, first + j * pitch, i)
        for k in range(j + 1, w.transmit):
            keep_rolled(w.zero)
            x = get_real(w, first + k * pitch, i)
            put_real(w, first + k * pitch, i, select(other == k, own, x))
            found = select(other == k, x, found)
        put_real(w, first + j * pitch, i, found)


@borrowing
def record_decision(w: Workspace, j: int, position: Lanes) -> None:
    """Put `position` in `DECIDED` for the antenna of sorted column j."""
    antenna = get_real(w, ORDER, j)
    for k in range(w.transmit):
        put_real(w, DECIDED, k, select(antenna == k, position, get_real(w, DECIDED, k)))
